"""Firth's penalised likelihood, ℓ + ½ log det J."""

from typing import Any

import numpy as np

from hazax._core.numerics.linalg import whitening
from hazax.cox.design import CoxData
from hazax.cox.flexible.log_determinant import log_determinant_slope
from hazax.cox.ties import Likelihood
from hazax.optimize.newton import Curvature, Problem
from hazax.optimize.remembering import remembering


def with_firths_penalty(plain: Problem, data: CoxData, model: Likelihood) -> Problem:
    """Its Hessian is still J. That is the usual covariance's inverse, and BFGS makes up the penalty's part."""

    @remembering
    def penalised(coef: np.ndarray) -> tuple[Curvature, Any]:
        at, means = plain.curvature(coef, None)
        half = whitening(at.hessian)
        slope = log_determinant_slope(data, model, coef, half)
        return at._replace(value=at.value + np.log(half.diagonal()).sum(), gradient=at.gradient - slope), means

    return plain._replace(
        value_and_gradient=lambda coef: penalised(coef)[0][:2], curvature=lambda coef, _: penalised(coef)
    )
