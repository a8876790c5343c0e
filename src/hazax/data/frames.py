"""Data frames of any library, a column at a time."""

import difflib
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_polars_dataframe, is_polars_series


def is_frame(values: Any) -> bool:
    return isinstance(values, pd.DataFrame) or is_polars_dataframe(values)


def as_frame(name: str, values: Any) -> Any:
    if isinstance(values, Mapping):
        return pd.DataFrame([values] if values and all(map(np.isscalar, values.values())) else values)
    if not is_frame(values):
        raise TypeError(
            f"{name} must be a pandas or polars DataFrame with the model's columns, not a {type(values).__name__}. "
            "Build one with pd.DataFrame(...), or call .collect() on a lazy frame."
        )
    return values


def _from_polars(values: nw.Series) -> Any:
    if values.dtype.is_integer() and values.null_count():  # floats would merge large labels
        return pd.arrays.IntegerArray(values.fill_null(0).to_numpy(), values.is_null().to_numpy())
    if isinstance(values.dtype, nw.Enum):
        return pd.Categorical(values.to_numpy(), values.dtype.categories)
    return values.to_numpy()


def as_series(values: Any) -> pd.Series:
    """One column as pandas, indexed by position. It does not need pyarrow."""
    if isinstance(values, pd.Series):
        is_by_position = isinstance(values.index, pd.RangeIndex) and (values.index.start, values.index.step) == (0, 1)
        return values if is_by_position else values.reset_index(drop=True)
    if is_polars_series(values):
        values = _from_polars(nw.from_native(values, series_only=True))
    if isinstance(values, np.ndarray) and values.dtype == np.float16:  # pandas cannot hash these
        values = values.astype(np.float32)
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":  # nor hold these
        values = values.astype(object)
    return pd.Series(values, copy=False)


def has_columns(frame: Any, names: str | list[str] | None) -> bool:
    wanted = [names] if isinstance(names, str) else names
    return frame is not None and wanted is not None and set(wanted) <= set(frame.columns)


def column(frame: Any, name: Any) -> pd.Series:
    if name not in (frame if is_polars_dataframe(frame) else frame.columns):
        names = list(frame.columns)
        close = difflib.get_close_matches(str(name), map(str, names), n=1)
        hint = f"Did you mean {close[0]!a}?" if close else f"Its columns are {names[:12]}{'...' * (len(names) > 12)}."
        if len(names) == 1:
            hint += " If it was read from a file, check the separator and the header row."
        raise ValueError(f"The data has no column {name!r}. {hint}")
    if is_frame(values := frame[name]):
        raise ValueError(f"The data has {values.shape[1]} columns called {name!r}. Rename or drop all but one.")
    return as_series(values).rename(name) if is_polars_dataframe(frame) else as_series(values)


def take_rows(frame: Any, rows: np.ndarray, columns: Mapping[str, Any]) -> Any:
    """These rows of a frame, with `columns` added or replaced, as a frame of the same library."""
    if not is_polars_dataframe(frame):
        return frame.iloc[rows].reset_index(drop=True).assign(**columns)

    def converted(name: str, values: pd.Series) -> nw.Series:
        if isinstance(values.dtype, np.dtype) and values.dtype != object:
            series = nw.new_series(name, values.to_numpy(), backend="polars")
            return series.fill_nan(None) if values.dtype.kind == "f" else series
        is_category = isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.inferred_type == "string"
        items = values.astype(object).where(values.notna(), None).tolist()
        return nw.new_series(name, items, nw.Enum(values.cat.categories) if is_category else None, backend="polars")

    added = [converted(name, pd.Series(values)) for name, values in columns.items()]
    return nw.from_native(frame[rows]).with_columns(added).to_native()
