"""The product-limit, and with it the Kaplan-Meier curve of the censorings."""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import namespace, run_starts
from hazax._core.roles import AnyArray
from hazax.risk.scan import running_sum
from hazax.risk.slots import Timeline
from hazax.risk.sums import segment_sum


def product_limit(hazard: AnyArray, opens: AnyArray) -> AnyArray:
    """The running product of 1 − `hazard`, within the curves that `opens` begins."""
    xp, left = namespace(hazard, opens), 1 - hazard
    if xp is np and not opens[1:].any():  # this spares the import of LAPACK
        return np.cumprod(left)
    return running_sum(xp.where(opens, 0, left), xp.where(opens, left, 0))


def just_before(survival: AnyArray, opens: AnyArray) -> AnyArray:
    """A `product_limit` just before each of its steps."""
    xp = namespace(survival, opens)
    return xp.where(opens, 1, xp.roll(survival, 1))


class Exits(NamedTuple):
    """Rows that are at risk from the beginning, on the distinct times of each stratum. `marked` ones are the events."""

    moment: AnyArray
    marked: AnyArray
    """Both per row."""
    opens: AnyArray
    """Per moment, whether it is its stratum's first."""

    @classmethod
    def of(cls, line: Timeline, marked: AnyArray) -> "Exits":
        return cls(line.stop_moment, marked, run_starts(line.moment_label))

    def hazard(self, weights: AnyArray, others_leave_first: bool = False) -> AnyArray:
        """Per moment. Rows that are not marked are at risk at their own time, unless they leave first."""
        xp, size = namespace(self, weights), len(self.opens)
        leaving = segment_sum(weights, self.moment, size)
        marked = segment_sum(weights * self.marked, self.moment, size)
        continues = (~xp.roll(self.opens, -1)).astype(weights.dtype)
        at_risk = running_sum(continues, leaving, reverse=True)
        if others_leave_first:
            at_risk = marked + continues * xp.roll(at_risk, -1)
        return marked / xp.where(at_risk > 0, at_risk, 1)
