"""Read a right-continuous step function at given times. A time within rounding of a step is on that step."""

import numpy as np

from hazax._core.arrays import count_up_to, namespace
from hazax._core.roles import AnyArray
from hazax.risk.slots import same_time_range

Bounds = tuple[AnyArray, AnyArray]
"""Where several functions lie one after another: the first step of each, and one past its last, as columns."""


def steps_until(
    time: AnyArray, asked: AnyArray, bounds: Bounds | None = None, just_before: bool = False, known: AnyArray = None
) -> AnyArray:
    """One past the last of the sorted steps that is at or before each time. With `bounds`, a row for each function.

    Rounding is judged by the range of the `known` times, which are the steps by default.
    """
    earliest, latest = same_time_range(asked, time if known is None else known)
    if bounds is not None:
        return count_up_to(time, *bounds, latest)
    xp = namespace(time, asked)
    return xp.searchsorted(time, earliest, "left") if just_before else xp.searchsorted(time, latest, "right")


def last_steps(time: AnyArray, asked: AnyArray, bounds: Bounds | None = None, just_before: bool = False) -> AnyArray:
    """The step that holds at each time, or −1 before its function's first."""
    position = steps_until(time, asked, bounds, just_before)
    return position - 1 if bounds is None else namespace(position).where(position > bounds[0], position - 1, -1)


def at_steps(values: AnyArray, steps: AnyArray, initial: float) -> AnyArray:
    """Per-step `values` read at `last_steps`, and the `initial` value before the first."""
    xp = namespace(values, steps)
    return xp.concatenate([values, np.full(1, initial, values.dtype)])[steps]


def step_coefficients(time: np.ndarray, asked: float, is_area: bool) -> np.ndarray:
    """What to multiply the initial value and each step's by, to read a function at `asked` or its area up to there."""
    if is_area:
        return np.diff(np.r_[0, np.minimum(time, asked), asked])
    n_passed = steps_until(time, np.asarray(asked)) if len(time) else 0
    return (np.arange(len(time) + 1) == n_passed).astype(float)
