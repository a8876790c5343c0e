"""The public ways to estimate a baseline hazard."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, padded_columns
from hazax.checks import check_matrix
from hazax.compiling import kernel
from hazax.cox.hazard import Baseline, Uncertainty, baseline_hazard
from hazax.cox.inputs import checker_for
from hazax.cox.ties import check_ties
from hazax.inputs import checked_vector, checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.linalg import map_columns
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards
from hazax.risk.sums import RiskSums


@over_shards
@partial(kernel, static=("efron",))
def _hazard(eta: Array, weights: Array, risk: RiskSets, columns: Array | None, efron: bool) -> Any:
    sums = RiskSums(jnp.where(weights > 0, eta, 0), weights, risk)
    means = (
        None if columns is None else map_columns(lambda column: sums.mean(jnp.where(weights > 0, column, 0)), columns)
    )
    hazard, uncertainty = baseline_hazard(eta, weights, risk, efron, means)
    return hazard.log_cumulative_hazard, hazard.log_jump, None if columns is None else uncertainty


def _checked_hazard(eta: AnyArray, X: AnyArray, risk: RiskSets, ties: str, weights: AnyArray) -> tuple[Baseline, Any]:
    check_ties(ties)
    checker, columns = checker_for(risk), None
    risk = risk.split_like(X, eta)
    weights = checked_weights(weights, risk.n_rows, eta, checker)
    eta = checked_vector("eta", eta, weights, checker)
    if X is not None:
        check_matrix(X, risk.n_rows)
        checker.covariates(X, weights)
        columns = padded_columns(X, len(X), len(X), weights.dtype)
    *logs, uncertainty = unless_bad(checker.status, _hazard(eta, weights, risk, columns, ties == "efron"))
    # The times bypass the compiled kernel, which might narrow them.
    time, stratum, strata = jax.tree.map(lambda values: values.copy(), (risk.slot_time, risk.slot_label, risk.labels))
    return Baseline(time, stratum, logs[0], logs[1], strata), uncertainty


@partial(adapted, sharded=True)
def baseline(eta: Any, risk: RiskSets, *, ties: str = "breslow", weights: Any = None) -> Baseline:
    """The baseline hazard that goes with any scores, a network's included.

    Args:
        eta: (n,) the scores of the rows in `risk`.
        risk: from `hazax.risk_sets`.
        ties: the tie method. Exact ties use Breslow's hazard.
        weights: (n,) case weights.

    Returns:
        A pytree to pass to `survival`.
    """
    return _checked_hazard(eta, None, risk, ties, weights)[0]


@partial(adapted, sharded=True)
def baseline_with_uncertainty(
    eta: Any, X: Any, risk: RiskSets, *, ties: str = "breslow", weights: Any = None
) -> tuple[Baseline, Uncertainty]:
    """`baseline` for a linear model with covariates `X`, and the pytree that `survival_interval` needs besides."""
    return _checked_hazard(eta, X, risk, ties, weights)
