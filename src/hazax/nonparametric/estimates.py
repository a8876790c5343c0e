"""Curves without a model, with a value for each slot. The index's strata are the groups."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax.arrays import changes
from hazax.compiling import kernel
from hazax.linalg import gram, map_columns
from hazax.nonparametric.influence import Part, Visits, jackknife_variance
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_product, running_sum
from hazax.risk.sums import RiskSums, add_events, add_up


class Curve(NamedTuple):
    value: Any
    variance: Any


class Table:
    """The weight at risk, and of the events, in each slot."""

    def __init__(self, risk: RiskSets, weights: Array):
        self.risk, self.weights, self.opens = risk, weights, changes(risk.slot_label)
        self.sums = RiskSums(jnp.zeros_like(weights), weights, risk)
        self.at_risk, self.events = self.sums.totals, self.of_events(jnp.ones_like(weights))
        self.hazard = self.events / self.at_risk
        # Where all fail, the two weights were added up in different orders.
        self.left = jnp.where(self.hazard > 1 - 100 * jnp.finfo(weights.dtype).eps, 0, 1 - self.hazard)
        self.per_survivor = jnp.where(self.left > 0, 1 / (self.at_risk * jnp.where(self.left > 0, self.left, 1)), 0)

    def of_events(self, values: Array) -> Array:
        return add_events(self.weights * values, self.risk)

    def accumulated(self, values: Array) -> Array:
        return running_sum((~self.opens).astype(values.dtype), values)

    def survival(self) -> Array:
        return running_product(self.left, self.opens)

    def survival_before(self) -> Array:
        return jnp.where(self.opens, 1, jnp.roll(self.survival(), 1))


@kernel
def kaplan_meier(risk: RiskSets, weights: Array, visits: Visits | None = None) -> Curve:
    """With Greenwood's variance, or given the units' `visits`, the infinitesimal jackknife's."""
    table = Table(risk, weights)
    survival = table.survival()
    if visits is None:
        return Curve(survival, survival**2 * table.accumulated(table.hazard * table.per_survivor))
    return Curve(survival, jackknife_variance(table, visits, [Part(risk.event, table.per_survivor, survival)]))


@kernel
def nelson_aalen(risk: RiskSets, weights: Array, visits: Visits | None = None) -> Curve:
    table = Table(risk, weights)
    total = table.accumulated(table.hazard)
    if visits is None:
        return Curve(total, table.accumulated(table.hazard / table.at_risk))
    return Curve(total, jackknife_variance(table, visits, [Part(risk.event, 1 / table.at_risk, jnp.ones_like(total))]))


@partial(kernel, static=("n_causes",))
def aalen_johansen(risk: RiskSets, weights: Array, cause: Array, visits: Visits, n_causes: int) -> Curve:
    """(causes, slots) cumulative incidences, with jackknife variances. `cause` counts from 0."""
    table = Table(risk, weights)
    gain = table.survival_before() / table.at_risk

    def of_cause(number: Array) -> Curve:
        own = risk.event & (cause == number)
        incidence = table.accumulated(gain * table.of_events(own))
        # An event adds to its own cause at once, and takes its share of all later incidence from every cause.
        parts = [
            Part(own, gain, jnp.ones_like(gain)),
            Part(risk.event, table.per_survivor * incidence, jnp.ones_like(gain)),
            Part(risk.event, table.per_survivor, -incidence),
        ]
        return Curve(incidence, jackknife_variance(table, visits, parts))

    return lax.map(of_cause, jnp.arange(n_causes))


@partial(kernel, static=("n_groups",))
def log_rank(risk: RiskSets, weights: Array, group: Array, powers: Array, n_groups: int) -> tuple[Array, Array, Array]:
    """Per group, the observed and expected events, and their difference's covariance. `weights` count rows."""
    table = Table(risk, weights)
    before = table.survival_before()
    emphasis = before ** powers[0] * (1 - before) ** powers[1]
    shares = map_columns(lambda number: table.sums.mean((group == number) * 1.0), jnp.arange(n_groups))
    spread = emphasis**2 * table.events * table.left * table.at_risk / jnp.maximum(table.at_risk - 1, 1)
    observed = add_up(weights * jnp.append(emphasis, 0.0)[risk.event_slot], group, n_groups)
    return observed, shares @ (emphasis * table.events), jnp.diag(shares @ spread) - gram(shares, spread)


def log_rank_statistic(observed: np.ndarray, expected: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """And its degrees of freedom: the directions in which the groups' counts can vary."""
    spectrum, axes = np.linalg.eigh(covariance)
    varies = spectrum > 1e-11 * max(spectrum[-1], 1e-3 * expected.max())
    return float(np.sum(((observed - expected) @ axes[:, varies]) ** 2 / spectrum[varies])), int(varies.sum())
