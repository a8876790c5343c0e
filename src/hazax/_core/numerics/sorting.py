"""Sorts, each in the form that is fastest for NumPy or for XLA."""

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import (
    in_longer_runs,
    is_float,
    namespace,
    run_starts,
    running_count,
    scatter,
    stop_gradient,
    true_positions,
)
from hazax._core.roles import AnyArray

_PACKED_SORT = 50_000  # values; from here on it takes as little as half the time of `argsort`
_GLANCE = 32  # values, which usually show that times are not whole


def sort_order(values: AnyArray) -> AnyArray:
    """Indices that sort `values`, with equal values in any order."""
    return namespace(values).argsort(values, stable=False)


def with_order(values: AnyArray) -> tuple[AnyArray, AnyArray]:
    """`values` sorted, and their `sort_order`."""
    if namespace(values) is jnp or len(values) < _PACKED_SORT:
        order = sort_order(values)
        return values[order], order
    # NumPy sorts numbers five times faster than it finds their order, so the position replaces each one's last bits.
    keys, mask = values.astype(np.float64).view(np.int64), (1 << len(values).bit_length()) - 1
    keys ^= (keys >> 63) & np.iinfo(np.int64).max  # in the order of the floats
    keys &= ~mask
    keys |= np.arange(len(values))
    keys.sort()
    order = keys & mask
    ordered = values.take(order)
    close = in_longer_runs(run_starts(keys | mask)) if (ordered[1:] < ordered[:-1]).any() else order[:0]
    mended = close[sort_order(ordered[close])]
    ordered[close], order[close] = ordered[mended], order[mended]
    return ordered, order


def _counted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values and each one's rank, if they are whole numbers in a range that is cheaper to count."""
    if values.dtype.kind == "f" and (values[:_GLANCE] != np.rint(values[:_GLANCE])).any():
        return None
    low, high = values.min(), values.max()
    if not float(high) - float(low) <= 2 * len(values) or not float(high) < 2**53:
        return None
    whole = values.astype(np.intp)
    if values.dtype.kind == "f" and (whole != values).any():
        return None
    whole -= int(low)
    present = np.zeros(int(high) - int(low) + 1, bool)
    present[whole] = True
    return (np.flatnonzero(present) + int(low)).astype(values.dtype), (running_count(present) - 1).take(whole)


def sort_and_locate(times: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Non-negative `times` in order, perhaps without repeats, and for each a position there that holds its value."""
    if namespace(times) is np:
        if counted := _counted(times):
            return counted
        ordered, order = with_order(times)
        return ordered, scatter(np.arange(len(times), dtype=np.int32), order, len(times))
    if not is_float(times):
        ordered = jax.lax.sort(times, is_stable=False)
        return ordered, jnp.searchsorted(ordered, times)
    # On a CPU, XLA sorts one vector of integers four times faster than anything else, and such floats sort as theirs.
    keys = jax.lax.bitcast_convert_type(jnp.abs(stop_gradient(times)), f"int{8 * times.dtype.itemsize}")
    ordered = jax.lax.sort(keys, is_stable=False)
    return jax.lax.bitcast_convert_type(ordered, times.dtype), jnp.searchsorted(ordered, keys)


def rank_pairs(major: AnyArray, minor: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The rank of each pair of 32-bit codes among the distinct pairs, and those. `minor` is not negative."""
    if namespace(major, minor) is np:
        low, width = int(major.min()), int(minor.max()) + 1
        keys, position = sort_and_locate((major.astype(np.int64) - low) * width + minor)  # below 2⁶³
        opens = run_starts(keys)
        majors, minors = np.divmod(keys[opens], width)
        return (running_count(opens) - 1).take(position), (majors + low).astype(np.int32), minors
    major, minor = jnp.asarray(major), jnp.asarray(minor)
    order = jnp.lexsort((minor, major))
    opens = run_starts(major[order]) | run_starts(minor[order])
    heads = order[true_positions(opens)]
    return scatter(running_count(opens) - 1, order, len(order)), major[heads], minor[heads]


def ranks_below(values: AnyArray) -> AnyArray:
    """For each float, how many are smaller."""
    bits = jax.lax.bitcast_convert_type(jnp.where(values == 0, 0, values), f"int{8 * values.dtype.itemsize}")
    keys = jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)  # in the order of the floats
    return jnp.searchsorted(jax.lax.sort(keys, is_stable=False), keys).astype(np.int32)


def stable_order(codes: AnyArray) -> AnyArray:
    """Indices that sort 32-bit integer codes, with equal codes left in their order."""
    if namespace(codes) is jnp:
        return jnp.argsort(codes, stable=True)
    # NumPy vectorises only its unstable sort, so the position rides in the low bits.
    packed = (codes.astype(np.int64) << 32) | np.arange(len(codes))
    packed.sort()
    return packed & 0xFFFFFFFF


def sort_within_runs(keys: AnyArray, opens: AnyArray) -> AnyArray:
    """Indices that sort non-negative 32-bit `keys` within the runs that `opens` marks."""
    if namespace(keys, opens) is jnp:
        return jnp.lexsort((keys, running_count(opens)))
    if (opens[1:] | (keys[1:] >= keys[:-1])).all():
        return slice(None)
    order, shared = np.arange(len(keys)), in_longer_runs(opens)
    order[shared] = shared[sort_order(running_count(opens[shared]).astype(np.int64) << 32 | keys[shared])]
    return order
