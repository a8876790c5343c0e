"""What the parametric regressions share: their fit, their inference and their score."""

from typing import Any

import numpy as np
import pandas as pd

from hazax.arrays import AnyArray, on_host, padded
from hazax.checks import check_choice
from hazax.data.cohort import Cohort, centre_in_place
from hazax.data.subjects import Subjects
from hazax.estimators.base import Fitted
from hazax.estimators.cov_type import COV_TYPES, CovarianceChoice, check_cluster, choose_covariance
from hazax.estimators.parametric_fitting import ParametricResult, Plan, fit_parametric, padded_data, parameters_of
from hazax.estimators.parametric_predictions import ParametricPredictions
from hazax.estimators.result import Setting
from hazax.estimators.summary import Summary, heading_of, summary_of
from hazax.models.data import lower_ends
from hazax.models.likelihood import Likelihood, mean_log_likelihood


def right_censored(cohort: Cohort) -> dict[str, np.ndarray]:
    values, checker = on_host({role: cohort.values.get(role) for role in ("time", "event", "start")}), cohort.checker
    if "upper" in cohort.values:
        values["time"] = lower_ends(values["time"], values["start"], np.asarray(cohort.values["upper"]), checker)
    checker.times(values["time"], None if "upper" in cohort.values else values["start"])
    times = {role: values[role].astype(np.float64) for role in ("time", "start") if values[role] is not None}
    return times | {"event": checker.events(values["event"])}


class ParametricRegression(ParametricPredictions):
    """A subclass says which rows it reads in `_outcome`, and which model it fits to them in `_plan`."""

    cov_type: str

    model_ = Fitted()
    """The fitted `hazax.models` pytree, ready to sample from. With strata, a dictionary of one for each."""
    strata_ = Fitted()
    """The strata, in the order of the baseline parameters; `None` without any."""
    aic_ = Fitted()
    """Akaike's criterion."""
    bic_ = Fitted()
    """Schwarz's criterion, by the number of events."""
    bse_ = Fitted("inference", at="coef_at")
    """The standard errors of `coef_`."""
    zvalues_ = Fitted("inference", at="coef_at")
    """Each coefficient over its standard error."""
    pvalues_ = Fitted("inference", at="coef_at")
    """Two-sided, for each coefficient."""
    conf_int_ = Fitted("inference", at="coef_at")
    """The 95% limits of each coefficient."""
    param_names_ = Fitted()
    """A name for each of `params_`."""
    params_ = Fitted("inference", "coef")
    """All the parameters, with the positive ones as logarithms."""
    params_bse_ = Fitted("inference", "bse")
    """Their standard errors."""
    covariance_ = Fitted("inference")
    """Of the estimates, of the kind that `cov_type_` names."""
    cov_type_ = Fitted("inference")
    """The kind of covariance that was used."""
    wald_test_ = Fitted("inference")
    """Of all the coefficients; `None` if their covariance is rank-deficient."""
    likelihood_ratio_test_ = Fitted("inference")
    """Against the model without covariates. It is model-based."""

    @property
    def _title(self) -> str:
        raise NotImplementedError

    def _outcome(self, cohort: Cohort) -> dict[str, np.ndarray]:
        return right_censored(cohort)

    def _plan(self, cohort: Cohort) -> Plan:
        raise NotImplementedError

    def _choice(self, cohort: Cohort, n_parameters: int) -> CovarianceChoice:
        return choose_covariance(self.cov_type, cohort, n_parameters)

    def _check_options(self) -> None:
        check_choice("cov_type", self.cov_type, COV_TYPES)
        super()._check_options()

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> ParametricResult:
        check_cluster(self.cov_type, cohort)
        plan = self._plan(cohort)
        choice = self._choice(cohort, len(parameters_of(plan, cohort)[1]))
        return fit_parametric(plan, cohort, choice, setting, init, self.tol, self.max_iter)

    def _fitted_strata(self, cohort: Cohort) -> np.ndarray | None:
        """Each row's stratum as the fit numbered it, with padding."""
        known = self._result.recipe.strata
        if known is None or "strata" not in cohort.values:
            return None if known is None else np.zeros(cohort.size, np.int32)
        codes = known.get_indexer(cohort.levels["strata"]).astype(np.int32)
        for label in cohort.levels["strata"][codes < 0]:
            raise ValueError(f"strata must be among the levels of the fit, but has {label!r}. Drop its rows.")
        return padded(codes[np.asarray(cohort.values["strata"])], cohort.size)

    def _cohort_risk(self, cohort: Cohort) -> tuple[AnyArray, AnyArray, Any]:
        columns, offset, weights, risk = cohort.assembled(self._result.effective_device)
        strata = self._fitted_strata(cohort) if self._risk_needs_baseline else None
        return self._answered(Subjects(columns, offset, strata), self._risk), weights, risk

    def _mean_log_likelihood(self, cohort: Cohort) -> float:
        result = self._result
        columns, data = padded_data(cohort, self._outcome(cohort), result.effective_device)
        columns, strata = centre_in_place(result.centre, columns), self._fitted_strata(cohort)
        likelihood = Likelihood(result.layout, result.template, columns, result.centre, None, data, strata)
        return float(mean_log_likelihood(likelihood, result.centred_fit[0]))

    def term_tests(self) -> pd.DataFrame:
        """A joint Wald test of each term, over all the coefficients that it has."""
        result = self._result
        firsts = len(result.coef_names) * np.arange(len(result.layout.coefficients))
        terms = {
            term: [int(first + j) for first in firsts for j in at] for term, at in result.recipe.coding.terms.items()
        }
        return result.inference.term_tests(terms)

    def summary(self, level: float = 0.95) -> Summary:
        """All the parameters, the tests and the fit. Its `table` is a pandas frame."""
        return summary_of(self._result, heading_of(self._title, self._result), self._result.param_names, level)
