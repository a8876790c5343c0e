"""The Aalen-Johansen estimator, for competing risks and for several states."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from hazax._core.roles import AnyArray, ArrayLike
from hazax.data.cohort import Cohort
from hazax.estimators.base import Fitted
from hazax.estimators.curves.follow_up import CurveResult, StateCurves, variables_of
from hazax.estimators.curves.groups import read_groups
from hazax.estimators.curves.kaplan_meier import KaplanMeier
from hazax.estimators.curves.states import StateRows, read_states
from hazax.estimators.curves.tables import Tabulated
from hazax.estimators.result import Setting
from hazax.estimators.summary import Summary, heading_of
from hazax.nonparametric.by_slot import Curve


@dataclasses.dataclass(eq=False, repr=False)
class AalenJohansen(KaplanMeier):
    """The cumulative incidence of competing causes, and the chance of being in each of several states, by group.

    `event` is 0 or the number of a cause: a subject starts in state 0, and each of its events moves it to the state of
    that number. Or `fit` takes `from_state=` and `to_state=`, as `MultiStateCox` does. It has `KaplanMeier`'s methods
    for the time until a state that nothing leaves.

    Args:
        interval, cov_type, device: as for `KaplanMeier`.
        censored: if `event` holds labels, such as "relapse" and "death", the label of the censored rows.

    Example:
        >>> import hazax
        >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
        >>> print(curve.causes_)
        [1, 2]

    References:
        Aalen and Johansen (1978), Scandinavian Journal of Statistics 5, 141–150.
    """

    censored: Any = None

    causes_ = Fitted[CurveResult](lambda fit: fit.causes)
    """The states that nothing leaves, in the order of the cumulative incidences."""
    states_ = Fitted[CurveResult](lambda fit: fit.states and fit.states.labels)
    """The states' labels, in the order of the state probabilities."""
    _title = "Aalen-Johansen estimate"
    _quantities = ("incidence", "state_probabilities", "time_in_state", "survival", "restricted_mean")

    @property
    def _incidences(self) -> Curve:
        assert self._result.incidences is not None
        return self._result.incidences

    @property
    def _state_curves(self) -> StateCurves:
        states = self._result.states
        assert states is not None
        if states.after is not None:
            return states
        initial = np.eye(len(states.labels))[[0] * len(self._result.labels)]
        return states._replace(initial=initial, after=np.vstack([self._result.curve.value, self._incidences.value]))

    def _read(self, time: Any, event: Any, group: Any, device: str, data: dict[str, Any]) -> tuple[Cohort, Setting]:
        labels = () if self.censored is None else ("event",)
        return read_groups(time, event, group, device, data, {"strata"}, ("from_state", "to_state"), labels)

    def _states(self, cohort: Cohort) -> StateRows:
        return read_states(cohort, self.censored)

    def _tabulated(self, level: float) -> Tabulated:
        states = self._state_curves
        assert states.initial is not None
        if self.has_survival_intervals_:
            limits = list(self._limits(self._incidences, level))
            return Tabulated("incidence", self._incidences, limits, 0, "cause", states.labels[1:])
        return Tabulated("probability", Curve(states.after, None), [], states.initial[:, None], "state", states.labels)

    def predict_state_probabilities(self, times: ArrayLike | None = None) -> tuple[AnyArray, ...]:
        """Read the probability of being in each of `states_`.

        As in R, a group starts in the states of its rows that are at risk at its first event time.

        Args:
            times: (T,) in any order; every event time by default.

        Returns:
            The (groups, T, states) probabilities and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
            >>> print(curve.predict_state_probabilities([3])[0].round(3))
            [[[0.5   0.167 0.333]]]
        """
        states = self._state_curves
        assert states.initial is not None
        return self._at(times, states.initial[:, None], states.after)

    def predict_cumulative_incidence(self, times: ArrayLike | None = None) -> tuple[AnyArray, ...]:
        """Read the probability of having failed of each of `causes_`.

        Args:
            times: (T,) in any order; every event time by default.

        Returns:
            The (groups, T, causes) probabilities and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
            >>> print(curve.predict_cumulative_incidence([3])[0].round(3))
            [[[0.167 0.333]]]
        """
        return self._at(times, 0, self._incidences.value)

    def predict_cumulative_incidence_interval(
        self, times: ArrayLike | None = None, level: float = 0.95
    ) -> tuple[AnyArray, ...]:
        """Find pointwise limits of the incidences from the infinitesimal jackknife, as R's `survfit` has them.

        Args:
            times: (T,) in any order; every event time by default.
            level: the coverage.

        Returns:
            The (groups, T, causes) lower and upper limits, and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
            >>> lower, upper, _ = curve.predict_cumulative_incidence_interval([2])
            >>> print(lower.round(3), upper.round(3))
            [[[0.028 0.028]]] [[[0.997 0.997]]]
        """
        return self._at(times, 0, *self._limits(self._incidences, level))

    def predict_incidence_quantile(self, q: ArrayLike) -> AnyArray:
        """Find when each cause's incidence reaches `q`.

        Args:
            q: a share between 0 and 1, or (Q,) of them.

        Returns:
            (groups, causes) times for one `q`, and (groups, Q, causes) for several. NaN where it never does.

        Example:
            >>> import hazax
            >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
            >>> print(curve.predict_incidence_quantile(0.25))
            [[4. 3.]]
        """
        by_cause = [self._quantiles(values, q) for values in self._incidences.value]
        return self._result.setting.handed_out(np.stack(by_cause, -1))

    def predict_time_lost(self, horizon: ArrayLike) -> AnyArray:
        """Find the restricted mean time after each cause, which is the area under its incidence.

        Args:
            horizon: one finite time.

        Returns:
            (groups, causes) areas from 0 to `horizon`.

        Example:
            >>> import hazax
            >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
            >>> print(curve.predict_time_lost(5).round(3))
            [[0.833 0.833]]

        References:
            Andersen (2013), Statistics in Medicine 32, 5278–5285.
        """
        areas = [[area[0] for area in self._areas(values, horizon, 0)] for values in self._incidences.value]
        return self._result.setting.handed_out(np.transpose(areas))

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise each group and cause: its events, and its incidence at the end of the group's follow-up.

        Args:
            level: the coverage of the limits.

        Returns:
            A `Summary`, whose `table` is a pandas frame. A multi-state fit has a row for each state.

        Example:
            >>> import hazax
            >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
            >>> print(curve.summary().table["events"].tolist())
            [3, 2]
        """
        result, entries, shown = self._result, self._state_curves.entries, self._tabulated(level)
        notes = ["For standard errors, use estimate."]
        if shown.limits:
            notes = [
                f"Limits are the infinitesimal jackknife's, over {result.choice.n_units} {result.choice.unit_name}."
            ]
        labels = shown.states or []
        columns = {name: np.repeat(counts, len(labels)) for name, counts in result.sizes().items()}
        if entries is not None:
            columns["events"] = entries[:, -len(labels) :].ravel()
        columns["time"] = np.repeat(result.ends, len(labels))
        names = [shown.name, f"lower {100 * level:g}%", f"upper {100 * level:g}%"]
        for name, curve in zip(names, [shown.curve.value, *shown.limits], strict=False):
            columns[name] = self._read_at(curve, result.ends.max(keepdims=True), shown.before).ravel()
        groups = pd.Index(result.labels.tolist(), tupleize_cols=False)
        index = pd.MultiIndex.from_product(
            [groups, pd.Index(labels, dtype=object)],
            names=[", ".join(variables_of(result.labels)) or "group", shown.state_name],
        )
        return Summary(heading_of(self._title, result), pd.DataFrame(columns, index), notes)
