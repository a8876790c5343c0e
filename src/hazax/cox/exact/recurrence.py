"""Elementary symmetric polynomials of nested risk sets, by one prefix scan for each degree.

Eⱼ[i] = Eⱼ[i − 1] + exp(etaᵢ) · Eⱼ₋₁[i − 1]: among the subsets of size j of the first i rows, row i is left or taken.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax._core.arrays import broadcasting
from hazax._core.compiling import by_platform
from hazax._core.numerics.linalg import dot
from hazax.risk.scan import lowest, running_scale, running_sum
from hazax.risk.sums import take_or_fill

_CPU_BLOCK_ITEMS = 1 << 14  # several arrays of this many numbers stay in cache


class Runs(NamedTuple):
    """Rows in an order in which every risk set is the beginning of a run."""

    present: Array
    opens: Array
    counts: Array
    """Per risk set, one past its last row."""
    degrees: Array
    """Per risk set, its number of events."""


def _shares(terms: Array, logs: Array, opens: Array) -> tuple[Array, Array]:
    """The shares of Eⱼ[i] in which row i is left, and taken."""
    left = jnp.where(opens, 0, jnp.exp(jnp.minimum(jnp.roll(logs, 1) - logs, 0)))
    return left, jnp.where(terms > lowest(terms.dtype), jnp.exp(terms - logs), 0)


@jax.custom_jvp
def _log_running_sum(terms: Array, opens: Array) -> Array:
    top, decay = running_scale(terms, opens)
    return top + jnp.log(running_sum(decay, jnp.exp(terms - top)))


@_log_running_sum.defjvp
@broadcasting
def _log_running_sum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # In this form reverse mode keeps two vectors for each degree, not five.
    logs = _log_running_sum(*primals)
    left, taken = _shares(primals[0], logs, primals[1])
    return logs, running_sum(left, taken * tangents[0])


def _recur(eta: Array, runs: Runs, depth: int, nudges: Array | None = None) -> tuple[Array, tuple[Array, Array]]:
    """Run through the degrees, adding to eta each one's row of `nudges`. Also returns every degree's shares."""
    empty = lowest(eta.dtype)

    def next_degree(state: tuple[Array, Array], level: tuple[Array, Any]) -> tuple[tuple[Array, Array], Any]:
        (lower, results), (degree, nudge) = state, level
        before = jnp.where(runs.opens, jnp.where(degree == 1, 0, empty), jnp.roll(lower, 1))
        terms = jnp.where(runs.present & (before > empty / 2), (eta if nudge is None else eta + nudge) + before, empty)
        logs = _log_running_sum(terms, runs.opens)
        results = jnp.where(runs.degrees == degree, take_or_fill(logs, runs.counts - 1), results)
        return (logs, results), _shares(terms, logs, runs.opens)

    start = (jnp.zeros_like(eta), jnp.zeros(len(runs.counts), eta.dtype))
    (_, results), shares = lax.scan(next_degree, start, (jnp.arange(1, depth + 1, dtype=jnp.int32), nudges))
    return results, shares


def log_symmetric_sums(eta: Array, runs: Runs, depth: int) -> Array:
    """Per risk set, log e_d of exp(eta); 0 unless d is between 1 and `depth`."""
    return _recur(eta, runs, depth)[0]


def _curvature(n_blocks: int, columns: Array, order: Array, opens: Array, levels: tuple[Array, ...]) -> Array:
    """Carry all the columns through all the degrees, a block of rows at a time.

    `levels` has the (degrees, rows) weight of each step, and its shares.
    """

    def in_blocks(values: Array) -> Array:
        filled = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -len(order) % n_blocks)])
        return jnp.moveaxis(filled.reshape(*values.shape[:-1], n_blocks, -1), -2, 0)

    def next_block(state: tuple[Array, Array], block: Any) -> tuple[tuple[Array, Array], None]:
        (last_means, hessian), (rows, opens, levels) = state, block
        X = columns[:, rows].T

        def next_degree(state: tuple[Array, Array], level: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
            (lower, hessian), (carried, flow, left, taken) = state, level
            if_taken = lower + X
            means = running_sum(left[:, None], (taken[:, None] * if_taken).at[0].add(left[0] * carried))
            if_left = jnp.where(opens[:, None], 0, jnp.concatenate([carried[None], means[:-1]]))
            gap = if_taken - if_left
            return (if_left, hessian + dot(gap.T, gap * (flow * left)[:, None])), means[-1]

        (_, hessian), last_means = lax.scan(next_degree, (jnp.zeros_like(X), hessian), (last_means, *levels))
        return (last_means, hessian), None

    p = len(columns)
    start = (jnp.zeros((len(levels[0]), p), columns.dtype), jnp.zeros((p, p), columns.dtype))
    return lax.scan(next_block, start, jax.tree.map(in_blocks, (order, opens, levels)))[0][1]


def derivatives(
    eta: Array, columns: Array, order: Array, runs: Runs, depth: int, multipliers: Array
) -> tuple[Array, Array, Array]:
    """Σ multipliers · log e_d, its gradient in eta, and its Hessian along the `columns`, whose rows `order` sorts.

    Each step is a log-sum of two terms, whose Hessian is left · taken · (their difference)². Reverse mode weighs the
    steps, and one forward pass carries all the columns through them, so nothing is subtracted from a second moment.
    """

    def total(nudges: Array) -> tuple[Array, Any]:
        results, shares = _recur(eta, runs, depth, nudges)
        return jnp.sum(multipliers * results), shares

    (value, shares), flows = jax.value_and_grad(total, has_aux=True)(jnp.zeros((depth, len(eta)), eta.dtype))
    in_cache, at_once = (partial(_curvature, count) for count in (columns.size // _CPU_BLOCK_ITEMS + 1, 1))
    hessian = by_platform(in_cache, at_once, columns, order, runs.opens, (flows, *shares))
    return value, dot(jnp.ones(depth, eta.dtype), flows), hessian
