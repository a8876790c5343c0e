"""`cox.fit`."""

from functools import partial

from hazax._core.roles import ArrayLike, Static
from hazax.cox.arguments import checked_coef, checked_data, checked_quadratic
from hazax.cox.maximum import Fit, differentiable_fit
from hazax.cox.penalized.wide import fit_in_row_space, suits_row_space
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.interop.adapter import adapted
from hazax.optimize.controls import checked_controls
from hazax.risk.index import RiskSets


@partial(adapted, sharded=True, may_fail=True)
def fit(
    X: ArrayLike,
    risk: RiskSets,
    *,
    ties: Static[str] = "breslow",
    penalty: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    init: ArrayLike | None = None,
    tol: ArrayLike = 1e-9,
    max_iter: ArrayLike = 100,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> Fit:
    """Maximise ℓ(X @ coef + offset) − coefᵀ P coef.

    The result is differentiable in `X`, `penalty`, `weights` and `offset`, to second order, by the implicit function
    theorem. With more columns than rows, ridge is solved in the span of the rows.

    Args:
        X: (n, p) covariates. They need no centring or scaling, and no intercept.
        risk: from `hazax.risk_sets`.
        ties: "breslow", "efron" or "exact".
        penalty: P, on the sum scale: a number λ for ridge, (p,) a λ for each column, or a (p, p) positive
            semi-definite matrix. R's `ridge(theta)` is 2λ.
        weights: (n,) case weights. A row of weight 0 is a deleted row.
        offset: (n,) a fixed term of the linear predictor.
        init: (p,) where to start; zeros by default.
        tol: the bound on `kkt`. In float32 it is raised to what float32 can reach.
        max_iter: the most steps to take.
        max_ties: for exact ties, a static bound on the events at one time. None is needed, but on traced times a small
            one is faster. A larger tie is bad input.
        workspace_mib: for exact ties, the memory to work in.

    Returns:
        A `Fit`. A fit that fails does not raise: read its `converged` and `status`.

    Example:
        >>> import hazax
        >>> print(fit([[1.0], [0.0], [1.0]], hazax.risk_sets([1, 2, 3], [1, 1, 0])).coef.round(4))
        [-0.3466]

    References:
        Cox (1972), JRSS B 34, 187–220.
    """
    data, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    controls = checked_controls(checked_coef("init", init, data.columns, checker), tol, max_iter)
    penalty = checked_quadratic(penalty, data, checker)
    solver = fit_in_row_space if suits_row_space(data, penalty) else differentiable_fit
    return solver(data, penalty, controls, checker.status)
