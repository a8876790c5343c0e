"""Elementary symmetric polynomials of nested risk sets, by one prefix scan for each degree.

Eⱼ[i] = Eⱼ[i − 1] + exp(etaᵢ) · Eⱼ₋₁[i − 1]: among the subsets of size j of the first i rows, row i is left or taken.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax.linalg import dot
from hazax.risk.scan import lowest, running_scale, running_sum
from hazax.risk.sums import read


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
def _log_running_sum_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # In this form reverse mode keeps two vectors for each degree, not five.
    logs = _log_running_sum(*primals)
    left, taken = _shares(primals[0], logs, primals[1])
    return logs, running_sum(left, taken * tangents[0])


def _recur(etas: Array, runs: Runs) -> tuple[Array, tuple[Array, Array]]:
    """Run through the degrees, each with its own row of `etas`. Also returns every degree's shares."""
    empty = lowest(etas.dtype)

    def next_degree(state: tuple[Array, Array], level: tuple[Array, Array]) -> tuple[tuple[Array, Array], Any]:
        (lower, results), (degree, eta) = state, level
        before = jnp.where(runs.opens, jnp.where(degree == 1, 0, empty), jnp.roll(lower, 1))
        terms = jnp.where(runs.present & (before > empty / 2), eta + before, empty)
        logs = _log_running_sum(terms, runs.opens)
        results = jnp.where(runs.degrees == degree, read(logs, runs.counts - 1), results)
        return (logs, results), _shares(terms, logs, runs.opens)

    start = (jnp.zeros_like(etas[0]), jnp.zeros(len(runs.counts), etas.dtype))
    (_, results), shares = lax.scan(next_degree, start, (jnp.arange(1, len(etas) + 1, dtype=jnp.int32), etas))
    return results, shares


def log_symmetric_sums(eta: Array, runs: Runs, depth: int) -> Array:
    """Per risk set, log e_d of exp(eta); 0 unless d is between 1 and `depth`."""
    return _recur(jnp.broadcast_to(eta, (depth, len(eta))), runs)[0]


def derivatives(eta: Array, X: Array, runs: Runs, depth: int, emphasis: Array) -> tuple[Array, Array, Array]:
    """Σ emphasis · log e_d, its gradient in eta, and its Hessian along the columns of the (rows, columns) `X`.

    Each step is a log-sum of two terms, whose Hessian is left · taken · (their difference)². Reverse mode weighs the
    steps, and one forward pass carries all the columns through them, so nothing is subtracted from a second moment.
    """

    def total(etas: Array) -> tuple[Array, Any]:
        results, shares = _recur(etas, runs)
        return jnp.sum(emphasis * results), shares

    (value, shares), flows = jax.value_and_grad(total, has_aux=True)(jnp.broadcast_to(eta, (depth, len(eta))))

    def delayed(means: Array) -> Array:
        return jnp.where(runs.opens[:, None], 0, jnp.roll(means, 1, axis=0))

    def next_degree(state: tuple[Array, Array], level: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        (lower, hessian), (flow, left, taken) = state, level
        if_taken = lower + X
        if_left = delayed(running_sum(left[:, None], taken[:, None] * if_taken))
        gap = if_taken - if_left
        return (if_left, hessian + dot(gap.T, gap * (flow * left)[:, None])), None

    start = (jnp.zeros_like(X), jnp.zeros((X.shape[1],) * 2, X.dtype))
    return value, dot(jnp.ones(depth, eta.dtype), flows), lax.scan(next_degree, start, (flows, *shares))[0][1]
