"""Figures of a regression's estimates, its assumptions and its predictions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from scipy.interpolate import CubicSpline

from hazax._core.numerics.significance import normal_quantile
from hazax.estimators.cox.coxph import CoxRegression
from hazax.estimators.curves.kaplan_meier import KaplanMeier
from hazax.estimators.parametric.family import ParametricRegression
from hazax.estimators.parametric.log_time import AFTRegression, MixtureCureRegression
from hazax.estimators.penalized.lasso import SparseCox
from hazax.estimators.regression import Regression
from hazax.interop.exchange import to_host
from hazax.metrics.bins import Calibration
from hazax.plot.canvas import GREY, axes, legend, require


def forest(model: Any, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Draw exp of each coefficient with its interval, on a log scale, and the numbers beside it.

    Args:
        model: a fitted regression that has standard errors.
        level: the coverage.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(hazax.plot.forest(model).get_xlabel())
        Hazard ratio with 95% interval
    """
    require(isinstance(model, Regression | KaplanMeier), model, "forest", "a fitted regression")
    table = model.summary().table if isinstance(model, SparseCox) else model.summary(level).table
    if isinstance(model, ParametricRegression):
        table = table.iloc[: model.n_coefficients_]
    if "se(coef)" not in table or not len(table):
        raise ValueError("A forest plot needs coefficients with standard errors, which this model does not have.")
    (ratio, lower, upper), rows = table.iloc[:, 1:4].to_numpy().T, np.arange(len(table))
    kind = "exp(coefficient)" if isinstance(model, AFTRegression | MixtureCureRegression) else "Hazard ratio"
    ax = axes(ax, f"{kind} with {100 * level:g}% interval", "", 1 + 0.32 * len(table))
    ax.axvline(1, color=GREY, linestyle="--", linewidth=0.8)
    ax.hlines(rows, lower, upper, color="C0")
    ax.plot(ratio, rows, "s", color="C0", markersize=5)
    ax.set(xscale="log", ylim=(len(table) - 0.5, -0.5))
    ax.set_yticks(rows, map(str, table.index), parse_math=False)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ax.get_xlim()[1] < 300 * ax.get_xlim()[0] else (1,)))
    for row in rows:
        text = f"{ratio[row]:#.3g} ({lower[row]:#.3g} to {upper[row]:#.3g})"
        ax.annotate(text, (1, row), (8, 0), ("axes fraction", "data"), "offset points", va="center")
    return ax


def schoenfeld(
    model: CoxRegression, *data: Any, column: Any = 0, level: float = 0.95, ax: Axes | None = None, **arguments: Any
) -> Axes:
    """Draw one column's scaled Schoenfeld residuals over time, with a spline through them, which estimates β(t).

    Under proportional hazards the curve is level with the estimate.

    Args:
        model: a fitted `CoxPH`.
        data, arguments: the data of the fit, as for `CoxPH.residuals`.
        column: a position, or one of `coef_names_`.
        level: the coverage of the band.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(hazax.plot.schoenfeld(model, X, time, event).get_ylabel())
        Coefficient of x0

    References:
        Grambsch and Therneau (1994), Biometrika 81, 515–526.
    """
    require(isinstance(model, CoxRegression), model, "schoenfeld", "a CoxPH, or one of a MultiStateCox's estimators_")
    names = model.coef_names_
    if model.bse_ is None:
        raise RuntimeError("The band needs the covariance. Refit with compute_inference=True.")
    if column not in names and not (isinstance(column, int) and 0 <= column < len(names)):
        raise ValueError(f"column must be a position or one of {names[:12]}, not {column!r}.")
    j = names.index(column) if column in names else column
    residuals = to_host(model.residuals(*data, kind="scaled_schoenfeld", **arguments))[:, j]
    times = to_host(model.event_times(*data, **arguments)).astype(float)
    ax = axes(ax, "Time", f"Coefficient of {names[j]}")
    ax.plot(times, residuals, ".", color="0.6", markersize=3, rasterized=len(times) > 5000)
    handles = [ax.axhline(to_host(model.coef_)[j], color="C1", linestyle="--", linewidth=1)]
    labels = ["Constant estimate"]
    if len(np.unique(times)) > 4:
        grid = np.linspace(times.min(), times.max(), 200)
        knots = np.quantile(np.unique(times), np.linspace(0, 1, 4))
        seen, drawn = (CubicSpline(knots, np.eye(4), bc_type="natural")(values) for values in (times, grid))
        inverse = np.linalg.inv(seen.T @ seen)
        smooth = drawn @ inverse @ (residuals @ seen)
        half = (
            normal_quantile(level)
            * to_host(model.bse_)[j]
            * np.sqrt(len(times) * np.sum(drawn @ inverse * drawn, axis=1))
        )
        band = ax.fill_between(grid, smooth - half, smooth + half, color="C0", alpha=0.2, linewidth=0)
        handles, labels = [(ax.plot(grid, smooth, color="C0")[0], band), *handles], ["Smoothed", *labels]  # type: ignore[list-item]
    legend(ax, handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def calibration(result: Calibration, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw observed against predicted survival, with the limits of the observed.

    Args:
        result: from `metrics.calibration`.
        label: names the points in a legend.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> from hazax import metrics, plot
        >>> bins = metrics.calibration([0.1, 0.3, 0.7, 0.9], [1, 4, 5, 6], [1, 1, 1, 0], 3, n_bins=2)
        >>> print(plot.calibration(bins).get_xlabel())
        Predicted survival
    """
    require(isinstance(result, Calibration), result, "calibration", "the result of metrics.calibration")
    predicted, observed, lower, upper = map(to_host, result[:4])
    cause = int(result.cause)
    quantity, method = (f"incidence of cause {cause}", "Aalen-Johansen") if cause else ("survival", "Kaplan-Meier")
    ax = axes(ax, f"Predicted {quantity}", f"Observed {quantity} ({method})", 5)
    ax.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=0.8)
    points = ax.errorbar(predicted, observed, [observed - lower, upper - observed], fmt="o", markersize=4, linewidth=1)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    if label is not None:
        legend(ax, [points], [label])
    return ax
