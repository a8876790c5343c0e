"""Figures for choosing a penalty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hazax.interop.exchange import to_host
from hazax.plot.canvas import GREY, axes, legend, require


def _penalty_axis(ax: Axes, values: np.ndarray) -> None:
    if values.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=np.min(values, where=values > 0, initial=max(values.max(), 1e-300)))


def path(result: Any, names: Any = None, *, n_labels: int = 8, ax: Axes | None = None) -> Axes:
    """Coefficients against alpha, from `PenalizedCoxPH.path` or `cox.path`. The first `n_labels` to enter are named.

    Alphas that did not converge are left out.
    """
    require(result, "coefs", "path", "the result of PenalizedCoxPH.path or cox.path")
    order = np.argsort(-to_host(result.alphas))
    alphas = to_host(result.alphas)[order]
    coefs = np.where(to_host(result.converged)[:, None], to_host(result.coefs), np.nan)[order]
    names = list(getattr(result, "names", map("x{}".format, range(coefs.shape[1]))) if names is None else names)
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
    return ax


def cv(model: Any, *, ax: Axes | None = None) -> Axes:
    """The mean score of a fitted `CoxPHCV` or `PenalizedCoxPHCV`, with one standard error, and the chosen penalty."""
    require(model, "cv_results_", "cv", "a fitted CoxPHCV or PenalizedCoxPHCV")
    results = model.cv_results_
    name, key = ("alpha", "alphas") if "alphas" in results else ("penalty", "penalties")
    order, chosen = np.argsort(to_host(results[key])), getattr(model, f"{name}_")
    grid, mean, error = (to_host(results[field])[order] for field in (key, "mean_score", "standard_error"))
    ax = axes(ax, name, "Cross-validated log likelihood")
    (line,) = ax.plot(grid, mean, marker="." if len(grid) <= 30 else "")
    band = ax.fill_between(grid, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
    mark = ax.axvline(chosen, color=GREY, linestyle="--", linewidth=1)
    _penalty_axis(ax, grid)
    legend(ax, [(line, band), mark], ["Mean ± standard error", f"Chosen: {chosen:.3g}"])
    return ax
