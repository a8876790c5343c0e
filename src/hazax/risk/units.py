"""The independent units that rows belong to."""

from typing import NamedTuple

import numpy as np

from hazax.arrays import AnyArray, namespace
from hazax.linalg import gram
from hazax.risk.sizes import capacity
from hazax.risk.sums import add_up


class Units(NamedTuple):
    """The independent units of a robust covariance."""

    codes: AnyArray | None
    """Per row, from 0; `None` where each row is a unit."""
    room: AnyArray
    """Zeros, at least one for each unit. Only its size is used."""

    def totals(self, values: AnyArray) -> AnyArray:
        return values if self.codes is None else add_up(values, self.codes, len(self.room))


def units_of(codes: AnyArray | None, n_units: AnyArray, n_rows: int) -> Units:
    return Units(codes, np.zeros(0 if codes is None else capacity(n_units, n_rows), bool))


def outer_product(sums: AnyArray) -> AnyArray:
    """Of (columns, units) influences. A covariance in this form cannot be made indefinite by rounding."""
    return gram(sums, namespace(sums).ones(sums.shape[1], sums.dtype))
