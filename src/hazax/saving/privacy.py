"""What a default file leaves out or blurs, so that the training rows cannot be worked out from it."""

import dataclasses
from typing import Any

import numpy as np

from hazax._core.arrays import run_starts
from hazax.cox.baseline_hazard import Baseline
from hazax.estimators.curves.follow_up import FollowUp
from hazax.estimators.result import CoxResult, Curves
from hazax.risk.scan import lowest

_GRID = 2.0**-10  # half of this, over e, is the most that a probability moves


def _on_grid(logs: np.ndarray) -> np.ndarray:
    nothing = float(lowest(logs.dtype))
    return np.where(logs > nothing / 2, np.round(np.maximum(logs, nothing * _GRID) / _GRID) * _GRID, nothing)


def with_rounded_totals(baseline: Baseline) -> Baseline:
    """A step is 1 over the risk of all the rows at risk, so two exact ones give the score of the row that failed."""
    logs = _on_grid(baseline.log_cumulative_hazard)
    nothing = float(lowest(logs.dtype))
    before = np.where(run_starts(baseline.stratum), nothing, np.roll(logs, 1))
    rises = logs > before
    jumps = np.where(rises, logs + np.log(-np.expm1(np.where(rises, before - logs, -1))), nothing)
    return baseline._replace(log_cumulative_hazard=logs, log_jump=jumps)


def _with_rounded_steps(baseline: Baseline) -> Baseline:
    """For a state that is entered at any time, or effects that vary with it. The total's rounding would swamp those."""
    jumps = _on_grid(baseline.log_jump)
    by_stratum = np.split(jumps, np.flatnonzero(run_starts(baseline.stratum))[1:])
    logs = np.concatenate(list(map(np.logaddexp.accumulate, by_stratum)))
    return baseline._replace(log_cumulative_hazard=logs, log_jump=jumps)


def without_rows(record: Any) -> Any:
    if isinstance(record, FollowUp):
        return record._replace(entries=None, exits=None, events=None, censorings=None)
    if not isinstance(record, CoxResult):
        return record
    if record.curves is not None:
        is_later = record.transition is not None and record.transition.follows_another
        reads_steps = is_later or record.recipe.coding.varies_with_time
        baseline = (_with_rounded_steps if reads_steps else with_rounded_totals)(record.curves.baseline)
        record = dataclasses.replace(record, curves=Curves(baseline, uncertainty=None))
    # A covariance of about as many columns as rows gives away the span of the rows, and from it the rows.
    if record.inference and record.penalty and 2 * len(record.coef) >= record.setting.n_samples:
        record = dataclasses.replace(record, inference=record.inference.without_covariance())
    return record
