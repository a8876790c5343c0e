"""A likelihood as a function of the rows' linear predictors and the other parameters. It knows no columns."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.arrays import aligned, padded
from hazax._core.compiling import SHORT, row_kernel
from hazax._core.control import cond
from hazax._core.roles import AnyArray
from hazax._core.threads import side_by_side
from hazax.models.base import Model
from hazax.models.data import Data
from hazax.models.estimation.parameters import Layout

LONG_BLOCK = 8 * SHORT
"""Rows. Its workspace stays in cache, and its call costs little beside its work."""


class Slopes(NamedTuple):
    """The negative log likelihood and its first derivatives."""

    value: AnyArray
    by_row: AnyArray
    """(predictors, rows)."""
    others: AnyArray


def _along_each(function: Any, etas: Array, others: Array, is_wanted: AnyArray = True) -> tuple[Any, Any]:
    """`function`, and its derivatives in each predictor, for all rows at once, and then in each other parameter."""
    value, slope = jax.linearize(function, etas, others)
    count = len(etas) + len(others)

    def along(direction: Array) -> Any:
        return slope(jnp.broadcast_to(direction[: len(etas), None], etas.shape), direction[len(etas) :])

    def zeros() -> Any:
        return jax.tree.map(lambda part: jnp.zeros((count, *part.shape), part.dtype), value)

    return value, cond(is_wanted, lambda: lax.map(along, jnp.eye(count, dtype=others.dtype)), zeros)


@functools.partial(jax.tree_util.register_dataclass, data_fields=["template", "data", "strata"], meta_fields=["layout"])
@dataclasses.dataclass(frozen=True)
class Rows:
    """Its methods take the (predictors, rows) and the other parameters."""

    layout: Layout
    template: Model
    data: Data
    strata: AnyArray | None

    def _terms(self, etas: Array, others: Array) -> Array:
        """Per row, the negative weighted log likelihood."""

        def of_rows(data: Data, stratum: Array | None) -> Array:
            return self.layout.of_predictors(self.template, others, stratum).row_likelihood(data)

        data = dataclasses.replace(self.data, X=etas.T) if self.data.X is None else self.data
        if self.strata is None:
            rows = of_rows(data, None)
        else:  # each row is a data set of its own
            rows = jax.vmap(of_rows)(jax.tree.map(lambda values: values[:, None], data), self.strata)[:, 0]
        return -self.data.weights * jnp.where(self.data.weights > 0, rows, 0)

    @row_kernel
    def slopes(self, etas: Array, others: Array) -> Slopes:
        value, slopes = jax.value_and_grad(lambda *point: self._terms(*point).sum(), (0, 1))(etas, others)
        return Slopes(value, *slopes)

    @row_kernel
    def bends(self, etas: Array, others: Array, are_wanted: AnyArray = True) -> tuple[Slopes, Slopes]:
        """The slopes, and their derivatives along a first axis. If those are not wanted, they are zeros."""
        return _along_each(self.slopes, etas, others, are_wanted)

    @row_kernel
    def row_slopes(self, etas: Array, others: Array) -> Array:
        """(predictors and other parameters, rows)."""
        return _along_each(self._terms, etas, others)[1]


def _members(kept: np.ndarray, span: slice) -> slice | np.ndarray:
    """A block's rows. One that counts takes the place of each that does not, whose derivatives might overflow."""
    return span if kept[span].all() else np.where(kept[span], np.arange(span.start, span.stop), kept.argmax())


class Blocks:
    """Host `Rows` in blocks of one of two sizes. Rows are independent, so a few programs serve tables of any length."""

    def __init__(self, rows: Rows):
        kept = rows.data.weights > 0
        self._n_rows, n_used = len(kept), len(np.trim_zeros(kept, "b"))
        self._size = SHORT if n_used < LONG_BLOCK else LONG_BLOCK
        self._n_covered = max(-(-n_used // self._size), 1) * self._size
        kept = np.pad(kept[:n_used], (0, self._n_covered - n_used))
        starts = range(0, self._n_covered, self._size)
        self._members = [_members(kept, slice(start, start + self._size)) for start in starts]
        self._blocks = []
        for start, members in zip(starts, self._members, strict=True):
            data, strata = jax.tree.map(lambda values, at=members: aligned(values[at]), (rows.data, rows.strata))
            data = dataclasses.replace(data, weights=aligned(data.weights * kept[start : start + self._size]))
            self._blocks.append(dataclasses.replace(rows, data=data, strata=strata))

    def _each(self, method: Any, etas: np.ndarray, *arguments: Any) -> list[Any]:
        def of_block(index: int) -> Any:
            return method(self._blocks[index], padded(etas[:, self._members[index]], self._size), *arguments)

        return side_by_side(of_block, range(len(self._blocks)))

    def _concatenated(self, parts: Any) -> np.ndarray:
        rest = np.zeros((*parts[0].shape[:-1], max(self._n_rows - self._n_covered, 0)), parts[0].dtype)
        return np.concatenate([*parts, rest], axis=-1)[..., : self._n_rows]

    def _joined(self, parts: Any) -> Slopes:
        values, by_row, others = zip(*parts, strict=True)
        return Slopes(sum(values), self._concatenated(by_row), sum(others))

    def slopes(self, etas: np.ndarray, others: np.ndarray) -> Slopes:
        if self._size == LONG_BLOCK:
            return self._joined(self._each(Rows.slopes, etas, others))
        # On a short table the room for second derivatives costs less than a further program would.
        return self._joined(slopes for slopes, _ in self._each(Rows.bends, etas, others, False))

    def bends(self, etas: np.ndarray, others: np.ndarray) -> tuple[Slopes, Slopes]:
        slopes, bends = zip(*self._each(Rows.bends, etas, others, True), strict=True)
        return self._joined(slopes), self._joined(bends)

    def row_slopes(self, etas: np.ndarray, others: np.ndarray) -> np.ndarray:
        return self._concatenated(self._each(Rows.row_slopes, etas, others))
