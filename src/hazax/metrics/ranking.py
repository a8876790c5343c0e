"""How well scores put events in order."""

from functools import partial
from typing import Any

import numpy as np

from hazax._core.arrays import cast, namespace, run_heads, stop_gradient
from hazax._core.checks import Checker, check_shape
from hazax._core.compiling import stepwise
from hazax._core.control import map_items
from hazax._core.inputs import checked_vector, checked_weights, nan_if_failed
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal
from hazax.interop.exchange import take_in
from hazax.metrics.censoring import NUMPY_ROWS, ScoredRows, metric, outlives
from hazax.risk.building import Outcome, build
from hazax.risk.outcome import outcome_of, with_harmless_padding
from hazax.risk.pairs import concordance, ranked
from hazax.risk.scan import running_total


@metric
def concordance_index(
    risk_score: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    *,
    start: Ordinal[ArrayLike | None] = None,
    strata: Ordinal[ArrayLike | None] = None,
    subject_id: Ordinal[ArrayLike | None] = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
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

    Example:
        >>> from hazax import metrics
        >>> print(metrics.concordance_index([3.0, 1.0, 2.0, 0.0], [1, 2, 3, 4], [1, 1, 1, 0]).round(3))
        0.833

    References:
        Harrell, Califf, Pryor, Lee and Rosati (1982), JAMA 247, 2543–2546.
    """
    checker = Checker()
    risk = build(with_harmless_padding(outcome_of(time, event, start, strata), weights), checker)
    weights = checked_weights(weights, risk.n_rows, risk_score, checker)
    risk_score = checked_vector("risk_score", risk_score, weights, checker)
    if subject_id is not None:
        subject_id = check_shape("subject_id", subject_id, risk.n_rows)
        subject_id = checker.codes("subject_id", namespace(subject_id, weights).where(weights > 0, subject_id, 0))
    risk_score, weights = stop_gradient((risk_score, weights))
    index = cast(concordance(risk_score, weights, risk, subject_id), weights.dtype)
    return nan_if_failed(checker.status, index)


@metric
def uno_concordance(
    risk_score: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    *,
    tau: ArrayLike | None = None,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Compute Uno's C, in which a pair weighs 1 / G(t−)², so that it does not depend on the censoring G.

    Args:
        risk_score: (n,) higher means an earlier event.
        time, event: (n,) as for `hazax.risk_sets`.
        tau: only events up to this time count. Late ones have large weights, so a limit steadies the estimate.
        censoring: G, from `censoring_curve` or a `KaplanMeier` fit to the censorings; by default from these rows.
        weights: (n,) case weights.

    Returns:
        A scalar; 0.5 if no pair is comparable.

    Example:
        >>> from hazax import metrics
        >>> print(metrics.uno_concordance([3.0, 2.0, 0.0, 1.0], [1, 2, 3, 4], [1, 0, 1, 0]).round(3))
        0.571

    References:
        Uno, Cai, Pencina, D'Agostino and Wei (2011), Statistics in Medicine 30, 1105–1117.
    """
    outcome = ScoredRows(time, event, weights, risk_score)
    checker, horizon = outcome.checker, np.full(1, np.inf) if tau is None else outcome.within_follow_up(tau, "tau")
    risk_score = stop_gradient(checked_vector("risk_score", risk_score, outcome.weights, checker))
    multipliers = outcome.inverse_weights(censoring, horizon)[1] ** 2
    risk = build(Outcome(outcome.time, outcome.event), checker)
    index = concordance(risk_score, outcome.weights, risk, multipliers=multipliers)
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


def _auc(score: AnyArray, times: AnyArray, outcome: ScoredRows, cases: AnyArray) -> AnyArray:
    score = stop_gradient(checked_vector("risk_score", score, outcome.weights, outcome.checker))
    order, opens = ranked(score, outcome.weights > 0)
    xp = namespace(order, outcome.time, cases)
    positions = xp.arange(len(order), dtype=np.int32)
    low, high = run_heads(positions, opens), run_heads(positions[::-1], xp.roll(opens, -1)[::-1])[::-1] + 1
    in_order = (xp.asarray(values)[order] for values in (outcome.time, outcome.event, outcome.weights, cases))
    return take_in(_areas(outcome.around(times), *in_order, low, high))


@metric
def time_dependent_auc(
    risk_score: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    times: Grid[ArrayLike],
    *,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Compute, for each time, the chance that a row which has failed by then outscores one which has not.

    Args:
        risk_score: (n,), or (n, T) with a score for each time. Higher means an earlier event.
        time, event: (n,) as for `hazax.risk_sets`.
        times: (T,) within the follow-up.
        censoring, weights: as for `uno_concordance`.

    Returns:
        (T,) cumulative/dynamic areas under the ROC curve.

    Example:
        >>> from hazax import metrics
        >>> print(metrics.time_dependent_auc([3.0, 1.0, 2.0, 0.0], [1, 2, 3, 4], [1, 1, 1, 0], [1.5, 2.5]))
        [1.   0.75]

    References:
        Uno, Cai, Tian and Wei (2007), JASA 102, 527–537.
    """
    outcome = ScoredRows(time, event, weights, risk_score)
    times = outcome.within_follow_up(times)
    cases = outcome.weights * outcome.inverse_weights(censoring, times)[1]
    if (scores := take_in(risk_score)).ndim == 2 and scores.shape[1] == len(times):
        areas = [_auc(scores[:, k], times[k : k + 1], outcome, cases) for k in range(len(times))]
        area = namespace(areas).concatenate(areas)
    else:
        area = _auc(risk_score, times, outcome, cases)
    rule, remedy = "must have an event by then and a row still followed after", "Use times within the follow-up."
    outcome.require_of_times(area == area, times, "times", rule, remedy)
    return outcome.where_scorable(area)
