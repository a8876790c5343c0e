"""The robust covariance of a Cox fit."""

from functools import partial

from hazax._core.arrays import run_starts, running_count, scatter
from hazax._core.checks import Checker, check_shape
from hazax._core.compiling import stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot, map_columns, whitening
from hazax._core.numerics.sorting import sort_order
from hazax._core.roles import AnyArray, ArrayLike, Leading, Ordinal, Shared, Static
from hazax.cox.arguments import checked_coef, checked_data, checked_penalty
from hazax.cox.derivatives import derivatives_at
from hazax.cox.design import CoxData
from hazax.cox.maximum import with_ridge
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.interop.adapter import adapted
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards
from hazax.risk.units import Units, outer_product, units_of


def checked_units(cluster: AnyArray | None, n_rows: int, checker: Checker) -> Units:
    if cluster is None:
        return units_of(None, n_rows, n_rows)
    cluster = checker.codes("cluster", check_shape("cluster", cluster, n_rows))
    order = sort_order(cluster)
    ranks = running_count(run_starts(cluster[order]))
    return units_of(scatter(ranks - 1, order, n_rows), ranks[-1], n_rows)


def unit_scores(eta: AnyArray, data: CoxData, units: Units, multipliers: AnyArray | None = None) -> AnyArray:
    """(columns, units): weighted score residuals, summed. Where rows are the units, each device has its own."""
    attribute = data.likelihood(multipliers).attribution(eta)
    sums = map_columns(lambda column: units.totals(attribute(column)[0]), data.columns)
    return sums if units.codes is None else data.risk.total(sums)


def outer_product_of_units(sums: AnyArray, data: CoxData, units: Units) -> AnyArray:
    return data.risk.total(outer_product(sums)) if units.codes is None else outer_product(sums)


def ridge_whitening(information: AnyArray, penalty: AnyArray) -> AnyArray:
    return whitening(with_ridge((information + information.T) / 2, penalty))


@over_shards
@stepwise
def inverse_at(coef: Shared[AnyArray], data: CoxData, penalty: Shared[AnyArray]) -> AnyArray:
    """A⁻¹, the inverse of the penalised information."""
    half = ridge_whitening(derivatives_at(coef, data).information, penalty)
    return dot(half.T, half)


@over_shards
@stepwise
def sandwich_at(coef: Shared[AnyArray], data: CoxData, inverse: Shared[AnyArray], units: Units) -> AnyArray:
    """A⁻¹ B A⁻¹, B being the outer product of the units' scores."""
    influences = dot(inverse, unit_scores(data.linear_predictor(coef), data, units))
    return outer_product_of_units(influences, data, units)


@partial(adapted, sharded=True)
def robust_covariance(
    coef: ArrayLike,
    X: Leading[ArrayLike],
    risk: RiskSets,
    *,
    cluster: Ordinal[ArrayLike | None] = None,
    ties: Static[str] = "breslow",
    penalty: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> AnyArray:
    """Take the sandwich A⁻¹ B A⁻¹ at `coef`, B being the outer product of the weighted score residuals.

    Args:
        coef: (p,) the coefficients.
        X: (n, p) covariates.
        risk: from `hazax.risk_sets`.
        cluster: (n,) integer codes of the units by which residuals are summed; rows by default.
        ties, penalty, weights, offset, max_ties, workspace_mib: as for `fit`.

    Returns:
        The (p, p) covariance.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(robust_covariance(hazax.cox.fit(X, risk).coef, X, risk).round(4))
        [[0.1854]]

    References:
        Lin and Wei (1989), JASA 84, 1074–1078.
    """
    data, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    coef = checked_coef("coef", coef, data.columns, checker)
    inverse = inverse_at(coef, data, checked_penalty(penalty, data, checker))
    covariance = sandwich_at(coef, data, inverse, checked_units(cluster, risk.n_rows, checker))
    return nan_if_failed(checker.status, covariance)
