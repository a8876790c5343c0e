"""What a fitted parametric model predicts. The estimators take these functions as their methods."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from hazax._core.arrays import namespace
from hazax._core.checks import Checker, check_shape
from hazax._core.inputs import checked_times
from hazax._core.numerics.significance import normal_quantile
from hazax._core.numerics.sorting import stable_order
from hazax._core.roles import AnyArray, ArrayLike
from hazax.data.arguments import PerRowLike, per_row_numbers
from hazax.data.assembly import centre_in_place
from hazax.data.columns import number_or_vector
from hazax.data.subjects import Subjects
from hazax.estimators.parametric.plan import ParametricResult
from hazax.estimators.result import checked_exp
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Location, take_in
from hazax.models.base import Model
from hazax.models.data import Data
from hazax.models.estimation.limits import survival_limits
from hazax.risk.sizes import row_capacity

if TYPE_CHECKING:
    from hazax.estimators.parametric.family import ParametricRegression

_DEFAULT_TIMES = 101
Answer = Callable[..., AnyArray]
"""A function of the fitted model, of the X that it reads, which is the rows' linear predictors, and of further rows."""


def _by_stratum(result: ParametricResult, subjects: Subjects, answer: Callable[..., Any], *per_row: AnyArray) -> Any:
    """`answer(centred columns, offset, stratum, *per_row)` for the rows of each stratum, in the order of the rows."""
    columns, offset, strata = subjects._replace(columns=centre_in_place(result.centre, subjects.columns))
    if strata is None or not len(strata):
        return answer(columns, offset, None if result.strata is None else 0, *per_row)
    order, parts = stable_order(codes := np.asarray(strata)), []
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        filled = np.resize(rows, min(row_capacity(len(rows)), len(codes)))  # so that strata share programs
        own = (values[filled] for values in per_row)
        part = answer(columns[:, filled], None if offset is None else offset[filled], codes[rows[0]], *own)
        parts.append(jax.tree.map(operator.itemgetter(slice(len(rows))), part))
    return jax.tree.map(lambda *pieces: namespace(pieces).concatenate(pieces)[np.argsort(order)], *parts)


def answered(result: ParametricResult, subjects: Subjects, answer: Answer, *per_row: AnyArray) -> AnyArray:
    def of_stratum(columns: AnyArray, offset: AnyArray | None, stratum: Any, *own: AnyArray) -> AnyArray:
        etas, others = result.layout.split(result.centred_fit[0], columns, offset)
        return answer(result.layout.of_predictors(result.template, others, stratum), etas.T, *own)

    return _by_stratum(result, subjects, of_stratum, *per_row)


def hazard_by(model: Model, etas: AnyArray, times: AnyArray) -> AnyArray:
    """Each row's cumulative hazard at its own time."""
    return -model.log_likelihood(Data(etas, times, np.zeros(len(times), bool)))


def predicted(result: ParametricResult, X: ArrayLike, answer: Answer, **per_row: PerRowLike) -> AnyArray:
    with computing_on(result.effective_device):
        return Location.of(X).receive(answered(result, result.subjects(X, **per_row), answer))


def default_times(result: ParametricResult) -> np.ndarray:
    return np.linspace(0, result.horizon, _DEFAULT_TIMES)


def curves_named(
    curve: str, result: ParametricResult, X: ArrayLike, times: Any, strata: Any, offset: Any, given: Any = None
) -> Any:
    """`curve` is a method of the model."""

    def since(model: Model, etas: AnyArray, given: AnyArray) -> AnyArray:
        xp, whole = namespace(etas), model.cumulative_hazard(times, etas)
        hazard = xp.where(times > given[:, None], xp.maximum(whole - hazard_by(model, etas, given)[:, None], 0), 0)
        return xp.exp(-hazard) if curve == "survival" else hazard

    with computing_on(result.effective_device):
        times = checked_times(default_times(result) if times is None else number_or_vector("times", times))
        subjects = result.subjects(X, strata=strata, offset=offset)
        if given is None:
            curves = answered(result, subjects, lambda model, etas: getattr(model, curve)(times, etas))
        else:
            given, n_rows = per_row_numbers("given", given, X), subjects.columns.shape[1]
            given = check_shape("given", given, n_rows) if given.ndim else np.full(n_rows, float(given))
            Checker({"time": "given"}).times(given, None)
            curves = answered(result, subjects, since, given)
        return Location.of(X).receive(curves), Location.of(X).receive(times)


def risk_scores(result: ParametricResult, subjects: Subjects, direction: int) -> AnyArray:
    """Where no `direction` of one predictor orders the rows, it is log H halfway through the follow-up."""

    def risk(model: Model, etas: AnyArray) -> AnyArray:
        if direction:
            return direction * (etas[:, 0] + result.coef @ result.centre)
        return namespace(etas).log(model.cumulative_hazard(result.horizon / 2, etas)[:, 0])

    return answered(result, subjects, risk)


def _risk_of_rows(model: "ParametricRegression", X: ArrayLike, strata: PerRowLike, offset: PerRowLike) -> AnyArray:
    baseline = {} if model._direction else {"strata": strata}
    subjects = model._result.subjects(X, required=False, offset=offset, **baseline)
    return risk_scores(model._result, subjects, model._direction)


def predict_risk_score(
    self: "ParametricRegression", X: ArrayLike, *, strata: PerRowLike = None, offset: PerRowLike = None
) -> AnyArray:
    """Predict a score that is higher for an earlier event.

    It is Xβ for a hazard model and −Xβ for an AFT one. For a cure or Markov model it is the log cumulative hazard
    halfway through the follow-up, which also depends on the stratum.

    Args:
        X, strata, offset: as for `predict_survival`.

    Returns:
        (m,) scores, in the array type of `X`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.predict_risk_score([[0], [1]]).round(3) + 0)
        [0.   0.48]
    """
    with computing_on(self._result.effective_device):
        return Location.of(X).receive(_risk_of_rows(self, X, strata, offset))


def predict(
    self: "ParametricRegression", X: ArrayLike, *, strata: PerRowLike = None, offset: PerRowLike = None
) -> AnyArray:
    """Predict exp of the risk score.

    Args:
        X, strata, offset: as for `predict_survival`.

    Returns:
        (m,) positive numbers, which are hazard ratios for a hazard model.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.predict([[0], [1]]).round(3))
        [1.    1.617]
    """
    with computing_on(self._result.effective_device):
        scores = _risk_of_rows(self, X, strata, offset)
        return Location.of(X).receive(checked_exp(scores, "row", "Use predict_risk_score, which is its logarithm."))


def predict_survival(
    self: "ParametricRegression",
    X: ArrayLike,
    times: ArrayLike | None = None,
    strata: PerRowLike = None,
    *,
    offset: PerRowLike = None,
    given: PerRowLike = None,
) -> tuple[AnyArray, AnyArray]:
    """Predict survival curves.

    Args:
        X: (m, p) rows with the columns of the fit; after a formula, a frame.
        times: (T,) in any order; an even grid over the follow-up by default.
        strata, offset: (m,) needed if the fit had them, unless the frame has the columns that they came from.
        given: a time, or (m,) times, that the rows are known to have survived.

    Returns:
        The (m, T) probabilities and the (T,) times, in the array type of `X`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.predict_survival([[0]], [2, 4])[0].round(3))
        [[0.896 0.683]]
    """
    return curves_named("survival", self._result, X, times, strata, offset, given)


def predict_cumulative_hazard(
    self: "ParametricRegression",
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
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.predict_cumulative_hazard([[0]], [2, 4])[0].round(3))
        [[0.109 0.382]]
    """
    return curves_named("cumulative_hazard", self._result, X, times, strata, offset, given)


def predict_hazard(
    self: "ParametricRegression",
    X: ArrayLike,
    times: ArrayLike | None = None,
    strata: PerRowLike = None,
    *,
    offset: PerRowLike = None,
) -> tuple[AnyArray, AnyArray]:
    """Predict the hazard, which is the slope of the cumulative hazard.

    Args:
        X, times, strata, offset: as for `predict_survival`.

    Returns:
        The (m, T) hazards and the (T,) times.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.predict_hazard([[0]], [2, 4])[0].round(3))
        [[0.099 0.172]]
    """
    return curves_named("hazard", self._result, X, times, strata, offset)


def predict_survival_interval(
    self: "ParametricRegression",
    X: ArrayLike,
    times: ArrayLike | None = None,
    level: float = 0.95,
    *,
    strata: PerRowLike = None,
    offset: PerRowLike = None,
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Predict pointwise limits of survival by the delta method, symmetric in the log cumulative hazard.

    Args:
        X, times, strata, offset: as for `predict_survival`.
        level: the coverage.

    Returns:
        The (m, T) lower and upper limits, and the (T,) times.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> lower, upper, _ = model.predict_survival_interval([[0]], [2])
        >>> print(lower.round(3), upper.round(3))
        [[0.388]] [[0.987]]
    """
    result, z = self._result, normal_quantile(level)
    with computing_on(result.effective_device):
        times = predict_survival(self, X, times, strata, offset=offset)[1]
        fit, grid = (result.layout, result.template.specialised(), result.centred_fit), take_in(times).astype(float)

        def limits(columns: AnyArray, offset: AnyArray | None, stratum: Any) -> tuple[AnyArray, AnyArray]:
            return survival_limits(*fit, (columns, offset), stratum, grid, z)

        lower, upper = _by_stratum(result, result.subjects(X, strata=strata, offset=offset), limits)
        return Location.of(X).receive(lower), Location.of(X).receive(upper), times


def predict_quantile(
    self: "ParametricRegression",
    X: ArrayLike,
    q: ArrayLike = 0.5,
    strata: PerRowLike = None,
    *,
    offset: PerRowLike = None,
) -> AnyArray:
    """Predict the time by which a share `q` has failed.

    Args:
        X, strata, offset: as for `predict_survival`.
        q: a share between 0 and 1, or (Q,) of them.

    Returns:
        (m,) times for one `q`, and (m, Q) for several. NaN where the curve never gets there.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.predict_quantile([[0], [2]]).round(3))
        [5.568 2.131]
    """

    def quantile(model: Model, etas: AnyArray) -> AnyArray:
        return model.quantile(number_or_vector("q", q), etas)

    return predicted(self._result, X, quantile, strata=strata, offset=offset)


def predict_restricted_mean(
    self: "ParametricRegression",
    X: ArrayLike,
    horizon: ArrayLike,
    strata: PerRowLike = None,
    *,
    offset: PerRowLike = None,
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
        >>> model = hazax.AFTRegression().fit(X, time, event)
        >>> print(model.predict_restricted_mean([[0], [1]], 5).round(3))
        [4.137 3.324]
    """

    def area(model: Model, etas: AnyArray) -> AnyArray:
        return model.restricted_mean(number_or_vector("horizon", horizon), etas)

    return predicted(self._result, X, area, strata=strata, offset=offset)
