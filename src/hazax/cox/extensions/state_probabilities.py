"""State probabilities from a Cox model for each transition."""

import jax.numpy as jnp
from jax import Array, lax

from hazax._core.compiling import kernel
from hazax._core.numerics.matrix_exponential import markov_exponential
from hazax._core.roles import Static
from hazax.risk.scan import running_total

_CERTAIN = 1e5  # larger jumps of a hazard are scaled down together, which changes no probability


type Pairs = tuple[tuple[int, int], ...]
"""The states that each transition leaves and enters."""


def _competing_path(jumps: Array, start: Array, pairs: Pairs) -> Array:
    """Where all transitions leave one state, exp(dA) has a closed form, whose cost is linear in the causes."""
    source, targets = pairs[0][0], jnp.array([target for _, target in pairs])
    total = jumps.sum(axis=0)
    staying = start[source] * jnp.exp(-running_total(total))
    before = jnp.concatenate([start[source, None], staying[:-1]])
    is_small = total < 1e-8
    per_hazard = jnp.where(is_small, 1 - total / 2, -jnp.expm1(-total) / jnp.where(is_small, 1, total))
    arrived = running_total((before * per_hazard * jumps).T)
    return jnp.tile(start, (len(total), 1)).at[:, source].set(staying).at[:, targets].add(arrived)


def state_path(log_jumps: Array, eta: Array, start: Array, pairs: Pairs) -> Array:
    """(1 + event times, states): `start`, and its products with each exp(dA) in turn.

    `log_jumps` are the baselines' (transitions, event times), and `eta` is one row's (transitions,).
    """
    sources, targets = (jnp.array(side) for side in zip(*pairs, strict=True))
    logs = log_jumps + eta[:, None]
    largest = jnp.full((len(start), logs.shape[1]), jnp.log(_CERTAIN)).at[sources].max(lax.stop_gradient(logs))
    jumps = _CERTAIN * jnp.exp(logs - largest[sources])
    if len({source for source, _ in pairs}) == 1:
        return jnp.concatenate([start[None], _competing_path(jumps, start, pairs)])
    generator = jnp.zeros((len(start), *largest.shape)).at[sources, targets].set(jumps).at[sources, sources].add(-jumps)
    moves = jnp.moveaxis(markov_exponential(generator), -1, 0)
    path = lax.scan(lambda now, move: (jnp.sum(now[:, None] * move, axis=0),) * 2, start, moves)[1]
    return jnp.concatenate([start[None], path])


@kernel
def state_probabilities(log_jumps: Array, etas: Array, start: Array, steps: Array, pairs: Static[Pairs]) -> Array:
    """(rows, times, states): each row's `state_path` after that many `steps`."""
    return lax.map(lambda eta: state_path(log_jumps, eta, start, pairs)[steps], etas)
