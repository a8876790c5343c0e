"""State probabilities from a Cox model for each transition."""

import jax.numpy as jnp
from jax import Array, lax

from hazax._core.compiling import kernel
from hazax._core.numerics.matrix_exponential import markov_exponential
from hazax._core.roles import Static

_CERTAIN = 1e5  # larger jumps of a hazard are scaled down together, which changes no probability


@kernel
def state_probabilities(
    log_jumps: Array, etas: Array, start: Array, steps: Array, pairs: Static[tuple[tuple[int, int], ...]]
) -> Array:
    """(rows, times, states): `start` times the product of exp(dA) over the first `steps` event times.

    `log_jumps` are the baselines' (transitions, event times), and `etas` is (rows, transitions).
    """
    sources, targets = (jnp.array(side) for side in zip(*pairs, strict=True))

    def of_row(eta: Array) -> Array:
        logs = log_jumps + eta[:, None]
        largest = jnp.full((len(start), logs.shape[1]), jnp.log(_CERTAIN)).at[sources].max(logs)
        jumps = _CERTAIN * jnp.exp(logs - largest[sources])
        generator = (
            jnp.zeros((len(start), *largest.shape)).at[sources, targets].set(jumps).at[sources, sources].add(-jumps)
        )
        moves = jnp.moveaxis(markov_exponential(generator), -1, 0)
        path = lax.scan(lambda now, move: (jnp.sum(now[:, None] * move, axis=0),) * 2, start, moves)[1]
        return jnp.concatenate([start[None], path])[steps]

    return lax.map(of_row, etas)
