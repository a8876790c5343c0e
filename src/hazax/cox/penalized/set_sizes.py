"""How many columns a working set has, and whether its solver is compiled.

On the host a set can have any size, and starts small. But each pivot is a step in Python there, so a large set is
compiled, in one of a few sizes. Each size takes seconds to compile, so the first is chosen for the end of the path.
"""

from typing import NamedTuple

import numpy as np

from hazax._core.memory import check_fits
from hazax.optimize.penalties import Shape

_HOST_WORK = 6400  # columns times solves; with more, a program is over twice as quick as Python
_FEWEST_COMPILED, _MOST_ON_HOST = 40, 300
_ROWS_PER_HOST_COLUMN = 100  # beside this many rows, a column's steps in Python cost little
_SPARE_COLUMNS = 16
_FEWEST_IF_CONCAVE = 192
_SMALLEST_COMPILED, _LARGE = 256, 640


class SetSize(NamedTuple):
    n_columns: int
    is_compiled: bool


def expected_active(thresholds: np.ndarray, n_events: float) -> float:
    """How many columns of pure noise would enter, given their thresholds in units of the noise in their gradients."""
    entering = 2 / (1 + np.exp(np.minimum(1.7 * thresholds, 50)))  # about the two tails of a normal distribution
    return float(max(min(entering.sum(), n_events), np.count_nonzero(thresholds == 0)))


def fewest_needed(shape: Shape, n_columns: int) -> int:
    """Ridge needs every column. Which minimum a concave penalty finds depends on the set, so it takes all, or many."""
    if shape.l1_ratio == 0 or (shape.concavity > 0 and n_columns <= _LARGE):
        return n_columns
    return _FEWEST_IF_CONCAVE if shape.concavity > 0 else 0


class Sizing(NamedTuple):
    """What is known before a path starts."""

    n_columns: int
    n_rows: int
    fewest: int
    expected: float
    """The `expected_active` at the weakest penalty."""
    n_solves: int
    """How many strengths would share a program, over all the paths of the job."""
    is_host: bool

    def size_for(self, n_needed: int) -> SetSize:
        """With room for the columns that are about to enter."""
        n_needed = max(n_needed, self.fewest)
        size = min(n_needed + n_needed // 4 + 2 * _SPARE_COLUMNS, self.n_columns)
        affordable = np.clip(_HOST_WORK // self.n_solves, _FEWEST_COMPILED, _MOST_ON_HOST)
        most = max(int(affordable), self.n_rows // _ROWS_PER_HOST_COLUMN)
        is_compiled = not self.is_host or max(n_needed, self.expected) > most
        if is_compiled:
            size = self._rounded_up(max(1.25 * n_needed + _SPARE_COLUMNS, self.expected))
        subject = f"A working set of {size:,} columns of {self.n_rows:,} rows needs"
        remedy = "Use larger penalties (alpha_min_ratio), or a larger l1_ratio."
        check_fits(8 * size * (3 * self.n_rows + 6 * size), subject, remedy)
        return SetSize(size, is_compiled)

    def _rounded_up(self, wanted: float) -> int:
        size = _SMALLEST_COMPILED
        while size < wanted:
            size = round(size * (2.5 if size < _LARGE else 1.5))
        return self.n_columns if size + min(size, 200) >= self.n_columns else size
