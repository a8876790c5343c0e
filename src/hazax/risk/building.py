"""Check an outcome and index it: sort it, count what the index must hold, and then assemble one of that size."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import namespace, padded, repeat_index, run_starts, running_count
from hazax._core.checks import Checker
from hazax._core.compiling import is_on_one_device, kernel
from hazax._core.memory import check_numbered
from hazax._core.roles import AnyArray, Static
from hazax.risk.cover import nested_cover, sparse_cover, top_level_for
from hazax.risk.index import RiskSets, Ties
from hazax.risk.sizes import capacity
from hazax.risk.slots import Timeline, in_one_type, timeline


class Outcome(NamedTuple):
    time: AnyArray
    event: AnyArray
    start: AnyArray | None = None
    strata: AnyArray | None = None


class _Sizes(NamedTuple):
    n_rows: int
    n_slots: int
    n_extra: int
    """The tied events beyond the first of each tie."""
    n_strata: int | None
    top_level: int | None
    """Of the table for (start, stop] rows."""

    @classmethod
    def of(cls, counts: tuple[Any, ...], n_rows: int) -> "_Sizes":
        """Traced counts get room for any data of `n_rows` rows."""
        slots, extra, strata, longest = counts
        n_slots = capacity(slots, n_rows)
        n_strata = None if strata is None else capacity(strata, n_rows)
        top_level = None if longest is None else top_level_for(longest, n_slots)
        return cls(n_rows, n_slots, capacity(extra, n_rows), n_strata, top_level)


def checked_timeline(outcome: Outcome, checker: Checker) -> tuple[Timeline, AnyArray, tuple[Any, ...]]:
    """The checked timeline, the events as booleans, and the counts for `_Sizes`."""
    time, event, start, strata = outcome
    time = time.astype(np.int32) if time.dtype == bool else time
    if start is not None:
        time, start = in_one_type(time, start)  # checked in the type that they are compared in
    checker.times(time, start)
    event = checker.events(event)
    line = timeline(time, event, start, None if strata is None else checker.codes("strata", strata))
    if start is not None:
        checker.intervals(line.has_length, start)
    deaths = line.moment_deaths
    slots, extra = namespace(deaths).minimum(deaths, 2).sum(), deaths.sum() - (deaths > 0).sum()
    n_strata = None if strata is None else line.stratum.max() + 1
    return line, event, (slots, extra, n_strata, None if start is None else (line.end - line.first).max())


@kernel
def _sorted_on_device(outcome: Outcome, n_given: AnyArray) -> tuple[Timeline, AnyArray, tuple[Any, ...], AnyArray]:
    """With the status too. Rows from `n_given` on are sorted as censored copies of the first, and cover nothing."""
    is_given, checker = jnp.arange(len(outcome.time)) < n_given, Checker()
    copies = jax.tree.map(lambda values: jnp.where(is_given, values, values[0]), outcome)
    line, event, counts = checked_timeline(copies._replace(event=jnp.where(is_given, outcome.event, False)), checker)
    first, end, stratum = (jnp.where(is_given, values, 0) for values in (line.first, line.end, line.stratum))
    return line._replace(first=first, end=end, stratum=stratum), event, counts, checker.status


def _tied_events(deaths: AnyArray, first_slot: AnyArray, sizes: _Sizes) -> Ties:
    """From each moment's number of events and first slot."""
    xp, n_extra = namespace(deaths), sizes.n_extra
    n_tied = min(n_extra, sizes.n_slots // 2 + 1)
    moments = repeat_index(deaths > 1, n_tied)
    is_tied, moments = moments < len(deaths), xp.minimum(moments, len(deaths) - 1)
    extra = xp.where(is_tied, deaths[moments] - 1, 0)
    owner = repeat_index(extra, n_extra)
    rank = xp.arange(1, n_extra + 1, dtype=np.int32) - (running_count(extra) - extra)[xp.minimum(owner, n_tied - 1)]
    return Ties(xp.where(is_tied, first_slot[moments], sizes.n_slots), owner, rank)


def _assembled(line: Timeline, event: AnyArray, sizes: Static[_Sizes]) -> RiskSets:
    xp, (n_rows, n_slots, _, n_strata, top_level) = namespace(line, event), sizes
    first, end, event = (padded(xp.asarray(values), n_rows) for values in (line.first, line.end, event))
    deaths, last_moment = line.moment_deaths, len(line.moment_deaths) - 1

    slots = xp.minimum(deaths, 2)
    slot_moment = xp.minimum(repeat_index(slots, n_slots), last_moment)
    slot_label = line.moment_label[slot_moment]
    if top_level is None:
        cover = nested_cover(first, end, run_starts(slot_label[::-1])[::-1])
    else:
        cover = sparse_cover(first, end, n_slots, top_level)

    ties = _tied_events(deaths, running_count(slots) - slots, sizes)

    stratum = labels = None
    if n_strata is not None:
        stratum = padded(line.stratum, n_rows)
        # A stratum's first moment is preceded by every moment of a lower rank.
        ranks = running_count(run_starts(line.moment_label)) - 1
        labels = line.moment_label[xp.minimum(xp.searchsorted(ranks, xp.arange(n_strata)), last_moment)]
    return RiskSets(event, first, end, stratum, cover, line.moment_time[slot_moment], slot_label, ties, labels, None)


_assembled_on_device = kernel(_assembled)


def build(outcome: Outcome, checker: Checker, n_rows: int | None = None, n_given: int | None = None) -> RiskSets:
    """Check the outcome and index it, appending rows that are never at risk up to `n_rows`.

    On a device the arguments may come padded already, after their first `n_given` rows.
    """
    if not len(outcome.time):
        raise ValueError("time has no rows. Look for a filter or a join that removed them all.")
    n_rows = n_rows or len(outcome.time)
    n_given = n_given or len(outcome.time)
    check_numbered(n_rows * (1 + (outcome.start is not None)), f"{n_given:,} rows need", "Fit fewer.")
    if is_on_one_device(outcome):
        line, event, *facts = _sorted_on_device(outcome, n_given)
        counts, status = jax.device_get(facts)
        if status:  # the host can name the row
            checked_timeline(jax.tree.map(lambda values: np.asarray(values)[:n_given], outcome), checker)
        risk = _assembled_on_device(line, event, sizes=_Sizes.of(counts, n_rows))
    else:
        line, event, counts = checked_timeline(outcome, checker)
        risk = _assembled(line, event, _Sizes.of(counts, n_rows))
    return dataclasses.replace(risk, status=namespace(checker.status).asarray(checker.status, np.int32))
