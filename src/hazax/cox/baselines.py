"""The public ways to estimate a baseline hazard."""

from functools import partial
from typing import Any

import jax

from hazax.arrays import AnyArray, namespace, padded_columns
from hazax.checks import check_matrix
from hazax.compiling import stepwise
from hazax.cox.hazard import Baseline, Uncertainty, baseline_hazard
from hazax.cox.inputs import checker_for
from hazax.cox.likelihood import PartialLikelihood
from hazax.cox.ties import check_ties
from hazax.inputs import checked_vector, checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.linalg import map_columns
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards
from hazax.risk.sums import RiskSums


@over_shards
@partial(stepwise, static=("efron",))
def _hazard(eta: AnyArray, weights: AnyArray, risk: RiskSets, columns: AnyArray | None, efron: bool) -> Any:
    xp, means = namespace(eta, weights), None
    if columns is not None:
        sums = RiskSums.of(xp.where(weights > 0, eta, 0), weights, risk)
        means = map_columns(lambda column: sums.mean(xp.where(weights > 0, column, 0)), columns)
    hazard, uncertainty = baseline_hazard(PartialLikelihood(risk, weights, efron), eta, means)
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
