"""The prefix scan, and the overflow-free running sums built on it."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.arrays import full_among, namespace, run_heads
from hazax._core.compiling import by_platform
from hazax._core.roles import AnyArray

Parts = tuple[AnyArray, ...]
Operator = Callable[[Parts, Parts], Parts]

_BLOCK = 16
_LONG_RUN = 1000  # such runs are quicker one by one than through LAPACK, which also keeps other threads waiting


def sequential(combine: Operator, identity: Parts, items: Parts, reverse: bool) -> Parts:
    """One pass, which is the fastest schedule on a CPU."""
    return lax.scan(lambda a, b: (combine(a, b),) * 2, identity, items, reverse=reverse)[1]


def parallel(combine: Operator, identity: Parts, items: Parts, reverse: bool) -> Parts:
    """`associative_scan` within blocks and doubling across them, so compile time does not grow with the length."""
    size, direction = len(items[0]), -1 if reverse else 1

    def in_blocks(values: Array, fill: Array) -> Array:
        padding = jnp.broadcast_to(fill, (-size % _BLOCK, *fill.shape))
        return jnp.concatenate([values[::direction], padding]).reshape(-(-size // _BLOCK), _BLOCK, *fill.shape)

    def delayed(parts: Parts, steps: Any) -> Parts:
        late = jnp.arange(len(parts[0])) >= steps
        rolled = (jnp.roll(values, steps, axis=0) for values in parts)
        return tuple(
            jnp.where(late, values.T, fill[..., None]).T for values, fill in zip(rolled, identity, strict=True)
        )

    inside = lax.associative_scan(combine, jax.tree.map(in_blocks, items, identity), axis=1)
    ends = jax.tree.map(lambda values: values[:, -1], inside)
    doublings = (len(ends[0]) - 1).bit_length()
    ends = lax.fori_loop(0, doublings, lambda level, parts: combine(delayed(parts, 1 << level), parts), ends)
    carried = jax.tree.map(lambda values: values[:, None], delayed(ends, 1))
    return jax.tree.map(lambda values: lax.collapse(values, 0, 2)[:size][::direction], combine(carried, inside))


def prefix(combine: Operator, identity: tuple[Any, ...], items: Parts, reverse: bool = False) -> Parts:
    """The inclusive scan of an associative operator along the first axis of vectors, or of matrices."""
    chex.assert_equal_shape_prefix(items, 1)
    start = jax.tree.map(lambda fill, values: full_among(items, fill, values.dtype, values.shape[1:]), identity, items)
    on_cpu, elsewhere = (partial(schedule, combine, start, reverse=reverse) for schedule in (sequential, parallel))
    return by_platform(on_cpu, elsewhere, items)


def lowest(dtype: Any) -> Any:
    """A stand-in for log 0 that can be subtracted from itself."""
    return jnp.finfo(dtype).min / 4


def running_total(values: AnyArray, reverse: bool = False) -> AnyArray:
    if namespace(values) is np:
        step = -1 if reverse else 1
        return np.cumsum(values[::step], dtype=values.dtype)[::step]
    return prefix(lambda a, b: (a[0] + b[0],), (0,), (values,), reverse)[0]


def _bidiagonal_solve(decay: np.ndarray, values: np.ndarray, reverse: bool) -> np.ndarray:
    """`running_sum` of a vector as a triangular system, which LAPACK solves by that very recurrence."""
    from scipy.linalg import get_lapack_funcs  # slow to import, and one run needs none

    band = np.zeros((2, len(values)), values.dtype, order="F")
    if reverse:
        np.negative(decay[:-1], out=band[0, 1:])
    else:
        np.negative(decay[1:], out=band[1, :-1])
    return get_lapack_funcs("tbtrs", (band,))(band, values, uplo="U" if reverse else "L", diag="U")[0]


def running_sum(decay: AnyArray, values: AnyArray, reverse: bool = False) -> AnyArray:
    """Solve total[k] = decay[k] · total[k − 1] + values[k]. A decay of 0 starts a new run."""
    if namespace(decay, values) is not np:
        return prefix(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (1, 0), (decay, values), reverse)[1]
    step = -1 if reverse else 1
    cuts = np.flatnonzero(decay[::step][1:] != 1) + 1
    if len(cuts) > len(values) // _LONG_RUN or decay[::step][cuts].any():
        return _bidiagonal_solve(decay, values, reverse)
    totals = np.empty_like(values)
    for run in itertools.starmap(slice, itertools.pairwise([0, *cuts, len(values)])):
        np.add.accumulate(values[::step][run], out=totals[::step][run])
    return totals


def totals_within_runs(opens: AnyArray, values: AnyArray, *others: AnyArray) -> Parts:
    """The running total of counts or weights within the runs that `opens` begins, and the plain ones of `others`."""

    def combine(a: Parts, b: Parts) -> Parts:
        return a[0] | b[0], jnp.where(b[0], 0, a[1]) + b[1], *map(jnp.add, a[2:], b[2:])

    if namespace(opens, values) is not np:
        return prefix(combine, (False, 0, *(0 for _ in others)), (opens, values, *others))[1:]
    if values.dtype.kind == "f":
        return running_sum((~opens).astype(values.dtype), values), *map(running_total, others)
    total = running_total(values)  # integers can be subtracted exactly
    return total - run_heads(total - values, opens), *map(running_total, others)


def _running_maximum(logs: AnyArray, opens: AnyArray, reverse: bool) -> AnyArray:
    def combine(a: Parts, b: Parts) -> Parts:
        return a[0] | b[0], jnp.where(b[0] | (b[1] > a[1]), b[1], a[1])

    if namespace(logs, opens) is not np:
        return prefix(combine, (False, lowest(logs.dtype)), (opens, lax.stop_gradient(logs)), reverse)[1]
    step = -1 if reverse else 1
    logs, opens = logs[::step], opens[::step]
    if not opens[1:].any():
        return np.maximum.accumulate(logs)[::step]
    # Complex numbers are ordered by their real part first, so a later run outranks all before it.
    pairs = np.cumsum(opens, dtype=np.complex128)
    pairs.imag = logs
    return np.maximum.accumulate(pairs).imag.astype(logs.dtype)[::step]


def running_scale(logs: AnyArray, opens: AnyArray, reverse: bool = False) -> Parts:
    """The running maximum of `logs` within runs, and the decay that carries a sum from one maximum to the next."""
    xp, top = namespace(logs, opens), _running_maximum(logs, opens, reverse)
    previous = xp.roll(top, -1 if reverse else 1)
    return top, xp.where(opens, 0, xp.exp(xp.minimum(previous - top, 0)))
