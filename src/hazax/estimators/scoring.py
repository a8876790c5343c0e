"""The metrics as scikit-learn scorers."""

import dataclasses
from typing import Any

from sklearn.pipeline import Pipeline

from hazax import metrics
from hazax.checks import check_choice
from hazax.data.arguments import gather
from hazax.interop.devices import computing_on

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
            return float(metrics.uno_concordance(estimator.predict_risk_score(X), **outcome, tau=self.times))
        if self.metric == "time_dependent_auc":
            return float(
                metrics.time_dependent_auc(estimator.predict_risk_score(X), **outcome, times=self.times).mean()
            )
        survival = estimator.predict_survival(X, self.times)[0]
        return -float(getattr(metrics, self.metric)(survival, **outcome, times=self.times).mean())
