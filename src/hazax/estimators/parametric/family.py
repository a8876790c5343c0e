"""What the parametric regressions share: their fit, their inference and their score."""

import abc
import dataclasses
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from hazax._core.arrays import on_host, padded
from hazax._core.checks import check_choice
from hazax.data.assembly import assembled, centre_in_place, padded_rows
from hazax.data.cohort import Cohort
from hazax.data.subjects import Subjects
from hazax.errors import Status
from hazax.estimators import curve_functions, populations
from hazax.estimators.base import Fitted
from hazax.estimators.cov_type import COV_TYPES, CovarianceChoice, check_cluster, choose_covariance
from hazax.estimators.effects import effect
from hazax.estimators.parametric import predictions
from hazax.estimators.parametric.estimates import predictor_of
from hazax.estimators.parametric.plan import ParametricResult, Plan, fit_parametric, padded_data
from hazax.estimators.parametric.residuals import residuals
from hazax.estimators.regression import Regression
from hazax.estimators.result import Setting
from hazax.estimators.summary import Summary, heading_of, summary_of
from hazax.models.data import Data, check_upper, lower_ends
from hazax.models.estimation.objective import Likelihood, mean_log_likelihood
from hazax.risk.pairs import concordance


def right_censored(cohort: Cohort) -> Data:
    """The outcome on the host, with its times in float64."""
    values, checker = cohort.values, cohort.checker
    time, event, start, upper = on_host((values.time, values.event, values.start, values.upper))
    if upper is not None:
        time = lower_ends(time, start, upper, checker)
    checker.times(time, start if upper is None else None)
    return Data(
        None, time.astype(np.float64), checker.events(event), None if start is None else start.astype(np.float64)
    )


def interval_censored(cohort: Cohort, in_logs: bool = True) -> Data:
    """`right_censored`, with `upper`. A model `in_logs` of time has no event at time 0."""
    outcome = right_censored(cohort)
    latest = outcome.time
    if cohort.values.upper is not None:
        latest = check_upper(np.asarray(cohort.values.upper, np.float64), outcome.time, outcome.event, cohort.checker)
        outcome = dataclasses.replace(outcome, upper=latest)
    if in_logs:
        rule = "must be positive for an event, as its logarithm is modelled"
        remedy = "If it is only known to be early, make it left-censored: time 0, with a small `upper`."
        cohort.checker.require(~outcome.event | (latest > 0), latest, "time", rule, remedy, Status.BAD_TIME)
    return outcome


def typical_times(outcome: Data) -> np.ndarray:
    """Each row's time, or the middle of its interval."""
    return outcome.time if outcome.upper is None else (outcome.time + outcome.upper) / 2


def weights_and_offset(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    weights, offset = on_host((cohort.values.sample_weight, cohort.values.offset))
    offset = np.zeros(cohort.n_rows) if offset is None else offset
    cohort.checker.finite("offset", offset)
    return np.ones(cohort.n_rows) if weights is None else weights, offset


class ParametricRegression(Regression):
    """A subclass says which rows it reads in `_outcome`, and which model it fits to them in `_plan`."""

    cov_type: str
    _result: ParametricResult
    _pure_function = "hazax.models.fit"
    _title: ClassVar[str]
    """Of the summary. It may name options in braces."""
    _direction: ClassVar[int] = 0
    """1 if the linear predictor raises the risk, −1 if it lowers it, and 0 if no one predictor orders the rows."""

    model_ = Fitted[ParametricResult](lambda fit: fit.model)
    """The fitted `hazax.models` pytree, ready to sample from. With strata, a dictionary of one for each."""
    strata_ = Fitted[ParametricResult](lambda fit: fit.strata)
    """The strata, in the order of the baseline parameters; `None` without any."""
    aic_ = Fitted[ParametricResult](lambda fit: fit.aic)
    """Akaike's criterion."""
    bic_ = Fitted[ParametricResult](lambda fit: fit.bic)
    """Schwarz's criterion, by the number of events."""
    bse_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.bse[fit.coef_at])
    """The standard errors of `coef_`."""
    zvalues_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.zvalues[fit.coef_at])
    """Each coefficient over its standard error."""
    pvalues_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.pvalues[fit.coef_at])
    """Two-sided, for each coefficient."""
    conf_int_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.conf_int[fit.coef_at])
    """The 95% limits of each coefficient."""
    param_names_ = Fitted[ParametricResult](lambda fit: fit.param_names)
    """A name for each of `params_`."""
    n_coefficients_ = Fitted[ParametricResult](lambda fit: fit.layout.n_coefficients)
    """How many of `params_`, from the first, are coefficients of the columns."""
    params_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.coef)
    """All the parameters, with the positive ones as logarithms."""
    params_bse_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.bse)
    """Their standard errors."""
    covariance_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.covariance)
    """Of the estimates, of the kind that `cov_type_` names."""
    cov_type_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.cov_type)
    """The kind of covariance that was used."""
    wald_test_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.wald_test)
    """Of all the coefficients; `None` if their covariance is rank-deficient."""
    likelihood_ratio_test_ = Fitted[ParametricResult](lambda fit: fit.needed_inference.likelihood_ratio_test)
    """Against the model without covariates. It is model-based."""

    def _outcome(self, cohort: Cohort) -> Data:
        return right_censored(cohort)

    @abc.abstractmethod
    def _plan(self, cohort: Cohort) -> Plan:
        """The model to fit, at its starting values."""

    def _choice(self, cohort: Cohort, n_parameters: int) -> CovarianceChoice:
        return choose_covariance(self.cov_type, cohort, n_parameters)

    def _check_options(self) -> None:
        check_choice("cov_type", self.cov_type, COV_TYPES)
        super()._check_options()

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> ParametricResult:
        check_cluster(self.cov_type, cohort)
        return fit_parametric(
            self._plan(cohort), cohort, partial(self._choice, cohort), setting, init, self.tol, self.max_iter
        )

    def _fitted_strata(self, cohort: Cohort) -> np.ndarray | None:
        """Each row's stratum as the fit numbered it, with padding."""
        known = self._result.recipe.strata
        if known is None or cohort.values.strata is None:
            return None if known is None else np.zeros(cohort.size, np.int32)
        codes = known.get_indexer(cohort.levels.strata).astype(np.int32)
        for label in cohort.levels.strata[codes < 0]:
            raise ValueError(f"strata must be among the levels of the fit, but has {label!r}. Drop its rows.")
        return padded(codes[np.asarray(cohort.values.strata)], cohort.size)

    def _score(self, cohort: Cohort) -> float:
        if cohort.values.upper is not None:
            return self._mean_log_likelihood(cohort)
        device = self._result.effective_device
        rows, strata = assembled(cohort, device), None if self._direction else self._fitted_strata(cohort)
        scores = predictions.risk_scores(self._result, Subjects(rows.columns, rows.offset, strata), self._direction)
        return float(
            concordance(scores, rows.weights, rows.risk, padded_rows(cohort, cohort.values.subject_id, device))
        )

    def _likelihood(self, cohort: Cohort, device: str) -> Likelihood:
        result = self._result
        columns, data = padded_data(cohort, self._outcome(cohort), device)
        columns, strata = centre_in_place(result.centre, columns), self._fitted_strata(cohort)
        return Likelihood(result.layout, result.template, columns, result.centre, None, data, strata)

    def _mean_log_likelihood(self, cohort: Cohort) -> float:
        likelihood = self._likelihood(cohort, self._result.effective_device)
        return float(mean_log_likelihood(likelihood, self._result.centred_fit[0]))

    estimate = populations.estimate
    _quantities: ClassVar[tuple[str, ...]] = ("survival", "cumulative_hazard", "hazard", "restricted_mean", "quantile")

    def _predictor(self, cohort: Cohort, question: populations.Question) -> populations.Predictor:
        likelihood = self._likelihood(cohort, "cpu")
        return predictor_of(self._result, likelihood, cohort, question.quantity, question.at, np.ones((1, 1)))

    def term_tests(self) -> pd.DataFrame:
        """Test each term by a joint Wald test, over all the coefficients that it has.

        Returns:
            A pandas frame of chisq, df and p, with a row for each term.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> model = hazax.AFTRegression().fit(X, time, event)
            >>> print(model.term_tests().round(3))
                chisq  df      p
            x0  1.759   1  0.185
        """
        result = self._result
        firsts = len(result.coef_names) * np.arange(len(result.layout.coefficients))
        terms = {
            term: [int(first + j) for first in firsts for j in at] for term, at in result.recipe.coding.terms.items()
        }
        return result.needed_inference.term_tests(terms)

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise all the parameters, the tests and the fit, for a terminal or a notebook.

        Args:
            level: the coverage of the limits.

        Returns:
            A `Summary`, whose `table` is a pandas frame.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> model = hazax.AFTRegression().fit(X, time, event)
            >>> print(model.summary().table.index.tolist())
            ['x0', '(Intercept)', 'log(sigma)']
        """
        heading = heading_of(self._title.format(**self.get_params()), self._result)
        return summary_of(self._result, heading, self._result.param_names, level)


class SingleEventRegression(ParametricRegression):
    """The models in which every subject has the same start, and at most one event."""

    predict = predictions.predict
    predict_risk_score = predictions.predict_risk_score
    predict_survival = predictions.predict_survival
    predict_survival_interval = predictions.predict_survival_interval
    predict_cumulative_hazard = predictions.predict_cumulative_hazard
    predict_survival_function = curve_functions.predict_survival_function
    predict_cumulative_hazard_function = curve_functions.predict_cumulative_hazard_function
    unique_times_ = Fitted[ParametricResult](predictions.default_times)
    """The times of a curve for which none are given."""
    predict_hazard = predictions.predict_hazard
    predict_quantile = predictions.predict_quantile
    predict_restricted_mean = predictions.predict_restricted_mean
    residuals = residuals
    effect = effect
