"""How close predicted probabilities are to what happened."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import bincount, cast, concrete_value, is_traced, namespace, segment_max, stop_gradient
from hazax._core.checks import check_count, check_shape
from hazax._core.compiling import stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal, Static
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.metrics.censoring import NUMPY_ROWS, ScoredRows, metric, outlives, uncensored_before
from hazax.nonparametric.estimates import kaplan_meier
from hazax.nonparametric.group_curves import Steps, probability_limits
from hazax.risk.building import Outcome, build

_ROUNDING = 1e-4  # by which a probability from float32 sums may pass 0 or 1


def _checked_survival(survival: AnyArray, outcome: ScoredRows, n_times: int) -> AnyArray:
    survival, shape = survival[:, None] if survival.ndim == 1 else survival, (len(outcome.time), n_times)
    if survival.shape != shape:
        raise ValueError(f"survival must have shape (rows, times) = {shape}, not {survival.shape}. Predict at `times`.")
    slack = max(_ROUNDING, 4 * float(jnp.finfo(jnp.result_type(survival, 1.0)).eps))
    survival = cast(survival, outcome.weights.dtype)
    if is_traced(outcome.weights) or not outcome.weights.all():
        survival = namespace(survival, outcome.weights).where(outcome.weights[:, None] > 0, survival, 1)
    values, remedy = concrete_value(survival), "Pass survival probabilities, not risk scores."
    if is_traced(values):
        ok = (values.min(axis=0) >= -slack) & (values.max(axis=0) <= 1 + slack)
        outcome.require_of_times(ok, values, "survival", "", "")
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
) -> AnyArray:
    xp, is_alive = (
        namespace(survival, time, event, times, cases, uncensored),
        outlives(time[:, None], event[:, None], times),
    )
    errors = xp.where(is_alive, (1 - survival) ** 2 / uncensored, survival**2 * cases[:, None])
    return dot(weights, errors) / weights.sum()


@metric
def brier_score(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    times: Grid[ArrayLike],
    *,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Compute the mean squared error of predicted survival at each time. It is differentiable in the predictions.

    A row that has failed weighs 1 / G(time−), and one still followed 1 / G(t−), G being the censoring curve.

    Args:
        survival: (n, T) predicted probabilities of outliving each of `times`.
        time, event: (n,) as for `hazax.risk_sets`.
        times: (T,) within the follow-up.
        censoring, weights: as for `uno_concordance`.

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
    outcome = ScoredRows(time, event, weights, survival)
    times = outcome.within_follow_up(times)
    survival = _checked_survival(survival, outcome, len(times))
    curve, cases = outcome.inverse_weights(censoring, times)
    uncensored = cast(uncensored_before(curve, times), survival.dtype)
    outcome.require_uncensored(uncensored > 0, times)
    uncensored = namespace(uncensored).where(uncensored > 0, uncensored, 1)
    scores = _brier(survival, outcome.time, outcome.event, outcome.around(times), outcome.weights, cases, uncensored)
    return outcome.where_scorable(scores)


@metric
def integrated_brier_score(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    times: Grid[ArrayLike],
    *,
    censoring: Any = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Average `brier_score` from the first of `times` to the last, by the trapezoid rule.

    Args:
        survival, time, event, times, censoring, weights: as for `brier_score`, with at least two times.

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
    scores = take_in(brier_score(survival, time, event, times, censoring=censoring, weights=weights))
    xp = namespace(scores, times)
    order, scores = xp.argsort(times), nan_if_failed(xp.isnan(scores).any(), scores)
    return cast(xp.trapezoid(scores[order], xp.asarray(times)[order]) / (times.max() - times.min()), scores.dtype)


class Calibration(NamedTuple):
    """The result of `calibration`. A bin that is empty, or was not followed until the horizon, has NaN.

    Example:
        >>> from hazax import metrics
        >>> bins = metrics.calibration([0.1, 0.3, 0.7, 0.9], [1, 4, 5, 6], [1, 1, 1, 0], 3, n_bins=2)
        >>> print(bins.count)
        [2 2]
    """

    predicted: AnyArray
    """(bins,) the mean predicted survival."""
    observed: AnyArray
    """(bins,) the Kaplan-Meier estimate."""
    lower: AnyArray
    """(bins,) its lower limit."""
    upper: AnyArray
    """(bins,) its upper limit."""
    count: AnyArray
    """(bins,) the number of rows."""


@metric
def calibration(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    horizon: ArrayLike,
    *,
    n_bins: Static[int] = 10,
    level: Static[float] = 0.95,
) -> Calibration:
    """Set predicted survival beside the observed, in bins of equal size. Tied predictions share a bin.

    Args:
        survival: (n,) predicted probabilities of outliving `horizon`.
        time, event: (n,) as for `hazax.risk_sets`.
        horizon: one time within the follow-up.
        n_bins: the number of bins.
        level: the coverage of the limits.

    Returns:
        A `Calibration`, which `plot.calibration` draws.

    Example:
        >>> from hazax import metrics
        >>> bins = metrics.calibration([0.1, 0.3, 0.7, 0.9], [1, 4, 5, 6], [1, 1, 1, 0], 3, n_bins=2)
        >>> print(bins.predicted, bins.observed)
        [0.2 0.8] [0.5 1. ]
    """
    check_count("n_bins", n_bins)
    outcome = ScoredRows(time, event, None, survival)
    horizon = outcome.within_follow_up(horizon, "horizon").reshape(1)
    survival = stop_gradient(_checked_survival(survival, outcome, 1)[:, 0])
    xp = namespace(survival, outcome.time, outcome.event)
    below = xp.pad(xp.sort(survival), (1, 0), constant_values=-1)[np.arange(1, n_bins) * len(survival) // n_bins]
    bins = xp.searchsorted(below, survival).astype(np.int32)
    risk = build(Outcome(outcome.time, outcome.event, strata=bins), outcome.checker)
    # Padding slots repeat the last time and value, so they may count as steps.
    steps = Steps(risk.slot_time, xp.searchsorted(risk.slot_label, xp.arange(n_bins + 1)))
    curve = jax.tree.map(take_in, kaplan_meier(risk, outcome.weights))
    observed, variance = steps.at(curve.value, horizon, 1)[:, 0], steps.at(curve.variance, horizon, 0)[:, 0]
    xp, counts = namespace(observed, bins), bincount(bins, n_bins)
    is_known = (counts > 0) & (
        (segment_max(outcome.time, bins, n_bins) >= outcome.around(horizon)[0]) | (observed == 0)
    )
    predicted = cast(bincount(bins, n_bins, survival) / xp.where(counts > 0, counts, np.nan), survival.dtype)
    limits = probability_limits(observed, variance, level, "log")
    known = (xp.where(is_known, values, np.nan) for values in (observed, *limits))
    return Calibration._make([*map(outcome.where_scorable, (predicted, *known)), counts])
