"""How well scores put events in order."""

from functools import partial
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import cast, concrete_value, namespace, run_heads, stop_gradient
from hazax._core.checks import Checker, check_shape
from hazax._core.compiling import stepwise
from hazax._core.control import map_items
from hazax._core.inputs import checked_vector, checked_weights, nan_if_failed
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal, Static
from hazax.interop.exchange import take_in
from hazax.metrics.censoring import NUMPY_ROWS, CensoringCurve, ScoredRows, events_and_rivals, metric, outlives
from hazax.risk.building import Outcome, build
from hazax.risk.outcome import outcome_of, with_harmless_padding
from hazax.risk.pairs import concordance, concordant_share, pair_totals, ranked, scaled_to_one
from hazax.risk.scan import running_total
from hazax.risk.slots import timeline


@metric
def concordance_index(
    risk_score: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    *,
    cause: Static[int | None] = None,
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
        cause: if given, `event` is 0 or the number of a cause, and the score is for this one. A row that fails of
            another cause outlasts all the others.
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
    outcome = with_harmless_padding(outcome_of(time, event, start, strata), weights)
    failed, is_competing = events_and_rivals(outcome.event, cause, checker)
    if is_competing is not None:
        checker.times(outcome.time, outcome.start)
        time = namespace(outcome).where(is_competing, outcome.time.max(), outcome.time)
        outcome = outcome._replace(time=time, event=failed & ~is_competing)
    risk = build(outcome, checker)
    weights = checked_weights(weights, risk.n_rows, risk_score, checker)
    risk_score = checked_vector("risk_score", risk_score, weights, checker)
    if subject_id is not None:
        subject_id = check_shape("subject_id", subject_id, risk.n_rows)
        kept = concrete_value(weights) > 0
        subject_id = checker.codes("subject_id", namespace(subject_id, kept).where(kept, subject_id, 0))
    index = cast(concordance(stop_gradient(risk_score), weights, risk, subject_id), weights.dtype)
    return nan_if_failed(checker.status, index)


@metric
def uno_concordance(
    risk_score: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    *,
    tau: ArrayLike | None = None,
    cause: Static[int | None] = None,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Compute Uno's C, in which a pair weighs 1 / G(t−)², so that it does not depend on the censoring G.

    Args:
        risk_score: (n,) higher means an earlier event.
        time, event: (n,) as for `hazax.risk_sets`.
        tau: only events up to this time count. Late ones have large weights, so a limit steadies the estimate.
        cause: if given, `event` is 0 or the number of a cause, and the prediction is for this one. A row that has
            failed of another cause is known to be free of it.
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
        Wolbers, Blanche, Koller, Witteman and Gerds (2014), Biostatistics 15, 526–539.
    """
    outcome = ScoredRows(time, event, weights, risk_score, cause)
    checker, horizon = outcome.checker, np.full(1, np.inf) if tau is None else outcome.within_follow_up(tau, "tau")
    risk_score = stop_gradient(checked_vector("risk_score", risk_score, outcome.weights, checker))
    inverse, weights = outcome.inverse_weights(censoring, horizon)[1], scaled_to_one(outcome.weights)
    is_case = outcome.event if outcome.is_competing is None else outcome.event & ~outcome.is_competing
    risk = build(Outcome(outcome.time, is_case), checker)
    totals = pair_totals(risk_score, weights, risk, leads=weights * inverse**2)
    if outcome.is_competing is not None:
        # With time reversed, a row that failed of another cause is at risk at the events that came after it.
        moment = timeline(outcome.time, outcome.event, None, None).stop_moment
        backward = build(Outcome(2 * (len(moment) - moment) - outcome.is_competing, is_case), checker)
        totals += pair_totals(risk_score, weights * inverse * outcome.is_competing, backward, leads=weights * inverse)
    return outcome.where_scorable(cast(concordant_share(totals), risk_score.dtype).reshape(1))[0]


@partial(stepwise, up_to=NUMPY_ROWS)
def _areas(times: Any, rows: tuple[AnyArray, ...], order: AnyArray, low: AnyArray, high: AnyArray) -> AnyArray:
    """In `order` of score, the rows from `low` to `high` tie. NaN without cases or without controls."""
    xp = namespace(times, rows, order)
    time, event, weights, inverse, is_competing = jax.tree.map(lambda values: xp.asarray(values)[order], rows)

    def at(item: Any) -> AnyArray:
        horizon, uncensored = item
        alive = outlives(time, event, horizon)
        controls, failed = xp.where(alive, weights, 0), xp.where(alive, 0, weights * inverse)
        if is_competing is not None:
            controls, failed = controls / uncensored + is_competing * failed, ~is_competing * failed
        below = xp.pad(running_total(controls), (1, 0))
        return dot(failed, below[low] + below[high]) / (2 * failed.sum() * below[-1])

    return map_items(at, times)


def _auc(score: AnyArray, times: AnyArray, outcome: ScoredRows, curve: CensoringCurve, inverse: AnyArray) -> AnyArray:
    score = stop_gradient(checked_vector("risk_score", score, outcome.weights, outcome.checker))
    order, opens = ranked(score, outcome.is_counted)
    xp = namespace(order)
    positions = xp.arange(len(order), dtype=np.int32)
    low, high = run_heads(positions, opens), run_heads(positions[::-1], xp.roll(opens, -1)[::-1])[::-1] + 1
    rows = outcome.time, outcome.event, outcome.weights, inverse, outcome.is_competing
    # Without another cause, all the controls have one weight, which cancels.
    uncensored = None if outcome.is_competing is None else outcome.uncensored_at(curve, times)
    return take_in(_areas((outcome.around(times), uncensored), rows, order, low, high))


@metric
def time_dependent_auc(
    risk_score: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    times: Grid[ArrayLike],
    *,
    cause: Static[int | None] = None,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Compute, for each time, the chance that a row which has failed by then outscores one which has not.

    Args:
        risk_score: (n,), or (n, T) with a score for each time. Higher means an earlier event.
        time, event: (n,) as for `hazax.risk_sets`.
        times: (T,) within the follow-up.
        cause, censoring, weights: as for `uno_concordance`.

    Returns:
        (T,) cumulative/dynamic areas under the ROC curve.

    Example:
        >>> from hazax import metrics
        >>> print(metrics.time_dependent_auc([3.0, 1.0, 2.0, 0.0], [1, 2, 3, 4], [1, 1, 1, 0], [1.5, 2.5]))
        [1.   0.75]

    References:
        Uno, Cai, Tian and Wei (2007), JASA 102, 527–537.
    """
    outcome = ScoredRows(time, event, weights, risk_score, cause)
    times = outcome.within_follow_up(times)
    weighting = outcome.inverse_weights(censoring, times)
    if (scores := take_in(risk_score)).ndim == 2 and scores.shape[1] == len(times):
        areas = [_auc(scores[:, k], times[k : k + 1], outcome, *weighting) for k in range(len(times))]
        area = namespace(areas).concatenate(areas)
    else:
        area = _auc(risk_score, times, outcome, *weighting)
    rule, remedy = "must have an event by then and a row still followed after", "Use times within the follow-up."
    outcome.require_of_times(concrete_value(area) == concrete_value(area), times, "times", rule, remedy)
    return outcome.where_scorable(area)
