"""Natural cubic splines for formulas."""

from typing import Any

import numpy as np
from formulaic.materializers import FactorValues
from formulaic.transforms import stateful_transform


@stateful_transform
def ns(x: Any, df: int | None = None, knots: Any = None, _state: Any = None) -> Any:
    """The basis of R's `splines::ns`: cubic between knots at quantiles, and linear beyond the data's range."""
    from scipy.interpolate import BSpline  # slow to import, and most formulas have no spline

    x = np.asarray(x, np.float64)
    if not np.isfinite(x).all():
        raise ValueError("ns was given a value that is not finite, such as the log of 0")
    if "knots" not in _state:
        if knots is None:
            if df is None or df < 1 or df % 1:
                raise ValueError("ns needs a whole number of degrees of freedom, as in ns(x, 3)")
            knots = np.quantile(x, np.linspace(0, 1, int(df) + 1)[1:-1])
        _state["knots"] = [float(knot) for knot in (x.min(), *np.sort(np.ravel(knots)), x.max())]
    low, *inner, high = _state["knots"]
    if not all(low < knot < high for knot in inner) or not low < high:
        raise ValueError("ns needs its knots strictly inside the data's range; lower df, or give knots=[...]")

    splines = BSpline([low] * 4 + inner + [high] * 4, np.eye(len(inner) + 4)[:, 1:], 3)
    # Keep the combinations that have no curvature at either end.
    natural = np.linalg.qr(splines([low, high], nu=2).T, mode="complete").Q[:, 2:]
    inside = np.clip(x, low, high)
    basis = (splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)) @ natural
    return FactorValues({j + 1: basis[:, j] for j in range(basis.shape[1])}, kind="numerical")
