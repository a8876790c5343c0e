"""The Breslow and Efron partial likelihoods, and their derivatives in the linear predictor.

Both are ℓ = Σ weight · event · eta − outer(risk sums). The risk sums are linear in exp(eta), so autodiff is needed
only for the small outer function, and the chain rule does the rest in one pass over the design.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hazax.linalg import gram, map_columns
from hazax.risk.index import RiskSets
from hazax.risk.sums import RiskSums, add_up, read


class Derivatives(NamedTuple):
    log_likelihood: Array
    residuals: Array
    """Per row, the slope of ℓ in its linear predictor."""
    information: Array
    moments: Array
    """Per column, the second moment from which the information was left by subtraction."""


class PartialLikelihood:
    """The likelihood of one outcome under one set of weights. Whatever does not depend on eta is computed once."""

    def __init__(self, risk: RiskSets, weights: Array, efron: bool):
        self.risk, self.weights, self.efron = risk, weights, efron
        self.event_weights = jnp.where(risk.event & (weights > 0), weights, 0)
        self.slot_weights = add_up(self.event_weights, risk.event_slot, risk.n_slots)
        if efron:
            self.deaths = add_up((self.event_weights > 0).astype(weights.dtype), risk.event_slot, risk.n_slots)
            tied = jnp.maximum(read(self.deaths, risk.tie_slot), 1)
            counted = risk.tie_rank < tied
            self._gone = jnp.where(counted, risk.tie_rank / tied, 0)
            self._tie_weights = jnp.where(counted, read(self.slot_weights, risk.tie_slot) / tied, 0)

    def outer(self, at_risk: Array, surviving: Array) -> Array:
        """The sum of the log denominators.

        Efron's r-th denominator of d is (1 − r/d) · at_risk + r/d · surviving, which is Breslow's times a correction.
        """
        at_risk = jnp.where(self.slot_weights > 0, at_risk, 1)
        total = jnp.sum(self.slot_weights * jnp.log(at_risk))
        if not self.efron:
            return total
        share = read(surviving / at_risk, self.risk.tie_slot)
        return total + jnp.sum(self._tie_weights * jnp.log((1 - self._gone) + self._gone * share))

    def survivor_scale(self, shift: Array) -> Array:
        """Per slot with tied events, the factor that brings the next slot, its survivors, to the same shift."""
        if not self.efron:
            return jnp.zeros_like(shift)
        return jnp.where(self.deaths > 1, jnp.exp(jnp.minimum(jnp.roll(shift, -1) - shift, 0)), 0)

    def with_survivors(self, sums: Array, shift: Array) -> tuple[Array, Array]:
        return sums, jnp.roll(sums, -1) * self.survivor_scale(shift)

    def _from_sums(self, sums: Array, eta: Array, shift: Array) -> Array:
        numerators = jnp.where(self.event_weights > 0, eta - read(shift, self.risk.event_slot), 0)
        return jnp.sum(self.event_weights * numerators) - self.outer(*self.with_survivors(sums, shift))

    def value(self, eta: Array) -> Array:
        over_risk_sets = RiskSums(eta, self.weights, self.risk)
        return self._from_sums(over_risk_sets(jnp.ones_like(eta)), eta, over_risk_sets.shift)

    def derivatives(self, eta: Array, columns: Array) -> Derivatives:
        """The information is C diag(expected) Cᵀ + M B Mᵀ: M is the columns' risk sums, B the Hessian of `outer`."""
        over_risk_sets = RiskSums(eta, self.weights, self.risk)
        shift = over_risk_sets.shift
        sums, to_rows = jax.vjp(over_risk_sets, jnp.ones_like(eta))
        value, slope = jax.value_and_grad(self._from_sums)(sums, eta, shift)
        (expected,) = to_rows(-slope)

        # B has a 2 × 2 block for each slot and its survivors, so two directions reveal all of it.
        _, bend = jax.linearize(jax.grad(self.outer, (0, 1)), *self.with_survivors(sums, shift))
        scale, zeros = self.survivor_scale(shift), jnp.zeros_like(sums)
        diagonal, above = bend(zeros + 1, zeros)[0], None
        if self.efron:
            above, survivors = bend(zeros, scale)
            diagonal += jnp.roll(survivors * scale, 1)

        second_moments = gram(columns, expected)
        information = second_moments + gram(map_columns(over_risk_sets, columns), diagonal, above)
        return Derivatives(value, self.event_weights - expected, information, jnp.diag(second_moments))
