"""Read one column as numbers or as labels, refusing what is ambiguous."""

import unicodedata
from typing import Any

import jax
import numpy as np
import pandas as pd
from narwhals.dependencies import is_polars_series

from hazax._core.arrays import is_spread, is_traced, namespace
from hazax._core.checks import EVENT_REMEDY, Checker, check_shape
from hazax._core.compiling import kernel
from hazax._core.roles import AnyArray
from hazax.data.frames import as_series, is_frame
from hazax.errors import Status
from hazax.interop.exchange import take_in

Column = Any
"""A pandas Series indexed by position, or a NumPy or JAX vector of numbers."""

_NUMBER = r"\s*[-+−]?[$€£]?\s*(?:\d[\d.,'’\s]*|[.,]\d+)(?:[eE][-+]?\d+)?\s*[%$€£]?\s*"
_MOST_DOSE_LEVELS = 20
_MISSING_MARKS = ["", "?", "#n/a", "n/a", "na", "nan", "null", "<na>"]
_NUMERIC_KINDS = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float")
_DURATION_REMEDY = "Divide by a unit, as in `duration / np.timedelta64(1, 'D')`."
_DATE_REMEDY = "Subtract an origin and divide by a unit, as in `(date - origin) / np.timedelta64(1, 'D')`."


def as_column(name: str, values: Any, n_rows: int | None = None) -> Column:
    if is_frame(values) and values.shape[1] == 1:
        values = values[values.columns[0]]
    if isinstance(values, list | tuple) and not isinstance(next(iter(values), None), list | np.ndarray):
        values = pd.Series(values)  # NumPy would turn a NaN among strings into the label "nan"
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray) or is_polars_series(values):
        return check_shape(name, as_series(values), n_rows)
    array = check_shape(name, take_in(values), n_rows)
    return as_series(array) if array.dtype.kind in "OUSmM" else array


def is_missing(values: Column) -> AnyArray:
    return pd.isna(values.array) if isinstance(values, pd.Series) else values != values


def rows_of(values: Any, rows: np.ndarray | None) -> Any:
    """These rows of a column, a matrix or a list of columns; all of them if `rows` is `None` or they are sharded."""
    if rows is None or is_spread(values):
        return values
    if isinstance(values, list):
        return [rows_of(part, rows) for part in values]
    return values.iloc[rows].reset_index(drop=True) if isinstance(values, pd.Series) else values[rows]


def kind_of(values: Column) -> str:
    """ "number", "category", "duration", "date" or "text"."""
    if not isinstance(values, pd.Series):
        return "number" if values.dtype.kind != "c" else "text"
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    kind = values.dtype.kind
    inferred = pd.api.types.infer_dtype(values, skipna=True) if kind == "O" else ""
    if kind in "biuf" or inferred in _NUMERIC_KINDS:
        return "number"
    if kind == "m" or inferred.startswith("timedelta"):
        return "duration"
    return "date" if kind == "M" or inferred.startswith(("date", "period")) else "text"


def check_has_unit(name: str, values: Column) -> None:
    kind = kind_of(values)
    if kind in ("duration", "date"):
        raise TypeError(
            f"{name} holds {kind}s, which need a unit. {_DATE_REMEDY if kind == 'date' else _DURATION_REMEDY}"
        )


def numbers(name: str, values: Column, checker: Checker, remedy: str = "Convert it with pd.to_numeric.") -> AnyArray:
    """The column as an array, with NaN where a value is missing. Integers stay integers."""
    check_has_unit(checker.names.get(name, name), values)
    if kind_of(values) != "number":
        text = as_series(np.asarray(values))
        # Point at a value that no conversion would rescue, if there is one.
        ok = (text.isna() | pd.to_numeric(text.astype(str), errors="coerce").notna()).to_numpy()
        rule = "must hold numbers, not " + ("categories" if kind_of(values) == "category" else "text")
        shown = np.array(["missing"] * len(text), object) if text.isna().all() else text.map(repr).to_numpy()
        checker.require(ok & ~ok.all(), shown, name, rule, remedy, Status.BAD_COVARIATES)
    if not isinstance(values, pd.Series):
        return values
    if isinstance(values.dtype, np.dtype) and values.dtype != object:
        return values.to_numpy()
    whole = values.dtype.kind in "iu" or pd.api.types.infer_dtype(values) == "integer"
    return values.to_numpy(np.int64) if whole and not values.hasnans else values.to_numpy(np.float64, na_value=np.nan)


def number_or_vector(name: str, values: Any) -> AnyArray:
    """A number, or a copy of a vector of them."""
    if isinstance(values, list | tuple) or np.ndim(values):
        return numbers(name, as_column(name, values), Checker()).copy()
    return numbers(name, as_column(name, values.reshape(1) if hasattr(values, "reshape") else [values]), Checker())[0]


def event_numbers(values: Column, checker: Checker) -> AnyArray:
    if kind_of(values) == "category" and kind_of(pd.Series(values.cat.categories)) == "number":
        values = as_series(np.asarray(values))
    causes = "For competing risks, number the causes, as in `status.map({'alive': 0, 'relapse': 1, 'dead': 2})`."
    return numbers("event", values, checker, f"It must be 0 or 1, or boolean. {EVENT_REMEDY} {causes}")


def tidy_label(label: Any) -> Any:
    """Outer spaces and the Unicode form of a letter cannot be seen, so they tell no labels apart."""
    return unicodedata.normalize("NFC", label).strip() if isinstance(label, str) else label


def tidied(values: Column) -> Column:
    """With each label as `tidy_label` gives it. A categorical keeps its order."""
    kind = kind_of(values)
    if kind not in ("text", "category") or not isinstance(values, pd.Series):
        return values
    labels = (values.cat.categories if kind == "category" else values.dropna().unique()).tolist()
    if (tidy := list(map(tidy_label, labels))) == labels:
        return values
    merged = values.astype(object).map(dict(zip(labels, tidy, strict=True)))
    if kind == "category":
        return merged.astype(pd.CategoricalDtype(list(dict.fromkeys(tidy)), values.cat.ordered))
    return merged


def _spellings(values: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The distinct labels, and each one's plainest form."""
    distinct = [str(label) for label in dict.fromkeys(map(tidy_label, values.dropna().unique().tolist()))]
    plain = [" ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".\0") for label in distinct]
    return pd.Series(distinct, dtype=object), pd.Series(plain, dtype=object)


def check_spelling(name: str, values: Column, marks_are_labels: bool = False) -> None:
    """Refuse text that is spelled two ways, or that stands for a missing value. A categorical is taken at its word."""
    if kind_of(values) != "text":
        return
    distinct, plain = _spellings(values)
    keep = " If they are right as they are, make the column categorical."
    if not marks_are_labels and (marks := plain.isin(_MISSING_MARKS)).any():
        raise ValueError(
            f"Column {name!r} has the label {distinct[marks].iloc[0]!r}, which seems to mark a missing value. "
            f"Replace such labels with a real missing value.{keep}"
        )
    if plain.duplicated().any():
        twins = distinct[plain == plain[plain.duplicated()].iloc[0]]
        raise ValueError(
            f"Column {name!r} has labels that differ only in case, inner spaces or the like: {twins.iloc[0]!a} and "
            f"{twins.iloc[1]!a}. Clean them, for example with .str.normalize('NFKC').str.strip(' .').str.lower().{keep}"
        )


def check_is_labels(name: str, values: pd.Series) -> None:
    """Refuse text that would silently become the wrong dummies: numbers read as text, or labels spelled two ways."""
    distinct, plain = _spellings(values)
    marks, numeric = plain.isin(_MISSING_MARKS), distinct.str.fullmatch(_NUMBER)
    if len(distinct) > _MOST_DOSE_LEVELS:  # "5 mg" and "10 mg" are labels, but not when there are dozens
        numeric |= distinct.str.fullmatch(_NUMBER + r"[^\W\d][^\d]{0,8}")
    # "<0.5" among numbers is a number at its detection limit, but among ranges it is a label.
    bounded = distinct.str.fullmatch(r"\s*[<>≤≥]=?" + _NUMBER)
    if numeric.any() and 2 * (numeric | bounded).sum() >= (~marks).sum():
        awkward = distinct[pd.to_numeric(distinct, errors="coerce").isna()]
        raise ValueError(
            f"Column {name!r} is text but seems to hold numbers, such as {[*awkward, *distinct][0]!r}. Convert it to "
            f"numbers, telling the reader its decimal mark and missing-value marks. "
            f"If these really are labels, write C({name if str(name).isidentifier() else f'`{name}`'}) in the formula."
        )
    check_spelling(name, distinct)


def check_complete(name: str, values: Column, checker: Checker) -> None:
    remedy = "Drop such rows, or fill in their values."
    checker.require(~is_missing(values), values, name, "must not be missing", remedy, Status.BAD_STRATA)


def _as_index(part: Column) -> pd.Index:
    return pd.Index(part if isinstance(part, pd.Series) else as_series(np.asarray(part)))


@kernel
def _numbered_on_device(labels: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The codes, the distinct labels followed by padding, and how many those are."""
    levels, codes = jax.numpy.unique(labels, return_inverse=True, size=len(labels))
    return codes.astype(np.int32), levels, codes.max(initial=-1) + 1


def label_codes(name: str, parts: list[Column], checker: Checker) -> tuple[AnyArray, pd.Index]:
    """The codes and the distinct labels, or their combinations, in sorted order or in a categorical's own."""
    for part in parts:
        check_complete(name, part, checker)
    if len(parts) == 1 and isinstance(parts[0], jax.Array):
        codes, levels, count = _numbered_on_device(parts[0])
        return codes, pd.Index(np.asarray(jax.lax.slice_in_dim(levels, 0, int(count))))
    # Each part is sorted alone, since tuples would lose a categorical's order.
    all_codes, all_levels = zip(*(_as_index(tidied(part)).factorize(sort=True) for part in parts), strict=True)
    if len(parts) == 1:
        return all_codes[0].astype(np.int32), all_levels[0]
    codes = all_codes[0]
    for own_codes, own_levels in zip(all_codes[1:], all_levels[1:], strict=True):
        _, firsts, codes = np.unique(codes * len(own_levels) + own_codes, return_index=True, return_inverse=True)
    by_part = [pd.Index(levels.tolist())[own[firsts]] for own, levels in zip(all_codes, all_levels, strict=True)]
    return codes.astype(np.int32), pd.MultiIndex.from_arrays(by_part)


def known_codes(
    name: str, parts: list[Column], levels: pd.Index, checker: Checker, among: str = "of the model"
) -> AnyArray:
    """Each row's position among the labels that a model was fitted with."""
    if len(parts) != levels.nlevels:
        raise ValueError(f"{name} must have {levels.nlevels} columns, as it had in fit, not {len(parts)}.")
    if not len(parts[0]):
        return np.zeros(0, np.int32)
    codes, distinct = label_codes(name, parts, checker)
    known = levels.get_indexer(distinct)
    if (known < 0).any():
        codes, shown = np.asarray(codes), np.array([repr(label) for label in distinct.tolist()], object)
        remedy = f"Correct or drop unseen levels. Known: {levels[:10].tolist()}{'...' * (len(levels) > 10)}."
        checker.require(
            known[codes] >= 0, shown[codes], name, f"must be among the levels {among}", remedy, Status.BAD_STRATA
        )
    return namespace(codes).asarray(known, np.int32)[codes]


def codes_of_rows(name: str, labels: Any, weights: Any) -> AnyArray:
    """Number one argument's labels. Rows of weight 0 may have none; so may any row, if the weights are traced."""
    check_spelling(name, labels := as_column(name, labels))
    if weights is None or not (is_blank := np.asarray(is_missing(labels))).any():
        return label_codes(name, [labels], Checker())[0]
    if is_traced(weights):  # a code that is no whole number is bad input, unless its row is padding
        rows, codes = np.flatnonzero(~is_blank), np.full(len(labels), np.nan)
    else:
        rows, codes = np.flatnonzero(np.asarray(as_column("weights", weights, len(labels))) != 0), np.zeros(len(labels))
    codes[rows] = label_codes(name, [rows_of(labels, rows)], Checker(rows=rows))[0]
    return codes
