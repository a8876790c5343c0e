"""The baseline hazard, and reading it at given times."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax.arrays import AnyArray, changes, namespace
from hazax.cox.likelihood import PartialLikelihood
from hazax.risk.index import RiskSets
from hazax.risk.scan import log_running_sum, lowest
from hazax.risk.sums import RiskSums, add_up


class Baseline(NamedTuple):
    """The cumulative hazard at a linear predictor of 0, as steps in order of stratum and time.

    Some steps add nothing, and a time may repeat.
    """

    time: AnyArray
    stratum: AnyArray
    log_cumulative_hazard: AnyArray
    """In the log domain, since the hazard at 0 can be far outside the range of a float."""
    strata: AnyArray | None
    """The codes of all the strata, those without events too, in order; `None` if there were no strata."""


def log_jumps(model: PartialLikelihood, sums: RiskSums) -> Array:
    """Per slot, the log of the hazard's jump: Σ weight / denominator over its events."""
    logs, numerators = sums.logs, model.slot_weights
    if (ties := model.efron) is not None:
        excess = add_up(1 / ties.factors(model.log_share(logs, sums.shift)) - 1, ties.owner, len(ties.slots))
        numerators += add_up(ties.mean_weights * excess, ties.slots, len(numerators))
    jumps = jnp.log(jnp.where(numerators > 0, numerators, 1)) - logs - sums.shift
    return jnp.where(numerators > 0, jumps, lowest(logs.dtype))


def baseline_hazard(eta: Array, weights: Array, risk: RiskSets, efron: bool) -> Baseline:
    jumps = log_jumps(PartialLikelihood(risk, weights, efron), RiskSums(jnp.where(weights > 0, eta, 0), weights, risk))
    return Baseline(risk.slot_time, risk.slot_label, log_running_sum(jumps, changes(risk.slot_label)), risk.labels)


def stratum_steps(baseline: Baseline, strata: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The range of steps that belongs to each of `strata`."""
    xp = namespace(baseline, strata)
    return xp.searchsorted(baseline.stratum, strata, "left"), xp.searchsorted(baseline.stratum, strata, "right")


def count_up_to(ordered: AnyArray, low: AnyArray, high: AnyArray, limit: AnyArray) -> AnyArray:
    """`searchsorted(ordered, limit, "right")` within ranges [low, high), which broadcast against `limit`."""
    xp = namespace(ordered, low, high, limit)
    ordered, position = xp.asarray(ordered), low
    for bit in reversed(range(len(ordered).bit_length())):
        further = position + (1 << bit)
        fits = (further <= high) & (ordered[xp.minimum(further, len(ordered)) - 1] <= limit)
        position = xp.where(fits, further, position)
    return position


def steps_at(baseline: Baseline, times: AnyArray, strata: AnyArray | None) -> AnyArray:
    """(rows or 1, times): the last step at or before each time, or −1 before the stratum's first."""
    xp = namespace(baseline, times, strata)
    if strata is None:
        return xp.searchsorted(baseline.time, times, "right")[None] - 1
    by_stratum = baseline.strata is not None and len(baseline.strata) < len(strata)
    low, high = (edge[:, None] for edge in stratum_steps(baseline, baseline.strata if by_stratum else strata))
    position = count_up_to(baseline.time, low, high, times)
    steps = xp.where(position > low, position - 1, -1)
    return steps[xp.searchsorted(baseline.strata, strata)] if by_stratum else steps


def at_steps(values: AnyArray, steps: AnyArray, before: float) -> AnyArray:
    """Per-step `values` read at `steps`, and `before` where that is −1."""
    xp = namespace(values, steps)
    return xp.concatenate([values, xp.full((1, *values.shape[1:]), before, values.dtype)])[steps]


def hazard_from_logs(log_baseline: AnyArray, eta: AnyArray) -> AnyArray:
    """exp(log_baseline + eta), capped where exp would overflow, so that gradients stay finite."""
    xp = namespace(log_baseline, eta)
    logs = log_baseline + eta[:, None]
    return xp.exp(xp.minimum(logs, float(np.floor(np.log(np.finfo(logs.dtype).max)))))


def cumulative_hazard_at(baseline: Baseline, eta: AnyArray, times: AnyArray, strata: AnyArray | None) -> AnyArray:
    return hazard_from_logs(at_steps(baseline.log_cumulative_hazard, steps_at(baseline, times, strata), -np.inf), eta)
