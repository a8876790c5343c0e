"""The Breslow and Efron partial likelihoods, and their derivatives in the linear predictor.

Both are ℓ = Σ weight · event · eta − outer(L), L being the log of each slot's risk sum. The slope of L along a column
is that column's mean over the slot, and its curvature is their covariance. Autodiff supplies the derivatives of
`outer` and the transpose of the sums, and the chain rule joins them in one pass over the design.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import aligned, namespace, padded
from hazax._core.compiling import SHORT, is_host, row_kernel
from hazax._core.memory import check_information_fits
from hazax._core.numerics.linalg import gram, map_columns
from hazax._core.roles import AnyArray, Static
from hazax.cox.efron import EfronTies
from hazax.risk.cover import Cover
from hazax.risk.differences import signed_cover
from hazax.risk.index import RiskSets
from hazax.risk.padding import padded_count, padded_index, shared_size
from hazax.risk.sums import RiskSums, add_events, is_moderate, moderate_limit, segment_sum, take_or_fill


class Derivatives(NamedTuple):
    log_likelihood: AnyArray
    residuals: AnyArray
    """Per row, the slope of ℓ in its linear predictor."""
    information: AnyArray
    moments: AnyArray
    """Per column, the second moment from which the information was left by subtraction."""
    means: AnyArray
    """(columns, slots): the mean over each slot, weighted by risk."""


class Slopes(NamedTuple):
    """The first derivatives at one eta."""

    log_likelihood: AnyArray
    load: AnyArray
    """Per slot, the slope of −ℓ in the log of its risk sum."""
    expected: AnyArray
    """Per row, its weight times its expected number of events."""
    sums: RiskSums

    @property
    def has_cancelled(self) -> AnyArray | None:
        return self.sums.has_cancelled


class Terms(NamedTuple):
    """All of the likelihood that does not depend on eta."""

    risk: RiskSets
    weights: AnyArray
    event_weights: AnyArray
    slot_weights: AnyArray
    efron: EfronTies | None

    @classmethod
    def of(cls, risk: RiskSets, weights: AnyArray, efron: bool, multipliers: AnyArray | None) -> "Terms":
        died = risk.event & (weights > 0)
        event_weights = namespace(died, weights).where(died, weights, 0)
        if multipliers is not None:
            event_weights = event_weights * take_or_fill(multipliers, risk.event_slot)
        slot_weights = add_events(event_weights, risk)
        return cls(
            risk, weights, event_weights, slot_weights, EfronTies.of(risk, died, slot_weights) if efron else None
        )

    def sums(self, eta: AnyArray, moderate: bool | None) -> RiskSums:
        return RiskSums.of(eta, self.weights, self.risk, moderate)

    def from_logs(self, logs: AnyArray, eta: AnyArray, shift: AnyArray, moderate: bool | None = None) -> AnyArray:
        """The shifts are taken from the numerators, so that no large terms are left to cancel."""
        numerators = eta if moderate is True else eta - take_or_fill(shift, self.risk.event_slot)
        numerators = namespace(numerators).where(self.risk.event & (self.weights > 0), numerators, 0)
        value = self.risk.total((self.event_weights * numerators).sum()) - (self.slot_weights * logs).sum()
        if self.efron is None:
            return value
        return value - self.efron.correction(self.efron.log_share(logs, shift), self.risk)

    @row_kernel
    def slopes(self, eta: AnyArray, moderate: Static[bool | None]) -> Slopes:
        """Its `sums` come without the index."""
        sums = self.sums(eta, moderate)
        value, slope = jax.value_and_grad(self.from_logs)(sums.logs, eta, sums.shift, moderate)
        return Slopes(value, -slope, sums.share_out(-slope), sums._replace(risk=None))

    @row_kernel
    def loads(self, logs: AnyArray, eta: AnyArray) -> tuple[AnyArray, AnyArray]:
        """ℓ and its `Slopes.load`, from log risk sums that were taken elsewhere."""
        value, slope = jax.value_and_grad(self.from_logs)(logs, eta, 0 * logs, True)
        return value, -slope

    @row_kernel
    def bend_slopes(self, eta: AnyArray, column: AnyArray, moderate: Static[bool | None]) -> AnyArray:
        def value(eta: AnyArray) -> AnyArray:
            sums = self.sums(eta, moderate)
            return self.from_logs(sums.logs, eta, sums.shift, moderate)

        return slopes_of_bend(value, eta, column)


def slopes_of_bend(value: Callable[[AnyArray], AnyArray], eta: AnyArray, column: AnyArray) -> AnyArray:
    """The gradient in eta of the information along `column`, which is minus the second derivative of `value` there."""

    def along(function: Callable[[AnyArray], AnyArray]) -> Callable[[AnyArray], AnyArray]:
        return lambda eta: jax.jvp(function, (eta,), (column,))[1]

    return -jax.grad(along(along(value)))(eta)


def _signed_cover(risk: RiskSets, weights: np.ndarray) -> Cover | None:
    """Where that gains. Short tables keep the one program that they share."""
    size = shared_size(risk.n_rows)
    if not risk.has_start or size <= SHORT or weights.dtype != np.float64 or risk.cover.piece_factors is not None:
        return None
    return signed_cover(risk, weights > 0, size, padded_count(risk.n_slots, size))


class PartialLikelihood:
    """The likelihood of one outcome under one set of weights. `multipliers` scale each slot's term.

    On the host its `terms` are padded to a size that other data share. Rows and slots come and go without that padding.
    """

    def __init__(self, risk: RiskSets, weights: AnyArray, efron: bool, multipliers: AnyArray | None = None):
        self.risk, self.weights, self._is_host = risk, weights, is_host(risk, weights, multipliers)
        if self._is_host:
            risk = padded_index(risk, shared_size(risk.n_rows), _signed_cover(risk, weights))
            weights = padded(weights, risk.n_rows)
            multipliers = None if multipliers is None else padded(multipliers, risk.n_slots)
        self.terms = Terms.of(risk, weights, efron, multipliers)
        if self._is_host:
            self.terms = jax.tree.map(aligned, self.terms)
        self.event_weights = self._own(self.terms.event_weights)

    def _wide(self, values: AnyArray) -> AnyArray:
        return padded(values, self.terms.risk.n_rows) if len(values) < self.terms.risk.n_rows else values

    def _own(self, values: AnyArray) -> AnyArray:
        return values[: self.risk.n_rows]

    def _moderate(self, eta: AnyArray) -> bool | None:
        return is_moderate(eta, self.risk) if self._is_host else None

    @cached_property
    def _only_adding(self) -> Terms:
        """`terms`, whose sums are accurate at any eta."""
        if not self.terms.risk.cover.subtracts:
            return self.terms
        return self.terms._replace(risk=jax.tree.map(aligned, padded_index(self.risk, self.terms.risk.n_rows)))

    def _accurately[Found: (RiskSums, Slopes)](self, take: Callable[..., Found], eta: AnyArray) -> Found:
        """`take(terms, eta, moderate)`, taken again without subtraction if that has cost digits."""
        wide, moderate = self._wide(eta), self._moderate(eta)
        found = take(self.terms if moderate else self._only_adding, wide, moderate)
        return take(self._only_adding, wide, moderate) if found.has_cancelled else found

    def sums(self, eta: AnyArray) -> RiskSums:
        """Over the rows and slots of `terms`."""
        return self._accurately(Terms.sums, eta)

    def value(self, eta: AnyArray) -> AnyArray:
        sums = self.sums(eta)
        return self.terms.from_logs(sums.logs, self._wide(eta), sums.shift, self._moderate(eta))

    def slopes(self, eta: AnyArray) -> Slopes:
        def take(terms: Terms, wide: AnyArray, moderate: bool | None) -> Slopes:
            at = terms.slopes(wide, moderate)
            return at._replace(expected=self._own(at.expected), sums=at.sums._replace(risk=terms.risk))

        return self._accurately(take, eta)

    def slopes_of_logs(self, logs: np.ndarray, eta: np.ndarray) -> Slopes:
        """From each slot's log risk sum and each event's own eta. It has no `expected`, and only the sums' logs."""
        logs = padded(logs, self.terms.risk.n_slots)
        sums = RiskSums(self.terms.risk, (), None, None, np.zeros_like(logs), None, logs)
        value, load = self.terms.loads(logs, self._wide(eta))
        return Slopes(value, load, None, sums)

    def bend_slopes(self, eta: AnyArray, column: AnyArray) -> AnyArray:
        """`slopes_of_bend` for this likelihood."""
        return self._own(self._only_adding.bend_slopes(self._wide(eta), self._wide(column), self._moderate(eta)))

    def information_from(self, at: Slopes, second_moments: AnyArray, means: AnyArray) -> AnyArray:
        ties, information = self.terms.efron, second_moments - gram(means, at.load[: self.risk.n_slots])
        if ties is None:
            return information
        n_tied = len(self.risk.ties.slots)
        return information + gram(ties._replace(slots=ties.slots[:n_tied]).rise(means), ties.bend(at.sums)[:n_tied])

    def derivatives(
        self, eta: AnyArray, columns: AnyArray, old_means: Any = None, at: Slopes | None = None
    ) -> Derivatives:
        """`at` has the slopes at this eta, if they are known."""
        check_information_fits(len(columns))
        at, n_slots = at or self.slopes(eta), self.risk.n_slots
        mean = at.sums.averaging()
        means = map_columns(lambda column: mean(self._wide(column))[:n_slots], columns, old_means)
        second_moments = self.risk.total(gram(columns, at.expected))
        information = self.information_from(at, second_moments, means)
        residuals = self.event_weights - at.expected
        return Derivatives(at.log_likelihood, residuals, information, second_moments.diagonal(), means)

    def amounts_of_means(self, at: Slopes) -> Callable[[AnyArray], AnyArray]:
        """A function from a column's slot means to the amounts to share out, as the second derivative weighs them."""
        ties, n_slots = self.terms.efron, self.terms.risk.n_slots
        bend = None if ties is None else ties.bend(at.sums)

        def amounts(means: AnyArray) -> AnyArray:
            if ties is None:
                return at.load * means
            bent = bend * ties.rise(means)
            return at.load * means + (
                segment_sum(bent, ties.slots, n_slots) - segment_sum(bent, ties.slots + 1, n_slots)
            )

        return amounts

    def means_of_events(self, at: Slopes) -> Callable[[AnyArray], AnyArray]:
        """A function from a column's slot means to the mean that each slot's events expect."""
        xp, ties, slot_weights = namespace(at.load), self.terms.efron, self.terms.slot_weights
        if ties is not None:
            whole = take_or_fill(slot_weights, ties.slots)
            survivors_part = take_or_fill(at.load, ties.slots + 1) / xp.where(whole != 0, whole, 1)

        def expected(means: AnyArray) -> AnyArray:
            event_means = xp.where(slot_weights != 0, means, 0)
            if ties is not None:
                event_means += segment_sum(survivors_part * ties.rise(means), ties.slots, len(means))
            return event_means[: self.risk.n_slots]

        return expected

    def information_product(self, at: Slopes) -> Callable[[AnyArray], AnyArray]:
        """A function that multiplies a vector of the rows by the negative Hessian in eta."""
        amounts, mean = self.amounts_of_means(at), at.sums.averaging()
        return lambda column: at.expected * column - self._own(at.sums.share_out(amounts(mean(self._wide(column)))))

    def attribution(self, eta: AnyArray) -> Callable[[AnyArray], tuple[AnyArray, AnyArray]]:
        """A function from a column to each row's part of its score, and to the mean that each slot's events expect.

        A row's part is the slope of the score in the log of its weight: its weighted score residual.
        """
        at, event_slot = self.slopes(eta), self.risk.event_slot
        amounts, of_events, mean = self.amounts_of_means(at), self.means_of_events(at), at.sums.averaging()
        residuals = self.event_weights - at.expected

        def of_column(column: AnyArray) -> tuple[AnyArray, AnyArray]:
            means = mean(self._wide(column))
            event_means, shares = of_events(means), self._own(at.sums.share_out(amounts(means)))
            return residuals * column - self.event_weights * take_or_fill(event_means, event_slot) + shares, event_means

        return of_column


def settled_value(model: Any, eta: AnyArray) -> tuple[AnyArray, AnyArray]:
    """ℓ, and the weight of the events. Where each event is alone at risk, ℓ does not depend on eta at all.

    Autodiff would give rounding noise there, which an optimiser such as Adam scales up into whole steps.
    """
    xp, weights, total = namespace(eta, model.event_weights), model.event_weights, model.risk.total
    value, alone = model.value(eta), -total(xp.sum(weights * xp.log(xp.where(weights > 0, weights, 1))))
    rounded = xp.minimum(abs(eta), moderate_limit(eta.dtype))  # a shift cancels exactly
    noise = 4 * np.finfo(eta.dtype).eps * (total(xp.sum(weights * (1 + rounded))) + abs(alone))
    return xp.where(abs(value - alone) <= noise, alone, value), total(weights.sum())
