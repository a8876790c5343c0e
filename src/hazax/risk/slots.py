"""Turn times into integers: number the event times as slots, and find the slots that each row covers.

Slots run through the strata in turn, and forward in time within each. Every (stratum, event time) has a slot that
holds all the rows at risk. Tied events add a second, which holds only the survivors. A row covers consecutive slots.
"""

from typing import NamedTuple

import jax
import numpy as np

from hazax._core.arrays import (
    bincount,
    namespace,
    run_heads,
    run_starts,
    running_count,
    starting_true,
    stop_gradient,
    true_positions,
)
from hazax._core.numerics.sorting import rank_pairs, sort_and_locate
from hazax._core.roles import AnyArray

_RELATIVE_TIE = 1e-10
_ULPS = 4


class Timeline(NamedTuple):
    """Rows, and the *moments*: the distinct (stratum, time) pairs among their starts and stops, in order."""

    first: AnyArray
    """Per row, the first slot that it covers."""
    end: AnyArray
    """Per row, one past the last slot that it covers. An event's own slot is `end − 1`."""
    has_length: AnyArray
    """Per row, whether the start and the stop are different moments."""
    stratum: AnyArray
    """Per row, the rank of its stratum's label."""
    stop_moment: AnyArray
    moment_deaths: AnyArray
    moment_time: AnyArray
    moment_label: AnyArray


def rounding_gap(times: AnyArray, span: AnyArray) -> AnyArray:
    """How far above each float64 time another is still the same time. `span` is the range of all the times."""
    xp = namespace(times, span)
    return xp.maximum(_RELATIVE_TIE * xp.minimum(times, span), _ULPS * np.finfo(np.float64).eps * times)


def same_time_range(asked: AnyArray, known: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The earliest and the latest of the `known` kind of times that differ from those `asked` only by rounding."""
    if known.dtype == np.float32:
        return (asked.astype(np.float32),) * 2
    if known.dtype != np.float64 or not known.size:
        return asked, asked
    xp = namespace(asked, known)
    gap = rounding_gap(
        xp.where(xp.isfinite(asked), abs(stop_gradient(asked)), 0), stop_gradient(known.max() - known.min())
    )
    return asked - gap, asked + gap


def opens_new_time(ordered: AnyArray) -> AnyArray:
    """Whether each sorted time differs from the one before by more than rounding."""
    if ordered.dtype != np.float64:
        return run_starts(ordered)
    return starting_true(ordered[1:] - ordered[:-1] > rounding_gap(ordered[:-1], ordered[-1] - ordered[0]))


def _pooled_moments(times: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Each time's rank among the distinct times, and those."""
    ordered, position = sort_and_locate(times)
    opens = opens_new_time(ordered)
    if namespace(opens) is np and opens.all():
        return position, ordered
    return (running_count(opens) - 1).take(position), ordered[true_positions(opens)]


def _stratified_moments(times: AnyArray, labels: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Each time's moment, and each moment's time and stratum."""
    xp = namespace(times, labels)
    rank, distinct = map(xp.asarray, _pooled_moments(times))
    moment, moment_label, moment_rank = rank_pairs(labels, rank)
    return moment, distinct[moment_rank], moment_label


def in_one_type(time: AnyArray, start: AnyArray) -> tuple[AnyArray, AnyArray]:
    """By NumPy's rules. JAX's would narrow an integer that stands beside a float32."""
    xp = namespace(time, start)
    dtype = np.result_type(
        *(np.float32 if values.dtype == jax.numpy.bfloat16 else values.dtype for values in (time, start))
    )
    if xp is not np:
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    return xp.asarray(time, dtype), xp.asarray(start, dtype)


def timeline(time: AnyArray, event: AnyArray, start: AnyArray | None, strata: AnyArray | None) -> Timeline:
    # Host times are compared on the host even when the rest is traced, since JAX might narrow them.
    times = time if start is None else namespace(time, start).concatenate(in_one_type(time, start))
    xp, n_rows = namespace(times, event, strata), len(time)
    if strata is None:
        moment, moment_time = map(xp.asarray, _pooled_moments(times))
        moment_label = xp.zeros(len(moment_time), np.int32)
    else:
        moment, moment_time, moment_label = _stratified_moments(times, xp.tile(strata, len(times) // n_rows))
    stop_moment = moment[:n_rows]
    deaths = bincount(stop_moment, len(moment_time), event.astype(np.int32)).astype(np.int32)
    slots = xp.minimum(deaths, 2)
    slots_so_far = running_count(slots)
    end = slots_so_far.take(stop_moment) - (event & (deaths > 1).take(stop_moment))
    first = stratum = xp.zeros(n_rows, np.int32)
    if strata is not None:
        new_stratum = run_starts(moment_label)
        stratum = (running_count(new_stratum) - 1)[stop_moment]
        first = run_heads(slots_so_far - slots, new_stratum)[stop_moment] if start is None else first
    has_length = xp.ones(n_rows, bool)
    if start is not None:
        first, has_length = slots_so_far[moment[n_rows:]], moment[n_rows:] < stop_moment
    return Timeline(
        first,
        end,
        has_length,
        stratum,
        stop_moment,
        deaths,
        moment_time,
        moment_label,
    )
