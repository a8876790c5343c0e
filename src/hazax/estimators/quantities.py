"""What every estimator's `estimate` shares: its checks, and the way from rows' influences to an `Estimate`."""

import itertools
import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from hazax._core.checks import Checker, check_choice
from hazax._core.inputs import checked_times
from hazax.data.cohort import Cohort
from hazax.data.columns import number_or_vector
from hazax.errors import Status
from hazax.interop.exchange import Location
from hazax.risk.slots import same_time_range
from hazax.uncertainty.estimate import Estimate
from hazax.uncertainty.labels import Axis, Meaning
from hazax.uncertainty.slopes import check_influences_fit
from hazax.uncertainty.units import RowUnits, check_enough, fingerprint

SCALES = {
    "survival": "log-log",
    "cumulative_hazard": "log",
    "hazard": "log",
    "quantile": "log",
    "incidence": "logit",
    "state_probabilities": "logit",
    "cure_probability": "logit",
    "restricted_mean": "identity",
    "time_in_state": "identity",
}
"""Each quantity, and the scale on which its intervals are symmetric by default."""
AREAS = ("restricted_mean", "time_in_state")
"""The quantities that are summed over time."""


def check_quantity(quantity: str, known: Collection[str]) -> None:
    if isinstance(quantity, str) and quantity in ("quantile", "median") and "quantile" not in known:
        raise ValueError(
            "A quantile of a step curve has no slope in the weights, so it has no such standard error. Use "
            "predict_quantile_interval, or compare 'restricted_mean' or 'survival'."
        )
    check_choice("quantity", quantity, known)


def check_sampling_weights(cov_type: str | None, cohort: Cohort) -> None:
    weights = cohort.values.sample_weight
    if cov_type == "nonrobust" and weights is not None and (weights != 1).any():
        raise ValueError(
            "estimate takes weights as sampling weights, but cov_type='nonrobust' says that these count identical "
            "rows. Repeat each row that many times; or, if they are sampling weights, refit with cov_type='auto'."
        )


def time_axis(times: Any) -> Axis:
    if times is None:
        raise ValueError("times is missing. Pass the times to estimate at, such as times=[12, 24].")
    times = np.asarray(checked_times(number_or_vector("times", times)))
    if not len(times):
        raise ValueError("times is empty. Pass one or more.")
    rule, remedy = "must be finite and not negative", "Use times within the follow-up."
    Checker().require((times >= 0) & (times < np.inf), times, "times", rule, remedy, Status.BAD_TIME)
    return Axis("time", tuple(times.tolist()))


def check_followed(times: Axis, end: float, whose: str, cohort: Cohort) -> None:
    latest = max(times.labels)
    if same_time_range(np.asarray(latest, float), cohort.values.time)[0] > end:
        raise ValueError(
            f"times must lie within the follow-up, but {latest:g} is beyond that of {whose}, which ends at {end:g}. "
            "Use earlier times, or a parametric model to extrapolate."
        )


def state_payoffs(quantity: str, states: list[Any], absorbing: np.ndarray) -> tuple[np.ndarray, Axis | None]:
    """(values, states): what each state counts for in each value of `quantity`; and their axis, if any."""
    if quantity == "incidence":
        if not absorbing.any():
            raise ValueError("Every state can be left, so none has an incidence. Use 'state_probabilities'.")
        return np.eye(len(states))[absorbing], Axis("cause", tuple(itertools.compress(states, absorbing)))
    if quantity in ("state_probabilities", "time_in_state"):
        return np.eye(len(states)), Axis("state", tuple(states))
    return (~absorbing).astype(float)[None], None


def _units(cohort: Cohort) -> RowUnits:
    """Clusters, else subjects, else the caller's rows, among which those that were left out have no influence."""
    for codes in (cohort.values.cluster, cohort.values.subject_id):
        if codes is not None:
            return RowUnits(codes, int(codes.max()) + 1)
    return RowUnits(cohort.checker.rows, cohort.n_given)


def gathered_estimate(
    parts: Iterable[tuple[float, np.ndarray]], quantity: str, axes: list[Axis], cohort: Cohort, location: Location
) -> Estimate:
    """`parts` gives each value with its rows' influences, in the order of the flattened `axes`."""
    units, shape = _units(cohort), tuple(len(axis.labels) for axis in axes)
    check_enough(min(units.size, cohort.n_rows))
    check_influences_fit(math.prod(shape), units.size)
    value, influence = np.empty(shape), np.empty((*shape, units.size))
    for index, (own, by_row) in zip(np.ndindex(shape), parts, strict=True):
        value[index], influence[index] = own, units.totals(by_row)
    if SCALES[quantity] in ("logit", "log-log"):
        value = np.clip(value, 0, 1)  # rounding
    group = cohort.values.group if axes[0].splits_units else None
    meaning = Meaning(
        tuple(axes), SCALES[quantity], fingerprint=fingerprint(cohort.values.time, units.codes), location=location
    )
    meaning = meaning._replace(quantity=quantity.replace("_", " ").replace("probabilities", "probability"))
    return Estimate(value, influence, units.groups(np.ones(cohort.n_rows), group), meaning)
