"""The outcome that a pure function is given, and the public way to index it."""

import contextlib
import dataclasses
from functools import partial

import numpy as np

from hazax._core.arrays import concrete_value, is_traced, namespace, run_starts
from hazax._core.checks import Checker, check_shape
from hazax._core.compiling import fused
from hazax._core.internals import inside_transform
from hazax._core.roles import AnyArray, ArrayLike, Ordinal
from hazax._core.sharding import Shards
from hazax.interop.adapter import adapted
from hazax.interop.exchange import take_in
from hazax.risk.building import Outcome, build, checked_timeline
from hazax.risk.index import RiskSets


def outcome_of(time: AnyArray, *others: AnyArray | None) -> Outcome:
    """`time`, `event`, `start` and `strata`, each checked to hold one value a row."""
    time = check_shape("time", time)
    named = zip(Outcome._fields[1:], others, strict=False)
    return Outcome(time, *(None if values is None else check_shape(name, values, len(time)) for name, values in named))


def with_harmless_padding(outcome: Outcome, weights: AnyArray | None) -> Outcome:
    """Make each row of weight 0 a valid censored row, at a time that does not widen the range of the times."""
    if weights is None:
        return outcome
    kept = concrete_value(check_shape("weights", weights, len(outcome.time))) != 0
    if not is_traced(kept) and kept.all():
        return outcome
    if is_traced(kept) and not is_traced(outcome):
        # A fold over concrete times, which masking would hand to JAX and so perhaps narrow.
        with contextlib.suppress(ValueError):
            checked_timeline(outcome, Checker())
            return outcome
    xp = namespace(outcome, kept)
    donor = xp.argmax(kept)

    def filled(values: AnyArray, fallback: int) -> AnyArray:
        if values is None:
            return None
        values = xp.asarray(values)
        return xp.where(kept, values, xp.where(kept[donor], values[donor], fallback).astype(values.dtype))

    time, event, start, strata = outcome
    return Outcome(filled(time, 1), xp.where(kept, event, False), filled(start, 0), filled(strata, 0))


@fused
def _n_distinct(ordered: AnyArray) -> AnyArray:
    return run_starts(ordered).sum()


@partial(adapted, sharded=True)
def risk_sets(
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    start: Ordinal[ArrayLike | None] = None,
    strata: Ordinal[ArrayLike | None] = None,
) -> RiskSets:
    """Index which rows are at risk at each event time. Build it once, and reuse it for every fit.

    A row is at risk at t when start < t <= time, within its stratum. Any argument may be traced, but concrete ones
    give a smaller index, and a `jit` with x64 off rounds float64 times before they arrive. So build it outside `jit`
    where you can. From sharded times it gives an index that keeps X sharded the same way, also under `jit`.

    Args:
        time: (n,) the time of the event or of censoring.
        event: (n,) 1 or True for an event.
        start: (n,) the time of entry. Without it, rows are at risk from the beginning.
        strata: (n,) integer codes.

    Returns:
        An opaque pytree, for the functions of `hazax.cox`.

    Example:
        >>> risk_sets([5, 8, 9], [1, 0, 1], start=[0, 2, 6])
        RiskSets(3 rows)
    """
    risk = build(outcome_of(take_in(time), event, start, strata), Checker()).split_over(Shards.of(time))
    if strata is None or is_traced(strata):
        return risk
    n_strata = len(np.unique(np.asarray(strata))) if inside_transform() else _n_distinct(risk.labels)
    return dataclasses.replace(risk, n_strata=int(n_strata))
