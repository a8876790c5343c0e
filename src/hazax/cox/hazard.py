"""The baseline hazard, and its uncertainty."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, changes
from hazax.compiling import kernel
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
    """Per step, what the variance of the cumulative hazard needs."""

    jump_variance: AnyArray
    """Relative to the jump squared."""
    survivors_part: AnyArray
    """The share of the jump that Efron's later denominators take over the survivors alone: the next step's rows."""
    means: AnyArray
    """(columns, steps): the mean covariates of the rows at risk, weighted by risk."""


def _tie_totals(model: PartialLikelihood, sums: RiskSums, term: Callable[[Array, Array], Array]) -> Array:
    """Per slot, Σ mean weight · term(Efron's factor, r/d) over its events, less what Breslow's factor of 1 gives."""
    if (ties := model.efron) is None:
        return jnp.zeros_like(sums.logs)
    factors = ties.factors(model.log_share(sums.logs, sums.shift))
    excess = term(factors, ties.gone) - term(jnp.ones_like(factors), jnp.zeros_like(factors))
    by_tie = model.risk.total(add_up(excess, ties.owner, len(ties.slots)))
    return add_up(ties.mean_weights * by_tie, ties.slots, len(sums.logs))


def baseline_hazard(
    eta: Array, weights: Array, risk: RiskSets, efron: bool, means: Array | None = None
) -> tuple[Baseline, Uncertainty]:
    """A jump is Σ weight / denominator over a slot's events. `means` is passed on to the uncertainty."""
    model, sums = PartialLikelihood(risk, weights, efron), RiskSums(jnp.where(weights > 0, eta, 0), weights, risk)
    has_events = model.slot_weights > 0
    numerators = jnp.where(has_events, model.slot_weights + _tie_totals(model, sums, lambda factor, _: 1 / factor), 1)
    jumps = jnp.where(has_events, jnp.log(numerators) - sums.logs - sums.shift, lowest(eta.dtype))
    top, decay = running_scale(jumps, changes(risk.slot_label))
    logs = top + jnp.log(running_sum(decay, jnp.exp(jumps - top)))
    squares = model.slot_weights + _tie_totals(model, sums, lambda factor, _: factor**-2)
    survivors = _tie_totals(model, sums, lambda factor, gone: (factor - 1 + gone) / factor**2)
    uncertainty = Uncertainty(squares / numerators**2, survivors / numerators, means)
    return Baseline(risk.slot_time, risk.slot_label, logs, jumps, risk.labels), uncertainty


@kernel
def accumulated(baseline: Baseline, uncertainty: Uncertainty) -> tuple[Array, Array]:
    """Per step, v and the (columns, steps) m such that log H at x has variance v + (x − m)ᵀ Σ (x − m)."""
    logs = baseline.log_cumulative_hazard
    earlier = jnp.where(changes(baseline.stratum), 0, jnp.exp(jnp.minimum(jnp.roll(logs, 1) - logs, 0)))
    latest = jnp.exp(baseline.log_jump - logs)

    def running_mean(means: Array) -> Array:
        return running_sum(earlier, latest * (means + uncertainty.survivors_part * (jnp.roll(means, -1) - means)))

    return running_sum(earlier**2, latest**2 * uncertainty.jump_variance), map_columns(running_mean, uncertainty.means)
