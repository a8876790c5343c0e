"""Minimise a smooth convex function whose Hessian costs much more than its gradient.

Each round takes an exact Hessian, checks the optimality conditions with it, and then takes quasi-Newton (BFGS) steps
from it. A typical fit needs two Hessians: one at the start, and one that certifies the solution. On host
data the loops are Python's, and otherwise they are traced.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import namespace
from hazax._core.control import first_true, report, tree_where, while_loop
from hazax._core.memory import check_information_fits
from hazax._core.numerics.linalg import dot, whitening
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.optimize import quadratic
from hazax.optimize.line_search import MOST_BACKTRACKS, RUNNING, is_acceptable, shortening

_STEPS_PER_ROUND = 25
_COLLAPSE = 1e3  # a variance that grew this much on the way belongs to a parameter that the data no longer hold


class Curvature(NamedTuple):
    """A function and its first two derivatives at one point."""

    value: AnyArray
    gradient: AnyArray
    hessian: AnyArray
    noise: AnyArray
    """Per parameter, the curvature that rounding alone could have produced."""


class Problem(NamedTuple):
    """Minimise f(x) + xᵀPx, P being the `penalty`. The callables describe f."""

    value_and_gradient: Callable[[AnyArray], tuple[AnyArray, AnyArray]]
    curvature: Callable[[AnyArray, Any], tuple[Curvature, Any]]
    """It also replaces a by-product, of which the last is returned."""
    size: AnyArray
    """How many observations the objective sums over. Tolerances are relative to it."""
    reach: AnyArray
    """Per parameter, the most that a unit step changes any linear predictor."""
    penalty: AnyArray


class Point(NamedTuple):
    """A point at which the Hessian was taken."""

    x: AnyArray
    at: Curvature
    """The objective, penalty included."""
    unpenalised: Curvature
    inverse: AnyArray
    """The inverse Hessian, damped by the noise if it is singular."""
    singular: AnyArray
    """Per parameter, whether its curvature given the others is lost in rounding."""


class Solution(NamedTuple):
    final: Point
    initial: Point
    status: AnyArray
    n_iter: AnyArray
    kkt: AnyArray
    """max |gradient| / √(Hessian diagonal · size)."""
    diverging: AnyArray
    """Per parameter, whether it runs to infinity."""


class _Walk(NamedTuple):
    x: AnyArray
    value: AnyArray
    gradient: AnyArray
    inverse: AnyArray
    length: AnyArray
    """The share of the quasi-Newton step to try next."""
    steps: AnyArray
    backtracks: AnyArray


def _penalised(problem: Problem, x: AnyArray, value: AnyArray, gradient: AnyArray) -> tuple[AnyArray, AnyArray]:
    pull = quadratic.times(problem.penalty, x)
    return value + dot(pull, x), gradient + 2 * pull


def _examine(problem: Problem, x: AnyArray, plain: Curvature) -> Point:
    xp = namespace(x)
    identity = xp.eye(len(x), dtype=x.dtype)
    hessian = quadratic.with_ridge(plain.hessian, problem.penalty)
    at = Curvature(*_penalised(problem, x, plain.value, plain.gradient), hessian, plain.noise)
    noise = xp.where(at.noise > 0, at.noise, 1)

    def invert(state: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        attempt = state[0]
        damping = xp.where(attempt > 0, 100.0 ** (attempt - 1), 0) * noise
        half = whitening(at.hessian + damping * identity)
        return attempt + 1, dot(half.T, half)

    def unusable(state: tuple[AnyArray, AnyArray]) -> AnyArray:
        return (state[0] < 4) & ~xp.all(xp.diag(state[1]) * at.noise < 1 + (state[0] > 1))

    attempts, inverse = while_loop(unusable, invert, (xp.zeros((), x.dtype), identity * np.nan))
    lost = xp.diag(inverse) * noise
    return Point(x, at, plain, inverse, (attempts > 1) & (lost > 1e-4 * xp.max(lost, initial=0)))


def _descend(problem: Problem, point: Point, tol: AnyArray, most_steps: AnyArray) -> _Walk:
    """Take BFGS steps with a backtracking line search. The objective is evaluated in one place, to compile once."""
    xp = namespace(point.x)

    def decrement(walk: _Walk) -> AnyArray:
        return dot(walk.gradient, dot(walk.inverse, walk.gradient)) / problem.size

    def unfinished(walk: _Walk) -> AnyArray:
        left = decrement(walk)
        report(lambda: np.log(left) / np.log(tol**2), left)  # the decrement falls about geometrically, from about 1
        far = (walk.steps == 0) | (left > tol**2)
        return far & (walk.steps < most_steps) & (walk.backtracks < MOST_BACKTRACKS)

    def try_step(walk: _Walk) -> _Walk:
        step = -walk.length * dot(walk.inverse, walk.gradient)
        x = walk.x + step
        value, gradient = _penalised(problem, x, *problem.value_and_gradient(x))
        slope, new_slope, rise = dot(walk.gradient, step), dot(gradient, step), value - walk.value
        accept = is_acceptable(rise, slope, new_slope, xp.abs(walk.value) + problem.size)

        bend = new_slope - slope
        image = dot(walk.inverse, gradient - walk.gradient)
        half = xp.outer(step / bend, (1 + dot(gradient - walk.gradient, image) / bend) / 2 * step - image)
        inverse = xp.where(bend > -1e-3 * slope, walk.inverse + half + half.T, walk.inverse)
        moved = _Walk(x, value, gradient, inverse, xp.ones_like(value), walk.steps + 1, 0 * walk.backtracks)

        refused = walk._replace(length=walk.length * shortening(rise, slope), backtracks=walk.backtracks + 1)
        return tree_where(accept, moved, refused)

    zero = xp.zeros((), np.int32)
    start = _Walk(point.x, point.at.value, point.at.gradient, point.inverse, xp.ones_like(point.at.value), zero, zero)
    return while_loop(unfinished, try_step, start)


def _judge(problem: Problem, point: Point, initial: Point, tol: AnyArray, n_iter: AnyArray, fallback: Any) -> Solution:
    """Decide from an exact Hessian whether to stop. `fallback` is the status if nothing is found."""
    xp, at, eps = namespace(point.x), point.at, np.finfo(point.x.dtype).eps
    scale = xp.sqrt(xp.maximum(xp.diag(at.hessian), at.noise) * problem.size)
    kkt = xp.max(xp.where(at.gradient == 0, 0, xp.abs(at.gradient) / scale), initial=0)
    step = dot(point.inverse, at.gradient)
    decrement = dot(at.gradient, step) / problem.size

    # On the way to infinity the gradient vanishes too, but the Newton step does not shrink with it.
    moving = xp.abs(step) * problem.reach > 1e-3 + 1e-4 * xp.abs(point.x) * problem.reach
    is_loose = ~quadratic.is_definite(problem.penalty)
    singular = point.singular.any() & is_loose
    # A small gradient says little along nearly collinear columns, so the decrement must be small as well.
    converged = (kkt <= tol) & (decrement <= (30 * tol) ** 2) & ~moving.any() & ~singular
    # The start is judged by its step, since a heavy penalty makes the whole solution smaller than any tolerance.
    converged &= (n_iter > 0) | (fallback != RUNNING) | xp.all(xp.abs(step) <= 1e-6 * xp.abs(point.x))

    out_of_steps = fallback != RUNNING
    flat = decrement <= xp.where(singular, eps ** (2 / 3), eps)
    collapsed = xp.diag(point.inverse) > _COLLAPSE * xp.diag(initial.inverse)
    extent = xp.where(collapsed & (moving | singular), xp.abs(point.x) * problem.reach, 0)
    separated = (extent > 0).any() & (flat | out_of_steps) & is_loose & ~initial.singular.any()
    reasons = {
        Status.NOT_FINITE: ~(xp.isfinite(at.value) & xp.isfinite(at.hessian).all() & xp.isfinite(decrement)),
        Status.CONVERGED: converged,
        Status.SEPARATION: separated,
        Status.SINGULAR: singular & (flat | out_of_steps),
    }
    status = first_true(reasons, fallback)
    diverging = (status == Status.SEPARATION) & (extent >= 0.1 * xp.max(extent, initial=0))
    return Solution(point, initial, status, n_iter, kkt, diverging)


def _with_borrowed(
    problem: Problem, init: AnyArray, borrowed: Curvature, tol: AnyArray, max_iter: AnyArray
) -> Solution:
    """Descend with a Hessian from elsewhere. That is conclusive only with a penalty, which rules out divergence."""
    xp, start = namespace(init), _examine(problem, init, borrowed)
    most_steps = min(_STEPS_PER_ROUND, 8 + len(init) // 8)  # by then a fresh Hessian would have been cheaper
    is_held = quadratic.is_definite(problem.penalty)
    walk = _descend(problem, start, tol / 3, xp.where(is_held, xp.minimum(max_iter, most_steps), 0))
    value, gradient = _penalised(problem._replace(penalty=-problem.penalty), walk.x, walk.value, walk.gradient)
    at, plain = start.at._replace(value=walk.value, gradient=walk.gradient), Curvature(value, gradient, *borrowed[2:])
    solution = _judge(problem, Point(walk.x, at, plain, walk.inverse, start.singular), start, tol, walk.steps, RUNNING)
    settled = (solution.status == Status.CONVERGED) & is_held
    return solution._replace(status=xp.where(settled, solution.status, RUNNING))


def minimize(
    problem: Problem,
    init: AnyArray,
    tol: AnyArray,
    max_iter: AnyArray,
    by_product: Any,
    borrowed: Curvature | None = None,
) -> tuple[Solution, Any]:
    """Minimise from `init`, taking at most `max_iter` steps. Everything returned is computed at the final point.

    `borrowed` has the value and gradient at `init`, and a Hessian from nearby, which may then be the one returned.
    """
    check_information_fits(len(init))
    xp = namespace(init)

    def one_round(state: tuple[AnyArray, Solution, Any]) -> tuple[AnyArray, Solution, Any]:
        begun, last, by_product = state
        most_steps = xp.where(begun, xp.minimum(max_iter - last.n_iter, _STEPS_PER_ROUND), 0)
        # Aim below the tolerance, since the BFGS matrix only estimates the distance left.
        walk = _descend(problem, last.final, tol / 3, most_steps)
        plain, by_product = problem.curvature(walk.x, by_product)
        point, n_iter = _examine(problem, walk.x, plain), last.n_iter + walk.steps
        stuck = begun & (walk.steps == 0)
        fallback = first_true({Status.MAX_ITER: n_iter >= max_iter, Status.LINE_SEARCH_FAILED: stuck}, RUNNING)
        return (
            xp.array(True),
            _judge(problem, point, tree_where(begun, last.initial, point), tol, n_iter, fallback),
            by_product,
        )

    if borrowed is None:
        p, no = len(init), xp.zeros(len(init), bool)
        scalar, vector, matrix = (xp.zeros((p,) * rank, init.dtype) for rank in range(3))
        zeros = Curvature(scalar, vector, matrix, vector)
        blank = Point(init, zeros, zeros, matrix, no)
        before = Solution(blank, blank, xp.int32(RUNNING), xp.int32(0), scalar, no)
    else:
        before = _with_borrowed(problem, init, borrowed, tol, max_iter)
    state = (xp.array(False), before, by_product)
    return while_loop(lambda state: state[1].status == RUNNING, one_round, state)[1:]
