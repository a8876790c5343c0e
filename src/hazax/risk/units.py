"""The independent units that rows belong to."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax.arrays import AnyArray
from hazax.linalg import gram
from hazax.risk.sizes import capacity
from hazax.risk.sums import add_up


class Units(NamedTuple):
    """The independent units of a robust covariance."""

    codes: Array | None
    """Per row, from 0; `None` where each row is a unit."""
    room: AnyArray
    """Zeros, at least one for each unit. Only its size is used."""

    def totals(self, values: Array) -> Array:
        return values if self.codes is None else add_up(values, self.codes, len(self.room))


def units_of(codes: AnyArray | None, n_units: AnyArray, n_rows: int) -> Units:
    return Units(codes, np.zeros(0 if codes is None else capacity(n_units, n_rows), bool))


def outer_product(sums: Array) -> Array:
    """Of (columns, units) influences. A covariance in this form cannot be made indefinite by rounding."""
    return gram(sums, jnp.ones(sums.shape[1], sums.dtype))
