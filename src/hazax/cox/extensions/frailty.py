"""Shared frailty by penalised partial likelihood, with no matrix over clusters.

At a given variance, the coefficients and the log frailties b are found by Newton's method, with conjugate gradients on
exact Hessian products. The information of b is close to diag(E) − EEᵀ / ΣE, E being each cluster's expected events.
That form preconditions the steps, and gives the log-normal model its determinant and most of its trace.
"""

from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import namespace
from hazax._core.compiling import stepwise
from hazax._core.control import fori_loop, tree_where, while_loop
from hazax._core.numerics.linalg import conjugate_gradients, map_columns, whitening
from hazax._core.numerics.significance import special_functions
from hazax._core.roles import AnyArray, Static
from hazax.cox.design import CoxData
from hazax.cox.likelihood import PartialLikelihood
from hazax.optimize.line_search import MOST_BACKTRACKS, is_acceptable, shortening
from hazax.risk.units import Units

_MOST_PRODUCTS = 500
_PROBED_ROWS = 200_000


class FrailtyProblem(NamedTuple):
    data: CoxData
    clusters: Units


class _Objective:
    """The negative penalised log likelihood at one variance, of x: the coefficients, and then the log frailties."""

    def __init__(self, problem: FrailtyProblem, variance: AnyArray, gamma: bool):
        self.data, self.clusters = problem
        self.variance, self.gamma = variance, gamma
        self.xp, self.p = namespace(problem), len(self.data.columns)
        self.model = PartialLikelihood(self.data.risk, self.data.weights, self.data.method.efron)
        self.events = self.clusters.totals(self.model.event_weights)

    def along(self, x: AnyArray) -> AnyArray:
        """The linear predictor, without the offset."""
        return x[: self.p] @ self.data.columns + x[self.p :][self.clusters.codes]

    def project(self, values: AnyArray, prior: AnyArray) -> AnyArray:
        """The transpose of `along`, with the prior's part added for the frailties."""
        return self.xp.concatenate([self.data.columns @ values, self.clusters.totals(values) + prior])

    def at(self, x: AnyArray) -> tuple[AnyArray, AnyArray, Any]:
        """The value, the gradient, and the likelihood's slopes."""
        logs, slopes = x[self.p :], self.model.slopes(self.along(x) + self.data.offset)
        pull = self.xp.expm1(logs) if self.gamma else logs
        value = (pull - logs if self.gamma else logs**2 / 2).sum() / self.variance - slopes.log_likelihood
        return value, self.project(slopes.expected - self.model.event_weights, pull / self.variance), slopes


class _Information:
    """The penalised information at x: as exact products, and with the frailties' block in the approximate form."""

    def __init__(self, objective: _Objective, x: AnyArray, slopes: Any):
        xp, data, clusters, variance = objective.xp, objective.data, objective.clusters, objective.variance
        self._objective, self._p, self._product = objective, objective.p, objective.model.information_product(slopes)
        self._prior = (xp.exp(x[self._p :]) if objective.gamma else 1) / variance

        def of_column(column: AnyArray) -> tuple[AnyArray, AnyArray]:
            bent = self._product(column)
            return data.columns @ bent, clusters.totals(bent)

        (own, cross), expected = map_columns(of_column, data.columns), clusters.totals(slopes.expected)
        self._diagonal, self._shares = expected + self._prior, expected / (expected + self._prior)
        self._slack = xp.sum(self._shares * self._prior)
        self._responses = self._frailty_solve(cross)
        half = whitening(own - cross @ self._responses.T)
        self._covariance = half.T @ half
        self.log_determinant = xp.log(variance * self._diagonal).sum() + xp.log(self._slack / expected.sum())

    def _frailty_solve(self, vectors: AnyArray) -> AnyArray:
        return vectors / self._diagonal + self._shares * (vectors @ self._shares)[..., None] / self._slack

    def roughly_solve(self, vector: AnyArray) -> AnyArray:
        coef = self._covariance @ (vector[: self._p] - self._responses @ vector[self._p :])
        return self._objective.xp.concatenate([coef, self._frailty_solve(vector[self._p :]) - coef @ self._responses])

    def _times(self, vector: AnyArray) -> AnyArray:
        return self._objective.project(self._product(self._objective.along(vector)), self._prior * vector[self._p :])

    def solve(self, vector: AnyArray, tol: float) -> AnyArray:
        return conjugate_gradients(self._times, vector, self.roughly_solve, tol, _MOST_PRODUCTS)

    def frailty_variances(self) -> AnyArray:
        """The diagonal of the inverse: the approximate form's, corrected by probes of random sign.

        On small data each cluster has a probe of its own, and the result is exact.
        """
        xp, clusters, size = self._objective.xp, self._objective.clusters, len(self._diagonal)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
        count = xp.minimum(xp.max(clusters.codes) + 1, max(_PROBED_ROWS // self._objective.data.risk.n_rows, 1))

        def corrected(index: AnyArray, variances: AnyArray) -> AnyArray:
            probe = xp.concatenate([xp.zeros(self._p), signs * (xp.arange(size) % count == index)])
            return variances + (probe * (self.solve(probe, 1e-8) - self.roughly_solve(probe)))[self._p :]

        through_coef = xp.sum(self._responses * (self._covariance @ self._responses), axis=0)
        return fori_loop(count, corrected, 1 / self._diagonal + self._shares**2 / self._slack + through_coef)


class Profile(NamedTuple):
    """The fit at one variance."""

    x: Any
    imbalance: Any
    """Positive if the variance should be larger."""
    log_likelihood: Any
    """With the frailties integrated out; by Laplace's approximation if they are log-normal."""
    kkt: Any
    n_iter: Any


@stepwise
def profile(
    problem: FrailtyProblem, init: AnyArray, variance: AnyArray, tol: AnyArray, max_iter: AnyArray, gamma: Static[bool]
) -> Profile:
    objective = _Objective(problem, variance, gamma)
    xp, events, size = objective.xp, objective.events, objective.events.sum()

    def unfinished(state: Any) -> AnyArray:
        return (state[1] > tol) & (state[2] < max_iter)

    def step(state: Any) -> Any:
        x, _, count, _ = state
        value, gradient, slopes = objective.at(x)
        information = _Information(objective, x, slopes)
        kkt = xp.sqrt(abs(gradient @ information.roughly_solve(gradient)) / size)
        move = -information.solve(xp.where(kkt > tol, gradient, 0), 1e-5)

        def attempt(trial: Any) -> Any:
            _, tries, length = trial
            new_value, new_gradient, _ = objective.at(x + length * move)
            rise, slope = new_value - value, length * (gradient @ move)
            accept = is_acceptable(rise, slope, length * (new_gradient @ move), abs(value) + size)
            return accept, tries + 1, xp.where(accept, length, length * shortening(rise, slope))

        found, _, length = while_loop(lambda t: ~t[0] & (t[1] < MOST_BACKTRACKS), attempt, (kkt <= tol, 0, 1.0))
        return tree_where(found, x + length * move, x), kkt, count + 1, (information.log_determinant, value)

    x, kkt, count, (log_determinant, value) = while_loop(unfinished, step, (init, np.inf, 0, (0.0, 0.0)))
    logs, shape = x[objective.p :], 1 / variance
    if not gamma:  # REML's equation, to which an empty cluster adds nothing
        variances = _Information(objective, x, objective.at(x)[2]).frailty_variances()
        return Profile(x, xp.sum(logs**2 + variances - variance) * shape**2, -value - log_determinant / 2, kkt, count)
    shrinkage, special = xp.log1p(events * variance), special_functions(xp)
    slope = xp.sum(logs - xp.expm1(logs) - shrinkage + special.digamma(shape + events) - special.digamma(shape))
    integrated = events - shape * shrinkage - events * xp.log(shape + events)
    integrated += special.gammaln(shape + events) - special.gammaln(shape)
    return Profile(x, -slope * shape**2, integrated.sum() - value, kkt, count)


@stepwise
def covariance(problem: FrailtyProblem, x: AnyArray, variance: AnyArray, gamma: Static[bool]) -> AnyArray:
    """The coefficients' block of the exact inverse of the penalised information."""
    objective = _Objective(problem, variance, gamma)
    information, p = _Information(objective, x, objective.at(x)[2]), objective.p
    block = map_columns(lambda axis: information.solve(axis, 1e-10)[:p], objective.xp.eye(p, len(x)))
    return (block + block.T) / 2
