"""How an estimator holds what it has learnt: as one result, which `fit` publishes whole or not at all."""

import copy
import typing
from collections.abc import Callable
from typing import Any

import jax
from sklearn.exceptions import NotFittedError

from hazax._core.arrays import is_traced
from hazax._core.internals import inside_torch_transform, inside_transform
from hazax.interop.exchange import library_of


class _NotYetFitted:
    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def not_yet_fitted[R](kind: type[R]) -> R:
    """For the `_result` of an estimator's class. Reading it raises, until `fit` gives the estimator one of its own."""
    return typing.cast(R, _NotYetFitted())


def check_concrete(name: str, pure_function: str, arguments: Any, compiles: bool = True) -> None:
    """Refuse `arguments` that a transform tracks. Under `jit`, what `compiles` would trace concrete ones too."""
    is_jax = inside_transform() and is_traced(arguments, jax.numpy.add(0, 0) if compiles else None)
    is_torch = inside_torch_transform() and "torch" in map(library_of, jax.tree.leaves(arguments))
    if is_jax or is_torch:
        raise TypeError(
            f"{name} checks and labels concrete data, so it cannot run under jit, grad or vmap. Call it outside the "
            f"transform, or use {pure_function}."
        )


def is_fitted(estimator: Any) -> bool:
    return "_result" in vars(estimator)


def forget_fit(estimator: Any) -> None:
    """`fit` begins with this, so that one which fails leaves the estimator unfitted."""
    vars(estimator).pop("_result", None)


def with_result(estimator: Any, result: Any) -> Any:
    """A fitted copy of `estimator`."""
    fitted = copy.copy(estimator)
    fitted._result = result
    return fitted


class Fitted[R]:
    """A fitted attribute, which is read from a result of type R.

    Results are kept as NumPy float64, which pickles exactly, and are handed out as copies in the type of the fit's X.
    """

    def __init__(self, read: Callable[[R], Any]):
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        return self if estimator is None else estimator._result.setting.handed_out(self._read(estimator._result))

    def __set__(self, estimator: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} is a result of fit and cannot be set.")
