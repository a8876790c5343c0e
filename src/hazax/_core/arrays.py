"""The few array operations that NumPy and `jax.numpy` spell differently.

Checks and indexes are written once against `namespace`. Host data goes through NumPy, which compiles nothing and
sorts faster than XLA. Traced and accelerator data goes through JAX.
"""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hazax._core.internals import inside_transform, value_behind
from hazax._core.memory import check_fits
from hazax._core.platforms import is_on_cpu
from hazax._core.roles import AnyArray
from hazax._core.threads import MOST_THREADS, side_by_side

_ALIGNMENT = 64  # bytes; XLA copies any host buffer that is not aligned to this
_BLOCK_ITEMS = 1 << 17  # this many numbers at a time stay in cache
_PART_ITEMS = 1 << 18  # a pass over this many repays a thread
THIN = 64
"""Up to this many columns, hazax shares the rows out among threads. With more, BLAS does better with its own."""
_HOST_TYPES = {np.ndarray, np.float64, np.float32, np.int64, np.int32, np.bool_, float, int, bool, type(None)}


def _holds(kind: type, trees: tuple[Any, ...]) -> bool:
    for tree in trees:  # small fits ask this a thousand times, so NumPy's own types are dismissed first
        if type(tree) not in _HOST_TYPES:
            for leaf in jax.tree_util.tree_leaves(tree):
                if type(leaf) not in _HOST_TYPES and isinstance(leaf, kind):
                    return True
    return False


def broadcasting[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`function` with NumPy's broadcasting, whatever the caller has chosen for its own code.

    Every way in needs this: the adapter, and each rule that a transform may call after the adapter has returned.
    """

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with jax.numpy_rank_promotion("allow"):
            return function(*args, **kwargs)

    return call


def is_traced(*trees: Any) -> bool:
    return _holds(jax.core.Tracer, trees)


def is_spread(values: Any) -> bool:
    """Whether `values` is a concrete array on more than one device."""
    is_concrete = isinstance(values, jax.Array) and not isinstance(values, jax.core.Tracer)
    return is_concrete and values.sharding.num_devices > 1


def is_sparse(values: Any) -> bool:
    """SciPy is not imported here: if it is not loaded, `values` cannot be its matrix."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values)


def is_float(values: AnyArray) -> bool:
    return bool(jnp.issubdtype(values.dtype, np.floating))


def is_key(values: Any) -> bool:
    return isinstance(values, jax.Array) and jnp.issubdtype(values.dtype, jax.dtypes.prng_key)


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, otherwise NumPy."""
    return jnp if _holds(jax.Array, trees) else np


def concrete_value(values: Any) -> Any:
    """The value behind a tracer where there is one, as under `grad` outside `jit`. It has no derivative."""
    value = value_behind(values) if isinstance(values, jax.core.Tracer) else None
    if value is None:
        return values
    return np.asarray(value) if not isinstance(value, jax.Array) or is_on_cpu(value) else value


def on_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def on_host_unless_traced(tree: Any) -> Any:
    """For small arrays that steer a loop. On a device, each operation on them would be a program of its own."""
    return tree if is_traced(tree) else on_host(tree)


def set_at(target: AnyArray, positions: AnyArray, values: AnyArray) -> AnyArray:
    """`target` with `values` at `positions`: in place, unless any of them is a JAX array."""
    if namespace(target, positions, values) is jnp:
        return jnp.asarray(target).at[positions].set(values)
    target[positions] = values
    return target


def scatter(values: AnyArray, positions: AnyArray, size: int) -> AnyArray:
    """An array of `size` zeros with `values` written at `positions`."""
    return set_at(namespace(values, positions).zeros(size, values.dtype), positions, values)


def permuted(values: AnyArray, positions: AnyArray) -> AnyArray:
    """With each value moved to its position. Every position occurs once."""
    if namespace(values, positions) is jnp:
        return jnp.zeros_like(values).at[positions].set(values, unique_indices=True, wrap_negative_indices=False)
    return set_at(np.empty_like(values), positions, values)


def bincount(codes: AnyArray, size: int, weights: AnyArray | None = None) -> AnyArray:
    """The count, or the total weight, of each code below `size`. Larger codes are left out."""
    if namespace(codes, weights) is jnp:
        return jnp.bincount(codes, weights, length=size)
    return np.bincount(codes, weights, minlength=size)[:size]


def segment_max(values: AnyArray, codes: AnyArray, size: int) -> AnyArray:
    """The largest of the non-negative `values` for each code."""
    return scatter_max(namespace(values, codes).zeros(size, values.dtype), codes, values)


def scatter_max(peaks: AnyArray, index: AnyArray, values: AnyArray) -> AnyArray:
    """`peaks`, raised to the `values` at each index. One that points past the end is left out."""
    if namespace(peaks, index, values) is jnp:
        return jnp.asarray(peaks).at[index].max(values, mode="drop", wrap_negative_indices=False)
    peaks = np.append(peaks, peaks[:1])
    np.maximum.at(peaks, np.minimum(index, len(peaks) - 1), values)
    return peaks[:-1]


def highest_bit(values: AnyArray) -> AnyArray:
    """⌊log₂⌋ of positive 32-bit integers."""
    for step in (1, 2, 4, 8, 16):
        values = values | (values >> step)
    return namespace(values).bitwise_count(values).astype(np.int32) - 1


def stop_gradient(values: Any) -> Any:
    """An array, or a tree of them, with no derivative."""
    return jax.lax.stop_gradient(values) if is_traced(values) else values


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def refusing_derivatives(tree: Any, reason: str) -> Any:
    """`tree`. Differentiating it raises, where a derivative of 0 would be wrong."""
    return tree


@refusing_derivatives.defjvp
def _refuse(reason: str, primals: Any, tangents: Any) -> NoReturn:
    raise TypeError(reason)


def running_count(flags: AnyArray) -> AnyArray:
    """The inclusive cumulative sum, as int32."""
    return namespace(flags).cumsum(flags, dtype=np.int32)


def run_starts(values: AnyArray) -> AnyArray:
    """True for the first element, and for each that differs from the one before."""
    return starting_true(values[1:] != values[:-1])


def starting_true(flags: AnyArray) -> AnyArray:
    xp = namespace(flags)
    return xp.concatenate([xp.ones(1, bool), flags])


def true_positions(flags: AnyArray) -> AnyArray:
    """Where `flags` is true. JAX needs a static size, so there the last position is repeated to the full length."""
    if namespace(flags) is jnp:
        return jnp.flatnonzero(flags, size=len(flags), fill_value=len(flags) - 1)
    return np.flatnonzero(flags)


def run_heads(values: AnyArray, opens: AnyArray) -> AnyArray:
    """For each element, the first value of its run. `opens` marks where runs begin."""
    xp = namespace(values, opens)
    heads = xp.arange(len(values), dtype=np.int32) * opens
    return xp.take(values, jax.lax.cummax(heads) if xp is jnp else np.maximum.accumulate(heads))


def in_longer_runs(opens: np.ndarray) -> np.ndarray:
    """The positions that share their run with another."""
    return np.flatnonzero(~(opens & np.append(opens[1:], True)))


def repeat_index(counts: AnyArray, size: int) -> AnyArray:
    """`repeat(arange(len(counts)), counts)`, padded to `size` with `len(counts)`."""
    return running_count(bincount(running_count(counts), size))


def expanded_ranges(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every member of the ranges [low, high) in turn: which range it is in, and its value."""
    owner = np.repeat(np.arange(len(low), dtype=np.int32), high - low)
    return owner, np.arange(len(owner)) - (np.cumsum(high - low) - high)[owner]


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An uninitialised array that JAX takes without a copy."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    skip = -buffer.ctypes.data % _ALIGNMENT
    return buffer[skip : skip + n_bytes].view(dtype).reshape(shape)


def aligned(values: np.ndarray) -> np.ndarray:
    """In memory that JAX takes without a copy, for an array that many calls of a kernel will read."""
    return (
        padded(values, values.shape[-1])
        if values.size > _BLOCK_ITEMS // 16 and values.ctypes.data % _ALIGNMENT
        else values
    )


def padded(values: AnyArray, size: int, dtype: Any = None) -> AnyArray:
    """A vector with zeros appended up to `size`; on the host, also each row of a matrix."""
    if namespace(values) is jnp:
        return jnp.pad(values.astype(dtype or values.dtype), (0, size - len(values)))
    result, length = aligned_empty((*values.shape[:-1], size), dtype or values.dtype), values.shape[-1]
    result[..., :length], result[..., length:] = values, 0
    return result


def gathered(values: AnyArray, chosen: AnyArray) -> AnyArray:
    """A copy of `values[chosen]`."""
    if namespace(values, chosen) is jnp:
        return jnp.take(values, chosen, axis=0, mode="clip")
    return np.take(
        values, chosen, axis=0, mode="clip", out=aligned_empty((len(chosen), *values.shape[1:]), values.dtype)
    )


def row_blocks(rows: slice, n_columns: int) -> Iterator[slice]:
    """A range of rows, in blocks that stay in cache."""
    step = max(_BLOCK_ITEMS // max(n_columns, 1), 256)
    return (slice(begin, min(begin + step, rows.stop)) for begin in range(rows.start, rows.stop, step))


def row_parts(n_rows: int, n_columns: int) -> list[slice]:
    """Ranges of rows that are worth a thread each. They do not depend on the machine, so neither does a sum of them."""
    count = min(max(n_rows * n_columns // _PART_ITEMS, 1), MOST_THREADS, max(n_rows, 1))
    return [slice(n_rows * part // count, n_rows * (part + 1) // count) for part in range(count)]


def over_blocks[Result](function: Callable[[slice], Result], n_rows: int, n_columns: int) -> list[Result]:
    """`function` of each block of a host table's rows."""

    def of_part(part: slice) -> list[Result]:
        return [function(rows) for rows in row_blocks(part, n_columns)]

    return list(itertools.chain.from_iterable(side_by_side(of_part, row_parts(n_rows, n_columns))))


def padded_columns(X: AnyArray | list[np.ndarray], n_rows: int, size: int, dtype: Any = np.float64) -> AnyArray:
    """A copy of a (rows, columns) matrix, or of a list of columns, as (columns, size) with zeros appended."""
    if is_sparse(X):
        result = sys.modules["scipy.sparse"].csr_array(X.T, dtype=dtype, copy=True)  # type: ignore[union-attr]
        result.sum_duplicates()
        result.resize(result.shape[0], size)
        return result
    if namespace(X) is jnp:
        columns = jnp.asarray(X, dtype).T
        return columns if size == n_rows else jnp.pad(columns, [(0, 0), (0, size - n_rows)])
    n_columns = len(X) if isinstance(X, list) else X.shape[1]
    subject = f"A working copy of {n_rows:,} rows × {n_columns:,} columns needs"
    check_fits(np.dtype(dtype).itemsize * n_columns * size, subject, "Use fewer of either, or shard the rows.")
    result = aligned_empty((n_columns, size), dtype)
    result[:, n_rows:] = 0
    if isinstance(X, list):
        for target, column in zip(result, X, strict=True):
            target[:n_rows] = column
    else:
        over_blocks(lambda rows: np.copyto(result[:, rows], X[rows].T, "unsafe"), n_rows, n_columns)
    return result


def padded_scores(X: np.ndarray | list[np.ndarray], coef: np.ndarray, size: int) -> np.ndarray:
    """X @ coef less a constant, with zeros appended, for a matrix or a list of columns. Neither is copied whole."""

    def block(rows: Any) -> np.ndarray:
        return np.stack([column[rows] for column in X]).T if isinstance(X, list) else X[rows]

    result, n_rows = aligned_empty((size,), np.float64), len(X[0] if isinstance(X, list) else X)
    result[n_rows:] = 0
    # A centre from among the rows leaves a constant column exactly zero, so rounding cannot rank equal rows.
    centre = np.sort(block([0, n_rows // 2, -1]).astype(np.float64), axis=0)[1]
    with np.errstate(all="ignore"):
        over_blocks(lambda rows: np.copyto(result[rows], np.dot(block(rows) - centre, coef)), n_rows, len(coef))
    return result


def working_dtype(values: AnyArray) -> Any:
    """The input's own precision, but at least float32."""
    return jax.dtypes.canonicalize_dtype(np.float32 if is_float(values) and values.dtype.itemsize < 8 else np.float64)


def full_among(tree: Any, fill: Any, dtype: Any, shape: tuple[int, ...]) -> AnyArray:
    """`jnp.full`. Inside a `shard_map` its type varies over devices wherever `tree` does, as a loop's start must."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return (jnp if inside_transform() else namespace(tree)).full(shape, fill, dtype)
    return jnp.full_like(sum(leaf.sum() for leaf in jax.tree.leaves(stop_gradient(tree))), fill, dtype, shape)


def cast(values: AnyArray, dtype: Any) -> AnyArray:
    return values if values.dtype == dtype else values.astype(dtype)


def count_up_to(ordered: AnyArray, low: AnyArray, high: AnyArray, limit: AnyArray) -> AnyArray:
    """`searchsorted(ordered, limit, "right")` within ranges [low, high), which broadcast against `limit`."""
    xp = namespace(ordered, low, high, limit)
    ordered, n_bits = xp.asarray(ordered), len(ordered).bit_length()

    def halve(step: AnyArray, position: AnyArray) -> AnyArray:
        further = position + (1 << (n_bits - 1 - step))
        fits = (further <= high) & (ordered[xp.minimum(further, len(ordered)) - 1] <= limit)
        return xp.where(fits, further, position).astype(position.dtype)

    start = xp.broadcast_to(low, xp.broadcast_shapes(*map(np.shape, (low, high, limit))))
    if xp is np:
        return functools.reduce(lambda position, step: halve(step, position), range(n_bits), start)
    return lax.fori_loop(0, n_bits, halve, start)  # unrolled, it takes XLA exponential time to fuse
