"""Products with a tall design, at full precision and without design-sized temporaries."""

from collections.abc import Callable
from functools import partial
from typing import Any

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


def map_columns(function: Callable[[Array], Any], columns: Array) -> Any:
    """Apply `function` to each of the (columns, rows), a few at a time so that the workspace stays small."""
    return by_platform(partial(lax.map, function), partial(lax.map, function, batch_size=_ACCELERATOR_COLUMNS), columns)


def _whole_gram(columns: Array, diagonal: Array, above: Array | None) -> Array:
    right = columns * diagonal
    if above is not None:
        right += jnp.roll(columns, -1, axis=1) * (2 * above)
    product = dot(columns, right.T)
    return (product + product.T) / 2


def _blocked_gram(columns: Array, diagonal: Array, above: Array | None) -> Array:
    p, n = columns.shape
    width = max(_CPU_BLOCK_ITEMS // max(p, 1), 256)
    if n <= width:
        return _whole_gram(columns, diagonal, above)

    def add_block(index: Array, total: Array) -> Array:
        # Blocks overlap by one, for the entries above the diagonal, and the last is pulled back to fit.
        begin = index * (width - 1)
        taken = jnp.minimum(begin, n - width)
        position = taken + jnp.arange(width)
        owned = (position >= begin) & (position < begin + width - 1)
        cut = partial(lax.dynamic_slice_in_dim, start_index=taken, slice_size=width, axis=-1)
        weights = jax.tree.map(lambda values: jnp.where(owned, cut(values), 0), (diagonal, above))
        return total + _whole_gram(cut(columns), *weights)

    return lax.fori_loop(0, -(-n // (width - 1)), add_block, jnp.zeros((p, p), columns.dtype))


@jax.custom_jvp
def gram(columns: Array, diagonal: Array, above: Array | None = None) -> Array:
    """C T Cᵀ for a symmetric tridiagonal T. `above[k]` is T[k, k + 1], and its last entry must be 0."""
    return by_platform(_blocked_gram, _whole_gram, columns, diagonal, above)


@gram.defjvp
def _gram_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Reverse mode through the loop would add up one design-sized array for every block.
    return gram(*primals), jax.jvp(_whole_gram, primals, tangents)[1]
