"""Add each of many candidate columns to a fitted Cox model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hazax._core.arrays import on_host
from hazax._core.checks import check_length, check_matrix, check_same_order
from hazax._core.numerics.significance import z_test
from hazax._core.roles import ArrayLike
from hazax.cox.refits.screening import CommonModel, screen_columns
from hazax.data.arguments import Covariates, PerRowLike
from hazax.data.assembly import assembled, checked_columns
from hazax.data.coding import as_table_or_matrix, plain_coding, plain_matrix
from hazax.data.columns import rows_of
from hazax.errors import Status
from hazax.estimators.cov_type import units_for
from hazax.estimators.cox.assessment import SHAPE_THE_LIKELIHOOD
from hazax.interop.devices import computing_on
from hazax.optimize.controls import checked_controls

if TYPE_CHECKING:
    from hazax.estimators.cox.coxph import CoxRegression


def screen(
    self: "CoxRegression",
    candidates: ArrayLike,
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    **data: Any,
) -> pd.DataFrame:
    """Add each column of `candidates` to this model in turn, and refit.

    Args:
        candidates: (n, k) numbers, as an array or a frame.
        X, time, event, data: as for `fit`.

    Returns:
        A pandas frame with a row for each candidate: coef, se, z and p (robust if this model's errors are, and not
        adjusted for multiplicity), log_likelihood and status. A constant or collinear candidate has NaN.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.screen([[3], [1], [0], [2], [2], [1]], X, time, event)["coef"].round(3).tolist())
        [0.514]
    """
    result, inference, device = self._result, self._result.needed_inference, self._result.effective_device
    result.check_can_refit("screen")
    if result.splines:
        raise ValueError("screen does not take a model with pspline(). In its place use ns(x, 4).")
    check_same_order({"data": data.get("data"), "X": X, "candidates": candidates})
    with computing_on(device):
        cohort = self._judged_on(X, time, event, data, (*SHAPE_THE_LIKELIHOOD, inference.robust_role), whole=True)
        rows = assembled(cohort, device).cox_data(result.tie_options, cohort.checker)
        table = as_table_or_matrix(candidates)
        check_length("candidates", table, cohort.n_given)
        coding = plain_coding(table)
        matrix = rows_of(plain_matrix(table, coding, cohort.checker), cohort.checker.rows)
        columns = checked_columns(matrix, cohort.n_rows, cohort.size, coding, cohort.checker, device)
        check_matrix(columns)
        controls = checked_controls(result.coef * result.convergence.converged, self.tol, self.max_iter)
        units = units_for(inference.unit_role, cohort, device) if inference.is_robust else None
        model = CommonModel(rows, np.float64(result.penalty), controls, units)
        fits = on_host(screen_columns(model, rows.with_columns(columns), result.workspace_mib))
    error = fits.standard_error * inference.small_sample_factor**0.5
    z, p = (np.where(np.isnan(fits.coef), np.nan, values) for values in z_test(fits.coef, error))
    found = {"coef": fits.coef, "se": error, "z": z, "p": p, "log_likelihood": fits.log_likelihood}
    return pd.DataFrame(found | {"status": [Status(code).name.lower() for code in fits.status]}, index=coding.names)
