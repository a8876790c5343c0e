"""Carry a prediction's slopes back through a Cox fit to the case weights, on the host.

A prediction reads the baseline's jumps and the coefficients. The jumps depend on the weights and on eta, and the
coefficients move by A⁻¹ Xᵀ times the change in the residuals. Autodiff supplies both steps.
"""

from typing import NamedTuple

import jax
import numpy as np

from hazax._core.compiling import row_kernel
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, Static
from hazax.cox.baseline_hazard import hazard_of, log_jumps
from hazax.cox.design import CoxData
from hazax.cox.diagnostics.sandwich import inverse_at
from hazax.cox.extensions.subdistribution import Observation, reweighted
from hazax.cox.likelihood import PartialLikelihood, Terms
from hazax.risk.index import RiskSets
from hazax.risk.sums import is_moderate


class _Rows(NamedTuple):
    weights: AnyArray
    eta: AnyArray
    risk: RiskSets
    observation: Observation | None
    """For Fine and Gray's risk sets, which depend on the weights."""

    def terms(self, weights: AnyArray, efron: bool) -> Terms:
        risk = self.risk if self.observation is None else reweighted(self.risk, self.observation, weights)
        return Terms.of(risk, weights, efron, None)

    @row_kernel
    def through_jumps(self, slopes: AnyArray, efron: Static[bool], moderate: Static[bool]) -> tuple[AnyArray, AnyArray]:
        """From `slopes` in the log jumps, those in the weights and in eta."""

        def jumps(weights: AnyArray, eta: AnyArray) -> AnyArray:
            terms = self.terms(weights, efron)
            return log_jumps(terms, terms.sums(eta, moderate))[0]

        return jax.vjp(jumps, self.weights, self.eta)[1](slopes)

    @row_kernel
    def through_score(self, direction: AnyArray, efron: Static[bool], moderate: Static[bool]) -> AnyArray:
        """The slopes in the weights of the score along a `direction` of eta."""

        def score(weights: AnyArray) -> AnyArray:
            terms = self.terms(weights, efron)

            def log_likelihood(eta: AnyArray) -> AnyArray:
                sums = terms.sums(eta, moderate)
                return terms.from_logs(sums.logs, eta, sums.shift, moderate)

            return jax.jvp(log_likelihood, (self.eta,), (direction,))[1]

        return jax.grad(score)(self.weights)


class HazardFit:
    """One Cox fit with its data. `positions` are those of its rows in the whole cohort."""

    def __init__(
        self,
        coef: np.ndarray,
        data: CoxData,
        penalty: AnyArray,
        positions: np.ndarray,
        observation: Observation | None = None,
    ):
        eta, efron = data.linear_predictor(coef), data.method.efron
        self.coef, self.data, self.positions = coef, data, positions
        self.log_jumps = hazard_of(PartialLikelihood(data.risk, data.weights, efron), eta).log_jump
        self._inverse = inverse_at(coef, data, np.asarray(penalty, np.float64))
        self._rows = _Rows(data.weights, eta, data.risk, observation)
        self._options = efron, is_moderate(eta, data.risk)

    def centred(self, columns: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """(columns, rows) to predict for, measured from where the baseline of each one's stratum is taken."""
        labels, centres = self.data.risk.labels, self.data.centres
        if labels is None:
            return columns - centres
        return columns - centres.take(np.searchsorted(labels, strata), axis=1, mode="clip")

    def weight_slopes(self, jump_slopes: np.ndarray, coef_slopes: np.ndarray) -> np.ndarray:
        """For each of its rows, from a prediction's slopes in the log jumps and in the coefficients."""
        by_weight, by_eta = self._rows.through_jumps(jump_slopes, *self._options)
        move = dot(self._inverse, coef_slopes + self.data.project(by_eta))
        by_score = self._rows.through_score(dot(move, self.data.columns), *self._options)
        return (by_weight + by_score)[: len(self.positions)]
