"""Parametric regression of the time to one event."""

import itertools
from typing import Any

import numpy as np

from hazax.arrays import AnyArray
from hazax.checks import check_choice
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.estimators.base import Fitted
from hazax.estimators.fitting import count_events
from hazax.estimators.parametric_base import ParametricRegression, right_censored
from hazax.estimators.parametric_fitting import Plan
from hazax.models.base import Model
from hazax.models.data import check_upper
from hazax.models.hazards import AFT, FAMILIES, PiecewiseExponential
from hazax.models.mixtures import MixtureCure
from hazax.risk.slots import same_time_range


def _weights_and_offset(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    weights, offset = (np.asarray(cohort.values.get(*default)) for default in [("sample_weight", 1.0), ("offset", 0.0)])
    cohort.checker.finite("offset", offset)
    return np.broadcast_to(weights, cohort.n_rows), np.broadcast_to(offset, cohort.n_rows)


class _LogTime(ParametricRegression):
    """The models with an accelerated failure time in them."""

    family: str
    _extra_arguments = ("upper",)
    intercept_ = Fitted(parameter="intercept")
    """Of the log time."""
    sigma_ = Fitted(parameter="sigma")
    """The scale of the error in the log time; with strata, one for each."""

    def __init__(
        self,
        family: str = "weibull",
        cov_type: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 200,
        device: str = "auto",
    ):
        self._keep(locals())

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("family", self.family, FAMILIES)

    def _outcome(self, cohort: Cohort) -> dict[str, np.ndarray]:
        outcome = right_censored(cohort)
        if "upper" in cohort.values:
            upper = np.asarray(cohort.values["upper"], np.float64)
            outcome["upper"] = check_upper(upper, outcome["time"], outcome["event"], cohort.checker)
        latest = outcome.get("upper", outcome["time"])
        rule = "must be positive for an event, as its logarithm is modelled"
        remedy = "If it is only known to be early, make it left-censored: time 0, with a small `upper`."
        cohort.checker.require(~outcome["event"] | (latest > 0), latest, "time", rule, remedy, Status.BAD_TIME)
        return outcome

    def _start(self, cohort: Cohort, outcome: dict[str, np.ndarray], rows: np.ndarray) -> AFT:
        """From the spread of these rows' log times, wide enough that no row is far out in a tail."""
        count_events(outcome["event"])
        times = (outcome["time"] + outcome.get("upper", outcome["time"])) / 2
        weights, offset = _weights_and_offset(cohort)
        logs = np.log(times, where=times > 0, out=np.zeros(len(times))) - offset
        centre = np.average(logs[rows & (times > 0)], weights=weights[rows & (times > 0)])
        spread = max(logs[rows & (times > 0)].std(), (logs[times > 0].max() - centre) / 6) or 1.0
        return AFT(np.zeros(len(cohort.recipe.coding.names)), self.family, centre, spread)

    def _score(self, cohort: Cohort) -> float:
        return self._mean_log_likelihood(cohort) if "upper" in cohort.values else super()._score(cohort)


class AFTRegression(_LogTime):
    """log T = intercept + xβ + σε, as R's `survreg` has it. A positive coefficient lengthens life.

    `fit` also takes `upper=`: where event is 1 and upper exceeds time, the event lies in (time, upper]. A blank
    time beside an upper end is left censoring.

    Args:
        family: "weibull", "lognormal" or "loglogistic".
        cov_type, tol, max_iter, device: as for `CoxPH`.
    """

    _risk_needs_baseline = False

    @property
    def _title(self) -> str:
        return f"Accelerated failure time model, {self.family}: exp(coef) is a time ratio"

    def _plan(self, cohort: Cohort) -> Plan:
        outcome = self._outcome(cohort)
        return Plan(
            self._start(cohort, outcome, np.ones(cohort.n_rows, bool)), (), outcome, [""], ["(Intercept)", "log(sigma)"]
        )

    def _risk(self, model: Model, etas: AnyArray) -> AnyArray:
        return -etas[:, 0] - self._result.coef @ self._result.centre


class MixtureCureRegression(_LogTime):
    """A logistic model of being uncured, and an AFT model of the time for those who are, on the same covariates.

    `coef_`, `intercept_` and `sigma_` are the latter's, and so is an offset. The arguments are `AFTRegression`'s.
    """

    incidence_coef_ = Fitted(parameter="incidence_beta")
    """The coefficients of the log odds of being uncured."""
    incidence_intercept_ = Fitted(parameter="incidence_intercept")
    """Their intercept."""

    @property
    def _title(self) -> str:
        return f"Mixture cure model, {self.family}: exp(coef) is a time ratio, or for incidence an odds ratio"

    def _plan(self, cohort: Cohort) -> Plan:
        outcome = self._outcome(cohort)
        latency, share = self._start(cohort, outcome, outcome["event"]), min(1.2 * outcome["event"].mean(), 0.9)
        names = ["(Intercept)", "log(sigma)", "incidence: (Intercept)"]
        return Plan(
            MixtureCure(latency, latency.beta, np.log(share / (1 - share))), (), outcome, ["", "incidence: "], names
        )

    def predict_cure_probability(self, X: Any) -> Any:
        """For each row, the probability of never having the event."""
        return self._predict(X, lambda model, etas: model.cure_probability(etas))


class PiecewiseExponentialRegression(ParametricRegression):
    """Proportional hazards with a baseline that is constant on each (τⱼ, τⱼ₊₁]. `rates_` are its values at X = 0.

    Args:
        breakpoints: τ₁, τ₂, ..., increasing. With none, the model is exponential.
        cov_type, tol, max_iter, device: as for `CoxPH`.
    """

    breakpoints: Any
    _risk_needs_baseline = False
    rates_ = Fitted(parameter="rates")
    """The hazard of each piece at X = 0; with strata, a row for each."""
    hazard_ratios_ = Fitted()
    """exp(`coef_`). Reading it raises if one is outside float64."""
    predict_hazard_ratio = ParametricRegression.predict

    def __init__(
        self,
        breakpoints: Any = (),
        cov_type: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 200,
        device: str = "auto",
    ):
        self._keep(locals())

    @property
    def _title(self) -> str:
        return "Piecewise exponential model: exp(coef) is a hazard ratio"

    def _outcome(self, cohort: Cohort) -> dict[str, np.ndarray]:
        outcome = right_censored(cohort)
        if cohort.values["time"].dtype == np.float32:  # widened, 0.3 would lie well past a breakpoint of 0.3
            for point in np.ravel(self.breakpoints):
                outcome["time"][np.asarray(cohort.values["time"]) == np.float32(point)] = point
        return outcome

    def _plan(self, cohort: Cohort) -> Plan:
        outcome = self._outcome(cohort)
        weights, offset = _weights_and_offset(cohort)
        beta = np.zeros(len(cohort.recipe.coding.names))
        count_events(outcome["event"])
        breakpoints = np.asarray(
            PiecewiseExponential(beta, self.breakpoints, np.ones(np.size(self.breakpoints) + 1)).breakpoints, float
        )
        edges, time, labels = [0, *breakpoints, np.inf], outcome["time"], cohort.recipe.strata
        strata = np.asarray(cohort.values.get("strata", np.zeros(cohort.n_rows, int)))
        spans, rates = [f"({low:g}, {high:g}]" for low, high in itertools.pairwise(edges)], []
        pieces = np.searchsorted(same_time_range(breakpoints, np.r_[0, breakpoints])[1], time)
        for piece, (span, (low, high)) in enumerate(zip(spans, itertools.pairwise(edges), strict=True)):
            lived = time.clip(low, high) - np.clip(outcome.get("start", 0), low, high)
            events = np.bincount(strata, weights * (outcome["event"] & (pieces == piece)))
            exposure = np.bincount(strata, weights * np.exp(offset) * lived)
            for empty in np.flatnonzero((events == 0) | (exposure == 0)):
                lacks = "events" if exposure[empty] else "time at risk"
                where = "" if labels is None else f" in stratum {labels.tolist()[empty]!r}"
                raise ValueError(
                    f"The interval {span} has no {lacks}{where}, so it has no rate. Remove one of the breakpoints."
                )
            rates.append(events.sum() / exposure.sum())
        return Plan(
            PiecewiseExponential(beta, breakpoints, rates), (), outcome, [""], [f"log(rate {span})" for span in spans]
        )

    def _risk(self, model: Model, etas: AnyArray) -> AnyArray:
        return etas[:, 0] + self._result.coef @ self._result.centre
