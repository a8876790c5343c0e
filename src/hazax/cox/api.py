"""The public Cox likelihood, its derivatives and its maximum. Each checks its input and calls a kernel."""

from functools import partial
from typing import Any

from hazax.arrays import AnyArray, namespace
from hazax.compiling import stepwise
from hazax.cox.design import Rows
from hazax.cox.fitting import Fit, derivatives_at, differentiable_fit, score_at
from hazax.cox.inputs import checked_model, checker_for, on_same_devices
from hazax.cox.likelihood import settled_value
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, tie_method
from hazax.inputs import checked_vector, checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.optimize.controls import checked_controls
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards


@over_shards
@stepwise
def _log_likelihood(eta: AnyArray, weights: AnyArray, risk: RiskSets, status: AnyArray, method: TieMethod) -> AnyArray:
    return unless_bad(
        status, settled_value(method.likelihood(risk, weights), namespace(eta, weights).where(weights > 0, eta, 0))[0]
    )


@over_shards
@stepwise
def _score(coef: AnyArray, rows: Rows, status: AnyArray, method: TieMethod) -> AnyArray:
    return unless_bad(status, score_at(coef, rows, method))


@over_shards
@stepwise
def _information(coef: AnyArray, rows: Rows, status: AnyArray, method: TieMethod) -> AnyArray:
    return unless_bad(status, derivatives_at(coef, rows, method).information)


@partial(adapted, sharded=True)
def log_likelihood(
    eta: Any,
    risk: RiskSets,
    *,
    ties: str = "breslow",
    weights: Any = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Any:
    """The log partial likelihood of a linear predictor.

    Under Breslow's ties, ℓ = Σ wᵢ (etaᵢ − log Σ wⱼ exp etaⱼ), over events i and the rows j at risk then.

    Args:
        eta: (n,) or (n, 1) the linear predictor, from any model.
        risk: from `hazax.risk_sets`.
        ties: "breslow", "efron" or "exact".
        weights: (n,) case weights. A row of weight 0 is a deleted row.
        max_ties, workspace_mib: as for `fit`.

    Returns:
        A scalar.

    >>> import hazax
    >>> print(log_likelihood([0.0, 0.0], hazax.risk_sets([1, 2], [1, 0])).round(4))
    -0.6931
    """
    checker, (eta, risk) = checker_for(risk), on_same_devices(eta, risk, ties)
    weights = checked_weights(weights, risk.n_rows, eta, checker)
    eta = checked_vector("eta", eta, weights, checker)
    method = tie_method(ties, risk, weights, checker, max_ties, workspace_mib)
    return _log_likelihood(eta, weights, risk, checker.status, method)


@partial(adapted, sharded=True)
def score(
    coef: Any,
    X: Any,
    risk: RiskSets,
    *,
    ties: str = "breslow",
    weights: Any = None,
    offset: Any = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Any:
    """The (p,) gradient of `log_likelihood(X @ coef + offset, ...)` in `coef`, by autodiff."""
    coef, rows, method, _, checker = checked_model(coef, X, risk, weights, offset, (ties, max_ties, workspace_mib))
    return _score(coef, rows, checker.status, method)


@partial(adapted, sharded=True)
def information(
    coef: Any,
    X: Any,
    risk: RiskSets,
    *,
    ties: str = "breslow",
    weights: Any = None,
    offset: Any = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Any:
    """The (p, p) negative Hessian of `log_likelihood(X @ coef + offset, ...)` in `coef`, by autodiff."""
    coef, rows, method, _, checker = checked_model(coef, X, risk, weights, offset, (ties, max_ties, workspace_mib))
    return _information(coef, rows, checker.status, method)


@partial(adapted, sharded=True)
def fit(
    X: Any,
    risk: RiskSets,
    *,
    ties: str = "breslow",
    penalty: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
    init: Any = None,
    tol: Any = 1e-9,
    max_iter: Any = 100,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Fit:
    """Maximise ℓ(X @ coef + offset) − penalty · ‖coef‖².

    Args:
        X: (n, p) covariates. They need no centring or scaling, and no intercept.
        risk: from `hazax.risk_sets`.
        ties: "breslow", "efron" or "exact".
        penalty: the ridge penalty, on the sum scale. R's `ridge(theta)` is twice this.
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

    >>> import hazax
    >>> print(fit([[1.0], [0.0], [1.0]], hazax.risk_sets([1, 2, 3], [1, 1, 0])).coef.round(4))
    [-0.3466]
    """
    init, rows, method, penalty, checker = checked_model(
        init, X, risk, weights, offset, (ties, max_ties, workspace_mib), penalty, "init"
    )
    return differentiable_fit(rows, penalty, checked_controls(init, tol, max_iter), checker.status, method)
