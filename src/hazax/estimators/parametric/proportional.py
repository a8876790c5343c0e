"""Proportional hazards on a parametric baseline."""

import dataclasses

import numpy as np

from hazax._core.checks import check_choice, check_count
from hazax.data.cohort import Cohort, count_events
from hazax.estimators.base import Fitted
from hazax.estimators.parametric import predictions
from hazax.estimators.parametric.family import (
    SingleEventRegression,
    interval_censored,
    typical_times,
    weights_and_offset,
)
from hazax.estimators.parametric.plan import ParametricResult, Plan
from hazax.models.data import Data
from hazax.models.distributions.proportional import Gompertz, ProportionalHazards
from hazax.models.distributions.spline import RoystonParmar


def _log_knots(outcome: Data, weights: np.ndarray, n_inner: int) -> np.ndarray:
    """Whole weights may count identical rows, so they give the quantiles that those would."""
    logs = np.log(typical_times(outcome)[outcome.event])
    counts, order = np.ones(len(logs)) if (weights % 1).any() else weights[outcome.event], np.argsort(logs)
    ends = counts[order].cumsum()
    positions = np.linspace(0, ends[-1] - 1, n_inner + 2)
    below, above = (logs[order][np.searchsorted(ends, rounded(positions), "right")] for rounded in (np.floor, np.ceil))
    knots = below + (above - below) * (positions % 1)
    if not (np.diff(knots) > 0).all():
        raise ValueError(
            f"The event times are too tied for n_knots={n_inner}: their quantiles repeat, at "
            f"{np.exp(knots).round(6).tolist()}. Lower n_knots, or use another family."
        )
    return knots


def _knots(fit: ParametricResult) -> np.ndarray:
    if not isinstance(fit.template, RoystonParmar):
        raise AttributeError("Only the spline family has knots.")
    return np.exp(fit.template.log_knots)


@dataclasses.dataclass(eq=False, repr=False)
class ParametricPH(SingleEventRegression):
    """The hazard is h₀(t) · exp(xβ), for a parametric baseline h₀ that can be extrapolated. Each stratum has its own.

    `fit` also takes `upper=`, as `AFTRegression` does. `params_` has the baseline's parameters, as flexsurv has them.

    Args:
        family: "weibull", "exponential", "gompertz", or "spline" for Royston and Parmar's natural spline of log Λ on
            log t. A spline whose hazard would go negative is an error.
        n_knots: the spline's inner knots, which lie at quantiles of the log event times.
        cov_type, tol, max_iter, device: as for `CoxPH`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> print(hazax.ParametricPH("gompertz").fit(X, time, event).param_names_)
        ['x0', 'log(rate)', 'shape']

    References:
        Royston and Parmar (2002), Statistics in Medicine 21, 2175–2197. Jackson (2016), Journal of Statistical
        Software 70(8).
    """

    family: str = "weibull"
    n_knots: int = 2
    cov_type: str = "auto"
    tol: float = 1e-9
    max_iter: int = 200
    device: str = "auto"

    _extra_arguments = ("upper",)
    _title = "Proportional hazards model, {family} baseline: exp(coef) is a hazard ratio"
    _direction = 1

    hazard_ratios_ = Fitted[ParametricResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    knots_ = Fitted[ParametricResult](_knots)
    """The times of a spline's knots, with the first and the last."""
    predict_hazard_ratio = predictions.predict

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("family", self.family, ("weibull", "exponential", "gompertz", "spline"))
        check_count("n_knots", self.n_knots, 0)

    def _outcome(self, cohort: Cohort) -> Data:
        return interval_censored(cohort, in_logs=self.family in ("weibull", "spline"))

    def _plan(self, cohort: Cohort) -> Plan:
        """Every family starts from the exponential fit."""
        outcome, (weights, offset), beta = (
            self._outcome(cohort),
            weights_and_offset(cohort),
            np.zeros(len(cohort.names)),
        )
        count_events(outcome.event)
        lived = typical_times(outcome) - (0 if outcome.start is None else outcome.start)
        if not lived.any():
            raise ValueError("Every time is 0, so no rate can be estimated. Check the times.")
        rate = weights @ outcome.event / (weights @ (np.exp(offset) * lived))
        if self.family == "exponential":
            return Plan(ProportionalHazards(beta, rate), ("shape",), outcome, [""], ["log(rate)"])
        if self.family == "weibull":
            return Plan(ProportionalHazards(beta, rate), (), outcome, [""], ["log(rate)", "log(shape)"])
        if self.family == "gompertz":
            return Plan(Gompertz(beta, rate), (), outcome, [""], ["log(rate)", "shape"])
        template = RoystonParmar(
            beta, _log_knots(outcome, weights, self.n_knots), np.eye(self.n_knots + 1)[0], np.log(rate)
        )
        return Plan(template, (), outcome, [""], [*(f"gamma{j + 1}" for j in range(self.n_knots + 1)), "gamma0"])
