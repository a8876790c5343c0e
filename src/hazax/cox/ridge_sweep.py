"""Cross-validate ridge penalties. A fold is a vector of weights on one index and one X."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax.arrays import AnyArray, cast, constant, namespace
from hazax.checks import Checker, check_choice
from hazax.compiling import is_host, stepwise
from hazax.control import scan, tree_where
from hazax.cox.design import Rows
from hazax.cox.fitting import known_maximum, problem_for, unless_eventless
from hazax.cox.fold_scores import CV_SCORES, Fold, fold_scorer
from hazax.cox.inputs import checked_model
from hazax.cox.ties import WORKSPACE_MIB, TieMethod
from hazax.cox.wide import narrowed
from hazax.errors import Status
from hazax.inputs import unless_bad
from hazax.interop.adapter import adapted
from hazax.interop.exchange import take_in
from hazax.lanes import isolated
from hazax.linalg import dot
from hazax.optimize.batching import fits_within, for_fits, in_batches, with_batch_size
from hazax.optimize.controls import Controls, checked_controls, reachable_tol
from hazax.optimize.newton import Curvature, minimize
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards
from hazax.sharding import Shards, share_out


class CrossValidation(NamedTuple):
    """The result of `cox.cross_validate`. Each array begins with the axes (folds, penalties)."""

    scores: AnyArray
    coefs: AnyArray
    converged: AnyArray
    status: AnyArray


def _descend_penalties(rows: Rows, penalties: AnyArray, controls: Controls, method: TieMethod, width: int) -> Any:
    """Fit `width` penalties at a time, each batch from the solution and the Hessian that the last one left."""
    xp, with_means = namespace(rows), problem_for(rows, method.likelihood(rows.risk, rows.weights), penalties[0])
    shared = with_means._replace(curvature=lambda coef, _: (with_means.curvature(coef, None)[0], None))

    def batch(last: tuple[AnyArray, Curvature], penalties: AnyArray) -> tuple[Any, tuple[AnyArray, AnyArray]]:
        def one(penalty: AnyArray) -> tuple[tuple[AnyArray, Curvature], AnyArray]:
            problem, tol = shared._replace(penalty=penalty), reachable_tol(controls.tol)
            solution = minimize(problem, last[0], tol, controls.max_iter, None, borrowed=last[1])[0]
            return (solution.final.x, solution.final.unpenalised), unless_eventless(solution.status, rows, penalty)

        ends, status = in_batches(one, width, penalties)
        end = jax.tree.map(lambda values: values[-1], ends)
        return tree_where(status[-1] == Status.CONVERGED, end, last), (ends[0], status)

    batches = xp.pad(penalties, (0, -len(penalties) % width), mode="edge").reshape(-1, width)
    fits = scan(batch, (controls.init, shared.curvature(controls.init, None)[0]), batches)[1]
    return jax.tree.map(lambda values: values.reshape(batches.size, *values.shape[2:])[: len(penalties)], fits)


def _judged(
    cv_score: str,
    rows: Rows,
    fold: Fold,
    controls: Controls,
    method: TieMethod,
    coef: AnyArray,
    penalty: AnyArray,
    status: AnyArray,
) -> CrossValidation:
    training = rows._replace(weights=rows.weights * fold[0])
    coef = known_maximum(training, penalty, controls._replace(init=coef), method)
    return _scored(fold_scorer(rows.weights, rows.risk, method, fold, cv_score), rows, coef, status)


def _scored(scorer: Callable[..., Any], rows: Rows, coef: AnyArray, status: AnyArray) -> CrossValidation:
    score = scorer(rows.linear_predictor(coef))
    return unless_bad(status >= Status.NO_EVENTS, CrossValidation(score, coef, status == Status.CONVERGED, status))


@over_shards
@partial(stepwise, static=("cv_score", "workspace_mib"))
def sweep(
    rows: Rows,
    folds: tuple[AnyArray, AnyArray],
    penalties: AnyArray,
    controls: Controls,
    method: TieMethod,
    cv_score: str,
    workspace_mib: float,
) -> CrossValidation:
    """`controls.init` has a row for each fold."""
    xp = namespace(rows, penalties)
    order = xp.argsort(-constant(penalties))

    def run(size: int, folds: tuple[AnyArray, AnyArray], penalties: AnyArray) -> CrossValidation:
        together = max(min(size, len(folds[0])), 1)
        width = int(np.clip(size // together, 1, len(penalties)))

        def one_fold(item: tuple[tuple[AnyArray, AnyArray], AnyArray]) -> CrossValidation:
            fold, start = item[0], controls._replace(init=item[1])
            training = rows._replace(weights=rows.weights * fold[0])
            coefs, status = _descend_penalties(constant(training), constant(penalties), constant(start), method, width)
            if is_host(coefs):  # no derivative is wanted, and one scorer serves all the fits
                scorer = fold_scorer(rows.weights, rows.risk, method, fold, cv_score)
                return in_batches(lambda fit: _scored(scorer, rows, *fit), 1, (coefs, status))

            @jax.checkpoint  # or reverse mode would keep vectors of the rows for every fit
            def judged(fit: tuple[AnyArray, AnyArray, AnyArray]) -> CrossValidation:
                return isolated(partial(_judged, cv_score), rows, fold, start, method, *fit)

            return in_batches(judged, width, (coefs, penalties, status))

        return in_batches(one_fold, together, (folds, controls.init))

    most = fits_within(workspace_mib, *rows.columns.shape)
    result = with_batch_size(run, rows.risk.n_rows, most, folds, penalties[order])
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


@partial(adapted, static=("cv_score",), sharded=True)
def cross_validate(
    X: Any,
    risk: RiskSets,
    train: Any,
    test: Any,
    penalties: Any,
    *,
    ties: str = "breslow",
    cv_score: str = "held_out",
    weights: Any = None,
    offset: Any = None,
    tol: Any = 1e-9,
    max_iter: Any = 100,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> CrossValidation:
    """Fit every ridge penalty to every fold's training rows, and score it. The other arguments are as for `fit`.

    Args:
        train, test: (folds, n) masks, which must not overlap within a fold.
        penalties: (k,) in any order. The scores and coefficients are differentiable in them. If they are sharded,
            and X is not, each device sweeps its own.
        cv_score: "held_out" is ℓ(test), and "difference" is ℓ(train ∪ test) − ℓ(train). Neither has the penalty.
        workspace_mib: the memory for the fits that run together.

    Returns:
        A `CrossValidation`. Higher scores are better, and count only where `converged`.
    """
    check_choice("cv_score", cv_score, CV_SCORES)
    _, rows, method, _, checker = checked_model(None, X, risk, weights, offset, (ties, max_ties, workspace_mib))
    folds, dtype = _checked_masks(train, test, risk.n_rows, checker), rows.weights.dtype
    shards, penalties = Shards.of(penalties), take_in(penalties)
    checker.grid("penalties", penalties)
    rows, basis = narrowed(rows, risk.n_rows)
    xp, status = namespace(checker.status), checker.status
    controls = checked_controls(np.zeros((len(train), len(rows.columns)), dtype), tol, max_iter)
    controls = controls._replace(max_iter=controls.max_iter * xp.asarray(status == 0))
    split = {"penalties": cast(penalties, dtype)}
    common = {
        "rows": for_fits(len(train) * len(penalties), rows, are_warm=True),
        "folds": folds,
        "controls": controls,
        "method": method,
    }
    result = share_out(
        sweep, None if rows.risk.shards else shards, split, common, 1, cv_score=cv_score, workspace_mib=workspace_mib
    )
    coefs = result.coefs if basis is None else dot(result.coefs, basis.T)
    statuses = namespace(status, result).where(status == 0, result.status, status).astype(np.int32)
    return unless_bad(status, CrossValidation(result.scores, coefs, statuses == Status.CONVERGED, statuses))
