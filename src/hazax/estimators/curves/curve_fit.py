"""The steps of fitting curves without a model, from a checked cohort to a result."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import bincount, on_host, padded
from hazax._core.memory import check_fits
from hazax._core.roles import AnyArray
from hazax.data.assembly import assembled
from hazax.data.cohort import Cohort
from hazax.estimators.cov_type import choose_covariance, units_for
from hazax.estimators.curves.follow_up import CurveResult, FollowUp, hazard_after_ties
from hazax.estimators.result import Setting
from hazax.interop.devices import move_to
from hazax.nonparametric.estimates import Curve, aalen_johansen
from hazax.nonparametric.group_curves import Steps
from hazax.nonparametric.influence import visits_of
from hazax.risk.index import RiskSets


def _incidences(
    numbers: AnyArray, risk: RiskSets, weights: AnyArray, visits: Any, device: str
) -> tuple[list[int], Curve]:
    """The causes that occur among the rows' `numbers`, and their curves."""
    causes = np.unique(np.asarray(numbers)[np.asarray(numbers) > 0]).tolist()
    check_fits(48 * len(causes) * risk.n_slots, f"{len(causes):,} causes need", "Check that event holds causes.")
    positions = move_to(device, padded(np.searchsorted(causes, np.asarray(numbers)), risk.n_rows, np.int32))
    return causes, aalen_johansen(risk, weights, positions, visits, len(causes))


def fit_curves(
    cohort: Cohort, setting: Setting, estimate: Callable[..., Curve], cov_type: str, numbers: AnyArray | None
) -> CurveResult:
    """`numbers` are the rows' causes, if each cause is to have a cumulative incidence."""
    labels, device = cohort.levels.group, setting.effective_device
    follow_up = FollowUp.by_group(cohort)
    event = cohort.values.event if numbers is None else numbers > 0
    cohort = cohort.with_values(event=event, strata=cohort.values.group if len(labels) > 1 else None)
    _, _, weights, risk = assembled(cohort, device)
    choice = choose_covariance(cov_type, cohort, 1)
    is_robust = choice.cov_type != "nonrobust"
    visits = visits_of(risk, units_for(choice.role, cohort, device).codes) if is_robust or numbers is not None else None
    curve = estimate(risk, weights, visits if is_robust else None)
    causes, incidences = ([], None) if numbers is None else _incidences(numbers, risk, weights, visits, device)
    slots = np.flatnonzero(bincount(np.asarray(risk.event_slot), risk.n_slots))
    by_slot = on_host((risk.slot_time, risk.slot_label, curve, incidences))
    times, codes, curve, incidences = jax.tree.map(lambda values: values[..., slots], by_slot)
    hazard = None
    if len(labels) == 1 and numbers is None:
        time, weights, risk = on_host((cohort.values.time, weights, risk))
        hazard = hazard_after_ties(time, weights, risk, slots)
    steps = Steps(times, np.searchsorted(codes, np.arange(len(labels) + 1)))
    return CurveResult(setting, labels, follow_up, steps, curve, choice, causes, incidences, hazard)
