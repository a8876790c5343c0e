"""A fitted vector of parameters, applied to new rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax._core.compiling import kernel
from hazax._core.numerics.linalg import square_root
from hazax._core.roles import Static
from hazax.models.base import Model
from hazax.models.estimation.parameters import Layout


@kernel
def survival_limits(
    layout: Static[Layout],
    template: Model,
    fit: tuple[Array, Array],
    rows: tuple[Array, Array | None],
    stratum: Array | None,
    times: Array,
    z: Array,
) -> tuple[Array, Array]:
    """(rows, times) limits by the delta method, symmetric in log H. `fit` is the vector and its covariance."""

    def cumulative(vector: Array) -> Array:
        etas, others = layout.split(vector, *rows)
        grid = jnp.broadcast_to(times[:, None], (len(times), etas.shape[1]))
        return layout.of_predictors(template, others, stratum).cumulative_at(grid, etas.T).T

    total, slope = jax.linearize(cumulative, fit[0])
    variance = lax.scan(lambda so_far, move: (so_far + slope(move) ** 2, None), 0 * total, square_root(fit[1]).T)[0]
    stretch = jnp.exp(z * jnp.where((total > 0) & (total < jnp.inf), jnp.sqrt(variance) / total, 0))
    return jnp.exp(-total * stretch), jnp.exp(-total / stretch)
