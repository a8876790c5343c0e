"""The residuals of a Cox fit."""

from functools import partial

from hazax._core.arrays import namespace
from hazax._core.checks import check_choice
from hazax._core.compiling import stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot, map_columns
from hazax._core.roles import AnyArray, ArrayLike, Leading, Shared, Static
from hazax.cox.arguments import checked_coef, checked_data, checked_penalty
from hazax.cox.design import CoxData
from hazax.cox.diagnostics.sandwich import inverse_at
from hazax.cox.likelihood import PartialLikelihood
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.interop.adapter import adapted
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards
from hazax.risk.sums import take_or_fill

FROM_SCORES = ("martingale", "deviance")
"""The residuals that need nothing of X but the linear predictor."""
NEED_INVERSE = ("dfbeta", "scaled_schoenfeld")
RESIDUALS = (*FROM_SCORES, "score", "dfbeta", "schoenfeld", "scaled_schoenfeld")


def per_weight(values: AnyArray, weights: AnyArray) -> AnyArray:
    xp = namespace(values, weights)
    return xp.where(weights > 0, values / xp.where(weights > 0, weights, 1), 0)


def from_expected(died: AnyArray, expected: AnyArray, deviance: bool) -> AnyArray:
    """Martingale or deviance residuals, from each row's observed and expected numbers of events."""
    if not deviance:
        return died - expected
    xp = namespace(died, expected)
    half = expected - died - xp.log(xp.where(died > 0, expected, 1))
    return xp.sign(died - expected) * xp.sqrt(2 * xp.maximum(half, 0))


def from_attribution(kind: str, column: AnyArray, scores: AnyArray, event_means: AnyArray, data: CoxData) -> AnyArray:
    """One column's residuals, before `rescaled`, from the results of a likelihood's `attribution`."""
    if kind.endswith("schoenfeld"):
        died = data.risk.event & (data.weights > 0)
        return namespace(scores).where(died, column - take_or_fill(event_means, data.risk.event_slot), 0)
    return scores if kind == "dfbeta" else per_weight(scores, data.weights)


def rescaled(kind: str, values: AnyArray, coef: AnyArray, inverse: AnyArray | None, data: CoxData) -> AnyArray:
    """The kinds that `NEED_INVERSE` are on the scale of the coefficients."""
    if kind == "scaled_schoenfeld":
        died = data.risk.event & (data.weights > 0)
        scaled = dot(inverse * data.risk.total(died.sum()).astype(values.dtype), values)
        return namespace(scaled).where(died, scaled + coef[:, None], 0)
    return dot(inverse, values) if kind == "dfbeta" else values


@partial(over_shards, row_axes=lambda kind: 0 if kind in FROM_SCORES else 1)
@stepwise
def _residuals(coef: Shared[AnyArray], data: CoxData, inverse: Shared[AnyArray | None], kind: Static[str]) -> AnyArray:
    eta, weights, risk = data.linear_predictor(coef), data.weights, data.risk
    if kind in FROM_SCORES:
        expected = per_weight(PartialLikelihood(risk, weights, data.method.efron).slopes(eta).expected, weights)
        return from_expected((risk.event & (weights > 0)).astype(eta.dtype), expected, kind == "deviance")
    attribute = data.likelihood().attribution(eta)
    values = map_columns(lambda column: from_attribution(kind, column, *attribute(column), data), data.columns)
    return rescaled(kind, values, coef, inverse, data)


def residuals_at(coef: AnyArray, data: CoxData, kind: str, penalty: AnyArray, inverse: AnyArray = None) -> AnyArray:
    """(rows,) or (columns, rows). `inverse` is A⁻¹, if that is known."""
    if kind not in NEED_INVERSE:
        return _residuals(coef, data, None, kind)
    return _residuals(coef, data, inverse_at(coef, data, penalty) if inverse is None else inverse, kind)


@partial(adapted, sharded=True)
def residuals(
    coef: ArrayLike,
    X: Leading[ArrayLike],
    risk: RiskSets,
    *,
    kind: Static[str] = "martingale",
    ties: Static[str] = "breslow",
    penalty: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> AnyArray:
    """Compute residuals at `coef`, in the caller's row order.

    All are unweighted but dfbeta, which is weight × score residual × A⁻¹. Rows of weight 0 get 0, and so do the
    Schoenfeld residuals of censored rows.

    Args:
        coef: (p,) the coefficients.
        X: (n, p) covariates.
        risk: from `hazax.risk_sets`.
        kind: "martingale", "deviance", "score", "dfbeta", "schoenfeld" or "scaled_schoenfeld".
        ties, penalty, weights, offset, max_ties, workspace_mib: as for `fit`.

    Returns:
        (n,) residuals for the first two kinds, and (n, p) for the others.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(residuals([0.0], X, risk).round(4))
        [ 0.75    0.4167 -0.0833 -1.0833]

    References:
        Therneau, Grambsch and Fleming (1990), Biometrika 77, 147–160.
    """
    check_choice("kind", kind, RESIDUALS)
    data, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    coef = checked_coef("coef", coef, data.columns, checker)
    values = residuals_at(coef, data, kind, checked_penalty(penalty, data, checker))
    return nan_if_failed(checker.status, values.T)
