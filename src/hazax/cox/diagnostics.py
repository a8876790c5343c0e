"""The kernels behind residuals, robust covariance and the proportional-hazards test."""

from functools import partial

import numpy as np

from hazax.arrays import AnyArray, namespace
from hazax.compiling import stepwise
from hazax.control import map_items
from hazax.cox.design import Rows
from hazax.cox.fitting import derivatives_at
from hazax.cox.likelihood import PartialLikelihood
from hazax.cox.ties import TieMethod
from hazax.linalg import dot, map_columns, whitening
from hazax.risk.sharded import over_shards
from hazax.risk.sums import add_events, read
from hazax.risk.units import Units, outer_product

FROM_SCORES = ("martingale", "deviance")
"""The residuals that need nothing of X but the linear predictor."""
RESIDUALS = (*FROM_SCORES, "score", "dfbeta", "schoenfeld", "scaled_schoenfeld")


def _per_weight(values: AnyArray, weights: AnyArray) -> AnyArray:
    xp = namespace(values, weights)
    return xp.where(weights > 0, values / xp.where(weights > 0, weights, 1), 0)


def _martingale(eta: AnyArray, rows: Rows, method: TieMethod, deviance: bool) -> AnyArray:
    xp = namespace(eta)
    died = xp.where(rows.risk.event & (rows.weights > 0), 1, xp.zeros_like(eta))
    expected = _per_weight(PartialLikelihood(rows.risk, rows.weights, method.efron).slopes(eta).expected, rows.weights)
    if not deviance:
        return died - expected
    half = expected - died - xp.log(xp.where(died > 0, expected, 1))
    return xp.sign(died - expected) * xp.sqrt(2 * xp.maximum(half, 0))


@partial(over_shards, row_axes=lambda kind: 0 if kind in FROM_SCORES else 1)
@partial(stepwise, static=("kind",))
def residuals_at(coef: AnyArray, rows: Rows, method: TieMethod, inverse: AnyArray | None, kind: str) -> AnyArray:
    """(rows,) or (columns, rows). `inverse` is A⁻¹, which dfbeta and the scaled Schoenfeld residuals need."""
    eta, weights, risk = rows.linear_predictor(coef), rows.weights, rows.risk
    if kind in FROM_SCORES:
        return _martingale(eta, rows, method, kind == "deviance")
    xp, event_slot = namespace(eta), risk.event_slot
    attribute, died = method.likelihood(risk, weights).attribution(eta), risk.event & (weights > 0)

    def of_column(column: AnyArray) -> AnyArray:
        scores, means = attribute(column)
        if kind.endswith("schoenfeld"):
            return xp.where(died, column - read(means, event_slot), 0)
        return scores if kind == "dfbeta" else _per_weight(scores, weights)

    values = map_columns(of_column, rows.columns)
    if kind == "scaled_schoenfeld":
        scaled = dot(inverse * risk.total(died.sum()).astype(eta.dtype), values)
        return xp.where(died, scaled + coef[:, None], 0)
    return dot(inverse, values) if kind == "dfbeta" else values


@over_shards
@stepwise
def log_likelihood_at(coef: AnyArray, rows: Rows, method: TieMethod) -> AnyArray:
    return method.likelihood(rows.risk, rows.weights).value(rows.linear_predictor(coef))


def _unit_scores(
    eta: AnyArray, rows: Rows, method: TieMethod, units: Units, emphasis: AnyArray | None = None
) -> AnyArray:
    """(columns, units): weighted score residuals, summed. Where rows are the units, each device has its own."""
    attribute = method.likelihood(rows.risk, rows.weights, emphasis).attribution(eta)
    sums = map_columns(lambda column: units.totals(attribute(column)[0]), rows.columns)
    return sums if units.codes is None else rows.risk.total(sums)


def _outer_product(sums: AnyArray, rows: Rows, units: Units) -> AnyArray:
    return rows.risk.total(outer_product(sums)) if units.codes is None else outer_product(sums)


@over_shards
@stepwise
def sandwich_at(coef: AnyArray, rows: Rows, method: TieMethod, inverse: AnyArray, units: Units) -> AnyArray:
    """A⁻¹ B A⁻¹, B being the outer product of the units' scores."""
    return _outer_product(dot(inverse, _unit_scores(rows.linear_predictor(coef), rows, method, units)), rows, units)


def _whitening(information: AnyArray, penalty: AnyArray) -> AnyArray:
    penalised = information + 2 * penalty * namespace(information).eye(len(information), dtype=information.dtype)
    return whitening((penalised + penalised.T) / 2)


@over_shards
@stepwise
def inverse_at(coef: AnyArray, rows: Rows, method: TieMethod, penalty: AnyArray) -> AnyArray:
    half = _whitening(derivatives_at(coef, rows, method).information, penalty)
    return dot(half.T, half)


@over_shards
@stepwise
def trend_score(
    coef: AnyArray, rows: Rows, method: TieMethod, penalty: AnyArray, trend: AnyArray, units: Units | None
) -> tuple[AnyArray, AnyArray]:
    """The score for adding x · g(t) to the model, and its variance, both adjusted for the estimation of `coef`.

    `trend` is g at each row's time. The blocks of the enlarged information weigh each event time by 1, g and g².
    """
    eta, risk, died = rows.linear_predictor(coef), rows.risk, rows.risk.event & (rows.weights > 0)
    xp = namespace(eta)
    deaths, totals = (add_events(xp.where(died, x, 0 * eta), risk) for x in (1, trend))
    by_slot = xp.where(deaths > 0, totals / xp.maximum(deaths, 1) - totals.sum() / deaths.sum(), 0)
    powers = xp.stack([xp.ones_like(by_slot), by_slot, by_slot**2])

    def derivatives(emphasis: AnyArray) -> tuple[AnyArray, AnyArray]:
        at = method.likelihood(risk, rows.weights, emphasis).derivatives(eta, rows.columns)
        return rows.project(at.residuals), at.information

    scores, blocks = map_items(derivatives, powers)
    half = _whitening(blocks[0], penalty)
    overlap = dot(half, blocks[1])
    absorbed = dot(overlap.T, half)
    score = scores[1] - dot(absorbed, scores[0] - 2 * penalty * coef)
    variance = blocks[2] + 2 * penalty * xp.eye(len(coef), dtype=eta.dtype) - dot(overlap.T, overlap)
    # If g is constant wherever a column varies, only rounding is left of its variance.
    testable = xp.diag(variance) > np.finfo(eta.dtype).eps ** 0.9 * xp.diag(blocks[2]) * 100
    if units is not None:
        plain, trended = map_items(lambda emphasis: _unit_scores(eta, rows, method, units, emphasis), powers[:2])
        variance = _outer_product(trended - dot(absorbed, plain), rows, units)
    return xp.where(testable, score, np.nan), variance
