"""What a fitted Cox model predicts."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax import cox
from hazax.arrays import AnyArray, namespace
from hazax.checks import check_same_order
from hazax.cox.design import Rows, scores_about_mean
from hazax.data.arguments import parts_of
from hazax.data.cohort import Cohort, centre_in_place, in_index_order
from hazax.data.columns import number_or_vector
from hazax.data.frames import is_frame
from hazax.data.subjects import Subjects
from hazax.errors import LEFT_OUT_OF_FILES, CoxFitNumericalError
from hazax.estimators.base import Fitted
from hazax.estimators.regression import Regression
from hazax.estimators.result import Curves, checked_exp
from hazax.interop.devices import computing_on, move_to
from hazax.interop.exchange import Home
from hazax.linalg import dot
from hazax.risk.index import RiskSets


def _scores(subjects: Subjects, coef: np.ndarray) -> AnyArray:
    with np.errstate(all="ignore"):
        eta = dot(coef, subjects.columns) + (0 if subjects.offset is None else subjects.offset)
    if not namespace(eta).isfinite(eta).all():
        raise CoxFitNumericalError("The linear predictor overflows float64. Look for extreme values in X.")
    return eta


class _Request(NamedTuple):
    """Rows to draw curves for, on the model's device."""

    curves: Curves
    baseline: cox.Baseline
    columns: AnyArray
    eta: AnyArray
    strata: AnyArray | None
    answer: Callable[[Any], Any]

    def times(self, times: Any) -> AnyArray:
        return self.curves.event_times if times is None else number_or_vector("times", times).reshape(-1)


class HazardRatios(Regression):
    """Predictions from coefficients and a baseline hazard. Results come back in the array type of `X`.

    `X` has the columns of the fit; after a formula it is a frame. Curves need `strata` and `offset` if the fit
    had them, unless the frame has the columns that they came from.
    """

    hazard_ratios_ = Fitted()
    """exp(`coef_`). Reading it raises if one is outside float64."""
    concordance_index_ = Fitted()
    """Harrell's C on the rows of the fit."""

    def predict_risk_score(self, X: Any, *, offset: Any = None) -> Any:
        """Xβ, not centred, plus the offset if one is passed or the frame has it."""
        with computing_on(self._result.effective_device):
            return Home.of(X).receive(_scores(self._subjects(X, required=False, offset=offset), self._result.risk_coef))

    def predict_hazard_ratio(self, X: Any, *, offset: Any = None) -> Any:
        """exp of the risk score. It raises `FloatingPointError` rather than overflow or underflow."""
        with computing_on(self._result.effective_device):
            eta = _scores(self._subjects(X, required=False, offset=offset), self._result.risk_coef)
            return Home.of(X).receive(checked_exp(eta, "row", "Use predict_risk_score, which is its logarithm."))

    predict = predict_hazard_ratio

    def _scored(self, cohort: Cohort) -> tuple[Rows, np.ndarray]:
        result = self._result
        return cohort.scored(result.effective_device, result.used, result.risk_coef)

    def _cohort_risk(self, cohort: Cohort) -> tuple[AnyArray, AnyArray, RiskSets]:
        rows, coef = self._scored(cohort)
        return in_index_order(scores_about_mean(rows, coef)[1], rows.risk), rows.weights, rows.risk

    @contextlib.contextmanager
    def _request(self, X: Any, strata: Any, offset: Any) -> Iterator[_Request]:
        result = self._result
        if result.curves is None:
            raise RuntimeError("Curves need the baseline hazard. Refit with compute_inference=True.")
        with computing_on(result.effective_device):
            subjects = self._subjects(X, strata=strata, offset=offset)
            subjects, receive = (
                subjects._replace(columns=centre_in_place(result.centre, subjects.columns)),
                Home.of(X).receive,
            )
            baseline = move_to(result.effective_device, result.curves.baseline)
            eta, answer = _scores(subjects, result.risk_coef), partial(jax.tree.map, receive)
            yield _Request(result.curves, baseline, subjects.columns, eta, subjects.strata, answer)

    def _curves(self, function: Callable[..., Any], X: Any, times: Any, strata: Any, offset: Any, given: Any) -> Any:
        with self._request(X, strata, offset) as rows:
            check_same_order({"given": given, "strata": strata, "offset": offset})
            times, given = rows.times(times), None if given is None else self._per_row("given", given, X)
            return rows.answer((function(rows.baseline, rows.eta, times, rows.strata, given=given), times))

    @staticmethod
    def _per_row(name: str, values: Any, X: Any) -> AnyArray:
        check_same_order({"X": X, name: values})
        if isinstance(values, str):
            (values,) = parts_of(name, values, X if is_frame(X) else None, np.shape(X)[0])
        return number_or_vector(name, values)


class CoxPredictions(HazardRatios):
    """The curves of a model whose hazard is that of the only event."""

    _gives_curve_limits = False

    def predict_survival(
        self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None, given: Any = None
    ) -> tuple[Any, Any]:
        """(survival[rows, times], times). `times` defaults to every event time.

        `given` is a time, or one for each row, that the rows are known to have survived.
        """
        return self._curves(cox.survival, X, times, strata, offset, given)

    def predict_cumulative_hazard(
        self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None, given: Any = None
    ) -> tuple[Any, Any]:
        """(cumulative hazard[rows, times], times), with the arguments of `predict_survival`."""
        return self._curves(cox.cumulative_hazard, X, times, strata, offset, given)

    def predict_survival_interval(
        self, X: Any, times: Any = None, strata: Any = None, level: float = 0.95, *, offset: Any = None
    ) -> tuple[Any, Any, Any]:
        """(lower, upper, times): pointwise limits of `predict_survival`, as R's `survfit` gives them."""
        with self._request(X, strata, offset) as rows:
            times, inference = rows.times(times), self._result.inference
            if not self._gives_curve_limits:
                raise RuntimeError("Only CoxPH and CoxPHCV give intervals for curves. Resample the units to get some.")
            if rows.curves.uncertainty is None:
                raise RuntimeError(f"Intervals need the risk sets' covariate means. {LEFT_OUT_OF_FILES}")
            model = (
                rows.baseline,
                rows.curves.uncertainty,
                inference.kept_covariance,
                inference.in_basis(rows.columns.T),
            )
            return rows.answer((*cox.survival_interval(*model, rows.eta, times, rows.strata, level=level), times))

    def predict_quantile(self, X: Any, q: Any = 0.5, strata: Any = None, *, offset: Any = None) -> Any:
        """The first time by which a share `q` has failed; NaN if there is none. Several `q` give columns."""
        with self._request(X, strata, offset) as rows:
            return rows.answer(cox.quantile(rows.baseline, rows.eta, number_or_vector("q", q), rows.strata))

    def predict_restricted_mean(self, X: Any, horizon: Any, strata: Any = None, *, offset: Any = None) -> Any:
        """The expected time without an event, from 0 up to `horizon`."""
        with self._request(X, strata, offset) as rows:
            return rows.answer(
                cox.restricted_mean(rows.baseline, rows.eta, number_or_vector("horizon", horizon), rows.strata)
            )

    def predict_survival_history(
        self, X: Any, start: Any, stop: Any, times: Any = None, strata: Any = None, *, offset: Any = None
    ) -> tuple[Any, Any]:
        """(survival[times], times) for one subject, whose covariates are row i of `X` over (start[i], stop[i]].

        `start` and `stop` may name columns of `X`. No hazard accrues outside the episodes.
        """
        with self._request(X, strata, offset) as rows:
            check_same_order({"start": start, "stop": stop, "strata": strata, "offset": offset})
            episodes, times = (self._per_row("start", start, X), self._per_row("stop", stop, X)), rows.times(times)
            return rows.answer((cox.history_survival(rows.baseline, rows.eta, *episodes, times, rows.strata), times))
