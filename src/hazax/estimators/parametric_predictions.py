"""What a fitted parametric model predicts."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hazax.arrays import AnyArray, namespace
from hazax.data.cohort import centre_in_place
from hazax.data.columns import number_or_vector
from hazax.data.subjects import Subjects
from hazax.estimators.regression import Regression
from hazax.estimators.result import checked_exp
from hazax.inference import normal_quantile
from hazax.inputs import checked_times
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Home, take_in
from hazax.models.base import Model
from hazax.models.prediction import survival_limits
from hazax.risk.sizes import row_capacity
from hazax.sorting import stable_order

_DEFAULT_TIMES = 101


class ParametricPredictions(Regression):
    """Curves need `strata` and `offset` if the fit had them, unless the frame has the columns that they came from."""

    _risk_needs_baseline = True

    def _by_stratum(self, subjects: Subjects, answer: Callable[[AnyArray, AnyArray | None, Any], Any]) -> Any:
        """`answer(centred columns, offset, stratum)` for the rows of each stratum, in the order of the rows."""
        columns, offset, strata = subjects._replace(columns=centre_in_place(self._result.centre, subjects.columns))
        if strata is None or not len(strata):
            return answer(columns, offset, None if self._result.strata is None else 0)
        order, parts = stable_order(codes := np.asarray(strata)), []
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            filled = np.resize(rows, min(row_capacity(len(rows)), len(codes)))  # so that strata share programs
            part = answer(columns[:, filled], None if offset is None else offset[filled], codes[rows[0]])
            parts.append(jax.tree.map(operator.itemgetter(slice(len(rows))), part))
        return jax.tree.map(lambda *pieces: namespace(pieces).concatenate(pieces)[np.argsort(order)], *parts)

    def _in_predictors(self, columns: AnyArray, offset: AnyArray | None, stratum: Any) -> tuple[Any, AnyArray]:
        """The fitted model as one of the rows' linear predictors, and those as its X."""
        result = self._result
        etas, others = result.layout.split(result.centred_fit[0], columns, offset)
        return result.layout.of_predictors(result.template, others, stratum), etas.T

    def _answered(self, subjects: Subjects, answer: Callable[[Any, AnyArray], Any]) -> Any:
        return self._by_stratum(subjects, lambda *rows: answer(*self._in_predictors(*rows)))

    def _predict(self, X: Any, answer: Callable[[Any, AnyArray], Any], **per_row: Any) -> Any:
        with computing_on(self._result.effective_device):
            return Home.of(X).receive(self._answered(self._subjects(X, **per_row), answer))

    def _times(self, times: Any) -> AnyArray:
        grid = np.linspace(0, self._result.horizon, _DEFAULT_TIMES)
        return checked_times(grid if times is None else number_or_vector("times", times))

    def _curves(self, curve: str, X: Any, times: Any, strata: Any, offset: Any) -> tuple[Any, Any]:
        with computing_on(self._result.effective_device):
            times = self._times(times)
            curves = self._predict(
                X, lambda model, etas: getattr(model, curve)(times, etas), strata=strata, offset=offset
            )
            return curves, Home.of(X).receive(times)

    def predict_survival(self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None) -> tuple[Any, Any]:
        """(survival[rows, times], times). `times` defaults to an even grid over the follow-up."""
        return self._curves("survival", X, times, strata, offset)

    def predict_cumulative_hazard(
        self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None
    ) -> tuple[Any, Any]:
        """(cumulative hazard[rows, times], times)."""
        return self._curves("cumulative_hazard", X, times, strata, offset)

    def predict_hazard(self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None) -> tuple[Any, Any]:
        """(hazard[rows, times], times)."""
        return self._curves("hazard", X, times, strata, offset)

    def predict_survival_interval(
        self, X: Any, times: Any = None, level: float = 0.95, *, strata: Any = None, offset: Any = None
    ) -> tuple[Any, Any, Any]:
        """(lower, upper, times): pointwise limits by the delta method, symmetric in the log cumulative hazard."""
        result, z = self._result, normal_quantile(level)
        with computing_on(result.effective_device):
            times = self.predict_survival(X, times, strata, offset=offset)[1]
            fit, grid = (result.layout, result.template.specialised(), result.centred_fit), take_in(times).astype(float)
            limits = self._by_stratum(
                self._subjects(X, strata=strata, offset=offset),
                lambda columns, offset, stratum: survival_limits(*fit, (columns, offset), stratum, grid, z),
            )
            return *map(Home.of(X).receive, limits), times

    def predict_quantile(self, X: Any, q: Any = 0.5, strata: Any = None, *, offset: Any = None) -> Any:
        """The time by which a share `q` has failed; NaN if there is none. Several `q` give columns."""
        return self._predict(
            X, lambda model, etas: model.quantile(number_or_vector("q", q), etas), strata=strata, offset=offset
        )

    def predict_restricted_mean(self, X: Any, horizon: Any, strata: Any = None, *, offset: Any = None) -> Any:
        """The expected time without an event, from 0 up to `horizon`."""

        def area(model: Model, etas: AnyArray) -> AnyArray:
            return model.restricted_mean(number_or_vector("horizon", horizon), etas)

        return self._predict(X, area, strata=strata, offset=offset)

    def _risk(self, model: Model, etas: AnyArray) -> AnyArray:
        """Where no single predictor orders the rows: the log cumulative hazard halfway through the follow-up."""
        return namespace(etas).log(model.cumulative_hazard(self._result.horizon / 2, etas)[:, 0])

    def _risk_scores(self, X: Any, strata: Any, offset: Any) -> AnyArray:
        baseline = {"strata": strata} if self._risk_needs_baseline else {}
        return self._answered(self._subjects(X, required=False, offset=offset, **baseline), self._risk)

    def predict_risk_score(self, X: Any, *, strata: Any = None, offset: Any = None) -> Any:
        """Higher means an earlier event. Only those of the cure and Markov models depend on the stratum."""
        with computing_on(self._result.effective_device):
            return Home.of(X).receive(self._risk_scores(X, strata, offset))

    def predict(self, X: Any, *, strata: Any = None, offset: Any = None) -> Any:
        """exp of the risk score."""
        with computing_on(self._result.effective_device):
            scores = self._risk_scores(X, strata, offset)
            return Home.of(X).receive(checked_exp(scores, "row", "Use predict_risk_score, which is its logarithm."))
