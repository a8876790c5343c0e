"""The independent units that rows belong to."""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import namespace
from hazax._core.numerics.linalg import gram
from hazax._core.roles import AnyArray, ByRow, Shared
from hazax.risk.sizes import capacity
from hazax.risk.sums import segment_sum


class Units(NamedTuple):
    """The independent units of a robust covariance."""

    codes: ByRow[AnyArray | None]
    """Per row, from 0; `None` where each row is a unit."""
    room: Shared[AnyArray]
    """Zeros, at least one for each unit. Only its size is used."""

    def totals(self, values: AnyArray) -> AnyArray:
        return values if self.codes is None else segment_sum(values, self.codes, len(self.room))


def units_of(codes: AnyArray | None, n_units: AnyArray, n_rows: int) -> Units:
    return Units(codes, np.zeros(0 if codes is None else capacity(n_units, n_rows), bool))


def outer_product(sums: AnyArray) -> AnyArray:
    """Of (columns, units) influences. A covariance in this form cannot be made indefinite by rounding."""
    return gram(sums, namespace(sums).ones(sums.shape[1], sums.dtype))
