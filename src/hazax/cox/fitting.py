"""Maximise the partial likelihood, and differentiate the maximum by the implicit function theorem."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from hazax.arrays import AnyArray, namespace
from hazax.compiling import is_host, stepwise
from hazax.cox.design import Rows
from hazax.cox.likelihood import Derivatives, value_and_residuals
from hazax.cox.ties import TieMethod
from hazax.errors import Status
from hazax.inputs import unless_bad
from hazax.linalg import dot
from hazax.optimize.batching import batched_under_vmap
from hazax.optimize.controls import Controls, reachable_tol, rounding_noise
from hazax.optimize.newton import Curvature, Problem, Solution, minimize
from hazax.risk.sharded import over_shards


class Fit(NamedTuple):
    """The result of `cox.fit`."""

    coef: AnyArray
    covariance: AnyArray
    """A⁻¹ J A⁻¹, with J the information and A = J + 2 · penalty · I. Without a penalty this is J⁻¹."""
    log_likelihood: AnyArray
    """At `coef`, without the penalty."""
    converged: AnyArray
    status: AnyArray
    """A `hazax.Status`."""
    n_iter: AnyArray
    kkt: AnyArray
    """maxⱼ abs(penalised scoreⱼ) / √(Aⱼⱼ · weighted events), which `tol` bounds."""


def problem_for(rows: Rows, model: Any, penalty: AnyArray, unit: Any = 1) -> Problem:
    """Minimise −ℓ / unit, of the rows' likelihood `model`. The by-product of its curvature is the slots' means."""
    xp, events = namespace(rows), rows.risk.total(model.event_weights.sum())
    removed = events * (rows.centres**2).max(axis=1)

    latest: list[Any] = [None]  # the solver takes its Hessian where it took its last gradient

    def value_and_gradient(coef: AnyArray) -> tuple[AnyArray, AnyArray]:
        eta = rows.linear_predictor(coef)
        value, residuals = value_and_residuals(model, slopes := model.slopes(eta))
        value, gradient = -value / unit, -rows.project(residuals) / unit
        if is_host(coef):
            latest[:] = coef, (eta, slopes, value, gradient)
        return value, gradient

    def curvature(coef: AnyArray, old_means: AnyArray | None) -> tuple[Curvature, AnyArray]:
        if latest[0] is coef:
            eta, slopes, value, gradient = latest[1]
            at = model.derivatives(eta, rows.columns, old_means, slopes)
        else:
            at = model.derivatives(rows.linear_predictor(coef), rows.columns, old_means)
            value, gradient = -at.log_likelihood / unit, -rows.project(at.residuals) / unit
        return Curvature(value, gradient, at.information / unit, rounding_noise(at.moments, removed) / unit), at.means

    return Problem(value_and_gradient, curvature, xp.where(events > 0, events, 1) / unit, rows.reach, penalty)


def unless_eventless(status: AnyArray, rows: Rows, penalty: AnyArray) -> AnyArray:
    xp = namespace(status, rows)
    has_events = rows.risk.largest(xp.max(rows.risk.event & (rows.weights > 0)).astype(np.int32)) > 0
    return xp.where(has_events | (penalty > 0), status, np.int32(Status.NO_EVENTS))


def solve_with_means(rows: Rows, penalty: AnyArray, controls: Controls, model: Any) -> tuple[Solution, AnyArray]:
    """Minimise the negative penalised log likelihood, and give the slots' means there. Not differentiable."""
    chex.assert_shape(rows.columns, (len(controls.init), rows.risk.n_rows))
    chex.assert_rank([penalty, controls.tol, controls.max_iter], 0)
    means = namespace(rows).zeros((len(rows.columns), rows.risk.n_slots), rows.weights.dtype)
    problem = problem_for(rows, model, penalty)
    solution, means = minimize(problem, controls.init, reachable_tol(controls.tol), controls.max_iter, means)
    return solution._replace(status=unless_eventless(solution.status, rows, penalty)), means


@stepwise
def solve(rows: Rows, penalty: AnyArray, controls: Controls, method: TieMethod) -> Solution:
    return solve_with_means(rows, penalty, controls, method.likelihood(rows.risk, rows.weights))[0]


def score_at(coef: AnyArray, rows: Rows, method: TieMethod) -> AnyArray:
    model = method.likelihood(rows.risk, rows.weights)
    return rows.project(value_and_residuals(model, model.slopes(rows.linear_predictor(coef)))[1])


def derivatives_at(coef: AnyArray, rows: Rows, method: TieMethod) -> Derivatives:
    return method.likelihood(rows.risk, rows.weights).derivatives(rows.linear_predictor(coef), rows.columns)


def model_covariance(inverse: Any, information: Any, penalty: Any) -> Any:
    """A⁻¹ J A⁻¹. Its other form, A⁻¹ − 2λA⁻², is exact without a penalty but cancels under a heavy one."""
    sandwich = dot(dot(inverse, information), inverse)
    xp = namespace(inverse, penalty)
    return xp.where(penalty == 0, inverse - dot(2 * penalty * inverse, inverse), (sandwich + sandwich.T) / 2)


class _Maximum(NamedTuple):
    coef: AnyArray
    log_likelihood: AnyArray
    information: AnyArray
    inverse: AnyArray
    status: AnyArray
    n_iter: AnyArray
    kkt: AnyArray


def _as_maximum(solution: Solution) -> _Maximum:
    point, plain = solution.final, solution.final.unpenalised
    return _Maximum(point.x, -plain.value, plain.hessian, point.inverse, solution.status, solution.n_iter, solution.kkt)


@jax.custom_jvp
def _maximum(rows: Rows, penalty: AnyArray, controls: Controls, method: TieMethod) -> _Maximum:
    return _as_maximum(batched_under_vmap(solve, rows.risk.n_rows)(rows, penalty, controls, method))


def _maximum_jvp(primals: Any, tangents: Any) -> tuple[_Maximum, _Maximum]:
    """The penalised score stays 0 as the inputs move, so A · d(coef) is its change at fixed coefficients."""
    best = _maximum(*primals)  # through the rule again, which makes higher derivatives right
    rows, penalty, _, method = primals
    inputs = {"columns": rows.columns, "offset": rows.offset, "weights": rows.weights, "penalty": penalty}
    moves = tangents[0]._asdict() | {"penalty": tangents[1]}
    moves = {name: moves[name] for name in inputs if not isinstance(moves[name], SymbolicZero)}
    moving = {name: inputs[name] for name in moves}

    def unpack(moved: dict[str, AnyArray]) -> tuple[Rows, AnyArray]:
        now = inputs | moved
        return rows._replace(columns=now["columns"], offset=now["offset"], weights=now["weights"]), now["penalty"]

    def penalised_score(moved: dict[str, AnyArray]) -> AnyArray:
        rows, penalty = unpack(moved)
        return score_at(best.coef, rows, method) - 2 * penalty * best.coef

    @jax.checkpoint  # most callers differentiate only the coefficients, and should not pay to linearise this
    def summaries(coef: AnyArray, moved: dict[str, AnyArray]) -> tuple[AnyArray, AnyArray, AnyArray]:
        rows, penalty = unpack(moved)
        at = derivatives_at(coef, rows, method)
        return at.log_likelihood, at.information, at.information + 2 * penalty * jnp.eye(len(coef), dtype=coef.dtype)

    d_coef = dot(best.inverse, jax.jvp(penalised_score, (moving,), (moves,))[1])
    d_value, d_information, d_penalised = jax.jvp(summaries, (best.coef, moving), (d_coef, moves))[1]
    d_inverse = -dot(dot(best.inverse, d_penalised), best.inverse)
    smooth = unless_bad(best.status, (d_coef, d_value, d_information, d_inverse))
    return best, _Maximum(*smooth, *(zero_from_primal(value) for value in (best.status, best.n_iter, best.kkt)))


_maximum.defjvp(_maximum_jvp, symbolic_zeros=True)


@jax.custom_jvp
def known_maximum(rows: Rows, penalty: AnyArray, controls: Controls, method: TieMethod) -> AnyArray:
    """`controls.init`, which is the maximum already, with the derivatives of a maximum."""
    return controls.init


known_maximum.defjvp(lambda *arguments: tuple(part.coef for part in _maximum_jvp(*arguments)), symbolic_zeros=True)


@over_shards
@stepwise
def differentiable_fit(
    rows: Rows, penalty: AnyArray, controls: Controls, input_status: AnyArray, method: TieMethod
) -> Fit:
    xp = namespace(rows, input_status)
    # A bad lane must not keep the others waiting.
    controls = controls._replace(max_iter=xp.where(input_status == 0, controls.max_iter, 0))
    arguments = (rows, penalty, controls, method)
    best = _as_maximum(solve(*arguments)) if is_host(arguments) else _maximum(*arguments)
    status = xp.where(input_status == 0, best.status, input_status).astype(np.int32)
    covariance = model_covariance(best.inverse, best.information, penalty)
    result = Fit(best.coef, covariance, best.log_likelihood, status == Status.CONVERGED, status, best.n_iter, best.kkt)
    return unless_bad(status >= Status.NO_EVENTS, result)
