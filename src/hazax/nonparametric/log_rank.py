"""The log-rank test."""

import numpy as np

from hazax._core.arrays import cast, namespace, stop_gradient
from hazax._core.checks import check_count, check_shape
from hazax._core.compiling import stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot, gram, map_columns, scaled_inverse
from hazax._core.numerics.significance import ChiSquareTest, chi_square_tail
from hazax._core.roles import AnyArray, ArrayLike, Ordinal, Static
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.nonparametric.at_times import checked_rows
from hazax.nonparametric.by_slot import Table
from hazax.risk.index import RiskSets
from hazax.risk.sums import segment_sum, take_or_fill


def fleming_harrington(table: Table, powers: tuple[float, float]) -> AnyArray:
    """Per slot, S(t−)^rho · (1 − S(t−))^gamma. A base of 0 cannot move, so it has no slope."""
    xp, before = table.xp, table.survival_before()

    def raised(base: AnyArray, power: float) -> AnyArray:
        return xp.where(base > 0, xp.where(base > 0, base, 1) ** power, 0.0**power)

    return raised(before, powers[0]) * raised(1 - before, powers[1])


@stepwise
def observed_and_expected(
    risk: RiskSets, weights: AnyArray, group: AnyArray, powers: Static[tuple[float, float]], n_groups: Static[int]
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Per group, the observed and expected events, and their difference's covariance. `weights` count rows."""
    table = Table(risk, weights)
    xp, multipliers = table.xp, fleming_harrington(table, powers)
    shares = map_columns(lambda number: table.sums.sum(group == number) / table.at_risk, xp.arange(n_groups))
    spread = multipliers**2 * table.events * table.left * table.at_risk / xp.maximum(table.at_risk - 1, 1)
    observed = segment_sum(weights * take_or_fill(multipliers, risk.event_slot), group, n_groups)
    return observed, dot(shares, multipliers * table.events), xp.diag(dot(shares, spread)) - gram(shares, spread)


@stepwise
def score_statistic(score: AnyArray, covariance: AnyArray, size: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The quadratic form, and its degrees of freedom: the directions in which the groups' scores can vary.

    A variance that is rounding beside `size`, a typical number of events, counts as none.
    """
    xp = namespace(score, covariance)
    spectrum, axes = xp.linalg.eigh(stop_gradient(covariance))  # equal eigenvalues would have no derivative
    noise = max(1e-11, 100 * np.finfo(score.dtype).eps)
    varies = spectrum > noise * xp.maximum(spectrum[-1], 1e-3 * size)
    axes = axes * varies
    reduced = dot(axes.T, dot(covariance, axes)) + xp.diag(~varies).astype(score.dtype)
    along = dot(score, axes)
    return dot(along, dot(scaled_inverse(reduced), along)), varies.sum(dtype=np.int32)


@adapted
def logrank(
    risk: RiskSets,
    group: Ordinal[ArrayLike],
    n_groups: Static[int],
    *,
    weights: ArrayLike | None = None,
    rho: Static[float] = 0,
    gamma: Static[float] = 0,
) -> ChiSquareTest:
    """Test whether groups have the same hazard, within the strata of `risk`. It is differentiable in `weights`.

    Args:
        risk: the outcome, from `hazax.risk_sets`.
        group: (n,) codes from 0 to `n_groups` − 1.
        n_groups: the number of groups, which is static. One that is empty adds no degree of freedom.
        weights: (n,) counts of identical rows. A weight of 0 deletes the row.
        rho, gamma: Fleming and Harrington's weights S(t−)^rho · (1 − S(t−))^gamma. They are static.

    Returns:
        A named tuple of `statistic`, `df` and `pvalue`.

    Example:
        >>> import hazax
        >>> print(logrank(hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 1]), [0, 0, 1, 1], 2).statistic.round(3))
        2.882

    References:
        Mantel (1966), Cancer Chemotherapy Reports 50, 163–170. Harrington and Fleming (1982), Biometrika 69, 553–566.
    """
    check_count("n_groups", n_groups, 2)
    weights, checker = checked_rows(risk, weights)
    checker.strengths("rho and gamma", np.array([rho, gamma], float))
    xp, group = namespace(group, weights), check_shape("group", group, risk.n_rows)
    group = checker.codes("group", xp.where(weights > 0, group, 0))
    rule, remedy = f"must be a code from 0 to {n_groups - 1}", "Number the groups from 0."
    checker.require((group >= 0) & (group < n_groups), group, "group", rule, remedy, Status.BAD_STRATA)
    observed, expected, covariance = observed_and_expected(risk, weights, group, (float(rho), float(gamma)), n_groups)
    statistic, df = score_statistic(observed - expected, covariance, expected.max())
    pvalue = cast(chi_square_tail(statistic, df), statistic.dtype)
    return nan_if_failed(checker.status, ChiSquareTest(statistic, df, pvalue))
