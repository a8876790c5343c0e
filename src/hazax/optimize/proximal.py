"""Follow the minimum of a smooth function plus a sparse penalty down a sequence of penalty strengths.

Each step minimises a quadratic model exactly and searches the line to its minimum. One Hessian, kept up by BFGS, serves
many strengths, and is taken afresh when slow steps have cost as much as that does.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from hazax.arrays import AnyArray
from hazax.errors import Status
from hazax.optimize.line_search import MOST_BACKTRACKS, RUNNING, is_acceptable, shortening, tree_where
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
    x: Array
    value: Array
    gradient: Array
    """Of the smooth function alone, as `value` is."""
    stage: Array
    """Which strength is being solved."""
    steps: Array
    strode: Array
    """Whether the last step was long."""
    flat_strides: Array
    failures: Array
    """Line searches that have failed in a row. Each brings a fresh Hessian."""
    wary: Array
    """Whether one has failed at this strength. A model that leaves concavity out always points downhill."""
    waste: Array
    """Steps lost since the last Hessian."""


def _begun(x: Array, value: Array, gradient: Array, index: Array, waste: Array) -> _Walk:
    zero, no = jnp.int32(0), jnp.array(False)
    return _Walk(x, value, gradient, index, zero, no, zero, zero, no, waste)


def ends_path(status: Array, penalty: Penalty) -> Array:
    """A concave penalty has no other start from which to recover from a failure."""
    return (status != Status.CONVERGED) & (penalty.shape.concavity > 0)


def _violation(walk: _Walk, penalty: Penalty, alpha: Array, yardstick: Array) -> Array:
    gradient, threshold = walk.gradient + penalty.smooth(walk.x, alpha)[1], penalty.threshold(alpha)
    excess = jnp.where(walk.x == 0, jnp.abs(gradient) - threshold, jnp.abs(gradient + threshold * jnp.sign(walk.x)))
    return jnp.max(excess / yardstick, initial=0)


def _step(
    problem: Problem, penalty: Penalty, walk: _Walk, tableau: Tableau, alpha: Array, slack: Array
) -> tuple[_Walk, Tableau, Array]:
    """Also gives the number of evaluations, which is `MOST_BACKTRACKS` if no better point was found."""
    threshold, (cost, pull) = penalty.threshold(alpha), penalty.smooth(walk.x, alpha)
    concavity = jnp.where(walk.wary, 0, penalty.concavity(walk.x, alpha))
    tableau, target = minimize_model(tableau, walk.x, walk.gradient + pull, threshold, concavity, slack)

    def attempt(state: tuple[Array, Array, Array, _Walk]) -> tuple[Array, Array, Array, _Walk]:
        _, tries, length, _ = state
        x = target + (1 - length) * (walk.x - target)  # a whole step keeps the exact zeros
        step = x - walk.x
        value, gradient = problem.value_and_gradient(x)
        new_cost, new_pull = penalty.smooth(x, alpha)
        kinks = threshold * (jnp.abs(x) - jnp.abs(walk.x))
        slope, new_slope = (jnp.sum(total * step + kinks) for total in (walk.gradient + pull, gradient + new_pull))
        rise = value - walk.value + new_cost - cost + kinks.sum()
        accept = is_acceptable(rise, slope, new_slope, jnp.abs(walk.value) + problem.size) & (slope <= 0)
        tries = jnp.where(slope <= 0, tries + 1, MOST_BACKTRACKS)
        return accept, tries, length * shortening(rise, slope), walk._replace(x=x, value=value, gradient=gradient)

    before = jnp.array(False), jnp.int32(0), jnp.ones_like(cost), walk
    accept, tries, _, moved = lax.while_loop(lambda now: ~now[0] & (now[1] < MOST_BACKTRACKS), attempt, before)
    moved = tree_where(accept, moved, walk)
    change = moved.gradient - walk.gradient + (penalty.smooth(moved.x, alpha)[1] - pull)
    return moved, learn(tableau, moved.x - walk.x, change), tries


def follow(
    problem: Problem, penalty: Penalty, init: Array, alphas: Array, count: Array, tols: Array, max_iter: Array
) -> Solutions:
    """Solve for the first `count` of `alphas` in turn, each to its tolerance. `problem.penalty` is not used."""
    patience = 4 + len(init) // _COLUMNS_PER_GRADIENT

    def with_fresh_hessian(state: tuple[_Walk, Solutions]) -> tuple[_Walk, Solutions]:
        walk, solutions = state
        at = problem.curvature(walk.x, None)[0]
        spread = jnp.maximum(jnp.diag(at.hessian), 1e3 * at.noise)
        yardstick = jnp.sqrt(jnp.where(spread > 0, spread, 1) * problem.size)

        def verdict(walk: _Walk) -> tuple[Array, Array]:
            kkt = _violation(walk, penalty, alphas[walk.stage], yardstick)
            reasons = {
                Status.NOT_FINITE: ~jnp.isfinite(kkt + walk.value),
                Status.SEPARATION: walk.flat_strides >= _FLAT_STRIDES,
                Status.CONVERGED: (kkt <= tols[walk.stage]) & ~walk.strode,
                Status.LINE_SEARCH_FAILED: walk.failures >= 2,
                Status.MAX_ITER: walk.steps >= max_iter,
            }
            return jnp.select(list(reasons.values()), list(reasons), RUNNING).astype(jnp.int32), kkt

        def record(state: tuple[_Walk, Solutions, Array, Array]) -> tuple[_Walk, Solutions, Array, Array]:
            walk, solutions, status, kkt = state
            found = (walk.x, status, walk.steps, kkt)
            solutions = Solutions(*(all.at[walk.stage].set(one) for all, one in zip(solutions, found, strict=True)))
            index = jnp.where(ends_path(status, penalty), count, walk.stage + 1)
            walk = _begun(walk.x, walk.value, walk.gradient, index, walk.waste)
            return walk, solutions, *verdict(walk)

        def settled(walk: _Walk, solutions: Solutions) -> tuple[_Walk, Solutions, Array]:
            state = (walk, solutions, *verdict(walk))
            state = lax.while_loop(lambda now: (now[2] != RUNNING) & (now[0].stage < count), record, state)
            return state[0], state[1], state[3]

        def iterate(state: tuple[_Walk, Solutions, Array, Tableau]) -> tuple[_Walk, Solutions, Array, Tableau]:
            walk, solutions, kkt, tableau = state
            alpha, tol = alphas[walk.stage], tols[walk.stage]
            moved, tableau, tries = _step(problem, penalty, walk, tableau, alpha, yardstick * tol / 4)
            left, failed = _violation(moved, penalty, alpha, yardstick), tries == MOST_BACKTRACKS
            strides = jnp.abs(moved.x - walk.x) * problem.reach > 0.1
            is_flat = jnp.any(strides & penalty.is_free(moved.x, alpha)) & (left <= jnp.minimum(tol, 1e-6))
            gain = jnp.where(left <= tol, 1, jnp.clip(jnp.log(kkt / left) / jnp.log(_GOOD_CONTRACTION), 0, 1))
            moved = moved._replace(
                steps=walk.steps + 1,
                strode=strides.any(),
                flat_strides=walk.flat_strides + is_flat,
                failures=(walk.failures + 1) * failed,
                wary=walk.wary | failed,
                waste=walk.waste + jnp.where(failed, patience, tries - gain),
            )
            return *settled(moved, solutions), tableau

        walk = walk._replace(value=at.value, gradient=at.gradient, waste=jnp.zeros_like(at.value))
        walk, solutions, kkt = settled(walk, solutions)
        tableau = from_hessian(at.hessian, penalty.ridge(alphas[walk.stage]) + at.noise)
        begin = (walk, solutions, kkt, tableau)
        return lax.while_loop(lambda now: (now[0].stage < count) & (now[0].waste < patience), iterate, begin)[:2]

    scalar = jnp.zeros((), init.dtype)
    unknown, unsolved = jnp.full(len(alphas), jnp.nan, init.dtype), jnp.full(len(alphas), RUNNING, jnp.int32)
    solutions = Solutions(jnp.zeros((len(alphas), len(init)), init.dtype), unsolved, 0 * unsolved, unknown)
    walk = _begun(init, scalar, jnp.zeros_like(init), jnp.int32(0), scalar)
    return lax.while_loop(lambda state: state[0].stage < count, with_fresh_hessian, (walk, solutions))[1]
