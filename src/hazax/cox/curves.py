"""Survival curves from a linear predictor."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, is_traced, namespace
from hazax.checks import Checker, check_shape
from hazax.cox.hazard import Baseline, baseline_hazard, cumulative_hazard_at
from hazax.cox.rows import cast, checked_vector, checked_weights, checker_for, unless_bad, working_dtype
from hazax.cox.ties import check_ties
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.risk.index import RiskSets


@partial(jax.jit, static_argnames="efron")
def _baseline(eta: Array, weights: Array, risk: RiskSets, status: Array, efron: bool) -> Array:
    return unless_bad(status, baseline_hazard(eta, weights, risk, efron).log_cumulative_hazard)


@adapted
def baseline(eta: Any, risk: RiskSets, *, ties: str = "breslow", weights: Any = None) -> Baseline:
    """The baseline hazard that goes with any scores, a network's included.

    Args:
        eta: (n,) the scores of the rows in `risk`.
        risk: from `hazax.risk_sets`.
        ties: the tie method.
        weights: (n,) case weights.

    Returns:
        A pytree to pass to `survival`.
    """
    check_ties(ties)
    checker = checker_for(risk)
    weights = checked_weights(weights, risk.n_rows, eta, checker)
    logs = _baseline(checked_vector("eta", eta, weights, checker), weights, risk, checker.status, ties == "efron")
    time, stratum, strata = jax.tree.map(lambda values: values.copy(), (risk.slot_time, risk.slot_label, risk.labels))
    return Baseline(time, stratum, logs, strata)


def _checked_subjects(baseline: Baseline, eta: AnyArray, strata: AnyArray) -> tuple[AnyArray, AnyArray]:
    """`eta` and `strata` for prediction. Where they are traced, a bad row gets a NaN score."""
    checker, eta = Checker(), cast(check_shape("eta", eta), working_dtype(eta))
    checker.finite("eta", eta)
    if (strata is None) != (baseline.strata is None):
        problem = "is stratified, so pass each row's stratum as" if strata is None else "has no strata, so leave out"
        raise ValueError(f"The baseline {problem} `strata`.")
    xp = namespace(baseline, eta, strata)
    ok = xp.isfinite(eta)
    if strata is not None:
        strata, known = check_shape("strata", strata, len(eta)), xp.asarray(baseline.strata)
        seen = known[xp.minimum(xp.searchsorted(known, strata), len(known) - 1)] == strata
        remedy = "A curve needs the baseline of its own stratum."
        checker.require(seen, strata, "strata", "must be among the baseline's", remedy, Status.BAD_STRATA)
        ok &= seen
    return (jnp.where(ok, eta, jnp.nan) if is_traced(ok) else eta), strata


def _checked_times(times: AnyArray, name: str = "times") -> AnyArray:
    times = check_shape(name, times.reshape(1) if times.ndim == 0 else times)
    Checker().require(times == times, times, name, "must not be missing", "Drop it.", Status.BAD_TIME)
    return times


@adapted
def cumulative_hazard(baseline: Baseline, eta: Any, times: Any, strata: Any = None) -> Any:
    """H₀(t) · exp(eta), of shape (rows, times). The arguments are those of `survival`."""
    eta, strata = _checked_subjects(baseline, eta, strata)
    times = _checked_times(times)
    hazard = cumulative_hazard_at(baseline, eta, times, strata)
    return jnp.where(times == times, hazard, jnp.nan) if is_traced(times) else hazard


@adapted
def survival(baseline: Baseline, eta: Any, times: Any, strata: Any = None) -> Any:
    """exp(−H₀(t) · exp(eta)): right-continuous, 1 before the first event and flat after the last.

    Args:
        baseline: from `cox.baseline`.
        eta: (m,) scores, on the scale of those that gave the baseline.
        times: (T,) in any order.
        strata: (m,) integer codes, if the baseline has strata.

    Returns:
        (m, T) probabilities.
    """
    hazard = cumulative_hazard(baseline, eta, times, strata)
    return namespace(hazard).exp(-hazard)
