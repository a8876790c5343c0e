"""Sums over risk sets that neither overflow nor cancel."""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import full_among, namespace, scatter_max, stop_gradient
from hazax._core.compiling import SHORT, in_every_lane, row_kernel
from hazax._core.control import checkpointed, cond, map_items, scan
from hazax._core.internals import inside_transform
from hazax._core.roles import AnyArray
from hazax.risk.cover import Cover
from hazax.risk.index import RiskSets
from hazax.risk.scan import lowest, running_scale, running_sum

_MOST_ROUNDING = 1e-11 / np.finfo(np.float64).eps  # in units of the last place
_NUMPY_CELLS = 200_000  # beyond this, a compiled scan repays its compilation within a few fits


def take_or_fill(values: AnyArray, index: AnyArray, beyond: float = 0) -> AnyArray:
    """`values[index]`, and `beyond` where the index points past the end."""
    if namespace(values, index) is np:
        return np.concatenate([values, np.full(1, beyond, values.dtype)]).take(index, mode="clip")
    return jnp.asarray(values).at[index].get(mode="fill", fill_value=beyond, wrap_negative_indices=False)


def segment_sum(values: AnyArray, index: AnyArray, size: int, onto: AnyArray = None) -> AnyArray:
    """The total of `values` at each index below `size`, added `onto` earlier totals."""
    if namespace(values, index, onto) is np:
        totals = np.bincount(index, values, size)[:size].astype(values.dtype, copy=False)
        return totals if onto is None else onto + totals
    onto = jnp.zeros(size, values.dtype) if onto is None else onto
    return onto.at[index].add(values, mode="drop", wrap_negative_indices=False)


def adding_products(factors: AnyArray, index: AnyArray, size: int) -> Callable[..., AnyArray]:
    """A function from `values` and `onto` to the `segment_sum` of factors · values.

    A sparse matrix does that in one pass, in half the time of NumPy's three.
    """
    if len(index) <= 2 * SHORT or namespace(factors, index) is not np or inside_transform():
        return lambda values, onto=None: segment_sum(factors * values, index, size, onto)
    from scipy.sparse import csc_array  # slow to import, and short tables do not need it

    matrix = csc_array((factors, index, np.arange(len(index) + 1, dtype=np.int32)), (size + 1, len(index)))
    return lambda values, onto=0: (matrix @ values)[:size] + onto


def add_events(values: AnyArray, risk: RiskSets) -> AnyArray:
    """Per slot, the total of a value a row over its events."""
    # Adding zeros for the other rows is four times faster than skipping them, which no CPU can predict.
    xp = namespace(values, risk.event)
    return risk.total(segment_sum(xp.where(risk.event, values, 0), risk.end, risk.n_slots + 1)[1:])


def _over_levels(combine: Callable[..., Any], term: Callable[..., Any], cells: Any, levels: Any, start: float) -> Any:
    """Reduce `term(cells, level)` one level at a time. The checkpoint stops reverse mode from copying the indices."""
    step = checkpointed(lambda total, level: (combine(total, term(cells, level)), None), prevent_cse=False)
    return scan(step, full_among((cells, levels), start, cells.dtype, jax.tree.leaves(levels)[0].shape[1:]), levels)[0]


class _Scale(NamedTuple):
    """Shifts of eta that keep every sum in range. They cancel from all results, so they carry no derivative."""

    rows: tuple[AnyArray, ...]
    """The shift of each piece of each row."""
    decay: AnyArray
    """Per cell, the factor that brings the running sum to its shift."""
    levels: AnyArray | None
    """Per level and slot, the factor that brings a cell's sum to the slot's shift."""
    slots: AnyArray


def _running_scale(eta: AnyArray, weights: AnyArray, risk: RiskSets) -> _Scale:
    """Shift each sum by its own largest eta. That is safe whatever the spread."""
    xp, empty, cover = namespace(eta, weights, risk), float(lowest(eta.dtype)), risk.cover
    cells = [xp.where(weights > 0, piece, len(cover.opens)) for piece in cover.cells]
    peaks = xp.full(len(cover.opens), empty, eta.dtype)
    for piece in cells:
        peaks = scatter_max(peaks, piece, eta)
    top, decay = running_scale(risk.largest(peaks), cover.opens, reverse=True)
    rows = tuple(take_or_fill(top, piece, np.inf) for piece in cells)
    if cover.lookup is None:
        return _Scale(rows, decay, None, top)
    shift = _over_levels(xp.maximum, partial(take_or_fill, beyond=empty), top, cover.lookup, empty)
    return _Scale(
        rows, decay, map_items(lambda lookup: xp.exp(take_or_fill(top, lookup, empty) - shift), cover.lookup), shift
    )


def _even_scale(eta: AnyArray, weights: AnyArray, risk: RiskSets) -> _Scale:
    """Shift nothing, which is as accurate when eta is moderate, and skips a scan."""
    cover, by_row = risk.cover, (eta, weights, risk.cover)
    full = partial(full_among, (cover.opens, cover.lookup) if risk.axes else by_row, dtype=eta.dtype)
    levels = None if cover.lookup is None else full(1, shape=cover.lookup.shape)
    slots = full(0, shape=cover.opens.shape if levels is None else levels.shape[1:])
    rows = tuple(full_among(by_row, 0, eta.dtype, eta.shape) for _ in cover.cells)
    return _Scale(rows, namespace(by_row).where(cover.opens, 0, full(1, shape=())), levels, slots)


@cache
def moderate_limit(dtype: Any) -> float:
    """A larger eta than this is shifted."""
    return math.log(jnp.finfo(dtype).max) / 4


def is_moderate(eta: AnyArray, risk: RiskSets) -> AnyArray:
    """Whether exp(eta) needs no shift. On the host that is a plain bool, so the other branch is never compiled."""
    limit = moderate_limit(eta.dtype)
    if namespace(eta) is np and not risk.axes:
        return bool(-limit < eta.min() <= eta.max() < limit)
    is_extreme = ~(jnp.abs(stop_gradient(eta)) < limit).all()
    return in_every_lane(risk.largest(is_extreme.astype(jnp.int32)) == 0)


def keeps_digits(totals: AnyArray, cover: Cover) -> AnyArray:
    """Whether the slots' `totals` are right to 1e-11, where the cover subtracts.

    Each step of a running sum is rounded in proportion to the sum then, and the errors add in squares.
    """
    xp = namespace(totals, cover)
    in_cells = take_or_fill(totals, xp.ravel(cover.lookup))  # its one level is a mirror, and so its own inverse
    errors = running_sum((~cover.opens).astype(totals.dtype), in_cells**2, reverse=True)
    return xp.all(xp.sqrt(errors) <= _MOST_ROUNDING * in_cells)


class RiskSums(NamedTuple):
    """Sums over each slot's rows, weighted by their risk: weight · exp(eta − shift).

    No term overflows, and the largest does not underflow. Rows of weight 0 take no part, but their eta must be 0.
    """

    risk: Any
    factors: tuple[AnyArray, ...]
    """The risk of each piece of each row."""
    decay: AnyArray
    levels: AnyArray | None
    shift: AnyArray
    totals: AnyArray
    """Per slot, the total risk; 1 if no row is at risk."""
    logs: AnyArray
    """Per slot, the log of the total risk, less `shift`."""
    has_cancelled: AnyArray | None = None
    """Whether a cover that subtracts has lost digits. The others never do."""

    @classmethod
    def of(cls, eta: AnyArray, weights: AnyArray, risk: RiskSets, moderate: bool | None = None) -> "RiskSums":
        chex.assert_shape([eta, weights], (risk.n_rows,))
        xp, cover = namespace(eta, weights, risk), risk.cover
        moderate = is_moderate(eta, risk) if moderate is None else moderate
        scale = cond(moderate, _even_scale, _running_scale, stop_gradient(eta), stop_gradient(weights), risk)
        kept = xp.where(weights > 0, weights, 0)  # so that a deleted row has no derivative, even in its weight
        if moderate is True:  # nothing is shifted, so a row's pieces share its risk
            factors, levels = (kept * xp.exp(eta),) * len(scale.rows), None
        else:
            factors, levels = tuple(kept * xp.exp(eta - shift) for shift in scale.rows), scale.levels
        if cover.piece_factors is not None:
            factors = tuple(map(xp.multiply, factors, cover.piece_factors))
        if cover.level_factors is not None:
            levels = cover.level_factors * scale.levels
        return cls(risk, factors, scale.decay, levels, scale.slots, totals=None, logs=None)._totalled()

    @classmethod
    def of_weights(cls, weights: AnyArray, risk: RiskSets) -> "RiskSums":
        """At eta = 0, for rows that count in full."""
        decay = (~risk.cover.opens).astype(weights.dtype)
        return cls(risk, (weights,) * len(risk.cover.cells), decay, None, 0, totals=None, logs=None)._totalled()

    def _totalled(self) -> "RiskSums":
        xp = namespace(self)
        totals = self.sum(xp.ones_like(self.factors[0]))
        has_cancelled = ~keeps_digits(totals, self.risk.cover) if self.risk.cover.subtracts else None
        is_empty = totals <= 0
        totals = xp.where(is_empty, 1, totals)
        logs = xp.where(is_empty, lowest(totals.dtype), xp.log(totals))
        return self._replace(totals=totals, logs=logs, has_cancelled=has_cancelled)

    def sum(self, values: AnyArray) -> AnyArray:
        return self._summing()(values)

    def _summing(self) -> Callable[[AnyArray], AnyArray]:
        pieces = zip(self.factors, self.risk.cover.cells, strict=True)
        first, *others = (adding_products(factors, cells, len(self.decay)) for factors, cells in pieces)
        return lambda values: self._from_cells(reduce(lambda onto, add: add(values, onto), others, first(values)))

    def _from_cells(self, in_cells: AnyArray) -> AnyArray:
        cover, sums = self.risk.cover, running_sum(self.decay, self.risk.total(in_cells), reverse=True)
        if cover.lookup is None:
            return sums

        def term(sums: AnyArray, level: Any) -> AnyArray:
            return take_or_fill(sums, level[0]) if level[1] is None else take_or_fill(sums, level[0]) * level[1]

        return _over_levels(namespace(sums).add, term, sums, (cover.lookup, self.levels), 0)

    def averaging(self) -> Callable[[AnyArray], AnyArray]:
        """A function from a value a row to its mean over each slot, weighted by risk."""
        if len(self.decay) > _NUMPY_CELLS:
            return self._compiled_mean
        total = self._summing()
        return lambda values: total(values) / self.totals

    @row_kernel
    def _compiled_mean(self, values: AnyArray) -> AnyArray:
        return self.sum(values) / self.totals

    @row_kernel
    def share_out(self, amounts: AnyArray) -> AnyArray:
        """The transpose of `averaging`: each slot's amount, divided among its rows in proportion to their risk."""
        return jax.vjp(self.sum, jnp.zeros_like(self.factors[0]))[1](amounts / self.totals)[0]
