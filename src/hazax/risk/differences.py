"""Sum long tables of (start, stop] rows by subtraction, for as long as that loses no digits.

The table of `cover` never subtracts, but each slot reads a sum from every level. Here each stratum has one pivot, where
most rows are at risk, and sums run toward it from both ends. A row is added when a sum reaches it, and subtracted when
the sum has passed it. Those sums mostly grow, so they seldom cancel. That takes a third off a fit, unless the slots
are far fewer than the rows.
"""

import numpy as np

from hazax._core.arrays import padded, run_starts, running_count
from hazax.risk.cover import Cover
from hazax.risk.index import RiskSets
from hazax.risk.sums import keeps_digits


def signed_cover(risk: RiskSets, kept: np.ndarray, n_rows: int, n_slots: int) -> Cover | None:
    """For the `kept` rows of a host index, padded to those sizes. `None` if it would cancel even at equal risks."""
    kept = kept & (risk.first < risk.end)
    entering, leaving = (np.bincount(edge, kept, n_slots + 1) for edge in (risk.first, risk.end))
    at_risk = np.cumsum(entering - leaving)[:-1]

    slots, begins = np.arange(n_slots, dtype=np.int32), padded(run_starts(risk.slot_label), n_slots)
    heads, stratum = np.flatnonzero(begins).astype(np.int32), running_count(begins) - 1
    is_fullest = at_risk == np.maximum.reduceat(at_risk, heads)[stratum]
    pivot = np.minimum.reduceat(np.where(is_fullest, slots, n_slots), heads)[stratum]
    is_early = slots < pivot
    cell = np.where(is_early, heads[stratum] + pivot - 1 - slots, slots)  # mirrored, so that all are summed backward
    opens = np.roll(begins | (slots == pivot), -1)

    # By the slot at which a row ends or begins: its cell, or else the cell of the next slot that the sum comes to.
    by_last = np.where(is_early, np.where(slots + 1 < pivot, cell - 1, n_slots), cell)
    by_first = np.where(is_early, cell, np.where(slots > pivot, cell - 1, n_slots))
    first, last = (padded(edge * kept, n_rows) for edge in (risk.first, risk.end - 1))
    sign = padded(kept, n_rows).view(np.int8)
    signs = np.stack([sign - 2 * sign * is_early.take(last), 2 * sign * is_early.take(first) - sign])
    cover = Cover((by_last.take(last), by_first.take(first)), opens, cell[None], signs)
    return cover if keeps_digits(at_risk, cover) else None
