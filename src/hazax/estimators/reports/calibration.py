"""A smooth calibration curve."""

from typing import Any

import numpy as np
import pandas as pd

from hazax._core.roles import ArrayLike
from hazax.estimators.cox.coxph import CoxPH
from hazax.estimators.cox.fine_gray import FineGray
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Location, to_host
from hazax.metrics.bins import rows_up_to
from hazax.uncertainty.estimate import Estimate, relabelled
from hazax.uncertainty.labels import Axis

_POINTS = 40
_DRAWN = (0.01, 0.99)  # beyond these quantiles of the predictions, a spline says little


def calibration_curve(
    survival: ArrayLike, time: ArrayLike, event: ArrayLike, horizon: float, *, cause: int | None = None, df: int = 2
) -> Estimate:
    """Estimate the observed survival as a smooth function of the predicted one.

    It fits a Cox model, or for a cause Fine and Gray's, to a natural spline of log(−log) of the predictions, with the
    follow-up cut at the horizon. The errors take the predictions as fixed, so those should come from other rows.

    Args:
        survival, time, event, horizon, cause: as for `metrics.calibration`.
        df: the spline's degrees of freedom. With 2 it has three knots.

    Returns:
        An `Estimate` at 40 predictions, from their 1st to their 99th percentile. `plot.calibration` draws it.

    Example:
        >>> import hazax, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> rate = rng.lognormal(size=500)
        >>> curve = hazax.calibration_curve(np.exp(-rate), rng.exponential(1 / rate), np.ones(500), 1.0)
        >>> print(curve.table().columns[:2].tolist())
        ['predicted', 'estimate']

    References:
        Austin, Harrell and van Klaveren (2020), Statistics in Medicine 39, 2714–2742.
    """
    with computing_on("cpu"):
        free, times, codes = map(to_host, rows_up_to(survival, time, event, horizon, cause=cause))
    if len(np.unique(free)) <= df + 1:
        raise ValueError("The predictions have too few distinct values for a curve. Use metrics.calibration.")
    low, high = np.quantile(free, _DRAWN)
    grid = np.linspace(low, high, _POINTS)[:: 1 if cause is None else -1]
    rows = pd.DataFrame({"score": np.log(-np.log(free.astype(float))), "time": times, "event": codes})
    model: Any = CoxPH(ties="efron", compute_cindex=False, device="cpu") if cause is None else FineGray(device="cpu")
    model.fit(f"Surv(time, event) ~ ns(score, {df:d})", rows)
    asked = {"times": [min(to_host(horizon).item(), times.max())], "rows": {"score": np.log(-np.log(grid))}}
    observed = model.estimate("survival" if cause is None else "incidence", data=rows, **asked)
    predicted = Axis("predicted", tuple((grid if cause is None else 1 - grid).tolist()))
    quantity = "survival" if cause is None else f"incidence of cause {cause}"
    return relabelled(observed[:, 0], axes=(predicted,), quantity=quantity, location=Location.of(survival))
