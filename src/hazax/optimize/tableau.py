"""Minimise a quadratic plus a weighted L1 norm exactly, by pivoting coefficients in and out of an active set.

The Hessian H is kept *swept* on the active set A: with M the inverse of H_AA and N the other coefficients, its blocks
are −M, M H_AN and H_NN − H_NA M H_AN. Unlike coordinate descent, this costs the same however correlated the columns
are. A pivot and a BFGS step are both low-rank changes, which wait in a list until one matrix product applies them all.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from hazax.linalg import dot

_FEWEST_WAITING = 32
_MOST_EASING = 0.9  # of a coefficient's curvature given the other active ones


class Tableau(NamedTuple):
    """The swept matrix is base + vectorsᵀ diag(weights) vectors + diag(patch), in units where H has diagonal 1."""

    base: Array
    vectors: Array
    weights: Array
    patch: Array
    n_waiting: Array
    active: Array
    unit: Array
    """Per coefficient, the square root of H's diagonal."""
    eased: Array
    """Per coefficient, what a concave penalty has taken off H's diagonal."""

    def times(self, vector: Array) -> Array:
        waiting = dot(self.weights * dot(self.vectors, vector), self.vectors)
        return dot(self.base, vector) + waiting + self.patch * vector

    def column(self, index: Array) -> Array:
        stored = self.base[index] + dot(self.weights * self.vectors[:, index], self.vectors)
        return stored + jnp.where(jnp.arange(len(stored)) == index, self.patch, 0)


def _damping(dtype: jnp.dtype) -> float:
    """Keeps pivots away from 0 when columns are collinear. It slows steps along them, but moves no solution."""
    return float(jnp.finfo(dtype).eps) ** 0.5


def from_hessian(hessian: Array, extra_diagonal: Array) -> Tableau:
    """With no coefficient active."""
    size, dtype, diagonal = len(hessian), hessian.dtype, jnp.diag(hessian) + extra_diagonal
    unit = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    base = jnp.where(jnp.eye(size, dtype=bool), 1 + _damping(dtype), hessian / unit / unit[:, None])
    room = max(_FEWEST_WAITING, size // 16)
    waiting = jnp.zeros((room, size), dtype), jnp.zeros(room, dtype), jnp.zeros(size, dtype), jnp.int32(0)
    return Tableau(base, *waiting, jnp.zeros(size, bool), unit, jnp.zeros_like(unit))


def _with_room(tableau: Tableau) -> Tableau:
    def apply(full: Tableau) -> Tableau:
        base = full.base + dot(full.vectors.T, full.weights[:, None] * full.vectors)
        return full._replace(base=base, weights=jnp.zeros_like(full.weights), n_waiting=0 * full.n_waiting)

    # A loop that runs at most once: a conditional would copy the matrix every time.
    return lax.while_loop(lambda now: now.n_waiting > len(now.weights) - 2, apply, tableau)


def _changed(tableau: Tableau, vector: Array, weight: Array) -> Tableau:
    vectors, weights = (
        lax.dynamic_update_index_in_dim(values, new, tableau.n_waiting, 0)
        for values, new in [(tableau.vectors, vector), (tableau.weights, weight)]
    )
    return tableau._replace(vectors=vectors, weights=weights, n_waiting=tableau.n_waiting + 1)


def _pivot(tableau: Tableau, index: Array) -> tuple[Tableau, Array]:
    """Move one coefficient into or out of the active set. Also gives its column afterwards."""
    tableau = _with_room(tableau)
    here, leaves = jnp.arange(len(tableau.unit)) == index, tableau.active[index]
    column = tableau.column(index)
    side = jnp.where(leaves, -1, 1).astype(column.dtype)
    pivot = side * jnp.maximum(jnp.abs(column[index]), _damping(column.dtype) / 2)
    tableau = tableau._replace(patch=tableau.patch + here * (pivot - column[index] - 2 * side))
    tableau = _changed(tableau, jnp.where(here, pivot - side, column), -1 / pivot)
    return tableau._replace(active=tableau.active ^ here), jnp.where(here, -1, side * column) / pivot


def _eased(tableau: Tableau, concavity: Array) -> Tableau:
    """Take `concavity` off H's diagonal, as far as the active block stays positive definite."""

    def outdated(now: Tableau) -> Array:
        return (now.eased > 0) != (now.active & (concavity > 0))

    def mend(now: Tableau) -> Tableau:
        now, index = _with_room(now), jnp.argmax(outdated(now))
        column = jnp.where(now.active[index], now.column(index), jnp.arange(len(now.unit)) == index)
        variance, before = jnp.where(now.active[index], jnp.abs(column[index]), 0), now.eased[index]
        after = jnp.where(before > 0, 0, jnp.minimum(concavity[index], _MOST_EASING / variance))
        now = _changed(now, column, (before - after) / (1 + (before - after) * variance))
        return now._replace(eased=now.eased.at[index].set(jnp.where(before > 0, 0, jnp.fmax(after, 1e-30))))

    return lax.while_loop(lambda now: outdated(now).any(), mend, tableau)


def learn(tableau: Tableau, step: Array, change: Array) -> Tableau:
    """The BFGS update of M for a step that changed the gradient by `change`, if only active coefficients moved."""
    tableau, inside = _with_room(tableau), jnp.all(tableau.active | (step == 0))
    step, change = step * tableau.unit, jnp.where(tableau.active, change / tableau.unit, 0)
    image = jnp.where(tableau.active, -tableau.times(change), 0)
    bend, predicted = dot(step, change), dot(image, change)
    usable = inside & (bend > 1e-6 * predicted) & (predicted > 1e-6 * bend)
    # Divided through, so that the vectors stay near 1 in size however small the step is.
    root, ratio = jnp.sqrt(jnp.where(usable, bend, 1)), jnp.where(usable, 1 + predicted / bend, 1)
    tableau = _changed(tableau, (step - image / ratio) / root, -ratio * usable)
    return _changed(tableau, image / root, usable / ratio)


class _Search(NamedTuple):
    tableau: Tableau
    point: Array
    """It has the signs that `signs` says, and each pivot lowers the objective there."""
    signs: Array
    aim: Array
    """With the present active set and signs: minus the minimum where active, and the gradient there elsewhere."""
    next: Array
    """The next coefficient to pivot, or −1."""
    pivots: Array


def minimize_model(
    tableau: Tableau, x: Array, gradient: Array, threshold: Array, concavity: Array, slack: Array
) -> tuple[Tableau, Array]:
    """The z that minimises gradient · (z − x) + (z − x)ᵀ H (z − x) / 2 + threshold · |z|.

    H has `concavity` taken off its diagonal. A coefficient stays 0 unless its gradient passes its threshold by more
    than `slack`.
    """
    unit, moving = tableau.unit, x != 0
    tableau = lax.while_loop(
        lambda now: jnp.any(moving & ~now.active), lambda now: _pivot(now, jnp.argmax(moving & ~now.active))[0], tableau
    )
    tableau = _eased(tableau, concavity / unit**2)
    start, gradient, threshold, slack = x * unit, gradient / unit, threshold / unit, slack / unit

    def advance(search: _Search) -> _Search:
        """Go toward the aim until a sign would change; once there, find the gradient furthest past its threshold."""
        active, point, target = search.tableau.active, search.point, -search.aim
        crosses = active & (threshold > 0) & (target * search.signs < 0)
        share = jnp.where(crosses, jnp.maximum(point / (point - target), 0), 1)
        excess = jnp.where(active, 0, jnp.maximum(jnp.abs(search.aim) - threshold - slack, 0))
        urgency = jnp.where(crosses, 3 - share, jnp.minimum(excess, 1))
        index = jnp.argmax(urgency).astype(jnp.int32)
        point = jnp.where(active, point + share[index] * (target - point), 0)
        return search._replace(point=point, next=jnp.where(urgency[index] > 0, index, -1))

    def exchange(search: _Search) -> _Search:
        index, here = search.next, jnp.arange(len(x)) == search.next
        leaves, old = search.tableau.active[index], search.aim[index]
        sign = jnp.where(leaves, search.signs[index], -jnp.sign(old))
        edge = -threshold[index] * sign  # the gradient of an active coefficient
        tableau, column = _pivot(search.tableau, index)
        aim = jnp.where(here, leaves * edge, search.aim) + column * jnp.where(leaves, old, edge - old)
        point, signs = jnp.where(here, 0, search.point), jnp.where(here, sign, search.signs)
        return advance(_Search(tableau, point, signs, aim, index, search.pivots + 1))

    signs = jnp.where(x < 0, -1, 1).astype(x.dtype)
    response = tableau.times(jnp.where(tableau.active, -gradient - threshold * signs, 0))
    aim = response + jnp.where(tableau.active, -start, gradient)
    search = advance(_Search(tableau, start, signs, aim, jnp.int32(0), jnp.int32(0)))
    search = lax.while_loop(lambda now: (now.next >= 0) & (now.pivots < 4 * len(x) + 8), exchange, search)
    return search.tableau, search.point / unit
