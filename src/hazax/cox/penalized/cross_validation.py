"""`cox.cross_validate`: check the folds, and hand them to the sweep of their penalty."""

from functools import partial
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import cast, is_sparse, namespace, on_host_unless_traced
from hazax._core.checks import Checker, check_choice
from hazax._core.inputs import nan_if_failed
from hazax._core.internals import inside_transform
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Split, Static
from hazax._core.sharding import Shards, share_out
from hazax.cox.arguments import checked_data
from hazax.cox.design import CoxData
from hazax.cox.penalized import sparse_sweep
from hazax.cox.penalized.fold_scores import CV_SCORES, CrossValidation, Fold
from hazax.cox.penalized.ridge_sweep import sweep
from hazax.cox.penalized.sparse_path import SparseOptions, checked_problem
from hazax.cox.penalized.wide import narrowed
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.interop.devices import current_device
from hazax.interop.exchange import take_in
from hazax.optimize.batching import for_fits
from hazax.optimize.controls import checked_controls
from hazax.optimize.penalties import L1_RATIOS
from hazax.risk.index import RiskSets, checker_for


def _checked_masks(train: AnyArray, test: AnyArray, n_rows: int, checker: Checker) -> tuple[AnyArray, AnyArray]:
    if train.ndim != 2 or train.shape != test.shape or train.shape[1] != n_rows or not len(train):
        raise ValueError(
            f"train and test must be masks of shape (folds, {n_rows}), not {train.shape} and {test.shape}."
        )
    for name, masks in {"train": train, "test": test}.items():
        ok, remedy = ((masks == 0) | (masks == 1)).all(axis=0), "Pass masks, such as fold_of_row == fold[:, None]."
        checker.require(ok, masks.max(axis=0), name, "must be 0 or 1, or boolean", remedy, Status.BAD_WEIGHTS)
        smallest, rule = (masks == 1).sum(axis=1).min(), "must have rows in every fold"
        checker.require(smallest > 0, smallest, name, rule, "Drop the empty fold.", Status.BAD_WEIGHTS)
    shared = ((train == 1) & (test == 1)).sum(axis=0)
    rule, remedy = "must be 0", "A fold must not be scored on the rows that it was fitted to."
    checker.require(shared == 0, shared, "The overlap of train and test", rule, remedy, Status.BAD_WEIGHTS)
    return train == 1, test == 1


def _ridge_folds(
    data: CoxData, folds: Fold, penalties: AnyArray, limits: tuple[Any, Any], checker: Checker, **options: Any
) -> CrossValidation:
    """`limits` are `tol` and `max_iter`."""
    shards, dtype = None if data.risk.shards else Shards.of(penalties), data.weights.dtype
    grid = take_in(penalties)
    checker.grid("penalties", grid)
    data, basis = narrowed(data, data.risk.n_rows)
    controls = checked_controls(np.zeros((len(folds[0]), len(data.columns)), dtype), *limits)
    controls = controls._replace(max_iter=controls.max_iter * namespace(checker.status).asarray(checker.status == 0))
    common = {"data": for_fits(len(folds[0]) * len(grid), data, are_warm=True), "folds": folds, "controls": controls}
    result = share_out(sweep, shards, {"penalties": cast(grid, dtype)}, common, 1, **options)
    coefs = result.coefs if basis is None else dot(result.coefs, basis.T)
    status = checker.overriding(result.status)
    return nan_if_failed(checker.status, CrossValidation(result.scores, coefs, status == Status.CONVERGED, status))


@partial(adapted, sharded=True, may_fail=True)
def cross_validate(
    X: ArrayLike,
    risk: RiskSets,
    train: ArrayLike,
    test: ArrayLike,
    penalties: Split[ArrayLike],
    *,
    penalty: Static[str] = "ridge",
    ties: Static[str] = "breslow",
    cv_score: Static[str] = "held_out",
    l1_ratio: ArrayLike | None = None,
    gamma: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    standardize: Static[bool | None] = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    tol: ArrayLike = 1e-9,
    max_iter: ArrayLike | None = None,
    max_active: Static[int | None] = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> CrossValidation:
    """Fit every strength of a penalty to every fold's training rows, and score it.

    Args:
        X: (n, p) covariates. With any penalty but "ridge", outside JAX transforms, it may be a SciPy sparse matrix.
        risk: from `hazax.risk_sets`.
        train, test: (folds, n) masks, which must not overlap within a fold.
        penalties: (k,) strengths, in any order: `fit`'s λ for "ridge", and otherwise `path`'s alphas. The scores and
            coefficients are differentiable in them. If ridge's are sharded, and X is not, each device sweeps its own.
        penalty: "ridge", or one of `path`'s: "l1", "elasticnet", "scad", "mcp" or "l2".
        cv_score: "held_out" is ℓ(test), and "difference" is ℓ(train ∪ test) − ℓ(train). Neither has the penalty.
        l1_ratio, gamma, penalty_factor, standardize, max_active: as for `path`, and not for "ridge". Each fold is
            standardised on its own training rows.
        max_iter: the most steps for each fit: by default 100 for "ridge", and otherwise 500.
        workspace_mib: the memory for the fits that run together.
        ties, weights, offset, tol, max_ties: as for `fit`.

    Returns:
        A `CrossValidation`. Higher scores are better, and count only where `converged`.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(cross_validate(X, risk, [[1, 1, 0, 0]], [[0, 0, 1, 1]], [0.1, 10.0]).scores.round(4))
        [[-0.0907 -0.6688]]

    References:
        Verweij and van Houwelingen (1993), Statistics in Medicine 12, 2305–2314, for the difference score.
    """
    check_choice("cv_score", cv_score, CV_SCORES)
    check_choice("penalty", penalty, ("ridge", *L1_RATIOS))
    tie_options = TieOptions(ties, max_ties, workspace_mib)
    if penalty == "ridge":
        if any(option is not None for option in (l1_ratio, gamma, penalty_factor, standardize, max_active)):
            raise ValueError(
                "l1_ratio, gamma, penalty_factor, standardize and max_active have no meaning for penalty='ridge'. "
                "Leave them out, or name a penalty such as 'l1'."
            )
        data, checker = checked_data(X, risk, weights, offset, tie_options)
        folds, limits = _checked_masks(train, test, risk.n_rows, checker), (tol, 100 if max_iter is None else max_iter)
        return _ridge_folds(data, folds, penalties, limits, checker, cv_score=cv_score, workspace_mib=workspace_mib)

    standardize, max_iter = True if standardize is None else standardize, 500 if max_iter is None else max_iter
    options = SparseOptions(penalty, l1_ratio, gamma, penalty_factor, standardize, tol, max_iter, max_active)
    checker_for(risk)
    whole = X if is_sparse(X) else take_in(X)  # a path needs all the rows in one place
    problem, checker = checked_problem(whole, risk.split_over(None), weights, offset, tie_options, options)
    folds, alphas = _checked_masks(train, test, risk.n_rows, checker), on_host_unless_traced(take_in(penalties))
    checker.grid("penalties", alphas)
    alphas = cast(alphas, problem.sample.weights.dtype)
    task = partial(
        sparse_sweep.of_fold, standardize=standardize, alphas=alphas, cv_score=cv_score, status=checker.status
    )
    if inside_transform():
        return jax.lax.map(lambda fold: task(problem, fold=fold), folds)
    return sparse_sweep.on_cores(problem, task, on_host_unless_traced(folds), [current_device()], workspace_mib)
