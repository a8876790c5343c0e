"""The baseline hazard, and its uncertainty."""

from typing import Any, NamedTuple

from hazax.arrays import AnyArray, changes, namespace
from hazax.compiling import stepwise
from hazax.cox.likelihood import PartialLikelihood, Terms
from hazax.linalg import map_columns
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


def _tie_totals(terms: Terms, sums: RiskSums) -> list[AnyArray]:
    """Per slot, what Efron's factors f add to Σ mean weight · 1/f, to the same of 1/f², and to the survivors' part."""
    if (ties := terms.efron) is None:
        return [0 * terms.slot_weights] * 3
    inverse = 1 / ties.factors(ties.log_share(sums.logs, sums.shift))
    square = inverse * inverse
    excesses = (inverse - 1, square - 1, inverse - (1 - ties.gone) * square)
    by_tie = (terms.risk.total(add_up(excess, ties.owner, len(ties.slots))) for excess in excesses)
    return [add_up(ties.mean_weights * totals, ties.slots, len(sums.logs)) for totals in by_tie]


def baseline_hazard(model: PartialLikelihood, eta: AnyArray, means: Any = None) -> tuple[Baseline, Uncertainty]:
    """A jump is Σ weight / denominator over a slot's events. `means` is passed on to the uncertainty."""
    xp, risk = namespace(eta, model.weights), model.risk
    sums = model.sums(xp.where(model.weights > 0, eta, 0))
    by_slot = (model.terms.slot_weights, sums.logs, sums.shift, *_tie_totals(model.terms, sums))
    weights, log_totals, shift, excess, square_excess, survivors = (values[: risk.n_slots] for values in by_slot)
    numerators = xp.where(weights > 0, weights + excess, 1)
    jumps = xp.where(weights > 0, xp.log(numerators) - log_totals - shift, lowest(eta.dtype))
    top, decay = running_scale(jumps, changes(risk.slot_label))
    logs = top + xp.log(running_sum(decay, xp.exp(jumps - top)))
    uncertainty = Uncertainty((weights + square_excess) / numerators**2, survivors / numerators, means)
    return Baseline(risk.slot_time, risk.slot_label, logs, jumps, risk.labels), uncertainty


@stepwise
def accumulated(baseline: Baseline, uncertainty: Uncertainty) -> tuple[AnyArray, AnyArray]:
    """Per step, v and the (columns, steps) m such that log H at x has variance v + (x − m)ᵀ Σ (x − m)."""
    xp, logs = namespace(baseline, uncertainty), baseline.log_cumulative_hazard
    earlier = xp.where(changes(baseline.stratum), 0, xp.exp(xp.minimum(xp.roll(logs, 1) - logs, 0)))
    latest = xp.exp(baseline.log_jump - logs)

    def running_mean(means: AnyArray) -> AnyArray:
        return running_sum(earlier, latest * (means + uncertainty.survivors_part * (xp.roll(means, -1) - means)))

    return running_sum(earlier**2, latest**2 * uncertainty.jump_variance), map_columns(running_mean, uncertainty.means)
