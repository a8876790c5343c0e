"""The outcome that a metric is given, and the weights that make up for its censoring."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import cast, concrete_value, is_traced, namespace
from hazax._core.checks import Checker, check_cause_occurs, check_count, check_same_order
from hazax._core.compiling import stepwise
from hazax._core.explaining import explained
from hazax._core.inputs import checked_times, checked_weights, nan_if_failed
from hazax._core.roles import AnyArray, ArrayLike, Ordinal
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.interop.exchange import library_of
from hazax.nonparametric.product_limit import Exits, just_before, product_limit
from hazax.nonparametric.step_function import at_steps, last_steps
from hazax.risk.outcome import outcome_of, with_harmless_padding
from hazax.risk.slots import same_time_range, timeline

NUMPY_ROWS = 50_000
"""The Brier score and the AUC of more rows than this are compiled."""


class CensoringCurve(NamedTuple):
    """The result of `censoring_curve`: a step function of the probability of being uncensored.

    Example:
        >>> from hazax import metrics
        >>> print(metrics.censoring_curve([1, 2, 3], [1, 0, 1]).time)
        [1 2 3]
    """

    time: AnyArray
    """(steps,) the distinct times, in order."""
    survival: AnyArray
    """(steps,) the probability of being uncensored after each."""


def uncensored_before(curve: CensoringCurve, times: AnyArray) -> AnyArray:
    """G(t−). It is 0 beyond the curve's own data."""
    is_covered = same_time_range(times, curve.time)[0] <= curve.time[-1]
    return at_steps(curve.survival, last_steps(curve.time, times, just_before=True), 1) * is_covered


def outlives(time: AnyArray, event: AnyArray, horizon: tuple[AnyArray, AnyArray]) -> AnyArray:
    """A row that is censored at the horizon, a `same_time_range`, is known to have survived it."""
    return (time > horizon[1]) | ((time >= horizon[0]) & ~event)


def metric(function: Callable[..., Any]) -> Callable[..., Any]:
    """`adapted`, which also takes labels that are not numbers, and a fitted `KaplanMeier` as `censoring`."""
    pure = adapted(function)
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if hasattr(options.get("censoring"), "as_censoring_curve"):
            options["censoring"] = options["censoring"].as_censoring_curve()
        rows = dict(zip(names, arguments[:3], strict=False)) | options
        rows.pop("times", None)
        check_same_order(rows)  # before labels lose their index
        for role in ("strata", "subject_id"):
            labels = options.get(role)
            if labels is not None and library_of(labels) == "numpy" and getattr(labels, "dtype", None) != np.int32:
                from hazax.data.columns import codes_of_rows  # this loads pandas

                options[role] = codes_of_rows(role, labels, concrete_value(options.get("weights")))
        return pure(*arguments, **options)

    return call


@stepwise
def _reverse_kaplan_meier(exits: Exits, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    survival = product_limit(exits.hazard(weights.astype(float), others_leave_first=True), exits.opens)
    survival = cast(survival, weights.dtype)
    return survival, just_before(survival, exits.opens)[exits.moment]


def events_and_rivals(event: AnyArray, cause: int | None, checker: Checker) -> tuple[AnyArray, AnyArray | None]:
    """The rows that have any event, and, if a `cause` is asked for, those whose event is of another."""
    if cause is None:
        return checker.events(event), None
    check_count("cause", cause)
    causes = checker.causes(event)
    check_cause_occurs(cause, causes)
    return causes > 0, (causes > 0) & (causes != cause)


class ScoredRows:
    """Right-censored rows, checked, in the precision of `like`."""

    def __init__(
        self, time: AnyArray, event: AnyArray, weights: AnyArray | None, like: AnyArray, cause: int | None = None
    ):
        self.checker = checker = Checker()
        self.time, event, _, _ = with_harmless_padding(outcome_of(time, event), weights)
        self._is_scorable: AnyArray = True
        checker.times(self.time, None)
        self.event, self.is_competing = events_and_rivals(event, cause, checker)
        self.weights = checked_weights(weights, len(event), like, checker)
        self.is_counted = concrete_value(self.weights) > 0

    def around(self, times: Any) -> tuple[AnyArray, AnyArray]:
        return same_time_range(namespace(times).asarray(times), self.time)

    def own_censoring(self) -> tuple[CensoringCurve, AnyArray]:
        """The reverse Kaplan-Meier curve, and its value just before each row's time. Events precede tied censorings."""
        line = timeline(self.time, self.event, None, None)
        exits = Exits.of(line, ~self.event)
        survival, before = _reverse_kaplan_meier(exits, self.weights)
        return CensoringCurve(line.moment_time, survival), before

    def inverse_weights(self, censoring: Any, times: AnyArray) -> tuple[CensoringCurve, AnyArray]:
        """The censoring curve G, and per row 1 / G(time−) for an event by the last of `times`, and otherwise 0."""
        if censoring is not None and not isinstance(censoring, CensoringCurve):
            raise TypeError(
                "censoring must come from metrics.censoring_curve, or be a KaplanMeier fit to the censorings."
            )
        curve, before = (
            self.own_censoring() if censoring is None else (censoring, uncensored_before(censoring, self.time))
        )
        is_uncensored, ends = concrete_value(before) > 0, self.around(times)[1]
        xp = namespace(is_uncensored, self.is_counted, self.time, times)
        counts = self.event & (self.time <= xp.where(ends == ends, ends, 0).max()) & self.is_counted
        is_lost = counts & ~is_uncensored
        first_lost = xp.where(is_lost, self.time, self.time.max()).min()
        self.require_uncensored(~is_lost.any() | (ends < first_lost), times)
        return curve, cast(counts / namespace(before, counts).where(is_uncensored, before, 1), self.weights.dtype)

    def uncensored_at(self, curve: CensoringCurve, times: AnyArray) -> AnyArray:
        """G(t−), which must be positive."""
        uncensored = cast(uncensored_before(curve, times), self.weights.dtype)
        self.require_uncensored(is_positive := concrete_value(uncensored) > 0, times)
        return namespace(uncensored).where(is_positive, uncensored, 1)

    def require_of_times(self, ok: AnyArray, times: AnyArray, name: str, rule: str, remedy: str) -> None:
        """Where that is traced, a time that breaks the rule spoils only its own score."""
        if is_traced(ok):
            self._is_scorable = self._is_scorable & explained(ok, f"{name} {rule}. {remedy}")
        else:
            self.checker.require(ok, times, name, rule, remedy, Status.BAD_TIME)

    def where_scorable(self, scores: AnyArray) -> AnyArray:
        """From a score for each time."""
        if is_traced(self._is_scorable):
            scores = jnp.where(self._is_scorable, scores, jnp.nan)
        return nan_if_failed(self.checker.status, scores)

    def if_all_scorable(self, score: AnyArray) -> AnyArray:
        """From one score over all the times."""
        if is_traced(self._is_scorable):
            score = jnp.where(self._is_scorable.all(), score, jnp.nan)
        return nan_if_failed(self.checker.status, score)

    def require_uncensored(self, ok: AnyArray, times: AnyArray) -> None:
        rule = "must lie where the censoring weight is not zero, within its own follow-up"
        self.require_of_times(ok, times, "The times scored", rule, "Stop at an earlier time, with `times` or `tau`.")

    def within_follow_up(self, times: AnyArray, name: str = "times") -> AnyArray:
        """Any other `name` is that of a single time."""
        if not times.size or (name != "times" and times.size > 1):
            raise ValueError(f"{name} has {times.size} values. Pass {'one or more' if name == 'times' else 'one'}.")
        times, last = checked_times(times, name), (self.time * self.is_counted).max()
        rule, remedy = "must lie within the follow-up", "Use times from 0 up to the last one in the data."
        self.require_of_times((times >= 0) & (self.around(times)[0] <= last), times, name, rule, remedy)
        return times


@adapted
def censoring_curve(
    time: Ordinal[ArrayLike], event: Ordinal[ArrayLike], *, weights: ArrayLike | None = None
) -> CensoringCurve:
    """Estimate the censoring distribution of some rows, such as the training data, by reverse Kaplan-Meier.

    Args:
        time, event: (n,) as for `hazax.risk_sets`.
        weights: (n,) case weights.

    Returns:
        A `CensoringCurve`, to pass to a metric as `censoring`.

    Example:
        >>> from hazax import metrics
        >>> print(metrics.censoring_curve([1, 2, 3], [1, 0, 1]).survival)
        [1.  0.5 0.5]
    """
    outcome = ScoredRows(time, event, weights, time)
    curve = outcome.own_censoring()[0]
    return CensoringCurve(curve.time.copy(), nan_if_failed(outcome.checker.status, curve.survival))
