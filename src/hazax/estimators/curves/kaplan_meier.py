"""The Kaplan-Meier estimator, whose methods the other curves share."""

import dataclasses
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from hazax._core.checks import Checker, check_choice
from hazax._core.inputs import checked_times
from hazax._core.memory import check_curves_fit
from hazax._core.numerics.significance import normal_quantile
from hazax._core.roles import AnyArray, ArrayLike
from hazax.data.arguments import PerRowLike
from hazax.data.cohort import Cohort
from hazax.data.columns import number_or_vector
from hazax.estimators.base import Fitted, forget_fit, is_fitted, not_yet_fitted
from hazax.estimators.cov_type import check_cluster
from hazax.estimators.curves import estimates, tables
from hazax.estimators.curves.curve_fit import fit_curves
from hazax.estimators.curves.follow_up import CurveResult
from hazax.estimators.curves.groups import read_groups
from hazax.estimators.curves.states import StateRows
from hazax.estimators.result import Setting
from hazax.estimators.summary import Summary, heading_of
from hazax.interop.devices import computing_on
from hazax.metrics.censoring import CensoringCurve
from hazax.nonparametric.by_slot import Curve, kaplan_meier
from hazax.nonparametric.group_curves import INTERVALS, probability_limits
from hazax.nonparametric.product_limit import product_limit
from hazax.nonparametric.readings import kaplan_meier_curve


def _host(name: str, values: Any) -> np.ndarray:
    with computing_on("cpu"):
        return np.asarray(number_or_vector(name, values))


def _variance_of(curve: Curve) -> np.ndarray:
    if curve.variance is None:
        raise RuntimeError("Errors of a multi-state curve need its rows. Use estimate, at the times that you want.")
    return curve.variance


@dataclasses.dataclass(eq=False, repr=False)
class KaplanMeier(BaseEstimator):
    """The product-limit estimate of survival, by group. Results have the groups first, in the order of `groups_`.

    Args:
        interval: the scale on which limits are symmetric: "log" (R's default), "log-log" or "plain".
        cov_type: "auto", "nonrobust" (Greenwood's), "hc0" or "cluster", as for `CoxPH`.
        device: as for `CoxPH`.

    Example:
        >>> import hazax
        >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
        >>> print(curve.predict_survival([1, 3])[0].round(3))
        [[0.833 0.5  ]]

    References:
        Kaplan and Meier (1958), JASA 53, 457–481.
    """

    interval: str = "log"
    cov_type: str = "auto"
    device: str = "auto"

    groups_ = Fitted[CurveResult](lambda fit: fit.labels.tolist())
    """The groups' labels."""
    group_names_ = Fitted[CurveResult](lambda fit: fit.group_names)
    """The same with their variables, such as "sex = 1"."""
    n_events_ = Fitted[CurveResult](lambda fit: fit.n_events)
    """The events among them, unweighted."""
    event_times_ = Fitted[CurveResult](lambda fit: fit.event_times)
    """The times at which any curve steps."""
    n_samples_ = Fitted[CurveResult](lambda fit: fit.setting.n_samples)
    """The rows that counted: complete, and of positive weight."""
    n_subjects_ = Fitted[CurveResult](lambda fit: fit.setting.n_subjects)
    """The subjects that those rows belong to; `None` without `subject_id`."""
    n_dropped_ = Fitted[CurveResult](lambda fit: fit.setting.n_dropped)
    """The rows dropped for a missing value."""
    effective_device_ = Fitted[CurveResult](lambda fit: fit.setting.device)
    """Where the model predicts."""
    cov_type_ = Fitted[CurveResult](lambda fit: fit.choice.cov_type)
    """The kind of covariance that was used."""

    follow_up_starts_ = Fitted[CurveResult](lambda fit: np.array([group.begin for group in fit.follow_up]))
    """When each group's first row came to be at risk."""
    censoring_times_ = Fitted[CurveResult](lambda fit: [group.censorings for group in fit.follow_up])
    """For each group, a sorted NumPy array of the times at which subjects were censored; `None` in a default file."""
    follow_up_ends_ = Fitted[CurveResult](lambda fit: fit.ends)
    """Each group's last time, of an event or not."""
    has_numbers_at_risk_ = Fitted[CurveResult](lambda fit: fit.follow_up[0].exits is not None)
    """Whether the model has what `at_risk` needs."""
    has_survival_intervals_ = Fitted[CurveResult](lambda fit: fit.curve.variance is not None)
    """Whether the model has limits at every time. A multi-state fit has them only through `estimate`."""

    __sklearn_is_fitted__ = is_fitted
    _result = not_yet_fitted(CurveResult)
    _title, _estimate = "Kaplan-Meier estimate", staticmethod(kaplan_meier)
    _whole_curve = staticmethod(kaplan_meier_curve)
    _quantities: ClassVar[tuple[str, ...]] = ("survival", "cumulative_hazard", "restricted_mean")
    estimate = estimates.estimate
    table = tables.table

    def _read(self, time: Any, event: Any, group: Any, device: str, data: dict[str, Any]) -> tuple[Cohort, Setting]:
        return read_groups(time, event, group, device, data, {"strata"})

    def _states(self, cohort: Cohort) -> StateRows | None:
        return None

    def fit(self, time: PerRowLike = None, event: PerRowLike = None, group: PerRowLike = None, **data: Any) -> Self:
        """Fit a curve to each group.

        Args:
            time, event: (n,) when each row ends, and whether in an event. Or a formula and a frame: its terms are the
                groups, as in "Surv(time, event) ~ arm + sex", and "~ 1" has none.
            group: (n,) labels.
            data: `start`, `sample_weight`, `subject_id`, `cluster`, `formula` and `data`, as for `CoxPH.fit`.
                `AalenJohansen` also takes `from_state` and `to_state`.

        Returns:
            This estimator, fitted.

        Example:
            >>> import hazax
            >>> print(hazax.KaplanMeier().fit([1, 2, 3, 4], [1, 1, 0, 1], ["a", "b", "a", "b"]).groups_)
            ['a', 'b']
        """
        forget_fit(self)
        check_choice("interval", self.interval, INTERVALS)
        check_choice("cov_type", self.cov_type, ("auto", "nonrobust", "hc0", "cluster"))
        cohort, setting = self._read(time, event, group, self.device, data)
        check_cluster(self.cov_type, cohort)
        with computing_on(setting.effective_device):
            self._result = fit_curves(cohort, setting, self._estimate, self.cov_type, self._states(cohort))
        return self

    def _read_at(self, curve: Any, times: np.ndarray, before: Any) -> np.ndarray:
        """A curve as (groups, times), or as (groups, times, states), to which its initial values broadcast."""
        read = partial(self._result.steps.at, times=times)
        if np.ndim(before):
            is_early = read(np.zeros(curve.shape[-1]), before=1)
            return self._read_at(curve, times, 0) + is_early[..., None] * before
        if curve.ndim == 1:
            return read(curve, before=before)
        rows = np.empty((len(self._result.labels), len(times), len(curve)))
        for state, values in enumerate(curve):
            rows[..., state] = read(values, before=before)
        return rows

    def _at(self, times: Any, before: Any, *curves: Any) -> tuple[Any, ...]:
        """Each curve at the times, in the caller's type; and then the times."""
        result = self._result
        times = checked_times(result.event_times if times is None else _host("times", times))
        check_curves_fit(len(result.labels), len(times), 4 + 2 * sum(len(np.atleast_2d(curve)) for curve in curves))
        return tuple(map(result.setting.handed_out, (*(self._read_at(one, times, before) for one in curves), times)))

    def _survival(self) -> Curve:
        return self._result.curve

    @staticmethod
    def _from_hazard(hazard: np.ndarray) -> np.ndarray:
        return product_limit(hazard, np.arange(len(hazard)) == 0)

    def _limits(self, curve: Curve, level: float) -> tuple[np.ndarray, np.ndarray]:
        return probability_limits(curve.value, _variance_of(curve), level, self.interval)

    def _survival_limits(self, level: float) -> list[np.ndarray]:
        """Once the curve is 0 it has no standard error."""
        return [np.where(self._survival().value > 0, limit, np.nan) for limit in self._limits(self._survival(), level)]

    def _tabulated(self, level: float) -> tables.Tabulated:
        return tables.Tabulated("survival", self._survival(), self._survival_limits(level), before=1)

    def predict_survival(self, times: ArrayLike | None = None) -> tuple[AnyArray, ...]:
        """Read each group's curve. It is flat after its last event.

        Args:
            times: (T,) in any order; every event time by default.

        Returns:
            The (groups, T) probabilities and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(curve.predict_survival([2, 5])[0].round(3))
            [[0.667 0.25 ]]
        """
        return self._at(times, 1, self._survival().value)

    def predict_survival_interval(self, times: ArrayLike | None = None, level: float = 0.95) -> tuple[AnyArray, ...]:
        """Find pointwise limits of the curves. They are NaN once a curve is 0.

        Args:
            times: (T,) in any order; every event time by default.
            level: the coverage.

        Returns:
            The (groups, T) lower and upper limits, and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> lower, upper, _ = curve.predict_survival_interval([2])
            >>> print(lower.round(3), upper.round(3))
            [[0.379]] [[1.]]
        """
        return self._at(times, 1, *self._survival_limits(level))

    def predict_standard_error(self, times: ArrayLike | None = None) -> tuple[AnyArray, ...]:
        """Find the standard errors of the curves, of the kind that `cov_type_` names.

        Args:
            times: (T,) in any order; every event time by default.

        Returns:
            The (groups, T) errors and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(curve.predict_standard_error([2])[0].round(3))
            [[0.192]]
        """
        return self._at(times, 0, np.sqrt(_variance_of(self._survival())))

    def at_risk(self, times: ArrayLike) -> AnyArray:
        """Count the rows at risk, whatever their weights.

        Args:
            times: (T,) in any order.

        Returns:
            (groups, T) counts.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(curve.at_risk([0, 3]))
            [[6 4]]
        """
        times = checked_times(_host("times", times))
        return self._result.setting.handed_out(np.array([group.at_risk(times) for group in self._result.follow_up]))

    def _quantiles(self, failed: np.ndarray, q: Any) -> np.ndarray:
        Checker().shares(q := _host("q", q))
        times = self._result.steps.quantiles(failed, np.atleast_1d(q), self._result.ends)
        return times if q.ndim else times[:, 0]

    def predict_quantile(self, q: ArrayLike = 0.5) -> AnyArray:
        """Find when a share `q` has failed. If a curve lies on that level, it is the middle of that stretch.

        Args:
            q: a share between 0 and 1, or (Q,) of them.

        Returns:
            (groups,) times for one `q`, and (groups, Q) for several. NaN where a curve never gets there.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(curve.predict_quantile(0.25))
            [2.]
        """
        return self._result.setting.handed_out(self._quantiles(1 - self._survival().value, q))

    def predict_quantile_interval(self, q: ArrayLike = 0.5, level: float = 0.95) -> tuple[AnyArray, ...]:
        """Find limits of the quantiles, which are the quantiles of the curves' limits.

        Args:
            q: a share between 0 and 1, or (Q,) of them.
            level: the coverage.

        Returns:
            The lower and the upper limits, each shaped as `predict_quantile`'s result.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(*curve.predict_quantile_interval())
            [2.] [nan]

        References:
            Brookmeyer and Crowley (1982), Biometrics 38, 29–41.
        """
        limits = (self._quantiles(1 - limit, q) for limit in self._survival_limits(level))
        return tuple(map(self._result.setting.handed_out, limits))

    def _areas(self, values: np.ndarray, horizon: Any, before: float) -> list[np.ndarray]:
        Checker().horizon(horizon := _host("horizon", horizon))
        return self._result.steps.areas(values, float(horizon), before)

    def predict_restricted_mean(self, horizon: ArrayLike) -> AnyArray:
        """Find the expected time without an event up to a horizon, which is the area under the curve.

        Args:
            horizon: one finite time.

        Returns:
            (groups,) areas from 0 to `horizon`.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(curve.predict_restricted_mean(5).round(3))
            [3.5]
        """
        areas = self._areas(self._survival().value, horizon, 1)
        return self._result.setting.handed_out(np.array([area[0] for area in areas]))

    def predict_restricted_mean_interval(self, horizon: ArrayLike, level: float = 0.95) -> tuple[AnyArray, ...]:
        """Find limits of the restricted mean, from the model-based variance.

        Args:
            horizon: one finite time.
            level: the coverage.

        Returns:
            The (groups,) lower and upper limits.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> lower, upper = curve.predict_restricted_mean_interval(5)
            >>> print(lower.round(3), upper.round(3))
            [2.214] [4.786]
        """
        result, survival, variance = self._result, self._survival().value, _variance_of(self._survival())
        if result.choice.cov_type != "nonrobust":
            raise RuntimeError("A robust interval needs the rows. Use estimate('restricted_mean', ...).")
        areas = self._areas(survival, horizon, 1)
        means, error = np.array([area[0] for area in areas]), result.steps.area_errors(areas, survival, variance)
        return tuple(result.setting.handed_out(means + side * normal_quantile(level) * error) for side in (-1, 1))

    def as_censoring_curve(self) -> CensoringCurve:
        """Turn a fit to the censorings into the curve that metrics take. An event precedes a tied censoring.

        Returns:
            A `metrics.CensoringCurve`.

        Example:
            >>> import hazax
            >>> print(hazax.KaplanMeier().fit([1, 2, 3], [0, 1, 0]).as_censoring_curve().survival)
            [0.5 0.5]
        """
        if len(self._result.labels) > 1:
            raise ValueError("censoring must be a single curve. Fit it without groups.")
        hazard = self._result.hazard_after_ties
        survival = np.r_[1, self._survival().value if hazard is None else self._from_hazard(hazard)]
        return CensoringCurve(np.r_[self._result.steps.time, self._result.ends], np.r_[survival[1:], survival[-1]])

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise each group's size, events and median, for a terminal or a notebook.

        Args:
            level: the coverage of the limits.

        Returns:
            A `Summary`, whose `table` is a pandas frame. A median or a limit that is not reached is NaN there.

        Example:
            >>> import hazax
            >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(curve.summary().table["median"].tolist())
            [4.0]
        """
        result, names = self._result, ["median", f"lower {100 * level:g}%", f"upper {100 * level:g}%"]
        table = result.sizes() | {"events": [group.n_events for group in result.follow_up]}
        curves = (self._survival().value, *self._survival_limits(level))
        medians = {name: self._quantiles(1 - curve, 0.5) for name, curve in zip(names, curves, strict=True)}
        frame = pd.DataFrame(table | medians, index=result.labels)
        return Summary(heading_of(self._title, result), frame, [result.choice.sentence], missing="not reached")
