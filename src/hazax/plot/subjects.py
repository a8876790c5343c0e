"""Whose curves a figure shows: a model's groups, or some rows for a regression."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hazax._core.arrays import is_sparse
from hazax._core.printing import setting_text
from hazax.data.frames import as_frame, column, is_frame
from hazax.estimators.curves.kaplan_meier import KaplanMeier
from hazax.estimators.curves.logrank import LogRankTest
from hazax.estimators.parametric.family import ParametricRegression
from hazax.estimators.regression import Regression
from hazax.interop.exchange import to_host
from hazax.plot.canvas import POINTS, axes, line_height, width_of
from hazax.plot.panel import AtRisk, Span

_SMOOTH_POINTS = 200
_MOST_VARIABLES = 3  # in one label


def rows_to_predict(model: Any, X: Any) -> tuple[Any, ...]:
    """The first argument of the model's predictions, if they take one."""
    if X is None and isinstance(model, Regression):
        raise ValueError("A regression has a curve for each set of covariates. Pass the rows to draw as X.")
    if X is not None and isinstance(model, KaplanMeier):
        raise ValueError(
            f"A {type(model).__name__} has a curve for each of its groups, and no covariates. Leave X out."
        )
    return () if X is None else (X,)


def _row_names(model: Regression, X: Any, strata: Any) -> list[str]:
    """By the variables in which the rows differ."""
    if is_frame(X) or isinstance(X, Mapping | pd.Series):
        frame = X.to_frame() if isinstance(X, pd.Series) else as_frame("X", X)
        wanted = model.variables_ or list(frame.columns)
        table = pd.DataFrame({name: column(frame, name) for name in wanted if name in frame.columns}, range(len(frame)))
    else:
        table = pd.DataFrame(X.toarray() if is_sparse(X) else to_host(X), columns=model.coef_names_)
    if np.ndim(strata) == 1:
        table = table.assign(stratum=list(strata))
    if len(table) > 1:
        table = table.loc[:, table.nunique() > 1]
    shown = table.iloc[:, :_MOST_VARIABLES].astype(object)
    shown = shown.map(lambda value: f"{value:.4g}" if isinstance(value, float) else value)
    more = ", …" if table.shape[1] > _MOST_VARIABLES else ""
    names = [setting_text(list(shown.columns), tuple(values)) + more for values in shown.to_numpy()]
    if len(set(names)) == len(names):
        return [name or "all" for name in names]
    return [f"subject {number}{': ' * bool(name)}{name}" for number, name in enumerate(names, 1)]


def names_of(model: Any, X: Any, labels: Sequence[Any] | None, strata: Any, count: int) -> list[str]:
    if labels is None:
        return model.group_names_ if isinstance(model, KaplanMeier) else _row_names(model, X, strata)
    if len(labels) != count:
        raise ValueError(f"There are {len(labels)} labels for {count} curves. Pass one for each.")
    return [setting_text((), label) for label in labels]


def with_own_times(model: Any, rows: dict[str, Any]) -> tuple[dict[str, Any], float | None]:
    """The arguments for a prediction at enough times, and the last time that was asked for.

    A curve drawn only through the caller's `times` would be wrong between them.
    """
    if rows.get("times") is None:
        return rows, None
    asked = np.ravel(to_host(rows["times"]))
    grid = np.union1d(np.linspace(0, asked.max(), _SMOOTH_POINTS), asked)
    return rows | {"times": grid if isinstance(model, ParametricRegression) else None}, float(asked.max())


def spans_of(model: Any, times: np.ndarray, curves: np.ndarray, until: float | None) -> list[Span]:
    """For each of the (curves, times, ...), from when someone is first at risk. A parametric one is for all time."""
    if isinstance(model, KaplanMeier):
        ends = np.minimum(to_host(model.follow_up_ends_), np.inf if until is None else until)
        return list(map(Span, np.minimum(to_host(model.follow_up_starts_), ends), ends))
    if isinstance(model, ParametricRegression):
        return [Span(0, times.max(initial=0), has_steps=False)] * len(curves)
    # The times are those of all the strata, and a curve ends with the last event of its own.
    steps = (np.diff(np.atleast_3d(curves), axis=1) != 0).any(axis=2)
    ends = np.where(steps, times[1:], 0).max(axis=1, initial=times[0]) if until is None else np.full(len(curves), until)
    begin = times[0] if model.first_entry_ is None else model.first_entry_
    return [Span(min(begin, end), end) for end in ends]


def censorings_of(model: Any, are_wanted: bool, count: int) -> list[np.ndarray | None]:
    return model.censoring_times_ if are_wanted and isinstance(model, KaplanMeier) else [None] * count


def _counts(model: KaplanMeier, group: int, times: np.ndarray) -> np.ndarray:
    return to_host(model.at_risk(times))[group]


def has_risk_table(model: Any, at_risk: bool) -> bool:
    return at_risk and isinstance(model, KaplanMeier) and model.has_numbers_at_risk_


def risk_rows(model: KaplanMeier, names: list[str], colours: list[Any]) -> list[AtRisk]:
    return [AtRisk(names[k], colours[k], partial(_counts, model, k)) for k in range(len(names))]


def curve_axes(ax: Axes | None, ylabel: str, names: list[str], has_table: bool) -> Axes:
    """A new figure has room for the table, and for a legend of these names."""
    row, extra_width = line_height() / POINTS, max(width_of(names) / POINTS - 0.6, 0)  # in inches
    height, width = max(4, 1.2 * row * (len(names) + 4)), 6.4 + extra_width
    if has_table:
        height, width = height + row * (len(names) + 1), width + extra_width
    return axes(ax, "Time", ylabel, height, width)


def pvalue_text(test: Any) -> str:
    if test is None:
        return ""
    if not hasattr(test, "pvalue"):
        raise TypeError(f"test must be the result of a test, such as hazax.logrank_test(...), not {test!r}.")
    name = f"{test.name}, " if isinstance(test, LogRankTest) else ""
    return name + ("p < 0.001" if test.pvalue < 0.001 else f"p = {test.pvalue:#.2g}")
