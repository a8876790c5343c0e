"""The compiled programs behind the Cox estimators."""

from functools import partial
from typing import Any

import jax.numpy as jnp

from hazax.arrays import AnyArray
from hazax.compiling import kernel
from hazax.cox.design import Rows, scores_about_mean
from hazax.cox.fitting import solve_with_means
from hazax.cox.hazard import baseline_hazard
from hazax.cox.ties import TieMethod
from hazax.optimize.controls import Controls
from hazax.risk.sharded import over_shards


@partial(over_shards, row_axes=(None, None, 0, None))
@kernel
def estimate(rows: Rows, penalty: AnyArray, controls: Controls, method: TieMethod) -> tuple[Any, ...]:
    """The solution and all that follows from it, as one program: on small data each call costs as much as the work."""
    solution, means = solve_with_means(rows, penalty, controls, method)
    centre, eta = scores_about_mean(rows, solution.final.x)
    # A stratum's centre can be one of its rows, so the means are kept relative to the overall centre instead.
    origins = rows.centres - centre[:, None]
    means += (
        origins if rows.risk.labels is None else origins[:, jnp.searchsorted(rows.risk.labels, rows.risk.slot_label)]
    )
    baseline, uncertainty = baseline_hazard(eta, rows.weights, rows.risk, method.efron, means)
    return solution, centre, eta, (baseline.log_cumulative_hazard, baseline.log_jump, *uncertainty)


@kernel
def likelihood_and_hazard(eta: Any, weights: Any, risk: Any, method: TieMethod) -> tuple[Any, ...]:
    baseline = baseline_hazard(eta, weights, risk, method.efron)[0]
    value = method.likelihood(risk, weights).value(eta * (weights > 0))
    return value, (baseline.log_cumulative_hazard, baseline.log_jump)
