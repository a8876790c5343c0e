"""What every estimator shares: one fitted result, published whole or not at all."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError


class Estimator(BaseEstimator):
    """`fit` clears `_fitted` first and sets it last, so a fit that fails leaves the estimator unfitted."""

    _fitted: Any = None

    def _keep(self, options: dict[str, Any]) -> None:
        """Store the constructor's `locals()` untouched, as scikit-learn requires."""
        for name in self._get_param_names():
            setattr(self, name, options[name])

    def _check_is_fitted(self) -> None:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    @property
    def _result(self) -> Any:
        self._check_is_fitted()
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

    def __init__(self, part: str | None = None, field: str = "", at: str | None = None, parameter: str | None = None):
        """`field` is its name there if that differs, and `at` names indices into it. Or it is a model's `parameter`."""
        self._part, self._field, self._at, self._parameter = part, field, at, parameter

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._field = name, self._field or name.removesuffix("_")

    def __get__(self, estimator: Estimator | None, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        result = estimator._result
        if self._parameter is not None:
            return result.setting.handed_out(result.layout.part(result.inference.coef, self._parameter))
        source = result if self._part is None else getattr(result, self._part)
        value = None if source is None else getattr(source, self._field)
        return result.setting.handed_out(value if self._at is None else np.asarray(value)[getattr(result, self._at)])

    def __set__(self, estimator: Estimator, value: Any) -> None:
        raise AttributeError(f"{self._name} is a result of fit and cannot be set.")
