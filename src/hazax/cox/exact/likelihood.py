"""The exact likelihood: d tied events have the denominator e_d, the sum over d-subsets of their risks' product."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax.arrays import changes
from hazax.cox.exact import contour, recurrence
from hazax.cox.exact.plan import Plan
from hazax.cox.likelihood import Derivatives, PartialLikelihood
from hazax.linalg import dot, map_columns
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_total
from hazax.risk.sums import RiskSums, add_events, add_up, read


class ExactLikelihood:
    """Has the methods of `PartialLikelihood`, which serves the untied events. Weights must be 0 or 1.

    `order` lists the rows by descending `end`, so that every risk set lies in a run of them.
    """

    def __init__(self, risk: RiskSets, weights: Array, plan: Plan, order: Array, emphasis: Array | None):
        self.risk, self.weights, self._plan, self._order = risk, weights, plan, order
        emphasis = jnp.ones(risk.n_slots, weights.dtype) if emphasis is None else emphasis
        weights = lax.stop_gradient(weights)  # they only say which rows are present
        self.event_weights = jnp.where(risk.event, weights, 0)
        deaths = add_events(weights, risk)
        self._untied = PartialLikelihood(risk, weights, False, jnp.where(deaths == 1, emphasis, 0))

        # Where every row at risk fails, the outcome was certain and adds exactly nothing.
        informative = (deaths > 1) & (deaths < RiskSums.of(jnp.zeros_like(weights), weights, risk).totals)
        emphasis, slots = jnp.where(informative, emphasis, 0), risk.ties.slots
        self._certain = (deaths > 1) & ~informative
        self._degrees = read(jnp.where(informative, deaths, 0), slots).astype(jnp.int32)
        self._emphasis, self._numerators = read(emphasis, slots), self.event_weights * read(emphasis, risk.event_slot)

        covers = risk.first < risk.end
        last_slots = add_up(covers.astype(jnp.int32), jnp.where(covers, risk.end - 1, risk.n_slots), risk.n_slots)
        self._counts = read(running_total(last_slots, reverse=True), slots)
        self._first, self._present = risk.first[order], (covers & (weights > 0))[order]
        self._runs = recurrence.Runs(self._present, changes(self._first), self._counts, self._degrees)

    def _by_contour(self, eta: Array) -> Array:
        plan, n_tied = self._plan, len(self._degrees)
        chosen = jnp.flatnonzero(self._degrees > plan.depth, size=plan.chunks * plan.batch, fill_value=n_tied)
        slots, counts, degrees = (
            read(values, chosen).reshape(plan.chunks, plan.batch)
            for values in (self.risk.ties.slots, self._counts, self._degrees)
        )

        def window(eta: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
            slot, count = (values[:, None] for values in chunk)
            rows = jnp.maximum(count - plan.window, 0) + jnp.arange(plan.window, dtype=jnp.int32)
            return read(eta, rows), (rows < count) & self._present[rows] & (self._first[rows] <= slot)

        return add_up(contour.log_symmetric_sums(eta, window, (slots, counts), degrees).ravel(), chosen, n_tied)

    def _log_denominators(self, eta: Array) -> Array:
        """Per tied slot. The slope in a row's eta is its probability of being among those that fail."""
        eta, logs = eta[self._order], jnp.zeros_like(self._emphasis)
        if self._plan.depth > 1:
            logs += recurrence.log_symmetric_sums(eta, self._runs, self._plan.depth)
        return logs + self._by_contour(eta) if self._plan.chunks else logs

    def value(self, eta: Array) -> Array:
        tied = jnp.sum(self._numerators * eta) - jnp.sum(self._emphasis * self._log_denominators(eta))
        return self._untied.value(eta) + tied

    def value_and_residuals(self, eta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.value)(eta)

    def _contour_derivatives(self, eta: Array, columns: Array) -> tuple[Array, Array, Array]:
        both = jax.value_and_grad(lambda eta: jnp.sum(self._emphasis * self._by_contour(eta)))
        (value, slope), bend = jax.linearize(both, eta)
        return value, slope, map_columns(lambda column: dot(columns, bend(column)[1]), columns)

    def derivatives(self, eta: Array, columns: Array, old_means: Array | None = None) -> Derivatives:
        ordered, order, parts = eta[self._order], self._order, []
        if self._plan.depth > 1:
            parts.append(recurrence.derivatives(ordered, columns, order, self._runs, self._plan.depth, self._emphasis))
        if self._plan.chunks:
            parts.append(self._contour_derivatives(ordered, columns[:, order]))
        logs, expected, information = (sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))
        expected = add_up(expected, order, len(eta))
        value, residuals = jnp.sum(self._numerators * eta) - logs, self._numerators - expected
        moments = map_columns(lambda column: dot(expected, column**2), columns)
        untied = self._untied.derivatives(eta, columns, old_means)
        tied = (value, residuals, (information + information.T) / 2, moments)
        return Derivatives._make([*map(jnp.add, untied, tied), untied.means])

    def attribution(self, eta: Array) -> Callable[[Array], tuple[Array, Array]]:
        risk, untied = self.risk, self._untied.attribution(eta)
        _, push = jax.linearize(self._log_denominators, eta)
        _, pull = jax.vjp(self._log_denominators, eta)
        residuals = self._numerators - pull(self._emphasis)[0]
        deaths = jnp.maximum(add_events(self.event_weights, risk), 1)

        def of_column(column: Array) -> tuple[Array, Array]:
            scores, means = untied(column)
            tied_means = push(column) / jnp.maximum(self._degrees, 1).astype(eta.dtype)
            own_means = add_events(self.event_weights * column, risk) / deaths
            means += add_up(tied_means, risk.ties.slots, risk.n_slots) + jnp.where(self._certain, own_means, 0)
            tied = residuals * column - self._numerators * read(means, risk.event_slot)
            return scores + tied + pull(self._emphasis * tied_means)[0], means

        return of_column
