"""The bins of time: where to cut them, and which of them a row has come through."""

from typing import NamedTuple

import jax
import numpy as np

from hazax._core.arrays import cast, is_float, namespace, running_count, starting_true, working_dtype
from hazax._core.checks import Checker, check_count
from hazax._core.inputs import nan_if_failed
from hazax._core.roles import AnyArray, ArrayLike, Ordinal, Static
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.risk.building import Outcome
from hazax.risk.outcome import outcome_of
from hazax.risk.slots import opens_new_time, same_time_range

_COMPARED_WITH_ALL = 128  # cuts; up to this many, that is quicker in a program than a binary search


def with_causes_last(logits: AnyArray, cuts: AnyArray) -> AnyArray:
    """`logits` as (rows, bins, causes), in at least float32."""
    if cuts.ndim != 1 or not cuts.size:
        raise ValueError(f"cuts must list the upper end of each bin, not have shape {cuts.shape}. See cut_points.")
    if logits.ndim not in (2, 3) or logits.shape[1] != len(cuts) or 0 in logits.shape[1:]:
        raise ValueError(
            f"logits must have shape (rows, bins) or (rows, bins, causes), with a bin for each of the {len(cuts)} "
            f"cuts, not {logits.shape}. Give the network that many outputs, and a single row a leading axis."
        )
    return cast(logits if logits.ndim == 3 else logits[..., None], working_dtype(logits))


def check_cuts(cuts: AnyArray, checker: Checker) -> None:
    ok = starting_true(cuts[1:] > cuts[:-1]) & (cuts >= 0) & (cuts < np.inf)
    rule, remedy = "must be finite, not negative, and increasing", "Sort them, without repeats."
    checker.require(ok, cuts, "cuts", rule, remedy, Status.BAD_TIME)
    checker.float32_digits("cuts", cuts)


def bins_ended(cuts: AnyArray, times: AnyArray, strictly: bool = False) -> AnyArray:
    """How many bins end by each time, or `strictly` before it. A time within rounding of a cut is on it."""
    xp = namespace(cuts, times)
    is_whole = not is_float(times)
    if np.float32 in (cuts.dtype, times.dtype) and not is_whole:  # one of them has been rounded, so both are
        cuts, times = cuts.astype(np.float32), times.astype(np.float32)
    own = namespace(cuts)
    earliest, latest = same_time_range(cuts, own.append(cuts, 0 * cuts[:1]))
    if is_whole and xp is not np and not jax.enable_x64.value:  # JAX would compare them as float32
        whole = (own.ceil(earliest), own.floor(latest))
        earliest, latest = (own.minimum(edges, 2**31 - 128).astype(np.int32) for edges in whole)
    options = {} if xp is np or len(cuts) > _COMPARED_WITH_ALL else {"method": "compare_all"}
    if strictly:
        return xp.searchsorted(latest, times, "left", **options)
    return xp.searchsorted(earliest, times, "right", **options)


class BinnedRows(NamedTuple):
    """Each row survives the bins from `first` up to, but not including, `end`."""

    first: AnyArray | None
    end: AnyArray
    cause: AnyArray
    """Of the event in bin `end`, from 1; or 0 if the row has none there."""

    @classmethod
    def of(cls, outcome: Outcome, cuts: AnyArray, n_causes: int | None, checker: Checker) -> "BinnedRows":
        """Without `n_causes`, events are 0 or 1."""
        time, event, start, _ = outcome
        checker.times(time, start)
        cause = checker.events(event).astype(np.int32) if n_causes is None else checker.causes(event, n_causes)
        xp = namespace(outcome, cuts)
        end = xp.where(cause > 0, bins_ended(cuts, time, strictly=True), bins_ended(cuts, time))
        first = None if start is None else xp.minimum(bins_ended(cuts, start), end)
        return cls(first, end, xp.where(end < len(cuts), cause, 0))


@adapted
def cut_points(time: Ordinal[ArrayLike], event: Ordinal[ArrayLike], n_bins: Static[int]) -> AnyArray:
    """Cut the follow-up at quantiles of the event times, so that the bins hold about equal numbers of events.

    Where a large tie would leave a bin without events, its cut moves to a neighbouring event time.

    Args:
        time: (n,) the time of the event or of censoring.
        event: (n,) 0 for censoring, and otherwise 1, True or the number of a cause.
        n_bins: at most the number of distinct event times.

    Returns:
        (n_bins,) the upper end of each bin. The last is the latest event time.

    Example:
        >>> print(cut_points([1, 2, 3, 4, 9], [1, 1, 1, 1, 0], 2))
        [2.5 4. ]
    """
    check_count("n_bins", n_bins)
    checker, (time, event, _, _) = Checker(), outcome_of(time, event)
    checker.times(time, None)
    xp, is_event = namespace(time, event), checker.causes(event) > 0
    n_events, rule = is_event.sum(), "must be positive"
    checker.require(n_events > 0, n_events, "The number of events", rule, "Check their coding.", Status.NO_EVENTS)
    time = cast(time, working_dtype(time))
    ordered = xp.sort(xp.where(is_event, time, (time * is_event).max()))
    rank = running_count(opens_new_time(ordered)) - 1
    n_distinct, rule = rank[-1] + 1, f"must be at least n_bins={n_bins}"
    checker.require(
        n_distinct >= n_bins, n_distinct, "The number of distinct event times", rule, "Use fewer bins.", Status.BAD_TIME
    )

    bins = np.arange(n_bins)
    whole, part = xp.divmod(n_events - 1, n_bins)  # in two parts, so that no product overflows
    carried, remainder = xp.divmod(part * (bins + 1), n_bins)
    below = whole * (bins + 1) + carried
    gap = ordered[xp.minimum(below + 1, len(time) - 1)] - ordered[below]
    quantiles = ordered[below] + gap * cast(remainder, time.dtype) / n_bins
    apart = xp.minimum(xp.maximum.accumulate(rank[below] - bins), n_distinct - n_bins) + bins
    moved = ordered[xp.searchsorted(rank, apart)]
    return nan_if_failed(checker.status, xp.where(apart == rank[below], quantiles, moved))
