"""The computations behind the Cox estimators."""

from functools import partial
from typing import Any

from hazax.arrays import AnyArray, namespace
from hazax.compiling import stepwise
from hazax.cox.design import Rows, scores_about_mean
from hazax.cox.fitting import solve_with_means
from hazax.cox.hazard import baseline_hazard
from hazax.cox.likelihood import PartialLikelihood
from hazax.cox.ties import TieMethod
from hazax.optimize.controls import Controls
from hazax.risk.sharded import over_shards


def _for_hazard(model: Any) -> PartialLikelihood:
    """Exact ties use Breslow's hazard."""
    return model if isinstance(model, PartialLikelihood) else PartialLikelihood(model.risk, model.weights, False)


@partial(over_shards, row_axes=(None, None, 0, None))
@stepwise
def estimate(rows: Rows, penalty: AnyArray, controls: Controls, method: TieMethod) -> tuple[Any, ...]:
    """The solution, the centre, the scores from there, and the baseline with its uncertainty."""
    xp, model = namespace(rows), method.likelihood(rows.risk, rows.weights)
    solution, means = solve_with_means(rows, penalty, controls, model)
    centre, eta = scores_about_mean(rows, solution.final.x)
    # A stratum's centre can be one of its rows, so the means are kept relative to the overall centre instead.
    origins = rows.centres - centre[:, None]
    means += (
        origins if rows.risk.labels is None else origins[:, xp.searchsorted(rows.risk.labels, rows.risk.slot_label)]
    )
    baseline, uncertainty = baseline_hazard(_for_hazard(model), eta, means)
    return solution, centre, eta, (baseline.log_cumulative_hazard, baseline.log_jump, *uncertainty)


@stepwise
def likelihood_and_hazard(eta: Any, weights: Any, risk: Any, method: TieMethod) -> tuple[Any, ...]:
    model = method.likelihood(risk, weights)
    baseline = baseline_hazard(_for_hazard(model), eta)[0]
    value = model.value(eta * (weights > 0))
    return value, (baseline.log_cumulative_hazard, baseline.log_jump)
