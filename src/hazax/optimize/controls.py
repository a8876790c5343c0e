"""Where a solver starts, and how closely it can finish."""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import cast, is_traced, namespace
from hazax._core.roles import AnyArray

# Rounding in the information, in units of eps. A design of condition 1e6 stays about 20 times above it.
_SUM_NOISE = 200
_DATA_NOISE = 4
_TIGHTEST_FLOAT32_TOL = 3e-6


class Controls(NamedTuple):
    init: AnyArray
    tol: AnyArray
    max_iter: AnyArray


def reachable_tol(tol: AnyArray) -> AnyArray:
    return tol if tol.dtype == np.float64 else namespace(tol).maximum(tol, _TIGHTEST_FLOAT32_TOL)


def rounding_noise(moments: AnyArray, removed: AnyArray) -> AnyArray:
    """In a Hessian's diagonal, from its second moments and what centring took from them."""
    eps = np.finfo(moments.dtype).eps
    return _SUM_NOISE * eps * moments + (_DATA_NOISE * eps) ** 2 * removed


def checked_controls(init: AnyArray, tol: AnyArray, max_iter: AnyArray) -> Controls:
    tol, max_iter = (namespace(value).asarray(value) for value in (tol, max_iter))
    if not is_traced(tol) and not (tol.ndim == 0 and 0 < tol < np.inf):
        raise ValueError(f"tol must be a positive number, such as 1e-9, not {tol}.")
    if not is_traced(max_iter) and not (max_iter.ndim == 0 and 0 <= max_iter < 2**31 and max_iter % 1 == 0):
        raise ValueError(f"max_iter must be a whole number of steps, such as 100, not {max_iter}.")
    return Controls(init, cast(tol, init.dtype), cast(max_iter, np.int32))
