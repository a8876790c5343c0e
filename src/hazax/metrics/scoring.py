"""The metrics as scikit-learn scorers."""

import dataclasses
from typing import Any

from sklearn.pipeline import Pipeline

from hazax._core.checks import check_choice
from hazax._core.roles import ArrayLike
from hazax.data.arguments import gather
from hazax.interop.devices import computing_on
from hazax.metrics.accuracy import brier_score, integrated_brier_score
from hazax.metrics.ranking import time_dependent_auc, uno_concordance

_NEED_TIMES = ("time_dependent_auc", "brier_score", "integrated_brier_score")


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
    """What `metrics.scorer` returns."""

    metric: str
    times: Any

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("concordance", "concordance_index", "uno_concordance", *_NEED_TIMES))
        if self.times is None and self.metric in _NEED_TIMES:
            raise ValueError(f"{self.metric} needs `times`, within the follow-up of every fold.")

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        while isinstance(estimator, Pipeline):
            estimator, X = estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X
        if self.metric.startswith("concordance"):
            return float(estimator.score(X, y))  # which knows the model's strata and causes
        if hasattr(estimator, "predict_cumulative_incidence"):
            raise TypeError(f"{self.metric} is for one kind of event. Score competing risks by 'concordance'.")
        with computing_on(getattr(estimator, "effective_device_", "cpu")):
            return self._of_predictions(estimator, X, y)

    def _of_predictions(self, estimator: Any, X: Any, y: Any) -> float:
        outcome = gather(X, y=y).per_row
        if "start" in outcome:
            raise ValueError(f"{self.metric} is for right-censored rows, but y has start times. Use 'concordance'.")
        if self.metric == "uno_concordance":
            return float(uno_concordance(estimator.predict_risk_score(X), **outcome, tau=self.times))
        if self.metric == "time_dependent_auc":
            return float(time_dependent_auc(estimator.predict_risk_score(X), **outcome, times=self.times).mean())
        survival = estimator.predict_survival(X, self.times)[0]
        error = brier_score if self.metric == "brier_score" else integrated_brier_score
        return -float(error(survival, **outcome, times=self.times).mean())


def scorer(metric: str, times: ArrayLike | None = None) -> Scorer:
    """Make a scikit-learn `scoring=`, for a regression here or a pipeline that ends in one.

    Args:
        metric: "concordance", "uno_concordance", "time_dependent_auc" (its mean), or "brier_score" (minus its mean) or
            "integrated_brier_score" (minus it).
        times: (T,) where the last three are taken; for Uno's, its `tau`.

    Returns:
        A function of (estimator, X, y). Higher is better.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> y = list(zip(time, event))
        >>> print(round(hazax.metrics.scorer("brier_score", [3])(model, X, y), 3))
        -0.209
    """
    return Scorer(metric, times)
