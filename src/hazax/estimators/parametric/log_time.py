"""The regressions that have an accelerated failure time in them."""

import dataclasses
from typing import Any

import numpy as np

from hazax._core.checks import check_choice
from hazax._core.roles import AnyArray, ArrayLike
from hazax.data.cohort import Cohort, count_events
from hazax.estimators.base import Fitted
from hazax.estimators.parametric import predictions
from hazax.estimators.parametric.family import (
    ParametricRegression,
    SingleEventRegression,
    interval_censored,
    typical_times,
    weights_and_offset,
)
from hazax.estimators.parametric.plan import ParametricResult, Plan
from hazax.models.data import Data
from hazax.models.distributions.aft import AFT, FAMILIES
from hazax.models.mixtures import MixtureCure


def _check_options(self: "AFTRegression | MixtureCureRegression") -> None:
    ParametricRegression._check_options(self)
    check_choice("family", self.family, FAMILIES)


def _outcome(self: ParametricRegression, cohort: Cohort) -> Data:
    return interval_censored(cohort)


def _start(family: str, cohort: Cohort, outcome: Data, rows: np.ndarray) -> AFT:
    """From the spread of these rows' log times, wide enough that no row is far out in a tail."""
    count_events(outcome.event)
    times = typical_times(outcome)
    weights, offset = weights_and_offset(cohort)
    logs = np.log(times, where=times > 0, out=np.zeros(len(times))) - offset
    rows = rows & (times > 0)
    centre = np.average(logs[rows], weights=weights[rows])
    spread = max(logs[rows].std(), (logs[times > 0].max() - centre) / 6) or 1.0
    beta = np.zeros(len(cohort.names))
    if family == "exponential":
        return AFT(beta, family, np.log(np.average(times * np.exp(-offset), weights=weights)))
    return AFT(beta, family, centre, spread, 0.5 if family == "gengamma" else 0.0)


def _sigma(fit: ParametricResult) -> Any:
    is_exponential = all(leaf.name != "sigma" for leaf in fit.layout.others)
    return np.float64(1) if is_exponential else fit.parameter("sigma")


def _baseline_names(family: str) -> list[str]:
    return ["(Intercept)", *{"exponential": [], "gengamma": ["log(sigma)", "q"]}.get(family, ["log(sigma)"])]


@dataclasses.dataclass(eq=False, repr=False)
class AFTRegression(SingleEventRegression):
    """log T = intercept + xβ + σε, as R's `survreg` has it. A positive coefficient lengthens life.

    `fit` also takes `upper=`: where event is 1 and upper exceeds time, the event lies in (time, upper]. A blank
    time beside an upper end is left censoring.

    Args:
        family: "weibull", "exponential", "lognormal", "loglogistic", or "gengamma" in Prentice's form, as flexsurv.
        cov_type, tol, max_iter, device: as for `CoxPH`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.coef_.round(3), model.sigma_.round(3))
        [-0.48] 0.555

    References:
        Kalbfleisch and Prentice (2002), The Statistical Analysis of Failure Time Data, chapter 3.
    """

    family: str = "weibull"
    cov_type: str = "auto"
    tol: float = 1e-9
    max_iter: int = 200
    device: str = "auto"

    _extra_arguments = ("upper",)
    _check_options = _check_options
    _outcome = _outcome

    intercept_ = Fitted[ParametricResult](lambda fit: fit.parameter("intercept"))
    """Of the log time."""
    sigma_ = Fitted[ParametricResult](_sigma)
    """The scale of the error in the log time; with strata, one for each."""
    q_ = Fitted[ParametricResult](lambda fit: fit.parameter("q"))
    """The shape of the generalised gamma. Other families have none."""

    _title = "Accelerated failure time model, {family}: exp(coef) is a time ratio"
    _direction = -1
    _ratio_name = "time ratio"

    def _plan(self, cohort: Cohort) -> Plan:
        outcome = self._outcome(cohort)
        template = _start(self.family, cohort, outcome, np.ones(cohort.n_rows, bool))
        return Plan(template, (), outcome, [""], _baseline_names(self.family))


@dataclasses.dataclass(eq=False, repr=False)
class MixtureCureRegression(SingleEventRegression):
    """A logistic model of being uncured, and an AFT model of the time for those who are, on the same covariates.

    `coef_`, `intercept_` and `sigma_` are the latter's, and so is an offset.

    Args:
        family, cov_type, tol, max_iter, device: as for `AFTRegression`.

    Example:
        >>> import hazax
        >>> X, time = [[0], [1]] * 4, [1, 2, 3, 3, 2, 30, 30, 30]
        >>> model = hazax.MixtureCureRegression().fit(X, time, [1, 1, 1, 1, 1, 0, 0, 0])
        >>> print(model.incidence_coef_.round(3))
        [-1.099]

    References:
        Farewell (1982), Biometrics 38, 1041–1046.
    """

    family: str = "weibull"
    cov_type: str = "auto"
    tol: float = 1e-9
    max_iter: int = 200
    device: str = "auto"

    _extra_arguments = ("upper",)
    _check_options = _check_options
    _outcome = _outcome

    intercept_ = Fitted[ParametricResult](lambda fit: fit.parameter("intercept"))
    """Of the log time."""
    sigma_ = Fitted[ParametricResult](_sigma)
    """The scale of the error in the log time; with strata, one for each."""
    q_ = Fitted[ParametricResult](lambda fit: fit.parameter("q"))
    """The shape of the generalised gamma. Other families have none."""
    incidence_coef_ = Fitted[ParametricResult](lambda fit: fit.parameter("incidence_beta"))
    """The coefficients of the log odds of being uncured."""
    incidence_intercept_ = Fitted[ParametricResult](lambda fit: fit.parameter("incidence_intercept"))
    """Their intercept."""

    _quantities = (*ParametricRegression._quantities, "cure_probability")
    _title = "Mixture cure model, {family}: exp(coef) is a time ratio, or for incidence an odds ratio"
    _ratio_name = "time ratio"

    def _plan(self, cohort: Cohort) -> Plan:
        outcome = self._outcome(cohort)
        latency = _start(self.family, cohort, outcome, outcome.event)
        share = min(1.2 * outcome.event.mean(), 0.9)
        template = MixtureCure(latency, latency.beta, np.log(share / (1 - share)))
        return Plan(
            template, (), outcome, ["", "incidence: "], [*_baseline_names(self.family), "incidence: (Intercept)"]
        )

    def predict_cure_probability(self, X: ArrayLike) -> AnyArray:
        """Predict the probability of never having the event.

        Args:
            X: (m, p) rows with the columns of the fit; after a formula, a frame.

        Returns:
            (m,) probabilities.

        Example:
            >>> import hazax
            >>> X, time = [[0], [1]] * 4, [1, 2, 3, 3, 2, 30, 30, 30]
            >>> model = hazax.MixtureCureRegression().fit(X, time, [1, 1, 1, 1, 1, 0, 0, 0])
            >>> print(model.predict_cure_probability([[0], [1]]).round(3))
            [0.25 0.5 ]
        """
        return predictions.predicted(self._result, X, lambda model, etas: model.cure_probability(etas))
