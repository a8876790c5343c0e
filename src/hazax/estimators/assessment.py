"""Judge a fitted Cox model on data: concordance, residuals and the proportional-hazards test."""

import math
from typing import Any

import numpy as np
import pandas as pd

from hazax.arrays import AnyArray, namespace, padded, placed
from hazax.checks import check_choice
from hazax.cox.design import Rows
from hazax.cox.diagnostics import FROM_SCORES, RESIDUALS, inverse_at, log_likelihood_at, residuals_at, trend_score
from hazax.cox.inference import trend_tests
from hazax.cox.ties import TieMethod, tie_method
from hazax.cox.trends import time_trend
from hazax.data.cohort import Cohort, in_index_order
from hazax.estimators.cov_type import units_for
from hazax.estimators.predictions import CoxPredictions
from hazax.interop.devices import computing_on, move_to
from hazax.interop.exchange import Home

SHAPE_THE_LIKELIHOOD = ("start", "strata", "sample_weight", "offset")


def _in_callers_rows(values: AnyArray, cohort: Cohort) -> AnyArray:
    """Put back the rows that were left out: NaN for a missing value, and 0 for a weight of 0."""
    if cohort.checker.rows is None:
        return values
    xp = namespace(values)
    source = placed(np.arange(1, len(values) + 1), cohort.checker.rows, cohort.n_given) + 1
    source[cohort.dropped] = 0
    fillers = [xp.full((1, *values.shape[1:]), filler) for filler in (np.nan, 0.0)]
    return xp.concatenate([*fillers, values])[source]


class CoxAssessment(CoxPredictions):
    """A model keeps no rows, so these take the data of the fit again. Column names are remembered."""

    def _tie_method(self, rows: Rows, cohort: Cohort) -> TieMethod:
        return tie_method(self._result.ties, rows.risk, rows.weights, cohort.checker, None, self._result.workspace_mib)

    def _check_is_the_fit(self, rows: Rows, coef: np.ndarray, method: TieMethod, cohort: Cohort) -> None:
        """Any other outcome, covariate, weight or stratum shows in the likelihood, and the order of rows does not."""
        result, n_fitted = self._result, self._result.setting.n_samples
        value = float(log_likelihood_at(coef, rows, method)) if cohort.n_rows == n_fitted else math.nan
        if not math.isclose(value, result.log_likelihood, rel_tol=1e-9, abs_tol=1e-5):
            raise ValueError(
                f"This holds only on the {n_fitted} rows that the model was fitted to, but these {cohort.n_rows} are "
                "other rows, or have other values. Pass the data of the fit. To judge the model on other data, use "
                "score, hazax.metrics, or the pure functions in hazax.cox."
            )

    def residuals(
        self, X: Any = None, time: Any = None, event: Any = None, *, kind: str = "martingale", **data: Any
    ) -> Any:
        """Residuals in the caller's row order. All are unweighted but dfbeta.

        Args:
            kind: "martingale" or "deviance", (n,); "score" or "dfbeta", (n, p); "schoenfeld" or "scaled_schoenfeld",
                (events, p). Rows dropped for a missing value get NaN, and rows of weight 0, or of
                another transition, get 0; neither is an event.
        """
        result, device = self._result, self._result.effective_device
        check_choice("kind", kind, RESIDUALS)
        with computing_on(device):
            cohort = self._judged_on(X, time, event, data, SHAPE_THE_LIKELIHOOD)
            rows, coef = self._scored(cohort) if kind in FROM_SCORES else (cohort.indexed(device), result.coef)
            method, inverse = self._tie_method(rows, cohort), None
            self._check_is_the_fit(rows, coef, method, cohort)
            if kind in ("dfbeta", "scaled_schoenfeld"):
                inverse = None if result.inference is None else result.inference.inverse
                inverse = inverse_at(coef, rows, method, np.float64(result.penalty)) if inverse is None else inverse
            values = in_index_order(residuals_at(coef, rows, method, inverse, kind), rows.risk)
            if kind.endswith("schoenfeld"):
                return Home.of(X).receive(namespace(values).compress(rows.risk.event, values, axis=1).T)
            return Home.of(X).receive(_in_callers_rows(values[..., : cohort.n_rows].copy().T, cohort))

    def event_times(self, X: Any = None, time: Any = None, event: Any = None, **data: Any) -> Any:
        """The time of each row of the Schoenfeld residuals."""
        with computing_on(self._result.effective_device):
            cohort = self._judged_on(X, time, event, data, SHAPE_THE_LIKELIHOOD)
            return Home.of(X).receive(cohort.values["time"][cohort.checker.events(cohort.values["event"])])

    def ph_test(self, X: Any = None, time: Any = None, event: Any = None, *, transform: str = "km", **data: Any) -> Any:
        """Test proportional hazards as R's `cox.zph` does, in sandwich form if the fit's covariance is robust.

        Args:
            transform: the function of time: "km", "rank", "identity" or "log".

        Returns:
            A pandas frame of chisq, df and p, with a row for each term and then GLOBAL.
        """
        result, inference, device = self._result, self._result.needed_inference, self._result.effective_device
        terms = result.recipe.coding.terms
        if not len(result.coef):
            raise ValueError("The model has no covariates, so there is nothing to test.")
        robust = inference.cov_type != "nonrobust"
        with computing_on(device):
            cohort = self._judged_on(
                X, time, event, data, [*SHAPE_THE_LIKELIHOOD, inference.unit_role if robust else None]
            )
            rows, n_rows = cohort.indexed(device), cohort.n_rows
            method, values = self._tie_method(rows, cohort), move_to(cohort.vector_device(device), cohort.values)
            self._check_is_the_fit(rows, result.coef, method, cohort)
            outcome = (values["time"], rows.risk.event[:n_rows], values.get("start"))
            trend = time_trend(transform, *outcome, rows.weights[:n_rows] > 0, rows.weights.dtype, cohort.checker)
            units = units_for(inference.unit_role, cohort, device) if robust else None
            score, variance = trend_score(
                result.coef, rows, method, np.float64(result.penalty), padded(trend, rows.risk.n_rows), units
            )
            tests = trend_tests(score, np.asarray(variance) * inference.small_sample_factor, list(terms.values()))
        return pd.DataFrame(tests._asdict(), index=[*terms, "GLOBAL"])
