"""Figures of survival curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hazax._core.checks import check_choice
from hazax._core.roles import ArrayLike
from hazax.estimators.cox.coxph import CoxRegression
from hazax.estimators.cox.fine_gray import FineGray
from hazax.estimators.curves.kaplan_meier import KaplanMeier
from hazax.estimators.curves.nelson_aalen import NelsonAalen
from hazax.estimators.parametric.family import ParametricRegression
from hazax.estimators.regression import Regression
from hazax.interop.exchange import to_host
from hazax.plot.canvas import GUIDE, require
from hazax.plot.panel import Panel, Span
from hazax.plot.subjects import (
    censorings_of,
    curve_axes,
    has_risk_table,
    names_of,
    pvalue_text,
    risk_rows,
    rows_to_predict,
    spans_of,
    with_own_times,
)

_TITLES = {
    "survival": "Survival probability",
    "failure": "Probability of the event",
    "cumulative_hazard": "Cumulative hazard",
}


def _converted(survival: Any, quantity: str) -> Any:
    if quantity != "cumulative_hazard":
        return survival if quantity == "survival" else 1 - survival
    with np.errstate(divide="ignore"):
        return 0 - np.log(survival)


def _has_limits(model: Any) -> bool:
    if isinstance(model, CoxRegression | KaplanMeier):
        return model.has_survival_intervals_
    return isinstance(model, ParametricRegression)


def _medians(model: Any, survival: np.ndarray, times: np.ndarray, span: Span) -> np.ndarray:
    """NaN where a curve does not get there."""
    if isinstance(model, KaplanMeier):
        return to_host(model.predict_quantile(0.5))
    if span.has_steps:
        found = times[np.argmax(survival <= 0.5, axis=1)]
    else:
        found = np.array([np.interp(0.5, 1 - curve, times) for curve in survival])
    return np.where(survival[:, -1] <= 0.5, found, np.nan)


def _draw_medians(ax: Axes, medians: np.ndarray, height: float, spans: list[Span]) -> None:
    if len(reached := medians[medians <= [span.end for span in spans]]):
        ax.hlines(height, min(span.begin for span in spans), reached.max(), **GUIDE)
        ax.vlines(reached, 0, height, **GUIDE)


def curves(
    model: Any,
    X: ArrayLike | None = None,
    *,
    quantity: str = "survival",
    level: float | None = 0.95,
    at_risk: bool = True,
    censoring: bool = True,
    median: bool = False,
    test: Any = None,
    ticks: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """Draw survival curves: a `KaplanMeier`'s for its groups, or a regression's for some rows.

    A curve starts when someone is first at risk. Curves that are on the axes already keep their legend and their
    numbers at risk, and the limits widen to hold all.

    Args:
        model: a fitted estimator that has `predict_survival`.
        X: (m, p) the rows to draw, for a regression.
        quantity: "survival", "failure" (1 − S) or "cumulative_hazard" (−log S). With a `NelsonAalen` fit to recurrent
            events, the last is their mean number.
        level: the coverage of the bands, where the model has any; `None` for no bands.
        at_risk: whether to put the numbers at risk under a `KaplanMeier`'s curves.
        censoring: whether to mark the censored times on them.
        median: whether to draw lines to the median times.
        test: a result such as `logrank_test`'s, whose p-value heads the legend.
        ticks: the times to label, and to count those at risk at.
        labels: a name for each curve. By default they are named by the variables in which they differ.
        ax: where to draw; a new figure by default.
        rows: further arguments of `predict_survival`, such as `strata`. The curves end at the last of `times`.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
        >>> print(hazax.plot.curves(curve, median=True).get_ylabel())
        Survival probability
    """
    needs = "a model with survival curves; for FineGray, use plot.cumulative_incidence"
    require(isinstance(model, Regression | KaplanMeier) and not isinstance(model, FineGray), model, "curves", needs)
    check_choice("quantity", quantity, _TITLES)
    subjects, title = rows_to_predict(model, X), pvalue_text(test)
    rows, until = with_own_times(model, rows)
    survival, times = map(to_host, model.predict_survival(*subjects, **rows))
    tables = [survival]
    if level is not None and _has_limits(model):
        tables += map(to_host, model.predict_survival_interval(*subjects, level=level, **rows)[:2])
    names, spans = (
        names_of(model, X, labels, rows.get("strata"), len(survival)),
        spans_of(model, times, survival, until),
    )

    ylabel, has_table = _TITLES[quantity], has_risk_table(model, at_risk)
    if quantity == "cumulative_hazard" and isinstance(model, KaplanMeier) and not isinstance(model, NelsonAalen):
        ylabel += " (−log survival)"
    ax = curve_axes(ax, ylabel, names, has_table)
    panel, colours, censorings = Panel.of(ax), [], censorings_of(model, censoring, len(names))
    for k, (name, span) in enumerate(zip(names, spans, strict=True)):
        shown = [_converted(values[k], quantity) for values in tables]
        line = panel.draw_curve(name, times, shown, _converted(1.0, quantity), span)
        colours.append(line.get_color())
        if (marks := censorings[k]) is not None:
            panel.mark(line, marks)
    if median:
        _draw_medians(ax, _medians(model, survival, times, spans[0]), _converted(0.5, quantity), spans)
    table = risk_rows(model, names, colours) if has_table else []
    return panel.finish(spans, 1.02 if quantity == "survival" else None, table, ticks, title, labels is not None)
