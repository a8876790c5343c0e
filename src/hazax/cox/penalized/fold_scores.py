"""What a fold credits to a linear predictor."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hazax._core.arrays import namespace
from hazax._core.compiling import stepwise
from hazax._core.control import map_items
from hazax._core.roles import AnyArray, Static
from hazax.cox.ties import TieMethod
from hazax.risk.index import RiskSets

CV_SCORES = ("held_out", "difference")

Fold = tuple[AnyArray, AnyArray]
"""The masks (train, test)."""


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
