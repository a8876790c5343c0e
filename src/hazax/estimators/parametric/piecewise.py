"""Regression with a baseline hazard that is constant between breakpoints."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from hazax.data.cohort import Cohort, count_events
from hazax.estimators.base import Fitted
from hazax.estimators.parametric import predictions
from hazax.estimators.parametric.family import SingleEventRegression, right_censored, weights_and_offset
from hazax.estimators.parametric.plan import ParametricResult, Plan
from hazax.models.data import Data
from hazax.models.distributions.piecewise import PiecewiseExponential
from hazax.risk.slots import same_time_range


@dataclasses.dataclass(eq=False, repr=False)
class PiecewiseExponentialRegression(SingleEventRegression):
    """Proportional hazards with a baseline that is constant on each (τⱼ, τⱼ₊₁]. `rates_` are its values at X = 0.

    Args:
        breakpoints: τ₁, τ₂, ..., increasing. With none, the model is exponential.
        cov_type, tol, max_iter, device: as for `CoxPH`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> print(hazax.PiecewiseExponentialRegression([2.5]).fit(X, time, event).rates_.round(3))
        [0.074 0.154]

    References:
        Friedman (1982), Annals of Statistics 10, 101–113.
    """

    breakpoints: Any = ()
    cov_type: str = "auto"
    tol: float = 1e-09
    max_iter: int = 200
    device: str = "auto"

    _direction = 1
    rates_ = Fitted[ParametricResult](lambda fit: fit.parameter("rates"))
    """The hazard of each piece at X = 0; with strata, a row for each."""
    hazard_ratios_ = Fitted[ParametricResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    predict_hazard_ratio = predictions.predict

    _title = "Piecewise exponential model: exp(coef) is a hazard ratio"

    def _outcome(self, cohort: Cohort) -> Data:
        outcome = right_censored(cohort)
        if cohort.values.time.dtype == np.float32:  # widened, 0.3 would lie well past a breakpoint of 0.3
            for point in np.ravel(self.breakpoints):
                outcome.time[np.asarray(cohort.values.time) == np.float32(point)] = point
        return outcome

    def _plan(self, cohort: Cohort) -> Plan:
        outcome = self._outcome(cohort)
        weights, offset = weights_and_offset(cohort)
        beta = np.zeros(len(cohort.names))
        count_events(outcome.event)
        checked = PiecewiseExponential(beta, self.breakpoints, np.ones(np.size(self.breakpoints) + 1))
        breakpoints = np.asarray(checked.breakpoints, float)
        edges, time, labels = [0, *breakpoints, np.inf], outcome.time, cohort.recipe.strata
        strata = np.zeros(cohort.n_rows, int) if labels is None else np.asarray(cohort.values.strata)
        spans, rates = [f"({low:g}, {high:g}]" for low, high in itertools.pairwise(edges)], []
        pieces = np.searchsorted(same_time_range(breakpoints, np.r_[0, breakpoints])[1], time)
        for piece, (span, (low, high)) in enumerate(zip(spans, itertools.pairwise(edges), strict=True)):
            lived = time.clip(low, high) - np.clip(0 if outcome.start is None else outcome.start, low, high)
            events = np.bincount(strata, weights * (outcome.event & (pieces == piece)))
            exposure = np.bincount(strata, weights * np.exp(offset) * lived)
            for empty in np.flatnonzero((events == 0) | (exposure == 0)):
                lacks = "events" if exposure[empty] else "time at risk"
                where = "" if labels is None else f" in stratum {labels.tolist()[empty]!r}"
                raise ValueError(
                    f"The interval {span} has no {lacks}{where}, so it has no rate. Remove one of the breakpoints."
                )
            rates.append(events.sum() / exposure.sum())
        names = [f"log(rate {span})" for span in spans]
        return Plan(PiecewiseExponential(beta, breakpoints, rates), (), outcome, [""], names)
