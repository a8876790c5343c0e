"""Elementary symmetric polynomials of nested risk sets, by one prefix scan for each degree."""

import jax.numpy as jnp
from jax import Array, lax

from hazax.risk.scan import log_running_sum, lowest
from hazax.risk.sums import read


def log_symmetric_sums(eta: Array, present: Array, opens: Array, counts: Array, degrees: Array, depth: int) -> Array:
    """log e_d of exp(eta) over runs of rows, by Eⱼ[i] = Eⱼ[i − 1] + exp(etaᵢ) · Eⱼ₋₁[i − 1].

    Args:
        eta, present, opens: per row, its score, whether it counts, and whether it begins a stratum.
        counts, degrees: each result's run ends just before row `counts`, and has degree d = `degrees`.
        depth: the highest degree. Results of any other degree than 1 to `depth` are 0.
    """
    empty = lowest(eta.dtype)

    def next_degree(state: tuple[Array, Array], degree: Array) -> tuple[tuple[Array, Array], None]:
        lower, results = state
        before = jnp.where(opens, jnp.where(degree == 1, 0, empty), jnp.roll(lower, 1))
        logs = log_running_sum(jnp.where(present & (before > empty / 2), eta + before, empty), opens)
        return (logs, jnp.where(degrees == degree, read(logs, counts - 1), results)), None

    start = (jnp.zeros_like(eta), jnp.zeros(len(counts), eta.dtype))
    return lax.scan(next_degree, start, jnp.arange(1, depth + 1, dtype=jnp.int32))[0][1]
