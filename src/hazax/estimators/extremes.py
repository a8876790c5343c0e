"""Find values that are so far from the rest of their column that they alone decide its coefficient."""

import warnings
from typing import Any

import numpy as np

from hazax._core.arrays import is_sparse, is_spread
from hazax._core.roles import AnyArray
from hazax.data.cohort import Cohort
from hazax.interop.exchange import Location, rows_to_host

_FAR = 1e4  # times the range of the rest
_SAMPLE, _MOST_ROWS = 33, 0.1


def _lone_row(column: np.ndarray) -> int | None:
    """The first row of the largest or smallest value, if the others are many, vary, and are all far from it."""
    for extreme in (column.max(), column.min()):
        rest = column[column != extreme]
        spread = float(rest.max()) - float(rest.min()) if len(rest) >= (1 - _MOST_ROWS) * len(column) else 0
        if 0 < _FAR * spread < abs(float(extreme) - float(rest[0])):
            return int(np.argmax(column == extreme))
    return None


def _sample_of(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    X: Any = cohort.X
    if isinstance(X, list):
        return np.transpose([column[rows] for column in X])
    if isinstance(X, np.ndarray):
        return X[rows]
    if Location.of(cohort.source).platform == "gpu":
        return rows_to_host(cohort.source, cohort.given_rows[rows])
    return np.asarray(X.take(rows, axis=0))


def warn_of_extremes(cohort: Cohort, reach: AnyArray) -> list[str]:
    """Such as a code for a missing value. `reach` is about each column's largest centred size. Returns their names."""
    X: Any = cohort.X
    names, found = cohort.names, []
    if is_sparse(X) or is_spread(X) or len(reach) != len(names) or not names:
        return []
    # The middle of a few rows shows that nearly every column is ordinary.
    sample = np.sort(_sample_of(cohort, np.linspace(0, cohort.n_rows - 1, _SAMPLE).astype(int)), axis=0)
    middle = sample[-_SAMPLE // 4].astype(float) - sample[_SAMPLE // 4]
    for j in np.flatnonzero(np.asarray(reach) > _FAR / 2 * np.where(middle > 0, middle, 1)):
        column = np.asarray(X[j] if isinstance(X, list) else X[:, j])
        if (row := _lone_row(column)) is not None:
            found.append(names[j])
            warnings.warn(
                f"Column {names[j]!r} has the extreme value {column[row]:.10g} in row {cohort.given_rows[row]}, which "
                "outweighs all the other rows. If it is a code for a missing value, replace it with NaN. If it is "
                "real, transform the column.",
                stacklevel=5,
            )
    return found
