"""Count concordant pairs in O(n log n).

Row j is compared with an event in slot k when first ≤ k < outlives, `outlives` being j's first slot not survived. So
each row leaves a *mark* of +weight at `outlives` and one of −weight at `first`, and the weight compared with the event
is that of the marks beyond k. With marks in order of score, the concordant ones are the inversions of that sequence.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import (
    highest_bit,
    in_longer_runs,
    is_traced,
    namespace,
    permuted,
    run_heads,
    run_starts,
    running_count,
    segment_max,
    starting_true,
)
from hazax._core.compiling import fused, is_host, stepwise
from hazax._core.control import fori_loop
from hazax._core.numerics.sorting import sort_order, sort_within_runs, stable_order
from hazax._core.roles import AnyArray
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_total, totals_within_runs
from hazax.risk.slots import timeline
from hazax.risk.sums import segment_sum

_SCORE_TIE = 1e-12
_NUMPY_MARKS = 20_000  # beyond this, the compiled count repays its compilation within a few fits


class Spans(NamedTuple):
    """Rows as intervals of slots, in groups whose slots do not overlap. Only rows of one group are compared."""

    event: AnyArray
    first: AnyArray
    end: AnyArray
    group: AnyArray | None
    has_start: bool


def ranked(score: AnyArray, kept: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The order of the scores, and which of them in that order begin a new set of ties."""
    xp = namespace(score, kept)
    mean = xp.where(kept, score, 0).sum() / xp.maximum(kept.sum(), 1).astype(score.dtype)
    score = xp.where(kept, score, mean)
    order = sort_order(score)
    ordered = score[order]
    tolerance = xp.maximum(_SCORE_TIE * xp.maximum(ordered[-1] - mean, mean - ordered[0]), np.finfo(score.dtype).tiny)
    gaps = ordered[1:] - ordered[:-1]
    opens = starting_true(gaps >= tolerance)
    if xp is np and not np.any(gaps[gaps < tolerance]):
        return order, opens
    # Where an outlier makes the tolerance wide, near neighbours must not chain into one long tie.
    return order, opens | run_starts(xp.floor((ordered - run_heads(ordered, opens)) / tolerance))


def _numbered_by_group(spans: Spans) -> tuple[AnyArray, AnyArray]:
    """What to add to each row's slots, and how many of their low bits then tell the slots of one group apart."""
    xp = namespace(spans)
    bits = highest_bit(spans.end.max() | 1) + 1
    if spans.group is None:
        return 0, bits
    size, nonempty = len(spans.end), spans.first < spans.end
    lowest_slots = size - segment_max(nonempty * (size - spans.first), spans.group, size)[spans.group]
    group_bits = highest_bit((nonempty * (spans.end - lowest_slots)).max() | 1) + 1
    fits = spans.group.max() < min(2 * size, 2**29) >> group_bits  # or the numbers would be mostly gaps
    # An empty interval is moved to the start of its group, where it compares with nothing.
    moves = (spans.group << group_bits) - xp.where(nonempty, lowest_slots, spans.first)
    return moves * fits, xp.where(fits, group_bits, bits)


class _Marks(NamedTuple):
    """In order of group, score and slot."""

    keys: AnyArray
    """2 · slot, plus 1 for an event."""
    weights: AnyArray
    opens: AnyArray
    """Where a new set of tied scores begins."""
    n_bits: AnyArray
    leads: AnyArray | None
    """The weights as the event of a pair, where those differ."""


def _marks(spans: Spans, weights: AnyArray, leads: AnyArray | None, order: AnyArray, opens: AnyArray) -> _Marks:
    xp, (moves, n_bits) = namespace(spans, weights, order), _numbered_by_group(spans)
    if spans.group is not None:
        groups = xp.asarray(spans.group)[order]
        regroup = stable_order(groups)
        order, opens = order[regroup], run_starts(running_count(opens)[regroup]) | run_starts(groups[regroup])
    keys = xp.asarray(2 * (spans.end + moves) - spans.event, np.int32)[order]
    weights = xp.asarray(weights)[order]
    if spans.has_start:
        entries = (xp.asarray(2 * (spans.first + moves))[order], -weights, opens)
        exits = (keys, weights, xp.zeros_like(opens))
        keys, weights, opens = (xp.stack(pair, axis=1).ravel() for pair in zip(entries, exits, strict=True))
    within = sort_within_runs(keys, opens)
    return _Marks(
        keys[within], weights[within], opens, n_bits, None if leads is None else xp.asarray(leads)[order][within]
    )


def _pair_total(chosen: AnyArray, left: AnyArray, right: AnyArray) -> AnyArray:
    """In the widest float there is, since counts of pairs overflow int32."""
    return ((left * chosen).astype(float) * right).sum()


@partial(stepwise, up_to=_NUMPY_MARKS)
def _inversions(marks: _Marks) -> AnyArray:
    """Σ over events of their weight times the weight of the earlier marks in later slots.

    A radix sort from the highest bit: such a pair is counted at the first bit where its slots differ.
    """
    xp = namespace(marks)
    position = xp.arange(len(marks.keys), dtype=np.int32)

    def split(step: AnyArray, state: tuple[Any, AnyArray]) -> tuple[Any, AnyArray]:
        (keys, weights, leads), total = state
        bit = marks.n_bits - step
        high = (keys >> bit) & 1
        opens = (keys ^ xp.concatenate([keys[:1], keys[:-1]])) >> bit > 1
        later, highs = totals_within_runs(opens, high * weights, high)
        total += _pair_total(keys & ~high & 1, weights if leads is None else leads, later)
        lows = position - highs  # arithmetic stands in for a choice, which no CPU could predict
        target = lows + high * (len(keys) - 1 - highs[-1] + highs - lows)
        return jax.tree.map(lambda values: permuted(values, target), (keys, weights, leads)), total

    return fori_loop(marks.n_bits, split, ((marks.keys, marks.weights, marks.leads), xp.zeros((), float)))[1]


def _passes_between_runs(keys: np.ndarray, signs: np.ndarray, n_bits: int) -> int:
    """What `_counted_inversions` counts for marks that differ at a higher bit. It does not depend on their order."""
    n_groups = (int(keys.max(initial=0)) >> (n_bits + 1)) + 1
    by_key = np.bincount(keys, signs, n_groups << (n_bits + 1)).astype(np.int32)
    # The sort leaves the runs in the order of their bits read backward.
    censored, events = by_key.reshape(n_groups, *[2] * (n_bits + 1)).T.reshape(2, -1)
    marks, total = censored + events, 0
    for _ in range(n_bits):
        (low, high), (low_events, high_events) = marks.reshape(2, -1), events.reshape(2, -1)
        total += int(low_events[1:] @ np.cumsum(high[:-1]))
        marks, events = low + high, low_events + high_events
    return total


def _counted_inversions(marks: _Marks) -> float:
    """`_inversions` of host marks of weight 1, 0 or −1, with nothing to compile: a first fit is a quarter quicker.

    How far an event moves in a step of the sort is the number of marks that it passes. Integers subtract exactly, so
    the passes between runs need not be left out one by one.
    """
    counted = marks.weights != 0
    keys, signs, n_bits = marks.keys[counted], marks.weights[counted], int(marks.n_bits)
    total, positions = -_passes_between_runs(keys, signs, n_bits), np.arange(len(keys))
    has_entries = (signs < 0).any()
    if has_entries:  # the sign travels in the top bit, so only one array is sorted
        keys |= signs & np.iinfo(np.int32).min
    for bit in range(n_bits, 0, -1):
        is_high = keys & (1 << bit) != 0
        lows = np.flatnonzero(~is_high)
        low_keys, high_keys = keys.take(lows), keys.take(np.flatnonzero(is_high))
        passed = lows - positions[: len(lows)]
        if has_entries:
            passed = np.cumsum(np.concatenate([[0], (high_keys >> 31) | 1])).take(passed)
        total += int((low_keys & 1) @ passed)
        keys = np.concatenate([low_keys, high_keys])
    return float(total)


def _ordered_weight(marks: _Marks) -> AnyArray:
    """The weight of the concordant pairs, plus half that of the tied ones."""
    # An event's key is the largest of its slot, so a mark ties with the events of its set that have smaller keys.
    keys, weights, opens, _, leads = marks
    # `concordance` makes the weights integers only if all are 0 or 1.
    are_counts = is_host(marks) and weights.dtype == np.int32 and leads is None
    inversions = _counted_inversions(marks) if are_counts else _inversions(marks)
    if is_host(marks):  # few scores are tied, as a rule
        tied = in_longer_runs(opens)
        if not len(tied):
            return inversions
        keys, weights, leads, opens = jax.tree.map(lambda values: values[tied], (keys, weights, leads, opens))
    events = namespace(keys).where(keys & 1, weights if leads is None else leads, 0)
    in_set, in_key = (totals_within_runs(runs, events)[0] for runs in (opens, opens | run_starts(keys)))
    return inversions + _pair_total(in_set != in_key, weights, in_set - in_key) / 2


@stepwise
def _comparable_weight(
    event: AnyArray, first: AnyArray, end: AnyArray, weights: AnyArray, leads: AnyArray | None = None
) -> AnyArray:
    size = len(weights) + 1
    marks = segment_sum(weights, end - event, size) - segment_sum(weights, first, size)
    beyond = running_total(marks, reverse=True)
    return _pair_total(event, weights if leads is None else leads, beyond[end])


@stepwise
def _share(
    weights: AnyArray, leads: AnyArray | None, *selections: tuple[tuple[AnyArray, AnyArray, AnyArray], _Marks]
) -> AnyArray:
    """The concordant share of the pairs of the first selection, less those of the second if there is one."""
    xp = namespace(weights, selections)

    def totals(spans: tuple[AnyArray, AnyArray, AnyArray], marks: _Marks) -> AnyArray:
        # Unlike their weight, the number of pairs is exactly 0 when there are none.
        number = weight = _comparable_weight(*spans, weights, leads)
        if weights.dtype != np.int32:
            number = _comparable_weight(*spans, *jax.tree.map(lambda x: (x > 0).astype(np.int32), (weights, leads)))
        return xp.stack([_ordered_weight(marks), weight, number])

    ordered, weight, number = totals(*selections[0]) - sum(totals(*selection) for selection in selections[1:])
    return xp.where(number > 0, xp.clip(ordered / xp.where(number > 0, weight, 1), 0, 1), 0.5)


@fused
def concordance(
    score: AnyArray,
    weights: AnyArray,
    risk: RiskSets,
    subject: AnyArray | None = None,
    multipliers: AnyArray | None = None,
) -> AnyArray:
    """Harrell's C over the pairs in the risk sets, leaving out pairs of rows from one subject.

    `multipliers` scale the pairs of each event. It needs rows without start times or subjects.
    """
    kept = weights > 0
    ranking, counts = ranked(score, kept), kept.astype(np.int32)
    if not is_traced(weights) and (weights == kept).all():
        weights = counts  # integers move and add faster
    else:
        weights = weights / namespace(weights).maximum(weights.max(), np.finfo(weights.dtype).tiny)  # pairs weigh wᵢwⱼ
    selections = [Spans(risk.event, risk.first, risk.end, risk.stratum, risk.has_start)]
    if subject is not None:
        # Slots serve as times, and subjects as strata, to find the pairs within each subject.
        line = timeline(risk.end, risk.event, risk.first, subject)
        own = _comparable_weight(risk.event, line.first, line.end, counts)
        if is_traced(own) or np.asarray(own) > 0:
            selections.append(Spans(risk.event, line.first, line.end, line.stratum, has_start=True))
    leads = None if multipliers is None else multipliers * weights.astype(multipliers.dtype)
    return _share(weights, leads, *((spans[:3], _marks(spans, weights, leads, *ranking)) for spans in selections))
