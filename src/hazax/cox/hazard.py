"""The baseline hazard, and its uncertainty."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, changes
from hazax.cox.likelihood import PartialLikelihood
from hazax.linalg import map_columns
from hazax.risk.index import RiskSets
from hazax.risk.scan import lowest, running_scale, running_sum
from hazax.risk.sums import RiskSums, add_up


class Baseline(NamedTuple):
    """The cumulative hazard at a linear predictor of 0, as steps in order of stratum and time.

    Some steps add nothing, and a time may repeat.
    """

    time: AnyArray
    stratum: AnyArray
    log_cumulative_hazard: AnyArray
    """In the log domain, since the hazard at 0 can be far outside the range of a float."""
    log_jump: AnyArray
    strata: AnyArray | None
    """The codes of all the strata, those without events too, in order; `None` if there were no strata."""


class Uncertainty(NamedTuple):
    """Per step, what gives the variance of a log cumulative hazard: `variance` + (x − `means`)ᵀ Σ (x − `means`)."""

    variance: AnyArray
    means: AnyArray
    """(columns, steps): the risk sets' mean covariates so far, weighted by the hazard's jumps."""


def _tie_totals(model: PartialLikelihood, sums: RiskSums, term: Callable[[Array, Array], Array]) -> Array:
    """Per slot, Σ mean weight · term(Efron's factor, r/d) over its events, less what Breslow's factor of 1 gives."""
    if (ties := model.efron) is None:
        return jnp.zeros_like(sums.logs)
    factors = ties.factors(model.log_share(sums.logs, sums.shift))
    excess = term(factors, ties.gone) - term(jnp.ones_like(factors), jnp.zeros_like(factors))
    return add_up(ties.mean_weights * add_up(excess, ties.owner, len(ties.slots)), ties.slots, len(sums.logs))


def baseline_hazard(
    eta: Array, weights: Array, risk: RiskSets, efron: bool, columns: Array | None = None
) -> tuple[Baseline, Uncertainty | None]:
    """A jump is Σ weight / denominator over a slot's events. With `columns`, the uncertainty is computed too."""
    model, sums = PartialLikelihood(risk, weights, efron), RiskSums(jnp.where(weights > 0, eta, 0), weights, risk)
    has_events, opens, empty = model.slot_weights > 0, changes(risk.slot_label), lowest(eta.dtype)
    numerators = jnp.where(has_events, model.slot_weights + _tie_totals(model, sums, lambda factor, _: 1 / factor), 1)
    jumps = jnp.where(has_events, jnp.log(numerators) - sums.logs - sums.shift, empty)
    top, decay = running_scale(jumps, opens)
    scaled = jnp.where(has_events, jnp.exp(jumps - top), 0)
    total = running_sum(decay, scaled)
    total = jnp.where(total > 0, total, 1)
    baseline = Baseline(risk.slot_time, risk.slot_label, top + jnp.log(total), jumps, risk.labels)
    if columns is None:
        return baseline, None

    squares = model.slot_weights + _tie_totals(model, sums, lambda factor, _: factor**-2)
    variance = running_sum(decay**2, scaled**2 * squares / numerators**2) / total**2
    # Efron's later denominators are partly over the survivors alone, whose mean is the next slot's.
    survivors_part = _tie_totals(model, sums, lambda factor, gone: (factor - 1 + gone) / factor**2) / numerators

    def running_mean(column: Array) -> Array:
        means = sums.mean(column)
        return running_sum(decay, scaled * (means + survivors_part * (jnp.roll(means, -1) - means))) / total

    return baseline, Uncertainty(variance, map_columns(running_mean, columns))
