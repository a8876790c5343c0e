"""Predicted curves as callables, which is how scikit-survival's wrappers and users ask for them."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing as rows_of  # documented, in spite of its name

from hazax._core.arrays import is_sparse
from hazax._core.roles import AnyArray, ArrayLike
from hazax.interop.exchange import to_host

_BLOCK = 256  # rows that are predicted together, since a caller asks each curve in turn for the same times


class CurveFunction:
    """One row's curve. Call it with a time or with several. `x` and `y` are the model's own times, and its values."""

    def __init__(self, of_block: Callable[[tuple[float, ...]], np.ndarray], row: int, x: np.ndarray):
        self._of_block, self._row, self.x = of_block, row, x

    def __call__(self, times: ArrayLike) -> AnyArray:
        times = to_host(times)
        return self._of_block(tuple(times.ravel().tolist()))[self._row].reshape(times.shape).copy()[()]

    @property
    def y(self) -> np.ndarray:
        return self(self.x)

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, np.inf


class _Block:
    """The curves of a few rows, which remembers the last times that it was asked for."""

    def __init__(self, predict: Callable[..., Any], X: Any):
        self._predict, self._X = predict, X
        self._latest: tuple[Any, Any] = None, None

    def __call__(self, times: tuple[float, ...]) -> np.ndarray:
        if (latest := self._latest)[0] != times:
            latest = self._latest = times, to_host(self._predict(self._X, np.array(times))[0])
        return latest[1]


def _functions(predict: Callable[..., Any], X: Any, return_array: bool) -> AnyArray:
    """`predict` is a method of a copy of the model, which a later fit then leaves as it is."""
    if return_array:
        return predict(X)[0]
    X = X if hasattr(X, "columns") or is_sparse(X) else to_host(X)
    predict(X, [0.0])  # bad rows are refused now, and by their own numbers
    x, n_rows = to_host(predict(rows_of(X, [0]))[1]), X.shape[0]
    blocks = [
        _Block(predict, rows_of(X, np.arange(row, min(row + _BLOCK, n_rows)))) for row in range(0, n_rows, _BLOCK)
    ]
    return np.array([CurveFunction(blocks[row // _BLOCK], row % _BLOCK, x) for row in range(n_rows)])


def predict_survival_function(self: Any, X: ArrayLike, return_array: bool = False) -> AnyArray:
    """Predict survival as scikit-survival does, with a callable for each row. `predict_survival` is quicker.

    Args:
        X: (m, p) rows with the columns of the fit; a frame, if strata or an offset must be read from it.
        return_array: whether to give the (m, T) probabilities at `unique_times_` instead.

    Returns:
        (m,) functions of time. Each has the model's own times as `x`, and its values there as `y`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> curves = hazax.CoxPH().fit(X, time, event).predict_survival_function([[0], [1]])
        >>> print(curves[1]([2, 4]).round(3))
        [0.666 0.517]
    """
    return _functions(copy.copy(self).predict_survival, X, return_array)


def predict_cumulative_hazard_function(self: Any, X: ArrayLike, return_array: bool = False) -> AnyArray:
    """Predict the cumulative hazard as scikit-survival does, with a callable for each row.

    Args:
        X, return_array: as for `predict_survival_function`.

    Returns:
        (m,) functions of time.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> curves = hazax.CoxPH().fit(X, time, event).predict_cumulative_hazard_function([[0]])
        >>> print(curves[0](2).round(3))
        0.214
    """
    return _functions(copy.copy(self).predict_cumulative_hazard, X, return_array)
