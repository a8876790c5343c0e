"""Any model's likelihood as a problem for the Newton solver.

A row depends on the coefficients only through a few linear predictors. Autodiff gives the derivatives in those, row by
row, and the chain rule joins them in one pass over the design.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax.arrays import AnyArray, constant, namespace
from hazax.compiling import kernel
from hazax.errors import Status
from hazax.linalg import dot, gram, shifted, with_unit_diagonal
from hazax.models.base import Model
from hazax.models.data import Data
from hazax.models.parameters import Layout
from hazax.optimize.controls import Controls, reachable_tol, rounding_noise
from hazax.optimize.newton import Curvature, Problem, Solution, minimize
from hazax.risk.units import Units


def _made_positive(hessian: Array) -> Array:
    """With its negative eigenvalues reflected, so that Newton's step goes downhill where the function is not convex."""
    scaled, unit = with_unit_diagonal(hessian)

    def reflected() -> Array:
        spectrum, axes = jnp.linalg.eigh(scaled)
        return dot(axes * jnp.abs(spectrum), axes.T) * unit * unit[:, None]

    slack = jnp.finfo(unit.dtype).eps ** 0.5 * jnp.eye(len(unit), dtype=unit.dtype)
    return lax.cond(jnp.isfinite(jnp.linalg.cholesky(scaled + slack)).all(), lambda: hessian, reflected)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["template", "columns", "centre", "reach", "data", "strata"],
    meta_fields=["layout"],
)
@dataclasses.dataclass(frozen=True)
class Likelihood:
    """Its vectors of parameters are those of `layout`, for the centred columns."""

    layout: Layout
    template: Model
    """Has the parameters that are not free."""
    columns: AnyArray
    centre: AnyArray
    reach: AnyArray
    data: Data
    """Without X."""
    strata: AnyArray | None
    """Each row's, if the layout is stratified."""

    @classmethod
    def of(cls, layout: Layout, template: Model, columns: AnyArray, data: Data, strata: Any = None) -> "Likelihood":
        """From (columns, rows) that are finite. A NumPy array is overwritten."""
        xp, weights, fixed = namespace(columns, data), constant(data.weights), constant(columns)
        mean, first = xp.einsum("pn,n->p", fixed, weights / weights.sum()), xp.asarray(fixed)[:, xp.argmax(weights > 0)]
        centre = xp.where(abs(mean - first) <= 1e-11 * abs(first), first, mean) * layout.can_centre  # constants vanish
        columns, reach = shifted(xp.asarray(columns), lambda rows: centre[:, None], weights > 0)
        return cls(layout, template, columns, centre, reach, dataclasses.replace(data, X=None), strata)

    def without_covariates(self) -> "Likelihood":
        coefficients = tuple(leaf._replace(shape=(0,)) for leaf in self.layout.coefficients)
        empty = {"columns": self.columns[:0], "centre": self.centre[:0], "reach": self.reach[:0]}
        return dataclasses.replace(self, layout=self.layout._replace(coefficients=coefficients), **empty)

    def _split(self, vector: Array) -> tuple[Array, Array]:
        return self.layout.split(vector, self.columns, self.data.offset)

    def _terms(self, etas: Array, others: Array) -> Array:
        """Per row, the negative weighted log likelihood."""

        def of_rows(data: Data, stratum: Array | None) -> Array:
            return self.layout.of_predictors(self.template, others, stratum).row_likelihood(data)

        data = dataclasses.replace(self.data, X=etas.T)
        if self.strata is None:
            rows = of_rows(data, None)
        else:  # each row is a data set of its own
            rows = jax.vmap(of_rows)(jax.tree.map(lambda values: values[:, None], data), self.strata)[:, 0]
        return -self.data.weights * jnp.where(self.data.weights > 0, rows, 0)

    def _slopes(self, etas: Array, others: Array) -> tuple[Array, tuple[Array, Array]]:
        return jax.value_and_grad(lambda *point: self._terms(*point).sum(), (0, 1))(etas, others)

    def _joined(self, by_row: Array, others: Array) -> Array:
        return jnp.concatenate([dot(self.columns, by_row.T).T.ravel(), others])

    def value(self, vector: Array) -> Array:
        return self._terms(*self._split(vector)).sum()

    def value_and_gradient(self, vector: Array) -> tuple[Array, Array]:
        value, slopes = self._slopes(*self._split(vector))
        return value, self._joined(*slopes)

    def _along_each(self, function: Any, etas: Array, others: Array) -> tuple[Any, Any]:
        """`function`, and its derivatives in each predictor, for all rows at once, and then in each other parameter."""
        value, slope = jax.linearize(function, etas, others)

        def along(direction: Array) -> Any:
            return slope(jnp.broadcast_to(direction[: len(etas), None], etas.shape), direction[len(etas) :])

        return value, lax.map(along, jnp.eye(len(etas) + len(others), dtype=others.dtype))

    def curvature(self, vector: Array) -> Curvature:
        (etas, others), (p, _) = self._split(vector), self.columns.shape
        count, ((value, slopes), (_, (by_row, shared))) = len(etas), self._along_each(self._slopes, etas, others)
        pairs = {(a, b): gram(self.columns, by_row[a, b]) for a in range(count) for b in range(a + 1)}
        lower = jax.vmap(self._joined)(by_row[count:], shared[count:])
        upper = [
            [*(pairs[max(a, b), min(a, b)] for b in range(count)), lower[:, a * p : (a + 1) * p].T]
            for a in range(count)
        ]
        hessian = jnp.block([*upper, [lower]])
        removed = [jnp.abs(by_row[a, a]).sum() * self.centre**2 for a in range(count)]
        noise = rounding_noise(jnp.abs(jnp.diag(hessian)), jnp.concatenate([*removed, jnp.zeros_like(others)]))
        return Curvature(value, self._joined(*slopes), (hessian + hessian.T) / 2, noise)

    def unit_scores(self, vector: Array, units: Units) -> Array:
        """(parameters, units)."""
        etas, others = self._split(vector)
        slopes = self._along_each(self._terms, etas, others)[1]
        scores = jnp.concatenate([*(self.columns * slope for slope in slopes[: len(etas)]), slopes[len(etas) :]])
        return lax.map(units.totals, scores)


@kernel
def mean_log_likelihood(likelihood: Likelihood, vector: Array) -> Array:
    return -likelihood.value(vector) / likelihood.data.weights.sum()


@kernel
def solve(likelihood: Likelihood, controls: Controls) -> Solution:
    """Not differentiable."""
    data, layout, dtype = likelihood.data, likelihood.layout, controls.init.dtype

    def curvature(vector: Array, _: None) -> tuple[Curvature, None]:
        at = likelihood.curvature(vector)
        return at._replace(hessian=_made_positive(at.hessian)), None

    events = jnp.sum(data.weights * (data.event != 0))
    reach = jnp.tile(likelihood.reach, len(layout.coefficients))
    reach = jnp.pad(reach, (0, len(controls.init) - len(reach)), constant_values=1)
    size, no_penalty = jnp.where(events > 0, events, 1), jnp.zeros((), dtype)
    problem = Problem(likelihood.value_and_gradient, curvature, size, reach, no_penalty)
    solution = minimize(problem, controls.init, reachable_tol(controls.tol), controls.max_iter, None)[0]
    return solution._replace(status=jnp.where(events > 0, solution.status, np.int32(Status.NO_EVENTS)))
