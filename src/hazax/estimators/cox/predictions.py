"""What a fitted Cox model predicts. The estimators take these functions as their methods."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd

from hazax import cox
from hazax._core.checks import check_length, check_same_order
from hazax._core.memory import check_curves_fit
from hazax._core.numerics.significance import normal_quantile, z_test
from hazax._core.roles import AnyArray, ArrayLike
from hazax.cox.design import scores_about_mean
from hazax.cox.flexible import time_varying
from hazax.cox.ties import TieOptions
from hazax.data.arguments import PerRowLike, per_row_numbers
from hazax.data.assembly import assembled, assembled_scores, in_index_order, padded_rows
from hazax.data.cohort import Cohort
from hazax.data.columns import number_or_vector
from hazax.errors import LEFT_OUT_OF_FILES
from hazax.estimators.cox.flexible import slot_factors
from hazax.estimators.cox.requests import CurveRows, finite_scores, requested
from hazax.estimators.effects import differing_columns, lacks_variables
from hazax.estimators.result import CoxResult, checked_exp
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Location
from hazax.risk.pairs import concordance

_USE_CURVES = "Use predict_survival, or effect with times=."


class CoxModel(Protocol):
    _result: CoxResult


def curves_by(
    function: Callable[..., Any], result: CoxResult, X: Any, times: Any, strata: Any, offset: Any, given: Any
) -> Any:
    """`function` has the arguments of `cox.survival`."""
    with requested(result, X, strata, offset) as request:
        check_same_order({"given": given, "strata": strata, "offset": offset})
        times, given = request.times(times), None if given is None else per_row_numbers("given", given, X)
        check_curves_fit(len(request.rows.eta), len(times), 2)
        if given is not None and given.ndim:
            check_length("given", given, len(request.rows.eta))

        def curves(rows: CurveRows) -> AnyArray:
            own = given[rows.chosen] if given is not None and given.ndim else given
            return function(rows.baseline, rows.eta, times, rows.strata, given=own)

        return request.answer((request.compute(curves), times))


def concordance_on(self: CoxModel, cohort: Cohort) -> float:
    result, device = self._result, self._result.effective_device
    if result.recipe.coding.varies_with_time:
        data = assembled(cohort, "cpu").cox_data(TieOptions(), cohort.checker)
        if not data.risk.event.any():
            return 0.5
        subjects = padded_rows(cohort, cohort.values.subject_id, "cpu")
        return time_varying.concordance(data, slot_factors(result.recipe.coding, data), result.coef, subjects)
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
    self._result.check_is_proportional("single risk score", _USE_CURVES)
    with computing_on(self._result.effective_device):
        subjects = self._result.subjects(X, required=False, offset=offset)
        return Location.of(X).receive(finite_scores(subjects, self._result.risk_coef))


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
    self._result.check_is_proportional("single risk score", _USE_CURVES)
    with computing_on(self._result.effective_device):
        eta = finite_scores(self._result.subjects(X, required=False, offset=offset), self._result.risk_coef)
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
    with requested(self._result, X, strata, offset) as request:
        times, inference = request.times(times), self._result.needed_inference
        if request.rows.uncertainty is None:
            raise RuntimeError(f"Intervals need the risk sets' covariate means. {LEFT_OUT_OF_FILES}")

        def limits(rows: CurveRows) -> Any:
            assert rows.uncertainty is not None
            model, X = (rows.baseline, rows.uncertainty, inference.kept_covariance), inference.in_basis(rows.columns.T)
            return cox.survival_interval(*model, X, rows.eta, times, rows.strata, level=level)

        return request.answer((*request.compute(limits, with_uncertainty=True), times))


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
    with requested(self._result, X, strata, offset) as request:
        q = number_or_vector("q", q)
        return request.answer(request.compute(lambda rows: cox.quantile(rows.baseline, rows.eta, q, rows.strata)))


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
    with requested(self._result, X, strata, offset) as request:
        horizon = number_or_vector("horizon", horizon)
        return request.answer(
            request.compute(lambda rows: cox.restricted_mean(rows.baseline, rows.eta, horizon, rows.strata))
        )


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
    with requested(self._result, X, strata, offset) as request:
        check_same_order({"start": start, "stop": stop, "strata": strata, "offset": offset})
        episodes, times = (per_row_numbers("start", start, X), per_row_numbers("stop", stop, X)), request.times(times)
        curve = request.compute(
            lambda rows: cox.history_survival(rows.baseline, rows.eta, *episodes, times, rows.strata), at_once=True
        )
        return request.answer((curve, times))


def contrast(self: CoxModel, a: ArrayLike, b: ArrayLike, level: float = 0.95) -> pd.DataFrame:
    """Estimate the hazard ratios of some rows against others. Strata and offsets are taken to be equal.

    Args:
        a, b: (m, p) rows with the columns of the fit. Either may be a single row. A frame or a dictionary needs only
            the variables that differ, and those that they interact with.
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
    if any(lacks_variables(self._result.recipe.coding, rows) for rows in (a, b)):
        left, right = differing_columns(self._result.recipe, a, b)
    else:
        with computing_on(self._result.effective_device):
            left, right = (np.asarray(self._result.subjects(rows).columns).T for rows in (a, b))
    if len(left) != len(right) and 1 not in (len(left), len(right)):
        raise ValueError(f"a has {len(left)} rows and b has {len(right)}. Pass as many of each, or a single row.")
    difference = left - right
    if difference[:, self._result.recipe.coding.varying_columns].any():
        self._result.check_is_proportional("single hazard ratio of these rows", _USE_CURVES)
    estimate = difference @ inference.coef
    error = np.sqrt(inference.variances(difference))
    ratio = checked_exp(estimate, "row", "Compare rows that are closer together.")
    with np.errstate(over="ignore"):
        lower, upper = (np.exp(estimate + side * normal_quantile(level) * error) for side in (-1, 1))
    z, p = z_test(estimate, error)
    ratios = {"hazard_ratio": ratio, "lower": lower, "upper": upper}
    return pd.DataFrame(ratios | {"log_hazard_ratio": estimate, "se": error, "z": z, "p": p}, copy=False)
