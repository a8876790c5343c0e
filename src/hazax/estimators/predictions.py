"""What a fitted Cox model predicts."""

from typing import Any

import numpy as np

from hazax import cox
from hazax.arrays import AnyArray, namespace
from hazax.checks import Checker
from hazax.data.arguments import gather
from hazax.data.cohort import read_cohort
from hazax.data.columns import as_column, numbers
from hazax.data.subjects import Subjects, read_subjects
from hazax.errors import CoxFitNumericalError
from hazax.estimators.base import Estimator, computing_on
from hazax.cox.design import scores_about_mean
from hazax.estimators.result import checked_exp
from hazax.interop.devices import move_to
from hazax.interop.exchange import Home
from hazax.linalg import dot
from hazax.risk.pairs import concordance


def _scores(subjects: Subjects, coef: np.ndarray) -> AnyArray:
    with np.errstate(all="ignore"):
        eta = dot(coef, subjects.columns) + (0 if subjects.offset is None else subjects.offset)
    if not namespace(eta).isfinite(eta).all():
        raise CoxFitNumericalError("The linear predictor overflows float64. Look for extreme values in X.")
    return eta


class CoxPredictions(Estimator):
    """Predictions from coefficients and a baseline hazard. Results come back in the array type of `X`."""

    def _subjects(self, X: Any, **per_row: Any) -> Subjects:
        return read_subjects(X, self._result.recipe, self._result.effective_device, **per_row)

    def predict_risk_score(self, X: Any, *, offset: Any = None) -> Any:
        """Xβ, not centred."""
        with computing_on(self._result.effective_device):
            return Home.of(X).receive(_scores(self._subjects(X, offset=offset), self._result.coef))

    def predict_hazard_ratio(self, X: Any, *, offset: Any = None) -> Any:
        """exp(Xβ). It raises `FloatingPointError` rather than overflow or underflow."""
        with computing_on(self._result.effective_device):
            eta = _scores(self._subjects(X, offset=offset), self._result.coef)
            return Home.of(X).receive(checked_exp(eta, "row", "Use predict_risk_score, which is its logarithm."))

    predict = predict_hazard_ratio

    def _curve_inputs(self, X: Any, times: Any, strata: Any, offset: Any) -> tuple[Any, ...]:
        result = self._result
        if result.baseline is None:
            raise RuntimeError("Curves need the baseline hazard. Refit with compute_inference=True.")
        subjects = self._subjects(X, strata=strata, offset=offset)
        subjects = subjects._replace(columns=subjects.columns - result.centre[:, None])
        if times is None:
            times = np.unique(result.baseline.time)
        times = numbers("times", as_column("times", [times] if np.ndim(times) == 0 else times), Checker()).copy()
        baseline, times = move_to(result.effective_device, (result.baseline, times))
        return baseline, _scores(subjects, result.coef), times, subjects.strata

    def predict_survival(self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None) -> tuple[Any, Any]:
        """(survival[rows, times], times). `times` defaults to every event time."""
        with computing_on(self._result.effective_device):
            inputs, home = self._curve_inputs(X, times, strata, offset), Home.of(X)
            return home.receive(cox.survival(*inputs)), home.receive(inputs[2])

    def predict_cumulative_hazard(
        self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None
    ) -> tuple[Any, Any]:
        """(cumulative hazard[rows, times], times)."""
        with computing_on(self._result.effective_device):
            inputs, home = self._curve_inputs(X, times, strata, offset), Home.of(X)
            return home.receive(cox.cumulative_hazard(*inputs)), home.receive(inputs[2])

    def score(
        self,
        X: Any = None,
        time: Any = None,
        event: Any = None,
        *,
        formula: Any = None,
        data: Any = None,
        **per_row: Any,
    ) -> float:
        result = self._result
        with computing_on(result.effective_device):
            cohort = read_cohort(gather(X, formula, data, time=time, event=event, **per_row), result.recipe)
            rows = cohort.indexed(result.effective_device)
            eta = scores_about_mean(rows, result.coef)[1]
            return float(
                concordance(eta, rows.weights, rows.risk, cohort.padded("subject_id", result.effective_device))
            )
