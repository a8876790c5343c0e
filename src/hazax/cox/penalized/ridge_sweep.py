"""Cross-validate ridge penalties. A fold is a vector of weights on one index and one X."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import cast, namespace, stop_gradient
from hazax._core.checks import Checker, check_choice
from hazax._core.compiling import is_host, stepwise
from hazax._core.control import scan, tree_where
from hazax._core.inputs import nan_if_failed
from hazax._core.lanes import isolated
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, ByRow, Shared, Split, Static
from hazax._core.sharding import Shards, share_out
from hazax.cox.arguments import checked_data
from hazax.cox.design import CoxData
from hazax.cox.maximum import RIDGE, problem_for, unless_eventless
from hazax.cox.penalized.fold_scores import CV_SCORES, Fold, fold_scorer
from hazax.cox.penalized.wide import narrowed
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.interop.exchange import take_in
from hazax.optimize.batching import fits_within, for_fits, in_batches, with_batch_size
from hazax.optimize.controls import Controls, checked_controls, reachable_tol
from hazax.optimize.implicit import Minimum, as_minimum
from hazax.optimize.newton import Curvature, minimize
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards


class CrossValidation(NamedTuple):
    """The result of `cox.cross_validate`.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(hazax.cox.cross_validate(X, risk, [[1, 1, 0, 0]], [[0, 0, 1, 1]], [0.1, 10.0]).coefs.shape)
        (1, 2, 1)
    """

    scores: AnyArray
    """(folds, k) each fit's score. Higher is better."""
    coefs: AnyArray
    """(folds, k, p) its coefficients."""
    converged: AnyArray
    """(folds, k) whether its optimality conditions hold."""
    status: AnyArray
    """(folds, k) the `hazax.Status` that says why it ended."""


def _descend_penalties(width: int, data: CoxData, penalties: AnyArray, controls: Controls) -> Any:
    """Fit `width` penalties at a time, each batch from the solution and the Hessian that the last one left."""
    xp, with_means = namespace(data), problem_for(data, data.likelihood(), penalties[0])
    shared = with_means._replace(curvature=lambda coef, _: (with_means.curvature(coef, None)[0], None))

    def batch(last: tuple[AnyArray, Curvature], penalties: AnyArray) -> tuple[Any, tuple[AnyArray, AnyArray]]:
        def one(penalty: AnyArray) -> tuple[tuple[AnyArray, Curvature], AnyArray]:
            problem, tol = shared._replace(penalty=penalty), reachable_tol(controls.tol)
            solution = minimize(problem, last[0], tol, controls.max_iter, None, borrowed=last[1])[0]
            return (solution.final.x, solution.final.unpenalised), unless_eventless(solution.status, data, penalty)

        ends, status = in_batches(one, width, penalties)
        end = jax.tree.map(lambda values: values[-1], ends)
        return tree_where(status[-1] == Status.CONVERGED, end, last), (ends[0], status)

    batches = xp.pad(penalties, (0, -len(penalties) % width), mode="edge").reshape(-1, width)
    fits = scan(batch, (controls.init, shared.curvature(controls.init, None)[0]), batches)[1]
    return jax.tree.map(lambda values: values.reshape(batches.size, *values.shape[2:])[: len(penalties)], fits)


def _scored(scorer: Callable[..., Any], data: CoxData, coef: AnyArray, status: AnyArray) -> CrossValidation:
    score = scorer(data.linear_predictor(coef))
    return nan_if_failed(status >= Status.NO_EVENTS, CrossValidation(score, coef, status == Status.CONVERGED, status))


def _scored_with_derivatives(cv_score: str, data: CoxData, fold: Fold, fit: tuple[AnyArray, ...]) -> CrossValidation:
    coef, penalty, status = fit
    training = data._replace(weights=data.weights * fold[0])
    coef = as_minimum(RIDGE, Minimum(coef), status, (training, penalty)).x
    return _scored(fold_scorer(data.weights, data.risk, data.method, fold, cv_score), data, coef, status)


@over_shards
@stepwise
def sweep(
    data: CoxData,
    folds: ByRow[Fold],
    penalties: Shared[AnyArray],
    controls: Shared[Controls],
    cv_score: Static[str],
    workspace_mib: Static[float],
) -> CrossValidation:
    """`controls.init` has a row for each fold."""
    xp = namespace(data, penalties)
    order = xp.argsort(-stop_gradient(penalties))

    def run(size: int, folds: Fold, penalties: AnyArray) -> CrossValidation:
        together = max(min(size, len(folds[0])), 1)
        width = int(np.clip(size // together, 1, len(penalties)))

        def one_fold(item: tuple[Fold, AnyArray]) -> CrossValidation:
            fold, init = item
            training = (data._replace(weights=data.weights * fold[0]), penalties, controls._replace(init=init))
            coefs, status = _descend_penalties(width, *stop_gradient(training))
            if is_host(coefs):  # no derivative is wanted, and one scorer serves all the fits
                scorer = fold_scorer(data.weights, data.risk, data.method, fold, cv_score)
                return in_batches(lambda fit: _scored(scorer, data, *fit), 1, (coefs, status))
            # Without the checkpoint, reverse mode would keep vectors of the rows for every fit.
            scored = jax.checkpoint(lambda fit: isolated(partial(_scored_with_derivatives, cv_score), data, fold, fit))
            return in_batches(scored, width, (coefs, penalties, status))

        return in_batches(one_fold, together, (folds, controls.init))

    most = fits_within(workspace_mib, *data.columns.shape)
    result = with_batch_size(run, data.risk.n_rows, most, folds, penalties[order])
    return jax.tree.map(lambda values: values[:, xp.argsort(order)], result)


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


@partial(adapted, sharded=True, may_fail=True)
def cross_validate(
    X: ArrayLike,
    risk: RiskSets,
    train: ArrayLike,
    test: ArrayLike,
    penalties: Split[ArrayLike],
    *,
    ties: Static[str] = "breslow",
    cv_score: Static[str] = "held_out",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    tol: ArrayLike = 1e-9,
    max_iter: ArrayLike = 100,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> CrossValidation:
    """Fit every ridge penalty to every fold's training rows, and score it.

    Args:
        X: (n, p) covariates.
        risk: from `hazax.risk_sets`.
        train, test: (folds, n) masks, which must not overlap within a fold.
        penalties: (k,) in any order. The scores and coefficients are differentiable in them. If they are sharded,
            and X is not, each device sweeps its own.
        cv_score: "held_out" is ℓ(test), and "difference" is ℓ(train ∪ test) − ℓ(train). Neither has the penalty.
        workspace_mib: the memory for the fits that run together.
        ties, weights, offset, tol, max_iter, max_ties: as for `fit`.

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
    data, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    folds, dtype = _checked_masks(train, test, risk.n_rows, checker), data.weights.dtype
    shards = None if data.risk.shards else Shards.of(penalties)
    grid = take_in(penalties)
    checker.grid("penalties", grid)
    data, basis = narrowed(data, risk.n_rows)
    controls = checked_controls(np.zeros((len(folds[0]), len(data.columns)), dtype), tol, max_iter)
    controls = controls._replace(max_iter=controls.max_iter * namespace(checker.status).asarray(checker.status == 0))
    common = {"data": for_fits(len(folds[0]) * len(grid), data, are_warm=True), "folds": folds, "controls": controls}
    split = {"penalties": cast(grid, dtype)}
    result = share_out(sweep, shards, split, common, 1, cv_score=cv_score, workspace_mib=workspace_mib)
    coefs = result.coefs if basis is None else dot(result.coefs, basis.T)
    status = checker.overriding(result.status)
    return nan_if_failed(checker.status, CrossValidation(result.scores, coefs, status == Status.CONVERGED, status))
