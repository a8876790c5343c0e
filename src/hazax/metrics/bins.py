"""Calibration: predicted probabilities beside the observed ones."""

from typing import Any, NamedTuple

import numpy as np

from hazax import cox
from hazax._core.arrays import bincount, cast, is_traced, namespace, segment_max, stop_gradient
from hazax._core.checks import check_count
from hazax._core.printing import report_html, report_text
from hazax._core.roles import AnyArray, ArrayLike, Ordinal, Static
from hazax.interop.exchange import take_in, to_host
from hazax.metrics.accuracy import checked_survival
from hazax.metrics.censoring import ScoredRows, metric
from hazax.nonparametric.by_slot import aalen_johansen, kaplan_meier
from hazax.nonparametric.group_curves import Steps, probability_limits
from hazax.nonparametric.influence import visits_of
from hazax.risk.building import Outcome, build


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
    """(bins,) the Kaplan-Meier estimate; for a cause, both are incidences, and this is Aalen and Johansen's."""
    lower: AnyArray
    """(bins,) its lower limit."""
    upper: AnyArray
    """(bins,) its upper limit."""
    count: AnyArray
    """(bins,) the number of rows."""
    observed_over_expected: AnyArray
    """The estimated share of all the rows that have the event by the horizon, over the mean predicted share."""
    slope: AnyArray
    """The coefficient of log(−log(1 − predicted risk)) in a Cox or Fine-Gray model up to the horizon. It is 1 for
    calibrated predictions, less for ones that are too extreme, and NaN if that fit does not converge."""
    cause: AnyArray
    """The cause whose incidence the bins hold in place of survival, or 0."""

    def __repr__(self) -> str:
        return report_text(self) if self._is_printable() else f"Calibration{tuple(self)}"

    def _repr_html_(self) -> str | None:
        return report_html(self) if self._is_printable() else None

    def _is_printable(self) -> bool:
        """JAX also builds it of tracers and of placeholders, and `vmap` adds axes."""
        return hasattr(self.count, "__dlpack__") and not is_traced(self) and self.count.ndim == 1

    def _report(self) -> tuple[list[str], Any, list[str]]:
        import pandas as pd  # the metrics themselves need no frames

        *by_bin, ratio, slope, cause = map(to_host, self)
        table = pd.DataFrame(dict(zip(self._fields, by_bin, strict=False))).rename_axis("bin")
        heading = f"Calibration of the incidence of cause {cause}" if cause else "Calibration of survival"
        return [heading], table, [f"Observed over expected events = {ratio:.3f}, slope = {slope:.3f}"]


def _observed(outcome: ScoredRows, bins: AnyArray, n_bins: int, horizon: AnyArray) -> tuple[AnyArray, ...]:
    """Per bin, the survival or the cause's incidence, its variance, and whether anyone is left without an event."""
    risk = build(Outcome(outcome.time, outcome.event, strata=bins), outcome.checker)
    # Padding slots repeat the last time and value, so they may count as steps.
    steps = Steps(risk.slot_time, namespace(risk).searchsorted(risk.slot_label, np.arange(n_bins + 1)))

    def at_horizon(values: AnyArray, before: float) -> AnyArray:
        return steps.at(take_in(values).reshape(-1), horizon, before)[:, 0]

    curve = kaplan_meier(risk, outcome.weights)
    survival = at_horizon(curve.value, 1)
    if outcome.is_competing is None:
        return survival, at_horizon(curve.variance, 0), survival > 0
    curve = aalen_johansen(risk, outcome.weights, outcome.is_competing.astype(np.int32), visits_of(risk, None), 1)
    return at_horizon(curve.value, 0), at_horizon(curve.variance, 0), survival > 0


def _up_to(outcome: ScoredRows, survival: AnyArray, horizon: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The predictions, kept off 0 and 1; and per row 1 for an event by the horizon, 2 for a competing one, or 0."""
    eps = np.finfo(survival.dtype).eps
    event = outcome.event & (outcome.time <= outcome.around(horizon)[1])
    codes = event if outcome.is_competing is None else event * (1 + outcome.is_competing)
    return namespace(survival).clip(survival, eps, 1 - eps), codes


@metric
def rows_up_to(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    horizon: ArrayLike,
    *,
    cause: Static[int | None],
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """`calibration`'s arguments, checked: the chance of being free of the event, the times and their codes."""
    outcome = ScoredRows(time, event, None, survival, cause)
    horizon = outcome.within_follow_up(horizon, "horizon").reshape(1)
    free, codes = _up_to(outcome, checked_survival(survival, outcome, 1)[:, 0], horizon)
    return free, outcome.time, codes


def _slope(outcome: ScoredRows, survival: AnyArray, horizon: AnyArray) -> AnyArray:
    xp, (free, codes) = namespace(survival), _up_to(outcome, survival, horizon)
    X = xp.log(-xp.log(free))[:, None]
    if outcome.is_competing is None:
        fit = cox.fit(X, build(Outcome(outcome.time, codes), outcome.checker))
    else:
        fit = cox.fine_gray(X, outcome.time, codes)
    coef, converged = take_in(fit.coef), take_in(fit.converged)
    return namespace(coef).where(converged, coef, np.nan)


@metric
def calibration(
    survival: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    horizon: ArrayLike,
    *,
    cause: Static[int | None] = None,
    n_bins: Static[int] = 10,
    level: Static[float] = 0.95,
) -> Calibration:
    """Set predicted survival beside the observed, in bins of equal size. Tied predictions share a bin.

    Args:
        survival: (n,) predicted probabilities of outliving `horizon`; with `cause`, its incidences.
        time, event: (n,) as for `hazax.risk_sets`.
        horizon: one time within the follow-up.
        cause: if given, `event` is 0 or the number of a cause, and the bins hold this one's incidence.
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
    outcome = ScoredRows(time, event, None, survival, cause)
    horizon = outcome.within_follow_up(horizon, "horizon").reshape(1)
    survival = stop_gradient(checked_survival(survival, outcome, 1)[:, 0])
    xp, shown = namespace(survival, outcome.time, outcome.event), survival if cause is None else 1 - survival
    below = xp.pad(xp.sort(shown), (1, 0), constant_values=-1)[np.arange(1, n_bins) * len(shown) // n_bins]
    bins = xp.searchsorted(below, shown).astype(np.int32)
    observed, variance, has_survivors = _observed(outcome, bins, n_bins, horizon)
    xp, counts = namespace(observed, bins), bincount(bins, n_bins)
    is_followed = segment_max(outcome.time, bins, n_bins) >= outcome.around(horizon)[0]
    is_known = (counts > 0) & (is_followed | ~has_survivors)
    predicted = cast(bincount(bins, n_bins, shown) / xp.where(counts > 0, counts, np.nan), shown.dtype)
    limits = probability_limits(observed, variance, level, "log")
    known = (xp.where(is_known, values, np.nan) for values in (observed, *limits))
    overall, expected = _observed(outcome, 0 * bins, 1, horizon)[0], 1 - survival.mean()
    ratio = (1 - overall if cause is None else overall) / xp.where(expected > 0, expected, np.nan)
    ratio, slope = (outcome.where_scorable(value)[0] for value in (ratio, _slope(outcome, survival, horizon)))
    by_bin = map(outcome.where_scorable, (predicted, *known))
    return Calibration._make([*by_bin, counts, ratio, slope, np.int32(cause or 0)])
