"""The infinitesimal jackknife variance of a curve at all its steps, in O(n log n).

A unit's influence on each of these curves is Σ state · basis(t), and its few states change only when one of its rows
enters or leaves. So the sum of its square over units follows from running sums of the products of the states.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from hazax._core.arrays import namespace, run_starts
from hazax._core.numerics.sorting import stable_order
from hazax._core.roles import AnyArray
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_sum
from hazax.risk.sums import adding_products, segment_sum, take_or_fill


class Part(NamedTuple):
    """The influence multiplier(t) · Σ gain · (dN − Y dN̄ / Ȳ) over the slots up to t, N counting the `marked` events."""

    marked: AnyArray
    gain: AnyArray
    multiplier: AnyArray


class Visits(NamedTuple):
    """The rows' entries and then their exits, put in order of unit and slot. Both are `None` if rows are the units."""

    order: AnyArray | None
    opens: AnyArray | None
    """Where a unit, or one of its groups, begins."""


def _slots(risk: RiskSets) -> AnyArray:
    xp = namespace(risk)
    return xp.where(xp.tile(risk.first < risk.end, 2), xp.concatenate([risk.first, risk.end - 1]), risk.n_slots)


def visits_of(risk: RiskSets, units: AnyArray | None) -> Visits:
    if units is None:
        return Visits(None, None)
    xp = namespace(risk, units)
    slots, units = _slots(risk), xp.tile(units, 2)
    order = stable_order(slots)
    order = order[stable_order(units[order])]
    return Visits(
        order, run_starts(units[order]) | run_starts(risk.slot_label[xp.minimum(slots[order], risk.n_slots - 1)])
    )


def _changes_of_products(risk: RiskSets, visits: Visits, entries: list[Any], exits: list[Any]) -> Callable[..., Any]:
    """A function from the numbers of two states to each slot's change in their product, summed over the units.

    The rows move the states by `entries` and `exits`. An entry of `None` moves nothing.
    """
    xp, slots, size = namespace(exits), _slots(risk), risk.n_slots
    if visits.opens is None:  # a row's states are set twice, which takes no sorting and half the time
        first, last = slots.reshape(2, -1)
        final = [exit if entry is None else entry + exit for entry, exit in zip(entries, exits, strict=True)]

        def of_rows(a: int, b: int) -> AnyArray:
            change = adding_products(final[a], last, size)(final[b])
            if entries[a] is None or entries[b] is None:
                return change
            while_at_risk = entries[a] * entries[b]
            return change + (segment_sum(while_at_risk, first, size) - segment_sum(while_at_risk, last, size))

        return of_rows

    pairs = zip(entries, exits, strict=True)
    moves = [xp.concatenate([0 * exit if entry is None else entry, exit])[visits.order] for entry, exit in pairs]
    states, slots = [running_sum((~visits.opens).astype(move.dtype), move) for move in moves], slots[visits.order]
    return lambda a, b: segment_sum(moves[a] * states[b] + (states[a] - moves[a]) * moves[b], slots, size)


def jackknife_variance(table: Any, visits: Visits, parts: list[Part]) -> AnyArray:
    xp = table.xp
    risk, weights = table.risk, xp.where(table.risk.first < table.risk.end, table.weights, 0)
    event_slot, last_slot = risk.event_slot, xp.maximum(risk.end - 1, 0)
    entries, exits, bases, while_at_risk = [], [], [], xp.zeros_like(table.at_risk)
    for marked, gain, multiplier in parts:
        jumps = gain * table.of_events(marked) / table.at_risk
        total = table.accumulated(jumps)
        entries.append(weights * take_or_fill(total - jumps, risk.first) if risk.has_start else None)
        exits.append(weights * (marked * take_or_fill(gain, event_slot) - take_or_fill(total, last_slot)))
        bases.append(multiplier)
        while_at_risk -= multiplier * total
    bases.append(while_at_risk)

    change = _changes_of_products(risk, visits, [*entries, weights], [*exits, -weights])
    variance = xp.zeros_like(table.at_risk)
    for a, b in itertools.combinations_with_replacement(range(len(bases)), 2):
        variance += (1 + (a != b)) * bases[a] * bases[b] * table.accumulated(change(a, b))
    return xp.maximum(variance, 0)
