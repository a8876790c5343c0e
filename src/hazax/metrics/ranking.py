"""How well scores put events in order."""

from functools import partial
from typing import Any

import numpy as np

from hazax.arrays import AnyArray, cast, constant, namespace, run_heads
from hazax.checks import Checker, check_shape
from hazax.compiling import stepwise
from hazax.control import map_items
from hazax.indexing import outcome_columns, with_harmless_padding
from hazax.inputs import checked_vector, checked_weights, unless_bad
from hazax.interop.exchange import take_in
from hazax.linalg import dot
from hazax.metrics.censoring import NUMPY_ROWS, Outcome, metric, outlives
from hazax.risk.building import build
from hazax.risk.pairs import concordance, ranked
from hazax.risk.scan import running_total


@metric
def concordance_index(
    risk_score: Any,
    time: Any,
    event: Any,
    *,
    start: Any = None,
    strata: Any = None,
    subject_id: Any = None,
    weights: Any = None,
) -> Any:
    """Harrell's C, in O(n log n): the share of pairs in which the row that fails has the higher score.

    Each event is compared with the rows of its stratum at risk then, but not with tied events or rows of the same
    subject. A pair weighs wᵢwⱼ. Scores within 1e-12 of the largest centred score of each other count ½.

    Args:
        risk_score: (n,) higher means an earlier event.
        time, event, start, strata: as for `hazax.risk_sets`.
        subject_id: (n,) labels, as `strata` may be. Under a transform they are integer codes.
        weights: (n,) case weights.

    Returns:
        A scalar; 0.5 if no pair is comparable.
    """
    checker = Checker()
    time, event, start, strata = with_harmless_padding(outcome_columns(time, event, start, strata), weights)
    risk = build(time, event, start, strata, checker)
    weights = checked_weights(weights, len(time), risk_score, checker)
    risk_score = checked_vector("risk_score", risk_score, weights, checker)
    if subject_id is not None:
        subject_id = check_shape("subject_id", subject_id, len(time))
        subject_id = checker.codes("subject_id", namespace(subject_id, weights).where(weights > 0, subject_id, 0))
    risk_score, weights = constant((risk_score, weights))
    index = cast(concordance(risk_score, weights, risk, subject_id), weights.dtype)
    return unless_bad(checker.status, index)


@metric
def uno_concordance(
    risk_score: Any, time: Any, event: Any, *, tau: Any = None, censoring: Any = None, weights: Any = None
) -> Any:
    """`concordance_index` with each pair weighted by 1 / G(t−)², so that it does not depend on the censoring G.

    Args:
        tau: only events up to this time count. Late ones have large weights, so a limit steadies the estimate.
        censoring: G, from `censoring_curve` or a `KaplanMeier` fit to the censorings; by default from these rows.
    """
    outcome = Outcome(time, event, weights, risk_score)
    checker, horizon = outcome.checker, np.full(1, np.inf) if tau is None else outcome.within_follow_up(tau, "tau")
    risk_score = constant(checked_vector("risk_score", risk_score, outcome.weights, checker))
    emphasis = outcome.inverse_weights(censoring, horizon)[1] ** 2
    index = concordance(
        risk_score, outcome.weights, build(outcome.time, outcome.event, None, None, checker), None, emphasis
    )
    return outcome.where_scorable(cast(index, risk_score.dtype).reshape(1))[0]


@partial(stepwise, up_to=NUMPY_ROWS)
def _areas(
    times: Any, time: AnyArray, event: AnyArray, weights: AnyArray, cases: AnyArray, low: AnyArray, high: AnyArray
) -> AnyArray:
    """The rows are in order of score, and those from `low` to `high` tie. NaN without cases or without controls."""
    xp = namespace(times, weights, cases, low)

    def at(horizon: Any) -> AnyArray:
        alive = outlives(time, event, horizon)
        controls, failed = xp.where(alive, weights, 0), xp.where(alive, 0, cases)
        below = xp.pad(running_total(controls), (1, 0))
        return dot(failed, below[low] + below[high]) / (2 * failed.sum() * below[-1])

    return map_items(at, times)


def _auc(score: AnyArray, times: AnyArray, outcome: Outcome, cases: AnyArray) -> AnyArray:
    score = constant(checked_vector("risk_score", score, outcome.weights, outcome.checker))
    order, opens = ranked(score, outcome.weights > 0)
    xp = namespace(order, outcome.time, cases)
    positions = xp.arange(len(order), dtype=np.int32)
    low, high = run_heads(positions, opens), run_heads(positions[::-1], xp.roll(opens, -1)[::-1])[::-1] + 1
    return take_in(
        _areas(
            outcome.around(times),
            *(xp.asarray(x)[order] for x in (outcome.time, outcome.event, outcome.weights, cases)),
            low,
            high,
        )
    )


@metric
def time_dependent_auc(
    risk_score: Any, time: Any, event: Any, times: Any, *, censoring: Any = None, weights: Any = None
) -> Any:
    """For each of `times`, the chance that a row which has failed by then outscores one which has not.

    `risk_score` is (n,), or (n, T) with a score for each time. `censoring` is as for `uno_concordance`.
    """
    outcome = Outcome(time, event, weights, risk_score)
    times = outcome.within_follow_up(times)
    cases = outcome.weights * outcome.inverse_weights(censoring, times)[1]
    if risk_score.ndim == 2 and risk_score.shape[1] == len(times):
        areas = [_auc(risk_score[:, k], times[k : k + 1], outcome, cases) for k in range(len(times))]
        area = namespace(areas).concatenate(areas)
    else:
        area = _auc(risk_score, times, outcome, cases)
    rule, remedy = "must have an event by then and a row still followed after", "Use times within the follow-up."
    outcome.require_of_times(area == area, times, "times", rule, remedy)
    return outcome.where_scorable(area)
