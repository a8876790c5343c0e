"""Minimise a quadratic plus a weighted L1 norm exactly, by pivoting coefficients in and out of an active set.

The Hessian H is kept *swept* on the active set A: with M the inverse of H_AA and N the other coefficients, its blocks
are −M, M H_AN and H_NN − H_NA M H_AN. Unlike coordinate descent, this costs the same however correlated the columns
are. A pivot and a BFGS step are both low-rank changes, which wait in a list until one matrix product applies them all.
"""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import namespace, set_at
from hazax._core.control import while_loop
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray

_FEWEST_WAITING = 32
_MOST_EASING = 0.9  # of a coefficient's curvature given the other active ones


class Tableau(NamedTuple):
    """The swept matrix is base + vectorsᵀ diag(weights) vectors + diag(patch), in units where H has diagonal 1."""

    base: AnyArray
    vectors: AnyArray
    weights: AnyArray
    patch: AnyArray
    n_waiting: AnyArray
    active: AnyArray
    unit: AnyArray
    """Per coefficient, the square root of H's diagonal."""
    eased: AnyArray
    """Per coefficient, what a concave penalty has taken off H's diagonal."""

    def times(self, vector: AnyArray) -> AnyArray:
        waiting = dot(self.weights * dot(self.vectors, vector), self.vectors)
        return dot(self.base, vector) + waiting + self.patch * vector

    def column(self, index: AnyArray) -> AnyArray:
        stored = self.base[index] + dot(self.weights * self.vectors[:, index], self.vectors)
        return stored + self.patch * (np.arange(len(stored)) == index)


def _damping(dtype: np.dtype) -> float:
    """Keeps pivots away from 0 when columns are collinear. It slows steps along them, but moves no solution."""
    return float(np.finfo(dtype).eps) ** 0.5


def from_hessian(hessian: AnyArray, extra_diagonal: AnyArray) -> Tableau:
    """With no coefficient active."""
    xp = namespace(hessian)
    size, dtype, diagonal = len(hessian), hessian.dtype, xp.diag(hessian) + extra_diagonal
    unit = xp.sqrt(xp.where(diagonal > 0, diagonal, 1))
    base = xp.where(xp.eye(size, dtype=bool), 1 + _damping(dtype), hessian / unit / unit[:, None])
    room = max(_FEWEST_WAITING, size // 16)
    waiting = xp.zeros((room, size), dtype), xp.zeros(room, dtype), xp.zeros(size, dtype), np.int32(0)
    return Tableau(base, *waiting, xp.zeros(size, bool), unit, xp.zeros_like(unit))


def _with_room(tableau: Tableau) -> Tableau:
    def apply(full: Tableau) -> Tableau:
        base = full.base + dot(full.vectors.T, full.weights[:, None] * full.vectors)
        return full._replace(base=base, weights=namespace(base).zeros_like(full.weights), n_waiting=0 * full.n_waiting)

    # A loop that runs at most once: a conditional would copy the matrix every time.
    return while_loop(lambda now: now.n_waiting > len(now.weights) - 2, apply, tableau)


def _changed(tableau: Tableau, vector: AnyArray, weight: AnyArray) -> Tableau:
    vectors, weights = (
        set_at(tableau.vectors, tableau.n_waiting, vector),
        set_at(tableau.weights, tableau.n_waiting, weight),
    )
    return tableau._replace(vectors=vectors, weights=weights, n_waiting=tableau.n_waiting + 1)


def _pivot(tableau: Tableau, index: AnyArray) -> tuple[Tableau, AnyArray]:
    """Move one coefficient into or out of the active set. Also gives its column afterwards."""
    xp, tableau = namespace(tableau.base), _with_room(tableau)
    here, leaves = xp.arange(len(tableau.unit)) == index, tableau.active[index]
    column = tableau.column(index)
    side = xp.where(leaves, -1, 1).astype(column.dtype)
    pivot = side * xp.maximum(xp.abs(column[index]), _damping(column.dtype) / 2)
    tableau = tableau._replace(patch=tableau.patch + here * (pivot - column[index] - 2 * side))
    tableau = _changed(tableau, xp.where(here, pivot - side, column), -1 / pivot)
    return tableau._replace(active=tableau.active ^ here), xp.where(here, -1, side * column) / pivot


def _eased(tableau: Tableau, concavity: AnyArray) -> Tableau:
    """Take `concavity` off H's diagonal, as far as the active block stays positive definite."""
    xp = namespace(tableau.base)

    def outdated(now: Tableau) -> AnyArray:
        return (now.eased > 0) != (now.active & (concavity > 0))

    def mend(now: Tableau) -> Tableau:
        now, index = _with_room(now), xp.argmax(outdated(now))
        column = xp.where(now.active[index], now.column(index), xp.arange(len(now.unit)) == index)
        variance, before = xp.where(now.active[index], xp.abs(column[index]), 0), now.eased[index]
        after = xp.where(before > 0, 0, xp.minimum(concavity[index], _MOST_EASING / variance))
        now = _changed(now, column, (before - after) / (1 + (before - after) * variance))
        return now._replace(eased=set_at(now.eased, index, xp.where(before > 0, 0, xp.fmax(after, 1e-30))))

    return while_loop(lambda now: outdated(now).any(), mend, tableau)


def learn(tableau: Tableau, step: AnyArray, change: AnyArray) -> Tableau:
    """The BFGS update of M for a step that changed the gradient by `change`, if only active coefficients moved."""
    xp = namespace(step)
    tableau, inside = _with_room(tableau), xp.all(tableau.active | (step == 0))
    step, change = step * tableau.unit, xp.where(tableau.active, change / tableau.unit, 0)
    image = xp.where(tableau.active, -tableau.times(change), 0)
    bend, predicted = dot(step, change), dot(image, change)
    usable = inside & (bend > 1e-6 * predicted) & (predicted > 1e-6 * bend)
    # Divided through, so that the vectors stay near 1 in size however small the step is.
    root, ratio = xp.sqrt(xp.where(usable, bend, 1)), xp.where(usable, 1 + predicted / bend, 1)
    tableau = _changed(tableau, (step - image / ratio) / root, -ratio * usable)
    return _changed(tableau, image / root, usable / ratio)


class _Search(NamedTuple):
    tableau: Tableau
    point: AnyArray
    """It has the signs that `signs` says, and each pivot lowers the objective there."""
    signs: AnyArray
    aim: AnyArray
    """With the present active set and signs: minus the minimum where active, and the gradient there elsewhere."""
    next: AnyArray
    """The next coefficient to pivot, or −1."""
    pivots: AnyArray


def minimize_model(
    tableau: Tableau, x: AnyArray, gradient: AnyArray, threshold: AnyArray, concavity: AnyArray, slack: AnyArray
) -> tuple[Tableau, AnyArray]:
    """The z that minimises gradient · (z − x) + (z − x)ᵀ H (z − x) / 2 + threshold · |z|.

    H has `concavity` taken off its diagonal. A coefficient stays 0 unless its gradient passes its threshold by more
    than `slack`.
    """
    xp, unit, moving = namespace(x), tableau.unit, x != 0
    tableau = while_loop(
        lambda now: xp.any(moving & ~now.active), lambda now: _pivot(now, xp.argmax(moving & ~now.active))[0], tableau
    )
    tableau = _eased(tableau, concavity / unit**2)
    start, gradient, threshold, slack = x * unit, gradient / unit, threshold / unit, slack / unit

    def advance(search: _Search) -> _Search:
        """Go toward the aim until a sign would change; once there, find the gradient furthest past its threshold."""
        active, point, target = search.tableau.active, search.point, -search.aim
        crosses = active & (threshold > 0) & (target * search.signs < 0)
        share = xp.where(crosses, xp.maximum(point / (point - target), 0), 1)
        excess = xp.where(active, 0, xp.maximum(xp.abs(search.aim) - threshold - slack, 0))
        urgency = xp.where(crosses, 3 - share, xp.minimum(excess, 1))
        index = xp.argmax(urgency).astype(np.int32)
        point = xp.where(active, point + share[index] * (target - point), 0)
        return search._replace(point=point, next=xp.where(urgency[index] > 0, index, -1))

    def exchange(search: _Search) -> _Search:
        index, here = search.next, xp.arange(len(x)) == search.next
        leaves, old = search.tableau.active[index], search.aim[index]
        sign = xp.where(leaves, search.signs[index], -xp.sign(old))
        edge = -threshold[index] * sign  # the gradient of an active coefficient
        tableau, column = _pivot(search.tableau, index)
        aim = xp.where(here, leaves * edge, search.aim) + column * xp.where(leaves, old, edge - old)
        point, signs = xp.where(here, 0, search.point), xp.where(here, sign, search.signs)
        return advance(_Search(tableau, point, signs, aim, index, search.pivots + 1))

    signs = xp.where(x < 0, -1, 1).astype(x.dtype)
    response = tableau.times(xp.where(tableau.active, -gradient - threshold * signs, 0))
    aim = response + xp.where(tableau.active, -start, gradient)
    search = advance(_Search(tableau, start, signs, aim, np.int32(0), np.int32(0)))
    search = while_loop(lambda now: (now.next >= 0) & (now.pivots < 4 * len(x) + 8), exchange, search)
    return search.tableau, search.point / unit
