"""How close predicted probabilities are to what happened."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax.arrays import AnyArray, cast, concrete_value, constant, is_traced, largest_by, namespace, totals
from hazax.checks import check_count, check_shape
from hazax.compiling import stepwise
from hazax.errors import Status
from hazax.inputs import unless_bad
from hazax.interop.exchange import take_in
from hazax.linalg import dot
from hazax.metrics.censoring import NUMPY_ROWS, Outcome, metric, outlives
from hazax.nonparametric.estimates import kaplan_meier
from hazax.nonparametric.steps import Steps, probability_limits
from hazax.risk.building import build

_ROUNDING = 1e-4  # by which a probability from float32 sums may pass 0 or 1


def _checked_survival(survival: AnyArray, outcome: Outcome, n_times: int) -> AnyArray:
    survival, shape = survival[:, None] if survival.ndim == 1 else survival, (len(outcome.time), n_times)
    if survival.shape != shape:
        raise ValueError(f"survival must have shape (rows, times) = {shape}, not {survival.shape}. Predict at `times`.")
    xp, slack = (
        namespace(survival, outcome.weights),
        max(_ROUNDING, 4 * float(jnp.finfo(jnp.result_type(survival, 1.0)).eps)),
    )
    survival = cast(survival, outcome.weights.dtype)
    if is_traced(outcome.weights) or not outcome.weights.all():
        survival = xp.where(outcome.weights[:, None] > 0, survival, 1)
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
    errors = namespace(survival, time, event, times, cases, uncensored).where(
        outlives(time[:, None], event[:, None], times), (1 - survival) ** 2 / uncensored, survival**2 * cases[:, None]
    )
    return dot(weights, errors) / weights.sum()


@metric
def brier_score(survival: Any, time: Any, event: Any, times: Any, *, censoring: Any = None, weights: Any = None) -> Any:
    """For each of `times`, the mean squared error of the (n, T) predicted `survival`, in which it is differentiable.

    A row that has failed weighs 1 / G(time−), and one still followed 1 / G(t−). `censoring` is as for Uno's C.
    """
    outcome = Outcome(time, event, weights, survival)
    times = outcome.within_follow_up(times)
    survival = _checked_survival(survival, outcome, len(times))
    curve, cases = outcome.inverse_weights(censoring, times)
    uncensored = cast(curve.at(times, "left"), survival.dtype)
    outcome.require_uncensored(uncensored > 0, times)
    uncensored = namespace(uncensored).where(uncensored > 0, uncensored, 1)
    return outcome.where_scorable(
        _brier(survival, outcome.time, outcome.event, outcome.around(times), outcome.weights, cases, uncensored)
    )


@metric
def integrated_brier_score(
    survival: Any, time: Any, event: Any, times: Any, *, censoring: Any = None, weights: Any = None
) -> Any:
    """The average of `brier_score` from the first of `times` to the last, by the trapezoid rule."""
    times = check_shape("times", times)
    if len(times) < 2 or (namespace(times) is np and times.min() == times.max()):
        raise ValueError("times must hold at least two different times to integrate between. For one, use brier_score.")
    scores = take_in(brier_score(survival, time, event, times, censoring=censoring, weights=weights))
    xp = namespace(scores, times)
    order, scores = xp.argsort(times), unless_bad(xp.isnan(scores).any(), scores)
    return cast(xp.trapezoid(scores[order], xp.asarray(times)[order]) / (times.max() - times.min()), scores.dtype)


class Calibration(NamedTuple):
    """Per bin of predicted survival. A bin that is empty, or was not followed until the horizon, has NaN."""

    predicted: AnyArray
    observed: AnyArray
    """The Kaplan-Meier estimate."""
    lower: AnyArray
    upper: AnyArray
    count: AnyArray


@metric
def calibration(
    survival: Any, time: Any, event: Any, horizon: Any, *, n_bins: int = 10, level: float = 0.95
) -> Calibration:
    """The (n,) predicted `survival` at `horizon` beside the observed, in bins of equal size. Ties share a bin."""
    check_count("n_bins", n_bins)
    outcome = Outcome(time, event, None, survival)
    horizon = outcome.within_follow_up(horizon, "horizon").reshape(1)
    survival = constant(_checked_survival(survival, outcome, 1)[:, 0])
    xp = namespace(survival, outcome.time, outcome.event)
    below = xp.pad(xp.sort(survival), (1, 0), constant_values=-1)[np.arange(1, n_bins) * len(survival) // n_bins]
    bins = xp.searchsorted(below, survival).astype(np.int32)
    risk = build(outcome.time, outcome.event, None, bins, outcome.checker)
    # Padding slots repeat the last time and value, so they may count as steps.
    steps = Steps(risk.slot_time, xp.searchsorted(risk.slot_label, xp.arange(n_bins + 1)))
    curve = jax.tree.map(take_in, kaplan_meier(risk, outcome.weights))
    observed, variance = steps.at(curve.value, horizon, 1)[:, 0], steps.at(curve.variance, horizon, 0)[:, 0]
    xp, counts = namespace(observed, bins), totals(bins, n_bins)
    is_known = (counts > 0) & ((largest_by(outcome.time, bins, n_bins) >= outcome.around(horizon)[0]) | (observed == 0))
    predicted = cast(totals(bins, n_bins, survival) / xp.where(counts > 0, counts, np.nan), survival.dtype)
    known = (
        xp.where(is_known, values, np.nan)
        for values in (observed, *probability_limits(observed, variance, level, "log"))
    )
    return Calibration._make([*map(outcome.where_scorable, (predicted, *known)), counts])
