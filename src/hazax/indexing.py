"""The public way to build risk sets."""

from functools import partial
from typing import Any

from hazax.arrays import AnyArray, concrete_value, is_traced, namespace
from hazax.checks import Checker, check_shape
from hazax.interop.adapter import adapted
from hazax.interop.exchange import take_in
from hazax.risk.building import build
from hazax.risk.index import RiskSets
from hazax.sharding import Shards


def outcome_columns(time: AnyArray, *others: AnyArray | None) -> list[AnyArray]:
    """`time`, `event`, `start` and `strata`, each checked to hold one value a row."""
    time = check_shape("time", time)
    named = zip(("event", "start", "strata"), others, strict=True)
    return [time, *(None if values is None else check_shape(name, values, len(time)) for name, values in named)]


def with_harmless_padding(columns: list[AnyArray], weights: AnyArray | None) -> list[AnyArray]:
    """Make each row of weight 0 a valid censored row, at a time that does not widen the range of the times."""
    time, event, start, strata = columns
    if weights is None:
        return columns
    kept = concrete_value(check_shape("weights", weights, len(time))) != 0
    if not is_traced(kept) and kept.all():
        return columns
    if is_traced(kept) and not is_traced(columns) and _is_valid(*columns):
        return columns  # a fold over concrete times, which masking would hand to JAX and so perhaps narrow
    xp = namespace(columns, kept)
    donor = xp.argmax(kept)

    def filled(values: AnyArray, fallback: int) -> AnyArray:
        if values is None:
            return None
        values = xp.asarray(values)
        return xp.where(kept, values, xp.where(kept[donor], values[donor], fallback).astype(values.dtype))

    return [filled(time, 1), xp.where(kept, event, False), filled(start, 0), filled(strata, 0)]


def _is_valid(time: AnyArray, event: AnyArray, start: AnyArray, strata: AnyArray) -> bool:
    try:
        build(time, event, start, strata, Checker())
    except ValueError:
        return False
    return True


@partial(adapted, sharded=True)
def risk_sets(time: Any, event: Any, start: Any = None, strata: Any = None) -> RiskSets:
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
        An opaque pytree.
    """
    shards = Shards.of(time)
    time, event, start, strata = outcome_columns(take_in(time), event, start, strata)
    return build(time, event, start, strata, Checker()).split_over(shards)
