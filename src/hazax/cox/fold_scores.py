"""What a fold credits to a linear predictor."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hazax.arrays import AnyArray, namespace
from hazax.compiling import stepwise
from hazax.control import map_items
from hazax.cox.ties import TieMethod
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


@partial(stepwise, static=("cv_score",))
def fold_scores(
    etas: AnyArray, offset: AnyArray, weights: AnyArray, risk: RiskSets, method: TieMethod, fold: Fold, cv_score: str
) -> AnyArray:
    score = fold_scorer(weights, risk, method, fold, cv_score)
    return map_items(lambda eta: score(eta + offset), etas)
