"""The test of proportional hazards: the score test for adding x · g(t) to a fitted model."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import bincount, namespace, on_host_unless_traced, padded, running_count
from hazax._core.checks import Checker, check_choice
from hazax._core.compiling import fused, stepwise
from hazax._core.control import map_items
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot
from hazax._core.numerics.significance import chi_square_tail, quadratic_form
from hazax._core.roles import AnyArray, ArrayLike, ByRow, Leading, Ordinal, Shared, Static
from hazax.cox.arguments import checked_coef, checked_data, checked_penalty
from hazax.cox.design import CoxData
from hazax.cox.diagnostics.sandwich import checked_units, outer_product_of_units, ridge_whitening, unit_scores
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.nonparametric.product_limit import product_limit
from hazax.optimize.quadratic import with_ridge
from hazax.risk.building import build
from hazax.risk.outcome import outcome_of, with_harmless_padding
from hazax.risk.sharded import over_shards
from hazax.risk.slots import timeline
from hazax.risk.sums import add_events
from hazax.risk.units import Units

TRANSFORMS = ("km", "rank", "identity", "log")


@fused
def _ranks(time: AnyArray, died: AnyArray, start: AnyArray | None, kept: AnyArray, like: AnyArray) -> AnyArray:
    line = timeline(time, died, start, None)
    tied = bincount(line.stop_moment, len(line.moment_deaths), kept.astype(np.int32))
    return (running_count(tied) - tied / 2).astype(like.dtype)[line.stop_moment]


@fused
def _failed_share(time: AnyArray, died: AnyArray, start: AnyArray | None, kept: AnyArray, like: AnyArray) -> AnyArray:
    """1 − the Kaplan-Meier curve just before each time, in the precision of `like`."""
    xp, dtype, size = namespace(time, died, start, kept), like.dtype, len(time) + 1
    line, counts = timeline(time, died, start, None), kept.astype(np.int32)
    at_risk = running_count(bincount(line.first, size, counts) - bincount(line.end, size, counts))
    deaths = bincount(xp.where(died, line.end, 0), size, died.astype(np.int32))[1:]
    hazard = deaths.astype(dtype) / xp.maximum(at_risk[:-1], 1).astype(dtype)
    survival = product_limit(hazard, xp.arange(len(hazard)) == 0)
    return 1 - xp.concatenate([xp.ones(2, dtype), survival])[line.end]


def time_scale(trend: "Trend", event: AnyArray, weights: AnyArray, checker: Checker) -> AnyArray:
    """g at each row's time, up to a constant. It is unweighted, and pooled over strata."""
    transform, time, start = trend
    check_choice("transform", transform, TRANSFORMS)
    kept, dtype = weights[: len(time)] > 0, weights.dtype
    died = event[: len(time)] & kept
    if transform == "identity":
        return (time - time.min()).astype(dtype) if time.dtype.kind != "f" else time.astype(dtype) - time.min()
    if transform == "log":
        rule, remedy = "of an event must be positive for transform='log'", "Use transform='km'."
        checker.require((time > 0) | ~died, time, "time", rule, remedy, Status.BAD_TIME)
        xp = namespace(time, died)
        return xp.log(xp.where(died, time, 1).astype(dtype))
    return (_ranks if transform == "rank" else _failed_share)(time, died, start, kept, np.ones((), dtype))


@over_shards
@stepwise
def _trend_score(
    coef: Shared[AnyArray], data: CoxData, penalty: Shared[AnyArray], trend: ByRow[AnyArray], units: Units | None
) -> tuple[AnyArray, AnyArray]:
    """The score for adding x · g(t) to the model, and its variance, both adjusted for the estimation of `coef`.

    `trend` is g at each row's time. The blocks of the enlarged information weigh each event time by 1, g and g².
    """
    eta, risk, died = data.linear_predictor(coef), data.risk, data.risk.event & (data.weights > 0)
    xp = namespace(eta)
    deaths, totals = (add_events(xp.where(died, x, 0 * eta), risk) for x in (1, trend))
    by_slot = xp.where(deaths > 0, totals / xp.maximum(deaths, 1) - totals.sum() / deaths.sum(), 0)
    powers = xp.stack([xp.ones_like(by_slot), by_slot, by_slot**2])

    def derivatives(multipliers: AnyArray) -> tuple[AnyArray, AnyArray]:
        at = data.likelihood(multipliers).derivatives(eta, data.columns)
        return data.project(at.residuals), at.information

    scores, blocks = map_items(derivatives, powers)
    half = ridge_whitening(blocks[0], penalty)
    overlap = dot(half, blocks[1])
    absorbed = dot(overlap.T, half)
    score = scores[1] - dot(absorbed, scores[0] - 2 * penalty * coef)
    variance = with_ridge(blocks[2], penalty) - dot(overlap.T, overlap)
    # If g is constant wherever a column varies, only rounding is left of its variance.
    testable = xp.diag(variance) > np.finfo(eta.dtype).eps ** 0.9 * xp.diag(blocks[2]) * 100
    if units is not None:
        plain, trended = map_items(lambda multipliers: unit_scores(eta, data, units, multipliers), powers[:2])
        variance = outer_product_of_units(trended - dot(absorbed, plain), data, units)
    return xp.where(testable, score, np.nan), variance


class PHTest(NamedTuple):
    """The result of `cox.ph_test`, with an entry for each term and then one for all. An untestable term has NaN.

    Example:
        >>> import hazax
        >>> print(hazax.cox.ph_test([0.0], [[1.0], [0.0], [2.0], [0.0]], [1, 2, 3, 4], [1, 1, 1, 0]).df)
        [1 1]
    """

    chisq: AnyArray
    """(terms + 1,) the statistics."""
    df: AnyArray
    """(terms + 1,) their degrees of freedom."""
    p: AnyArray
    """(terms + 1,) their p-values."""


class Trend(NamedTuple):
    """The name of g, and the times that it is taken from. Those may lack the padding of the data."""

    transform: str
    time: AnyArray
    start: AnyArray | None


def ph_test_at(
    coef: AnyArray,
    data: CoxData,
    penalty: AnyArray,
    trend: Trend,
    terms: Any,
    units: Units | None,
    checker: Checker,
    tested: Any = None,
) -> PHTest:
    """`terms` has the column numbers of each, and `tested` those of the global test, if not all.

    With `units`, the variance is the sandwich.
    """
    values = time_scale(trend, data.risk.event, data.weights, checker)
    values = padded(values, data.risk.n_rows) if len(values) < data.risk.n_rows else values
    score, variance = on_host_unless_traced(
        nan_if_failed(checker.status, _trend_score(coef, data, penalty, values, units))
    )
    groups = [np.asarray(term, int) for term in (*terms, tested or range(len(score)))]
    chisq = namespace(score).stack([quadratic_form(score[term], variance[term][:, term]) for term in groups])
    df = np.array([len(term) for term in groups], np.int32)
    return PHTest(chisq, df, chi_square_tail(chisq, df))


@partial(adapted, sharded=True)
def ph_test(
    coef: ArrayLike,
    X: Leading[ArrayLike],
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    *,
    start: Ordinal[ArrayLike | None] = None,
    strata: Ordinal[ArrayLike | None] = None,
    transform: Static[str] = "km",
    terms: Static[Sequence[Sequence[int]] | None] = None,
    robust: Static[bool] = False,
    cluster: Ordinal[ArrayLike | None] = None,
    ties: Static[str] = "breslow",
    penalty: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> PHTest:
    """Test proportional hazards as R's `cox.zph` does: the score test for adding x · g(t) to the fitted model.

    It takes the times themselves, since g is pooled over strata.

    Args:
        coef: (p,) the fitted coefficients.
        X: (n, p) covariates.
        time, event, start, strata: (n,) as for `hazax.risk_sets`.
        transform: g; "km" (1 − the Kaplan-Meier curve just before t), "rank", "identity" or "log".
        terms: the column numbers of each term; every column alone by default.
        robust: use the sandwich variance, which sampling weights need. `cluster` implies it.
        cluster: (n,) integer codes of the independent units.
        ties, penalty, weights, offset, max_ties, workspace_mib: as for `fit`.

    Returns:
        A `PHTest`.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(ph_test(hazax.cox.fit(X, risk).coef, X, [1, 2, 3, 4], [1, 1, 1, 0]).p.round(3))
        [0.593 0.593]

    References:
        Grambsch and Therneau (1994), Biometrika 81, 515–526.
    """
    outcome = with_harmless_padding(outcome_of(time, event, start, strata), weights)
    risk = build(outcome, Checker())
    data, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    coef = checked_coef("coef", coef, data.columns, checker)
    units = checked_units(cluster, risk.n_rows, checker) if robust or cluster is not None else None
    terms = [[j] for j in range(len(data.columns))] if terms is None else terms
    trend = Trend(transform, outcome.time, outcome.start)
    return ph_test_at(coef, data, checked_penalty(penalty, data, checker), trend, terms, units, checker)
