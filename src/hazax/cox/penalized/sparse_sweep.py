"""Cross-validate a sparse penalty. Each fold follows its own path, standardised on its own training rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hazax._core.arrays import is_sparse, namespace, on_host_unless_traced, stop_gradient
from hazax._core.control import stacked
from hazax._core.inputs import nan_if_failed
from hazax._core.internals import inside_transform
from hazax._core.roles import AnyArray
from hazax.cox.penalized import candidates
from hazax.cox.penalized.fold_scores import CrossValidation, Fold, fold_scores
from hazax.cox.penalized.sparse_path import (
    SparseProblem,
    held_fixed,
    origin_of,
    penalty_for,
    solve_alphas,
    with_derivatives,
)
from hazax.cox.penalized.working_set import CHUNK, Sample
from hazax.errors import Status
from hazax.interop.devices import move_to
from hazax.interop.workers import map_on_cores

Report = Callable[[float], Any]


def _scores(sample: Sample, coefs: AnyArray, fold: Fold, cv_score: str) -> AnyArray:
    """Outside a transform they are taken in chunks of one size, which share a program and bound the memory."""

    def of_chunk(coefs: AnyArray) -> AnyArray:
        return fold_scores(candidates.predictors(coefs, sample.columns), *sample.outcome, fold, cv_score)

    if inside_transform():
        return of_chunk(coefs)
    chunks = np.pad(coefs, [(0, -len(coefs) % CHUNK), (0, 0)]).reshape(-1, CHUNK, coefs.shape[1])
    return np.concatenate([np.asarray(of_chunk(chunk)) for chunk in chunks])[: len(coefs)]


def of_fold(
    problem: SparseProblem,
    standardize: bool,
    alphas: AnyArray,
    cv_score: str,
    fold: Fold,
    status: AnyArray = 0,
    report: Report = lambda share: None,
) -> CrossValidation:
    """One fold's fits and scores. `status` is that of the input."""
    columns, offset, weights, risk, method, _ = problem.sample
    sample = Sample.of(columns, offset, weights * fold[0], risk, method)
    penalty = penalty_for(sample, problem.penalty.shape, problem.penalty.factor, standardize)
    training = problem._replace(sample=sample, penalty=penalty)
    fixed = held_fixed(training, status)
    found = on_host_unless_traced(solve_alphas(fixed, origin_of(fixed), stop_gradient(alphas), report))
    has_events = on_host_unless_traced((risk.event & (sample.weights > 0)).any())
    status = namespace(status, has_events).where((status == 0) & ~has_events, np.int32(Status.NO_EVENTS), status)
    coefs, ends = with_derivatives(found, training, alphas, status)[:2]
    scores = _scores(problem.sample, coefs, fold, cv_score)
    return nan_if_failed(status, CrossValidation(scores, coefs, ends == Status.CONVERGED, ends))


def on_cores(
    problem: SparseProblem,
    task: Callable[..., Any],
    folds: Fold,
    devices: list[str],
    workspace_mib: float,
    report: Report = lambda share: None,
) -> Any:
    """`task(problem, fold=, report=)` for each of the folds, side by side, with the results stacked."""

    def on_device(fold: Fold, device: str, report: Report) -> Any:
        columns = problem.sample.columns
        columns = columns if is_sparse(columns) else move_to(device, columns)
        sample = Sample(columns, *move_to(device, problem.sample[1:]))
        return task(problem._replace(sample=sample, n_paths=len(folds[0])), fold=fold, report=report)

    n_columns, n_rows = problem.sample.columns.shape
    together = int(workspace_mib * 2**20) // (24 * n_columns * (n_rows + 100))
    return stacked(map_on_cores(on_device, zip(*folds, strict=True), devices, together, report))
