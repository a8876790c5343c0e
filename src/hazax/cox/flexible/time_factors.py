"""The functions of time by which columns are multiplied."""

from typing import NamedTuple

import numpy as np


class TimeFactors(NamedTuple):
    values: np.ndarray
    """(functions, times). The first function is 1."""
    of_column: np.ndarray
    """Per column, the number of its function."""

    @property
    def varying(self) -> np.ndarray:
        """The columns whose function is not 1."""
        return np.flatnonzero(self.of_column)

    @property
    def by_column(self) -> np.ndarray:
        """(columns, times)."""
        return self.values[self.of_column]

    def slopes(self, coef: np.ndarray) -> np.ndarray:
        """(varying columns, times): their effects."""
        return coef[self.varying, None] * self.values[self.of_column[self.varying]]

    def fixed(self, coef: np.ndarray) -> np.ndarray:
        """`coef`, with 0 for the varying columns."""
        return np.where(self.of_column, 0, coef)


def patterns_of(columns: np.ndarray, most: float = np.inf) -> np.ndarray | None:
    """Of (columns, rows), a number from 0 for each distinct row; `None` if there are more than `most`."""
    codes = np.zeros(columns.shape[1], np.int64)
    for column in columns:
        values, own = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + own, return_inverse=True)[1] if codes.any() else own
        if codes.max(initial=0) >= most:
            return None
    return codes
