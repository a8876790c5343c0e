"""The Aalen-Johansen estimator for competing risks."""

import numpy as np

from hazax._core.roles import AnyArray, ArrayLike
from hazax.data.cohort import Cohort, count_events
from hazax.data.histories import check_first_events
from hazax.estimators.base import Fitted
from hazax.estimators.curves.follow_up import CurveResult
from hazax.estimators.curves.kaplan_meier import KaplanMeier
from hazax.nonparametric.estimates import Curve


class AalenJohansen(KaplanMeier):
    """The cumulative incidence of competing causes, by group. `event` is 0 or the number of a cause.

    It has `KaplanMeier`'s methods for the time to any event. A subject's rows must end at its first event.

    Args:
        interval, cov_type, device: as for `KaplanMeier`.

    Example:
        >>> import hazax
        >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
        >>> print(curve.causes_)
        [1, 2]

    References:
        Aalen and Johansen (1978), Scandinavian Journal of Statistics 5, 141–150.
    """

    causes_ = Fitted[CurveResult](lambda fit: fit.causes)
    """The causes that occur."""
    _title = "Aalen-Johansen estimate"

    @property
    def _incidences(self) -> Curve:
        assert self._result.incidences is not None
        return self._result.incidences

    def _causes(self, cohort: Cohort) -> AnyArray:
        numbers = cohort.checker.causes(cohort.values.event)
        count_events(numbers > 0)
        check_first_events(cohort, numbers)
        return numbers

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
