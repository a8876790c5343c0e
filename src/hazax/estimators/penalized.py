"""Cox regression with the lasso, ridge, the elastic net, SCAD or MCP."""

import dataclasses
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hazax.background import map_on_cores
from hazax.checks import Checker, check_choice, check_flag, check_number
from hazax.cox.fold_scores import CV_SCORES
from hazax.cox.sparse_path import Origin, alpha_grid
from hazax.cox.ties import WORKSPACE_MIB, check_ties
from hazax.data.arguments import Arguments
from hazax.data.cohort import Cohort, Recipe
from hazax.data.reading import read_cohort
from hazax.errors import Status
from hazax.estimators.predictions import CoxPredictions
from hazax.estimators.progress import progress_bar
from hazax.estimators.result import CoxResult, Setting
from hazax.estimators.selection import Selecting, checked_grid, choose_penalty, scorable_folds
from hazax.estimators.sparse_fitting import FAILURES, SparseProblem, fit_sparse
from hazax.estimators.summary import Summary, summarise_sparse
from hazax.interop.devices import computing_on, device_names
from hazax.optimize.penalties import Shape, shape_of
from hazax.risk.sizes import snug_row_capacity


class _Triple(NamedTuple):
    alphas: Any
    coefs: Any
    converged: Any


class CoefficientPath(_Triple):
    """(alphas, coefs[alpha, column], converged), which also has the columns' `names`."""

    names: list[str]


class _Penalized(CoxPredictions):
    penalty: str
    l1_ratio: float | None
    gamma: float | None
    standardize: bool
    ties: str
    workspace_mib: float

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        cohort = read_cohort(arguments, recipe)
        return cohort if recipe else dataclasses.replace(cohort, size=snug_row_capacity(cohort.n_rows))

    def _shape(self) -> Shape:
        return shape_of(self.penalty, self.l1_ratio, self.gamma)

    def _check_options(self) -> None:
        self._shape()
        check_ties(self.ties)
        check_flag("standardize", self.standardize)
        super()._check_options()

    def _parallel_work(self, cohort: Cohort) -> int:
        """None, as a path is mostly pivots, each of which waits for the one before."""
        return 0

    def _problem(self, cohort: Cohort, setting: Setting, init: Any = None) -> SparseProblem:
        if init is not None:
            raise ValueError("A sparse fit follows its path from the empty model, so leave init_coef out.")
        return SparseProblem.of(self, self._shape(), cohort, setting.effective_device)

    @staticmethod
    def _grid(cohort: Cohort, origin: Origin, alphas: Any, n_alphas: int, min_ratio: float | None) -> np.ndarray:
        if alphas is not None:
            return checked_grid("alphas", alphas)
        return np.array(alpha_grid(origin, n_alphas, min_ratio, len(origin.coef) > cohort.n_rows))

    def path(
        self,
        X: Any = None,
        time: Any = None,
        event: Any = None,
        *,
        alphas: Any = None,
        n_alphas: int = 100,
        alpha_min_ratio: float | None = None,
        **data: Any,
    ) -> CoefficientPath:
        """The coefficients at each alpha, for data given as for `fit`. The estimator is left as it is.

        By default the alphas fall geometrically from where the first penalised column enters, to `alpha_min_ratio` of
        that: 1e-4, or 1e-2 with more columns than rows.
        """
        cohort, setting = self._read(X, time, event, data)
        with computing_on(setting.effective_device), progress_bar("Following the path") as bar:
            problem = self._problem(cohort, setting)
            warning, origin = problem.unpenalised_warning(problem.penalty.factor == 0, cohort), problem.origin()
            alphas = self._grid(cohort, origin, alphas, n_alphas, alpha_min_ratio)
            found = problem.solve(origin, alphas, bar.update)
            failed = (found.status != Status.CONVERGED) | bool(warning)
            path = CoefficientPath(*map(setting.home.receive, (alphas, found.x, ~failed)))
        if failed.any():
            first = np.where(failed, alphas, -1).argmax()
            reason = warning or f"At alpha={alphas[first]:.4g}, {FAILURES[Status(found.status[first])]}."
            warnings.warn(f"{failed.sum()} of {len(alphas)} alphas did not converge. {reason}", ConvergenceWarning, 2)
        path.names = list(cohort.recipe.coding.names)
        return path

    def summary(self) -> Summary:
        """The nonzero coefficients. Selection makes the usual standard errors wrong, so there are none."""
        return summarise_sparse(self._result, self.penalty)


class PenalizedCoxPH(_Penalized):
    """Minimise −ℓ / n + P(coef), n being the sum of the weights. X may also be a SciPy sparse matrix.

    Args:
        penalty: "l1" is alpha · ‖β‖₁, "l2" is alpha · ‖β‖² / 2, and "elasticnet" mixes them; or "scad", or "mcp".
        l1_ratio: the elastic net's share of "l1"; 0.5 by default.
        gamma: where SCAD (3.7) and MCP (3) stop penalising, as a multiple of alpha.
        penalty_factor: multiplies alpha for each column: an array, or {column or term: factor}. 0 means no penalty.
        standardize: whether to penalise columns scaled to unit variance. `coef_` is in the caller's units either way.
        ties, tol, max_iter, device, workspace_mib: as for `CoxPH`.
    """

    alpha: float

    def __init__(
        self,
        penalty: str = "l1",
        alpha: float = 0.01,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        penalty_factor: Any = None,
        standardize: bool = True,
        ties: str = "breslow",
        device: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 500,
        workspace_mib: float = WORKSPACE_MIB,
    ):
        self._keep(locals())

    def _check_options(self) -> None:
        super()._check_options()
        check_number("alpha", self.alpha)
        Checker().strengths("alpha", np.asarray(self.alpha))

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> CoxResult:
        with progress_bar("Fitting") as bar:
            return fit_sparse(self._problem(cohort, setting, init), self, cohort, setting, bar.update)


class PenalizedCoxPHCV(Selecting, _Penalized):
    """`PenalizedCoxPH` with alpha chosen by cross-validation.

    Args:
        alphas, n_alphas, alpha_min_ratio: the candidates, as for `path`.
        cv, cv_score, random_state: as for `CoxPHCV`.
        rule: "best", or "1se" for the largest alpha that scores within one standard error of the best.
    """

    alphas: Any
    n_alphas: int
    alpha_min_ratio: float | None
    cv_score: str
    rule: str

    def __init__(
        self,
        penalty: str = "l1",
        alphas: Any = None,
        n_alphas: int = 100,
        alpha_min_ratio: float | None = None,
        cv: Any = 5,
        cv_score: str = "held_out",
        rule: str = "best",
        random_state: Any = 0,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        penalty_factor: Any = None,
        standardize: bool = True,
        ties: str = "breslow",
        device: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 500,
        workspace_mib: float = WORKSPACE_MIB,
    ):
        self._keep(locals())

    @property
    def alpha_(self) -> float:
        """The chosen alpha."""
        return self._result.selection.chosen

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("cv_score", self.cv_score, CV_SCORES)
        check_choice("rule", self.rule, ("best", "1se"))

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> CoxResult:
        problem = self._problem(cohort, setting, init)
        columns, _, weights, risk, method, spread = problem.sample
        folds = scorable_folds(self, cohort, columns, spread, weights, risk, method)
        if self.rule == "1se" and len(folds.train) < 2:
            raise ValueError("rule='1se' needs at least two folds that can be scored. Add folds, or use rule='best'.")
        if warning := problem.unpenalised_warning(problem.penalty.factor == 0, cohort):
            raise ValueError(warning)
        origin = problem.origin()
        grid = self._grid(cohort, origin, self.alphas, self.n_alphas, self.alpha_min_ratio)
        together = int(self.workspace_mib * 2**20) // (24 * columns.shape[0] * (columns.shape[1] + 100))
        devices = device_names(self.device, setting.effective_device)
        with progress_bar("Cross-validating", len(folds.train) + 0.3) as bar:
            judge = partial(problem.validate, grid, self.cv_score)
            pairs = zip(folds.train, folds.test, strict=True)
            scores, converged = zip(*map_on_cores(judge, pairs, devices, together, bar.update), strict=True)
            null_from = float(origin.alpha) if problem.penalty.shape.l1_ratio else np.inf
            selection = choose_penalty(
                "alphas",
                grid,
                folds,
                scores,
                converged,
                lambda alpha: self._unfitted(PenalizedCoxPH, alpha=alpha),
                self.rule,
                null_from,
            )
            result = fit_sparse(problem, selection.refit, cohort, setting, lambda share: bar.update(0.3 * share))
        return dataclasses.replace(result, selection=selection)
