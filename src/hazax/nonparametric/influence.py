"""The infinitesimal jackknife variance of a curve at all its steps, in O(n log n).

A unit's influence on each of these curves is Σ state · basis(t), and its few states change only when one of its rows
enters or leaves. So the sum of its square over units follows from running sums of the products of the states.
"""

import itertools
from typing import Any, NamedTuple

from hazax.arrays import AnyArray, changes, namespace
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_sum
from hazax.risk.sums import add_up, read
from hazax.sorting import stable_order


class Part(NamedTuple):
    """The influence multiplier(t) · Σ gain · (dN − Y dN̄ / Ȳ) over the slots up to t, N counting the `marked` events."""

    marked: AnyArray
    gain: AnyArray
    multiplier: AnyArray


class Visits(NamedTuple):
    """The rows' entries and then their exits, put in order of unit and slot."""

    order: AnyArray
    opens: AnyArray
    """Where a unit, or one of its groups, begins."""


def _slots(risk: RiskSets) -> AnyArray:
    xp = namespace(risk)
    return xp.where(xp.tile(risk.first < risk.end, 2), xp.concatenate([risk.first, risk.end - 1]), risk.n_slots)


def visits_of(risk: RiskSets, units: AnyArray | None) -> Visits:
    xp = namespace(risk, units)
    if units is None:
        positions = xp.arange(2 * risk.n_rows, dtype="int32")
        return Visits(positions // 2 + positions % 2 * risk.n_rows, positions % 2 == 0)
    slots, units = _slots(risk), xp.tile(units, 2)
    order = stable_order(slots)
    order = order[stable_order(units[order])]
    return Visits(order, changes(units[order]) | changes(risk.slot_label[xp.minimum(slots[order], risk.n_slots - 1)]))


def jackknife_variance(table: Any, visits: Visits, parts: list[Part]) -> AnyArray:
    xp = table.xp
    risk, weights = table.risk, xp.where(table.risk.first < table.risk.end, table.weights, 0)
    moves, bases, while_at_risk = [], [], xp.zeros_like(table.at_risk)
    for marked, gain, multiplier in parts:
        jumps = gain * table.of_events(marked) / table.at_risk
        total = table.accumulated(jumps)
        at_exit = marked * read(gain, risk.event_slot) - read(total, xp.maximum(risk.end - 1, 0))
        moves.append(xp.concatenate([weights * read(total - jumps, risk.first), weights * at_exit]))
        bases.append(multiplier)
        while_at_risk -= multiplier * total
    moves.append(xp.concatenate([weights, -weights]))
    bases.append(while_at_risk)

    moves, slots = [move[visits.order] for move in moves], _slots(risk)[visits.order]
    states = [running_sum((~visits.opens).astype(move.dtype), move) for move in moves]
    variance = xp.zeros_like(table.at_risk)
    for a, b in itertools.combinations_with_replacement(range(len(moves)), 2):
        change = moves[a] * states[b] + (states[a] - moves[a]) * moves[b]
        variance += (1 + (a != b)) * bases[a] * bases[b] * table.accumulated(add_up(change, slots, risk.n_slots))
    return xp.maximum(variance, 0)
