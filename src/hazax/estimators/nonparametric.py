"""Kaplan-Meier, Nelson-Aalen and Aalen-Johansen curves."""

from functools import partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from hazax.arrays import AnyArray, on_host, padded
from hazax.checks import Checker, check_choice
from hazax.cores import WORTH_A_THREAD, in_background
from hazax.data.cohort import Cohort
from hazax.data.columns import number_or_vector
from hazax.data.histories import check_first_events
from hazax.estimators.base import Estimator, Fitted
from hazax.estimators.cov_type import check_cluster, choose_covariance
from hazax.estimators.curve_result import CurveResult, FollowUp, hazard_after_ties
from hazax.estimators.fitting import count_events
from hazax.estimators.grouped import read_groups
from hazax.estimators.summary import Summary, heading_of
from hazax.inference import normal_quantile
from hazax.inputs import checked_times
from hazax.interop.devices import computing_on, move_to
from hazax.memory import check_curves_fit, check_fits
from hazax.metrics.censoring import CensoringCurve
from hazax.nonparametric.estimates import Curve, aalen_johansen, kaplan_meier, nelson_aalen
from hazax.nonparametric.influence import visits_of
from hazax.nonparametric.steps import INTERVALS, Steps, probability_limits
from hazax.risk.index import RiskSets


def _host(name: str, values: Any) -> np.ndarray:
    with computing_on("cpu"):
        return np.asarray(number_or_vector(name, values))


def _incidences(
    numbers: AnyArray, risk: RiskSets, weights: AnyArray, visits: Any, device: str
) -> tuple[list[int], Curve]:
    """The causes that occur among the rows' `numbers`, and their curves."""
    causes = np.unique(np.asarray(numbers)[np.asarray(numbers) > 0]).tolist()
    check_fits(48 * len(causes) * risk.n_slots, f"{len(causes):,} causes need", "Check that event holds causes.")
    positions = move_to(device, padded(np.searchsorted(causes, np.asarray(numbers)), risk.n_rows, np.int32))
    return causes, aalen_johansen(risk, weights, positions, visits, len(causes))


class KaplanMeier(Estimator):
    """The product-limit estimate of survival, by group. Results have the groups first, in the order of `groups_`.

    Args:
        interval: the scale on which limits are symmetric: "log" (R's default), "log-log" or "plain".
        cov_type: "auto", "nonrobust" (Greenwood's), "hc0" or "cluster", as for `CoxPH`.
        device: as for `CoxPH`.

    >>> print(KaplanMeier().fit([1, 2, 2, 4], [1, 1, 0, 1]).predict_survival([1, 3])[0])
    [[0.75 0.5 ]]
    """

    interval: str
    cov_type: str
    device: str
    groups_ = Fitted()
    """The groups' labels."""
    n_events_ = Fitted()
    """The events among them, unweighted."""
    event_times_ = Fitted()
    """The times at which any curve steps."""
    n_samples_ = Fitted("setting")
    """The rows that counted: complete, and of positive weight."""
    n_dropped_ = Fitted("setting")
    """The rows dropped for a missing value."""
    effective_device_ = Fitted("setting", "device")
    """Where the model predicts."""
    cov_type_ = Fitted("choice")
    """The kind of covariance that was used."""

    _title, _estimate = "Kaplan-Meier estimate", staticmethod(kaplan_meier)

    def __init__(self, interval: str = "log", cov_type: str = "auto", device: str = "auto"):
        self._keep(locals())

    def _causes(self, cohort: Cohort) -> AnyArray | None:
        return None

    def fit(self, time: Any = None, event: Any = None, group: Any = None, **data: Any) -> Self:
        """`data` may have `start`, `sample_weight`, `subject_id`, `cluster`, `formula` and `data`, as for `CoxPH.fit`.

        A formula's terms are the groups, as in "Surv(time, event) ~ arm + sex"; for none, write "~ 1".
        """
        self._fitted = None
        check_choice("interval", self.interval, INTERVALS)
        check_choice("cov_type", self.cov_type, ("auto", "nonrobust", "hc0", "cluster"))
        cohort, setting = read_groups(time, event, group, self.device, data, {"strata"})
        check_cluster(self.cov_type, cohort)
        labels, device = cohort.levels["group"], setting.effective_device
        with (
            computing_on(device),
            in_background(
                partial(FollowUp.by_group, cohort), device == "cpu" and cohort.n_rows >= WORTH_A_THREAD
            ) as sorted_times,
        ):
            numbers = self._causes(cohort)
            changed = ({} if numbers is None else {"event": numbers > 0}) | (
                {"strata": cohort.values["group"]} if len(labels) > 1 else {}
            )
            cohort = cohort.with_values(**changed)
            (_, _, weights, risk), choice = cohort.assembled(device), choose_covariance(self.cov_type, cohort, 1)
            is_robust = choice.cov_type != "nonrobust"
            visits = (
                visits_of(risk, cohort.padded(choice.role or "", device)) if is_robust or numbers is not None else None
            )
            curve = self._estimate(risk, weights, visits if is_robust else None)
            causes, incidences = ([], None) if numbers is None else _incidences(numbers, risk, weights, visits, device)
            follow_up = sorted_times()
            has_events = np.flatnonzero(
                np.bincount(np.asarray(risk.event_slot), minlength=risk.n_slots)[: risk.n_slots]
            )
            kept = (risk.slot_time, risk.slot_label, curve, incidences)
            times, codes, curve, incidences = jax.tree.map(lambda values: values[..., has_events], on_host(kept))
            hazard = None
            if len(labels) == 1 and numbers is None:
                hazard = hazard_after_ties(
                    np.asarray(cohort.values["time"]), np.asarray(weights), on_host(risk), has_events
                )
        steps = Steps(times, np.searchsorted(codes, np.arange(len(labels) + 1)))
        self._fitted = CurveResult(setting, labels, follow_up, steps, curve, choice, causes, incidences, hazard)
        return self

    def _at(self, times: Any, before: float, *curves: np.ndarray) -> tuple[Any, ...]:
        """Each curve as (groups, times), or as (groups, times, causes); and then the times."""
        result = self._result
        times = checked_times(result.event_times if times is None else _host("times", times))
        check_curves_fit(len(result.labels), len(times), 4 + 2 * sum(len(np.atleast_2d(curve)) for curve in curves))

        def read(values: np.ndarray) -> np.ndarray:
            return result.steps.at(values, times, before) if values.ndim == 1 else np.stack(list(map(read, values)), -1)

        return tuple(map(result.setting.handed_out, (*map(read, curves), times)))

    def _survival(self) -> Curve:
        return self._result.curve

    @staticmethod
    def _from_hazard(hazard: np.ndarray) -> np.ndarray:
        return np.cumprod(1 - hazard)

    def _limits(self, curve: Curve, level: float) -> tuple[np.ndarray, np.ndarray]:
        return probability_limits(*curve, level, self.interval)

    def _survival_limits(self, level: float) -> list[np.ndarray]:
        """Once the curve is 0 it has no standard error."""
        return [np.where(self._survival().value > 0, limit, np.nan) for limit in self._limits(self._survival(), level)]

    def predict_survival(self, times: Any = None) -> tuple[Any, ...]:
        """(survival[groups, times], times). `times` defaults to every event time. A curve is flat after its last."""
        return self._at(times, 1, self._survival().value)

    def predict_survival_interval(self, times: Any = None, level: float = 0.95) -> tuple[Any, ...]:
        """(lower, upper, times), pointwise. They are NaN once the curve is 0."""
        return self._at(times, 1, *self._survival_limits(level))

    def predict_standard_error(self, times: Any = None) -> tuple[Any, ...]:
        """(the standard error of survival[groups, times], times)."""
        return self._at(times, 0, np.sqrt(self._survival().variance))

    def at_risk(self, times: Any) -> Any:
        """The (groups, times) numbers of rows at risk, whatever their weights."""
        times = checked_times(_host("times", times))
        return self._result.setting.handed_out(np.array([group.at_risk(times) for group in self._result.follow_up]))

    def _quantiles(self, failed: np.ndarray, q: Any) -> np.ndarray:
        Checker().shares(q := _host("q", q))
        times = self._result.steps.quantiles(failed, np.atleast_1d(q), self._result.ends)
        return times if q.ndim else times[:, 0]

    def predict_quantile(self, q: Any = 0.5) -> Any:
        """Per group, when a share `q` has failed, or NaN. If the curve lies on that level, the stretch's middle."""
        return self._result.setting.handed_out(self._quantiles(1 - self._survival().value, q))

    def predict_quantile_interval(self, q: Any = 0.5, level: float = 0.95) -> tuple[Any, ...]:
        """(lower, upper): the quantiles of the curve's limits."""
        return tuple(
            self._result.setting.handed_out(self._quantiles(1 - limit, q)) for limit in self._survival_limits(level)
        )

    def _areas(self, values: np.ndarray, horizon: Any, before: float) -> list[np.ndarray]:
        Checker().horizon(horizon := _host("horizon", horizon))
        return self._result.steps.areas(values, float(horizon), before)

    def predict_restricted_mean(self, horizon: Any) -> Any:
        """Per group, the expected time without an event from 0 up to `horizon`."""
        return self._result.setting.handed_out(
            np.array([area[0] for area in self._areas(self._survival().value, horizon, 1)])
        )

    def predict_restricted_mean_interval(self, horizon: Any, level: float = 0.95) -> tuple[Any, ...]:
        """(lower, upper), from the model-based variance."""
        result, (survival, variance) = self._result, self._survival()
        if result.choice.cov_type != "nonrobust":
            raise RuntimeError("A restricted mean has no robust interval here. Resample the units to get one.")
        areas = self._areas(survival, horizon, 1)
        means, error = np.array([area[0] for area in areas]), result.steps.area_errors(areas, survival, variance)
        return tuple(result.setting.handed_out(means + side * normal_quantile(level) * error) for side in (-1, 1))

    def as_censoring_curve(self) -> CensoringCurve:
        """A fit to the censorings, as the metrics take it: an event comes before a censoring of the same time."""
        if len(self._result.labels) > 1:
            raise ValueError("censoring must be a single curve. Fit it without groups.")
        hazard = self._result.hazard_after_ties
        survival = np.r_[1, self._survival().value if hazard is None else self._from_hazard(hazard)]
        return CensoringCurve(np.r_[self._result.steps.time, self._result.ends], np.r_[survival[1:], survival[-1]])

    def summary(self, level: float = 0.95) -> Summary:
        """Each group's size, events and median with its limits."""
        result, names = self._result, ["median", f"lower {100 * level:g}%", f"upper {100 * level:g}%"]
        table = {
            "n": [group.n_rows for group in result.follow_up],
            "events": [group.n_events for group in result.follow_up],
        }
        curves = (self._survival().value, *self._survival_limits(level))
        medians = {name: self._quantiles(1 - curve, 0.5) for name, curve in zip(names, curves, strict=True)}
        return Summary(
            heading_of(self._title, result),
            pd.DataFrame(table | medians, index=result.labels),
            [result.choice.sentence],
        )


class NelsonAalen(KaplanMeier):
    """The cumulative hazard H by group, with `KaplanMeier`'s arguments and methods. Its survival is exp(−H)."""

    _title, _estimate = "Nelson-Aalen estimate", staticmethod(nelson_aalen)

    def _survival(self) -> Curve:
        total, variance = self._result.curve
        return Curve(np.exp(-total), np.exp(-2 * total) * variance)

    @staticmethod
    def _from_hazard(hazard: np.ndarray) -> np.ndarray:
        return np.exp(-np.cumsum(hazard))

    def predict_cumulative_hazard(self, times: Any = None) -> tuple[Any, ...]:
        """(H[groups, times], times)."""
        return self._at(times, 0, self._result.curve.value)

    def predict_cumulative_hazard_interval(self, times: Any = None, level: float = 0.95) -> tuple[Any, ...]:
        """(lower, upper, times): those of the survival curve, transformed."""
        with np.errstate(divide="ignore"):
            return self._at(times, 0, *(0 - np.log(limit) for limit in self._survival_limits(level)[::-1]))


class AalenJohansen(KaplanMeier):
    """The cumulative incidence of competing causes, by group. `event` is 0 or the number of a cause.

    It has `KaplanMeier`'s arguments, and its methods for the time to any event. A subject's rows must end at its
    first event.
    """

    causes_ = Fitted()
    """The causes that occur."""
    _title = "Aalen-Johansen estimate"

    def _causes(self, cohort: Cohort) -> AnyArray:
        numbers = cohort.checker.causes(cohort.values["event"])
        count_events(numbers > 0)
        check_first_events(cohort, numbers)
        return numbers

    def predict_cumulative_incidence(self, times: Any = None) -> tuple[Any, ...]:
        """(incidence[groups, times, causes], times), with the causes in the order of `causes_`."""
        return self._at(times, 0, self._result.incidences.value)

    def predict_cumulative_incidence_interval(self, times: Any = None, level: float = 0.95) -> tuple[Any, ...]:
        """(lower, upper, times), from the infinitesimal jackknife, as R's `survfit` has them."""
        return self._at(times, 0, *self._limits(self._result.incidences, level))

    def predict_incidence_quantile(self, q: Any) -> Any:
        """When each cause's incidence reaches `q`, or NaN, with the causes last."""
        result = self._result
        return result.setting.handed_out(
            np.stack([self._quantiles(values, q) for values in result.incidences.value], -1)
        )

    def predict_time_lost(self, horizon: Any) -> Any:
        """(groups, causes): the restricted mean time after each cause, which is the area under its incidence."""
        areas = [[area[0] for area in self._areas(values, horizon, 0)] for values in self._result.incidences.value]
        return self._result.setting.handed_out(np.transpose(areas))
