"""The Breslow and Efron partial likelihoods, and their derivatives in the linear predictor.

Both are ℓ = Σ weight · event · eta − outer(L), L being the log of each slot's risk sum. The slope of L along a column
is that column's mean over the slot, and its curvature is their covariance. Autodiff supplies the derivatives of
`outer` and the transpose of the sums, and the chain rule joins them in one pass over the design.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hazax.linalg import gram, map_columns
from hazax.memory import check_information_fits
from hazax.risk.index import RiskSets
from hazax.risk.sums import RiskSums, add_events, add_up, read


class Derivatives(NamedTuple):
    log_likelihood: Array
    residuals: Array
    """Per row, the slope of ℓ in its linear predictor."""
    information: Array
    moments: Array
    """Per column, the second moment from which the information was left by subtraction."""
    means: Array
    """(columns, slots): the mean over each slot, weighted by risk."""


class EfronTies:
    """Efron's r-th denominator of d is Breslow's times 1 − r/d + r/d · share, the survivors' share of the risk.

    Arrays here have an entry for each slot with tied events, so untied data pays nothing.
    """

    def __init__(self, risk: RiskSets, died: Array, slot_weights: Array):
        self._risk, (self.slots, self.owner, rank) = risk, risk.ties
        deaths = add_events(died.astype(slot_weights.dtype), risk)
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
        return self._risk.total(jnp.sum(read(self.mean_weights, self.owner) * jnp.log(self.factors(log_share))))


class PartialLikelihood:
    """The likelihood of one outcome under one set of weights. Whatever does not depend on eta is computed once.

    `emphasis` multiplies each slot's term.
    """

    def __init__(self, risk: RiskSets, weights: Array, efron: bool, emphasis: Array | None = None):
        self.risk, self.weights, self._died = risk, weights, risk.event & (weights > 0)
        self.event_weights = jnp.where(self._died, weights, 0)
        if emphasis is not None:
            self.event_weights *= read(emphasis, risk.event_slot)
        self.slot_weights = add_events(self.event_weights, risk)
        self.efron = EfronTies(risk, self._died, self.slot_weights) if efron else None

    def log_share(self, logs: Array, shift: Array) -> Array:
        assert self.efron is not None
        return jnp.where(self.efron.deaths > 1, self.efron.rise(shift) + self.efron.rise(logs), 0)

    def _from_logs(self, logs: Array, eta: Array, shift: Array) -> Array:
        """The shifts are taken from the numerators, so that no large terms are left to cancel."""
        numerators = jnp.where(self._died, eta - read(shift, self.risk.event_slot), 0)
        value = self.risk.total(jnp.sum(self.event_weights * numerators)) - jnp.sum(self.slot_weights * logs)
        return value if self.efron is None else value - self.efron.correction(self.log_share(logs, shift))

    def value(self, eta: Array) -> Array:
        sums = RiskSums(eta, self.weights, self.risk)
        return self._from_logs(sums.logs, eta, sums.shift)

    def _slope(self, sums: RiskSums, eta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self._from_logs)(sums.logs, eta, sums.shift)

    def _tie_bend(self, sums: RiskSums) -> Array:
        """The second derivative of Efron's correction in each log share."""
        assert self.efron is not None
        share = self.log_share(sums.logs, sums.shift)
        return jax.jvp(jax.grad(self.efron.correction), (share,), (jnp.ones_like(share),))[1]

    def expected(self, eta: Array) -> Array:
        """Per row, its weight times its expected number of events."""
        sums = RiskSums(eta, self.weights, self.risk)
        return sums.share_out(-self._slope(sums, eta)[1])

    def derivatives(self, eta: Array, columns: Array, old_means: Array | None = None) -> Derivatives:
        check_information_fits(len(columns))
        sums = RiskSums(eta, self.weights, self.risk)
        value, slope = self._slope(sums, eta)
        expected, means = sums.share_out(-slope), map_columns(sums.mean, columns, old_means)
        second_moments = self.risk.total(gram(columns, expected))
        information = second_moments + gram(means, slope)
        if self.efron is not None:
            information += gram(self.efron.rise(means), self._tie_bend(sums))
        return Derivatives(value, self.event_weights - expected, information, jnp.diag(second_moments), means)

    def attribution(self, eta: Array) -> Callable[[Array], tuple[Array, Array]]:
        """A function from a column to each row's part of its score, and to the mean that each slot's events expect.

        A row's part is the slope of the score in the log of its weight: its weighted score residual.
        """
        sums, ties, n_slots = RiskSums(eta, self.weights, self.risk), self.efron, self.risk.n_slots
        load = -self._slope(sums, eta)[1]
        residuals = self.event_weights - sums.share_out(load)
        bend = None if ties is None else self._tie_bend(sums)

        def of_column(column: Array) -> tuple[Array, Array]:
            means = sums.mean(column)
            amounts, event_means = load * means, jnp.where(self.slot_weights != 0, means, 0)
            if ties is not None and bend is not None:
                rise, whole = ties.rise(means), read(self.slot_weights, ties.slots)
                survivors_part = read(load, ties.slots + 1) / jnp.where(whole != 0, whole, 1)
                event_means += add_up(survivors_part * rise, ties.slots, n_slots)
                amounts += add_up(bend * rise, ties.slots, n_slots) - add_up(bend * rise, ties.slots + 1, n_slots)
            at_event = self.event_weights * read(event_means, self.risk.event_slot)
            return residuals * column - at_event + sums.share_out(amounts), event_means

        return of_column


def settled_value(model: Any, eta: Array) -> tuple[Array, Array]:
    """ℓ, and the weight of the events. Where each event is alone at risk, ℓ does not depend on eta at all.

    Autodiff would give rounding noise there, which an optimiser such as Adam scales up into whole steps.
    """
    weights, total = model.event_weights, model.risk.total
    value, alone = model.value(eta), -total(jnp.sum(weights * jnp.log(jnp.where(weights > 0, weights, 1))))
    noise = 4 * jnp.finfo(eta.dtype).eps * (total(jnp.sum(weights * (1 + jnp.abs(eta)))) + jnp.abs(alone))
    return jnp.where(jnp.abs(value - alone) <= noise, alone, value), total(weights.sum())
