"""A figure of any `Estimate`."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hazax._core.printing import setting_text
from hazax.interop.exchange import to_host
from hazax.plot.canvas import GUIDE, axes, band, capitalised, finished, label_ratios, legend, require
from hazax.plot.forests import draw_forest, interval_text
from hazax.uncertainty.estimate import Estimate, meaning_of
from hazax.uncertainty.labels import Axis, Meaning, labelled_axes

_DISCRETE = ("group", "cause", "state", "row")
_FEWEST_FOR_A_LINE = 5  # values of a variable other than time


def _is_continuous(axis: Axis) -> bool:
    is_numeric = all(isinstance(label, numbers.Real) for label in axis.labels) and axis.name not in _DISCRETE
    return is_numeric and not axis.is_factor and len(axis.labels) >= (2 if axis.name == "time" else _FEWEST_FOR_A_LINE)


def _along(own: Sequence[Axis], x: str | None) -> int | None:
    """The position of the axis to draw along: `x`, or else the longest continuous one."""
    names = [axis.name for axis in own]
    if x is None:
        return max(
            (j for j, axis in enumerate(own) if _is_continuous(axis)), key=lambda j: len(own[j].labels), default=None
        )
    if x not in names or not all(isinstance(label, numbers.Real) for label in own[names.index(x)].labels):
        raise ValueError(f"x must be an axis of the estimate whose labels are numbers, not {x!r}. It has {names}.")
    return names.index(x)


def _names(others: Sequence[Axis], labels: Sequence[Any] | None) -> list[str]:
    """One for each combination of the axes' entries. An axis of one entry tells none apart."""
    varied = [axis for axis in others if len(axis.labels) > 1]
    positions = list(np.ndindex(*(len(axis.labels) for axis in varied)))
    if labels is None:
        return [", ".join(map(Axis.text, varied, position)) for position in positions]
    if len(labels) != len(positions):
        raise ValueError(f"There are {len(labels)} labels for {len(positions)} curves or rows. Pass one for each.")
    return [setting_text((), label) for label in labels]


def _title(meaning: Meaning, others: Sequence[Axis]) -> str:
    fixed = [axis.text(0) for axis in others if len(axis.labels) == 1 and axis.labels[0] != "all"]
    return ", ".join([capitalised(meaning.title), *fixed])


def estimate(
    result: Estimate,
    *,
    x: str | None = None,
    level: float = 0.95,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw any `Estimate` with its limits, such as standardised curves, a difference or a dose-response.

    Values along time, or along five or more values of a variable, are joined by lines, with a curve for each entry
    of the other axes. Any others are drawn as a forest plot. A contrast has a line at no effect, and a ratio has a log
    scale.

    Args:
        result: from a model's `estimate` or `effect`, `metrics.estimate`, `jackknife`, or arithmetic on those.
        x: the name of the axis to draw along, as in the result's `table()`. By default it is the longest such axis.
        level: the coverage of the limits.
        labels: a name for each curve, or for each row of a forest plot.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> effect = hazax.CoxPH().fit(X, time, event).effect("x0", [0, 0.5, 1, 1.5, 2])
        >>> print(hazax.plot.estimate(effect.exp()).get_ylabel())
        Hazard ratio
    """
    require(isinstance(result, Estimate), result, "estimate", "an Estimate")
    meaning = meaning_of(result)
    own = labelled_axes(meaning.axes, result.shape)
    along = _along(own, x)
    others = [axis for j, axis in enumerate(own) if j != along]
    names, title = _names(others, labels), _title(meaning, others)
    values = np.array([to_host(part) for part in (result.value, *result.interval(level))], float)
    is_ratio = meaning.is_contrast and meaning.scale == "log"
    null = meaning.shift + meaning.factor * is_ratio if meaning.is_contrast else None
    is_log = is_ratio and meaning.shift == 0 and meaning.factor > 0

    if along is None:
        values = values.reshape(3, -1)
        columns: dict[str, Sequence[str]] = {f"Estimate ({100 * level:g}% CI)": list(map(interval_text, *values))}
        return finished(draw_forest(ax, title, names, values, columns, null, is_log))

    positions = np.array(own[along].labels, float)
    order = np.argsort(positions)
    values = np.moveaxis(values, along + 1, -1).reshape(3, len(names), -1)[..., order]
    ax, lines = axes(ax, "Time" if own[along].name == "time" else own[along].name, title), []
    for value, lower, upper in values.swapaxes(0, 1):
        lines += ax.plot(positions[order], value, marker="o" if len(order) < 8 else "", markersize=4)
        band(ax, positions[order], lower, upper, lines[-1].get_color())
    if null is not None:
        ax.axhline(null, **GUIDE)
    if is_log:
        ax.set_yscale("log")
        label_ratios(ax.yaxis)
    if any(names):
        legend(ax, lines, names)
    return finished(ax)
