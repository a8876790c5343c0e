"""The steps of the sparse-penalty estimators, from a checked cohort to paths and results."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax.arrays import is_sparse, on_host
from hazax.checks import Checker
from hazax.cox import candidates
from hazax.cox.design import Rows
from hazax.cox.fitting import solve
from hazax.cox.fold_scores import fold_scores
from hazax.cox.sparse_path import Limits, Origin, checked_factor, origin_of, penalty_for, solve_alphas
from hazax.cox.ties import tie_method
from hazax.cox.working_set import CHUNK, Sample
from hazax.data.cohort import Cohort
from hazax.data.design import Coding
from hazax.errors import CoxFitNumericalError, Status
from hazax.estimators.convergence import verdict
from hazax.estimators.extremes import warn_of_extremes
from hazax.estimators.fitting import at_estimate, count_events
from hazax.estimators.result import Convergence, CoxResult, Setting
from hazax.estimators.selection import checked_grid
from hazax.interop.devices import move_to
from hazax.optimize.controls import checked_controls
from hazax.optimize.penalties import Penalty, Shape
from hazax.optimize.proximal import Solutions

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


class SparseProblem(NamedTuple):
    """A penalty on one data set, or on the training rows of one fold."""

    sample: Sample
    penalty: Penalty
    limits: Limits
    standardize: bool

    @classmethod
    def of(cls, owner: Any, shape: Shape, cohort: Cohort, device: str) -> "SparseProblem":
        if not cohort.recipe.coding.names:
            raise ValueError("There are no covariates to penalise. Use CoxPH for a model without any.")
        factor = _factors(owner.penalty_factor, cohort.recipe.coding)
        columns, offset, weights, risk = cohort.assembled(device)
        count_events(risk.event)
        method = tie_method(owner.ties, risk, weights, cohort.checker, None, owner.workspace_mib)
        sample = Sample.of(columns, offset, weights, risk, method)
        warn_of_extremes(cohort, np.asarray(sample.spread) * cohort.n_rows**0.5)
        controls = checked_controls(factor, owner.tol, owner.max_iter)
        limits = Limits(controls.tol, controls.max_iter, len(factor))
        return cls(sample, penalty_for(sample, shape, factor, owner.standardize), limits, owner.standardize)

    def origin(self) -> Origin:
        return origin_of(self.sample, self.penalty, self.limits)

    def solve(self, origin: Origin, alphas: np.ndarray, report: Callable[[float], Any]) -> Solutions:
        return on_host(solve_alphas(self.sample, self.penalty, origin, alphas, self.limits, report))

    def unpenalised_warning(self, is_free: np.ndarray, cohort: Cohort) -> str | None:
        """Columns that no penalty holds are checked as `CoxPH` checks them: collinearity raises."""
        if not len(free := np.flatnonzero(is_free)):
            return None
        controls = checked_controls(np.zeros(len(free)), self.limits.tol, 100)
        solution = on_host(solve(self.sample.rows(free), np.float64(0), controls, self.sample.method))
        names, remedy = [cohort.recipe.coding.names[j] for j in free], "or give it a positive penalty."
        ending = verdict(solution, names, cohort.recipe.strata is not None, remedy)
        return ending.warning if ending.status == Status.SEPARATION else None

    def validate(
        self,
        alphas: np.ndarray,
        cv_score: str,
        fold: tuple[np.ndarray, np.ndarray],
        device: str,
        report: Callable[[float], Any],
    ) -> tuple[np.ndarray, np.ndarray]:
        """A fold's scores, and whether its fits converged. Its training rows are standardised on their own."""
        columns = self.sample.columns if is_sparse(self.sample.columns) else move_to(device, self.sample.columns)
        offset, weights, risk, method = move_to(device, self.sample.outcome)
        sample = Sample.of(columns, offset, weights * fold[0], risk, method)
        training = self._replace(sample=sample, penalty=penalty_for(sample, *self.penalty[:2], self.standardize))
        found = training.solve(training.origin(), alphas, report)
        chunks = np.pad(found.x, [(0, -len(alphas) % CHUNK), (0, 0)]).reshape(-1, CHUNK, columns.shape[0])
        etas = (candidates.predictors(chunk, columns) for chunk in chunks)
        scores = [np.asarray(fold_scores(eta, offset, weights, risk, method, fold, cv_score)) for eta in etas]
        return np.concatenate(scores)[: len(alphas)], found.status == Status.CONVERGED


def fit_sparse(
    problem: SparseProblem, owner: Any, cohort: Cohort, setting: Setting, report: Callable[[float], Any]
) -> CoxResult:
    warning = problem.unpenalised_warning(problem.penalty.factor * owner.alpha == 0, cohort)
    found = Solutions(
        *(values[0] for values in problem.solve(problem.origin(), np.array([owner.alpha], float), report))
    )
    status = Status.SEPARATION if warning else Status(int(found.status))
    if status != Status.CONVERGED:
        warning = warning or f"The fit did not converge at alpha={owner.alpha:.4g}: {FAILURES[status]}."
    if status == Status.NOT_FINITE or not np.isfinite(found.x).all():
        raise CoxFitNumericalError(warning)
    used = np.flatnonzero(found.x)
    rows: Rows = problem.sample.rows(used)
    value, fields = at_estimate(found.x[used], rows, problem.sample.method, cohort, setting.effective_device)
    return CoxResult(
        setting=setting,
        n_events=count_events(rows.risk.event),
        coef=np.array(found.x),
        log_likelihood=value,
        convergence=Convergence(status, int(found.n_iter), None, float(found.kkt), warning),
        used=used,
        ties=owner.ties,
        penalty=float(owner.alpha),
        workspace_mib=owner.workspace_mib,
        **fields,
    )
