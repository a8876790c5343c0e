"""Which ties go to the recurrence and which to the contour integral, and in what chunks.

The recurrence costs O(rows) for each event of the largest tie, and serves all nested risk sets at once. The integral
costs O(rows of a stratum) for each tied time, whatever the size of the tie.
"""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import bincount, is_traced
from hazax.risk.index import RiskSets

_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_DEPTH_IF_UNKNOWN = 32
_CONTOUR_COST = 9  # of one row in one integral, in rows of one level of the recurrence
_RECURRENCE_BYTES = 80  # kept for each row and level while the information is taken
_CONTOUR_BYTES = 400  # for each row of a chunk
_CACHED_ROWS = 1 << 15
# Up to this many rows a roomy plan costs next to nothing, and serves other data without compiling again.
_TINY, _FEWEST_INTEGRALS = 440, 12


class Plan(NamedTuple):
    depth: int
    """Ties of up to this many events go to the recurrence. 1 means none do."""
    chunks: int
    """Larger ties go to the integral, in this many chunks ..."""
    batch: int
    """... of this many tied times each ..."""
    window: int
    """... each of which looks at this many rows."""


def _rounded_up(count: int) -> int:
    """To three significant bits, so that similar data share a plan."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step


def plan_for(risk: RiskSets, max_ties: int | None, workspace: float) -> Plan:
    """The cheapest plan within `workspace` bytes. For a traced index, one that is right for any data of its size."""
    n_rows = window = risk.n_rows
    depths = [depth for depth in _DEPTHS if depth * n_rows * _RECURRENCE_BYTES <= workspace and not risk.has_start] or [
        1
    ]
    if is_traced(risk.end):
        depth = min(max_ties or _DEPTH_IF_UNKNOWN, depths[-1], n_rows)
        n_large = 0 if max_ties is not None and max_ties <= depth else min(n_rows // (depth + 1), len(risk.ties.slots))
    else:
        # Only counts leave the device: how many tied times have each size, and the rows of the largest stratum.
        covers = (risk.first < risk.end).astype(np.int32)
        widest = covers.sum() if risk.stratum is None else bincount(risk.stratum, n_rows, covers).max()
        window = min(_rounded_up(int(widest)), n_rows)
        sizes = bincount(risk.ties.owner, len(risk.ties.slots)) + 1
        by_size = np.asarray(bincount(sizes.clip(max=_DEPTHS[-1] + 1), _DEPTHS[-1] + 2))
        depth = min(
            depths, key=lambda depth: (depth - 1) * n_rows + _CONTOUR_COST * window * int(by_size[depth + 1 :].sum())
        )
        is_tiny = n_rows <= _TINY and bool(by_size[2:].any())
        if is_tiny and _DEPTH_IF_UNKNOWN in depths:
            depth = max(depth, min(_DEPTH_IF_UNKNOWN, n_rows))
        n_large = _rounded_up(int(by_size[depth + 1 :].sum()))
        if is_tiny and n_large:
            n_large, window = max(n_large, _FEWEST_INTEGRALS), n_rows
    if not n_large:
        return Plan(depth, 0, 0, 0)
    chunks = -(-n_large // max(int(min(workspace / _CONTOUR_BYTES, _CACHED_ROWS)) // window, 1))
    return Plan(depth, chunks, -(-n_large // chunks), window)
