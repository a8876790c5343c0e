"""A parametric model's prediction, averaged over some subjects, with its slopes in the parameters."""

from typing import Any

import jax
import numpy as np

from hazax._core.arrays import padded
from hazax._core.compiling import row_kernel
from hazax._core.roles import AnyArray, Static
from hazax.models.base import Model
from hazax.models.estimation.objective import Likelihood
from hazax.models.estimation.parameters import Layout
from hazax.risk.sizes import row_capacity


@row_kernel
def _average(
    layout: Static[Layout],
    template: Model,
    parameters: tuple[AnyArray, AnyArray],
    subjects: tuple[AnyArray, AnyArray | None],
    method: Static[str],
    arguments: tuple[AnyArray, ...],
    payoff: AnyArray,
) -> Any:
    shares, strata = subjects

    def average(etas: AnyArray, others: AnyArray) -> tuple[AnyArray, AnyArray]:
        def predicted(etas: AnyArray, stratum: AnyArray | None) -> AnyArray:
            values = getattr(layout.of_predictors(template, others, stratum), method)(*arguments, etas)
            return (values.reshape(len(etas), -1) * payoff).sum(axis=1)

        predictions = predicted(etas.T, None) if strata is None else jax.vmap(predicted)(etas.T[:, None], strata)[:, 0]
        return (shares * predictions).sum(), predictions

    return jax.value_and_grad(average, (0, 1), has_aux=True)(*parameters)


def average_prediction(
    likelihood: Likelihood,
    vector: np.ndarray,
    subjects: tuple[np.ndarray, np.ndarray | None, np.ndarray | None],
    shares: np.ndarray,
    question: tuple[str, tuple[np.ndarray, ...], np.ndarray],
) -> tuple[float, np.ndarray, np.ndarray]:
    """The average, each subject's prediction, and the average's slopes in `vector`.

    `subjects` are centred (columns, rows), an offset and strata. `question` is a method of the model, its arguments
    before X, and what to multiply the entries of a row's result by.
    """
    (columns, offset, strata), count = subjects, len(shares)
    etas, others = likelihood.layout.split(vector, columns, offset)
    layout, template = likelihood.of_predictors()
    size = 1 if count == 1 else row_capacity(count)
    filled = np.resize(np.arange(count), size)  # padding repeats rows, which cannot overflow
    padding = padded(shares, len(filled)), None if strata is None else strata[filled]
    (value, predictions), (by_eta, by_other) = _average(
        layout, template.specialised(), (etas[:, filled], others), padding, *question
    )
    return value, predictions[:count], np.concatenate([(by_eta[:, :count] @ columns.T).ravel(), by_other])
