"""The compiled kernels behind residuals, robust covariance and the proportional-hazards test."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from hazax.compiling import kernel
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


def _per_weight(values: Array, weights: Array) -> Array:
    return jnp.where(weights > 0, values / jnp.where(weights > 0, weights, 1), 0)


def _martingale(eta: Array, rows: Rows, method: TieMethod, deviance: bool) -> Array:
    died = jnp.where(rows.risk.event & (rows.weights > 0), 1, jnp.zeros_like(eta))
    expected = _per_weight(PartialLikelihood(rows.risk, rows.weights, method.efron).expected(eta), rows.weights)
    if not deviance:
        return died - expected
    half = expected - died - jnp.log(jnp.where(died > 0, expected, 1))
    return jnp.sign(died - expected) * jnp.sqrt(2 * jnp.maximum(half, 0))


@partial(over_shards, row_axes=lambda kind: 0 if kind in FROM_SCORES else 1)
@partial(kernel, static=("kind",))
def residuals_at(coef: Array, rows: Rows, method: TieMethod, inverse: Array | None, kind: str) -> Array:
    """(rows,) or (columns, rows). `inverse` is A⁻¹, which dfbeta and the scaled Schoenfeld residuals need."""
    eta, weights, risk = rows.linear_predictor(coef), rows.weights, rows.risk
    if kind in FROM_SCORES:
        return _martingale(eta, rows, method, kind == "deviance")
    attribute, died = method.likelihood(risk, weights).attribution(eta), risk.event & (weights > 0)

    def of_column(column: Array) -> Array:
        scores, means = attribute(column)
        if kind.endswith("schoenfeld"):
            return jnp.where(died, column - read(means, risk.event_slot), 0)
        return scores if kind == "dfbeta" else _per_weight(scores, weights)

    values = map_columns(of_column, rows.columns)
    if kind == "scaled_schoenfeld":
        scaled = dot(inverse * risk.total(died.sum()).astype(eta.dtype), values)
        return jnp.where(died, scaled + coef[:, None], 0)
    return dot(inverse, values) if kind == "dfbeta" else values


@over_shards
@kernel
def log_likelihood_at(coef: Array, rows: Rows, method: TieMethod) -> Array:
    return method.likelihood(rows.risk, rows.weights).value(rows.linear_predictor(coef))


def _unit_scores(eta: Array, rows: Rows, method: TieMethod, units: Units, emphasis: Array | None = None) -> Array:
    """(columns, units): weighted score residuals, summed. Where rows are the units, each device has its own."""
    attribute = method.likelihood(rows.risk, rows.weights, emphasis).attribution(eta)
    sums = map_columns(lambda column: units.totals(attribute(column)[0]), rows.columns)
    return sums if units.codes is None else rows.risk.total(sums)


def _outer_product(sums: Array, rows: Rows, units: Units) -> Array:
    return rows.risk.total(outer_product(sums)) if units.codes is None else outer_product(sums)


@over_shards
@kernel
def sandwich_at(coef: Array, rows: Rows, method: TieMethod, inverse: Array, units: Units) -> Array:
    """A⁻¹ B A⁻¹, B being the outer product of the units' scores."""
    return _outer_product(dot(inverse, _unit_scores(rows.linear_predictor(coef), rows, method, units)), rows, units)


def _whitening(information: Array, penalty: Array) -> Array:
    penalised = information + 2 * penalty * jnp.eye(len(information), dtype=information.dtype)
    return whitening((penalised + penalised.T) / 2)


@over_shards
@kernel
def inverse_at(coef: Array, rows: Rows, method: TieMethod, penalty: Array) -> Array:
    half = _whitening(derivatives_at(coef, rows, method).information, penalty)
    return dot(half.T, half)


@over_shards
@kernel
def trend_score(
    coef: Array, rows: Rows, method: TieMethod, penalty: Array, trend: Array, units: Units | None
) -> tuple[Array, Array]:
    """The score for adding x · g(t) to the model, and its variance, both adjusted for the estimation of `coef`.

    `trend` is g at each row's time. The blocks of the enlarged information weigh each event time by 1, g and g².
    """
    eta, risk, died = rows.linear_predictor(coef), rows.risk, rows.risk.event & (rows.weights > 0)
    deaths, totals = (add_events(jnp.where(died, x, 0 * eta), risk) for x in (1, trend))
    by_slot = jnp.where(deaths > 0, totals / jnp.maximum(deaths, 1) - totals.sum() / deaths.sum(), 0)
    powers = jnp.stack([jnp.ones_like(by_slot), by_slot, by_slot**2])

    def derivatives(emphasis: Array) -> tuple[Array, Array]:
        at = method.likelihood(risk, rows.weights, emphasis).derivatives(eta, rows.columns)
        return rows.project(at.residuals), at.information

    scores, blocks = lax.map(derivatives, powers)
    half = _whitening(blocks[0], penalty)
    overlap = dot(half, blocks[1])
    absorbed = dot(overlap.T, half)
    score = scores[1] - dot(absorbed, scores[0] - 2 * penalty * coef)
    variance = blocks[2] + 2 * penalty * jnp.eye(len(coef), dtype=eta.dtype) - dot(overlap.T, overlap)
    # If g is constant wherever a column varies, only rounding is left of its variance.
    testable = jnp.diag(variance) > jnp.finfo(eta.dtype).eps ** 0.9 * jnp.diag(blocks[2]) * 100
    if units is not None:
        plain, trended = lax.map(lambda emphasis: _unit_scores(eta, rows, method, units, emphasis), powers[:2])
        variance = _outer_product(trended - dot(absorbed, plain), rows, units)
    return jnp.where(testable, score, jnp.nan), variance
