"""All that an estimator keeps of a Cox fit, from one program."""

from functools import partial
from typing import NamedTuple

from hazax._core.arrays import namespace
from hazax._core.compiling import stepwise
from hazax._core.numerics.linalg import shifted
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


def about_centre(means: AnyArray, data: CoxData, centre: AnyArray) -> AnyArray:
    """The (columns, slots) `means` of the centred columns, measured from `centre`. A NumPy array is overwritten.

    A stratum's centre can be one of its rows, so the means that are kept are relative to the overall one.
    """
    xp, risk, moves = namespace(data), data.risk, centre[:, None] - data.centres
    stratum = None if risk.labels is None else xp.searchsorted(risk.labels, risk.slot_label)
    return shifted(means, moves, stratum, xp.ones(risk.n_slots, bool))[0]


def read_out(data: CoxData, model: Likelihood, coef: AnyArray, means: AnyArray | None) -> Readout:
    """With the slots' `means`, which are overwritten, it has the hazard."""
    centre, eta = scores_about_mean(data, coef)
    if means is None:
        return Readout(centre, eta, None)
    return Readout(centre, eta, hazard_of(_for_hazard(model), eta, about_centre(means, data, centre)))


@partial(over_shards, row_axes=(None, Readout(None, 0, None)))
@stepwise
def estimate(
    data: CoxData, penalty: Shared[AnyArray], controls: Shared[Controls], with_hazard: Static[bool]
) -> tuple[Solution, Readout]:
    model = data.likelihood()
    solution, means = maximise(data, model, penalty, controls)
    return solution, read_out(data, model, solution.final.x, means if with_hazard else None)


@stepwise
def estimate_at(coef: AnyArray, data: CoxData, log_frailties: AnyArray = 0) -> tuple[AnyArray, Readout]:
    """For coefficients from another solver, with the log likelihood there. `eta` leaves the frailties out."""
    model = data.likelihood()
    centre, eta = scores_about_mean(data, coef)
    whole = eta + log_frailties
    return model.value(whole * (data.weights > 0)), Readout(centre, eta, hazard_of(_for_hazard(model), whole))
