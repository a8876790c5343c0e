"""What the parametric regressions share: their fit, their inference and their predictions."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hazax.arrays import AnyArray, namespace, on_host
from hazax.checks import check_choice
from hazax.data.cohort import Cohort, about
from hazax.data.columns import number_or_vector
from hazax.estimators.base import Fitted
from hazax.estimators.cov_type import COV_TYPES, CovarianceChoice, check_cluster, choose_covariance
from hazax.estimators.parametric_fitting import ParametricResult, Plan, fit_parametric, padded_data
from hazax.estimators.regression import Regression
from hazax.estimators.result import Setting, checked_exp
from hazax.estimators.summary import Summary, heading_of, summary_of
from hazax.inference import normal_quantile
from hazax.inputs import checked_times
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Home, take_in
from hazax.models.base import Model
from hazax.models.prediction import survival_limits

_DEFAULT_TIMES = 101


def right_censored(cohort: Cohort) -> dict[str, np.ndarray]:
    values, checker = on_host({role: cohort.values.get(role) for role in ("time", "event", "start")}), cohort.checker
    checker.times(values["time"], values["start"])
    times = {role: values[role].astype(np.float64) for role in ("time", "start") if values[role] is not None}
    return times | {"event": checker.events(values["event"])}


class ParametricRegression(Regression):
    """A subclass says which rows it reads in `_outcome`, and which model it fits to them in `_plan`."""

    cov_type: str

    model_ = Fitted()
    """The fitted `hazax.models` pytree, ready to sample from."""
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
        if cohort.recipe.strata is not None:
            raise ValueError(f"{type(self).__name__} has one baseline. Make strata a covariate, or fit each apart.")
        check_cluster(self.cov_type, cohort)
        plan, init = self._plan(cohort), None if init is None else np.asarray(take_in(init))
        choice = self._choice(cohort, len(plan.prefixes) * len(cohort.recipe.coding.names) + len(plan.other_names))
        return fit_parametric(plan, cohort, choice, setting, init, self.tol, self.max_iter)

    def _in_predictors(self, columns: AnyArray, offset: AnyArray | None) -> tuple[Any, AnyArray]:
        """The fitted model as one of the rows' linear predictors, and those as its X."""
        result = self._result
        etas, others = result.layout.split(result.centred_fit[0], about(result.centre, columns), offset)
        return result.layout.of_predictors(result.template, others), etas.T

    def _predict(self, X: Any, offset: Any, answer: Callable[[Any, AnyArray], Any], required: bool = True) -> Any:
        with computing_on(self._result.effective_device):
            subjects = self._subjects(X, required=required, offset=offset)
            return Home.of(X).receive(answer(*self._in_predictors(subjects.columns, subjects.offset)))

    def _times(self, times: Any) -> AnyArray:
        grid = np.linspace(0, self._result.horizon, _DEFAULT_TIMES)
        return checked_times(grid if times is None else number_or_vector("times", times))

    def _curves(self, curve: Callable[[Any], Callable[..., Any]], X: Any, times: Any, offset: Any) -> tuple[Any, Any]:
        with computing_on(self._result.effective_device):
            times = self._times(times)
            return self._predict(X, offset, lambda model, etas: curve(model)(times, etas)), Home.of(X).receive(times)

    def predict_survival(self, X: Any, times: Any = None, *, offset: Any = None) -> tuple[Any, Any]:
        """(survival[rows, times], times). `times` defaults to an even grid over the follow-up."""
        return self._curves(lambda model: model.survival, X, times, offset)

    def predict_cumulative_hazard(self, X: Any, times: Any = None, *, offset: Any = None) -> tuple[Any, Any]:
        """(cumulative hazard[rows, times], times)."""
        return self._curves(lambda model: model.cumulative_hazard, X, times, offset)

    def predict_hazard(self, X: Any, times: Any = None, *, offset: Any = None) -> tuple[Any, Any]:
        """(hazard[rows, times], times)."""
        return self._curves(lambda model: model.hazard, X, times, offset)

    def predict_survival_interval(
        self, X: Any, times: Any = None, level: float = 0.95, *, offset: Any = None
    ) -> tuple[Any, Any, Any]:
        """(lower, upper, times): pointwise limits by the delta method, symmetric in the log cumulative hazard."""
        result = self._result
        with computing_on(result.effective_device):
            times, subjects = self.predict_survival(X, times, offset=offset)[1], self._subjects(X, offset=offset)
            rows, template = (about(result.centre, subjects.columns), subjects.offset), result.template.specialised()
            grid = take_in(times).astype(np.float64)
            limits = survival_limits(result.layout, template, result.centred_fit, rows, grid, normal_quantile(level))
            return *map(Home.of(X).receive, limits), times

    def predict_quantile(self, X: Any, q: Any = 0.5, *, offset: Any = None) -> Any:
        """The time by which a share `q` has failed; NaN if there is none. Several `q` give columns."""
        return self._predict(X, offset, lambda model, etas: model.quantile(number_or_vector("q", q), etas))

    def predict_restricted_mean(self, X: Any, horizon: Any, *, offset: Any = None) -> Any:
        """The expected time without an event, from 0 up to `horizon`."""
        return self._predict(
            X, offset, lambda model, etas: model.restricted_mean(number_or_vector("horizon", horizon), etas)
        )

    def _risk(self, model: Model, etas: AnyArray) -> AnyArray:
        """Where no single predictor orders the rows: the log cumulative hazard halfway through the follow-up."""
        return namespace(etas).log(model.cumulative_hazard(self._result.horizon / 2, etas)[:, 0])

    def _cohort_risk(self, cohort: Cohort) -> tuple[AnyArray, AnyArray, Any]:
        columns, offset, weights, risk = cohort.assembled(self._result.effective_device)
        return self._risk(*self._in_predictors(columns, offset)), weights, risk

    def predict_risk_score(self, X: Any, *, offset: Any = None) -> Any:
        """Higher means an earlier event."""
        return self._predict(X, offset, self._risk, required=False)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """exp of the risk score."""
        remedy = "Use predict_risk_score, which is its logarithm."
        return self._predict(X, offset, lambda *rows: checked_exp(self._risk(*rows), "row", remedy), required=False)

    def _mean_log_likelihood(self, cohort: Cohort) -> float:
        columns, data = padded_data(cohort, self._outcome(cohort), self._result.effective_device)
        model, etas = self._in_predictors(columns, data.offset)
        return float(model.log_likelihood(dataclasses.replace(data, X=etas, offset=None)).sum() / data.weights.sum())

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
