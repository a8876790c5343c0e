"""How well scores tell the rows that have failed by a time from those that have not."""

from functools import partial
from typing import Any

from hazax._core.arrays import cast, concrete_value, namespace, stop_gradient
from hazax._core.compiling import stepwise
from hazax._core.control import map_items
from hazax._core.inputs import checked_vector
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal, Static
from hazax.interop.exchange import take_in
from hazax.metrics.censoring import NUMPY_ROWS, ScoredRows, metric, outlives
from hazax.metrics.ordering import Ranking


def _area(ranking: Ranking, rows: tuple[AnyArray, ...], horizon: Any, uncensored: AnyArray | None) -> AnyArray:
    """`rows` are in the ranking's order. NaN without cases or without controls."""
    time, event, weights, inverse, is_competing = rows
    xp, alive = namespace(rows, horizon), outlives(time, event, horizon)
    controls, failed = xp.where(alive, weights, 0), xp.where(alive, 0, weights * inverse)
    if is_competing is not None:
        controls, failed = controls / uncensored + is_competing * failed, ~is_competing * failed
    return xp.divide(*ranking.pair_weights(failed, controls))


@partial(stepwise, up_to=NUMPY_ROWS)
def _areas(ranking: Ranking, rows: tuple[AnyArray, ...], times: Any) -> AnyArray:
    ordered = ranking.in_order(rows)
    return map_items(lambda time: _area(ranking, ordered, *time), times)


@stepwise
def _areas_by_time(scores: AnyArray, kept: AnyArray, rows: tuple[AnyArray, ...], times: Any) -> AnyArray:
    """`scores` are (times, rows)."""

    def at(item: Any) -> AnyArray:
        ranking = Ranking.of(item[0], kept)
        return _area(ranking, ranking.in_order(rows), *item[1])

    return map_items(at, (scores, times))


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
    curve, inverse = outcome.inverse_weights(censoring, times)
    rows = outcome.time, outcome.event, outcome.weights, inverse, outcome.is_competing
    # Without another cause, all the controls have one weight, which cancels.
    horizons = outcome.around(times), None if outcome.is_competing is None else outcome.uncensored_at(curve, times)
    if (scores := stop_gradient(take_in(risk_score))).shape == (len(outcome.time), len(times)):
        outcome.checker.covariates(scores, outcome.weights, name="risk_score")
        area = take_in(_areas_by_time(cast(scores.T, outcome.weights.dtype), outcome.is_counted, rows, horizons))
    else:
        score = checked_vector("risk_score", scores, outcome.weights, outcome.checker)
        area = take_in(_areas(Ranking.of(score, outcome.is_counted), rows, horizons))
    rule, remedy = "must have an event by then and a row still followed after", "Use times within the follow-up."
    outcome.require_of_times(concrete_value(area) == concrete_value(area), times, "times", rule, remedy)
    return outcome.where_scorable(area)
