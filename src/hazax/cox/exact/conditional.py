"""The exact likelihood: d tied events have the denominator e_d, the sum over d-subsets of their risks' product."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import run_starts, stop_gradient
from hazax._core.compiling import is_host
from hazax._core.numerics.linalg import dot, map_columns
from hazax._core.roles import AnyArray
from hazax._core.threads import LONG, at_once
from hazax.cox.exact.denominators import Denominators
from hazax.cox.exact.plan import Plan
from hazax.cox.exact.recurrence import Runs
from hazax.cox.likelihood import Derivatives, PartialLikelihood, Slopes
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_total
from hazax.risk.sums import RiskSums, add_events, segment_sum, take_or_fill


class ExactSlopes(NamedTuple):
    log_likelihood: AnyArray
    expected: AnyArray
    untied: Slopes


class ExactLikelihood:
    """Has the methods of `PartialLikelihood`, which serves the untied events. Weights must be 0 or 1.

    `order` is as for `Denominators`.
    """

    def __init__(self, risk: RiskSets, weights: AnyArray, plan: Plan, order: AnyArray, multipliers: AnyArray | None):
        self.risk, self.weights = risk, weights
        xp = self._xp = np if is_host(risk, weights, order, multipliers) else jnp
        multipliers = xp.ones(risk.n_slots, weights.dtype) if multipliers is None else multipliers
        weights = stop_gradient(weights)  # they only say which rows are present
        self.event_weights = xp.where(risk.event, weights, 0)
        deaths = add_events(weights, risk)
        self._untied = PartialLikelihood(risk, weights, False, xp.where(deaths == 1, multipliers, 0))

        # Where every row at risk fails, the outcome was certain and adds exactly nothing.
        informative = (deaths > 1) & (deaths < RiskSums.of_weights(weights, risk).totals)
        multipliers, slots = xp.where(informative, multipliers, 0), risk.ties.slots
        self._certain = (deaths > 1) & ~informative
        self._numerators = self.event_weights * take_or_fill(multipliers, risk.event_slot)
        degrees = take_or_fill(xp.where(informative, deaths, 0), slots).astype(np.int32)

        covers = risk.first < risk.end
        last_slots = segment_sum(covers.astype(np.int32), xp.where(covers, risk.end - 1, risk.n_slots), risk.n_slots)
        counts = take_or_fill(running_total(last_slots, reverse=True), slots).astype(np.int32)
        first, present = xp.asarray(risk.first)[order], (covers & (weights > 0))[order]
        runs = Runs(present, run_starts(first), counts, degrees)
        self._tied = Denominators(plan, order, first, runs, slots, take_or_fill(multipliers, slots))

    def _both(self, untied: Callable[[], Any], tied: Callable[[], Any]) -> list[Any]:
        return at_once(untied, tied, is_worth_it=self._xp is np and self.risk.n_rows >= LONG)

    def value(self, eta: AnyArray) -> AnyArray:
        return self._untied.value(eta) + ((self._numerators * eta).sum() - self._tied.total(eta))

    def slopes(self, eta: AnyArray) -> ExactSlopes:
        untied, (total, expected) = self._both(lambda: self._untied.slopes(eta), lambda: self._tied.slopes(eta))
        residuals = (self._untied.event_weights - untied.expected) + (self._numerators - expected)
        value = untied.log_likelihood + ((self._numerators * eta).sum() - total)
        return ExactSlopes(value, self.event_weights - residuals, untied)

    def derivatives(
        self, eta: AnyArray, columns: AnyArray, old_means: AnyArray | None = None, at: ExactSlopes | None = None
    ) -> Derivatives:
        untied, (total, expected, information) = self._both(
            lambda: self._untied.derivatives(eta, columns, old_means, None if at is None else at.untied),
            lambda: self._tied.curvature(eta, columns),
        )
        value, residuals = (self._numerators * eta).sum() - total, self._numerators - expected
        moments = map_columns(lambda column: dot(expected, column**2), columns)
        tied = (value, residuals, information, moments)
        return Derivatives._make([*map(self._xp.add, untied, tied), untied.means])

    def attribution(self, eta: AnyArray) -> Callable[[AnyArray], tuple[AnyArray, AnyArray]]:
        xp, risk = self._xp, self.risk
        untied, tied = self._untied.attribution(eta), self._tied.means_and_shares(eta)
        residuals = self._numerators - self._tied.slopes(eta)[1]
        deaths = xp.maximum(add_events(self.event_weights, risk), 1)

        def of_column(column: AnyArray) -> tuple[AnyArray, AnyArray]:
            (scores, means), (tied_means, shares) = untied(column), tied(column)
            own_means = add_events(self.event_weights * column, risk) / deaths
            means = (
                means + segment_sum(tied_means, risk.ties.slots, risk.n_slots) + xp.where(self._certain, own_means, 0)
            )
            return scores + residuals * column - self._numerators * take_or_fill(means, risk.event_slot) + shares, means

        return of_column
