"""Shared frailty by penalised partial likelihood, with no matrix over clusters.

At a given variance, the coefficients and the log frailties b are found by Newton's method, with conjugate gradients on
exact Hessian products. The information of b is close to diag(E) − EEᵀ / ΣE, E being each cluster's expected events.
That form preconditions the steps, and gives the log-normal model its determinant and most of its trace.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg
from jax.scipy.special import digamma, gammaln

from hazax.compiling import kernel
from hazax.cox.design import Rows
from hazax.cox.ties import TieMethod
from hazax.linalg import map_columns
from hazax.optimize.line_search import MOST_BACKTRACKS, is_acceptable, shortening, tree_where
from hazax.risk.units import Units

_MOST_PRODUCTS = 500
_PROBED_ROWS = 200_000


class FrailtyProblem(NamedTuple):
    rows: Rows
    method: TieMethod
    clusters: Units

    def linear_predictor(self, x: Array) -> Array:
        """x is the coefficients, and then the log frailties."""
        p = len(self.rows.columns)
        return self.rows.linear_predictor(x[:p]) + x[p:][self.clusters.codes]

    def objective(self, x: Array, variance: Array, gamma: bool) -> Array:
        logs, model = x[len(self.rows.columns) :], self.method.likelihood(self.rows.risk, self.rows.weights)
        return jnp.sum(jnp.expm1(logs) - logs if gamma else logs**2 / 2) / variance - model.value(
            self.linear_predictor(x)
        )


class _ApproximateInformation:
    """The penalised information, with its block for the frailties in the approximate form."""

    def __init__(self, data: FrailtyProblem, x: Array, variance: Array, gamma: bool):
        rows, self._p = data.rows, len(data.rows.columns)
        model, eta = data.method.likelihood(rows.risk, rows.weights), data.linear_predictor(x)
        slope, bend = jax.linearize(jax.grad(model.value), eta)

        def of_column(column: Array) -> tuple[Array, Array]:
            bent = -bend(column)
            return rows.columns @ bent, data.clusters.totals(bent)

        own, cross = map_columns(of_column, rows.columns)
        self.events = data.clusters.totals(model.event_weights)
        expected, prior = self.events - data.clusters.totals(slope), (jnp.exp(x[self._p :]) if gamma else 1) / variance
        self._diagonal, self._shares = expected + prior, expected / (expected + prior)
        self._slack = jnp.sum(self._shares * prior)
        self._responses = jax.vmap(self._frailty_solve)(cross)
        self.covariance = jnp.linalg.inv(own - cross @ self._responses.T)
        self.log_determinant = jnp.log(variance * self._diagonal).sum() + jnp.log(self._slack / expected.sum())

    def _frailty_solve(self, vector: Array) -> Array:
        return vector / self._diagonal + self._shares * (self._shares @ vector) / self._slack

    def solve(self, vector: Array) -> Array:
        coef = self.covariance @ (vector[: self._p] - self._responses @ vector[self._p :])
        return jnp.concatenate([coef, self._frailty_solve(vector[self._p :]) - coef @ self._responses])

    def frailty_variances(self) -> Array:
        through_coef = jnp.sum(self._responses * (self.covariance @ self._responses), axis=0)
        return 1 / self._diagonal + self._shares**2 / self._slack + through_coef


def _newton_solver(
    objective: Callable[[Array], Array], x: Array, arrow: _ApproximateInformation, tol: float
) -> Callable[[Array], Array]:
    product = jax.linearize(jax.grad(objective), x)[1]
    return lambda vector: cg(product, vector, M=arrow.solve, tol=tol, maxiter=_MOST_PRODUCTS)[0]


def _frailty_variances(data: FrailtyProblem, objective: Callable[[Array], Array], x: Array, variance: Array) -> Array:
    """The diagonal of the inverse information: the approximate form's, corrected by probes of random sign.

    On small data each cluster has a probe of its own, and the result is exact.
    """
    arrow, p, size = _ApproximateInformation(data, x, variance, False), len(data.rows.columns), len(data.clusters.room)
    solve, signs = _newton_solver(objective, x, arrow, 1e-8), jax.random.rademacher(jax.random.key(0), (size,), x.dtype)
    count = jnp.minimum(jnp.max(jnp.asarray(data.clusters.codes)) + 1, max(_PROBED_ROWS // data.rows.risk.n_rows, 1))

    def corrected(index: Array, variances: Array) -> Array:
        probe = jnp.pad(signs * (jnp.arange(size) % count == index), (p, 0))
        return variances + (probe * (solve(probe) - arrow.solve(probe)))[p:]

    return lax.fori_loop(0, count, corrected, arrow.frailty_variances())


class Profile(NamedTuple):
    """The fit at one variance."""

    x: Any
    imbalance: Any
    """Positive if the variance should be larger."""
    log_likelihood: Any
    """With the frailties integrated out; by Laplace's approximation if they are log-normal."""
    kkt: Any
    n_iter: Any


@partial(kernel, static=("gamma",), hot=True)
def profile(data: FrailtyProblem, init: Array, variance: Array, tol: Array, max_iter: Array, gamma: bool) -> Profile:
    objective = partial(data.objective, variance=variance, gamma=gamma)

    def unfinished(state: Any) -> Array:
        return (state[1] > tol) & (state[2] < max_iter)

    def step(state: Any) -> Any:
        x, _, count, _ = state
        arrow, (value, gradient) = _ApproximateInformation(data, x, variance, gamma), jax.value_and_grad(objective)(x)
        size = arrow.events.sum()
        kkt = jnp.sqrt(jnp.abs(gradient @ arrow.solve(gradient)) / size)
        move = -_newton_solver(objective, x, arrow, 1e-5)(jnp.where(kkt > tol, gradient, 0))

        def attempt(trial: Any) -> Any:
            _, tries, length = trial
            new_value, new_slope = jax.jvp(objective, (x + length * move,), (length * move,))
            rise, slope = new_value - value, length * (gradient @ move)
            accept = is_acceptable(rise, slope, new_slope, jnp.abs(value) + size)
            return accept, tries + 1, jnp.where(accept, length, length * shortening(rise, slope))

        found, _, length = lax.while_loop(lambda t: ~t[0] & (t[1] < MOST_BACKTRACKS), attempt, (kkt <= tol, 0, 1.0))
        facts = (arrow.events, arrow.log_determinant, value)
        return tree_where(found, x + length * move, x), kkt, count + 1, facts

    blank = jnp.zeros(len(data.clusters.room))
    x, kkt, count, facts = lax.while_loop(unfinished, step, (init, jnp.inf, 0, (blank, 0.0, 0.0)))
    (events, log_determinant, value), logs, shape = facts, x[len(data.rows.columns) :], 1 / variance
    if not gamma:  # REML's equation, to which an empty cluster adds nothing
        imbalance = jnp.sum(logs**2 + _frailty_variances(data, objective, x, variance) - variance) * shape**2
        return Profile(x, imbalance, -value - log_determinant / 2, kkt, count)
    shrinkage = jnp.log1p(events * variance)
    slope = jnp.sum(logs - jnp.expm1(logs) - shrinkage + digamma(shape + events) - digamma(shape))
    integrated = (
        events - shape * shrinkage - events * jnp.log(shape + events) + gammaln(shape + events) - gammaln(shape)
    )
    return Profile(x, -slope * shape**2, integrated.sum() - value, kkt, count)


@partial(kernel, static=("gamma",))
def covariance(data: FrailtyProblem, x: Array, variance: Array, gamma: bool) -> Array:
    """The coefficients' block of the exact inverse of the penalised information."""
    objective, p = partial(data.objective, variance=variance, gamma=gamma), len(data.rows.columns)
    solve = _newton_solver(objective, x, _ApproximateInformation(data, x, variance, gamma), 1e-10)
    block = lax.map(lambda j: solve(jnp.zeros_like(x).at[j].set(1))[:p], jnp.arange(p))
    return (block + block.T) / 2
