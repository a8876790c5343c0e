"""Make (start, stop] rows. The number of rows depends on the data, so these run on the host, outside `jit`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.arrays import count_up_to, starting_true
from hazax._core.checks import Checker
from hazax._core.memory import check_fits
from hazax._core.roles import ArrayLike
from hazax.data.columns import as_column, event_numbers, known_codes, label_codes, numbers
from hazax.data.frames import as_frame, column, take_rows
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.risk.slots import rounding_gap

_MARGIN = 2  # times this many rounding gaps apart stay apart in the model


class _Episodes(NamedTuple):
    row: np.ndarray
    """The row that each episode came from."""
    passed: np.ndarray
    """One past the last cut at or before the episode's start."""
    columns: dict[str, Any]
    """The new start, time and event."""


def _are_distinct(times: np.ndarray) -> np.ndarray:
    """Whether each time is later than the one before by more than rounding."""
    if times.dtype.kind != "f" or not len(times):
        return np.diff(times, prepend=times[:1] - 1) != 0
    gap = _MARGIN * rounding_gap(np.abs(times[:-1]), np.ptp(times))
    return starting_true(np.diff(times) > gap)


def _in_type_of_times(cuts: np.ndarray, data: Any, time: str) -> np.ndarray:
    """In float32, 0.3 lies well above float64's, and would be cut off from it."""
    return cuts.astype(np.float32) if column(data, time).dtype in (np.float32, pd.Float32Dtype()) else cuts


def _with_targets(episodes: _Episodes, data: Any, from_state: str | None, to_state: str | None) -> dict[str, Any]:
    """The episodes' columns, with the move on each row's last. The others stay, or without `from_state` are blank."""
    if to_state is None:
        if from_state is not None:
            raise ValueError("from_state only fills in to_state. Pass both, or to_state alone.")
        return episodes.columns
    target = column(data, to_state).iloc[episodes.row].reset_index(drop=True)
    target = target.astype("Int64") if target.dtype.kind in "iu" else target
    is_last = np.diff(episodes.row, append=-1) != 0
    if from_state is None:
        return episodes.columns | {to_state: target.where(is_last)}
    origin = column(data, from_state).iloc[episodes.row].reset_index(drop=True)
    return episodes.columns | {to_state: _filled(target.where(is_last), origin.where(~is_last), target.dtype)}


def _split(data: Any, names: tuple[str, str, str | None], cuts: np.ndarray, low: Any, high: Any) -> _Episodes:
    """Cut each row at those of the sorted cuts[low:high] that lie inside it. Only its last episode keeps the event."""
    time_name, event_name, start_name = names
    checker = Checker(
        {role: f"{role} (column {name!r})" for role, name in zip(("time", "event", "start"), names, strict=True)}
    )
    stop, event = numbers("time", column(data, time_name), checker), column(data, event_name)
    checker.causes(events := event_numbers(event, checker))
    if start_name is None:
        if "start" in data.columns:
            raise ValueError("The data already has a column 'start'. Pass start='start' to use it, or rename it.")
        remedy = "An episode (0, 0] is empty; add a small constant to all the times."
        checker.require(stop != 0, stop, "time", "must be positive", remedy, Status.BAD_TIME)
    start = np.zeros_like(stop) if start_name is None else numbers("start", column(data, start_name), checker)
    checker.times(stop, start)

    # A cut within rounding of a row's end would leave an episode that the model counts as empty.
    exact = np.result_type(start, stop, cuts).kind != "f"
    span = stop.max(initial=0) - start.min(initial=stop.max(initial=0))
    first = count_up_to(cuts, low, high, start if exact else start + _MARGIN * rounding_gap(start, span))
    end = count_up_to(cuts, low, high, stop - 1 if exact else stop - _MARGIN * rounding_gap(stop, span))
    counts = np.broadcast_to(np.maximum(end - first, 0) + 1, len(stop))
    total = int(counts.sum(dtype=np.int64))
    check_fits(8 * total * (len(data.columns) + 10), f"{total:,} episodes need", "Use fewer cuts, or fewer columns.")
    row = np.repeat(np.arange(len(stop)), counts)
    place = np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
    passed = np.broadcast_to(first, len(stop))[row] + place
    is_last = place == counts[row] - 1
    cuts = np.pad(cuts, (0, 1))
    columns = {
        start_name or "start": np.where(place == 0, start[row], cuts[passed - 1]),
        time_name: np.where(is_last, stop[row], cuts[passed]),
        event_name: events[row] * is_last,
    }
    return _Episodes(row, passed, columns)


def split_episodes(
    data: Any,
    cuts: ArrayLike,
    *,
    time: str = "time",
    event: str = "event",
    start: str | None = None,
    episode: str = "episode",
    from_state: str | None = None,
    to_state: str | None = None,
) -> Any:
    """Split each row at the given times, as R's `survSplit` does. A model fitted to the result is unchanged.

    Args:
        data: a pandas or polars frame.
        cuts: (k,) the times at which to split.
        time, event, start: column names. Without `start`, rows begin at 0 and a column "start" is added. The event,
            which may be the number of a cause, stays on each row's last episode.
        episode: the name of a new column that holds 1 up to the first cut, 2 up to the second, and so on.
        from_state, to_state: the column names of multi-state rows. Only the last episode makes the move. The others
            get `from_state` as their `to_state` if it is named, and otherwise a blank, which the models read alike.

    Returns:
        A frame of the same kind, with each row's episodes together and in order.

    Example:
        >>> import hazax, pandas as pd
        >>> print(hazax.split_episodes(pd.DataFrame({"time": [5], "event": [1]}), [2]))
           time  event  start  episode
        0     2      0      0        1
        1     5      1      2        2
    """
    data, checker = as_frame("data", data), Checker()
    if episode in (*data.columns, "start"):
        raise ValueError(f"The data already has a column {episode!r}. Choose another name with episode=.")
    points = numbers("cuts", as_column("cuts", np.atleast_1d(take_in(cuts))), checker)
    checker.finite("cuts", points)
    points = np.sort(_in_type_of_times(points, data, time))
    points = points[_are_distinct(points)]
    episodes = _split(data, (time, event, start), points, 0, len(points))
    columns = _with_targets(episodes, data, from_state, to_state)
    return take_rows(data, episodes.row, columns | {episode: episodes.passed + 1})


def merge_changes(
    data: Any,
    changes: Any,
    *,
    subject_id: str = "id",
    at: str = "time",
    time: str = "time",
    event: str = "event",
    start: str | None = None,
    initial: Mapping[str, Any] | None = None,
    from_state: str | None = None,
    to_state: str | None = None,
) -> Any:
    """Merge a table of covariate changes into (start, stop] rows, as R's `tmerge` does with `tdc`.

    A value recorded at t holds after t, so it never explains an event at t, and a missing value changes nothing.

    Args:
        data: a pandas or polars frame with a row for each subject, or (start, stop] rows already.
        changes: a frame with `subject_id`, `at`, and a column for each covariate that changes. A missing `at` is a
            change that never happened.
        subject_id, at, time, event, start: column names. Without `start`, rows begin at 0 and "start" is added.
        initial: each covariate's value before its first change, where `data` has no column of that name.
        from_state, to_state: as for `split_episodes`.

    Returns:
        A frame of the same kind as `data`.

    Example:
        >>> import hazax, pandas as pd
        >>> subjects = pd.DataFrame({"id": [1], "time": [5], "event": [1]})
        >>> changes = pd.DataFrame({"id": [1], "time": [2], "treated": [1]})
        >>> print(hazax.merge_changes(subjects, changes, initial={"treated": 0}))
           id  time  event  start  treated
        0   1     2      0      0        0
        1   1     5      1      2        1
    """
    data, changes, checker = as_frame("data", data), as_frame("changes", changes), Checker()
    initial = dict(initial or {})
    for name in initial:
        column(changes, name)
        if name in data.columns:
            raise ValueError(f"Both initial and a column of data give {name!r} its first value. Use only one.")
    subject, subjects = label_codes(subject_id, [column(data, subject_id)], checker)
    owner = known_codes(f"{subject_id} in changes", [column(changes, subject_id)], subjects, checker, "in the data")
    when = _in_type_of_times(numbers(f"{at} in changes", column(changes, at), checker), data, time)
    order = np.lexsort((when, owner))
    order = order[np.isfinite(when[order])]
    owner, when = owner[order], when[order]
    new_time = _are_distinct(when) | (np.diff(owner, prepend=-1) != 0)
    low, high = np.searchsorted(owner[new_time], np.stack([subject, subject + 1]))
    episodes = _split(data, (time, event, start), when[new_time], low, high)
    # Position 0 stands for "no change yet".
    latest = np.where(episodes.passed > low[episodes.row], episodes.passed, 0)

    merged = dict(_with_targets(episodes, data, from_state, to_state))
    for name in (name for name in changes.columns if name not in (subject_id, at)):
        if name in merged:
            raise ValueError(f"changes has a column {name!r}, which would overwrite the outcome. Rename or drop it.")
        values = column(changes, name).iloc[order].reset_index(drop=True)
        moments = values.groupby(np.cumsum(new_time) - 1)
        if (clashes := moments.nunique() > 1).any():
            row = np.take(order, np.flatnonzero(new_time)[clashes.argmax()])
            raise ValueError(f"changes gives {name!r} two values for the subject and time of row {row}. Keep one.")
        carried = moments.first().groupby(owner[new_time]).ffill().reindex(latest - 1).reset_index(drop=True)
        before = column(data, name).iloc[episodes.row].reset_index(drop=True) if name in data.columns else None
        before = pd.Series(initial[name], carried.index) if name in initial else before
        if before is None and carried.isna().any():
            raise ValueError(
                f"{name!r} has no value for row {episodes.row[carried.isna().argmax()]} of data before its first "
                f"change. Give one with initial={{{name!r}: 0}} or a column of data; use None to leave it missing."
            )
        merged[name] = carried if before is None else _filled(carried, before, values.dtype)
    return take_rows(data, episodes.row, merged)


def _filled(values: pd.Series, fallback: pd.Series, dtype: Any) -> pd.Series:
    """`values`, which had `dtype` before they had gaps, with those filled."""
    filled = values.astype(object).where(values.notna(), fallback.astype(object)).infer_objects()
    categorical = next((kind for kind in (fallback.dtype, dtype) if isinstance(kind, pd.CategoricalDtype)), None)
    if categorical is not None:
        # The first level is the reference: data's own order wins, and else the value before any change leads.
        extra = [level for level in filled.dropna().unique() if level not in categorical.categories]
        levels = (
            [*categorical.categories, *extra] if categorical is fallback.dtype else [*extra, *categorical.categories]
        )
        return pd.Series(pd.Categorical(filled, levels, categorical.ordered))
    is_whole = dtype.kind in "iu" and filled.dtype.kind == "f" and (filled % 1 == 0).all()
    return filled.astype(np.int64) if is_whole else filled
