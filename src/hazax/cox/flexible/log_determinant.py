"""The slope of ½ log det of the information, which both Firth's penalty and REML need."""

import numpy as np

from hazax._core.compiling import row_kernel
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData
from hazax.cox.likelihood import PartialLikelihood, slopes_of_bend
from hazax.cox.ties import Likelihood


@row_kernel
def _of_exact_ties(eta: AnyArray, column: AnyArray, data: CoxData) -> AnyArray:
    return slopes_of_bend(data.likelihood().value, eta, column)


def log_determinant_slope(data: CoxData, model: Likelihood, coef: np.ndarray, half: np.ndarray) -> np.ndarray:
    """The gradient of ½ log det A, where A is the information plus any constant, and A⁻¹ = halfᵀ half.

    It is half that of the trace of A⁻¹J with A⁻¹ held fixed: a sum of the information along each whitened column.
    """
    eta, total = data.linear_predictor(coef), np.zeros(data.risk.n_rows)
    without_columns = data._replace(columns=None, centres=None, reach=None)
    for direction in half:
        column = direction @ data.columns
        if isinstance(model, PartialLikelihood):
            total += model.bend_slopes(eta, column)
        else:
            total += _of_exact_ties(eta, column, without_columns)
    return data.project(total) / 2
