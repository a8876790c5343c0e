"""Count the inversions of a sequence of weighted marks, by a radix sort from the highest bit.

An event and an earlier mark in a later slot are counted at the first bit where their slots differ.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import broadcasting, is_traced, namespace, permuted
from hazax._core.compiling import is_host, stepwise
from hazax._core.control import fori_loop
from hazax._core.roles import AnyArray
from hazax.risk.bit_counts import counted_inversions
from hazax.risk.scan import totals_within_runs

_NUMPY_MARKS = 20_000  # beyond this, the compiled count repays its compilation within a few fits


class Marks(NamedTuple):
    keys: AnyArray
    """2 · slot, plus 1 for an event."""
    weights: AnyArray
    leads: AnyArray | None
    """The weights as the event of a pair, where those differ."""
    n_bits: AnyArray

    @property
    def event_weights(self) -> AnyArray:
        return (self.keys & 1) * (self.weights if self.leads is None else self.leads)


def pair_total(chosen: AnyArray, left: AnyArray, right: AnyArray) -> AnyArray:
    """In the widest float there is, since counts of pairs overflow int32."""
    return ((left * chosen).astype(float) * right).sum()


class _Split(NamedTuple):
    """One step of the sort. A run is the marks whose higher bits are equal."""

    high: AnyArray
    opens: AnyArray
    passed: AnyArray
    """Per mark, the weight of the high marks up to it in its run."""
    target: AnyArray

    @classmethod
    def of(cls, marks: Marks, step: AnyArray) -> "_Split":
        xp, keys, bit = namespace(marks), marks.keys, marks.n_bits - step
        high = (keys >> bit) & 1
        opens = (keys ^ xp.concatenate([keys[:1], keys[:-1]])) >> bit > 1
        passed, highs = totals_within_runs(opens, high * marks.weights, high)
        lows = xp.arange(len(keys), dtype=np.int32) - highs
        # Arithmetic stands in for a choice, which no CPU could predict.
        return cls(high, opens, passed, lows + high * (len(keys) - 1 - highs[-1] + highs - lows))

    def moved(self, tree: Any) -> Any:
        return jax.tree.map(lambda values: permuted(values, self.target) if values.ndim else values, tree)


@partial(stepwise, up_to=_NUMPY_MARKS)
def _sorted_total(marks: Marks) -> AnyArray:
    def count(step: AnyArray, state: tuple[Marks, AnyArray]) -> tuple[Marks, AnyArray]:
        marks, total = state
        split = _Split.of(marks, step)
        return split.moved(marks), total + pair_total(1 - split.high, marks.event_weights, split.passed)

    return fori_loop(marks.n_bits, count, (marks, namespace(marks).zeros((), float)))[1]


def _slopes(marks: Marks) -> tuple[AnyArray, AnyArray | None]:
    """The total's slopes in the weights and in the leads. Reverse mode would keep every step of the sort."""

    def count(step: AnyArray, state: Any) -> Any:
        marks, origin, by_weight, by_lead = state
        split = _Split.of(marks, step)
        waiting = (1 - split.high) * marks.event_weights
        passing = totals_within_runs(jnp.roll(split.opens, -1)[::-1], waiting[::-1])[0][::-1]
        as_mark, as_event = split.high * passing, (1 - split.high) * (marks.keys & 1) * split.passed
        if by_lead is None:
            return split.moved((marks, origin, by_weight + as_mark + as_event, None))
        return split.moved((marks, origin, by_weight + as_mark, by_lead + as_event))

    zeros = jax.tree.map(jnp.zeros_like, (marks.weights, marks.leads))
    _, origin, *slopes = fori_loop(marks.n_bits, count, (marks, jnp.arange(len(marks.keys), dtype=np.int32), *zeros))
    return jax.tree.map(lambda values: permuted(values, origin), tuple(slopes))


_differentiable_total = jax.custom_jvp(_sorted_total)


@_differentiable_total.defjvp
@broadcasting
def _total_jvp(primals: tuple[Marks], tangents: tuple[Marks]) -> tuple[AnyArray, AnyArray]:
    slopes = jax.tree.leaves(_slopes(*primals))

    def along(marks: Marks) -> AnyArray:
        pairs = zip(slopes, jax.tree.leaves((marks.weights, marks.leads)), strict=True)
        return sum((slope.astype(float) * move).sum() for slope, move in pairs)

    return along(*primals) / 2, along(*tangents)  # the total is a quadratic form


def inversions(marks: Marks) -> AnyArray:
    """Σ over events of their weight times the weight of the earlier marks in later slots.

    Integer weights must be 1, 0 or −1.
    """
    are_counts = marks.weights.dtype == np.int32
    if are_counts and marks.leads is None and is_host(marks):
        return counted_inversions(marks.keys, marks.weights, int(marks.n_bits))
    return (_differentiable_total if is_traced(marks) and not are_counts else _sorted_total)(marks)
