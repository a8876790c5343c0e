"""What a fold credits to a linear predictor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hazax._core.arrays import namespace, on_host
from hazax._core.compiling import stepwise
from hazax._core.control import map_items
from hazax._core.roles import AnyArray, Static
from hazax.cox.penalized import candidates
from hazax.cox.penalized.sparse_path import SparseProblem, origin_of, penalty_for, solve_alphas
from hazax.cox.penalized.working_set import CHUNK, Sample
from hazax.cox.ties import TieMethod
from hazax.errors import Status
from hazax.risk.index import RiskSets

CV_SCORES = ("held_out", "difference")

Fold = tuple[AnyArray, AnyArray]
"""The masks (train, test)."""


def fold_scorer(weights: AnyArray, risk: RiskSets, method: TieMethod, fold: Fold, cv_score: str) -> Callable[..., Any]:
    """A function from eta to its score."""

    def among(rows: AnyArray) -> Callable[..., Any]:
        model = method.likelihood(risk, weights * rows)
        return lambda eta: model.value(namespace(eta, rows).where(rows, eta, 0))

    train, test = fold
    if cv_score == "held_out":
        return among(test)
    whole, training = among(train | test), among(train)
    return lambda eta: whole(eta) - training(eta)


@stepwise
def fold_scores(
    etas: AnyArray,
    offset: AnyArray,
    weights: AnyArray,
    risk: RiskSets,
    method: TieMethod,
    fold: Fold,
    cv_score: Static[str],
) -> AnyArray:
    score = fold_scorer(weights, risk, method, fold, cv_score)
    return map_items(lambda eta: score(eta + offset), etas)


def sparse_fold_scores(
    problem: SparseProblem, standardize: bool, alphas: np.ndarray, cv_score: str, fold: Fold, report: Callable[..., Any]
) -> tuple[np.ndarray, np.ndarray]:
    """A fold's score at each alpha, and whether its fit converged. Its training rows are standardised on their own."""
    columns, offset, weights, risk, method, _ = problem.sample
    sample = Sample.of(columns, offset, weights * fold[0], risk, method)
    penalty = penalty_for(sample, problem.penalty.shape, problem.penalty.factor, standardize)
    training = problem._replace(sample=sample, penalty=penalty)
    found = on_host(solve_alphas(training, origin_of(training), alphas, report))
    chunks = np.pad(found.x, [(0, -len(alphas) % CHUNK), (0, 0)]).reshape(-1, CHUNK, columns.shape[0])
    etas = (candidates.predictors(chunk, columns) for chunk in chunks)
    scores = [np.asarray(fold_scores(eta, offset, weights, risk, method, fold, cv_score)) for eta in etas]
    return np.concatenate(scores)[: len(alphas)], found.status == Status.CONVERGED
