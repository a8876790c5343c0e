"""The Breslow and Efron partial likelihoods, and their derivatives in the linear predictor.

Both are ℓ = Σ weight · event · eta − outer(L), L being the log of each slot's risk sum. The slope of L along a column
is that column's mean over the slot, and its curvature is their covariance. Autodiff supplies the derivatives of
`outer` and the transpose of the sums, and the chain rule joins them in one pass over the design.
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


class EfronTies:
    """Efron's r-th denominator of d is Breslow's times 1 − r/d + r/d · share, the survivors' share of the risk.

    Arrays here have an entry for each slot with tied events, so untied data pays nothing.
    """

    def __init__(self, risk: RiskSets, event_weights: Array, slot_weights: Array):
        self.slots, self.owner, rank = risk.ties
        deaths = add_up((event_weights > 0).astype(slot_weights.dtype), risk.event_slot, risk.n_slots)
        self.deaths = jnp.maximum(read(deaths, self.slots), 1)
        self.mean_weights = read(slot_weights, self.slots) / self.deaths
        tied = read(self.deaths, self.owner, 1)
        self.gone = jnp.where(rank < tied, rank / tied, 0)

    def rise(self, values: Array) -> Array:
        """From each tied slot to its survivors, along the last axis."""
        here, after = (jnp.take(values, self.slots + step, axis=-1, mode="clip") for step in (0, 1))
        return after - here

    def factors(self, log_share: Array) -> Array:
        return 1 - self.gone + self.gone * read(jnp.exp(log_share), self.owner)

    def correction(self, log_share: Array) -> Array:
        return jnp.sum(read(self.mean_weights, self.owner) * jnp.log(self.factors(log_share)))


class PartialLikelihood:
    """The likelihood of one outcome under one set of weights. Whatever does not depend on eta is computed once."""

    def __init__(self, risk: RiskSets, weights: Array, efron: bool):
        self.risk, self.weights = risk, weights
        self.event_weights = jnp.where(risk.event & (weights > 0), weights, 0)
        self.slot_weights = add_up(self.event_weights, risk.event_slot, risk.n_slots)
        self.efron = EfronTies(risk, self.event_weights, self.slot_weights) if efron else None

    def log_share(self, logs: Array, shift: Array) -> Array:
        assert self.efron is not None
        return jnp.where(self.efron.deaths > 1, self.efron.rise(shift) + self.efron.rise(logs), 0)

    def _from_logs(self, logs: Array, eta: Array, shift: Array) -> Array:
        """The shifts are taken from the numerators, so that no large terms are left to cancel."""
        numerators = jnp.where(self.event_weights > 0, eta - read(shift, self.risk.event_slot), 0)
        value = jnp.sum(self.event_weights * numerators) - jnp.sum(self.slot_weights * logs)
        return value if self.efron is None else value - self.efron.correction(self.log_share(logs, shift))

    def value(self, eta: Array) -> Array:
        sums = RiskSums(eta, self.weights, self.risk)
        return self._from_logs(sums.logs, eta, sums.shift)

    def derivatives(self, eta: Array, columns: Array) -> Derivatives:
        sums = RiskSums(eta, self.weights, self.risk)
        value, slope = jax.value_and_grad(self._from_logs)(sums.logs, eta, sums.shift)
        expected, means = sums.share_out(-slope), map_columns(sums.mean, columns)
        second_moments = gram(columns, expected)
        information = second_moments + gram(means, slope)
        if self.efron is not None:
            share = self.log_share(sums.logs, sums.shift)
            bend = jax.jvp(jax.grad(self.efron.correction), (share,), (jnp.ones_like(share),))[1]
            information += gram(self.efron.rise(means), bend)
        return Derivatives(value, self.event_weights - expected, information, jnp.diag(second_moments))
