"""Judge a Cox fit on its own data: residuals and the proportional-hazards test. A model keeps no rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hazax._core.arrays import namespace
from hazax._core.checks import check_choice
from hazax._core.numerics.significance import chi_square_tail
from hazax._core.roles import AnyArray
from hazax.cox.derivatives import log_likelihood_at
from hazax.cox.design import CoxData
from hazax.cox.diagnostics.proportionality import Trend, ph_test_at, time_scale
from hazax.cox.diagnostics.residuals import FROM_SCORES, NEED_INVERSE, RESIDUALS, residuals_at
from hazax.cox.flexible.time_varying import TimeVarying
from hazax.data.arguments import Covariates, PerRowLike
from hazax.data.assembly import assembled, assembled_scores, in_callers_rows, in_index_order
from hazax.data.cohort import Cohort
from hazax.estimators.cov_type import units_for
from hazax.estimators.cox.flexible import slot_factors
from hazax.estimators.result import CoxResult, check_same_fit
from hazax.interop.devices import computing_on, move_to
from hazax.interop.exchange import Location

if TYPE_CHECKING:
    from hazax.estimators.cox.coxph import CoxRegression

SHAPE_THE_LIKELIHOOD = ("start", "strata", "sample_weight", "offset")


def data_of_the_fit(result: CoxResult, cohort: Cohort, scores_suffice: bool = False) -> tuple[CoxData, np.ndarray]:
    """And its coefficients. Other rows than the fit's are refused."""
    device = result.effective_device
    rows, coef = (
        assembled_scores(cohort, device, None, result.coef)
        if scores_suffice
        else (assembled(cohort, device), result.coef)
    )
    data = rows.cox_data(result.tie_options, cohort.checker)
    check_same_fit(result, cohort, lambda: log_likelihood_at(coef, data))
    return data, coef


def _time_varying_residuals(result: CoxResult, cohort: Cohort, kind: str) -> tuple[CoxData, np.ndarray]:
    data = assembled(cohort, "cpu").cox_data(result.tie_options, cohort.checker)
    with np.errstate(all="ignore"):
        model = TimeVarying(data, slot_factors(result.recipe.coding, data))
        check_same_fit(result, cohort, lambda: model.log_likelihood(result.coef))
        return data, model.residuals(
            result.coef, kind, result.needed_inference.inverse if kind in NEED_INVERSE else None
        )


def residuals(
    self: "CoxRegression",
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    *,
    kind: str = "martingale",
    **data: Any,
) -> AnyArray:
    """Compute residuals in the caller's row order. All are unweighted but dfbeta.

    Rows dropped for a missing value get NaN. Rows of weight 0, or of another transition, get 0. Neither is an event.

    Args:
        X, time, event, data: the data of the fit, given as for `fit`. Column names are remembered.
        kind: "martingale", "deviance", "score", "dfbeta", "schoenfeld" or "scaled_schoenfeld".

    Returns:
        (n,) for the first two kinds, (n, p) for the next two, and (events, p) for Schoenfeld's.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.residuals(X, time, event).round(3))
        [ 0.817  0.786 -0.252 -0.347 -0.314 -0.692]

    References:
        Therneau, Grambsch and Fleming (1990), Biometrika 77, 147–160.
    """
    result = self._result
    check_choice("kind", kind, RESIDUALS)
    with computing_on(result.effective_device):
        cohort = self._judged_on(X, time, event, data, SHAPE_THE_LIKELIHOOD)
        inverse = result.inference.inverse if result.inference and kind in NEED_INVERSE else None
        if result.recipe.coding.varies_with_time:
            rows, values = _time_varying_residuals(result, cohort, kind)
        else:
            rows, coef = data_of_the_fit(result, cohort, scores_suffice=kind in FROM_SCORES)
            values = in_index_order(residuals_at(coef, rows, kind, result.quadratic_penalty, inverse), rows.risk)
        if kind.endswith("schoenfeld"):
            return Location.of(X).receive(namespace(values).compress(rows.risk.event, values, axis=1).T)
        return Location.of(X).receive(in_callers_rows(values[..., : cohort.n_rows].copy().T, cohort))


def event_times(
    self: "CoxRegression",
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    *,
    transform: str = "identity",
    **data: Any,
) -> AnyArray:
    """Find the time of each row of the Schoenfeld residuals.

    Args:
        X, time, event, data: the data of the fit, given as for `fit`. Column names are remembered.
        transform: the scale to give them on, as for `ph_test`. The other scales are defined up to a constant.

    Returns:
        (events,) times.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.event_times(X, time, event))
        [1 2 3 5]
    """
    with computing_on(self._result.effective_device):
        cohort = self._judged_on(X, time, event, data, SHAPE_THE_LIKELIHOOD)
        times, died = cohort.values.time, cohort.checker.events(cohort.values.event)
        if transform != "identity":
            times = time_scale(Trend(transform, times, cohort.values.start), died, np.ones(len(times)), cohort.checker)
        return Location.of(X).receive(times[died])


def ph_test(
    self: "CoxRegression",
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    *,
    transform: str = "km",
    **data: Any,
) -> pd.DataFrame:
    """Test proportional hazards as R's `cox.zph` does, in sandwich form if the fit's covariance is robust.

    A `pspline` term is tested by its straight line.

    Args:
        X, time, event, data: the data of the fit, given as for `fit`. Column names are remembered.
        transform: the function of time: "km", "rank", "identity" or "log".

    Returns:
        A pandas frame of chisq, df and p, with a row for each term and then GLOBAL.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.ph_test(X, time, event).round(3))
                chisq  df      p
        x0       1.11   1  0.292
        GLOBAL   1.11   1  0.292

    References:
        Grambsch and Therneau (1994), Biometrika 81, 515–526.
    """
    result, inference, terms = self._result, self._result.needed_inference, self._result.recipe.coding.terms
    result.check_is_proportional("test of proportional hazards", "term_tests() tests each tt() term.")
    terms = {name: at[:1] if name in result.splines else at for name, at in terms.items()}
    if not len(result.coef):
        raise ValueError("The model has no covariates, so there is nothing to test.")
    with computing_on(device := result.effective_device):
        cohort = self._judged_on(X, time, event, data, (*SHAPE_THE_LIKELIHOOD, inference.robust_role))
        rows, coef = data_of_the_fit(result, cohort)
        trend = Trend(
            transform, *move_to("cpu" if cohort.shards else device, (cohort.values.time, cohort.values.start))
        )
        units = units_for(inference.unit_role, cohort, device) if inference.is_robust else None
        tested = [j for at in terms.values() for j in at]
        chisq, df, _ = ph_test_at(
            coef, rows, result.quadratic_penalty, trend, terms.values(), units, cohort.checker, tested
        )
    chisq = chisq / inference.small_sample_factor
    return pd.DataFrame({"chisq": chisq, "df": df, "p": chi_square_tail(chisq, df)}, index=[*terms, "GLOBAL"])
