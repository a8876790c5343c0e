"""All that an estimator keeps of a Cox fit, from one program."""

from functools import partial
from typing import NamedTuple

from hazax._core.arrays import namespace
from hazax._core.compiling import stepwise
from hazax._core.roles import AnyArray, Shared, Static
from hazax.cox.baseline_hazard import Hazard, hazard_of
from hazax.cox.design import CoxData, scores_about_mean
from hazax.cox.likelihood import PartialLikelihood
from hazax.cox.maximum import maximise
from hazax.cox.ties import Likelihood
from hazax.optimize.controls import Controls
from hazax.optimize.newton import Solution
from hazax.risk.sharded import over_shards


class Readout(NamedTuple):
    """What follows from the coefficients."""

    centre: AnyArray
    """The events' mean covariates."""
    eta: AnyArray
    """The linear predictor, measured from `centre`."""
    hazard: Hazard | None


def _for_hazard(model: Likelihood) -> PartialLikelihood:
    """Exact ties use Breslow's hazard."""
    return model if isinstance(model, PartialLikelihood) else PartialLikelihood(model.risk, model.weights, False)


@partial(over_shards, row_axes=(None, Readout(None, 0, None)))
@stepwise
def estimate(
    data: CoxData, penalty: Shared[AnyArray], controls: Shared[Controls], with_hazard: Static[bool]
) -> tuple[Solution, Readout]:
    model, risk = data.likelihood(), data.risk
    solution, means = maximise(data, model, penalty, controls)
    centre, eta = scores_about_mean(data, solution.final.x)
    if not with_hazard:
        return solution, Readout(centre, eta, None)
    # A stratum's centre can be one of its rows, so the means are kept relative to the overall centre instead.
    origins = data.centres - centre[:, None]
    means += origins if risk.labels is None else origins[:, namespace(data).searchsorted(risk.labels, risk.slot_label)]
    return solution, Readout(centre, eta, hazard_of(_for_hazard(model), eta, means))


@stepwise
def estimate_at(coef: AnyArray, data: CoxData, log_frailties: AnyArray = 0) -> tuple[AnyArray, Readout]:
    """For coefficients from another solver, with the log likelihood there. `eta` leaves the frailties out."""
    model = data.likelihood()
    centre, eta = scores_about_mean(data, coef)
    whole = eta + log_frailties
    return model.value(whole * (data.weights > 0)), Readout(centre, eta, hazard_of(_for_hazard(model), whole))
