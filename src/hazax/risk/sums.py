"""Sums over risk sets that neither overflow nor cancel."""

import jax.numpy as jnp
from jax import Array, lax

from hazax.arrays import AnyArray
from hazax.risk.index import RiskSets
from hazax.risk.scan import lowest, running_scale, running_sum


def read(values: AnyArray, index: AnyArray, beyond: float = 0) -> Array:
    """`values[index]`, and `beyond` where the index points past the end."""
    return jnp.asarray(values).at[index].get(mode="fill", fill_value=beyond, wrap_negative_indices=False)


def add_up(values: AnyArray, index: AnyArray, size: int) -> Array:
    """The total of `values` at each index below `size`."""
    return jnp.zeros(size, values.dtype).at[index].add(values, mode="drop", wrap_negative_indices=False)


class RiskSums:
    """The linear map from a value a row to Σ weight · exp(eta − shift) · value over each slot's rows.

    `shift` is the largest eta in each slot, so no term overflows and the largest does not underflow. It cancels from
    every result, and so carries no derivative. Rows of weight 0 take no part, but `eta` must be finite there too.
    """

    def __init__(self, eta: Array, weights: Array, risk: RiskSets):
        cells, opens, self._lookup = risk.cover
        self._cells = jnp.where(weights > 0, cells, len(opens))
        peaks = jnp.full(len(opens), lowest(eta.dtype))
        for piece in self._cells:
            peaks = peaks.at[piece].max(lax.stop_gradient(eta), mode="drop", wrap_negative_indices=False)
        top, self._decay = running_scale(peaks, opens, reverse=True)
        self._row_factors = [weights * jnp.exp(eta - read(top, piece, jnp.inf)) for piece in self._cells]
        self.shift = top
        if self._lookup is not None:
            level_tops = read(top, self._lookup, float(lowest(eta.dtype)))
            self.shift = level_tops.max(axis=0)
            self._level_factors = jnp.exp(level_tops - self.shift)

    def __call__(self, values: Array) -> Array:
        in_cells = jnp.zeros_like(self._decay)
        for piece, factor in zip(self._cells, self._row_factors, strict=True):
            in_cells = in_cells.at[piece].add(factor * values, mode="drop", wrap_negative_indices=False)
        sums = running_sum(self._decay, in_cells, reverse=True)
        if self._lookup is None:
            return sums

        def add_level(total: Array, level: tuple[Array, Array]) -> tuple[Array, None]:
            return total + read(sums, level[0]) * level[1], None

        return lax.scan(add_level, jnp.zeros_like(self.shift), (self._lookup, self._level_factors))[0]
