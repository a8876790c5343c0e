"""Figures that check a regression's assumptions and its predictions."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import CubicSpline

from hazax._core.numerics.significance import normal_quantile
from hazax.estimators.cox.coxph import CoxRegression
from hazax.interop.exchange import to_host
from hazax.metrics.bins import Calibration
from hazax.plot.canvas import GUIDE, axes, band, finished, legend, require
from hazax.uncertainty.estimate import Estimate, meaning_of

_SCALE_NAMES = {"identity": "", "km": " (Kaplan-Meier scale)", "rank": " (rank scale)", "log": " (log scale)"}
_KNOTS, _TICKS = 4, 7


def _column(model: CoxRegression, column: Any) -> int:
    for names in (model.coef_names_, model.coef_labels_):
        if column in names:
            return names.index(column)
    of_factor = [j for j, name in enumerate(model.coef_names_) if name.startswith(f"{column}[")]
    if len(of_factor) == 1:
        return of_factor[0]
    if not (isinstance(column, int) and 0 <= column < len(model.coef_names_)):
        raise ValueError(f"column must be a position or one of {model.coef_names_[:12]}, not {column!r}.")
    return column


def _smoothed(x: np.ndarray, residuals: np.ndarray, error: float) -> tuple[np.ndarray, ...]:
    """A grid, a natural spline through the residuals, and its standard error. `error` is the coefficient's."""
    grid, knots = np.linspace(x.min(), x.max(), 200), np.quantile(np.unique(x), np.linspace(0, 1, _KNOTS))
    seen, drawn = (CubicSpline(knots, np.eye(_KNOTS), bc_type="natural")(values) for values in (x, grid))
    projection = drawn @ np.linalg.inv(seen.T @ seen)
    return grid, projection @ (residuals @ seen), error * np.sqrt(len(x) * np.sum(projection * drawn, axis=1))


def _label_with_times(ax: Axes, x: np.ndarray, times: np.ndarray) -> None:
    """Round times, about evenly spread along the axis."""
    times, firsts = np.unique(times, return_index=True)
    spread = np.interp(np.linspace(x.min(), x.max(), _TICKS), x[firsts], times)
    rounded = [MaxNLocator(3).tick_values(*pair) for pair in itertools.pairwise(spread) if pair[0] < pair[1]]
    ticks = np.unique([candidates[len(candidates) // 2] for candidates in rounded] or times)
    ticks = ticks[(ticks >= times[0]) & (ticks <= times[-1])]
    ax.set_xticks(np.interp(ticks, times, x[firsts]), [f"{tick:.10g}" for tick in ticks])


def schoenfeld(
    model: CoxRegression,
    *data: Any,
    column: Any = 0,
    transform: str = "identity",
    level: float = 0.95,
    ax: Axes | None = None,
    **arguments: Any,
) -> Axes:
    """Draw one column's scaled Schoenfeld residuals over time, with a spline through them, which estimates β(t).

    Under proportional hazards the curve is level with the estimate.

    Args:
        model: a fitted `CoxPH`.
        data, arguments: the data of the fit, as for `CoxPH.residuals`.
        column: a position, one of `coef_names_` or `coef_labels_`, or a factor of two levels.
        transform: the scale of the time axis, as for `ph_test`: "identity", "km", "rank" or "log".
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
    if model.bse_ is None:
        raise RuntimeError("The band needs the covariance. Refit with compute_inference=True.")
    j = _column(model, column)
    x = times = to_host(model.event_times(*data, **arguments)).astype(float)
    if transform != "identity":
        x = to_host(model.event_times(*data, transform=transform, **arguments))
    residuals = to_host(model.residuals(*data, kind="scaled_schoenfeld", **arguments))[:, j]
    ax = axes(ax, "Time" + _SCALE_NAMES[transform], f"Coefficient of {model.coef_labels_[j]}")
    ax.plot(x, residuals, ".", color="0.6", markersize=3, rasterized=len(x) > 5000)
    entries = {"Constant estimate": ax.axhline(to_host(model.coef_)[j], color="C1", linestyle="--", linewidth=1)}
    if len(np.unique(x)) > _KNOTS:
        grid, smooth, error = _smoothed(x, residuals, to_host(model.bse_)[j])
        half = normal_quantile(level) * error
        band(ax, grid, smooth - half, smooth + half, "C0")
        entries = {"Smoothed": ax.plot(grid, smooth, color="C0")[0]} | entries
    if transform != "identity":
        _label_with_times(ax, x, times)
    ax.margins(y=0.14)  # the legend's place
    legend(ax, list(entries.values()), list(entries), loc="upper center", ncols=2, borderaxespad=0)
    return finished(ax)


def _draw_bins(ax: Axes | None, result: Calibration) -> tuple[Axes, Any]:
    predicted, observed, lower, upper = map(to_host, result[:4])
    cause = int(result.cause)
    ax = _calibration_axes(ax, f"incidence of cause {cause}" if cause else "survival")
    return ax, ax.errorbar(
        predicted, observed, [observed - lower, upper - observed], fmt="o", markersize=4, linewidth=1
    )


def _draw_curve(ax: Axes | None, result: Estimate) -> tuple[Axes, Any]:
    meaning, table = meaning_of(result), result.table()
    require("predicted" in table, result, "calibration", "only the Estimate that hazax.calibration_curve gives")
    ax = _calibration_axes(ax, meaning.title)
    (line,) = ax.plot(table["predicted"], table["estimate"])
    band(ax, table["predicted"], table["lower"], table["upper"], line.get_color())
    return ax, line


def _calibration_axes(ax: Axes | None, quantity: str) -> Axes:
    return axes(ax, f"Predicted {quantity}", f"Observed {quantity}", 5, 5.2)


def calibration(result: Calibration | Estimate, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw observed against predicted survival, with the limits of the observed.

    Call it twice on the same axes for both the bins and the smooth curve.

    Args:
        result: the bins of `metrics.calibration`, or the smooth `hazax.calibration_curve`.
        label: names them in a legend.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> from hazax import metrics, plot
        >>> bins = metrics.calibration([0.1, 0.3, 0.7, 0.9], [1, 4, 5, 6], [1, 1, 1, 0], 3, n_bins=2)
        >>> print(plot.calibration(bins).get_xlabel())
        Predicted survival
    """
    needs = "the result of metrics.calibration or hazax.calibration_curve"
    require(isinstance(result, Calibration | Estimate), result, "calibration", needs)
    ax, drawn = _draw_bins(ax, result) if isinstance(result, Calibration) else _draw_curve(ax, result)
    # Both axes have one range, which holds all that has been drawn.
    corners = np.array(ax.dataLim.extents) if np.isfinite(ax.dataLim.extents).all() else np.array([0, 1])
    margin = 0.05 * np.ptp(corners) or 0.05
    limits = max(corners.min() - margin, 0), min(corners.max() + margin, 1)
    ax.axline((float(corners.min()),) * 2, slope=1, **GUIDE)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    if label is not None:
        legend(ax, [drawn], [label], loc="upper left")
    return finished(ax)
