"""The penalty xᵀPx. P comes as a number, which multiplies the identity; as its diagonal; or as a symmetric matrix."""

import numpy as np

from hazax._core.arrays import namespace, stop_gradient
from hazax._core.numerics.linalg import dot, whitening, with_unit_diagonal
from hazax._core.roles import AnyArray


def times(penalty: AnyArray, x: AnyArray) -> AnyArray:
    """x @ P."""
    return dot(x, penalty) if penalty.ndim == 2 else x * penalty


def with_ridge(hessian: AnyArray, penalty: AnyArray) -> AnyArray:
    """The Hessian of a function, with that of the penalty added."""
    identity = namespace(hessian).eye(len(hessian), dtype=hessian.dtype)
    return hessian + 2 * (penalty if penalty.ndim == 2 else penalty * identity)


def _exceeds_rounding(matrix: AnyArray, sign: int) -> AnyArray:
    """Whether every eigenvalue exceeds that of rounding noise, or with a `sign` of −1, its negative."""
    xp, scaled = namespace(matrix), with_unit_diagonal(stop_gradient(matrix))[0]
    noise = 100 * len(matrix) * np.finfo(matrix.dtype).eps
    return xp.isfinite(whitening(scaled - sign * noise * xp.eye(len(matrix), dtype=matrix.dtype))).all()


def is_definite(penalty: AnyArray) -> AnyArray:
    """Whether it grows in every direction, which rules out a flat minimum and one at infinity."""
    return _exceeds_rounding(penalty, 1) if penalty.ndim == 2 else (penalty > 0).all()


def is_semidefinite(matrix: AnyArray) -> AnyArray:
    return _exceeds_rounding(matrix, -1)
