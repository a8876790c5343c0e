"""How well scores put events in order."""

from typing import Any

import numpy as np

from hazax._core.arrays import cast, concrete_value, namespace, stop_gradient
from hazax._core.checks import Checker, check_shape
from hazax._core.compiling import stepwise
from hazax._core.control import cond, map_items
from hazax._core.inputs import checked_times, checked_vector, checked_weights, nan_if_failed
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal, Static
from hazax.metrics.accuracy import checked_survival
from hazax.metrics.censoring import ScoredRows, events_and_rivals, metric
from hazax.metrics.ordering import Ranking
from hazax.risk.building import Outcome, build
from hazax.risk.outcome import outcome_of, with_harmless_padding
from hazax.risk.pairs import concordance, concordant_share, pair_totals, scaled_to_one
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
    return outcome.if_all_scorable(cast(concordant_share(totals), risk_score.dtype))


@stepwise
def _across_steps(scores: AnyArray, step: AnyArray, event: AnyArray, weights: AnyArray) -> AnyArray:
    """As `pair_totals`, over the pairs whose other row ends in a later step. `scores` are (steps, rows)."""
    xp = namespace(scores, step, event, weights)

    def of_step(score: AnyArray, cases: AnyArray, controls: AnyArray) -> AnyArray:
        ranking = Ranking.of(score, weights > 0)
        ordered, whole = ranking.pair_weights(*ranking.in_order((cases, controls)))
        return xp.stack([ordered, whole, stop_gradient(whole)])

    def at(item: tuple[AnyArray, AnyArray]) -> AnyArray:
        score, number = item
        is_case = event & (step == number)
        arguments = (score, weights * is_case, weights * (step > number))
        return cond(is_case.any(), of_step, lambda *_: xp.zeros(3, weights.dtype), *arguments)

    return map_items(at, (scores, np.arange(len(scores)))).sum(axis=0)


@metric
def curve_concordance(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    times: Grid[ArrayLike],
    *,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Compute Antolini's C: the share of pairs in which the row that fails has the lower curve at that time.

    It suits curves that cross, which no single score can order. The pairs and their weights are those of
    `concordance_index`, and equal predictions count ½. Curves are read as steps, and are all 1 before the first time.

    Args:
        survival: (n, T) predicted probabilities of outliving each of `times`.
        time, event: (n,) as for `hazax.risk_sets`.
        times: (T,) in any order.
        weights: (n,) case weights.

    Returns:
        A scalar; 0.5 if no pair is comparable.

    Example:
        >>> from hazax import metrics
        >>> survival = [[0.5, 0.4], [0.9, 0.3], [0.7, 0.6]]
        >>> print(metrics.curve_concordance(survival, [1, 2, 3], [1, 1, 0], times=[1, 2]))
        1.0

    References:
        Antolini, Boracchi and Biganzoli (2005), Statistics in Medicine 24, 3927–3944.
    """
    outcome, times = ScoredRows(time, event, weights, survival), checked_times(times)
    if not len(times):
        raise ValueError("times has no values. Pass the time of each column of survival.")
    survival, weights = stop_gradient(checked_survival(survival, outcome, len(times))), scaled_to_one(outcome.weights)
    xp, order = namespace(survival, times, outcome.time), namespace(times).argsort(times)
    curves, limits = xp.pad(xp.asarray(survival).T[order], [(1, 0), (0, 0)], constant_values=1), np.finfo(weights.dtype)
    scores = xp.log(-xp.log(xp.clip(curves, limits.tiny, 1 - limits.epsneg)))  # so that neither end is lost in ties
    starts = outcome.around(times[order])[0]
    step = namespace(starts, outcome.time).searchsorted(starts, outcome.time, "right").astype(np.int32)
    within = build(Outcome(outcome.time, outcome.event, None, step), outcome.checker)
    totals = pair_totals(scores[step, np.arange(len(step))], weights, within)
    totals = totals + _across_steps(scores, step, outcome.event, weights)
    return outcome.if_all_scorable(cast(concordant_share(totals), weights.dtype))
