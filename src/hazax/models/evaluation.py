"""The programs that evaluate a model's curves and its likelihood."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax._core.compiling import SHORT, kernel, row_kernel
from hazax._core.roles import Static
from hazax.models.by_row import harmless_outside, over_rows
from hazax.models.data import Data

if TYPE_CHECKING:
    from hazax.models.base import Model


@kernel
def curves_on_grid(model: "Model", times: Array, X: Array, method: Static[str]) -> Array:
    def of_rows(model: "Model", X: Array) -> Array:
        grid = jnp.broadcast_to(times[:, None], (len(times), X.shape[0]))
        return jnp.swapaxes(getattr(model, method)(grid, X), 0, 1)

    return over_rows(of_rows, model, X)


def curves_by_pairs(model: "Model", times: np.ndarray, X: np.ndarray, method: str) -> np.ndarray:
    """`curves_on_grid` as one list of (row, time) pairs, repeated to a length that all small predictions share."""
    rows, steps = np.divmod(np.arange(SHORT) % (len(X) * len(times)), len(times))
    values = _at_pairs(model, times[steps], X[rows], method)[: len(X) * len(times)]
    return values.reshape(len(X), len(times), *values.shape[1:])


@row_kernel
def _at_pairs(model: "Model", times: Array, X: Array, method: Static[str]) -> Array:
    return getattr(model, method)(times[None], X)[0]


@kernel
def weighted_likelihood(model: "Model", data: Data) -> Array:
    values = over_rows(lambda model, rows: model.row_likelihood(rows), harmless_outside(data.weights > 0, model), data)
    return jnp.where(data.weights > 0, data.weights * values, 0)
