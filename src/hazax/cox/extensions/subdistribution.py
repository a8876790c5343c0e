"""Fine and Gray's risk sets, in which a row that fails of another cause stays, with weight G(t−) / G(its time−).

That weight is a factor of the row times one of the slot. So such a row gets a second piece in the cover, running to
the end of its stratum, and the Cox engine does the rest without any row being repeated.

G is the chance of being under observation. With delayed entry it is proportional to the number at risk over the
survival from all causes (Geskus, 2011, Biometrics 67, 39–49).
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from hazax._core.arrays import concrete_value, namespace, padded, run_starts
from hazax._core.checks import Checker
from hazax._core.compiling import row_kernel, stepwise
from hazax._core.numerics.linalg import dot, map_columns
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData
from hazax.cox.likelihood import PartialLikelihood
from hazax.errors import Status
from hazax.nonparametric.by_slot import Table
from hazax.nonparametric.product_limit import Exits, just_before, product_limit
from hazax.risk.building import Outcome, build
from hazax.risk.cover import Cover
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_sum
from hazax.risk.slots import timeline
from hazax.risk.sums import add_events, take_or_fill
from hazax.risk.units import Units, outer_product

type Observation = Exits | RiskSets
"""What G is estimated from: the censorings, or with delayed entry the index of the events of every cause."""


def observation_of(outcome: Outcome, size: int) -> Observation:
    """From a checked outcome whose events are cause numbers. It is padded to `size` rows."""
    time, causes, start, strata = outcome
    if start is not None:
        return build(outcome._replace(event=causes > 0), Checker(), size)
    exits = Exits.of(timeline(time, causes == 0, None, strata), causes == 0)
    return jax.tree.map(lambda values: padded(values, size), exits)


def _observed_share(observation: Observation, weights: AnyArray) -> AnyArray:
    """Per row with an event, G just before its time, up to a constant."""
    xp = namespace(observation, weights)
    if isinstance(observation, Exits):
        uncensored = product_limit(observation.hazard(weights), observation.opens)
        share = just_before(uncensored, observation.opens)[observation.moment]
    else:
        table = Table(observation, weights)
        before = take_or_fill(table.survival_before(), observation.event_slot, 1)
        share = take_or_fill(table.at_risk, observation.event_slot, 1) / xp.where(weights > 0, before, 1)
    return xp.where(weights > 0, share, 1)


def _factors(risk: RiskSets, share: AnyArray, is_counted: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Of the cover's pieces and levels, from G at each row's time. All but the last of each are 1."""
    xp, cover = namespace(share), risk.cover
    counted = is_counted.astype(share.dtype)
    at_slots = add_events(share * counted, risk) / xp.maximum(add_events(counted, risk), 1)
    assert cover.lookup is not None
    return (
        xp.pad(1 / share[None], [(len(cover.cells) - 1, 0), (0, 0)], constant_values=1),
        xp.pad(at_slots[None], [(len(cover.lookup) - 1, 0), (0, 0)], constant_values=1),
    )


@stepwise
def _factors_under(risk: RiskSets, observation: Observation, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    return _factors(risk, _observed_share(observation, weights), weights > 0)


def _with_factors(risk: RiskSets, factors: tuple[AnyArray, ...]) -> RiskSets:
    return dataclasses.replace(risk, cover=Cover(*risk.cover[:3], *factors))


def reweighted(risk: RiskSets, observation: Observation, weights: AnyArray) -> RiskSets:
    """Fine and Gray's risk sets, with G estimated under these case weights."""
    return _with_factors(risk, _factors_under(risk, observation, weights))


def subdistribution_sets(
    risk: RiskSets, competing: AnyArray, observation: Observation, weights: AnyArray, checker: Checker
) -> RiskSets:
    """From the index of the cause's own events."""
    xp, size, own = namespace(risk, competing), risk.n_slots, risk.cover
    slots, after = xp.arange(size, dtype="int32"), xp.minimum(risk.end, size - 1)
    stays = competing & (risk.end < size)
    if risk.labels is not None:
        stays &= risk.slot_label[after] == risk.labels[risk.stratum]
    n_cells = len(own.opens) + size

    def renumbered(cells: AnyArray) -> AnyArray:
        return xp.where(cells < len(own.opens), cells, n_cells)

    # Cells are summed backward, so the further level holds the slots mirrored.
    cover = Cover(
        cells=(*map(renumbered, own.cells), xp.where(stays, n_cells - 1 - after, n_cells)),
        opens=xp.concatenate([own.opens, run_starts(risk.slot_label)[::-1]]),
        lookup=xp.vstack([slots if own.lookup is None else renumbered(own.lookup), n_cells - 1 - slots]),
    )
    # A row that left before the first event now covers a slot, so it must not be taken for one that is never at risk.
    risk = reweighted(dataclasses.replace(risk, end=risk.end + stays, cover=cover), observation, weights)
    if isinstance(observation, RiskSets):
        inverses = concrete_value(risk.cover.piece_factors)[-1]
        rule = "must not come after a time at which everyone at risk failed"
        remedy = "The incidence is complete by then. Raise `start` to a time from which more rows are at risk."
        checker.require(inverses > 0, observation.event, "An event", rule, remedy, Status.BAD_TIME)
    return risk


def _relative_change(observation: Observation, weights: AnyArray, influence: AnyArray) -> AnyArray:
    """Of G at each row's time, when the weights are multiplied by `influence`."""
    if isinstance(observation, RiskSets):
        return _observed_share(observation, weights * influence) / _observed_share(observation, weights)
    # Fine and Gray's variance takes G as exp(−hazard), up to and including the row's time.
    change = observation.hazard(weights) - observation.hazard(weights * influence)
    return jnp.exp(running_sum((~observation.opens).astype(change.dtype), change)[observation.moment])


@row_kernel
def _censoring_pullback(eta: AnyArray, weights: AnyArray, risk: RiskSets, observation: Observation) -> Any:
    """The transposed slope of the rows' residuals in each row's influence on the censoring weights."""

    def residuals(influence: AnyArray) -> AnyArray:
        pieces, levels = _factors(risk, _relative_change(observation, weights, influence), weights > 0)
        moved = _with_factors(risk, (risk.cover.piece_factors * pieces, risk.cover.level_factors * levels))
        return -PartialLikelihood(moved, weights, False).slopes(eta).expected

    return jax.vjp(residuals, jnp.ones_like(eta))[1]


@row_kernel
def _pulled_back(pullback: Any, column: AnyArray) -> AnyArray:
    return pullback(column)[0]


@stepwise
def subdistribution_sandwich(
    coef: AnyArray, data: CoxData, observation: Observation, inverse: AnyArray, units: Units
) -> AnyArray:
    """Each row moves the score through its own terms, and through the censoring weights of the others."""
    eta = data.linear_predictor(coef)
    pullback = _censoring_pullback(eta, data.weights, data.risk, observation)
    attribute = data.likelihood().attribution(eta)
    scores = map_columns(
        lambda column: units.totals(attribute(column)[0] + _pulled_back(pullback, column)), data.columns
    )
    return outer_product(dot(inverse, scores))
