"""Read a baseline's steps at given times. Written for NumPy and JAX alike, so host predictions compile nothing."""

import jax
import numpy as np

from hazax._core.arrays import namespace
from hazax._core.roles import AnyArray
from hazax.cox.baseline_hazard import Baseline
from hazax.nonparametric.step_function import last_steps, steps_until
from hazax.risk.scan import lowest


def stratum_range(baseline: Baseline, strata: AnyArray | None) -> tuple[AnyArray, AnyArray]:
    """(rows or 1, 1): the first step of each of `strata`, and one past its last."""
    xp = namespace(baseline, strata)
    if strata is None:
        return xp.zeros((1, 1), np.int32), xp.full((1, 1), len(baseline.time), np.int32)
    low, high = (xp.searchsorted(baseline.stratum, strata, side)[:, None] for side in ("left", "right"))
    return low, high


def steps_at(baseline: Baseline, times: AnyArray, strata: AnyArray | None) -> AnyArray:
    """(rows or 1, times): the last step at or before each time, or −1 before the stratum's first."""
    if strata is None or baseline.strata is None:
        return last_steps(baseline.time, times)[None]
    if not jax.export.is_symbolic_dim(strata.shape[0]) and len(strata) <= len(baseline.strata):
        return last_steps(baseline.time, times, stratum_range(baseline, strata))
    by_stratum = last_steps(baseline.time, times, stratum_range(baseline, baseline.strata))
    xp = namespace(baseline, strata)
    return xp.asarray(by_stratum)[xp.searchsorted(baseline.strata, strata)]


def log_hazard_between(baseline: Baseline, after: AnyArray, until: AnyArray, strata: AnyArray | None) -> AnyArray:
    """The log of the jumps in (after, until], which broadcast to (rows, times).

    A difference of cumulative hazards would cancel where earlier jumps are far larger, so the range is added up from
    aligned blocks of 1, 2, 4, ... steps.
    """
    xp, steps = namespace(baseline, after, until, strata), stratum_range(baseline, strata)
    low, high = (steps_until(baseline.time, edge, steps) for edge in (after, until))
    # A float64 baseline's stand-in for log 0 would overflow in a float32 transform.
    total = empty = lowest(xp.asarray(baseline.log_jump[:0]).dtype)
    blocks = xp.asarray(namespace(baseline.log_jump).maximum(baseline.log_jump, empty))
    for _ in range(len(blocks).bit_length()):
        blocks = xp.pad(blocks, (0, 2 - len(blocks) % 2), constant_values=empty)
        for edge, block in [(low, low), (high, high - 1)]:
            total = xp.where((low < high) & (edge % 2 == 1), xp.logaddexp(total, blocks[block]), total)
        low, high, blocks = (low + 1) // 2, high // 2, xp.logaddexp(blocks[::2], blocks[1::2])
    return total


def hazard_from_logs(log_baseline: AnyArray, eta: AnyArray) -> AnyArray:
    """exp(log_baseline + eta), capped where exp would overflow, so that gradients stay finite."""
    xp = namespace(log_baseline, eta)
    logs = log_baseline + eta[:, None]
    cap = float(np.floor(np.log(np.finfo(logs.dtype).max)))
    return np.exp(np.minimum(logs, cap, out=logs), out=logs) if xp is np else xp.exp(xp.minimum(logs, cap))
