"""Padded array sizes, so that similar data share one compiled program."""

import math

from hazax._core.arrays import is_traced
from hazax._core.roles import AnyArray

# Row counts cluster at round numbers, so each step lies a little above one.
_STEPS = (11, 16, 22, 32, 44, 64, 86, 110)
_FEWEST_ROWS = 320
_SHARES = (1 / 32768, 1 / 4096, 1 / 512, 1 / 64, 1 / 8, 1 / 4, 1 / 2, 2 / 3, 1)
_FEWEST_ITEMS = 1100  # below this, padding costs next to nothing


def row_capacity(n_rows: int) -> int:
    """The padded number of rows, at most 46% more than `n_rows` beyond the smallest size."""
    n_rows = max(n_rows, _FEWEST_ROWS)
    unit = 10 ** (len(str(n_rows)) - 2)
    return next(step * unit for step in _STEPS if step * unit >= n_rows)


def snug_row_capacity(n_rows: int) -> int:
    """At most 6% more, for work that takes about as long to run as to compile."""
    step = 1 << max(n_rows.bit_length() - 5, 0)
    return (n_rows // step + 1) * step if n_rows > _FEWEST_ITEMS else row_capacity(n_rows)


def capacity(count: AnyArray, bound: int) -> int:
    """Room for `count` items, which cannot exceed `bound`. Shares of the bound change size only together with it."""
    if is_traced(count):
        return bound
    needed = max(int(count), min(bound, _FEWEST_ITEMS))
    return next(size for size in (min(math.ceil(share * bound / 4) * 4, bound) for share in _SHARES) if size >= needed)
