"""Data frames of any library, a column at a time."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def is_polars(values: Any) -> bool:
    return type(values).__module__.startswith("polars.")


def is_frame(values: Any) -> bool:
    return isinstance(values, pd.DataFrame) or (is_polars(values) and type(values).__name__ == "DataFrame")


def as_frame(name: str, values: Any) -> Any:
    if isinstance(values, Mapping):
        return pd.DataFrame([values] if values and all(map(np.isscalar, values.values())) else values)
    if not is_frame(values):
        raise TypeError(
            f"{name} must be a pandas or polars DataFrame with the model's columns, not a {type(values).__name__}. "
            "Build one with pd.DataFrame(...), or call .collect() on a lazy frame."
        )
    return values


def as_series(values: Any) -> pd.Series:
    """One column as pandas, indexed by position. It does not need pyarrow."""
    if isinstance(values, pd.Series):
        is_by_position = isinstance(values.index, pd.RangeIndex) and (values.index.start, values.index.step) == (0, 1)
        return values if is_by_position else values.reset_index(drop=True)
    if is_polars(values) and values.dtype.is_integer() and values.has_nulls():  # floats would merge large labels
        values = pd.arrays.IntegerArray(values.fill_null(0).to_numpy(), values.is_null().to_numpy())
    elif is_polars(values):
        order = values.dtype.categories.to_list() if type(values.dtype).__name__ == "Enum" else None
        values = values.to_numpy() if order is None else pd.Categorical(values.to_numpy(), order)
    if isinstance(values, np.ndarray) and values.dtype == np.float16:  # pandas cannot hash these
        values = values.astype(np.float32)
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":  # nor hold these
        values = values.astype(object)
    return pd.Series(values, copy=False)


def has_columns(frame: Any, names: str | list[str] | None) -> bool:
    wanted = [names] if isinstance(names, str) else names
    return frame is not None and wanted is not None and set(wanted) <= set(frame.columns)


def column(frame: Any, name: Any) -> pd.Series:
    if name not in (frame if is_polars(frame) else frame.columns):
        names = list(frame.columns)
        close = difflib.get_close_matches(str(name), map(str, names), n=1)
        hint = f"Did you mean {close[0]!a}?" if close else f"Its columns are {names[:12]}{'...' * (len(names) > 12)}."
        if len(names) == 1:
            hint += " If it was read from a file, check the separator and the header row."
        raise ValueError(f"The data has no column {name!r}. {hint}")
    if is_frame(values := frame[name]):
        raise ValueError(f"The data has {values.shape[1]} columns called {name!r}. Rename or drop all but one.")
    return as_series(values).rename(name) if is_polars(frame) else as_series(values)


def take_rows(frame: Any, rows: np.ndarray, columns: Mapping[str, Any]) -> Any:
    """These rows of a frame, with `columns` added or replaced, as a frame of the same library."""
    if not is_polars(frame):
        return frame.iloc[rows].reset_index(drop=True).assign(**columns)
    import polars

    def converted(name: str, values: pd.Series) -> Any:
        if isinstance(values.dtype, np.dtype) and values.dtype != object:
            return polars.Series(name, values.to_numpy(), nan_to_null=True)
        is_category = isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.inferred_type == "string"
        items = values.astype(object).where(values.notna(), None).tolist()
        return polars.Series(name, items, polars.Enum(list(values.cat.categories)) if is_category else None)

    return frame[rows].with_columns(converted(name, pd.Series(values)) for name, values in columns.items())
