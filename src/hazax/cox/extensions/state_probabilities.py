"""State probabilities from a Cox model for each transition."""

import jax.numpy as jnp
from jax import Array, lax

from hazax._core.compiling import kernel
from hazax._core.numerics.matrix_exponential import markov_exponential
from hazax._core.roles import Static
from hazax.risk.scan import running_total

_CERTAIN = 1e5  # larger jumps of a hazard are scaled down together, which changes no probability

_ALL = slice(None)

type Pairs = tuple[tuple[int, int], ...]
"""The states that each transition leaves and enters."""


def _competing_path(log_jumps: Array, start: Array, pairs: Pairs, steps: Array | slice) -> Array:
    """Where all transitions leave one state, exp(dA) has a closed form, whose cost is linear in the causes."""
    source, targets = pairs[0][0], jnp.array([target for _, target in pairs])
    logs = jnp.pad(log_jumps.T, [(1, 0), (0, 0)], constant_values=-jnp.inf)  # the path begins with no jump
    largest = jnp.maximum(lax.stop_gradient(logs).max(axis=1, keepdims=True), jnp.log(_CERTAIN))
    jumps = _CERTAIN * jnp.exp(logs - largest)
    total = jumps.sum(axis=1)
    staying = start[source] * jnp.exp(-running_total(total))
    is_small = total < 1e-8
    per_hazard = jnp.where(is_small, 1 - total / 2, -jnp.expm1(-total) / jnp.where(is_small, 1, total))
    arrived = running_total((jnp.roll(staying, 1) * per_hazard)[:, None] * jumps)[steps]
    return jnp.tile(start, (len(arrived), 1)).at[:, source].set(staying[steps]).at[:, targets].add(arrived)


def state_path(log_jumps: Array, eta: Array, start: Array, pairs: Pairs, steps: Array | slice = _ALL) -> Array:
    """(steps, states): `start`, and its products with each exp(dA) in turn, after that many event times.

    `log_jumps` are the baselines' (transitions, event times), and `eta` is one row's (transitions,).
    """
    logs = log_jumps + eta[:, None]
    if len({source for source, _ in pairs}) == 1:
        return _competing_path(logs, start, pairs, steps)
    sources, targets = (jnp.array(side) for side in zip(*pairs, strict=True))
    largest = jnp.full((len(start), logs.shape[1]), jnp.log(_CERTAIN)).at[sources].max(lax.stop_gradient(logs))
    jumps = _CERTAIN * jnp.exp(logs - largest[sources])
    generator = jnp.zeros((len(start), *largest.shape)).at[sources, targets].set(jumps).at[sources, sources].add(-jumps)
    moves = jnp.moveaxis(markov_exponential(generator), -1, 0)
    path = lax.scan(lambda now, move: (jnp.sum(now[:, None] * move, axis=0),) * 2, start, moves)[1]
    return jnp.concatenate([start[None], path])[steps]


@kernel
def state_probabilities(log_jumps: Array, etas: Array, start: Array, steps: Array, pairs: Static[Pairs]) -> Array:
    """(rows, times, states): each row's `state_path` after that many `steps`."""
    return lax.map(lambda eta: state_path(log_jumps, eta, start, pairs, steps), etas)
