"""Cox regression with a cross-validated ridge penalty."""

import dataclasses
from typing import Any

import numpy as np

from hazax._core.arrays import on_host
from hazax._core.checks import check_choice, check_count
from hazax._core.roles import ArrayLike
from hazax.cox.design import CoxData
from hazax.cox.penalized.fold_scores import CV_SCORES
from hazax.cox.penalized.ridge_grid import automatic_grid
from hazax.cox.penalized.ridge_sweep import sweep
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.cohort import Cohort
from hazax.estimators.base import Fitted, with_result
from hazax.estimators.cox.coxph import CoxPH, CoxRegression
from hazax.estimators.cox.fitting import Options, fit_prepared, prepared
from hazax.estimators.penalized.selection import Folds, checked_grid, choose_penalty, scorable_folds, unfitted_like
from hazax.estimators.progress import progress_bar
from hazax.estimators.result import CoxResult, Setting
from hazax.optimize.batching import for_fits
from hazax.optimize.controls import checked_controls

_WORK_AT_ONCE = 2e8  # numbers of the design, over all the fits between two chances to interrupt


@dataclasses.dataclass(eq=False, repr=False)
class CoxPHCV(CoxRegression):
    """`CoxPH` with its ridge penalty chosen by cross-validation. Inference is conditional on that choice.

    Args:
        penalties: (k,) the candidates. By default they run from almost no shrinkage to almost total.
        n_penalties: how many the default has.
        cv: a number of folds, a scikit-learn splitter, or a list of (train, test) row positions.
        cv_score: "held_out" is ℓ(test); "difference" is ℓ(train ∪ test) − ℓ(train), for small test sets.
        random_state: seeds the automatic folds.
        workspace_mib: the memory for the fits that run together.
        ties, cov_type, tol, max_iter, device, compute_inference, compute_cindex: as for `CoxPH`.

    Example:
        >>> import hazax, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 3))
        >>> time, event = rng.exponential(np.exp(-X[:, 0])), np.ones(60)
        >>> print(hazax.CoxPHCV([0.01, 1, 100]).fit(X, time, event).penalty_)
        1.0

    References:
        Verweij and van Houwelingen (1993), Statistics in Medicine 12, 2305–2314.
    """

    penalties: ArrayLike | None = None
    n_penalties: int = 100
    cv: Any = 5
    cv_score: str = "held_out"
    random_state: Any = 0
    ties: str = "breslow"
    cov_type: str = "auto"
    tol: float = 1e-09
    max_iter: int = 100
    device: str = "auto"
    compute_inference: bool = True
    compute_cindex: bool = True
    workspace_mib: float = WORKSPACE_MIB

    penalty_ = Fitted[CoxResult](lambda fit: fit.needed_selection.chosen)
    """The chosen penalty."""
    best_score_ = Fitted[CoxResult](lambda fit: fit.needed_selection.best_score)
    """Its mean score."""
    cv_results_ = Fitted[CoxResult](lambda fit: fit.needed_selection.cv_results)
    """The grid, with `fold_scores`, `mean_score`, `standard_error`, `fold_status` and `converged`."""

    @property
    def estimator_(self) -> CoxPH:
        """The refit to all rows, at the chosen penalty."""
        return with_result(self._result.needed_selection.refit, self._result)

    _pure_function = "hazax.cox.cross_validate"

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("cv_score", self.cv_score, CV_SCORES)
        check_count("n_penalties", self.n_penalties)

    def _scores(self, data: CoxData, folds: Folds, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sweep the grid from the top in equal chunks, each of which starts where the last one ended."""
        order, n_folds = np.argsort(-grid), len(folds.train)
        rows = for_fits(n_folds * len(grid), data, are_warm=True)
        n_chunks = min(int(len(grid) * n_folds * rows.columns.size // _WORK_AT_ONCE) + 1, -(-len(grid) // 4))
        chunks = np.pad(grid[order], (0, -len(grid) % n_chunks), "edge").reshape(n_chunks, -1)
        controls, results = checked_controls(np.zeros((n_folds, len(rows.columns))), self.tol, self.max_iter), []
        with progress_bar("Cross-validating", n_chunks) as bar:
            for chunk in chunks:
                result = on_host(sweep(rows, folds[:2], chunk, controls, self.cv_score, self.workspace_mib))
                init = np.where(result.converged[:, -1:], result.coefs[:, -1], controls.init)
                controls = controls._replace(init=init)
                results.append((result.scores, result.converged))
                bar.update()
        scores, converged = (np.hstack(parts)[:, np.argsort(order)] for parts in zip(*results, strict=True))
        return scores, converged

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> CoxResult:
        grid = None if self.penalties is None else checked_grid("penalties", self.penalties)
        ready = prepared(cohort, Options.of(self)._replace(penalty=1.0), setting.effective_device)
        folds = scorable_folds(self, cohort, ready.data, ready.data.reach)
        grid = automatic_grid(ready.data, self.n_penalties) if grid is None else grid
        scores = self._scores(ready.data, folds, grid)
        selection = choose_penalty(
            "penalties", grid, folds, *scores, lambda chosen: unfitted_like(self, CoxPH, penalty=chosen)
        )
        options = Options.of(selection.refit)
        if not selection.chosen and ready.basis is not None:  # only a penalty keeps the solution in that basis
            ready = prepared(cohort, options, setting.effective_device)
        return dataclasses.replace(fit_prepared(ready, cohort, options, init, setting), selection=selection)
