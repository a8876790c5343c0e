"""Forest plots: an estimate and its interval in each row, with the numbers beside them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes

from hazax.estimators.parametric.log_time import MixtureCureRegression
from hazax.estimators.regression import Regression
from hazax.estimators.reports.ratios import REFERENCE, ratio_table
from hazax.plot.canvas import (
    GUIDE,
    POINTS,
    axes,
    capitalised,
    finished,
    label_ratios,
    line_height,
    require,
    room_width,
    width_of,
)

_GAP = 14  # points between columns
_SLACK = 1.15  # bold or hinted text is this much wider than it measures
_NARROWEST = 110  # points for the intervals
_EXTREME = 1e6  # a ratio or a limit beyond this, as under separation, does not set the scale
_SUBGROUP_COLUMNS = {
    "variable",
    "subgroup",
    "comparison",
    "n",
    "events",
    "hazard_ratio",
    "lower",
    "upper",
    "p_interaction",
}


def interval_text(value: float, lower: float, upper: float) -> str:
    if np.isnan(value) or np.isinf(upper):
        return "not estimable"
    return "{} ({} to {})".format(*(f"{number:#.3g}".rstrip(".") for number in (value, lower, upper)))


def _p_text(p: float) -> str:
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def _ratio_limits(numbers: np.ndarray) -> tuple[float, float]:
    is_usual = (numbers > 1 / _EXTREME) & (numbers < _EXTREME)
    logs = np.log(np.r_[1, numbers[:, is_usual.all(axis=0)].ravel()])
    margin = 0.06 * np.ptp(logs) or 1
    return np.exp(logs.min() - margin), np.exp(logs.max() + margin)


def draw_forest(
    ax: Axes | None,
    xlabel: str,
    names: Sequence[str],
    numbers: np.ndarray,
    columns: dict[str, Sequence[str]],
    null: float | None,
    is_log: bool = True,
) -> Axes:
    """`numbers` has the estimates, the lower and the upper limits, and `columns` the texts to the right, by heading."""
    widths = [_GAP + max(width_of(texts), _SLACK * width_of([heading])) for heading, texts in columns.items()]
    height = 0.8 + (len(names) + 1) * 1.45 * line_height() / POINTS
    width = 3.4 + (width_of(names) + sum(widths)) / POINTS
    ax, rows = axes(ax, xlabel, "", height, width), np.arange(len(names))
    # On a caller's narrow axes, smaller text leaves room for the intervals.
    scale = np.clip((room_width(ax) - _NARROWEST) / (_SLACK * width_of(names) + sum(widths)), 0.5, 1)
    font_size = scale * rcParams["font.size"]
    if null is not None:
        ax.axvline(null, **GUIDE)
    if is_log:
        ax.set(xscale="log", xlim=_ratio_limits(numbers))
        label_ratios(ax.xaxis)
    limits = np.clip(numbers[1:], *ax.get_xlim()) if is_log else numbers[1:]
    ax.hlines(rows, limits[0], limits[1], color="C0")
    ax.plot(numbers[0], rows, "s", color="C0", markersize=5)
    ax.set_ylim(len(names) - 0.5, -1.5)
    ax.set_yticks(rows, names, parse_math=False, fontsize=font_size)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    for indent, (heading, texts) in zip(scale * np.cumsum([_GAP, *widths]), columns.items(), strict=False):
        for row, text in enumerate([heading, *texts], -1):
            if text:
                style: dict[str, Any] = {"va": "center", "fontweight": "bold" if row < 0 else None, "parse_math": False}
                ax.annotate(
                    text, (1, row), (indent, 0), ("axes fraction", "data"), "offset points", fontsize=font_size, **style
                )
    return ax


def forest(
    model: Any, *, terms: Sequence[str] | str | None = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw a regression's ratios with their intervals, on a log scale, with the reference levels and the numbers.

    Args:
        model: a fitted regression that has standard errors.
        terms: those to draw, in order: each a term as it was written, or a variable. All by default.
        level: the coverage.
        ax: where to draw; a new figure by default.

    Returns:
        The axes. `hazax.ratio_table` has the numbers as a frame.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(hazax.plot.forest(model).get_xlabel())
        Hazard ratio with 95% interval
    """
    require(isinstance(model, Regression), model, "forest", "a fitted regression")
    table = ratio_table(model, terms, level)
    numbers = table[["ratio", "lower", "upper"]].to_numpy(float).T
    kind = "Time or odds ratio" if isinstance(model, MixtureCureRegression) else capitalised(table.attrs["ratio"])
    names = table.index.str.removesuffix(REFERENCE)
    texts = np.where(names != table.index, "reference", list(map(interval_text, *numbers))).tolist()
    columns: dict[str, Sequence[str]] = {
        f"Ratio ({100 * level:g}% CI)": texts,
        "p": list(map(_p_text, table["p"].mask(np.isinf(table["upper"])))),
    }
    return finished(draw_forest(ax, f"{kind} with {100 * level:g}% interval", names.tolist(), numbers, columns, 1))


def _with_headings(table: pd.DataFrame) -> pd.DataFrame:
    """Each variable gets a row of its own above its subgroups, which holds the p-value. Rows have a `name`."""
    has_several, rows = table["comparison"].nunique() > 1, []
    for variable, own in table.groupby("variable", sort=False):
        is_overall = variable == "Overall"
        if not is_overall:
            rows.append({"name": str(variable), "p_interaction": own["p_interaction"].iloc[0], "is_heading": True})
        for row in own.drop(columns="p_interaction").to_dict("records"):
            name = ("Overall" if is_overall else f"    {row['subgroup']}") + f", {row['comparison']}" * has_several
            rows.append(row | {"name": name, "is_heading": False})
    return pd.DataFrame(rows).reindex(columns=[*table.columns, "name", "is_heading"])


def subgroups(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a subgroup analysis: each subgroup's hazard ratio, size and events, and each interaction's p-value.

    Args:
        table: from `hazax.subgroups`. Rows may be left out, and its labels changed.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> rows = {"time": range(1, 9), "event": [1] * 8, "arm": list("abbaabab"), "sex": list("ffffmmmm")}
        >>> model = hazax.CoxPH().fit("Surv(time, event) ~ arm", data=rows)
        >>> print(hazax.plot.subgroups(hazax.subgroups(model, "arm", "sex", data=rows)).get_xlabel())
        Hazard ratio, arm: b vs a
    """
    is_analysis = isinstance(table, pd.DataFrame) and set(table.columns) >= _SUBGROUP_COLUMNS and len(table) > 0
    require(is_analysis, table, "subgroups", "the frame that hazax.subgroups gives")
    rows, comparisons = _with_headings(table), table["comparison"].unique()
    numbers = rows[["hazard_ratio", "lower", "upper"]].to_numpy(float).T
    coverage = f"{100 * table.attrs['level']:g}% " if "level" in table.attrs else ""
    cells = {
        "n": [f"{count:,.0f}" for count in rows["n"]],
        "Events": [f"{count:,.0f}" for count in rows["events"]],
        f"Ratio ({coverage}CI)": list(map(interval_text, *numbers)),
    }
    columns = {heading: np.where(rows["is_heading"], "", texts).tolist() for heading, texts in cells.items()}
    columns["Interaction p"] = list(map(_p_text, rows["p_interaction"]))
    xlabel = "Hazard ratio" + (f", {comparisons[0]}" if len(comparisons) == 1 else "")
    ax = draw_forest(ax, xlabel, rows["name"].tolist(), numbers, columns, 1)
    scale = float(ax.get_yticklabels()[0].get_fontsize()) / rcParams["font.size"]
    # Left alignment shows which rows belong under a heading.
    ax.tick_params(axis="y", pad=_SLACK * scale * width_of(rows["name"]) + 4)
    for label in ax.get_yticklabels():
        label.set(ha="left", fontweight="normal" if label.get_text().startswith(" ") else "bold")
    return finished(ax)
