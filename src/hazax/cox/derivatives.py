"""The log partial likelihood, its score and its information, at given coefficients."""

from functools import partial

from hazax._core.arrays import namespace
from hazax._core.compiling import stepwise
from hazax._core.inputs import checked_vector, checked_weights, nan_if_failed
from hazax._core.roles import AnyArray, ArrayLike, ByRow, Leading, Shared, Static
from hazax.cox.arguments import checked_coef, checked_data, on_same_devices
from hazax.cox.design import CoxData
from hazax.cox.likelihood import Derivatives, settled_value
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, TieOptions
from hazax.interop.adapter import adapted
from hazax.risk.index import RiskSets, checker_for
from hazax.risk.sharded import over_shards


@over_shards
@stepwise
def _value(eta: ByRow[AnyArray], weights: ByRow[AnyArray], risk: RiskSets, method: Shared[TieMethod]) -> AnyArray:
    return settled_value(method.likelihood(risk, weights), namespace(eta, weights).where(weights > 0, eta, 0))[0]


@over_shards
@stepwise
def log_likelihood_at(coef: Shared[AnyArray], data: CoxData) -> AnyArray:
    return data.likelihood().value(data.linear_predictor(coef))


def score_at(coef: Shared[AnyArray], data: CoxData) -> AnyArray:
    model = data.likelihood()
    return data.project(model.event_weights - model.slopes(data.linear_predictor(coef)).expected)


def derivatives_at(coef: AnyArray, data: CoxData) -> Derivatives:
    return data.likelihood().derivatives(data.linear_predictor(coef), data.columns)


@over_shards
@stepwise
def information_at(coef: Shared[AnyArray], data: CoxData) -> AnyArray:
    return derivatives_at(coef, data).information


_score = over_shards(stepwise(score_at))


@partial(adapted, sharded=True)
def log_likelihood(
    eta: ArrayLike,
    risk: RiskSets,
    *,
    ties: Static[str] = "breslow",
    weights: ArrayLike | None = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> AnyArray:
    """Evaluate the log partial likelihood of a linear predictor.

    Under Breslow's ties, ℓ = Σ wᵢ (etaᵢ − log Σ wⱼ exp etaⱼ), over events i and the rows j at risk then.

    Args:
        eta: (n,) or (n, 1) the linear predictor, from any model.
        risk: from `hazax.risk_sets`.
        ties: "breslow", "efron" or "exact".
        weights: (n,) case weights. A row of weight 0 is a deleted row.
        max_ties, workspace_mib: as for `fit`.

    Returns:
        A scalar.

    Example:
        >>> import hazax
        >>> print(log_likelihood([0.0, 0.0], hazax.risk_sets([1, 2], [1, 0])).round(4))
        -0.6931

    References:
        Cox (1972), JRSS B 34, 187–220. Breslow (1974), Biometrics 30, 89–99. Efron (1977), JASA 72, 557–565.
    """
    checker = checker_for(risk)
    eta, risk = on_same_devices(eta, risk, ties)
    weights = checked_weights(weights, risk.n_rows, eta, checker)
    eta = checked_vector("eta", eta, weights, checker)
    method = TieOptions(ties, max_ties, workspace_mib).method(risk, weights, checker)
    return nan_if_failed(checker.status, _value(eta, weights, risk, method))


@partial(adapted, sharded=True)
def score(
    coef: ArrayLike,
    X: Leading[ArrayLike],
    risk: RiskSets,
    *,
    ties: Static[str] = "breslow",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> AnyArray:
    """Take the gradient of `log_likelihood(X @ coef + offset, ...)` in `coef`, by autodiff.

    Args:
        coef: (p,) the coefficients.
        X: (n, p) covariates.
        risk: from `hazax.risk_sets`.
        ties, weights, offset, max_ties, workspace_mib: as for `fit`.

    Returns:
        The (p,) score.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(score([0.0], X, risk).round(4))
        [0.5833]
    """
    data, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    coef = checked_coef("coef", coef, data.columns, checker)
    return nan_if_failed(checker.status, _score(coef, data))


@partial(adapted, sharded=True)
def information(
    coef: ArrayLike,
    X: Leading[ArrayLike],
    risk: RiskSets,
    *,
    ties: Static[str] = "breslow",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> AnyArray:
    """Take the negative Hessian of `log_likelihood(X @ coef + offset, ...)` in `coef`, by autodiff.

    Args:
        coef: (p,) the coefficients.
        X: (n, p) covariates.
        risk: from `hazax.risk_sets`.
        ties, weights, offset, max_ties, workspace_mib: as for `fit`.

    Returns:
        The (p, p) observed information.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(information([0.0], X, risk).round(4))
        [[2.5764]]
    """
    data, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    coef = checked_coef("coef", coef, data.columns, checker)
    return nan_if_failed(checker.status, information_at(coef, data))
