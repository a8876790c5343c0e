"""What every estimator shares: one fitted result, published whole or not at all."""

import copy
from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError


class Estimator(BaseEstimator):
    """`fit` clears `_fitted` first and sets it last, so a fit that fails leaves the estimator unfitted."""

    _fitted: Any = None

    @property
    def _result(self) -> Any:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class Fitted:
    """A fitted attribute `name_`, read from the result or from its named part; `None` if that part was not computed.

    Results are kept as NumPy float64, which pickles exactly, and are handed out as copies in the type of the fit's X.
    """

    def __init__(self, part: str | None = None):
        self._part = part

    def __set_name__(self, owner: type, name: str) -> None:
        self._field = name.removesuffix("_")

    def __get__(self, estimator: Estimator | None, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        result = estimator._result
        source = result if self._part is None else getattr(result, self._part)
        value = None if source is None else copy.copy(getattr(source, self._field))
        if not isinstance(value, np.ndarray) or value.dtype == object:
            return value
        with jax.enable_x64(True):
            return result.home.receive(value)

    def __set__(self, estimator: Estimator, value: Any) -> None:
        raise AttributeError(f"{self._field}_ is a result of fit and cannot be set.")
