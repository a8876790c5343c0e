"""Natural and penalised cubic splines for formulas."""

from typing import Any

import numpy as np
from formulaic.materializers import FactorValues
from formulaic.transforms import stateful_transform

_REML_INTERVALS = 15  # as R has when it chooses the smoothness


def _finite(name: str, x: Any) -> np.ndarray:
    x = np.asarray(x, np.float64)
    if not np.isfinite(x).all():
        raise ValueError(f"{name} was given a value that is not finite, such as the log of 0")
    return x


def _linear_beyond(splines: Any, x: np.ndarray, low: float, high: float) -> np.ndarray:
    inside = np.clip(x, low, high)
    basis, is_beyond = splines(inside), x != inside
    basis[is_beyond] += (x - inside)[is_beyond, None] * splines(inside[is_beyond], nu=1)
    return basis


def _natural_knots(x: np.ndarray, df: Any, knots: Any, boundary: Any) -> list[float]:
    if boundary is not None and np.shape(boundary) != (2,):
        raise ValueError("ns needs two values in boundary, as in boundary=[20, 80]")
    low, high = (x.min(), x.max()) if boundary is None else np.sort(_finite("ns", boundary))
    if knots is None:
        if df is None or df < 1 or df % 1:
            raise ValueError("ns needs a whole number of degrees of freedom, as in ns(x, 3)")
        if not len(inside := x[(x >= low) & (x <= high)]):
            raise ValueError("ns has no data within its boundary")
        knots = np.quantile(inside, np.linspace(0, 1, int(df) + 1)[1:-1])
    return [float(knot) for knot in (low, *np.sort(np.ravel(knots)), high)]


@stateful_transform
def ns(x: Any, df: int | None = None, knots: Any = None, boundary: Any = None, _state: Any = None) -> Any:
    """The basis of R's `splines::ns`: cubic between the knots, and linear beyond the `boundary` or the data's range."""
    from scipy.interpolate import BSpline  # slow to import, and most formulas have no spline

    x = _finite("ns", x)
    if "knots" not in _state:
        _state["knots"] = _natural_knots(x, df, knots, boundary)
    low, *inner, high = _state["knots"]
    if not all(low < knot < high for knot in inner) or not low < high:
        raise ValueError(
            "ns needs its knots strictly inside the data's range, or its boundary; lower df, or give knots=[...]"
        )

    splines = BSpline([low] * 4 + inner + [high] * 4, np.eye(len(inner) + 4)[:, 1:], 3)
    # Keep the combinations that have no curvature at either end.
    natural = np.linalg.qr(splines([low, high], nu=2).T, mode="complete").Q[:, 2:]
    basis = _linear_beyond(splines, x, low, high) @ natural
    return FactorValues({j + 1: basis[:, j] for j in range(basis.shape[1])}, kind="numerical")


@stateful_transform
def pspline(x: Any, df: float | None = None, _state: Any = None) -> Any:
    """The B-splines of R's `pspline`, as x itself and then curves whose coefficients are the second differences.

    The penalty is then the sum of their squares. The curves have no linear trend in the data, so x has it all.
    """
    from scipy.interpolate import BSpline

    x = _finite("pspline", x)
    if "range" not in _state:
        if len(np.unique(x)) < (needed := 3 if df is None else int(df) + 2):
            raise ValueError(f"pspline needs at least {needed} distinct values; lower df, or use C() for a few")
        _state["range"] = [float(x.min()), float(x.max())]
    (low, high), n_intervals = _state["range"], _REML_INTERVALS if df is None else max(round(2.5 * df), 3)
    knots = low + (high - low) / n_intervals * np.arange(-3, n_intervals + 4)
    from_differences = np.tri(n_intervals + 3, n_intervals + 1, -2).cumsum(axis=0)
    curves = _linear_beyond(BSpline(knots, from_differences, 3), x, low, high)
    line = np.stack([np.ones(len(x)), (x - low) / (high - low)])
    if "trend" not in _state:
        _state["trend"] = np.linalg.solve(line @ line.T, line @ curves)
    curves = curves.T - _state["trend"].T @ line
    return FactorValues({"linear": x} | dict(enumerate(curves, 1)), kind="numerical")
