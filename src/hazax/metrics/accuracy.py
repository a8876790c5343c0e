"""How close predicted probabilities are to what happened."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import cast, concrete_value, is_traced, namespace
from hazax._core.checks import check_shape
from hazax._core.compiling import stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal, Static
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.metrics.censoring import NUMPY_ROWS, ScoredRows, metric, outlives

_ROUNDING = 1e-4  # by which a probability from float32 sums may pass 0 or 1


def checked_survival(survival: AnyArray, outcome: ScoredRows, n_times: int) -> AnyArray:
    """(rows, times) probabilities of being free of the event. For a cause, they come as its incidences."""
    survival, shape = survival[:, None] if survival.ndim == 1 else survival, (len(outcome.time), n_times)
    if survival.shape != shape:
        raise ValueError(f"survival must have shape (rows, times) = {shape}, not {survival.shape}. Predict at `times`.")
    slack = max(_ROUNDING, 4 * float(jnp.finfo(jnp.result_type(survival, 1.0)).eps))
    survival = cast(survival, outcome.weights.dtype)
    survival = survival if outcome.is_competing is None else 1 - survival
    if is_traced(outcome.is_counted) or not outcome.is_counted.all():
        survival = namespace(survival, outcome.is_counted).where(outcome.is_counted[:, None], survival, 1)
    values, remedy = concrete_value(survival), "Pass survival probabilities, not risk scores."
    if is_traced(values):
        ok = (values.min(axis=0) >= -slack) & (values.max(axis=0) <= 1 + slack)
        outcome.require_of_times(ok, values, "survival", "must lie from 0 to 1", remedy)
        return jnp.where(ok, survival, 1)
    for extreme in (values.min(), values.max()):
        ok = (extreme >= -slack) & (extreme <= 1 + slack)
        outcome.checker.require(ok, extreme, "survival", "must lie from 0 to 1", remedy, Status.BAD_COVARIATES)
    return survival


@partial(stepwise, up_to=NUMPY_ROWS)
def _brier(
    survival: AnyArray,
    time: AnyArray,
    event: AnyArray,
    times: Any,
    weights: AnyArray,
    cases: AnyArray,
    uncensored: AnyArray,
    is_competing: AnyArray | None,
) -> AnyArray:
    xp = namespace(survival, time, event, times, weights, cases, uncensored)
    is_alive = outlives(time[:, None], event[:, None], times)
    after_failure = survival if is_competing is None else survival - is_competing[:, None]
    errors = xp.where(is_alive, (1 - survival) ** 2 / uncensored, after_failure**2 * cases[:, None])
    return dot(weights, errors) / weights.sum()


@metric
def brier_score(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    times: Grid[ArrayLike],
    *,
    cause: Static[int | None] = None,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Compute the mean squared error of predicted survival at each time.

    A row that has failed weighs 1 / G(time−), and one still followed 1 / G(t−), G being the censoring curve. It is
    differentiable in `survival` and `weights`.

    Args:
        survival: (n, T) predicted probabilities of outliving each of `times`; with `cause`, its incidences.
        time, event: (n,) as for `hazax.risk_sets`.
        times: (T,) within the follow-up.
        cause, censoring, weights: as for `uno_concordance`.

    Returns:
        (T,) scores. Lower is better.

    Example:
        >>> from hazax import metrics
        >>> survival = [[0.4, 0.1], [0.8, 0.5], [0.9, 0.7]]
        >>> print(metrics.brier_score(survival, [1, 2, 3], [1, 1, 0], [1.5, 2.5]).round(3))
        [0.07  0.117]

    References:
        Graf, Schmoor, Sauerbrei and Schumacher (1999), Statistics in Medicine 18, 2529–2545.
    """
    outcome = ScoredRows(time, event, weights, survival, cause)
    times = outcome.within_follow_up(times)
    survival = checked_survival(survival, outcome, len(times))
    curve, cases = outcome.inverse_weights(censoring, times)
    rows = outcome.time, outcome.event, outcome.around(times), outcome.weights
    scores = _brier(survival, *rows, cases, outcome.uncensored_at(curve, times), outcome.is_competing)
    return outcome.where_scorable(scores)


@metric
def integrated_brier_score(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    times: Grid[ArrayLike],
    *,
    cause: Static[int | None] = None,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Average `brier_score` from the first of `times` to the last, by the trapezoid rule.

    Args:
        survival, time, event, times, cause, censoring, weights: as for `brier_score`, with at least two times.

    Returns:
        A scalar. Lower is better.

    Example:
        >>> from hazax import metrics
        >>> survival = [[0.4, 0.1], [0.8, 0.5], [0.9, 0.7]]
        >>> print(metrics.integrated_brier_score(survival, [1, 2, 3], [1, 1, 0], [1.5, 2.5]).round(3))
        0.093
    """
    times = check_shape("times", times)
    if len(times) < 2 or (namespace(times) is np and times.min() == times.max()):
        raise ValueError("times must hold at least two different times to integrate between. For one, use brier_score.")
    scores = take_in(brier_score(survival, time, event, times, cause=cause, censoring=censoring, weights=weights))
    xp = namespace(scores, times)
    order, scores = xp.argsort(times), nan_if_failed(xp.isnan(scores).any(), scores)
    return cast(xp.trapezoid(scores[order], xp.asarray(times)[order]) / (times.max() - times.min()), scores.dtype)
