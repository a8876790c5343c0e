"""Sort out an estimator's data arguments: their other names, `y`, and column names."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from hazax._core.checks import Checker, check_same_order
from hazax._core.roles import AnyArray, ArrayLike
from hazax._core.sharding import Shards
from hazax.data.columns import Column, as_column, event_numbers, number_or_vector, numbers
from hazax.data.frames import as_frame, column, is_frame
from hazax.interop.exchange import take_in

OUTCOME = ("time", "event", "start")
LABELS = ("strata", "subject_id", "cluster")
DATA_ARGUMENTS = {"y", "start", "entry", "sample_weight", "offset", "formula", "data", *LABELS}

type Covariates = ArrayLike | str | None
"""An array or a frame; or, beside `data`, column names or a formula."""
type PerRowLike = ArrayLike | str | None
"""A value for each row, or the name of a column of `data`."""
Parts = dict[str, list[Column]]
"""Each argument's columns."""


@dataclasses.dataclass(frozen=True)
class Arguments:
    X: Any
    formula: str | None
    data: Any
    per_row: dict[str, Any]
    """Those that were given: time, event, start, the labels, sample_weight, offset, and a model's own."""
    labels: tuple[str, ...] = (*LABELS, "from_state", "to_state", "group")
    """The arguments that are labels, not numbers."""
    takes_flexible_terms: bool = False
    """Whether the formula may have `tt` and `pspline`."""
    grouped: bool = False
    """Whether there are no covariates, and a formula's terms are the `group`."""
    shards: Shards | None = None
    """The devices to split the rows over. Without them, a sharded X is gathered."""

    @property
    def column_names(self) -> dict[str, Any]:
        return {role: value for role, value in self.per_row.items() if _names_in(role, value, self.data)}

    @property
    def roles_of_columns(self) -> dict[str, str]:
        """For each column that an argument names, that argument."""
        return {name: role for role, value in self.per_row.items() for name in _names_in(role, value, self.data)}


def check_names(given: Iterable[str], known: set[str]) -> None:
    for name in set(given) - known:
        raise TypeError(f"Unknown argument {name!r}. The data arguments are {sorted(known)}.")


def _split_outcome(y: Any) -> dict[str, Any]:
    """(time, event) or (start, stop, event) columns, or scikit-survival's structured array."""
    if isinstance(y, np.ndarray) and y.dtype.names:
        fields = [y[name] for name in y.dtype.names]
        parts = sorted(fields, key=lambda field: field.dtype == bool)
    elif is_frame(y):
        parts = [y[name] for name in y.columns]
    else:
        y = np.empty(0) if isinstance(y, tuple | str) else take_in(y)
        parts = [y[:, j] for j in range(y.shape[1])] if y.ndim == 2 else []
    if len(parts) not in (2, 3):
        raise ValueError(
            "event is missing. Pass time and event, or one y with the two columns (time, event), "
            "or scikit-survival's structured array."
        )
    roles = dict(zip(("start", "time", "event")[-len(parts) :], parts, strict=True))
    if str(roles["time"].dtype).lower().startswith("bool"):
        raise ValueError("y must have its columns in the order (time, event), but its time is boolean. Swap them.")
    return roles


def gather(
    X: Any, formula: Any = None, data: Any = None, y: Any = None, entry: Any = None, **per_row: Any
) -> Arguments:
    if isinstance(X, str) and "~" in X and formula is None:
        X, formula = None, X
        if data is None and is_frame(per_row.get("time")):
            data = per_row.pop("time")
    given = {role: value for role, value in per_row.items() if value is not None}
    if y is None and "time" in given and "event" not in given:
        y = given.pop("time")
    for source, extra in {"y": {} if y is None else _split_outcome(y), "entry": {"start": entry}}.items():
        for role, value in extra.items():
            if value is not None and given.setdefault(role, value) is not value:
                raise ValueError(f"Both {source} and {role} give the rows' {role} values. Pass only one of them.")

    if formula is not None and data is None and is_frame(X):  # as a pipeline passes it
        X, data = None, X
    data = None if data is None else as_frame("data", data)
    check_same_order({"data": data, "X": X, **given})
    if data is not None and isinstance(X, str | list) and all(isinstance(name, str) for name in X):
        names = [X] if isinstance(X, str) else X
        X = as_frame("X", {name: column(data, name) for name in names}) if names else np.empty((len(data), 0))
    return Arguments(X, formula, data, given)


def _names_in(role: str, value: Any, data: Any) -> list[str]:
    """The column names that an argument consists of, if it does."""
    if isinstance(value, str):
        return [value]
    if role in (*LABELS, "group") and isinstance(value, list) and data is not None and len(value) <= len(data.columns):
        return value if all(isinstance(name, str) and name in data.columns for name in value) else []
    return []


def parts_of(role: str, value: Any, data: Any, n_rows: int | None) -> list[Column]:
    """An argument's columns. Labels may have several, which are crossed."""
    if names := _names_in(role, value, data):
        if data is None:
            raise ValueError(f"{role}={value!r} is a column name, so pass the frame that has it as `data`.")
        return [as_column(role, column(data, name), n_rows) for name in names]
    if role in (*LABELS, "group") and is_frame(value):
        return [as_column(role, value[name], n_rows) for name in value.columns]
    return [as_column(role, value, n_rows)]


def as_numbers(role: str, parts: list[Column], checker: Checker) -> AnyArray:
    if role == "event":
        return event_numbers(parts[0], checker)
    values = [numbers(role, part, checker) for part in parts]
    # Times keep a type that says how exact they are.
    is_kept = role in OUTCOME and (values[0].dtype.kind in "iu" or values[0].dtype == np.float32)
    return functools.reduce(operator.add, (part if is_kept else part.astype(np.float64, copy=False) for part in values))


def per_row_numbers(name: str, values: PerRowLike, X: Any) -> AnyArray:
    """One number, or one for each row of X, or the name of its column that has them."""
    check_same_order({"X": X, name: values})
    if isinstance(values, str):
        (values,) = parts_of(name, values, X if is_frame(X) else None, np.shape(X)[0])
    return number_or_vector(name, values)
