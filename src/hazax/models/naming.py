"""Match a frame's columns to a model's coefficients by name, where the model has names."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hazax.interop.adapter import adapted
from hazax.models.data import Data

Names = tuple[str, ...]


def _names_in(model: Any) -> Iterator[Names]:
    if getattr(model, "feature_names", None) is not None:
        yield model.feature_names
    for part in model.parts() if hasattr(model, "feature_names") and not isinstance(model, type) else ():
        yield from _names_in(part)


def names_of(*models: Any) -> Names | None:
    """The columns that these models and their parts read, which share one X."""
    found = list(dict.fromkeys(names for model in models for names in _names_in(model) if names))
    if len(found) > 1:
        raise ValueError(
            f"The models share one X, but one has the columns {list(found[0])} and another {list(found[1])}. Fit them "
            "to the same columns, in the same order."
        )
    return found[0] if found else None


def _positions(names: Names, available: Any) -> list[int]:
    available = list(map(str, available))
    for name in (name for name in names if available.count(name) != 1):
        raise ValueError(
            f"X has {available.count(name)} columns called {name!r}, but the model needs one each of {list(names)}. "
            "Pass those, or an array in that order. A fitted estimator's own methods apply its formula."
        )
    return [available.index(name) for name in names]


def in_order(X: Any, names: Names | None) -> Any:
    """A frame, or a `Data`, with the named columns in their order. An array is taken by position."""
    if names is None:
        return X
    if not isinstance(X, Data):
        return X[[X.columns[j] for j in _positions(names, X.columns)]] if hasattr(X, "columns") else X
    if hasattr(X.X, "columns"):
        return dataclasses.replace(X, X=in_order(X.X, names), names=None)
    if X.names is None or X.names == names:
        return X
    return dataclasses.replace(X, X=X.X[:, np.array(_positions(names, X.names))], names=names)


def by_name(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`adapted`, for a function whose first argument is a model, and that has an `X` or a `data`."""
    pure, signature = adapted(function, **options), inspect.signature(function)
    first, key = next(iter(signature.parameters)), "X" if "X" in signature.parameters else "data"

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        model: Any = args[0] if args else kwargs.get(first)
        if names_of(model) is None:
            return pure(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        return pure(**given | {key: in_order(given.get(key), model.columns_read(key == "data"))})

    return call
