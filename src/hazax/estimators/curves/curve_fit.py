"""The steps of fitting curves without a model, from a checked cohort to a result."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import bincount, on_host, padded
from hazax._core.compiling import kernel
from hazax._core.memory import check_fits
from hazax._core.roles import AnyArray
from hazax._core.threads import LONG, at_once
from hazax.data.assembly import assembled
from hazax.data.cohort import Cohort
from hazax.estimators.cov_type import choose_covariance, units_for
from hazax.estimators.curves.follow_up import CurveResult, FollowUp, StateCurves, hazard_after_ties
from hazax.estimators.curves.states import StateRows
from hazax.estimators.result import Setting
from hazax.interop.devices import computing_on, move_to
from hazax.nonparametric.by_slot import Curve, aalen_johansen
from hazax.nonparametric.group_curves import Steps
from hazax.nonparametric.influence import visits_of
from hazax.nonparametric.occupancy import occupancy
from hazax.risk.index import RiskSets

_occupancy = kernel(occupancy)


def grouped(cohort: Cohort, states: StateRows | None) -> Cohort:
    """With the groups as its strata, and any move as an event."""
    event = cohort.values.event if states is None else states.origin != states.target
    return cohort.with_values(event=event, strata=cohort.values.group if len(cohort.levels.group) > 1 else None)


def _incidences(states: StateRows, risk: RiskSets, weights: AnyArray, visits: Any, device: str) -> Curve:
    count = len(states.labels) - 1
    positions = move_to(device, padded(states.target - 1, risk.n_rows, np.int32))
    return aalen_johansen(risk, weights, positions, visits, count)


def _through_states(states: StateRows, risk: RiskSets, weights: AnyArray, n_groups: int) -> tuple[np.ndarray, ...]:
    """The (groups, states) initial distribution, and the (states, slots) later ones."""
    risk, weights = on_host((risk, weights))
    with computing_on("cpu"):  # one event time follows another, which leaves a GPU idle
        path = np.clip(np.asarray(_occupancy(risk, weights, states.stays(risk, n_groups))), 0, 1)
    return path[:n_groups], path[n_groups:].T


def fit_curves(
    cohort: Cohort, setting: Setting, estimate: Callable[..., Curve], cov_type: str, states: StateRows | None
) -> CurveResult:
    """With `states`, each one that nothing leaves has a cumulative incidence."""
    labels, device = cohort.levels.group, setting.effective_device
    cohort = grouped(cohort, states)
    both = partial(at_once, is_worth_it=device == "cpu" and cohort.n_rows >= LONG)
    (_, _, weights, risk), follow_up = both(
        lambda: assembled(cohort, device), lambda: FollowUp.by_group(cohort, states)
    )
    choice = choose_covariance(cov_type, cohort, 1)
    slots = np.flatnonzero(bincount(np.asarray(risk.event_slot), risk.n_slots))

    def at_steps(by_slot: Any) -> Any:
        return jax.tree.map(lambda values: values[..., slots], on_host(by_slot))

    times, codes = at_steps((risk.slot_time, risk.slot_label))
    steps = Steps(times, np.searchsorted(codes, np.arange(len(labels) + 1)))
    result = partial(CurveResult, setting, labels, follow_up, steps, choice=choice)
    is_robust = choice.cov_type != "nonrobust"
    visits = visits_of(risk, units_for(choice.role, cohort, device).codes) if is_robust or states else None
    if states is None:
        time, host_weights, host_risk = on_host((cohort.values.time, weights, risk))
        curve, hazard = both(
            lambda: estimate(risk, weights, visits),
            lambda: hazard_after_ties(time, host_weights, host_risk, slots) if len(labels) == 1 else None,
        )
        return result(at_steps(curve), causes=[], incidences=None, hazard_after_ties=hazard)

    check_fits(48 * len(states.labels) * risk.n_slots, f"{len(states.labels):,} states need", "Check the events.")
    kept = StateCurves(states.labels, states.entries(np.asarray(cohort.values.group), len(labels)))
    if states.are_competing:
        curve, incidences = both(
            lambda: estimate(risk, weights, visits if is_robust else None),
            lambda: _incidences(states, risk, weights, visits, device),
        )
        return result(at_steps(curve), causes=states.labels[1:], incidences=at_steps(incidences), states=kept)
    (initial, after), ends = _through_states(states, risk, weights, len(labels)), states.absorbing
    after = at_steps(after)
    return result(
        Curve(np.minimum(after[~ends].sum(axis=0), 1), None),
        causes=list(itertools.compress(states.labels, ends)),
        incidences=Curve(after[ends], None),
        states=kept._replace(initial=initial, after=after),
    )
