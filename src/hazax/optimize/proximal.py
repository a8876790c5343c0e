"""Follow the minimum of a smooth function plus a sparse penalty down a sequence of penalty strengths.

Each step minimises a quadratic model exactly and searches the line to its minimum. One Hessian, kept up by BFGS, serves
many strengths, and is taken afresh when slow steps have cost as much as that does.
"""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import namespace, set_at
from hazax._core.control import first_true, tree_where, while_loop
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.optimize.line_search import MOST_BACKTRACKS, RUNNING, is_acceptable, shortening
from hazax.optimize.newton import Problem
from hazax.optimize.penalties import Penalty
from hazax.optimize.tableau import Tableau, from_hessian, learn, minimize_model

_GOOD_CONTRACTION = 30.0  # a step that shrinks the violation less than this is partly wasted
_COLUMNS_PER_GRADIENT = 12  # a Hessian costs about one gradient for this many columns
_FLAT_STRIDES = 4  # this many long steps with no gradient left mean that the minimum is at infinity


class Solutions(NamedTuple):
    """With an entry for each strength."""

    x: AnyArray
    status: AnyArray
    n_iter: AnyArray
    kkt: AnyArray
    """The largest violation of the optimality conditions, each over √(Hessian diagonal · size)."""


class _Walk(NamedTuple):
    x: AnyArray
    value: AnyArray
    gradient: AnyArray
    """Of the smooth function alone, as `value` is."""
    stage: AnyArray
    """Which strength is being solved."""
    steps: AnyArray
    strode: AnyArray
    """Whether the last step was long."""
    flat_strides: AnyArray
    failures: AnyArray
    """Line searches that have failed in a row. Each brings a fresh Hessian."""
    wary: AnyArray
    """Whether one has failed at this strength. A model that leaves concavity out always points downhill."""
    waste: AnyArray
    """Steps lost since the last Hessian."""


def _begun(x: AnyArray, value: AnyArray, gradient: AnyArray, index: AnyArray, waste: AnyArray) -> _Walk:
    zero, no = np.int32(0), np.False_
    return _Walk(x, value, gradient, index, zero, no, zero, zero, no, waste)


def ends_path(status: AnyArray, penalty: Penalty) -> AnyArray:
    """A concave penalty has no other start from which to recover from a failure."""
    return (status != Status.CONVERGED) & (penalty.shape.concavity > 0)


def _violation(walk: _Walk, penalty: Penalty, alpha: AnyArray, yardstick: AnyArray) -> AnyArray:
    xp = namespace(walk.x)
    gradient, threshold = walk.gradient + penalty.smooth(walk.x, alpha)[1], penalty.threshold(alpha)
    excess = xp.where(walk.x == 0, xp.abs(gradient) - threshold, xp.abs(gradient + threshold * xp.sign(walk.x)))
    return xp.max(excess / yardstick, initial=0)


def _step(
    problem: Problem, penalty: Penalty, walk: _Walk, tableau: Tableau, alpha: AnyArray, slack: AnyArray
) -> tuple[_Walk, Tableau, AnyArray]:
    """Also gives the number of evaluations, which is `MOST_BACKTRACKS` if no better point was found."""
    xp = namespace(walk.x)
    threshold, (cost, pull) = penalty.threshold(alpha), penalty.smooth(walk.x, alpha)
    concavity = xp.where(walk.wary, 0, penalty.concavity(walk.x, alpha))
    tableau, target = minimize_model(tableau, walk.x, walk.gradient + pull, threshold, concavity, slack)

    def attempt(state: tuple[AnyArray, AnyArray, AnyArray, _Walk]) -> tuple[AnyArray, AnyArray, AnyArray, _Walk]:
        _, tries, length, _ = state
        x = target + (1 - length) * (walk.x - target)  # a whole step keeps the exact zeros
        step = x - walk.x
        value, gradient = problem.value_and_gradient(x)
        new_cost, new_pull = penalty.smooth(x, alpha)
        kinks = threshold * (xp.abs(x) - xp.abs(walk.x))
        slope, new_slope = (xp.sum(total * step + kinks) for total in (walk.gradient + pull, gradient + new_pull))
        rise = value - walk.value + new_cost - cost + kinks.sum()
        accept = is_acceptable(rise, slope, new_slope, xp.abs(walk.value) + problem.size) & (slope <= 0)
        tries = xp.where(slope <= 0, tries + 1, MOST_BACKTRACKS)
        return accept, tries, length * shortening(rise, slope), walk._replace(x=x, value=value, gradient=gradient)

    before = xp.array(False), np.int32(0), xp.ones_like(cost), walk
    accept, tries, _, moved = while_loop(lambda now: ~now[0] & (now[1] < MOST_BACKTRACKS), attempt, before)
    moved = tree_where(accept, moved, walk)
    change = moved.gradient - walk.gradient + (penalty.smooth(moved.x, alpha)[1] - pull)
    return moved, learn(tableau, moved.x - walk.x, change), tries


def follow(
    problem: Problem,
    penalty: Penalty,
    init: AnyArray,
    alphas: AnyArray,
    count: AnyArray,
    tols: AnyArray,
    max_iter: AnyArray,
) -> Solutions:
    """Solve for the first `count` of `alphas` in turn, each to its tolerance. `problem.penalty` is not used."""
    xp = namespace(init, alphas)
    alphas, tols = (
        xp.concatenate([values, values[-1:]]) for values in (alphas, tols)
    )  # a finished walk looks past the last
    patience = 4 + len(init) // _COLUMNS_PER_GRADIENT

    def with_fresh_hessian(state: tuple[_Walk, Solutions]) -> tuple[_Walk, Solutions]:
        walk, solutions = state
        at = problem.curvature(walk.x, None)[0]
        spread = xp.maximum(xp.diag(at.hessian), 1e3 * at.noise)
        yardstick = xp.sqrt(xp.where(spread > 0, spread, 1) * problem.size)

        def verdict(walk: _Walk) -> tuple[AnyArray, AnyArray]:
            kkt = _violation(walk, penalty, alphas[walk.stage], yardstick)
            reasons = {
                Status.NOT_FINITE: ~xp.isfinite(kkt + walk.value),
                Status.SEPARATION: walk.flat_strides >= _FLAT_STRIDES,
                Status.CONVERGED: (kkt <= tols[walk.stage]) & ~walk.strode,
                Status.LINE_SEARCH_FAILED: walk.failures >= 2,
                Status.MAX_ITER: walk.steps >= max_iter,
            }
            return first_true(reasons, RUNNING), kkt

        def record(state: tuple[_Walk, Solutions, AnyArray, AnyArray]) -> tuple[_Walk, Solutions, AnyArray, AnyArray]:
            walk, solutions, status, kkt = state
            found = (walk.x, status, walk.steps, kkt)
            solutions = Solutions(*(set_at(all, walk.stage, one) for all, one in zip(solutions, found, strict=True)))
            index = xp.where(ends_path(status, penalty), count, walk.stage + 1)
            walk = _begun(walk.x, walk.value, walk.gradient, index, walk.waste)
            return walk, solutions, *verdict(walk)

        def settled(walk: _Walk, solutions: Solutions) -> tuple[_Walk, Solutions, AnyArray]:
            state = (walk, solutions, *verdict(walk))
            state = while_loop(lambda now: (now[2] != RUNNING) & (now[0].stage < count), record, state)
            return state[0], state[1], state[3]

        def iterate(state: tuple[_Walk, Solutions, AnyArray, Tableau]) -> tuple[_Walk, Solutions, AnyArray, Tableau]:
            walk, solutions, kkt, tableau = state
            alpha, tol = alphas[walk.stage], tols[walk.stage]
            moved, tableau, tries = _step(problem, penalty, walk, tableau, alpha, yardstick * tol / 4)
            left, failed = _violation(moved, penalty, alpha, yardstick), tries == MOST_BACKTRACKS
            strides = xp.abs(moved.x - walk.x) * problem.reach > 0.1
            is_flat = xp.any(strides & penalty.is_free(moved.x, alpha)) & (left <= xp.minimum(tol, 1e-6))
            gain = xp.where(left <= tol, 1, xp.clip(xp.log(kkt / left) / xp.log(_GOOD_CONTRACTION), 0, 1))
            moved = moved._replace(
                steps=walk.steps + 1,
                strode=strides.any(),
                flat_strides=walk.flat_strides + is_flat,
                failures=(walk.failures + 1) * failed,
                wary=walk.wary | failed,
                waste=walk.waste + xp.where(failed, patience, tries - gain),
            )
            return *settled(moved, solutions), tableau

        walk = walk._replace(value=at.value, gradient=at.gradient, waste=xp.zeros_like(at.value))
        walk, solutions, kkt = settled(walk, solutions)
        tableau = from_hessian(at.hessian, penalty.ridge(alphas[walk.stage]) + at.noise)
        begin = (walk, solutions, kkt, tableau)
        return while_loop(lambda now: (now[0].stage < count) & (now[0].waste < patience), iterate, begin)[:2]

    scalar = xp.zeros((), init.dtype)
    room = len(alphas) - 1
    unknown, unsolved = xp.full(room, np.nan, init.dtype), xp.full(room, RUNNING, np.int32)
    solutions = Solutions(xp.zeros((room, len(init)), init.dtype), unsolved, 0 * unsolved, unknown)
    walk = _begun(init, scalar, xp.zeros_like(init), np.int32(0), scalar)
    return while_loop(lambda state: state[0].stage < count, with_fresh_hessian, (walk, solutions))[1]
