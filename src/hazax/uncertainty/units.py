"""Which independent unit each row belongs to, and whether two estimates have the same units."""

import zlib
from typing import NamedTuple

import numpy as np

from hazax._core.arrays import is_traced, namespace
from hazax._core.roles import AnyArray
from hazax.risk.sums import segment_sum

LEFT_OUT = -1
"""In place of a unit's group: it has no row that counts."""
IN_SEVERAL = -2
"""In place of a unit's group: its rows are in more than one."""


class RowUnits(NamedTuple):
    """The unit of each row. Where `codes` is `None`, the rows are the units."""

    codes: AnyArray | None
    size: int

    def influence(self, weights: AnyArray, slopes: AnyArray) -> AnyArray:
        """Per unit, the sum of weight times slope. A row of weight 0 has none, whatever its slope."""
        xp = namespace(weights, slopes)
        return self.totals(weights * xp.where(weights != 0, slopes, 0))

    def totals(self, by_row: AnyArray) -> AnyArray:
        return by_row if self.codes is None else segment_sum(by_row, self.codes, self.size)

    def groups(self, weights: AnyArray, group: np.ndarray | None = None) -> AnyArray:
        """Per unit, the `group` of its rows, `LEFT_OUT` or `IN_SEVERAL`."""
        if group is None:
            is_counted = self.influence(weights, 1) > 0
            return namespace(is_counted).where(is_counted, 0, LEFT_OUT).astype(np.int32)
        codes = np.arange(len(group)) if self.codes is None else self.codes
        groups = np.full(self.size, LEFT_OUT, np.int32)
        groups[codes] = group
        groups[codes[groups[codes] != group]] = IN_SEVERAL
        return groups


def fingerprint(time: AnyArray, codes: AnyArray | None) -> int | None:
    """A checksum of the rows' times and units, which two analyses of one cohort share. Traced data has none."""
    if is_traced(time, codes):
        return None
    checksum = zlib.crc32(np.ascontiguousarray(time, np.float64).data)
    if codes is None or np.array_equal(codes, np.arange(len(time))):
        return checksum
    return zlib.crc32(np.ascontiguousarray(codes, np.int32).data, checksum)


def check_enough(n_units: int) -> None:
    if n_units < 2:
        raise RuntimeError(f"A standard error needs at least 2 independent units, not {n_units}. Label finer units.")
