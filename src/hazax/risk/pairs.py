"""Count concordant pairs in O(n log n).

Row j is compared with an event in slot k when first ≤ k < outlives, `outlives` being j's first slot not survived. So
each row leaves a *mark* of +weight at `outlives` and one of −weight at `first`, and the weight compared with the event
is that of the marks beyond k. With marks in order of score, the concordant ones are the inversions of that sequence.
"""

from typing import NamedTuple

import jax
import numpy as np

from hazax._core.arrays import (
    concrete_value,
    highest_bit,
    is_traced,
    namespace,
    run_heads,
    run_starts,
    running_count,
    scatter,
    segment_max,
    starting_true,
    stop_gradient,
)
from hazax._core.compiling import fused, is_host, stepwise
from hazax._core.numerics.sorting import sort_within_runs, stable_order, with_order
from hazax._core.roles import AnyArray
from hazax._core.threads import LONG, at_once
from hazax.risk.index import RiskSets
from hazax.risk.inversions import Marks, inversions, pair_total
from hazax.risk.scan import running_total, totals_within_runs
from hazax.risk.slots import timeline
from hazax.risk.sums import segment_sum

_SCORE_TIE = 1e-12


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
    ordered, order = with_order(score)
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


class _Order(NamedTuple):
    """The marks, in order of group, score and slot. No weight is involved, so there is nothing to differentiate."""

    keys: AnyArray
    """2 · slot, plus 1 for an event."""
    rows: AnyArray
    is_entry: AnyArray | None
    opens: AnyArray
    """Where a new set of tied scores begins."""
    n_bits: AnyArray

    def marks(self, weights: AnyArray, leads: AnyArray | None) -> Marks:
        xp = namespace(self, weights, leads)
        weights, leads = jax.tree.map(lambda values: xp.asarray(values)[self.rows], (weights, leads))
        signed = weights if self.is_entry is None else xp.where(self.is_entry, -weights, weights)
        return Marks(self.keys, signed, leads, self.n_bits)


def _ordered_marks(spans: Spans, order: AnyArray, opens: AnyArray) -> _Order:
    xp, (moves, n_bits), is_entry = namespace(spans, order), _numbered_by_group(spans), None
    if spans.group is not None:
        groups = xp.asarray(spans.group)[order]
        regroup = stable_order(groups)
        order, opens = order[regroup], run_starts(running_count(opens)[regroup]) | run_starts(groups[regroup])
    keys = xp.asarray(2 * (spans.end + moves) - spans.event, np.int32)[order]
    if spans.has_start:
        entries = (xp.asarray(2 * (spans.first + moves))[order], order, opens, xp.ones_like(opens))
        exits = (keys, order, xp.zeros_like(opens), xp.zeros_like(opens))
        keys, order, opens, is_entry = (xp.stack(pair, axis=1).ravel() for pair in zip(entries, exits, strict=True))
    within = sort_within_runs(keys, opens)
    return _Order(keys[within], order[within], None if is_entry is None else is_entry[within], opens, n_bits)


def _ordered_weight(marks: Marks, opens: AnyArray) -> AnyArray:
    """The weight of the concordant pairs, plus half that of the tied ones."""
    # An event's key is the largest of its slot, so a mark ties with the events of its set that have smaller keys.
    concordant, (keys, weights, events) = inversions(marks), (marks.keys, marks.weights, marks.event_weights)
    if is_host(marks):  # few scores are tied, as a rule
        leading = np.flatnonzero((keys[:-1] & 1).astype(bool) & ~opens[1:])
        if not len(leading):
            return concordant
        sets = running_count(opens)
        tied = np.flatnonzero(scatter(np.True_, sets[leading], sets[-1] + 1).take(sets))
        keys, weights, events, opens = (values[tied] for values in (keys, weights, events, opens))
    events = events.astype(weights.dtype if marks.leads is None else marks.leads.dtype)
    in_set, in_key = (totals_within_runs(runs, events)[0] for runs in (opens, opens | run_starts(keys)))
    return concordant + pair_total(True, weights, in_set - in_key) / 2


@stepwise
def _comparable_weight(
    event: AnyArray, first: AnyArray, end: AnyArray, weights: AnyArray, leads: AnyArray | None = None
) -> AnyArray:
    size = len(weights) + 1
    marks = segment_sum(weights, end - event, size) - segment_sum(weights, first, size)
    beyond = running_total(marks, reverse=True)
    return pair_total(event, weights if leads is None else leads, beyond[end])


@stepwise
def _totals(
    weights: AnyArray, leads: AnyArray | None, *selections: tuple[tuple[AnyArray, AnyArray, AnyArray], _Order]
) -> AnyArray:
    """Of the pairs of the first selection, less those of the second if there is one."""
    xp = namespace(weights, leads, selections)

    def totals(spans: tuple[AnyArray, AnyArray, AnyArray], order: _Order) -> AnyArray:
        def comparable() -> tuple[AnyArray, AnyArray]:
            # Unlike their weight, the number of pairs is exactly 0 when there are none.
            number = weight = _comparable_weight(*spans, weights, leads)
            if weights.dtype != np.int32:
                counts = jax.tree.map(lambda values: (values > 0).astype(np.int32), (weights, leads))
                number = _comparable_weight(*spans, *counts)
            return weight, number

        def concordant() -> AnyArray:
            return _ordered_weight(order.marks(weights, leads), order.opens)

        whole, ordered = at_once(comparable, concordant, is_worth_it=xp is np and len(weights) >= LONG)
        return xp.stack([ordered, *whole])

    return totals(*selections[0]) - sum(totals(*selection) for selection in selections[1:])


@fused
def pair_totals(
    score: AnyArray, weights: AnyArray, risk: RiskSets, subject: AnyArray | None = None, leads: AnyArray | None = None
) -> AnyArray:
    """Over the pairs in the risk sets: the concordant weight, the whole weight, and a count that is 0 without any.

    A pair weighs the event's `leads`, or else its weight, times the other row's weight. Pairs of rows from one subject
    are left out.
    """
    kept = concrete_value(weights) > 0
    ranking = ranked(score, kept if leads is None else kept | (concrete_value(leads) > 0))
    counts = kept.astype(np.int32)
    if not is_traced(weights, leads) and (weights == kept).all():
        weights = counts  # integers move and add faster
    selections = [Spans(risk.event, risk.first, risk.end, risk.stratum, risk.has_start)]
    if subject is not None:
        # Slots serve as times, and subjects as strata, to find the pairs within each subject.
        line = timeline(risk.end, risk.event, risk.first, subject)
        own = _comparable_weight(risk.event, line.first, line.end, counts)
        if is_traced(own) or np.asarray(own) > 0:
            selections.append(Spans(risk.event, line.first, line.end, line.stratum, has_start=True))
    return _totals(weights, leads, *((spans[:3], _ordered_marks(spans, *ranking)) for spans in selections))


@stepwise
def concordant_share(totals: AnyArray) -> AnyArray:
    """From `pair_totals`; 0.5 without a pair."""
    xp, (ordered, weight, number) = namespace(totals), totals
    share = xp.where(number > 0, ordered / xp.where(number > 0, weight, 1), 0.5)
    return xp.where(share < 0, 0, xp.where(share > 1, 1, share))  # a clip would halve the slope at 0 and 1


def scaled_to_one(weights: AnyArray) -> AnyArray:
    """So that products of two cannot overflow."""
    values = stop_gradient(concrete_value(weights))
    return weights / namespace(values).maximum(values.max(), np.finfo(weights.dtype).tiny)


@fused
def concordance(score: AnyArray, weights: AnyArray, risk: RiskSets, subject: AnyArray | None = None) -> AnyArray:
    """Harrell's C over the pairs in the risk sets, leaving out pairs of rows from one subject."""
    return concordant_share(pair_totals(score, scaled_to_one(weights), risk, subject))
