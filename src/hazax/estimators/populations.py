"""A regression's `estimate`: its predictions for some rows, or averaged over its own data, with standard errors."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hazax._core.checks import Checker
from hazax._core.roles import ArrayLike
from hazax.data.arguments import Covariates, PerRowLike
from hazax.data.cohort import Cohort, Recipe
from hazax.data.columns import number_or_vector
from hazax.data.standardising import settings_of, standardised
from hazax.data.subjects import Subjects, read_subjects
from hazax.estimators.effects import factor_levels
from hazax.estimators.quantities import check_quantity, check_sampling_weights, gathered_estimate, time_axis
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Location
from hazax.uncertainty.estimate import Estimate
from hazax.uncertainty.labels import Axis

_SHAPE_THE_FIT = ("start", "strata", "sample_weight", "offset", "cluster", "subject_id")


class Question(NamedTuple):
    """What is asked of a fit."""

    quantity: str
    at: Axis | None
    """The times, or the shares of a quantile."""
    initial_state: Any


class Averaged(NamedTuple):
    """One value: a prediction's mean over some subjects."""

    value: float
    predictions: np.ndarray
    """Each subject's own."""
    influence: np.ndarray
    """Of each of the cohort's rows, by way of the fit."""


class Predictor(NamedTuple):
    """How a family of models answers a `Question`."""

    averages: Callable[[Subjects, np.ndarray], Iterator[Averaged]]
    """From subjects and their shares, the value at each time and then in each state."""
    states: Axis | None = None


def case_weights(cohort: Cohort) -> np.ndarray:
    return np.ones(cohort.n_rows) if cohort.values.sample_weight is None else cohort.values.sample_weight


def _over_cohort(predictor: Predictor, cohort: Cohort, recipe: Recipe, settings: list[dict[Any, Any]]) -> Iterator[Any]:
    """A row also moves the average by being in it."""
    for setting in settings:
        subjects, positions = standardised(cohort, recipe, setting)
        weights = case_weights(cohort)[positions]
        shares = weights / weights.sum()
        for value, predictions, influence in predictor.averages(subjects, shares):
            influence[positions] += shares * (predictions - value)
            yield value, influence


def _for_each(predictor: Predictor, subjects: Subjects) -> Iterator[Any]:
    for row in range(subjects.columns.shape[1]):
        subject = Subjects(*(None if part is None else part[..., [row]] for part in subjects))
        yield from ((value, influence) for value, _, influence in predictor.averages(subject, np.ones(1)))


def _axis_of_settings(settings: list[dict[Any, Any]], recipe: Recipe) -> Axis:
    labels = tuple(values if len(values) > 1 else values[0] for values in (tuple(one.values()) for one in settings))
    variables = tuple(map(str, settings[0]))
    is_factor = any(factor_levels(recipe.coding, name) for name in settings[0])
    return Axis(", ".join(variables), labels, variables=variables, is_factor=is_factor)


def _second_axis(quantity: str, times: Any, q: Any) -> Axis | None:
    if quantity not in ("quantile", "cure_probability"):
        return time_axis(times)
    if times is not None:
        raise ValueError(f"{quantity!r} does not depend on time, so leave times out. A quantile takes q.")
    if quantity == "cure_probability":
        return None
    Checker().shares(q := np.atleast_1d(number_or_vector("q", q)))
    return Axis("q", tuple(q.tolist()))


def estimate(
    self: Any,
    quantity: str,
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    *,
    times: ArrayLike | None = None,
    by: Mapping[Any, Any] | None = None,
    rows: ArrayLike | None = None,
    row_strata: PerRowLike = None,
    row_offset: PerRowLike = None,
    initial_state: Any = None,
    q: ArrayLike = 0.5,
    **data: Any,
) -> Estimate:
    """Estimate what the model predicts, with standard errors from the infinitesimal jackknife.

    The errors allow for the coefficients, the baseline and the subjects that are averaged over. The units are clusters,
    else subjects, else rows, and weights count as sampling weights. With neither `by` nor `rows`, the predictions are
    averaged over the data as it is.

    Args:
        quantity: "survival", "cumulative_hazard" or "restricted_mean"; for causes and states, "incidence",
            "state_probabilities" or "time_in_state"; for parametric models, also "hazard", "quantile" and
            "cure_probability". Each model takes those that it predicts.
        X, time, event, data: the data of the fit, as for `fit`.
        times: (T,) times, or the horizons of a restricted mean or a time in state. Unless the model is parametric,
            they must lie within the follow-up.
        by: such as `{"arm": ["control", "drug"]}`. Each value is set for everyone, and the predictions are averaged
            over the data. Several variables are crossed. A column of an array goes by its position.
        rows: in place of `by`, subjects to predict for, as for `predict_survival`.
        row_strata, row_offset: the strata and offsets of `rows`, unless those are in its columns.
        initial_state: for a multi-state model, the state at time 0; by default, the one in which subjects began.
        q: the shares that have failed, for "quantile".

    Returns:
        An `Estimate` of shape (settings or rows, T), with a last axis of causes or states if there are several.

    Example:
        >>> import hazax
        >>> rows = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> survival = hazax.CoxPH().fit(*rows).estimate("survival", *rows, times=[3], by={0: [0, 1]})
        >>> print((survival[1] - survival[0]).value.round(3))
        [-0.19]

    References:
        Chang, Gelman and Pagano (1982), Journal of Chronic Diseases 35, 669–674.
    """
    result = self._result
    check_quantity(quantity, self._quantities)
    if by is not None and rows is not None:
        raise ValueError("Pass `by`, to average over the data, or `rows`, to predict for those. Not both.")
    if rows is None and (row_strata is not None or row_offset is not None):
        raise ValueError("row_strata and row_offset describe `rows`, which is missing. Pass it, or leave them out.")
    if initial_state is not None and "state_probabilities" not in self._quantities:
        raise ValueError("Only a multi-state model has states, so leave initial_state out.")
    if isinstance(X, str) and "~" in X:
        X, time, data = None, None, {"formula": X, "data": time} | data
    with computing_on("cpu"):
        question = Question(quantity, _second_axis(quantity, times, q), initial_state)
        settings = [{}] if by is None else settings_of(by)
        cohort = self._judged_on(X, time, event, data, (*_SHAPE_THE_FIT, *self._extra_arguments), whole=True)
        check_sampling_weights(getattr(self, "cov_type", None), cohort)
        if not result.convergence.converged:
            raise RuntimeError("The fit did not converge, so it has no slope in the weights. Fit a simpler model.")
        predictor = self._predictor(cohort, question)
        if rows is None:
            first = Axis("population", ("all",)) if by is None else _axis_of_settings(settings, result.recipe)
            parts = _over_cohort(predictor, cohort, result.recipe, settings)
        else:
            subjects = read_subjects(rows, result.recipe, "cpu", None, strata=row_strata, offset=row_offset)
            first, parts = Axis("row", tuple(range(subjects.columns.shape[1]))), _for_each(predictor, subjects)
        axes = [axis for axis in (first, question.at, predictor.states) if axis is not None]
        return gathered_estimate(parts, quantity, axes, cohort, Location.of(X))
