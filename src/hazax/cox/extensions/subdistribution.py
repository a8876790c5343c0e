"""Fine and Gray's risk sets, in which a row that fails of another cause stays, with weight G(t−) / G(its time−).

That weight is a factor of the row times one of the slot. So such a row gets a second piece in the cover, running to
the end of its stratum, and the Cox engine does the rest without any row being repeated.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from hazax._core.arrays import namespace, padded, run_starts, stop_gradient
from hazax._core.compiling import row_kernel, stepwise
from hazax._core.numerics.linalg import dot, map_columns
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData
from hazax.cox.likelihood import PartialLikelihood
from hazax.nonparametric.product_limit import Exits, just_before, product_limit
from hazax.risk.cover import Cover
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_sum
from hazax.risk.slots import timeline
from hazax.risk.sums import add_events
from hazax.risk.units import Units, outer_product


def censorings(time: AnyArray, is_censored: AnyArray, strata: AnyArray | None, size: int) -> Exits:
    """The rows' exits, with the censored ones marked, and padded to `size` rows and moments."""
    exits = Exits.of(timeline(time, is_censored, None, strata), is_censored)
    return jax.tree.map(lambda values: padded(values, size), exits)


def _weighted(risk: RiskSets, uncensored: AnyArray) -> RiskSets:
    """With the factors that follow from G at each row's time."""
    xp = namespace(uncensored)
    at_slots = add_events(uncensored, risk) / xp.maximum(add_events(xp.ones_like(uncensored), risk), 1)
    factors = (xp.stack([xp.ones_like(values), values]) for values in (1 / uncensored, at_slots))
    return dataclasses.replace(risk, cover=Cover(*risk.cover[:3], *factors))


@stepwise
def _with_censoring_weights(risk: RiskSets, censoring: Exits, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    uncensored = product_limit(censoring.hazard(weights), censoring.opens)
    cover = _weighted(risk, just_before(uncensored, censoring.opens)[censoring.moment]).cover
    return cover.piece_factors, cover.level_factors


def subdistribution_sets(risk: RiskSets, competing: AnyArray, censoring: Exits, weights: AnyArray) -> RiskSets:
    """From the index of the cause's own events, which has no start times."""
    xp, size, (own,), closes = namespace(risk), risk.n_slots, risk.cover.cells, risk.cover.opens
    slots, after = xp.arange(size, dtype="int32"), xp.minimum(risk.end, size - 1)
    stays = competing & (risk.end < size)
    if risk.labels is not None:
        stays &= risk.slot_label[after] == risk.labels[risk.stratum]
    # Cells are summed backward, so the second level holds the slots mirrored.
    cells = (xp.where(own < size, own, 2 * size), xp.where(stays, 2 * size - 1 - after, 2 * size))
    cover = Cover(
        cells, xp.concatenate([closes, run_starts(risk.slot_label)[::-1]]), xp.stack([slots, 2 * size - 1 - slots])
    )
    # A row that left before the first event now covers a slot, so it must not be taken for one that is never at risk.
    risk = dataclasses.replace(risk, end=risk.end + stays, cover=cover)
    factors = map(xp.asarray, _with_censoring_weights(risk, censoring, weights))
    return dataclasses.replace(risk, cover=Cover(*cover[:3], *factors))


@row_kernel
def _censoring_pullback(eta: AnyArray, weights: AnyArray, risk: RiskSets, censoring: Exits) -> Any:
    """The transposed slope of the rows' residuals in each row's influence on the censoring weights."""

    def residuals(influence: AnyArray) -> AnyArray:
        total = running_sum(~censoring.opens * 1.0, censoring.hazard(weights * influence))[censoring.moment]
        moved = _weighted(risk, jnp.exp(stop_gradient(total) - total)).cover
        factors = (risk.cover.piece_factors * moved.piece_factors, risk.cover.level_factors * moved.level_factors)
        weighted = dataclasses.replace(risk, cover=Cover(*risk.cover[:3], *factors))
        return -PartialLikelihood(weighted, weights, False).slopes(eta).expected

    return jax.vjp(residuals, jnp.ones_like(eta))[1]


@row_kernel
def _pulled_back(pullback: Any, column: AnyArray) -> AnyArray:
    return pullback(column)[0]


@stepwise
def subdistribution_sandwich(
    coef: AnyArray, data: CoxData, censoring: Exits, inverse: AnyArray, units: Units
) -> AnyArray:
    """Each row moves the score through its own terms, and through the censoring weights of the others."""
    eta = data.linear_predictor(coef)
    pullback = _censoring_pullback(eta, data.weights, data.risk, censoring)
    attribute = data.likelihood().attribution(eta)
    scores = map_columns(
        lambda column: units.totals(attribute(column)[0] + _pulled_back(pullback, column)), data.columns
    )
    return outer_product(dot(inverse, scores))
