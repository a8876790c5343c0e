"""A sparse Cox model whose penalty is chosen by cross-validation."""

import dataclasses
from typing import Any

import numpy as np

from hazax._core.checks import check_choice
from hazax._core.roles import ArrayLike
from hazax.cox.penalized import sparse_sweep
from hazax.cox.penalized.fold_scores import CV_SCORES, Fold
from hazax.cox.penalized.sparse_path import SparseProblem, origin_of
from hazax.cox.penalized.sparse_sweep import Report
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.cohort import Cohort
from hazax.estimators.base import Fitted, with_result
from hazax.estimators.penalized.lasso import PenalizedCoxPH, SparseCox
from hazax.estimators.penalized.selection import Folds, choose_penalty, scorable_folds, unfitted_like
from hazax.estimators.penalized.sparse_fit import fit_sparse, grid_for, problem_of, unpenalised_warning
from hazax.estimators.progress import progress_bar
from hazax.estimators.result import CoxResult, Setting
from hazax.interop.devices import device_names


@dataclasses.dataclass(eq=False, repr=False)
class PenalizedCoxPHCV(SparseCox):
    """`PenalizedCoxPH` with alpha chosen by cross-validation.

    Args:
        alphas, n_alphas, alpha_min_ratio: the candidates, as for `path`.
        cv, cv_score, random_state: as for `CoxPHCV`.
        rule: "best", or "1se" for the largest alpha that scores within one standard error of the best.
        penalty, l1_ratio, gamma, penalty_factor, standardize, ties, device, tol, max_iter, workspace_mib: as for
            `PenalizedCoxPH`.

    Example:
        >>> import hazax, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 3))
        >>> time, event = rng.exponential(np.exp(-X[:, 0])), np.ones(60)
        >>> print(hazax.PenalizedCoxPHCV(alphas=[1, 0.05, 0]).fit(X, time, event).alpha_)
        0.05
    """

    penalty: str = "l1"
    alphas: ArrayLike | None = None
    n_alphas: int = 100
    alpha_min_ratio: float | None = None
    cv: Any = 5
    cv_score: str = "held_out"
    rule: str = "best"
    random_state: Any = 0
    l1_ratio: float | None = None
    gamma: float | None = None
    penalty_factor: Any = None
    standardize: bool = True
    ties: str = "breslow"
    device: str = "auto"
    tol: float = 1e-09
    max_iter: int = 500
    workspace_mib: float = WORKSPACE_MIB

    alpha_ = Fitted[CoxResult](lambda fit: fit.needed_selection.chosen)
    """The chosen alpha."""
    best_score_ = Fitted[CoxResult](lambda fit: fit.needed_selection.best_score)
    """Its mean score."""
    cv_results_ = Fitted[CoxResult](lambda fit: fit.needed_selection.cv_results)
    """The grid, with `fold_scores`, `mean_score`, `standard_error`, `fold_status` and `converged`."""

    @property
    def estimator_(self) -> PenalizedCoxPH:
        """The refit to all rows, at the chosen alpha."""
        return with_result(self._result.needed_selection.refit, self._result)

    _pure_function = "hazax.cox.cross_validate"

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("cv_score", self.cv_score, CV_SCORES)
        check_choice("rule", self.rule, ("best", "1se"))

    def _scores(self, problem: SparseProblem, folds: Folds, grid: np.ndarray, device: str, report: Any) -> Any:
        """The (folds, grid) scores, and whether each fit converged."""

        def of_fold(problem: SparseProblem, fold: Fold, report: Report) -> tuple[np.ndarray, np.ndarray]:
            found = sparse_sweep.of_fold(problem, self.standardize, grid, self.cv_score, fold, report=report)
            return found.scores, found.converged

        devices = device_names(self.device, device)
        return sparse_sweep.on_cores(problem, of_fold, (folds.train, folds.test), devices, self.workspace_mib, report)

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> CoxResult:
        problem = problem_of(self, cohort, setting.effective_device, init)
        folds = scorable_folds(self, cohort, problem.sample, problem.sample.spread)
        if self.rule == "1se" and len(folds.train) < 2:
            raise ValueError("rule='1se' needs at least two folds that can be scored. Add folds, or use rule='best'.")
        if warning := unpenalised_warning(problem, cohort):
            raise ValueError(warning)
        origin = origin_of(problem)
        grid = grid_for(cohort, origin, self.alphas, self.n_alphas, self.alpha_min_ratio)
        null_from = float(origin.alpha) if problem.penalty.shape.l1_ratio else np.inf

        def refit(alpha: float) -> PenalizedCoxPH:
            return unfitted_like(self, PenalizedCoxPH, alpha=alpha)

        with progress_bar("Cross-validating", len(folds.train) + 0.3) as bar:
            scores, converged = self._scores(problem, folds, grid, setting.effective_device, bar.update)
            selection = choose_penalty("alphas", grid, folds, scores, converged, refit, self.rule, null_from)
            result = fit_sparse(problem, self, selection.chosen, cohort, setting, lambda share: bar.update(0.3 * share))
        return dataclasses.replace(result, selection=selection)
