"""Any model's likelihood as a problem for the Newton solver.

A row depends on the coefficients only through a few linear predictors. Autodiff gives the derivatives in those, row by
row, and the chain rule joins them in one pass over the design.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import namespace, stop_gradient
from hazax._core.compiling import is_host, stepwise
from hazax._core.control import cond, map_items
from hazax._core.numerics.linalg import dot, gram, projection, shifted, whitening, with_unit_diagonal
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.models.base import Model
from hazax.models.data import Data
from hazax.models.estimation.parameters import Layout
from hazax.models.estimation.rows import Blocks, Rows
from hazax.optimize.controls import Controls, reachable_tol, rounding_noise
from hazax.optimize.newton import Curvature, Problem, Solution, minimize
from hazax.risk.units import Units


def _made_positive(hessian: AnyArray) -> AnyArray:
    """With its negative eigenvalues reflected, so that Newton's step goes downhill where the function is not convex."""
    xp, (scaled, unit) = namespace(hessian), with_unit_diagonal(hessian)

    def reflected() -> AnyArray:
        spectrum, axes = xp.linalg.eigh(scaled)
        return dot(axes * abs(spectrum), axes.T) * unit * unit[:, None]

    slack = np.finfo(unit.dtype).eps ** 0.5 * xp.eye(len(unit), dtype=unit.dtype)
    return cond(xp.isfinite(whitening(scaled + slack)).all() | ~xp.isfinite(scaled).all(), lambda: hessian, reflected)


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
    """Without X, unless the model has no coefficients, and so reads X in its own way."""
    strata: AnyArray | None
    """Each row's, if the layout is stratified."""

    @classmethod
    def of(cls, layout: Layout, template: Model, columns: AnyArray, data: Data, strata: Any = None) -> "Likelihood":
        """From (columns, rows) that are finite. A NumPy array is overwritten."""
        xp, weights, fixed = namespace(columns, data), stop_gradient(data.weights), stop_gradient(columns)
        mean, first = dot(fixed, weights / weights.sum()), xp.asarray(fixed)[:, xp.argmax(weights > 0)]
        centre = xp.where(abs(mean - first) <= 1e-11 * abs(first), first, mean) * layout.can_centre  # constants vanish
        columns, reach = shifted(xp.asarray(columns), centre[:, None], None, weights > 0)
        data = dataclasses.replace(data, X=None) if layout.coefficients else data
        return cls(layout, template, columns, centre, reach, data, strata)

    def without_covariates(self) -> "Likelihood":
        empty = {"columns": self.columns[:0], "centre": self.centre[:0], "reach": self.reach[:0]}
        return dataclasses.replace(self, layout=self._bare_layout, **empty)

    @property
    def _bare_layout(self) -> Layout:
        return self.layout._replace(coefficients=tuple(leaf._replace(shape=(0,)) for leaf in self.layout.coefficients))

    def _split(self, vector: AnyArray) -> tuple[AnyArray, AnyArray]:
        return self.layout.split(vector, self.columns, self.data.offset)

    def of_predictors(self) -> tuple[Layout, Model]:
        """The layout and the template without their columns, so that a program of them serves any number."""
        layout = self._bare_layout
        nothing = np.zeros((len(layout.coefficients), 0), self.columns.dtype)
        return layout, layout.with_coefficients(self.template, nothing)

    @functools.cached_property
    def _rows(self) -> Rows | Blocks:
        rows = Rows(*self.of_predictors(), dataclasses.replace(self.data, offset=None), self.strata)
        return Blocks(rows) if is_host(self) else rows

    def _joined(self, by_row: AnyArray, others: AnyArray) -> AnyArray:
        """Along the last axis: the slopes in all the coefficients, from (..., predictors, rows), and the others."""
        slopes = projection(self.columns, by_row.reshape(-1, by_row.shape[-1]).T).T
        slopes = slopes.reshape(*by_row.shape[:-2], by_row.shape[-2] * len(self.columns))
        return namespace(slopes).concatenate([slopes, others], axis=-1)

    def value_and_gradient(self, vector: AnyArray) -> tuple[AnyArray, AnyArray]:
        at = self._rows.slopes(*self._split(vector))
        return at.value, self._joined(at.by_row, at.others)

    def curvature(self, vector: AnyArray) -> Curvature:
        (etas, others), (p, _) = self._split(vector), self.columns.shape
        xp, count = namespace(etas), len(etas)
        at, (_, by_row, shared) = self._rows.bends(etas, others)
        pairs = {(a, b): gram(self.columns, by_row[a, b]) for a in range(count) for b in range(a + 1)}
        lower = self._joined(by_row[count:], shared[count:])
        upper = [
            [*(pairs[max(a, b), min(a, b)] for b in range(count)), lower[:, a * p : (a + 1) * p].T]
            for a in range(count)
        ]
        hessian = xp.block([*upper, [lower]])
        removed = [abs(by_row[a, a]).sum() * self.centre**2 for a in range(count)]
        noise = rounding_noise(abs(hessian.diagonal()), xp.concatenate([*removed, xp.zeros_like(others)]))
        return Curvature(at.value, self._joined(at.by_row, at.others), (hessian + hessian.T) / 2, noise)

    def unit_scores(self, vector: AnyArray, units: Units) -> AnyArray:
        """(parameters, units)."""
        etas, others = self._split(vector)
        slopes = self._rows.row_slopes(etas, others)
        scores = [*(self.columns * slope for slope in slopes[: len(etas)]), slopes[len(etas) :]]
        return map_items(units.totals, namespace(slopes).concatenate(scores))


@stepwise
def mean_log_likelihood(likelihood: Likelihood, vector: AnyArray) -> AnyArray:
    return -likelihood.value_and_gradient(vector)[0] / likelihood.data.weights.sum()


@stepwise
def solve(likelihood: Likelihood, controls: Controls) -> Solution:
    """Not differentiable."""
    xp, data, layout = namespace(likelihood, controls), likelihood.data, likelihood.layout

    def curvature(vector: AnyArray, _: None) -> tuple[Curvature, None]:
        at = likelihood.curvature(vector)
        return at._replace(hessian=_made_positive(at.hessian)), None

    events = xp.sum(data.weights * (data.event != 0))
    reach = xp.tile(likelihood.reach, len(layout.coefficients))
    reach = xp.pad(reach, (0, len(controls.init) - len(reach)), constant_values=1)
    size, no_penalty = xp.where(events > 0, events, 1), xp.zeros((), controls.init.dtype)
    problem = Problem(likelihood.value_and_gradient, curvature, size, reach, no_penalty)
    solution = minimize(problem, controls.init, reachable_tol(controls.tol), controls.max_iter, None)[0]
    return solution._replace(status=xp.where(events > 0, solution.status, np.int32(Status.NO_EVENTS)))
