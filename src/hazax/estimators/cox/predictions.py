"""What a fitted Cox model predicts. The estimators take these functions as their methods."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import pandas as pd

from hazax import cox
from hazax._core.arrays import namespace
from hazax._core.checks import check_same_order
from hazax._core.numerics.linalg import dot
from hazax._core.numerics.significance import normal_quantile, z_test
from hazax._core.roles import AnyArray, ArrayLike
from hazax.cox.design import scores_about_mean
from hazax.cox.ties import TieOptions
from hazax.data.arguments import Covariates, PerRowLike, parts_of
from hazax.data.assembly import assembled_scores, centre_in_place, in_index_order, padded_rows
from hazax.data.cohort import Cohort
from hazax.data.columns import number_or_vector
from hazax.data.frames import is_frame
from hazax.data.subjects import Subjects
from hazax.errors import LEFT_OUT_OF_FILES, CoxFitNumericalError
from hazax.estimators.result import CoxResult, Curves, checked_exp
from hazax.interop.devices import computing_on, move_to
from hazax.interop.exchange import Location
from hazax.risk.pairs import concordance


class CoxModel(Protocol):
    _result: CoxResult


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


@contextlib.contextmanager
def _request(result: CoxResult, X: Covariates, strata: PerRowLike, offset: PerRowLike) -> Iterator[_Request]:
    curves = result.needed_curves
    with computing_on(result.effective_device):
        subjects = result.subjects(X, strata=strata, offset=offset)
        subjects = subjects._replace(columns=centre_in_place(result.centre, subjects.columns))
        baseline = move_to(result.effective_device, curves.baseline)
        eta, answer = _scores(subjects, result.risk_coef), partial(jax.tree.map, Location.of(X).receive)
        yield _Request(curves, baseline, subjects.columns, eta, subjects.strata, answer)


def _per_row(name: str, values: PerRowLike, X: Any) -> AnyArray:
    check_same_order({"X": X, name: values})
    if isinstance(values, str):
        (values,) = parts_of(name, values, X if is_frame(X) else None, np.shape(X)[0])
    return number_or_vector(name, values)


def curves_by(
    function: Callable[..., Any], result: CoxResult, X: Any, times: Any, strata: Any, offset: Any, given: Any
) -> Any:
    """`function` has the arguments of `cox.survival`."""
    with _request(result, X, strata, offset) as rows:
        check_same_order({"given": given, "strata": strata, "offset": offset})
        times, given = rows.times(times), None if given is None else _per_row("given", given, X)
        return rows.answer((function(rows.baseline, rows.eta, times, rows.strata, given=given), times))


def concordance_on(self: CoxModel, cohort: Cohort) -> float:
    result, device = self._result, self._result.effective_device
    rows, coef = assembled_scores(cohort, device, result.used, result.risk_coef)
    eta = scores_about_mean(rows.cox_data(TieOptions(), cohort.checker), coef)[1]
    subjects = padded_rows(cohort, cohort.values.subject_id, device)
    return float(concordance(in_index_order(eta, rows.risk), rows.weights, rows.risk, subjects))


def predict_risk_score(self: CoxModel, X: ArrayLike, *, offset: PerRowLike = None) -> AnyArray:
    """Predict Xβ, not centred. A higher score means an earlier event.

    Args:
        X: (m, p) rows with the columns of the fit; after a formula, a frame.
        offset: (m,) added to the score. By default it is taken from the frame, if that has it.

    Returns:
        (m,) scores, in the array type of `X`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.predict_risk_score([[0], [1]]).round(3))
        [0.    0.642]
    """
    with computing_on(self._result.effective_device):
        subjects = self._result.subjects(X, required=False, offset=offset)
        return Location.of(X).receive(_scores(subjects, self._result.risk_coef))


def predict_hazard_ratio(self: CoxModel, X: ArrayLike, *, offset: PerRowLike = None) -> AnyArray:
    """Predict exp of the risk score, which is the hazard ratio against X = 0.

    Args:
        X, offset: as for `predict_risk_score`.

    Returns:
        (m,) ratios.

    Raises:
        FloatingPointError: if a ratio would overflow or underflow.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.predict_hazard_ratio([[0], [1]]).round(3))
        [1.  1.9]
    """
    with computing_on(self._result.effective_device):
        eta = _scores(self._result.subjects(X, required=False, offset=offset), self._result.risk_coef)
        return Location.of(X).receive(checked_exp(eta, "row", "Use predict_risk_score, which is its logarithm."))


def predict_survival(
    self: CoxModel,
    X: ArrayLike,
    times: ArrayLike | None = None,
    strata: PerRowLike = None,
    *,
    offset: PerRowLike = None,
    given: PerRowLike = None,
) -> tuple[AnyArray, AnyArray]:
    """Predict survival curves: right-continuous, 1 before the first event and flat after the last.

    Args:
        X: (m, p) rows with the columns of the fit; after a formula, a frame.
        times: (T,) in any order; every event time by default.
        strata, offset: (m,) needed if the fit had them, unless the frame has the columns that they came from.
        given: a time, or (m,) times, that the rows are known to have survived.

    Returns:
        The (m, T) probabilities and the (T,) times, in the array type of `X`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.predict_survival([[0], [1]], [2, 4])[0].round(3))
        [[0.808 0.707]
         [0.666 0.517]]
    """
    return curves_by(cox.survival, self._result, X, times, strata, offset, given)


def predict_cumulative_hazard(
    self: CoxModel,
    X: ArrayLike,
    times: ArrayLike | None = None,
    strata: PerRowLike = None,
    *,
    offset: PerRowLike = None,
    given: PerRowLike = None,
) -> tuple[AnyArray, AnyArray]:
    """Predict the cumulative hazard, which is −log of the survival.

    Args:
        X, times, strata, offset, given: as for `predict_survival`.

    Returns:
        The (m, T) cumulative hazards and the (T,) times.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.predict_cumulative_hazard([[0]], [2, 4])[0].round(3))
        [[0.214 0.347]]
    """
    return curves_by(cox.cumulative_hazard, self._result, X, times, strata, offset, given)


def predict_survival_interval(
    self: CoxModel,
    X: ArrayLike,
    times: ArrayLike | None = None,
    strata: PerRowLike = None,
    level: float = 0.95,
    *,
    offset: PerRowLike = None,
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Predict pointwise limits of the survival curves, as R's `survfit` gives them.

    Args:
        X, times, strata, offset: as for `predict_survival`.
        level: the coverage.

    Returns:
        The (m, T) lower and upper limits, and the (T,) times.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> lower, upper, _ = model.predict_survival_interval([[0]], [2])
        >>> print(lower.round(3), upper.round(3))
        [[0.532]] [[1.]]

    References:
        Tsiatis (1981), Annals of Statistics 9, 93–108.
    """
    with _request(self._result, X, strata, offset) as rows:
        times, inference = rows.times(times), self._result.needed_inference
        if rows.curves.uncertainty is None:
            raise RuntimeError(f"Intervals need the risk sets' covariate means. {LEFT_OUT_OF_FILES}")
        model, X = (
            (rows.baseline, rows.curves.uncertainty, inference.kept_covariance),
            inference.in_basis(rows.columns.T),
        )
        return rows.answer((*cox.survival_interval(*model, X, rows.eta, times, rows.strata, level=level), times))


def predict_quantile(
    self: CoxModel, X: ArrayLike, q: ArrayLike = 0.5, strata: PerRowLike = None, *, offset: PerRowLike = None
) -> AnyArray:
    """Predict the first time by which a share `q` has failed.

    Args:
        X, strata, offset: as for `predict_survival`.
        q: a share between 0 and 1, or (Q,) of them.

    Returns:
        (m,) times for one `q`, and (m, Q) for several. NaN where the curve never gets there.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.predict_quantile([[0], [2]]))
        [nan  2.]
    """
    with _request(self._result, X, strata, offset) as rows:
        return rows.answer(cox.quantile(rows.baseline, rows.eta, number_or_vector("q", q), rows.strata))


def predict_restricted_mean(
    self: CoxModel, X: ArrayLike, horizon: ArrayLike, strata: PerRowLike = None, *, offset: PerRowLike = None
) -> AnyArray:
    """Predict the expected time without an event up to a horizon, which is the area under the curve.

    Args:
        X, strata, offset: as for `predict_survival`.
        horizon: one finite time.

    Returns:
        (m,) areas from 0 to `horizon`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.predict_restricted_mean([[0], [1]], 5).round(3))
        [4.13  3.535]
    """
    with _request(self._result, X, strata, offset) as rows:
        horizon = number_or_vector("horizon", horizon)
        return rows.answer(cox.restricted_mean(rows.baseline, rows.eta, horizon, rows.strata))


def predict_survival_history(
    self: CoxModel,
    X: ArrayLike,
    start: PerRowLike,
    stop: PerRowLike,
    times: ArrayLike | None = None,
    strata: PerRowLike = None,
    *,
    offset: PerRowLike = None,
) -> tuple[AnyArray, AnyArray]:
    """Predict the survival of one subject whose covariates change. No hazard accrues outside its episodes.

    Args:
        X: (m, p) the covariates in each episode.
        start, stop: (m,) each episode is (start, stop]. They may name columns of `X`.
        times, strata, offset: as for `predict_survival`.

    Returns:
        The (T,) probabilities and the (T,) times.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.predict_survival_history([[0], [1]], [0, 2], [2, 6], [2, 5])[0].round(3))
        [0.808 0.326]
    """
    with _request(self._result, X, strata, offset) as rows:
        check_same_order({"start": start, "stop": stop, "strata": strata, "offset": offset})
        episodes, times = (_per_row("start", start, X), _per_row("stop", stop, X)), rows.times(times)
        return rows.answer((cox.history_survival(rows.baseline, rows.eta, *episodes, times, rows.strata), times))


def contrast(self: CoxModel, a: ArrayLike, b: ArrayLike, level: float = 0.95) -> pd.DataFrame:
    """Estimate the hazard ratios of some rows against others. Strata and offsets are taken to be equal.

    Args:
        a, b: (m, p) rows with the columns of the fit. Either may be a single row.
        level: the coverage of the limits.

    Returns:
        A pandas frame of hazard_ratio, lower, upper, log_hazard_ratio, se, z and p.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.contrast([[2]], [[0]]).loc[0, "hazard_ratio"].round(3))
        3.611
    """
    inference = self._result.needed_inference
    check_same_order({"a": a, "b": b})
    with computing_on(self._result.effective_device):
        left, right = (np.asarray(self._result.subjects(rows).columns).T for rows in (a, b))
    if len(left) != len(right) and 1 not in (len(left), len(right)):
        raise ValueError(f"a has {len(left)} rows and b has {len(right)}. Pass as many of each, or a single row.")
    difference = left - right
    estimate = difference @ inference.coef
    error = np.sqrt(inference.variances(difference))
    ratio = checked_exp(estimate, "row", "Compare rows that are closer together.")
    with np.errstate(over="ignore"):
        lower, upper = (np.exp(estimate + side * normal_quantile(level) * error) for side in (-1, 1))
    z, p = z_test(estimate, error)
    ratios = {"hazard_ratio": ratio, "lower": lower, "upper": upper}
    return pd.DataFrame(ratios | {"log_hazard_ratio": estimate, "se": error, "z": z, "p": p}, copy=False)
