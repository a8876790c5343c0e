"""Cox regression with a cross-validated ridge penalty."""

import dataclasses
from typing import Any

import numpy as np

from hazax.arrays import on_host
from hazax.checks import check_choice, check_count
from hazax.cox.fold_scores import CV_SCORES
from hazax.cox.ridge_grid import automatic_grid
from hazax.cox.ridge_sweep import sweep
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.cohort import Cohort
from hazax.estimators.covariance import Prepared
from hazax.estimators.coxph import CoxPH
from hazax.estimators.fitting import Options, fit_prepared, prepared
from hazax.estimators.progress import progress_bar
from hazax.estimators.result import CoxResult, Setting
from hazax.estimators.selection import Folds, Selecting, checked_grid, choose_penalty, scorable_folds
from hazax.optimize.batching import for_fits
from hazax.optimize.controls import checked_controls

_WORK_AT_ONCE = 2e8  # numbers of the design, over all the fits between two chances to interrupt


class CoxPHCV(Selecting, CoxPH):
    """`CoxPH` with its ridge penalty chosen by cross-validation. Inference is conditional on that choice.

    Args:
        penalties: the candidates. By default `n_penalties` of them, from almost no shrinkage to almost total.
        cv: a number of folds, a scikit-learn splitter, or a list of (train, test) row positions.
        cv_score: "held_out" is ℓ(test); "difference" is ℓ(train ∪ test) − ℓ(train), for small test sets.
        random_state: seeds the automatic folds.
        workspace_mib: the memory for the fits that run together. The rest is as for `CoxPH`.
    """

    def __init__(
        self,
        penalties: Any = None,
        n_penalties: int = 100,
        cv: Any = 5,
        cv_score: str = "held_out",
        random_state: Any = 0,
        ties: str = "breslow",
        cov_type: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 100,
        device: str = "auto",
        compute_inference: bool = True,
        compute_cindex: bool = True,
        workspace_mib: float = WORKSPACE_MIB,
    ):
        self._keep(locals())

    penalties: Any
    n_penalties: int
    cv_score: str

    @property
    def penalty_(self) -> float:
        """The chosen penalty."""
        return self._result.selection.chosen

    def _options(self) -> Options:
        return self._unfitted(CoxPH, penalty=1.0)._options()

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("cv_score", self.cv_score, CV_SCORES)
        check_count("n_penalties", self.n_penalties)

    def _scores(self, data: Prepared, folds: Folds, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sweep the grid from the top in equal chunks, each of which starts where the last one ended."""
        order, n_folds = np.argsort(-grid), len(folds.train)
        rows = for_fits(n_folds * len(grid), data.rows, are_warm=True)
        n_chunks = min(int(len(grid) * n_folds * rows.columns.size // _WORK_AT_ONCE) + 1, -(-len(grid) // 4))
        chunks = np.pad(grid[order], (0, -len(grid) % n_chunks), "edge").reshape(n_chunks, -1)
        controls, results = checked_controls(np.zeros((n_folds, len(rows.columns))), self.tol, self.max_iter), []
        with progress_bar("Cross-validating", n_chunks) as bar:
            for chunk in chunks:
                result = on_host(
                    sweep(rows, folds[:2], chunk, controls, data.method, self.cv_score, self.workspace_mib)
                )
                controls = controls._replace(
                    init=np.where(result.converged[:, -1:], result.coefs[:, -1], controls.init)
                )
                results.append((result.scores, result.converged))
                bar.update()
        scores, converged = (np.hstack(parts)[:, np.argsort(order)] for parts in zip(*results, strict=True))
        return scores, converged

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> CoxResult:
        grid = None if self.penalties is None else checked_grid("penalties", self.penalties)
        data = prepared(cohort, self._options(), setting.effective_device)
        rows = data.rows
        folds = scorable_folds(self, cohort, rows.columns, rows.reach, rows.weights, rows.risk, data.method)
        grid = automatic_grid(rows, data.method, self.n_penalties) if grid is None else grid
        scores = self._scores(data, folds, grid)
        selection = choose_penalty(
            "penalties", grid, folds, *scores, lambda chosen: self._unfitted(CoxPH, penalty=chosen)
        )
        options = selection.refit._options()
        data = data if selection.chosen or data.basis is None else prepared(cohort, options, setting.effective_device)
        return dataclasses.replace(fit_prepared(data, cohort, options, init, setting), selection=selection)
