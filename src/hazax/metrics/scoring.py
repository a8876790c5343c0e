"""The metrics as scikit-learn scorers."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from hazax._core.checks import check_choice
from hazax._core.roles import ArrayLike
from hazax.data.arguments import gather
from hazax.interop.devices import computing_on
from hazax.interop.exchange import to_host
from hazax.metrics.accuracy import brier_score, integrated_brier_score
from hazax.metrics.auc import time_dependent_auc
from hazax.metrics.ranking import concordance_index, curve_concordance, uno_concordance
from hazax.nonparametric.step_function import last_steps

_NEED_TIMES = ("time_dependent_auc", "brier_score", "integrated_brier_score", "curve_concordance")


def _is_ours(estimator: Any) -> bool:
    """Any other is taken to have scikit-survival's methods."""
    return hasattr(estimator, "predict_risk_score") or hasattr(estimator, "predict_cumulative_incidence")


def _risk_scores(estimator: Any, X: Any) -> Any:
    if _is_ours(estimator):
        return estimator.predict_risk_score(X)
    # Some of scikit-survival's models predict a time, and only this attribute tells which.
    return estimator.predict(X) * (1 if getattr(estimator, "_predict_risk_score", True) else -1)


def _curves(estimator: Any, X: Any, times: Any) -> Any:
    if _is_ours(estimator):
        return estimator.predict_survival(X, times)[0]
    if not hasattr(estimator, "predict_survival_function"):
        raise TypeError(f"{type(estimator).__name__} predicts no curves. Score it by a concordance or by the AUC.")
    steps = np.pad(estimator.predict_survival_function(X, return_array=True), [(0, 0), (0, 1)], constant_values=1)
    return steps[:, last_steps(estimator.unique_times_, np.atleast_1d(to_host(times)))]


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
        if self.metric.startswith("concordance") and _is_ours(estimator):
            return float(estimator.score(X, y))  # which knows the model's strata and causes
        if hasattr(estimator, "predict_cumulative_incidence"):
            raise TypeError(f"{self.metric} is for one kind of event. Score competing risks by 'concordance'.")
        with computing_on(getattr(estimator, "effective_device_", "cpu")):
            return self._of_predictions(estimator, X, y)

    def _of_predictions(self, estimator: Any, X: Any, y: Any) -> float:
        outcome = gather(X, y=y).per_row
        if self.metric.startswith("concordance"):
            return float(concordance_index(_risk_scores(estimator, X), **outcome))
        if "start" in outcome:
            raise ValueError(f"{self.metric} is for right-censored rows, but y has start times. Use 'concordance'.")
        if self.metric == "uno_concordance":
            return float(uno_concordance(_risk_scores(estimator, X), **outcome, tau=self.times))
        if self.metric == "time_dependent_auc":
            return float(time_dependent_auc(_risk_scores(estimator, X), **outcome, times=self.times).mean())
        survival = _curves(estimator, X, self.times)
        if self.metric == "curve_concordance":
            return float(curve_concordance(survival, **outcome, times=self.times))
        error = brier_score if self.metric == "brier_score" else integrated_brier_score
        return -float(error(survival, **outcome, times=self.times).mean())


def scorer(metric: str, times: ArrayLike | None = None) -> Scorer:
    """Make a scikit-learn `scoring=`, for a regression here or of scikit-survival, or a pipeline that ends in one.

    Args:
        metric: "concordance", "uno_concordance", "curve_concordance", "time_dependent_auc" (its mean), "brier_score"
            (minus its mean) or "integrated_brier_score" (minus it).
        times: (T,) where the last four are taken; for Uno's, its `tau`.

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
