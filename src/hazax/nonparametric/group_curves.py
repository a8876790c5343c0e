"""Read the curves of several groups: at given times, with limits, by quantile and by area."""

from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import namespace
from hazax._core.checks import check_choice
from hazax._core.numerics.significance import normal_quantile
from hazax._core.roles import AnyArray
from hazax.nonparametric.step_function import at_steps, last_steps

INTERVALS = ("log", "log-log", "plain")
_LEVEL = 1e-8  # a curve this close to a quantile's level is on it


class Steps(NamedTuple):
    """The times of the steps of all the groups' curves, in order of group and time."""

    time: AnyArray
    edges: AnyArray
    """(groups + 1,): where each group's steps begin."""

    def at(self, values: AnyArray, times: AnyArray, before: float) -> AnyArray:
        """(groups, times)."""
        if not len(values):
            return np.full((len(self.edges) - 1, len(times)), float(before))
        return at_steps(values, last_steps(self.time, times, (self.edges[:-1, None], self.edges[1:, None])), before)

    def groups(self) -> list[slice]:
        return [slice(*edges) for edges in zip(self.edges[:-1], self.edges[1:], strict=True)]

    def quantiles(self, failed: np.ndarray, q: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """(groups, q): when `failed` reaches q, or the middle of a stretch that lies on q. A last one `ends` there."""

        def of_group(steps: slice, end: float) -> np.ndarray:
            risen, times = np.fmax.accumulate(np.nan_to_num(failed[steps], nan=-1)), self.time[steps].astype(float)
            first, last = (np.searchsorted(risen, q + side * _LEVEL) for side in (-1, 1))
            return (np.r_[times, np.nan][first] + np.r_[times, end][last]) / 2

        return np.array([of_group(steps, end) for steps, end in zip(self.groups(), ends, strict=True)])

    def areas(self, values: np.ndarray, horizon: float, before: float) -> list[np.ndarray]:
        """Per group, the area up to `horizon` from time 0, and then from each step."""

        def of_group(steps: slice) -> np.ndarray:
            widths = np.diff(np.r_[0, np.minimum(self.time[steps], horizon), horizon])
            return np.cumsum((np.r_[before, values[steps]] * widths)[::-1])[::-1]

        return list(map(of_group, self.groups()))

    def area_errors(self, areas: list[np.ndarray], survival: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Per group, the standard error of the first of its `areas`, whose steps are independent."""
        relative = np.divide(variance, survival**2, out=0 * variance, where=survival > 0)
        pieces = zip(areas, self.groups(), strict=True)
        return np.sqrt([area[1:] ** 2 @ np.diff(np.r_[0, relative[steps]]) for area, steps in pieces])


def probability_limits(value: AnyArray, variance: AnyArray, level: float, interval: str) -> tuple[Any, Any]:
    """Symmetric on the named scale, and within [0, 1]. A probability that is certain is its own limits."""
    check_choice("interval", interval, INTERVALS)
    xp, half = namespace(value, variance), normal_quantile(level) * variance**0.5
    safe = xp.where(half > 0, value, 0.5)
    with np.errstate(all="ignore"):
        if interval == "plain":
            limits = (value - half, value + half)
        elif interval == "log":
            limits = (value * xp.exp(-half / safe), value * xp.exp(half / safe))
        else:
            limits = (value ** xp.exp(-half / safe / xp.log(safe)), value ** xp.exp(half / safe / xp.log(safe)))
    lower, upper = (xp.where(half > 0, xp.clip(limit, 0, 1), value) for limit in limits)
    return lower, upper
