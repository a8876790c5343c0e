"""The denominators of the tied events, and their derivatives: all of the exact likelihood that is compiled."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from hazax._core.compiling import is_host, row_kernel
from hazax._core.numerics.linalg import dot, map_columns
from hazax._core.roles import AnyArray
from hazax.cox.exact import contour, recurrence
from hazax.cox.exact.plan import Plan
from hazax.risk.sums import segment_sum, take_or_fill


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["order", "first", "runs", "slots", "multipliers"],
    meta_fields=["plan"],
)
@dataclasses.dataclass(frozen=True)
class Denominators:
    """log e_d for each tied slot. Their total is weighted by `multipliers`."""

    plan: Plan
    order: AnyArray
    """Lists the rows by descending `end`, so that every risk set lies in a run of them."""
    first: AnyArray
    """Each row's first slot, in that order."""
    runs: recurrence.Runs
    slots: AnyArray
    multipliers: AnyArray

    def _by_contour(self, ordered: Array) -> Array:
        plan, runs, n_tied = self.plan, self.runs, len(self.slots)
        chosen = jnp.flatnonzero(runs.degrees > plan.depth, size=plan.chunks * plan.batch, fill_value=n_tied)
        slots, counts, degrees = (
            take_or_fill(values, chosen).reshape(plan.chunks, plan.batch)
            for values in (self.slots, runs.counts, runs.degrees)
        )

        def window(eta: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
            slot, count = (values[:, None] for values in chunk)
            rows = jnp.maximum(count - plan.window, 0) + jnp.arange(plan.window, dtype=jnp.int32)
            return take_or_fill(eta, rows), (rows < count) & runs.present[rows] & (self.first[rows] <= slot)

        return segment_sum(
            contour.log_symmetric_sums(ordered, window, (slots, counts), degrees).ravel(), chosen, n_tied
        )

    def _logs(self, eta: Array) -> Array:
        """The slope in a row's eta is its probability of being among those that fail."""
        ordered, logs = eta[self.order], jnp.zeros_like(self.multipliers)
        if self.plan.depth > 1:
            logs += recurrence.log_symmetric_sums(ordered, self.runs, self.plan.depth)
        return logs + self._by_contour(ordered) if self.plan.chunks else logs

    @row_kernel
    def total(self, eta: Array) -> Array:
        return jnp.sum(self.multipliers * self._logs(eta))

    @row_kernel
    def slopes(self, eta: Array) -> tuple[Array, Array]:
        """The total, and each row's expected number of tied events."""
        return jax.value_and_grad(self.total)(eta)

    def _contour_curvature(self, ordered: Array, columns: Array) -> tuple[Array, Array, Array]:
        both = jax.value_and_grad(lambda ordered: jnp.sum(self.multipliers * self._by_contour(ordered)))
        (value, slope), bend = jax.linearize(both, ordered)
        return value, slope, map_columns(lambda column: dot(columns, bend(column)[1]), columns)

    @row_kernel
    def curvature(self, eta: Array, columns: Array) -> tuple[Array, Array, Array]:
        """`slopes`, and the Hessian along the columns. The recurrence carries them all at once, so this knows them."""
        ordered, order, parts = eta[self.order], self.order, []
        if self.plan.depth > 1:
            parts.append(recurrence.derivatives(ordered, columns, order, self.runs, self.plan.depth, self.multipliers))
        if self.plan.chunks:
            parts.append(self._contour_curvature(ordered, columns[:, order]))
        total, expected, hessian = (sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))
        return total, segment_sum(expected, order, len(eta)), (hessian + hessian.T) / 2

    def means_and_shares(self, eta: AnyArray) -> Callable[[AnyArray], tuple[AnyArray, AnyArray]]:
        """A function from a column to the mean that each tied slot's events expect, and each row's share of those."""
        if is_host(self, eta):
            return functools.partial(self._of_one_column, eta)
        _, push = jax.linearize(self._logs, eta)
        _, pull = jax.vjp(self._logs, eta)

        def of_column(column: Array) -> tuple[Array, Array]:
            means = push(column) / jnp.maximum(self.runs.degrees, 1).astype(eta.dtype)
            return means, pull(self.multipliers * means)[0]

        return of_column

    @row_kernel
    def _of_one_column(self, eta: Array, column: Array) -> tuple[Array, Array]:
        return self.means_and_shares(eta)(column)
