"""The risk-set index: everything about the times that a likelihood needs, as integers."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from hazax.arrays import AnyArray, changes, is_traced, namespace, owners, padded, running_count
from hazax.checks import Checker
from hazax.compiling import kernel
from hazax.memory import check_numbered
from hazax.risk.cover import Cover, nested_cover, sparse_cover
from hazax.risk.sizes import capacity
from hazax.risk.slots import in_one_type, timeline
from hazax.sharding import Shards


class Ties(NamedTuple):
    """The events that share a slot. Padding points past the end."""

    slots: AnyArray
    """The slots that have several events. Each is followed by the slot of its survivors."""
    owner: AnyArray
    """For each event but the first of such a slot, its position in `slots`."""
    rank: AnyArray
    """For the same events, 1, 2, ... within each slot."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RiskSets:
    """Which rows are at risk at each event time. Build it with `hazax.risk_sets`; its fields are private.

    It does not depend on weights, covariates or the tie method, so one index serves every fold and every model.
    `hazax.risk.slots` says what a slot is.
    """

    event: AnyArray
    first: AnyArray
    """Per row, the first slot that it covers."""
    end: AnyArray
    """Per row, one past the last slot that it covers."""
    stratum: AnyArray | None
    """Per row, the rank of its stratum; `None` without strata."""
    cover: Cover
    slot_time: AnyArray
    slot_label: AnyArray
    """Per slot, the caller's code for its stratum."""
    ties: Ties
    labels: AnyArray | None
    """Per stratum, the caller's code, in order. Padding repeats the last."""
    status: AnyArray
    """0, or the `Status` that says why traced input was bad."""
    shards: Shards | None = dataclasses.field(default=None, metadata={"static": True})
    """The devices over which `hazax.risk.sharded` splits the rows."""
    layout: AnyArray | None = None
    """For each row that those devices hold, its row here; `None` if that is the same."""
    axes: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})
    """Set only while one device works on its own rows: the mesh axes that the others lie along."""

    def total(self, sums: Any) -> Any:
        """From sums over this device's rows, those over all the rows."""
        return lax.psum(sums, self.axes) if self.axes else sums

    def largest(self, maxima: AnyArray) -> AnyArray:
        return lax.pmax(maxima, self.axes) if self.axes else maxima

    @property
    def first_row(self) -> AnyArray:
        """How many rows come before this device's."""
        return lax.axis_index(self.axes) * self.n_rows if self.axes else np.int32(0)

    def split_over(self, shards: Shards | None) -> "RiskSets":
        return self if shards == self.shards else dataclasses.replace(self, shards=shards)

    def split_like(self, *arrays: AnyArray) -> "RiskSets":
        """As the first of `arrays` that is split, if any is."""
        return self.split_over(next(filter(None, map(Shards.of, arrays)), self.shards))

    @property
    def n_rows(self) -> int:
        return self.event.shape[-1]

    @property
    def n_slots(self) -> int:
        return self.slot_time.shape[-1]

    @property
    def has_start(self) -> bool:
        return self.cover.lookup is not None

    @property
    def event_slot(self) -> AnyArray:
        """Per row, the slot of its event; past the last slot if it has none."""
        return self.n_slots + self.event * (self.end - 1 - self.n_slots)

    def __repr__(self) -> str:
        return f"RiskSets({self.n_rows} rows)"


def build(
    time: AnyArray,
    event: AnyArray,
    start: AnyArray | None,
    strata: AnyArray | None,
    checker: Checker,
    n_rows: int | None = None,
) -> RiskSets:
    """Check the outcome and index it, appending rows that are never at risk up to `n_rows`."""
    if not len(time):
        raise ValueError("time has no rows. Look for a filter or a join that removed them all.")
    check_numbered((n_rows or len(time)) * (1 + (start is not None)), f"{len(time):,} rows need", "Fit fewer.")
    time = time.astype(np.int32) if time.dtype == bool else time
    if start is not None:
        time, start = in_one_type(time, start)  # checked in the type that they are compared in
    checker.times(time, start)
    event = checker.events(event)
    strata = None if strata is None else checker.codes("strata", strata)
    xp, n_rows = namespace(time, event, start, strata), n_rows or len(time)
    if xp is not np and not is_traced(time, event, start, strata):
        risk, has_length = _assemble_on_device(time, event, start, strata, n_rows)
    else:
        risk, has_length = _assemble(time, event, start, strata, n_rows)
    if start is not None:
        checker.intervals(has_length, start)
    return dataclasses.replace(risk, status=namespace(checker.status).asarray(checker.status, np.int32))


def _tied_events(deaths: AnyArray, first_slot: AnyArray, n_slots: int, n_rows: int) -> Ties:
    """From each moment's number of events and first slot."""
    xp = namespace(deaths)
    n_extra = capacity(deaths.sum() - (deaths > 0).sum(), n_rows)
    n_tied = min(n_extra, n_slots // 2 + 1)
    moments = owners(deaths > 1, n_tied)
    is_tied, moments = moments < len(deaths), xp.minimum(moments, len(deaths) - 1)
    extra = xp.where(is_tied, deaths[moments] - 1, 0)
    owner = owners(extra, n_extra)
    rank = xp.arange(1, n_extra + 1, dtype=np.int32) - (running_count(extra) - extra)[xp.minimum(owner, n_tied - 1)]
    return Ties(xp.where(is_tied, first_slot[moments], n_slots), owner, rank)


def _assemble(
    time: AnyArray, event: AnyArray, start: AnyArray | None, strata: AnyArray | None, n_rows: int
) -> tuple[RiskSets, AnyArray]:
    xp = namespace(time, event, start, strata)
    line = timeline(time, event, start, strata)
    first, end, event = (padded(xp.asarray(values), n_rows) for values in (line.first, line.end, event))
    deaths, last_moment = line.moment_deaths, len(line.moment_deaths) - 1

    slots = xp.minimum(deaths, 2)
    n_slots = capacity(slots.sum(), n_rows)
    slot_moment = xp.minimum(owners(slots, n_slots), last_moment)
    slot_label = line.moment_label[slot_moment]
    if start is None:
        cover = nested_cover(first, end, changes(slot_label[::-1])[::-1])
    else:
        cover = sparse_cover(first, end, n_slots)

    ties = _tied_events(deaths, running_count(slots) - slots, n_slots, n_rows)

    stratum = labels = None
    if strata is not None:
        stratum = padded(line.stratum, n_rows)
        n_strata = capacity(line.stratum.max() + 1, n_rows)
        # A stratum's first moment is preceded by every moment of a lower rank.
        ranks = running_count(changes(line.moment_label)) - 1
        labels = line.moment_label[xp.minimum(xp.searchsorted(ranks, xp.arange(n_strata)), last_moment)]
    slot_time = line.moment_time[slot_moment]
    risk = RiskSets(event, first, end, stratum, cover, slot_time, slot_label, ties, labels, None)
    return risk, line.has_length


_assemble_on_device = kernel(_assemble, static=("n_rows",))
