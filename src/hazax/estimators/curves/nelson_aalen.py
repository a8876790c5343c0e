"""The Nelson-Aalen estimator."""

import numpy as np

from hazax._core.roles import AnyArray, ArrayLike
from hazax.estimators.curves.kaplan_meier import KaplanMeier
from hazax.estimators.curves.tables import Tabulated
from hazax.nonparametric.by_slot import Curve, nelson_aalen
from hazax.nonparametric.readings import exponential_curve


class NelsonAalen(KaplanMeier):
    """The cumulative hazard H by group, with `KaplanMeier`'s methods too. Its survival is exp(−H).

    Args:
        interval, cov_type, device: as for `KaplanMeier`.

    Example:
        >>> import hazax
        >>> curve = hazax.NelsonAalen().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
        >>> print(curve.predict_survival([2])[0].round(3))
        [[0.693]]

    References:
        Nelson (1972), Technometrics 14, 945–966. Aalen (1978), Annals of Statistics 6, 701–726.
    """

    _title, _estimate = "Nelson-Aalen estimate", staticmethod(nelson_aalen)
    _whole_curve = staticmethod(exponential_curve)

    def _survival(self) -> Curve:
        total, variance = self._result.curve
        return Curve(np.exp(-total), np.exp(-2 * total) * variance)

    @staticmethod
    def _from_hazard(hazard: np.ndarray) -> np.ndarray:
        return np.exp(-np.cumsum(hazard))

    def _hazard_limits(self, level: float) -> list[np.ndarray]:
        with np.errstate(divide="ignore"):
            return [0 - np.log(limit) for limit in self._survival_limits(level)[::-1]]

    def _tabulated(self, level: float) -> Tabulated:
        return Tabulated("cumulative_hazard", self._result.curve, self._hazard_limits(level))

    def predict_cumulative_hazard(self, times: ArrayLike | None = None) -> tuple[AnyArray, ...]:
        """Read each group's cumulative hazard.

        Args:
            times: (T,) in any order; every event time by default.

        Returns:
            The (groups, T) cumulative hazards and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.NelsonAalen().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> print(curve.predict_cumulative_hazard([2, 5])[0].round(3))
            [[0.367 1.117]]
        """
        return self._at(times, 0, self._result.curve.value)

    def predict_cumulative_hazard_interval(
        self, times: ArrayLike | None = None, level: float = 0.95
    ) -> tuple[AnyArray, ...]:
        """Find pointwise limits of the cumulative hazard, which are those of the survival curve, transformed.

        Args:
            times: (T,) in any order; every event time by default.
            level: the coverage.

        Returns:
            The (groups, T) lower and upper limits, and the (T,) times.

        Example:
            >>> import hazax
            >>> curve = hazax.NelsonAalen().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
            >>> lower, upper, _ = curve.predict_cumulative_hazard_interval([2])
            >>> print(lower.round(3), upper.round(3))
            [[0.]] [[0.877]]
        """
        return self._at(times, 0, *self._hazard_limits(level))
