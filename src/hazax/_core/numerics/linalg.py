"""Matrix operations: products with a tall design, without design-sized temporaries, and a few on small matrices."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.arrays import (
    THIN,
    aligned_empty,
    broadcasting,
    namespace,
    over_blocks,
    row_blocks,
    row_parts,
    stop_gradient,
)
from hazax._core.compiling import by_platform, is_host
from hazax._core.control import while_loop
from hazax._core.roles import AnyArray
from hazax._core.threads import LONG, side_by_side

_CPU_BLOCK_ITEMS = 1 << 18  # a block of this many numbers stays in cache
_ACCELERATOR_COLUMNS = 8
_LONG_PRODUCT = 1 << 21  # numbers
_COLUMNS_A_PASS = 4  # BLAS multiplies this many columns in one pass over a vector


def dot(a: AnyArray, b: AnyArray) -> AnyArray:
    """`a @ b`, without the rounding of float32 factors to 10 bits that accelerators default to."""
    if namespace(a, b) is np:
        return a @ b
    # A CPU rounds nothing, and XLA takes up to ten times as long there if it is asked for the highest precision.
    plain, careful = (functools.partial(jnp.matmul, precision=level) for level in ("default", "highest"))
    return plain(a, b) if jnp.result_type(a, b) == np.float64 else by_platform(plain, careful, a, b)


def _parts(columns: AnyArray) -> list[slice]:
    n_columns, n_rows = columns.shape
    return row_parts(n_rows, n_columns) if n_columns <= THIN else [slice(0, n_rows)]


def _repays_threads(columns: AnyArray) -> bool:
    """For a product with a vector, which is quicker than any other pass."""
    return columns.size >= _LONG_PRODUCT and len(columns) <= THIN


def combination(coef: AnyArray, columns: AnyArray) -> AnyArray:
    """`coef` @ (columns, rows), for a vector or a few of them."""
    if namespace(coef, columns) is jnp or not _repays_threads(columns):
        return dot(coef, columns)
    result = aligned_empty((*coef.shape[:-1], columns.shape[1]), np.result_type(coef, columns))
    side_by_side(lambda rows: np.matmul(coef, columns[:, rows], out=result[..., rows]), _parts(columns))
    return result


def projection(columns: AnyArray, values: AnyArray) -> AnyArray:
    """(columns, rows) @ `values`, for a vector or a few of them."""
    if namespace(columns, values) is jnp:
        return dot(columns, values)
    # Unlike `@`, `np.dot` lets other threads run however small its result is. It would copy a range of rows.
    if not _repays_threads(columns):
        return np.dot(columns, values)
    groups = np.split(columns, range(_COLUMNS_A_PASS, len(columns), _COLUMNS_A_PASS))
    return np.concatenate(side_by_side(lambda group: np.dot(group, values), groups))


def with_unit_diagonal(matrix: AnyArray) -> tuple[AnyArray, AnyArray]:
    """A symmetric matrix freed of its variables' units, and those units. A diagonal entry of 0 stays."""
    xp, size = namespace(matrix), abs(stop_gradient(matrix).diagonal())
    unit = xp.sqrt(xp.where(size > 0, size, 1))
    return matrix / unit / unit[:, None], unit


def scaled_inverse(matrix: AnyArray) -> AnyArray:
    """The inverse of a symmetric matrix of mixed scales. It is not finite if the matrix is singular."""
    scaled, unit = with_unit_diagonal(matrix)
    try:
        return namespace(scaled).linalg.inv(scaled) / unit / unit[:, None]
    except np.linalg.LinAlgError:  # JAX gives what is not finite
        return np.full_like(scaled, np.nan)


def square_root(covariance: AnyArray) -> AnyArray:
    """R with R Rᵀ = `covariance`, which may be singular and of mixed scales."""
    xp, (scaled, unit) = namespace(covariance), with_unit_diagonal(covariance)
    spectrum, axes = xp.linalg.eigh(scaled)
    return axes * xp.sqrt(xp.maximum(spectrum, 0)) * unit[:, None]


def whitening(matrix: AnyArray) -> AnyArray:
    """W with WᵀW = A⁻¹, or NaN unless A is positive definite. Products through W lose half the digits that A⁻¹ does."""
    if namespace(matrix) is jnp:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    try:
        # Transposed, the factor is its own LU decomposition, so `inv` pivots nothing and only substitutes.
        return np.linalg.inv(np.linalg.cholesky(matrix).T).T
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def conjugate_gradients(
    product: Callable[[AnyArray], AnyArray],
    target: AnyArray,
    guess: Callable[[AnyArray], AnyArray],
    tol: float,
    most: int,
) -> AnyArray:
    """The x whose `product` is `target`, to a relative residual of `tol`. `guess` is a rough inverse."""

    def unfinished(state: Any) -> AnyArray:
        return (dot(state[1], state[1]) > tol**2 * dot(target, target)) & (state[4] < most)

    def step(state: Any) -> Any:
        x, residual, direction, size, count = state
        image = product(direction)
        length = size / dot(direction, image)
        residual = residual - length * image
        new_size = dot(residual, guessed := guess(residual))
        return x + length * direction, residual, guessed + new_size / size * direction, new_size, count + 1

    first = guess(target)
    return while_loop(unfinished, step, (0 * target, target, first, dot(target, first), 0))[0]


def _map_on_host(function: Callable[[np.ndarray], Any], columns: np.ndarray, into: np.ndarray | None) -> Any:
    parts, tree = jax.tree.flatten(function(columns[0] if len(columns) else np.zeros(columns.shape[1:], columns.dtype)))
    results = [np.empty((len(columns), *part.shape), part.dtype) for part in parts] if into is None else [into]

    def fill(j: int) -> None:
        for result, part in zip(results, jax.tree.leaves(function(columns[j])) if j else parts, strict=True):
            result[j] = part

    side_by_side(fill, range(len(columns)), columns.shape[-1] >= LONG)
    return jax.tree.unflatten(tree, results)


def map_columns(function: Callable[[AnyArray], Any], columns: AnyArray, into: AnyArray | None = None) -> Any:
    """Apply `function` to each of the (columns, rows), a few at a time so that the workspace stays small.

    `into` is an array of the result's shape whose memory may be reused.
    """
    if is_host(columns):
        return _map_on_host(function, columns, into)

    def one_by_one(columns: Array) -> Any:
        if into is None or not len(columns):
            return lax.map(function, columns)
        return lax.fori_loop(0, len(columns), lambda j, results: results.at[j].set(function(columns[j])), into)

    return by_platform(one_by_one, functools.partial(lax.map, function, batch_size=_ACCELERATOR_COLUMNS), columns)


def _whole_gram(columns: Array, weights: Array) -> Array:
    product = dot(columns, (columns * weights).T)
    return (product + product.T) / 2


def _blocked_gram(columns: Array, weights: Array) -> Array:
    p, n = columns.shape
    width = max(_CPU_BLOCK_ITEMS // max(p, 1), 256)
    # Slicing rows that the compiler may have split over devices would gather them.
    if n <= width or not (jax.typeof(columns).sharding.mesh.empty or jax.sharding.get_abstract_mesh().manual_axes):
        return _whole_gram(columns, weights)

    def add_block(index: Array, total: Array) -> Array:
        begin = jnp.minimum(index * width, n - width)  # the last block is pulled back to fit
        block, block_weights = (lax.dynamic_slice_in_dim(values, begin, width, -1) for values in (columns, weights))
        return total + _whole_gram(block, jnp.where(begin + jnp.arange(width) >= index * width, block_weights, 0))

    return lax.fori_loop(0, -(-n // width), add_block, jnp.zeros_like(columns, shape=(p, p)))


def gram(columns: AnyArray, weights: AnyArray) -> AnyArray:
    """C diag(weights) Cᵀ."""
    chex.assert_shape(columns, (None, len(weights)))
    if not is_host(columns, weights):
        return _traced_gram(columns, weights)

    def of_part(part: slice) -> np.ndarray:
        total = np.zeros((len(columns),) * 2, columns.dtype)
        for rows in row_blocks(part, len(columns)):
            if weights[rows].min() >= 0:  # BLAS takes half the time over a product that it knows to be symmetric
                root = columns[:, rows] * np.sqrt(weights[rows])
                total += np.dot(root, root.T)
            else:
                total += _whole_gram(columns[:, rows], weights[rows])
        return total

    return functools.reduce(np.add, side_by_side(of_part, _parts(columns)))


@jax.custom_jvp
def _traced_gram(columns: Array, weights: Array) -> Array:
    return by_platform(_blocked_gram, _whole_gram, columns, weights)


@_traced_gram.defjvp
@broadcasting
def _gram_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Reverse mode through the loop would add up one design-sized array for every block.
    return _traced_gram(*primals), jax.jvp(_whole_gram, primals, tangents)[1]


def _reach(columns: AnyArray) -> AnyArray:
    return namespace(columns).maximum(columns.max(axis=1), -columns.min(axis=1))


def shifted(columns: AnyArray, centres: AnyArray, group: AnyArray | None, kept: AnyArray) -> tuple[AnyArray, AnyArray]:
    """`columns` less their centres, and 0 outside the `kept` rows; and each one's largest magnitude then.

    `centres` is (columns, groups), and `group` has each row's, if there are several. A NumPy array is overwritten.
    """
    xp = namespace(columns, centres, group, kept)

    def centres_of(rows: slice) -> AnyArray:
        return centres if group is None else xp.take(centres, group[rows], axis=1)

    if xp is jnp:
        columns = jnp.where(kept, columns - centres_of(slice(None)), 0)
        return columns, _reach(stop_gradient(columns))

    def shift(rows: slice) -> np.ndarray:
        block = columns[:, rows]
        block -= centres_of(rows)
        block[:, ~kept[rows]] = 0
        return _reach(block)

    return columns, np.max(over_blocks(shift, *columns.shape[::-1]), axis=0)
