"""The steps of a parametric fit, from a checked cohort to a result."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import on_host, padded
from hazax._core.checks import check_matrix
from hazax._core.compiling import stepwise
from hazax._core.memory import check_fits
from hazax._core.numerics.linalg import dot
from hazax._core.numerics.significance import chi_square_test
from hazax.data.assembly import columns_of, padded_rows
from hazax.data.cohort import Cohort, Recipe
from hazax.data.states import Moves
from hazax.errors import CoxFitNumericalError
from hazax.estimators.convergence import verdict
from hazax.estimators.cov_type import CovarianceChoice, units_for
from hazax.estimators.extremes import warn_of_extremes
from hazax.estimators.inference import Inference
from hazax.estimators.progress import watching_the_solver
from hazax.estimators.result import Result, Setting
from hazax.interop.devices import move_to
from hazax.models.base import Model
from hazax.models.data import Data
from hazax.models.estimation.objective import Likelihood, solve
from hazax.models.estimation.parameters import Layout
from hazax.models.estimation.pilot import solve_with_pilot
from hazax.optimize.controls import checked_controls
from hazax.risk.units import outer_product

_REMEDY = "or fit a simpler model."


class Plan(NamedTuple):
    """What an estimator wants fitted."""

    template: Model
    """Its coefficients are 0, and the rest is where the solver starts."""
    fixed: tuple[str, ...]
    outcome: Data
    """Without X, the weights and the offset."""
    prefixes: list[str]
    """For the names of each vector of coefficients."""
    other_names: list[str]
    shown: Any = 0
    """Which vectors of coefficients are `coef_`."""
    moves: Moves | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParametricResult(Result):
    """`inference` covers all the parameters, in the order of `param_names`."""

    template: Model
    fixed: tuple[str, ...]
    """The parameters of `template` that were not fitted."""
    centre: np.ndarray
    centred_fit: tuple[np.ndarray, np.ndarray]
    """The parameters for X − centre, and their covariance. Far from 0, the others would lose digits."""
    param_names: list[str]
    coef_at: np.ndarray
    """The positions of `coef` among the parameters."""
    horizon: float
    """The end of follow-up."""
    moves: Moves | None
    fingerprint: tuple[int, ...] = ()
    """Tells whether two fits had the same outcomes, and by its last entry the same offsets."""
    pure_predictions = "the methods of its `model_`"

    @functools.cached_property
    def layout(self) -> Layout:
        return layout_of(self.template, self.fixed, self.recipe)

    @property
    def needed_moves(self) -> Moves:
        assert self.moves is not None
        return self.moves

    def parameter(self, name: str) -> np.ndarray:
        return self.layout.part(self.needed_inference.coef, name)

    @property
    def strata(self) -> list[Any] | None:
        return None if self.recipe.strata is None else self.recipe.strata.tolist()

    def _model_of(self, stratum: int | None) -> Any:
        with np.errstate(over="raise", under="raise"):
            try:
                model = self.layout.model(self.template, self.needed_inference.coef, stratum)
            except FloatingPointError as error:
                raise CoxFitNumericalError(
                    "A rate at X = 0 is outside float64. Centre the columns, and refit."
                ) from error
        names = None if self.recipe.coding.inputs is None else tuple(self.coef_names)
        return dataclasses.replace(model, feature_names=names)

    @property
    def model(self) -> Any:
        if self.strata is None:
            return self._model_of(None)
        return {label: self._model_of(code) for code, label in enumerate(self.strata)}

    @property
    def aic(self) -> float:
        return 2 * len(self.param_names) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n_events) * len(self.param_names) - 2 * self.log_likelihood


def padded_data(cohort: Cohort, outcome: Data, device: str) -> tuple[Any, Data]:
    """The (columns, rows), and the rest. Padding repeats the first row's outcome, with weight 0."""
    values, n_rows, size = on_host(cohort.values), cohort.n_rows, cohort.size
    columns = columns_of(cohort, device)
    check_matrix(columns)
    rows = jax.tree.map(lambda part: np.concatenate([part, np.full(size - n_rows, part[0])]), outcome)
    weights = padded(np.ones(n_rows) if values.sample_weight is None else values.sample_weight, size, np.float64)
    if values.offset is not None:
        cohort.checker.finite("offset", values.offset)
        rows = dataclasses.replace(rows, offset=padded(values.offset, size, np.float64))
    return columns, move_to(device, dataclasses.replace(rows, weights=weights))


@stepwise
def _sandwich(likelihood: Likelihood, vector: Any, inverse: Any, units: Any) -> Any:
    return outer_product(dot(inverse, likelihood.unit_scores(vector, units)))


def layout_of(template: Model, fixed: tuple[str, ...], recipe: Recipe) -> Layout:
    layout = Layout.of(template, fixed, len(recipe.coding.names))
    return layout if recipe.strata is None else layout.stratified(len(recipe.strata))


def _parameter_names(plan: Plan, layout: Layout, cohort: Cohort) -> list[str]:
    names, strata = [prefix + name for prefix in plan.prefixes for name in cohort.names], cohort.recipe.strata
    if strata is None:
        return names + plan.other_names
    events = np.bincount(np.asarray(cohort.values.strata), plan.outcome.event, len(strata))
    for label in strata[events == 0]:
        raise ValueError(f"Stratum {label!r} has no events, so it has no baseline. Merge it with another, or drop it.")
    remaining = iter(plan.other_names)
    for leaf in layout.others:
        own = list(itertools.islice(remaining, math.prod(leaf.shape[leaf.role.by_stratum :])))
        names += [f"{name} in {label}" for label in strata for name in own] if leaf.role.by_stratum else own
    return names


def _checksum(rows: Any) -> int:
    """Of some arrays of the rows. It ignores row order, and no row can be read from it."""
    mixed = np.zeros(1, np.uint64)
    for values in jax.tree.leaves(rows):
        mixed = (mixed + np.asarray(values, np.float64).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> 29
    return int(mixed.sum() >> 32)


def _fingerprint(outcome: Data, cohort: Cohort) -> tuple[int, ...]:
    values = cohort.values
    weights = np.ones(cohort.n_rows) if values.sample_weight is None else values.sample_weight
    return cohort.n_rows, _checksum((outcome, values.strata, weights)), _checksum(values.offset)


def _check_is_proper(layout: Layout, template: Model, vector: np.ndarray, strata: Any) -> None:
    for code, label in [(None, None)] if strata is None else enumerate(strata.tolist()):
        with np.errstate(all="ignore"):
            is_proper = layout.model(template, vector, code).is_proper()
        if not is_proper:
            raise ValueError(
                f"The best spline has a negative hazard at some times{'' if code is None else f' in stratum {label!r}'}"
                ", where events are sparse, so its survival curve would rise. Lower n_knots, or use another family."
            )


def fit_parametric(
    plan: Plan,
    cohort: Cohort,
    choose: Callable[[int], CovarianceChoice],
    setting: Setting,
    init: Any,
    tol: float,
    max_iter: int,
) -> ParametricResult:
    """`choose` picks the covariance, given the number of parameters."""
    device, layout = setting.effective_device, layout_of(plan.template, plan.fixed, cohort.recipe)
    names = _parameter_names(plan, layout, cohort)
    choice = choose(len(names))
    n_others = len(names) - layout.n_coefficients
    subject = f"A fit of {n_others:,} baseline parameters to {cohort.n_rows:,} rows needs"
    check_fits(32 * n_others * cohort.size, subject, "Use fewer breakpoints, transitions or strata.")
    columns, data = padded_data(cohort, plan.outcome, device)
    likelihood = Likelihood.of(layout, plan.template, columns, data, padded_rows(cohort, cohort.values.strata, device))
    count, start = layout.n_coefficients, layout.vector(plan.template)
    coef_at = np.arange(count).reshape(len(plan.prefixes), len(cohort.names))[plan.shown]

    # The model without covariates gives the likelihood-ratio test, and a safe start.
    bare = likelihood.without_covariates()
    null = on_host(solve_with_pilot(bare, start[count:], max(tol, 1e-6), 50))
    start[count:] = start[count:] if null.status else null.final.x
    if init is not None:
        if np.shape(init) != coef_at.shape or not np.isfinite(init).all():
            raise ValueError(f"init_coef must be finite, with the shape {coef_at.shape} of coef_.")
        start[coef_at] = init
    with watching_the_solver():
        if init is None:
            solution = on_host(solve_with_pilot(likelihood, start, tol, max_iter))
        else:
            solution = on_host(solve(likelihood, checked_controls(start, tol, max_iter)))
    extreme, final = warn_of_extremes(cohort, likelihood.reach), solution.final
    _check_is_proper(layout, plan.template, final.x, cohort.recipe.strata)
    convergence = verdict(solution, names, False, _REMEDY, extreme)

    covariance = final.inverse
    if choice.cov_type != "nonrobust":
        covariance = np.array(_sandwich(likelihood, final.x, final.inverse, units_for(choice.role, cohort, device)))
        covariance *= choice.small_sample_factor(len(start))
    centre = np.asarray(likelihood.centre)
    matrix, has_rank = layout.uncentring(centre), choice.cov_type == "nonrobust" or choice.n_units > count
    inference = Inference.of(matrix @ final.x, matrix @ covariance @ matrix.T, choice, has_rank, count)
    if not null.status:
        ratio = chi_square_test(2 * (null.final.at.value - final.at.value), count)
        inference = dataclasses.replace(inference, likelihood_ratio_test=ratio)
    times = plan.outcome.time if plan.outcome.upper is None else plan.outcome.upper
    return ParametricResult(
        setting=setting,
        n_events=int(np.count_nonzero(plan.outcome.event)),
        coef=inference.coef[coef_at],
        log_likelihood=-float(final.at.value),
        convergence=convergence,
        inference=inference,
        fixed=plan.fixed,
        template=plan.template,
        centre=centre,
        centred_fit=(final.x, covariance),
        param_names=names,
        coef_at=coef_at,
        horizon=float(times.max()),
        moves=plan.moves,
        fingerprint=_fingerprint(plan.outcome, cohort),
    )
