"""Products with a tall design, at full precision and without design-sized temporaries."""

from collections.abc import Callable
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax.arrays import AnyArray, namespace
from hazax.risk.scan import by_platform

_CPU_BLOCK_ITEMS = 1 << 18  # a block of this many numbers stays in cache
_ACCELERATOR_COLUMNS = 8


def dot(a: AnyArray, b: AnyArray) -> AnyArray:
    """`a @ b`, without the rounding of float32 factors to 10 bits that accelerators default to."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST) if namespace(a, b) is jnp else a @ b


def square_root(covariance: AnyArray) -> AnyArray:
    """R with R Rᵀ = `covariance`, which may be singular and of mixed scales."""
    xp = namespace(covariance)
    scale = xp.sqrt(xp.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    spectrum, axes = xp.linalg.eigh(covariance / scale / scale[:, None])
    return axes * xp.sqrt(xp.maximum(spectrum, 0)) * scale[:, None]


def map_columns(function: Callable[[Array], Any], columns: Array, into: Array | None = None) -> Any:
    """Apply `function` to each of the (columns, rows), a few at a time so that the workspace stays small.

    `into` is an array of the result's shape whose memory may be reused.
    """

    def one_by_one(columns: Array) -> Any:
        if into is None or not len(columns):
            return lax.map(function, columns)
        return lax.fori_loop(0, len(columns), lambda j, results: results.at[j].set(function(columns[j])), into)

    return by_platform(one_by_one, partial(lax.map, function, batch_size=_ACCELERATOR_COLUMNS), columns)


def _whole_gram(columns: Array, weights: Array) -> Array:
    product = dot(columns, (columns * weights).T)
    return (product + product.T) / 2


def _blocked_gram(columns: Array, weights: Array) -> Array:
    p, n = columns.shape
    width = max(_CPU_BLOCK_ITEMS // max(p, 1), 256)
    if n <= width:
        return _whole_gram(columns, weights)

    def add_block(index: Array, total: Array) -> Array:
        begin = jnp.minimum(index * width, n - width)  # the last block is pulled back to fit
        block, block_weights = (lax.dynamic_slice_in_dim(values, begin, width, -1) for values in (columns, weights))
        return total + _whole_gram(block, jnp.where(begin + jnp.arange(width) >= index * width, block_weights, 0))

    return lax.fori_loop(0, -(-n // width), add_block, jnp.zeros((p, p), columns.dtype))


@jax.custom_jvp
def gram(columns: Array, weights: Array) -> Array:
    """C diag(weights) Cᵀ."""
    chex.assert_shape(columns, (None, len(weights)))
    return by_platform(_blocked_gram, _whole_gram, columns, weights)


@gram.defjvp
def _gram_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Reverse mode through the loop would add up one design-sized array for every block.
    return gram(*primals), jax.jvp(_whole_gram, primals, tangents)[1]
