"""The Aalen-Johansen estimate of the chance of being in each state: the product of I + dA over the event times."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.arrays import run_starts, segment_max
from hazax._core.roles import AnyArray
from hazax.risk.index import RiskSets
from hazax.risk.sums import RiskSums, add_events, segment_sum


class Stays(NamedTuple):
    """Rows as stays in states, which are numbered from 0. The index's strata are the groups."""

    origin: AnyArray
    target: AnyArray
    at_outset: AnyArray
    """Per row, whether it counts toward its group's initial distribution."""
    pairs: AnyArray
    """(transitions, 2): the states that each leaves and enters."""
    room: AnyArray
    """(groups, states) zeros. Only its shape is used."""


def _groups(risk: RiskSets) -> AnyArray:
    return np.zeros(risk.n_rows, np.int32) if risk.stratum is None else risk.stratum


def at_outset(risk: RiskSets, can_move: np.ndarray) -> np.ndarray:
    """As in R, the rows at risk at their group's first event time; all of its rows, if it has no events."""
    group, first, end = _groups(risk), np.asarray(risk.first), np.asarray(risk.end)
    earliest = risk.n_slots - segment_max(can_move * (risk.n_slots - first), group, risk.n_rows)[group]
    covers = can_move & (first == earliest) & (first < end)
    return covers | (can_move & (np.bincount(group, covers)[group] == 0))


def occupancy(risk: RiskSets, weights: Array, stays: Stays) -> Array:
    """(groups + slots, states): each group's initial distribution, and then the distribution after each slot."""
    sums, (sources, targets), n_states = RiskSums.of_weights(weights, risk), stays.pairs.T, stays.room.shape[1]

    def hazard(pair: Array) -> Array:
        is_exposed = stays.origin == pair[0]
        at_risk = sums.sum(is_exposed)
        return add_events(weights * (is_exposed & (stays.target == pair[1])), risk) / jnp.where(at_risk > 0, at_risk, 1)

    cells = _groups(risk) * n_states + stays.origin
    present = segment_sum(weights * stays.at_outset, cells, stays.room.size).reshape(stays.room.shape)
    initial = present / present.sum(axis=1, keepdims=True)

    def step(now: Array, slot: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        opens, start, hazards = slot
        now = jnp.where(opens, start, now)
        flows = now[sources] * hazards
        now = now.at[sources].add(-flows).at[targets].add(flows)
        return now, now

    slots = run_starts(risk.slot_label), initial[risk.slot_label], lax.map(hazard, stays.pairs).T
    return jnp.concatenate([initial, lax.scan(step, initial[0], slots)[1]])
