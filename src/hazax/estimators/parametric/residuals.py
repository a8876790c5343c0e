"""The residuals of a parametric fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hazax._core.checks import check_choice
from hazax._core.numerics.linalg import scaled_inverse
from hazax._core.roles import AnyArray
from hazax.cox.diagnostics.residuals import from_expected
from hazax.data.arguments import Covariates, PerRowLike
from hazax.data.assembly import checked_columns, in_callers_rows
from hazax.data.cohort import Cohort
from hazax.data.subjects import Subjects
from hazax.estimators.parametric.plan import ParametricResult
from hazax.estimators.parametric.predictions import answered, hazard_by
from hazax.estimators.populations import case_weights
from hazax.estimators.result import check_same_fit
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Location
from hazax.models.data import Data
from hazax.models.estimation.objective import Likelihood
from hazax.risk.units import units_of

if TYPE_CHECKING:
    from hazax.estimators.parametric.family import ParametricRegression


def _expected_events(result: ParametricResult, cohort: Cohort, outcome: Data, strata: np.ndarray | None) -> np.ndarray:
    """The hazard that each row has met. If its event lies in an interval, that is the mean over the interval."""

    def by(times: np.ndarray) -> np.ndarray:
        columns = checked_columns(cohort.X, cohort.n_rows, cohort.n_rows, cohort.recipe.coding, cohort.checker, "cpu")
        return answered(result, Subjects(columns, cohort.values.offset, strata), hazard_by, times)

    expected = by(outcome.time)
    if outcome.upper is not None:
        gap = np.clip(by(outcome.upper) - expected, 1e-300, 700)
        expected = expected + 1 - gap / np.expm1(gap)
    return expected if outcome.start is None else expected - by(outcome.start)


def _of_scores(result: ParametricResult, likelihood: Likelihood, weights: np.ndarray, kind: str) -> np.ndarray:
    vector = result.centred_fit[0]
    scores = -likelihood.unit_scores(vector, units_of(None, 0, 0))[:, : len(weights)]
    if kind == "score":
        return scores.T @ result.layout.uncentring(-result.centre) / weights[:, None]
    moves = scaled_inverse(likelihood.curvature(vector).hessian) @ scores
    return (result.layout.uncentring(result.centre) @ moves).T


def residuals(
    self: "ParametricRegression",
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    *,
    kind: str = "martingale",
    **data: Any,
) -> AnyArray:
    """Compute residuals in the caller's row order. All are unweighted but dfbeta.

    Cox and Snell's is the hazard that a row has met, and the martingale residual is its events less that. For an event
    in an interval it is the mean over the interval. Rows dropped for a missing value get NaN, and those of weight 0
    get 0.

    Args:
        X, time, event, data: the data of the fit, given as for `fit`. Column names are remembered.
        kind: "martingale", "deviance", "cox_snell", "score" or "dfbeta".

    Returns:
        (n,) for the first three kinds, and (n, parameters) for the others, in the order of `param_names_`.

    Example:
        >>> import hazax
        >>> X, time, event = [[0], [0], [1], [1]], [1, 3, 1, 1], [1, 0, 1, 1]
        >>> model = hazax.ParametricPH("exponential").fit(X, time, event)
        >>> print(model.residuals(X, time, event, kind="cox_snell").round(3))
        [0.25 0.75 1.   1.  ]

    References:
        Cox and Snell (1968), JRSS B 30, 248–275. Farrington (2000), Biometrics 56, 473–482.
    """
    result = self._result
    check_choice("kind", kind, ("martingale", "deviance", "cox_snell", "score", "dfbeta"))
    with computing_on("cpu"):
        needed = ("start", "strata", "sample_weight", "offset", *self._extra_arguments)
        cohort = self._judged_on(X, time, event, data, needed, whole=True)
        likelihood, outcome = self._likelihood(cohort, "cpu"), self._outcome(cohort)
        check_same_fit(result, cohort, lambda: -likelihood.value_and_gradient(result.centred_fit[0])[0])
        if kind in ("score", "dfbeta"):
            values = _of_scores(result, likelihood, case_weights(cohort), kind)
        else:
            strata = None if likelihood.strata is None else likelihood.strata[: cohort.n_rows]
            values = _expected_events(result, cohort, outcome, strata)
            if kind != "cox_snell":
                values = from_expected(outcome.event.astype(float), values, kind == "deviance")
        return Location.of(X).receive(in_callers_rows(values, cohort))
