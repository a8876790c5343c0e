"""The transition probabilities exp(Qt) of a generator Q.

Arrays are (from, to, rows), with the long axis last so that it vectorises. `jax.scipy.linalg.expm` solves a system for
each matrix, and loses the small probabilities that a likelihood takes the logarithm of. Shifted to have no negative
entry, the series and its squares only ever add.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax._core.arrays import broadcasting
from hazax._core.compiling import in_every_lane

_SERIES_TERMS = 12
_MOST_SQUARINGS = 24


def _product(a: Array, b: Array) -> Array:
    return reduce(jnp.add, (a[:, k, None] * b[k] for k in range(len(a))))


def _row_sums(matrix: Array) -> Array:
    return reduce(jnp.add, jnp.unstack(matrix, axis=1))


def _exponential(exponent: Array, most_squarings: int, row_sums: Callable[[Array], Array]) -> Array:
    """Every power is divided by its `row_sums`, which undoes the shift and keeps rounding from building up."""
    identity = jnp.eye(len(exponent), dtype=exponent.dtype).reshape(exponent.shape[:2] + (1,) * (exponent.ndim - 2))
    speed = lax.stop_gradient(reduce(jnp.maximum, (-exponent[k, k] for k in range(len(exponent)))))
    squarings = jnp.clip(jnp.ceil(jnp.log2(speed)) + 2, 0, most_squarings)
    small = (exponent + identity * speed) * 0.5**squarings

    def stochastic(matrix: Array) -> Array:
        return matrix / row_sums(matrix)[:, None]

    def add_term(total: Array, order: Array) -> tuple[Array, None]:
        return identity + _product(small, total) / order, None

    @partial(jax.checkpoint, prevent_cse=False)  # most squarings are skipped, and should keep next to nothing
    def square(matrix: Array, count: Array) -> tuple[Array, None]:
        def once(matrix: Array) -> Array:
            return jnp.where(count < squarings, stochastic(_product(matrix, matrix)), matrix)

        return lax.cond(in_every_lane(~jnp.any(count < squarings)), lambda matrix: matrix, once, matrix), None

    orders = jnp.arange(_SERIES_TERMS, 0, -1, dtype=small.dtype)
    series = lax.scan(add_term, jnp.broadcast_to(identity, small.shape), orders)[0]
    result = lax.scan(square, stochastic(series), jnp.arange(most_squarings, dtype=small.dtype))[0]
    return jnp.where(speed * 0.5**squarings <= 1, result, jnp.nan)


def markov_exponential(exponent: Array, most_squarings: int = _MOST_SQUARINGS) -> Array:
    """exp(Qt) from Qt. It is NaN where the fastest rate times t passes 2^most_squarings."""
    return _exponential(exponent, most_squarings, _row_sums)


@jax.custom_jvp
def markov_expectation(exponent: Array, start: Array, payoff: Array) -> Array:
    """Per row, startᵀ exp(Qt) payoff, for (states, rows) vectors."""
    return (markov_exponential(exponent) * start[:, None] * payoff).sum(axis=(0, 1))


@partial(jax.checkpoint, prevent_cse=False)
def _with_slope(exponent: Array, start: Array, payoff: Array) -> tuple[Array, Array]:
    """exp(Qt), and the expectation's slope in every entry of Qt.

    That slope is the transposed derivative along payoff · startᵀ. So one forward pass gives it, where reverse mode
    would keep every power. That direction is no generator's, so the row sums must count as constants.
    """
    exponential = partial(
        _exponential, most_squarings=_MOST_SQUARINGS, row_sums=lambda matrix: lax.stop_gradient(_row_sums(matrix))
    )
    moves, change = jax.jvp(exponential, (exponent,), (payoff[:, None] * start,))
    return moves, jnp.swapaxes(change, 0, 1)


@markov_expectation.defjvp
@broadcasting
def _expectation_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (_, start, payoff), (d_exponent, d_start, d_payoff) = primals, tangents
    moves, slope = _with_slope(*primals)
    change = slope * d_exponent + moves * (d_start[:, None] * payoff + start[:, None] * d_payoff)
    return (moves * start[:, None] * payoff).sum(axis=(0, 1)), change.sum(axis=(0, 1))
