"""Curves without a model, with a value for each slot. The index's strata are the groups."""

from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import namespace, run_starts
from hazax._core.compiling import stepwise
from hazax._core.control import map_items
from hazax._core.roles import AnyArray, Static
from hazax._core.threads import LONG
from hazax.nonparametric.influence import Part, Visits, jackknife_variance
from hazax.nonparametric.product_limit import just_before, product_limit
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_sum
from hazax.risk.sums import RiskSums, add_events


class Curve(NamedTuple):
    value: Any
    variance: Any


class Table:
    """The weight at risk, and of the events, in each slot."""

    def __init__(self, risk: RiskSets, weights: AnyArray):
        self.risk, self.weights, self.opens = risk, weights, run_starts(risk.slot_label)
        self.xp = xp = namespace(risk, weights)
        self.sums = RiskSums.of_weights(weights, risk)
        self.at_risk, self.events = self.sums.totals, add_events(weights, risk)
        hazard = self.events / self.at_risk
        # Where all fail, the two weights were added up in different orders.
        self.hazard = xp.where(hazard > 1 - 100 * np.finfo(weights.dtype).eps, 1, hazard)
        self.left = 1 - self.hazard
        self.per_survivor = xp.where(self.left > 0, 1 / (self.at_risk * xp.where(self.left > 0, self.left, 1)), 0)

    def of_events(self, values: AnyArray) -> AnyArray:
        return add_events(self.weights * values, self.risk)

    def accumulated(self, values: AnyArray) -> AnyArray:
        return running_sum((~self.opens).astype(values.dtype), values)

    def survival(self) -> AnyArray:
        return product_limit(self.hazard, self.opens)

    def survival_before(self) -> AnyArray:
        return just_before(self.survival(), self.opens)


@stepwise
def kaplan_meier(risk: RiskSets, weights: AnyArray, visits: Visits | None = None) -> Curve:
    """With Greenwood's variance, or given the units' `visits`, the infinitesimal jackknife's."""
    table = Table(risk, weights)
    survival = table.survival()
    if visits is None:
        return Curve(survival, survival**2 * table.accumulated(table.hazard * table.per_survivor))
    return Curve(survival, jackknife_variance(table, visits, [Part(risk.event, table.per_survivor, survival)]))


@stepwise
def nelson_aalen(risk: RiskSets, weights: AnyArray, visits: Visits | None = None) -> Curve:
    table = Table(risk, weights)
    total = table.accumulated(table.hazard)
    if visits is None:
        return Curve(total, table.accumulated(table.hazard / table.at_risk))
    return Curve(
        total, jackknife_variance(table, visits, [Part(risk.event, 1 / table.at_risk, table.xp.ones_like(total))])
    )


@stepwise
def aalen_johansen(risk: RiskSets, weights: AnyArray, cause: AnyArray, visits: Visits, n_causes: Static[int]) -> Curve:
    """(causes, slots) cumulative incidences, with jackknife variances. `cause` counts from 0."""
    table = Table(risk, weights)
    xp, gain = table.xp, table.survival_before() / table.at_risk

    def of_cause(number: AnyArray) -> Curve:
        own = risk.event & (cause == number)
        incidence = table.accumulated(gain * table.of_events(own))
        # An event adds to its own cause at once, and takes its share of all later incidence from every cause.
        parts = [
            Part(own, gain, xp.ones_like(gain)),
            Part(risk.event, table.per_survivor * incidence, xp.ones_like(gain)),
            Part(risk.event, table.per_survivor, -incidence),
        ]
        return Curve(incidence, jackknife_variance(table, visits, parts))

    return map_items(of_cause, xp.arange(n_causes), in_threads=risk.n_rows >= LONG)
