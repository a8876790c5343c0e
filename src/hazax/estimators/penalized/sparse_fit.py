"""The steps of the sparse-penalty estimators, from a checked cohort to a result."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hazax._core.arrays import on_host
from hazax._core.checks import Checker
from hazax._core.roles import ArrayLike
from hazax.cox.maximum import solve
from hazax.cox.penalized.sparse_path import (
    Origin,
    SparseProblem,
    alpha_grid,
    checked_factor,
    origin_of,
    penalty_for,
    solve_alphas,
)
from hazax.cox.penalized.working_set import Sample
from hazax.cox.readout import estimate_at
from hazax.cox.ties import TieOptions
from hazax.data.assembly import assembled
from hazax.data.coding import Coding
from hazax.data.cohort import Cohort, count_events
from hazax.errors import CoxFitNumericalError, Status
from hazax.estimators.convergence import verdict
from hazax.estimators.cox.fitting import Found, Options, cox_result
from hazax.estimators.extremes import warn_of_extremes
from hazax.estimators.penalized.selection import checked_grid
from hazax.estimators.result import Convergence, CoxResult, Setting
from hazax.optimize.controls import checked_controls
from hazax.optimize.penalties import shape_of

if TYPE_CHECKING:
    from hazax.estimators.penalized.lasso import SparseCox

FAILURES = {
    Status.SEPARATION: "some coefficients run to infinity, as the penalty is too weak to hold them. Raise alpha",
    Status.MAX_ITER: "the steps ran out. Raise alpha or max_iter",
    Status.LINE_SEARCH_FAILED: "the line search finds no better point. Raise alpha or tol",
    Status.NOT_FINITE: "the likelihood is not finite in float64. Rescale very large or very small columns",
    Status.TOO_MANY_ACTIVE: "columns outside the working set still violate the optimality conditions. Raise tol",
}


def _factors(given: Any, coding: Coding) -> np.ndarray:
    """A name may be a coefficient's or a formula term's. Columns that are not named have the factor 1."""
    if not isinstance(given, Mapping | pd.Series):
        factor = None if given is None else checked_grid("penalty_factor", given)
        return checked_factor(factor, len(coding.names), np.float64, Checker())
    factor, places = np.ones(len(coding.names)), {name: [j] for j, name in enumerate(coding.names)} | coding.terms
    # A coefficient's own name overrides its term's.
    for name, value in sorted(given.items(), key=lambda item: -len(places.get(str(item[0]), ()))):
        if str(name) not in places:
            raise ValueError(f"penalty_factor names {name!r}, which is not a column. Some that are: {[*places][:10]}.")
        factor[places[str(name)]] = checked_grid("penalty_factor", [value])
    return factor


def problem_of(model: "SparseCox", cohort: Cohort, device: str, init: np.ndarray | None = None) -> SparseProblem:
    if init is not None:
        raise ValueError("A sparse fit follows its path from the empty model, so leave init_coef out.")
    if not cohort.names:
        raise ValueError("There are no covariates to penalise. Use CoxPH for a model without any.")
    factor = _factors(model.penalty_factor, cohort.recipe.coding)
    rows = assembled(cohort, device)
    count_events(rows.risk.event)
    method = TieOptions(model.ties, workspace_mib=model.workspace_mib).method(rows.risk, rows.weights, cohort.checker)
    sample = Sample.of(*rows, method)
    warn_of_extremes(cohort, np.asarray(sample.spread) * cohort.n_rows**0.5)
    _, tol, max_iter = checked_controls(factor, model.tol, model.max_iter)
    penalty = penalty_for(sample, shape_of(model.penalty, model.l1_ratio, model.gamma), factor, model.standardize)
    return SparseProblem(sample, penalty, tol, max_iter, max_active=len(factor))


def grid_for(
    cohort: Cohort, origin: Origin, alphas: ArrayLike | None, n_alphas: int, min_ratio: float | None
) -> np.ndarray:
    if alphas is not None:
        return checked_grid("alphas", alphas)
    return np.array(alpha_grid(origin, n_alphas, min_ratio, len(origin.coef) > cohort.n_rows))


def unpenalised_warning(problem: SparseProblem, cohort: Cohort, alpha: float = 1) -> str | None:
    """Columns that no penalty holds are checked as `CoxPH` checks them: collinearity raises."""
    if not len(free := np.flatnonzero(problem.penalty.factor * alpha == 0)):
        return None
    controls = checked_controls(np.zeros(len(free)), problem.tol, 100)
    solution = on_host(solve(problem.sample.cox_data(free), np.float64(0), controls))
    names = [cohort.names[j] for j in free]
    ending = verdict(solution, names, cohort.recipe.strata is not None, "or give it a positive penalty.")
    return ending.warning if ending.status == Status.SEPARATION else None


def fit_sparse(
    problem: SparseProblem,
    model: "SparseCox",
    alpha: float,
    cohort: Cohort,
    setting: Setting,
    report: Callable[[float], Any],
) -> CoxResult:
    warning = unpenalised_warning(problem, cohort, alpha)
    path = on_host(solve_alphas(problem, origin_of(problem), np.array([alpha], float), report))
    coef, status = np.array(path.x[0]), Status.SEPARATION if warning else Status(int(path.status[0]))
    if status != Status.CONVERGED:
        warning = warning or f"The fit did not converge at alpha={alpha:.4g}: {FAILURES[status]}."
    if status == Status.NOT_FINITE or not np.isfinite(coef).all():
        raise CoxFitNumericalError(warning)
    used = np.flatnonzero(coef)
    data = problem.sample.cox_data(used)
    value, at = estimate_at(coef[used], data)
    found = Found(coef, value, Convergence(status, int(path.n_iter[0]), None, float(path.kkt[0]), warning), at)
    result = cox_result(found, data, cohort, Options.of(model)._replace(penalty=alpha), setting)
    return dataclasses.replace(result, used=used)
