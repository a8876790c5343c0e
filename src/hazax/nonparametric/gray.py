"""Gray's test that groups have the same cumulative incidence of one cause, on the host.

A group's *exposure* is its number at risk over its survival just before. Under the null hypothesis the common
incidence rises by the cause's events over the total exposure. The variance is Gray's (1988), Annals of Statistics 16,
1141–1154, equation 2.10, with the corrections for ties that `cmprsk` makes.
"""

from typing import Any

import numpy as np

from hazax._core.arrays import run_starts
from hazax._core.numerics.linalg import gram
from hazax.nonparametric.product_limit import just_before, product_limit
from hazax.risk.index import RiskSets
from hazax.risk.scan import running_sum
from hazax.risk.sums import RiskSums, add_events


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.inf)


def _tie_factor(events: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    return 1 - _ratio(np.maximum(events - 1, 0), at_risk - 1)


def gray_scores(
    risk: RiskSets, weights: np.ndarray, is_cause: np.ndarray, group: np.ndarray, n_groups: int, rho: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per group, the observed and expected events, and their difference's covariance. `risk` has every cause."""
    opens, sums = run_starts(risk.slot_label), RiskSums.of_weights(weights, risk)

    def accumulated(values: np.ndarray) -> np.ndarray:
        return running_sum(~opens * 1.0, values)

    def still_to_come(values: np.ndarray) -> np.ndarray:
        return running_sum(~np.roll(opens, -1) * 1.0, values, reverse=True) - values

    def by_group(function: Any, *rows: Any) -> np.ndarray:
        return np.stack(list(map(function, *rows)))

    members = group == np.arange(n_groups)[:, None]
    at_risk = by_group(sums.sum, members)
    own, other = (
        by_group(lambda rows: add_events(weights * rows, risk), members & kind) for kind in (is_cause, ~is_cause)
    )
    survival = by_group(lambda hazard: product_limit(hazard, opens), _ratio(own + other, at_risk))
    before = by_group(lambda curve: just_before(curve, opens), survival)
    gain = _ratio(before, at_risk)
    exposure, events = _ratio(at_risk, before), own.sum(axis=0)
    total_exposure = exposure.sum(axis=0)

    rise = _ratio(events, total_exposure)
    left = 1 - accumulated(rise)
    multiplier = np.where(left + rise > 0, left + rise, 1) ** rho
    susceptible = exposure * (1 - by_group(accumulated, gain * own) + gain * own)
    observed = own @ multiplier
    expected = _ratio(susceptible, susceptible.sum(axis=0)) @ (multiplier * events)

    covariance = np.zeros((n_groups, n_groups))
    for k in range(n_groups):
        # What an event in group k does to every group's score: at once, and through the later risk sets.
        at_once = multiplier * exposure[k] * ((np.arange(n_groups) == k)[:, None] - _ratio(exposure, total_exposure))
        later = by_group(still_to_come, at_once * _ratio(rise, left + rise))
        odds = _ratio(left, survival[k])
        own_variance = _tie_factor(events, total_exposure * before[k]) * gain[k] * rise
        other_variance = _tie_factor(other[k], at_risk[k]) * gain[k] ** 2 * other[k]
        covariance += gram(at_once + (1 - odds) * later, own_variance) + gram(odds * later, other_variance)
    return observed, expected, covariance
