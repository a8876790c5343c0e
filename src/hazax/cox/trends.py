"""The functions of time that the proportional-hazards test looks along."""

import numpy as np

from hazax.arrays import AnyArray, namespace, running_count, totals
from hazax.checks import Checker, check_choice
from hazax.compiling import fused
from hazax.errors import Status
from hazax.risk.slots import timeline

TRANSFORMS = ("km", "rank", "identity", "log")


@fused
def _ranks(time: AnyArray, died: AnyArray, start: AnyArray | None, kept: AnyArray, like: AnyArray) -> AnyArray:
    line = timeline(time, died, start, None)
    tied = totals(line.stop_moment, len(line.moment_deaths), kept.astype(np.int32))
    return (running_count(tied) - tied / 2).astype(like.dtype)[line.stop_moment]


@fused
def _failed_share(time: AnyArray, died: AnyArray, start: AnyArray | None, kept: AnyArray, like: AnyArray) -> AnyArray:
    """1 − the Kaplan-Meier curve just before each time, in the precision of `like`."""
    xp, dtype, size = namespace(time, died, start, kept), like.dtype, len(time) + 1
    line, counts = timeline(time, died, start, None), kept.astype(np.int32)
    at_risk = running_count(totals(line.first, size, counts) - totals(line.end, size, counts))
    deaths = totals(xp.where(died, line.end, 0), size, died.astype(np.int32))[1:]
    survival = xp.cumprod(1 - deaths.astype(dtype) / xp.maximum(at_risk[:-1], 1).astype(dtype))
    return 1 - xp.concatenate([xp.ones(2, dtype), survival])[line.end]


def time_trend(
    transform: str,
    time: AnyArray,
    event: AnyArray,
    start: AnyArray | None,
    kept: AnyArray,
    dtype: np.dtype,
    checker: Checker,
) -> AnyArray:
    """g at each row's time, up to a constant. It is unweighted and pooled over strata, over the `kept` rows."""
    check_choice("transform", transform, TRANSFORMS)
    xp, died = namespace(time, event, start, kept), event & kept
    if transform == "identity":
        return (time - time.min()).astype(dtype) if time.dtype.kind != "f" else time.astype(dtype) - time.min()
    if transform == "log":
        rule, remedy = "of an event must be positive for transform='log'", "Use transform='km'."
        checker.require((time > 0) | ~died, time, "time", rule, remedy, Status.BAD_TIME)
        return xp.log(xp.where(died, time, 1).astype(dtype))
    return (_ranks if transform == "rank" else _failed_share)(time, died, start, kept, np.ones((), dtype))
