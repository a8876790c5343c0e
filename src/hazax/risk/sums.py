"""Sums over risk sets that neither overflow nor cancel."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax.arrays import AnyArray, full_among
from hazax.compiling import in_every_lane
from hazax.risk.index import RiskSets
from hazax.risk.scan import lowest, running_scale, running_sum


def read(values: AnyArray, index: AnyArray, beyond: float = 0) -> Array:
    """`values[index]`, and `beyond` where the index points past the end."""
    return jnp.asarray(values).at[index].get(mode="fill", fill_value=beyond, wrap_negative_indices=False)


def add_up(values: AnyArray, index: AnyArray, size: int) -> Array:
    """The total of `values` at each index below `size`."""
    return jnp.zeros(size, values.dtype).at[index].add(values, mode="drop", wrap_negative_indices=False)


def add_events(values: AnyArray, risk: RiskSets) -> Array:
    """Per slot, the total of a value a row over its events."""
    # Adding zeros for the other rows is four times faster than skipping them, which no CPU can predict.
    return risk.total(add_up(jnp.where(risk.event, values, 0), risk.end - 1, risk.n_slots))


def _over_levels(
    combine: Callable[..., Array], term: Callable[..., Array], cells: Array, levels: Any, start: float
) -> Array:
    """Reduce `term(cells, level)` one level at a time. The checkpoint stops reverse mode from copying the indices."""
    step = jax.checkpoint(lambda total, level: (combine(total, term(cells, level)), None), prevent_cse=False)
    return lax.scan(
        step, full_among((cells, levels), start, cells.dtype, jax.tree.leaves(levels)[0].shape[1:]), levels
    )[0]


class _Scale(NamedTuple):
    """Shifts of eta that keep every sum in range. They cancel from all results, so they carry no derivative."""

    rows: tuple[Array, ...]
    """The shift of each piece of each row."""
    decay: Array
    """Per cell, the factor that brings the running sum to its shift."""
    levels: Array | None
    """Per level and slot, the factor that brings a cell's sum to the slot's shift."""
    slots: Array


def _running_scale(eta: Array, risk: RiskSets) -> _Scale:
    """Shift each sum by its own largest eta. That is safe whatever the spread."""
    empty, cover = float(lowest(eta.dtype)), risk.cover
    peaks = jnp.full(len(cover.opens), empty, eta.dtype)
    for piece in cover.cells:
        peaks = peaks.at[piece].max(eta, mode="drop", wrap_negative_indices=False)
    top, decay = running_scale(risk.largest(peaks), cover.opens, reverse=True)
    rows = tuple(read(top, piece, jnp.inf) for piece in cover.cells)
    if cover.lookup is None:
        return _Scale(rows, decay, None, top)
    shift = _over_levels(jnp.maximum, partial(read, beyond=empty), top, cover.lookup, empty)
    return _Scale(rows, decay, lax.map(lambda lookup: jnp.exp(read(top, lookup, empty) - shift), cover.lookup), shift)


def _even_scale(eta: Array, risk: RiskSets) -> _Scale:
    """Shift nothing, which is as accurate when eta is moderate, and skips a scan."""
    cover, by_row = risk.cover, (eta, risk.cover)
    full = partial(full_among, (cover.opens, cover.lookup) if risk.axes else by_row, dtype=eta.dtype)
    levels = None if cover.lookup is None else full(1, shape=cover.lookup.shape)
    slots = full(0, shape=cover.opens.shape if levels is None else levels.shape[1:])
    rows = tuple(full_among(by_row, 0, eta.dtype, eta.shape) for _ in cover.cells)
    return _Scale(rows, jnp.where(cover.opens, 0, full(1, shape=())), levels, slots)


class RiskSums:
    """Sums over each slot's rows, weighted by their risk: weight · exp(eta − shift).

    No term overflows, and the largest does not underflow. Rows of weight 0 take no part, but their eta must be 0.
    """

    def __init__(self, eta: Array, weights: Array, risk: RiskSets):
        chex.assert_shape([eta, weights], (risk.n_rows,))
        cells = tuple(jnp.where(weights > 0, piece, len(risk.cover.opens)) for piece in risk.cover.cells)
        self._risk, fixed = dataclasses.replace(risk, cover=risk.cover._replace(cells=cells)), lax.stop_gradient(eta)
        is_extreme = ~(jnp.abs(fixed) < math.log(jnp.finfo(eta.dtype).max) / 4).all()
        moderate = in_every_lane(risk.largest(is_extreme.astype(jnp.int32)) == 0)
        self._scale = lax.cond(moderate, _even_scale, _running_scale, fixed, self._risk)
        self._row_factors = [weights * jnp.exp(eta - shift) for shift in self._scale.rows]
        if risk.cover.piece_factors is not None:
            self._row_factors = list(map(jnp.multiply, self._row_factors, risk.cover.piece_factors))
            self._scale = self._scale._replace(levels=risk.cover.level_factors * self._scale.levels)
        totals = self._sum(jnp.ones_like(eta))
        self.shift, is_empty = self._scale.slots, totals == 0
        self.totals = jnp.where(is_empty, 1, totals)
        self.logs = jnp.where(is_empty, lowest(eta.dtype), jnp.log(self.totals))
        """Per slot, the log of the total risk, less `shift`."""

    def mean(self, values: Array) -> Array:
        """Per slot, the mean of a value a row, weighted by risk."""
        return self._sum(values) / self.totals

    def share_out(self, amounts: Array) -> Array:
        """The transpose of `mean`: each slot's amount, divided among its rows in proportion to their risk."""
        return jax.vjp(self._sum, jnp.zeros_like(self._row_factors[0]))[1](amounts / self.totals)[0]

    def _sum(self, values: Array) -> Array:
        in_cells = jnp.zeros_like(self._scale.decay)
        for piece, factor in zip(self._risk.cover.cells, self._row_factors, strict=True):
            in_cells = in_cells.at[piece].add(factor * values, mode="drop", wrap_negative_indices=False)
        sums = running_sum(self._scale.decay, self._risk.total(in_cells), reverse=True)
        if self._risk.cover.lookup is None:
            return sums
        levels = (self._risk.cover.lookup, self._scale.levels)
        return _over_levels(jnp.add, lambda sums, level: read(sums, level[0]) * level[1], sums, levels, 0)
