"""Cross-validate ridge penalties. A fold is a vector of weights on one index and one X."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import namespace, stop_gradient
from hazax._core.compiling import SHORT, is_host, stepwise
from hazax._core.control import map_items, scan, tree_where
from hazax._core.inputs import nan_if_failed
from hazax._core.lanes import isolated
from hazax._core.roles import AnyArray, ByRow, Shared, Static
from hazax._core.threads import MOST_THREADS
from hazax.cox.design import CoxData
from hazax.cox.maximum import RIDGE, problem_for, unless_eventless
from hazax.cox.penalized.fold_scores import CrossValidation, Fold, fold_scorer
from hazax.errors import Status
from hazax.optimize.batching import fits_within, in_batches, with_batch_size
from hazax.optimize.controls import Controls, reachable_tol
from hazax.optimize.implicit import Minimum, as_minimum
from hazax.optimize.newton import Curvature, minimize
from hazax.risk.sharded import over_shards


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

        if is_host(data, folds, penalties):
            # A short table's fits are mostly Python, which threads cannot share.
            in_threads = data.risk.n_rows > 2 * SHORT and most >= min(len(folds[0]), MOST_THREADS)
            return map_items(one_fold, (folds, controls.init), in_threads)
        return in_batches(one_fold, together, (folds, controls.init))

    most = fits_within(workspace_mib, *data.columns.shape)
    result = with_batch_size(run, most, folds, penalties[order])
    return jax.tree.map(lambda values: values[:, xp.argsort(order)], result)
