"""What a fold credits to a linear predictor."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from hazax.compiling import kernel
from hazax.cox.ties import TieMethod
from hazax.risk.index import RiskSets

CV_SCORES = ("held_out", "difference")

Fold = tuple[Array, Array]
"""The masks (train, test)."""


def fold_score(eta: Array, weights: Array, risk: RiskSets, method: TieMethod, fold: Fold, cv_score: str) -> Array:
    def among(rows: Array) -> Array:
        return method.likelihood(risk, weights * rows).value(jnp.where(rows, eta, 0))

    train, test = fold
    return among(test) if cv_score == "held_out" else among(train | test) - among(train)


@partial(kernel, static=("cv_score",), hot=True)
def fold_scores(
    etas: Array, offset: Array, weights: Array, risk: RiskSets, method: TieMethod, fold: Fold, cv_score: str
) -> Array:
    return lax.map(lambda eta: fold_score(eta + offset, weights, risk, method, fold, cv_score), etas)
