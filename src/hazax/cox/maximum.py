"""Maximise the partial likelihood, with or without a ridge penalty."""

from typing import Any, NamedTuple

import chex
import numpy as np

from hazax._core.arrays import namespace, stop_gradient
from hazax._core.checks import Checker
from hazax._core.compiling import is_host, stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, Shared
from hazax.cox.derivatives import derivatives_at, score_at
from hazax.cox.design import CoxData
from hazax.cox.ties import Likelihood
from hazax.errors import Status
from hazax.optimize.batching import batched_under_vmap
from hazax.optimize.controls import Controls, reachable_tol, rounding_noise
from hazax.optimize.implicit import Conditions, Minimum, as_minimum
from hazax.optimize.newton import Curvature, Problem, Solution, minimize
from hazax.optimize.quadratic import is_definite, times, with_ridge
from hazax.risk.sharded import over_shards


class Fit(NamedTuple):
    """The result of `cox.fit`.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> result = hazax.cox.fit(X, risk)
        >>> print(result.converged, hazax.Status(result.status).name)
        True CONVERGED
    """

    coef: AnyArray
    """(p,) the estimates."""
    covariance: AnyArray
    """(p, p) A⁻¹ J A⁻¹, with J the information and A = J + 2P. Without a penalty this is J⁻¹."""
    log_likelihood: AnyArray
    """The log partial likelihood at `coef`, without the penalty."""
    converged: AnyArray
    """Whether the optimality conditions hold."""
    status: AnyArray
    """The `hazax.Status` that says why the fit ended."""
    n_iter: AnyArray
    """The number of steps that the solver took."""
    kkt: AnyArray
    """maxⱼ abs(penalised scoreⱼ) / √(Aⱼⱼ · weighted events), which `tol` bounds."""


def problem_for(data: CoxData, model: Any, penalty: AnyArray, unit: Any = 1) -> Problem:
    """Minimise −ℓ / unit, of the data's likelihood `model`. The by-product of its curvature is the slots' means."""
    events = data.risk.total(model.event_weights.sum())
    removed = events * (data.centres**2).max(axis=1)
    latest: list[Any] = [None]  # the solver takes its Hessian where it took its last gradient

    def value_and_gradient(coef: AnyArray) -> tuple[AnyArray, AnyArray]:
        eta = data.linear_predictor(coef)
        slopes = model.slopes(eta)
        value = -slopes.log_likelihood / unit
        gradient = -data.project(model.event_weights - slopes.expected) / unit
        if is_host(coef):
            latest[:] = coef, (eta, slopes, value, gradient)
        return value, gradient

    def curvature(coef: AnyArray, old_means: AnyArray | None) -> tuple[Curvature, AnyArray]:
        if latest[0] is coef:
            eta, slopes, value, gradient = latest[1]
            at = model.derivatives(eta, data.columns, old_means, slopes)
        else:
            at = model.derivatives(data.linear_predictor(coef), data.columns, old_means)
            value, gradient = -at.log_likelihood / unit, -data.project(at.residuals) / unit
        return Curvature(value, gradient, at.information / unit, rounding_noise(at.moments, removed) / unit), at.means

    size = namespace(data).where(events > 0, events, 1) / unit
    return Problem(value_and_gradient, curvature, size, data.reach, penalty)


def unless_eventless(status: AnyArray, data: CoxData, penalty: AnyArray) -> AnyArray:
    xp = namespace(status, data)
    has_events = data.risk.largest(xp.max(data.risk.event & (data.weights > 0)).astype(np.int32)) > 0
    return xp.where(has_events | is_definite(penalty), status, np.int32(Status.NO_EVENTS))


def maximise(data: CoxData, model: Likelihood, penalty: AnyArray, controls: Controls) -> tuple[Solution, AnyArray]:
    """The maximum of the data's penalised likelihood `model`, and the slots' means there. It has no derivative."""
    chex.assert_shape(data.columns, (len(controls.init), data.risk.n_rows))
    chex.assert_rank([controls.tol, controls.max_iter], 0)
    means = namespace(data).zeros((len(data.columns), data.risk.n_slots), data.weights.dtype)
    problem = problem_for(data, model, penalty)
    solution, means = minimize(problem, controls.init, reachable_tol(controls.tol), controls.max_iter, means)
    return solution._replace(status=unless_eventless(solution.status, data, penalty)), means


@stepwise
def solve(data: CoxData, penalty: AnyArray, controls: Controls) -> Solution:
    return maximise(data, data.likelihood(), penalty, controls)[0]


def model_covariance(inverse: AnyArray, information: AnyArray, penalty: AnyArray) -> AnyArray:
    """A⁻¹ J A⁻¹. Its other form, A⁻¹ − 2A⁻¹PA⁻¹, is exact without a penalty but cancels under a heavy one."""
    sandwich = dot(dot(inverse, information), inverse)
    xp = namespace(inverse, penalty)
    return xp.where(
        (penalty == 0).all(), inverse - 2 * dot(times(penalty, inverse), inverse), (sandwich + sandwich.T) / 2
    )


def _curvature(coef: AnyArray, data: CoxData, penalty: AnyArray) -> tuple[AnyArray, Any]:
    at = derivatives_at(coef, data)
    return with_ridge(at.information, penalty), (-at.log_likelihood, at.information)


RIDGE = Conditions(lambda coef, data, penalty: 2 * times(penalty, coef) - score_at(coef, data), _curvature)
"""Of the negative penalised log likelihood."""


@over_shards
@stepwise
def differentiable_fit(
    data: CoxData, penalty: Shared[AnyArray], controls: Shared[Controls], status: Shared[AnyArray]
) -> Fit:
    """`status` is that of the input."""
    xp, is_differentiable = namespace(data, status), not is_host(data, penalty, controls)
    # A bad lane must not keep the others waiting.
    controls = controls._replace(max_iter=xp.where(status == 0, controls.max_iter, 0))
    solver = batched_under_vmap(solve) if is_differentiable else solve
    solution = solver(*stop_gradient((data, penalty, controls)))
    point = solution.final
    found = Minimum(point.x, point.inverse, (point.unpenalised.value, point.unpenalised.hessian))
    if is_differentiable:
        found = as_minimum(RIDGE, found, solution.status, (data, penalty))
    value, information = found.by_products
    status = Checker(status=status).overriding(solution.status)
    covariance = model_covariance(found.inverse, information, penalty)
    result = Fit(found.x, covariance, -value, status == Status.CONVERGED, status, solution.n_iter, solution.kkt)
    return nan_if_failed(status >= Status.NO_EVENTS, result)
