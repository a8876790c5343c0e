"""The transition probabilities of a semi-Markov process, from its renewal equation.

Pᵢⱼ(t) = δᵢⱼ Sᵢ(t) + Σₖ ∫ fᵢₖ(s) Pₖⱼ(t − s) ds, with fᵢₖ the density of leaving i for k. P is expanded in Chebyshev
polynomials of a warped time, and the equation is imposed at their nodes, which serves cycles as well.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.numerics.linalg import dot
from hazax.models.base import Model
from hazax.models.mixtures import first_event_nodes

_DEGREE = 80
_ROOT = 4  # near 0 the warp is this root of time, which smooths powers of it; far out it is a logarithm


def _polynomials(x: Array, weights: Array) -> Array:
    """(degree, ...): Σ weights · Tⱼ(x) over the first axis."""

    def step(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * x * pair[1] - pair[0]), jnp.sum(weights * pair[0], axis=0)

    return lax.scan(step, (jnp.ones_like(x), x), length=_DEGREE)[1]


def semi_markov(exits: list[dict[int, Model]], times: Array, x: Array) -> Array:
    """(times, from, to) for one row of covariates, just after entering `from`. `exits` has each state's ways out."""
    size, X, dtype = len(exits), x[None], x.dtype
    quarter = jnp.full(1, 0.3, dtype)
    unit = jnp.stack([model.time_at(quarter, X)[0] for ways in exits for model in ways.values()]).min()
    longest = jnp.where(times.max() > 0, times.max(), 1)
    unit, longest = lax.stop_gradient((jnp.minimum(unit, longest), longest))

    def warp(time: Array) -> Array:
        return jnp.log1p(jnp.maximum(time / unit, 1e-24) ** (1 / _ROOT))

    angles = np.pi * (np.arange(_DEGREE) + 0.5) / _DEGREE
    nodes = unit * jnp.expm1(((1 + np.cos(angles)) / 2).astype(dtype) * warp(longest)) ** _ROOT
    grid = jnp.concatenate([nodes, times])[:, None]

    kernel, stays = jnp.zeros((len(grid), size, _DEGREE, size), dtype), jnp.zeros((len(grid), size, size), dtype)
    for state, ways in enumerate(exits):
        total = sum((model.cumulative_at(grid, X) for model in ways.values()), jnp.zeros_like(grid))
        stays = stays.at[:, state, state].set(jnp.exp(-total[:, 0]))
        for which, target in enumerate(ways):
            moves, weights = first_event_nodes(list(ways.values()), which, grid, X)
            terms = _polynomials(2 * warp(grid - moves)[..., 0] / warp(longest) - 1, weights[..., 0])
            kernel = kernel.at[:, state, :, target].set(terms.T)

    kernel, unknowns = kernel.reshape(len(grid), size, -1), _DEGREE * size
    basis = np.kron(np.cos(angles[:, None] * np.arange(_DEGREE)), np.eye(size)).astype(dtype)
    series = jnp.linalg.solve(basis - kernel[:_DEGREE].reshape(unknowns, -1), stays[:_DEGREE].reshape(unknowns, -1))
    return jnp.maximum(stays[_DEGREE:] + dot(kernel[_DEGREE:], series), 0)
