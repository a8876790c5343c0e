"""How the curves without a model answer `estimate`."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from hazax._core.roles import ArrayLike
from hazax.data.arguments import PerRowLike
from hazax.data.assembly import assembled
from hazax.data.cohort import Cohort, Recipe
from hazax.data.frames import has_columns, is_frame
from hazax.estimators.curves.curve_fit import fit_curves, grouped
from hazax.estimators.curves.follow_up import CurveResult, variables_of
from hazax.estimators.quantities import (
    AREAS,
    check_followed,
    check_quantity,
    check_sampling_weights,
    gathered_estimate,
    state_payoffs,
    time_axis,
)
from hazax.estimators.result import other_rows_error
from hazax.interop.devices import computing_on
from hazax.nonparametric.occupancy import occupancy
from hazax.nonparametric.readings import WholeCurve, nelson_aalen_curve, reading, reading_coefficients
from hazax.uncertainty.estimate import Estimate
from hazax.uncertainty.labels import Axis

if TYPE_CHECKING:
    from hazax.estimators.curves.kaplan_meier import KaplanMeier

ENDED = 1e-12  # a survival that is 0 but for rounding


def _as_in_the_fit(recipe: Recipe, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with the formula and the column names that the fit had."""
    given = {role: value for role, value in given.items() if value is not None}
    if is_frame(given.get("time")) and "data" not in given and (recipe.coding.formula or recipe.column_names):
        given["data"] = given.pop("time")
    if recipe.coding.formula is not None and "time" not in given:
        given.setdefault("formula", recipe.coding.formula.text)
    frame = given["event"] if is_frame(given.get("event")) else given.get("data")
    remembered = {role: names for role, names in recipe.column_names.items() if has_columns(frame, names)}
    if "entry" in given:
        remembered.pop("start", None)
    return {"time": None, "event": None, "group": None} | remembered | given


def _check_same_curves(result: CurveResult, again: CurveResult, cohort: Cohort) -> None:
    for role in filter(result.recipe.had, ("start", "sample_weight", "cluster", "subject_id")):
        if not cohort.values.has(role):
            raise ValueError(f"The model was fitted with {role}, so pass `{role}=` here too.")

    def numbers(fit: CurveResult) -> list[Any]:
        incidences = None if fit.incidences is None else fit.incidences.value
        return jax.tree.leaves((fit.setting.n_samples, fit.steps, fit.curve.value, incidences))

    pairs = zip(numbers(result), numbers(again), strict=True)
    if not all(np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-9, atol=1e-12) for a, b in pairs):
        raise other_rows_error(result.setting.n_samples, cohort.n_rows)


def estimate(
    self: "KaplanMeier",
    quantity: str,
    time: PerRowLike = None,
    event: PerRowLike = None,
    group: PerRowLike = None,
    *,
    times: ArrayLike | None = None,
    **data: Any,
) -> Estimate:
    """Estimate each group's curve at some times, with standard errors from the infinitesimal jackknife.

    The errors are those of R's `survfit(robust=TRUE)`. The units are clusters, else subjects, else rows, and weights
    count as sampling weights.

    Args:
        quantity: "survival", "restricted_mean" or "cumulative_hazard", which is Nelson and Aalen's. `AalenJohansen`
            has the first two, and "incidence", "state_probabilities" and "time_in_state".
        time, event, group, data: the data of the fit, as for `fit`. A formula and column names are remembered.
        times: (T,) times, or the horizons of a restricted mean or a time in state. They must lie within each group's
            follow-up, unless its curve has ended.

    Returns:
        An `Estimate` of shape (groups, T), with a last axis of causes or states for their quantities.

    Example:
        >>> import hazax
        >>> rows = [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0], ["a", "b", "a", "b", "a", "b"]
        >>> mean = hazax.KaplanMeier().fit(*rows).estimate("restricted_mean", *rows, times=[5])
        >>> print((mean[1] - mean[0]).value.round(3))
        [1.]
    """
    result = self._result
    check_quantity(quantity, self._quantities)
    given = _as_in_the_fit(result.recipe, {"time": time, "event": event, "group": group} | data)
    cohort, setting = self._read(given.pop("time"), given.pop("event"), given.pop("group"), "cpu", given)
    check_sampling_weights(self.cov_type, cohort)
    with computing_on("cpu"):
        at, states, n_groups = time_axis(times), self._states(cohort), len(result.labels)
        _check_same_curves(result, fit_curves(cohort, setting, self._estimate, "nonrobust", states), cohort)
        last_values = result.steps.at(self._survival().value, result.ends.max(keepdims=True), 1)[:, 0]
        for label, end, last in zip(result.labels.tolist(), result.ends, last_values, strict=True):
            if last > ENDED or quantity == "cumulative_hazard":
                check_followed(at, end, f"group {label!r}", cohort)
        _, _, weights, risk = assembled(grouped(cohort, states), "cpu")
        curve: WholeCurve
        more: Any
        if states is None:
            curve = nelson_aalen_curve if quantity == "cumulative_hazard" else self._whole_curve
            more, payoffs, last_axis = np.zeros(n_groups, bool), np.ones((1, 1)), None
        else:
            curve, more = occupancy, states.stays(risk, n_groups)
            payoffs, last_axis = state_payoffs(quantity, states.labels, states.absorbing)

        def parts() -> Iterator[tuple[float, np.ndarray]]:
            for number, horizon, payoff in itertools.product(range(n_groups), at.labels, payoffs):
                coefficients = reading_coefficients(risk, number, n_groups, horizon, quantity in AREAS)
                value, slopes = reading(curve, risk, weights, more, coefficients, payoff)
                yield value, (weights * slopes)[: cohort.n_rows]

        groups = Axis("group", tuple(result.labels.tolist()), splits_units=True, variables=variables_of(result.labels))
        axes = [groups, at, *filter(None, [last_axis])]
        return gathered_estimate(parts(), quantity, axes, cohort, setting.location)
