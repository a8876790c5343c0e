"""Curves at chosen times, as a frame for a report."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.roles import ArrayLike
from hazax.estimators.curves.estimates import ENDED
from hazax.estimators.quantities import time_axis
from hazax.interop.devices import computing_on
from hazax.nonparametric.by_slot import Curve
from hazax.risk.slots import same_time_range

if TYPE_CHECKING:
    from hazax.estimators.curves.kaplan_meier import KaplanMeier


class Tabulated(NamedTuple):
    """What an estimator shows in a table. The arrays have a last axis of steps."""

    name: str
    curve: Curve
    limits: list[np.ndarray]
    before: Any = 0
    """The value before the first step."""
    state_name: str = ""
    states: list[Any] | None = None
    """The labels of the curve's first axis, if it has one. They are the model's last states."""


def _index(groups: pd.Index, times: tuple[Any, ...], shown: Tabulated) -> pd.MultiIndex:
    """Over the groups, the times and any states."""
    axes = [pd.Index(times, name="time")]
    if shown.states is not None:
        axes.append(pd.Index(shown.states, dtype=object, name=shown.state_name))
    group, *others = (positions.ravel() for positions in np.indices([len(groups), *map(len, axes)]))
    by_variable = [groups.get_level_values(j)[group].rename(name or "group") for j, name in enumerate(groups.names)]
    return pd.MultiIndex.from_arrays([*by_variable, *(axis[at] for axis, at in zip(axes, others, strict=True))])


def table(self: "KaplanMeier", times: ArrayLike, level: float = 0.95) -> pd.DataFrame:
    """Tabulate each group's curve at some times, with its limits and its numbers at risk.

    Args:
        times: (T,) the times to show.
        level: the coverage of the limits.

    Returns:
        A pandas frame, indexed by the groups' variables, the time, and any cause or state. Its columns are `at_risk`,
        the `events` up to that time, the estimate, `se`, `lower` and `upper`. The estimate is the `survival`, a
        `NelsonAalen`'s `cumulative_hazard`, or an `AalenJohansen`'s `incidence` or state `probability`. Outside a
        group's follow-up it is NaN, unless the curve has ended. A model from a default file has no counts.

    Example:
        >>> import hazax
        >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
        >>> print(curve.table([3, 7]).loc["all", ["at_risk", "events", "survival"]].to_numpy().tolist())
        [[4.0, 3.0, 0.5], [0.0, 4.0, nan]]
    """
    result, shown = self._result, self._tabulated(level)
    with computing_on("cpu"):
        labels = time_axis(times).labels
    at, width = np.array(labels), len(shown.states or [0])
    columns = {}
    if result.follow_up[0].exits is not None:
        columns["at_risk"] = np.repeat([group.at_risk(at) for group in result.follow_up], width)
    if result.follow_up[0].events is not None:
        columns["events"] = np.ravel([group.events_by(at)[:, -width:] for group in result.follow_up])

    has_ended = self._read_at(self._survival().value, result.ends.max(keepdims=True), 1) <= ENDED
    earliest, latest = same_time_range(at, result.steps.time)
    has_begun = np.array([latest >= group.begin for group in result.follow_up])
    is_known = has_begun & ((earliest <= result.ends[:, None]) | has_ended)

    def read(curve: np.ndarray, before: Any) -> np.ndarray:
        return np.where(is_known.repeat(width), self._read_at(curve, at, before).ravel(), np.nan)

    columns[shown.name] = read(shown.curve.value, shown.before)
    if shown.curve.variance is not None:
        columns["se"] = read(np.sqrt(shown.curve.variance), 0)
        columns["lower"], columns["upper"] = (read(limit, shown.before) for limit in shown.limits)
    return pd.DataFrame(columns, _index(result.labels, labels, shown))
