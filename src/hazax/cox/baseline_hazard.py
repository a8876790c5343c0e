"""The baseline hazard, and its uncertainty."""

from functools import partial
from typing import Any, NamedTuple

import jax

from hazax._core.arrays import namespace, padded_columns, run_starts
from hazax._core.checks import check_matrix
from hazax._core.compiling import stepwise
from hazax._core.inputs import checked_vector, checked_weights, nan_if_failed
from hazax._core.numerics.linalg import map_columns
from hazax._core.roles import AnyArray, ArrayLike, ByRow, Leading, Split, Static
from hazax.cox.likelihood import PartialLikelihood, Terms
from hazax.cox.ties import check_ties
from hazax.interop.adapter import adapted
from hazax.risk.index import RiskSets, checker_for
from hazax.risk.scan import lowest, running_scale, running_sum
from hazax.risk.sharded import over_shards
from hazax.risk.sums import RiskSums, segment_sum


class Baseline(NamedTuple):
    """The cumulative hazard at a linear predictor of 0, as steps in order of stratum and time.

    Some steps add nothing, and a time may repeat.

    Example:
        >>> import hazax, numpy as np
        >>> steps = hazax.cox.baseline([0.0, 0.0], hazax.risk_sets([1, 2], [1, 1]))
        >>> print(steps.time, np.exp(steps.log_cumulative_hazard))
        [1 2] [0.5 1.5]
    """

    time: AnyArray
    """(steps,) the event times."""
    stratum: AnyArray
    """(steps,) the code of each one's stratum."""
    log_cumulative_hazard: AnyArray
    """(steps,) in the log domain, since the hazard at 0 can be far outside the range of a float."""
    log_jump: AnyArray
    """(steps,) the log of what each step adds."""
    strata: AnyArray | None
    """The codes of all the strata, those without events too, in order; `None` if there were no strata."""


class Uncertainty(NamedTuple):
    """What the variance of the cumulative hazard needs, for each step of a `Baseline`.

    Example:
        >>> import hazax
        >>> risk = hazax.risk_sets([1, 2], [1, 1])
        >>> print(hazax.cox.baseline_with_uncertainty([0.0, 0.0], [[1.0], [0.0]], risk)[1].means)
        [[0.5 0. ]]
    """

    jump_variance: AnyArray
    """(steps,) the variance of each jump, relative to its square."""
    survivors_part: AnyArray
    """The share of the jump that Efron's later denominators take over the survivors alone: the next step's rows."""
    means: AnyArray
    """(columns, steps): the mean covariates of the rows at risk, weighted by risk."""


class Hazard(NamedTuple):
    """A baseline as a kernel gives it. The times bypass the kernel, which might narrow them."""

    log_cumulative_hazard: AnyArray
    log_jump: AnyArray
    uncertainty: Uncertainty | None

    def baseline(self, risk: RiskSets) -> Baseline:
        return Baseline(risk.slot_time, risk.slot_label, self.log_cumulative_hazard, self.log_jump, risk.labels)


def _tie_totals(terms: Terms, sums: RiskSums) -> list[AnyArray]:
    """Per slot, what Efron's factors f add to Σ mean weight · 1/f, to the same of 1/f², and to the survivors' part."""
    if (ties := terms.efron) is None:
        return [0 * terms.slot_weights] * 3
    inverse = 1 / ties.factors(ties.log_share(sums.logs, sums.shift))
    square = inverse * inverse
    excesses = (inverse - 1, square - 1, inverse - (1 - ties.gone) * square)
    by_tie = (terms.risk.total(segment_sum(excess, ties.owner, len(ties.slots))) for excess in excesses)
    return [segment_sum(ties.mean_weights * totals, ties.slots, len(sums.logs)) for totals in by_tie]


def log_jumps(terms: Terms, sums: RiskSums) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Per slot, the log of Σ weight / denominator over its events; and the first two fields of `Uncertainty`."""
    xp, weights = namespace(terms, sums), terms.slot_weights
    excess, square_excess, survivors = _tie_totals(terms, sums)
    numerators = xp.where(weights > 0, weights + excess, 1)
    jumps = xp.where(weights > 0, xp.log(numerators) - sums.logs - sums.shift, lowest(weights.dtype))
    return jumps, (weights + square_excess) / numerators**2, survivors / numerators


def log_cumulative(log_jumps: AnyArray, strata: AnyArray) -> AnyArray:
    """The logs of the running totals within each stratum."""
    xp, (top, decay) = namespace(log_jumps, strata), running_scale(log_jumps, run_starts(strata))
    return top + xp.log(running_sum(decay, xp.exp(log_jumps - top)))


def hazard_from(model: PartialLikelihood, sums: RiskSums, means: AnyArray | None) -> Hazard:
    """With the slots' `means`, it has its uncertainty."""
    jumps, variance, survivors_part = (values[: model.risk.n_slots] for values in log_jumps(model.terms, sums))
    logs = log_cumulative(jumps, model.risk.slot_label)
    return Hazard(logs, jumps, None if means is None else Uncertainty(variance, survivors_part, means))


def hazard_of(model: PartialLikelihood, eta: AnyArray, means: AnyArray | None = None) -> Hazard:
    return hazard_from(model, model.sums(namespace(eta, model.weights).where(model.weights > 0, eta, 0)), means)


@stepwise
def accumulated(baseline: Baseline, uncertainty: Uncertainty) -> tuple[AnyArray, AnyArray]:
    """Per step, v and the (columns, steps) m such that log H at x has variance v + (x − m)ᵀ Σ (x − m)."""
    xp, logs = namespace(baseline, uncertainty), baseline.log_cumulative_hazard
    earlier = xp.where(run_starts(baseline.stratum), 0, xp.exp(xp.minimum(xp.roll(logs, 1) - logs, 0)))
    latest = xp.exp(baseline.log_jump - logs)

    def running_mean(means: AnyArray) -> AnyArray:
        return running_sum(earlier, latest * (means + uncertainty.survivors_part * (xp.roll(means, -1) - means)))

    return running_sum(earlier**2, latest**2 * uncertainty.jump_variance), map_columns(running_mean, uncertainty.means)


@over_shards
@stepwise
def _hazard(
    eta: ByRow[AnyArray], weights: ByRow[AnyArray], risk: RiskSets, columns: ByRow[Any], efron: Static[bool]
) -> Hazard:
    xp, means = namespace(eta, weights), None
    if columns is not None:
        mean = RiskSums.of(xp.where(weights > 0, eta, 0), weights, risk).averaging()
        means = map_columns(lambda column: mean(xp.where(weights > 0, column, 0)), columns)
    return hazard_of(PartialLikelihood(risk, weights, efron), eta, means)


def _checked_baseline(eta: AnyArray, X: AnyArray, risk: RiskSets, ties: str, weights: AnyArray) -> tuple[Baseline, Any]:
    check_ties(ties)
    checker, columns = checker_for(risk), None
    risk = risk.split_like(X, eta)
    weights = checked_weights(weights, risk.n_rows, eta, checker)
    eta = checked_vector("eta", eta, weights, checker)
    if X is not None:
        check_matrix(X, risk.n_rows)
        checker.covariates(X, weights)
        columns = padded_columns(X, len(X), len(X), weights.dtype)
    hazard = nan_if_failed(checker.status, _hazard(eta, weights, risk, columns, ties == "efron"))
    return jax.tree.map(lambda values: values.copy(), hazard.baseline(risk)), hazard.uncertainty


@partial(adapted, sharded=True)
def baseline(
    eta: ArrayLike, risk: RiskSets, *, ties: Static[str] = "breslow", weights: ArrayLike | None = None
) -> Baseline:
    """Estimate the baseline hazard that goes with any scores, a network's included.

    Args:
        eta: (n,) the scores of the rows in `risk`.
        risk: from `hazax.risk_sets`.
        ties: the tie method. Exact ties use Breslow's hazard.
        weights: (n,) case weights.

    Returns:
        A pytree to pass to `survival`.

    Example:
        >>> import hazax
        >>> steps = baseline([0.0, 0.0], hazax.risk_sets([1, 2], [1, 1]))
        >>> print(hazax.cox.cumulative_hazard(steps, [0.0], [1, 2]))
        [[0.5 1.5]]

    References:
        Breslow (1974), Biometrics 30, 89–99.
    """
    return _checked_baseline(eta, None, risk, ties, weights)[0]


@partial(adapted, sharded=True)
def baseline_with_uncertainty(
    eta: Split[ArrayLike],
    X: Leading[ArrayLike],
    risk: RiskSets,
    *,
    ties: Static[str] = "breslow",
    weights: ArrayLike | None = None,
) -> tuple[Baseline, Uncertainty]:
    """Estimate a linear model's baseline hazard, with what `survival_interval` needs besides.

    Args:
        eta: (n,) the scores of the rows in `risk`.
        X: (n, p) their covariates.
        risk, ties, weights: as for `baseline`.

    Returns:
        The `Baseline` and its `Uncertainty`.

    Example:
        >>> import hazax
        >>> risk = hazax.risk_sets([1, 2], [1, 1])
        >>> steps, uncertainty = baseline_with_uncertainty([0.0, 0.0], [[1.0], [0.0]], risk)
        >>> print(uncertainty.jump_variance)
        [1. 1.]
    """
    return _checked_baseline(eta, X, risk, ties, weights)
