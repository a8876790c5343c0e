"""Count concordant pairs in O(n log n).

Row j is compared with an event in slot k when first ≤ k < outlives, `outlives` being j's first slot not survived. So
each row leaves a *mark* of +weight at `outlives` and one of −weight at `first`, and the weight compared with the event
is that of the marks beyond k. With marks in order of score, the concordant ones are the inversions of that sequence.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax.arrays import (
    AnyArray,
    changes,
    is_traced,
    namespace,
    run_heads,
    running_count,
    sort_order,
    stable_order,
    starting_true,
)
from hazax.risk.index import RiskSets
from hazax.risk.scan import prefix, running_sum
from hazax.risk.slots import timeline
from hazax.risk.sums import add_up

_SCORE_TIE = 1e-12


class Spans(NamedTuple):
    """Rows as intervals of slots, in groups whose slots do not overlap. Only rows of one group are compared."""

    event: AnyArray
    first: AnyArray
    end: AnyArray
    group: AnyArray | None
    has_start: bool


def _ranked(score: AnyArray, kept: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The order of the scores, and which of them in that order begin a new set of ties."""
    xp = namespace(score, kept)
    centred = xp.where(kept, score - xp.where(kept, score, 0).sum() / xp.maximum(kept.sum(), 1), 0)
    tolerance = xp.maximum(_SCORE_TIE * xp.abs(centred).max(), np.finfo(score.dtype).tiny)
    key = xp.where(kept, score, xp.where(kept, score, np.finfo(score.dtype).min).max())
    order = sort_order(key)
    ordered = key[order]
    opens = starting_true(ordered[1:] - ordered[:-1] >= tolerance)
    # Where an outlier makes the tolerance wide, near neighbours must not chain into one long tie.
    return order, opens | changes(xp.floor((ordered - run_heads(ordered, opens)) / tolerance))


def _marks(spans: Spans, weights: AnyArray, order: AnyArray, opens: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Marks in order of group, score and slot: 2 · slot + is-an-event, their weights, and their sets of ties."""
    xp = namespace(spans, weights, order)
    if spans.group is not None:
        groups = xp.asarray(spans.group)[order]
        regroup = stable_order(groups)
        order, opens = order[regroup], changes(running_count(opens)[regroup]) | changes(groups[regroup])
    keys = xp.asarray(2 * (spans.end - spans.event) + spans.event, np.int32)[order]
    weights, tie_sets = xp.asarray(weights)[order], running_count(opens)
    if spans.has_start:
        keys = xp.stack([xp.asarray(2 * spans.first)[order], keys], axis=1).ravel()
        weights, tie_sets = xp.stack([-weights, weights], axis=1).ravel(), xp.repeat(tie_sets, 2)
    if xp is jnp:
        within = jnp.lexsort((keys, tie_sets))
    else:
        within = np.argsort(tie_sets.astype(np.int64) << 32 | keys, stable=True)  # adaptive, and nearly sorted already
    return keys[within], weights[within], tie_sets


def _inversions(keys: Array, weights: Array) -> Array:
    """Σ over events of their weight times the weight of the earlier marks in later slots.

    A radix sort from the highest bit: such a pair is counted at the first bit where its slots differ.
    """

    def split(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        keys, weights, total = state
        bit = n_bits - step
        high = (keys >> bit) & 1
        continues = (keys ^ jnp.roll(keys, 1)) >> bit <= 1
        later = running_sum(continues.astype(weights.dtype), high * weights)
        total += jnp.sum(jnp.where((high == 0) & (keys & 1 == 1), weights * later, 0))
        highs = prefix(lambda a, b: (a[0] + b[0], b[1]), (0, 0), (high, high))[0]
        target = jnp.where(high == 1, len(keys) - highs[-1] + highs - 1, jnp.arange(len(keys), dtype=jnp.int32) - highs)
        keys, weights = (
            jnp.empty_like(values).at[target].set(values, unique_indices=True, wrap_negative_indices=False)
            for values in (keys, weights)
        )
        return keys, weights, total

    n_bits = 31 - lax.clz(keys.max() | 1)
    return lax.fori_loop(0, n_bits, split, (keys, weights, jnp.zeros((), weights.dtype)))[2]


@jax.jit
def _ordered_weight(keys: Array, weights: Array, tie_sets: Array) -> Array:
    """The weight of the concordant pairs, plus half that of the tied ones."""
    # An event's key is the largest of its slot, so marks in later slots are those after the last equal key.
    last_of_set = changes(tie_sets[::-1])[::-1]
    events = running_sum((~(changes(keys) | changes(tie_sets))).astype(weights.dtype), jnp.where(keys & 1, weights, 0))
    from_here = running_sum((~last_of_set).astype(weights.dtype), weights, reverse=True)
    closes_key = changes(keys[::-1])[::-1] & ~last_of_set
    tied = jnp.sum(jnp.where(closes_key, events * jnp.roll(from_here, -1), 0))
    return _inversions(keys, weights) + tied / 2


@jax.jit
def _comparable(event: Array, first: Array, end: Array, weights: Array) -> tuple[Array, Array]:
    """The weight of the comparable pairs, and a count of them that is exactly 0 when there are none."""

    def total(weights: Array) -> Array:
        size = len(weights) + 1
        marks = add_up(weights, end - event, size) - add_up(weights, first, size)
        beyond = running_sum(jnp.ones_like(marks), marks, reverse=True)
        return jnp.sum(jnp.where(event, weights * beyond[end], 0))

    return total(weights), total((weights > 0).astype(weights.dtype))


def concordance(score: AnyArray, weights: AnyArray, risk: RiskSets, subject: AnyArray | None = None) -> AnyArray:
    """Harrell's C over the pairs in the risk sets, leaving out pairs of rows from one subject."""
    ranked = _ranked(score, weights > 0)
    weights = weights / namespace(weights).maximum(weights.max(), np.finfo(weights.dtype).tiny)  # pairs weigh wᵢwⱼ
    spans = Spans(risk.event, risk.first, risk.end, risk.stratum, risk.has_start)
    ordered = _ordered_weight(*_marks(spans, weights, *ranked))
    weight, count = _comparable(*spans[:3], weights)
    if subject is not None:
        # Slots serve as times, and subjects as strata, to find the pairs within each subject.
        line = timeline(risk.end, risk.event, risk.first, subject)
        spans = Spans(risk.event, line.first, line.end, line.stratum, has_start=True)
        own_weight, own_count = _comparable(*spans[:3], weights)
        if is_traced(own_count) or own_count > 0:
            ordered -= _ordered_weight(*_marks(spans, weights, *ranked))
            weight, count = weight - own_weight, count - own_count
    if not is_traced(ordered, weight):
        ordered, weight, count = jax.device_get((ordered, weight, count))
    xp = namespace(ordered, weight)
    return xp.where(count > 0, xp.clip(ordered / xp.where(count > 0, weight, 1), 0, 1), 0.5)
