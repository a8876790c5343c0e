"""Figures for choosing a penalty."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from hazax.cox.penalized.sparse_path import Path
from hazax.estimators.penalized.lasso import CoefficientPath
from hazax.estimators.penalized.lasso_cv import PenalizedCoxPHCV
from hazax.estimators.penalized.ridge_cv import CoxPHCV
from hazax.interop.exchange import to_host
from hazax.plot.canvas import GREY, axes, band, finished, legend, require


def _penalty_axis(ax: Axes, values: np.ndarray) -> None:
    if values.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=np.min(values, where=values > 0, initial=max(values.max(), 1e-300)))


def path(
    result: CoefficientPath | Path, names: Sequence[str] | None = None, *, n_labels: int = 8, ax: Axes | None = None
) -> Axes:
    """Draw the coefficients against alpha. Alphas that did not converge are left out.

    Args:
        result: from `PenalizedCoxPH.path` or `cox.path`.
        names: one for each column; by default, those of the data.
        n_labels: how many of the first columns to enter are named.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> print(hazax.plot.path(hazax.PenalizedCoxPH().path(X, time, event, n_alphas=5)).get_xlabel())
        alpha
    """
    require(isinstance(result, CoefficientPath | Path), result, "path", "the result of PenalizedCoxPH.path or cox.path")
    order = np.argsort(-to_host(result.alphas))
    alphas = to_host(result.alphas)[order]
    coefs = np.where(to_host(result.converged)[:, None], to_host(result.coefs), np.nan)[order]
    if names is None:
        names = result.labels if isinstance(result, CoefficientPath) else [f"x{j}" for j in range(coefs.shape[1])]
    names = list(names)
    if len(names) != coefs.shape[1]:
        raise ValueError(f"There are {len(names)} names for {coefs.shape[1]} columns. Pass one for each.")
    is_in = np.abs(coefs) > 0
    entered = [j for j in np.lexsort((-np.nan_to_num(np.abs(coefs)).max(0), is_in.argmax(0))) if is_in[:, j].any()]
    ax = axes(ax, "alpha", "Coefficient")
    if entered[n_labels:]:
        ax.plot(alphas, coefs[:, entered[n_labels:]], color="0.8", linewidth=0.7)
    lines = [ax.plot(alphas, coefs[:, j])[0] for j in entered[:n_labels]]
    ax.axhline(0, color=GREY, linewidth=0.8)
    _penalty_axis(ax, alphas)
    if lines:
        legend(ax, lines, [names[j] for j in entered[:n_labels]], loc="upper left", bbox_to_anchor=(1, 1))
    return finished(ax)


def cv(model: CoxPHCV | PenalizedCoxPHCV, *, ax: Axes | None = None) -> Axes:
    """Draw the mean score of each penalty, with one standard error, and mark the chosen one.

    Args:
        model: a fitted `CoxPHCV` or `PenalizedCoxPHCV`.
        ax: where to draw; a new figure by default.

    Returns:
        The axes.

    Example:
        >>> import hazax, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 3))
        >>> model = hazax.CoxPHCV([0.01, 1, 100]).fit(X, rng.exponential(np.exp(-X[:, 0])), np.ones(60))
        >>> print(hazax.plot.cv(model).get_xlabel())
        penalty
    """
    require(isinstance(model, CoxPHCV | PenalizedCoxPHCV), model, "cv", "a fitted CoxPHCV or PenalizedCoxPHCV")
    results = model.cv_results_
    name, key = ("alpha", "alphas") if isinstance(model, PenalizedCoxPHCV) else ("penalty", "penalties")
    order, chosen = np.argsort(to_host(results[key])), getattr(model, f"{name}_")
    grid, mean, error = (to_host(results[field])[order] for field in (key, "mean_score", "standard_error"))
    ax = axes(ax, name, "Cross-validated log likelihood")
    (line,) = ax.plot(grid, mean, marker="." if len(grid) <= 30 else "")
    shade = band(ax, grid, mean - error, mean + error, line.get_color())
    mark = ax.axvline(chosen, color=GREY, linestyle="--", linewidth=1)
    _penalty_axis(ax, grid)
    legend(ax, [(line, shade), mark], ["Mean ± standard error", f"Chosen: {chosen:.3g}"])
    return finished(ax)
