"""Fine and Gray's risk sets, in which a row that fails of another cause stays, with weight G(t−) / G(its time−).

That weight is a factor of the row times one of the slot. So such a row gets a second piece in the cover, running to
the end of its stratum, and the Cox engine does the rest without any row being repeated.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, changes, namespace, padded
from hazax.compiling import kernel
from hazax.cox.design import Rows
from hazax.cox.likelihood import PartialLikelihood
from hazax.linalg import dot, map_columns
from hazax.risk.cover import Cover
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_product, running_sum
from hazax.risk.slots import timeline
from hazax.risk.sums import add_events, add_up
from hazax.risk.units import Units, outer_product


class Censoring(NamedTuple):
    """The censorings, on the distinct times of each stratum."""

    moment: AnyArray
    censored: AnyArray
    """Both per row."""
    opens: AnyArray
    """Per moment, whether it is its stratum's first."""

    @classmethod
    def of(cls, time: AnyArray, censored: AnyArray, strata: AnyArray | None, size: int) -> "Censoring":
        line = timeline(time, censored, None, strata)
        return cls(*(padded(values, size) for values in (line.stop_moment, censored, changes(line.moment_label))))

    def hazard(self, weights: Array) -> Array:
        continues = ~jnp.roll(self.opens, -1) * 1.0
        at_risk = running_sum(continues, add_up(weights, self.moment, len(weights)), reverse=True)
        return add_up(weights * self.censored, self.moment, len(weights)) / jnp.where(at_risk > 0, at_risk, 1)


def _weighted(risk: RiskSets, uncensored: Array) -> RiskSets:
    """With the factors that follow from G at each row's time."""
    at_slots = add_events(uncensored, risk) / jnp.maximum(add_events(jnp.ones_like(uncensored), risk), 1)
    factors = (jnp.stack([jnp.ones_like(values), values]) for values in (1 / uncensored, at_slots))
    return dataclasses.replace(risk, cover=Cover(*risk.cover[:3], *factors))


@kernel
def _with_censoring_weights(risk: RiskSets, censoring: Censoring, weights: Array) -> tuple[Array, Array]:
    left = jnp.where(censoring.opens, 1, jnp.roll(1 - censoring.hazard(weights), 1))
    cover = _weighted(risk, running_product(left, censoring.opens)[censoring.moment]).cover
    return cover.piece_factors, cover.level_factors


def subdistribution_sets(risk: RiskSets, competing: AnyArray, censoring: Censoring, weights: AnyArray) -> RiskSets:
    """From the index of the cause's own events, which has no start times."""
    xp, size, (own,), closes = namespace(risk), risk.n_slots, risk.cover.cells, risk.cover.opens
    slots, after = xp.arange(size, dtype="int32"), xp.minimum(risk.end, size - 1)
    stays = competing & (risk.end < size)
    if risk.labels is not None:
        stays &= risk.slot_label[after] == risk.labels[risk.stratum]
    # Cells are summed backward, so the second level holds the slots mirrored.
    cells = (xp.where(own < size, own, 2 * size), xp.where(stays, 2 * size - 1 - after, 2 * size))
    cover = Cover(
        cells, xp.concatenate([closes, changes(risk.slot_label)[::-1]]), xp.stack([slots, 2 * size - 1 - slots])
    )
    # A row that left before the first event now covers a slot, so it must not be taken for one that is never at risk.
    risk = dataclasses.replace(risk, end=risk.end + stays, cover=cover)
    factors = map(xp.asarray, _with_censoring_weights(risk, censoring, weights))
    return dataclasses.replace(risk, cover=Cover(*cover[:3], *factors))


@kernel
def sandwich(coef: Array, rows: Rows, censoring: Censoring, inverse: Array, units: Units) -> Array:
    """Each row moves the score through its own terms, and through the censoring weights of the others."""
    eta, risk = rows.linear_predictor(coef), rows.risk

    def residuals(influence: Array) -> Array:
        total = running_sum(~censoring.opens * 1.0, censoring.hazard(rows.weights * influence))[censoring.moment]
        moved = _weighted(risk, jnp.exp(jax.lax.stop_gradient(total) - total)).cover
        factors = (risk.cover.piece_factors * moved.piece_factors, risk.cover.level_factors * moved.level_factors)
        weighted = dataclasses.replace(risk, cover=Cover(*risk.cover[:3], *factors))
        return -PartialLikelihood(weighted, rows.weights, False).expected(eta)

    through_censoring = jax.vjp(residuals, jnp.ones_like(eta))[1]
    attribute = PartialLikelihood(risk, rows.weights, False).attribution(eta)
    scores = map_columns(lambda column: units.totals(attribute(column)[0] + through_censoring(column)[0]), rows.columns)
    return outer_product(dot(inverse, scores))
