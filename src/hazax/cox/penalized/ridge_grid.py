"""The automatic grid of ridge penalties."""

import numpy as np

from hazax._core.arrays import namespace, on_host
from hazax._core.compiling import stepwise
from hazax._core.numerics.linalg import with_unit_diagonal
from hazax.cox.design import CoxData
from hazax.cox.maximum import problem_for
from hazax.optimize.newton import Curvature
from hazax.risk.sharded import over_shards

_EXTREME = 200  # the ends of the automatic grid shrink every direction by under 0.5% and by over 99.5%


@over_shards
@stepwise
def _null_curvature(data: CoxData) -> Curvature:
    xp, model = namespace(data), data.likelihood()
    return problem_for(data, model, xp.zeros(())).curvature(xp.zeros(len(data.columns)), None)[0]


def automatic_grid(data: CoxData, count: int) -> np.ndarray:
    """Ridge shrinks a direction of information j by j / (j + 2λ), so the grid spans the information's eigenvalues."""
    at = on_host(_null_curvature(data))
    varies = np.diag(at.hessian) > at.noise
    information = at.hessian[np.ix_(varies, varies)]
    if not np.isfinite(information).all() or not varies.any():
        raise ValueError("No column has a finite, positive information, so there is no penalty to choose. Check X.")
    # The smallest eigenvalue would be lost beside the largest, so it comes from the inverse, taken free of units.
    scaled, unit = with_unit_diagonal(information)
    inverse = np.linalg.pinv(scaled, 1e-10, hermitian=True) / unit / unit[:, None]
    largest, smallest = np.linalg.eigvalsh(information)[-1], 1 / np.linalg.eigvalsh(inverse)[-1]
    return np.geomspace(largest * _EXTREME / 2, smallest / _EXTREME / 2, count)
