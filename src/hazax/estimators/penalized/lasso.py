"""Cox regression with the lasso, ridge, the elastic net, SCAD or MCP."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from hazax._core.arrays import on_host
from hazax._core.checks import Checker, check_flag, check_number
from hazax._core.printing import report_html, report_text
from hazax._core.roles import ArrayLike
from hazax.cox.penalized.sparse_path import origin_of, solve_alphas
from hazax.cox.ties import WORKSPACE_MIB, check_ties
from hazax.data.arguments import Arguments, Covariates, PerRowLike
from hazax.data.cohort import Cohort, Recipe
from hazax.data.reading import read_cohort
from hazax.errors import Status
from hazax.estimators import curve_functions
from hazax.estimators.base import Fitted
from hazax.estimators.cox import predictions
from hazax.estimators.penalized.sparse_fit import FAILURES, fit_sparse, grid_for, problem_of, unpenalised_warning
from hazax.estimators.progress import progress_bar
from hazax.estimators.regression import Regression
from hazax.estimators.result import CoxResult, Setting
from hazax.estimators.summary import Summary, summarise_sparse
from hazax.interop.devices import computing_on
from hazax.interop.exchange import to_host
from hazax.optimize.penalties import shape_of
from hazax.risk.sizes import snug_row_capacity


class _Triple(NamedTuple):
    alphas: Any
    coefs: Any
    converged: Any


class CoefficientPath(_Triple):
    """(alphas, coefs[alpha, column], converged), which also has the columns' `names`, and `labels` for a figure."""

    names: list[str]
    labels: list[str]

    __repr__ = report_text
    _repr_html_ = report_html

    def _report(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        alphas, coefs, converged = map(to_host, self)
        table = pd.DataFrame({"alpha": alphas, "nonzero": np.count_nonzero(coefs, axis=1), "converged": converged})
        return [f"Path of {coefs.shape[1]} coefficients, which are in coefs[alpha, column]"], table, []


class SparseCox(Regression):
    """What `PenalizedCoxPH` and `PenalizedCoxPHCV` share."""

    penalty: str
    l1_ratio: float | None
    gamma: float | None
    penalty_factor: Any
    standardize: bool
    ties: str
    workspace_mib: float
    _result: CoxResult

    hazard_ratios_ = Fitted[CoxResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    concordance_index_ = Fitted[CoxResult](lambda fit: fit.concordance_index)
    """Harrell's C on the rows of the fit."""

    _pure_function = "hazax.cox.path"
    predict = predict_hazard_ratio = predictions.predict_hazard_ratio
    predict_risk_score = predictions.predict_risk_score
    predict_survival = predictions.predict_survival
    predict_cumulative_hazard = predictions.predict_cumulative_hazard
    predict_survival_function = curve_functions.predict_survival_function
    predict_cumulative_hazard_function = curve_functions.predict_cumulative_hazard_function
    unique_times_ = Fitted[CoxResult](lambda fit: fit.curves and fit.curves.event_times)
    """The times of a curve for which none are given."""
    predict_quantile = predictions.predict_quantile
    predict_restricted_mean = predictions.predict_restricted_mean
    predict_survival_history = predictions.predict_survival_history
    _score = predictions.concordance_on

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        cohort = read_cohort(arguments, recipe)
        return cohort if recipe else dataclasses.replace(cohort, size=snug_row_capacity(cohort.n_rows))

    def _check_options(self) -> None:
        shape_of(self.penalty, self.l1_ratio, self.gamma)
        check_ties(self.ties)
        check_flag("standardize", self.standardize)
        super()._check_options()

    def _parallel_work(self, cohort: Cohort) -> int:
        """None, as a path is mostly pivots, each of which waits for the one before."""
        return 0

    def path(
        self,
        X: Covariates = None,
        time: PerRowLike = None,
        event: PerRowLike = None,
        *,
        alphas: ArrayLike | None = None,
        n_alphas: int = 100,
        alpha_min_ratio: float | None = None,
        **data: Any,
    ) -> CoefficientPath:
        """Find the coefficients at each of many alphas. The estimator is left as it is.

        Args:
            X, time, event, data: as for `fit`.
            alphas: (k,) in any order. By default they fall geometrically from where the first penalised column enters.
            n_alphas: how many the default has.
            alpha_min_ratio: its last over its first: 1e-4, or 1e-2 with more columns than rows.

        Returns:
            A named tuple of `alphas` (k,), `coefs` (k, p) and `converged` (k,), which also has the columns' `names`.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> print(hazax.PenalizedCoxPH().path(X, time, event, alphas=[1, 0.01]).coefs.round(3).tolist())
            [[0.0], [0.623]]
        """
        cohort, setting = self._read(X, time, event, data)
        with computing_on(setting.effective_device), progress_bar("Following the path") as bar:
            problem = problem_of(self, cohort, setting.effective_device)
            warning, origin = unpenalised_warning(problem, cohort), origin_of(problem)
            grid = grid_for(cohort, origin, alphas, n_alphas, alpha_min_ratio)
            found = on_host(solve_alphas(problem, origin, grid, bar.update))
            failed = (found.status != Status.CONVERGED) | bool(warning)
            path = CoefficientPath(*map(setting.location.receive, (grid, found.x, ~failed)))
        if failed.any():
            first = np.where(failed, grid, -1).argmax()
            reason = warning or f"At alpha={grid[first]:.4g}, {FAILURES[Status(found.status[first])]}."
            warnings.warn(f"{failed.sum()} of {len(grid)} alphas did not converge. {reason}", ConvergenceWarning, 2)
        path.names, path.labels = list(cohort.names), list(cohort.recipe.coding.labels)
        return path

    def summary(self) -> Summary:
        """Summarise the nonzero coefficients. Selection makes the usual standard errors wrong, so there are none.

        Returns:
            A `Summary`, whose `table` is a pandas frame.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> print(hazax.PenalizedCoxPH().fit(X, time, event).summary().notes[-1])
            1 of 1 coefficients are nonzero.
        """
        return summarise_sparse(self._result, self.penalty)


@dataclasses.dataclass(eq=False, repr=False)
class PenalizedCoxPH(SparseCox):
    """Minimise −ℓ / n + P(coef), n being the sum of the weights. X may also be a SciPy sparse matrix.

    Args:
        penalty: "l1" is alpha · ‖β‖₁, "l2" is alpha · ‖β‖² / 2, and "elasticnet" mixes them; or "scad", or "mcp".
        alpha: the strength of the penalty.
        l1_ratio: the elastic net's share of "l1"; 0.5 by default.
        gamma: where SCAD (3.7) and MCP (3) stop penalising, as a multiple of alpha.
        penalty_factor: multiplies alpha for each column: an array, or {column or term: factor}. 0 means no penalty.
        standardize: whether to penalise columns scaled to unit variance. `coef_` is in the caller's units either way.
        ties, tol, max_iter, device, workspace_mib: as for `CoxPH`.

    Example:
        >>> import hazax, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(60, 3))
        >>> time, event = rng.exponential(np.exp(-X[:, 0])), np.ones(60)
        >>> print(hazax.PenalizedCoxPH(alpha=0.2).fit(X, time, event).coef_.round(3))
        [0.948 0.    0.   ]

    References:
        Tibshirani (1997), Statistics in Medicine 16, 385–395. Fan and Li (2002), Annals of Statistics 30, 74–99.
    """

    penalty: str = "l1"
    alpha: float = 0.01
    l1_ratio: float | None = None
    gamma: float | None = None
    penalty_factor: Any = None
    standardize: bool = True
    ties: str = "breslow"
    device: str = "auto"
    tol: float = 1e-09
    max_iter: int = 500
    workspace_mib: float = WORKSPACE_MIB

    def _check_options(self) -> None:
        super()._check_options()
        check_number("alpha", self.alpha)
        Checker().strengths("alpha", np.asarray(self.alpha))

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> CoxResult:
        problem = problem_of(self, cohort, setting.effective_device, init)
        with progress_bar("Fitting") as bar:
            return fit_sparse(problem, self, self.alpha, cohort, setting, bar.update)
