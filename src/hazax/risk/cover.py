"""Express each row's interval of slots through running sums that are only ever added to.

"Ever entered minus already left" cancels when rows of very different risk come and go. A disjoint sparse table does
not subtract: an interval is cut at a pivot into two pieces, and each piece is a prefix of a run that starts far from
the pivot and sums toward it. Each level of the table has pivots twice as far apart as the level before.
"""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import highest_bit, is_traced, namespace, running_count, scatter
from hazax._core.memory import check_numbered
from hazax._core.roles import AnyArray, ByRow, Shared
from hazax._core.threads import LONG, side_by_side
from hazax.risk.sizes import capacity

_SHORTEST_RUN = 511


class Cover(NamedTuple):
    """Rows add into cells, cells are summed from the last to the first, and slots read the sums.

    An index equal to the number of cells means "no cell".
    """

    cells: ByRow[tuple[AnyArray, ...]]
    """For each piece of an interval, the cell that each row adds to."""
    opens: Shared[AnyArray]
    """(cells,): where the backward sum starts afresh."""
    lookup: Shared[AnyArray | None]
    """(levels, slots): the sums that make up each slot. `None` when the cells are the slots."""
    piece_factors: ByRow[AnyArray] = None
    level_factors: Shared[AnyArray] = None
    """(pieces, rows) and (levels, slots) weights, for rows that count only in part or are subtracted."""

    @property
    def subtracts(self) -> bool:
        """Whether it is one of `hazax.risk.differences`."""
        return self.piece_factors is not None and self.level_factors is None


def nested_cover(first: AnyArray, end: AnyArray, closes_stratum: AnyArray) -> Cover:
    """Without start times every interval begins with its stratum, so one level and one piece suffice."""
    cells = namespace(first, end).where(first < end, end - 1, len(closes_stratum))
    return Cover((cells,), closes_stratum, None)


def _place(slot: AnyArray, level: AnyArray, top_level: int) -> AnyArray:
    """The slot's position in a level. Runs that end at a pivot are mirrored, so that all are summed backward.

    Level l has its pivots at the odd multiples of 2^l. No interval is longer than a run of the level below the top,
    so the top level reuses that length, with pivots at the even multiples, in place of all the higher levels.
    """
    xp = namespace(slot, level)
    run = 1 << xp.minimum(level, top_level - 1)
    mirrored = ((slot & run) == 0) != (level == top_level)
    return xp.where(mirrored, slot ^ (run - 1), slot)


def top_level_for(longest: AnyArray, n_slots: int) -> int:
    """For intervals of at most `longest` slots."""
    bits = n_slots.bit_length()
    if is_traced(longest):
        return bits + 1
    # Rounded up to an even number, so that similar data have tables of one shape.
    return min(bits, -(-max(int(longest), _SHORTEST_RUN).bit_length() // 2) * 2) + 1


def sparse_cover(first: AnyArray, end: AnyArray, n_slots: int, top_level: int) -> Cover:
    xp, last = namespace(first, end), end - 1
    longest_run = 1 << (top_level - 1)
    width = -(-n_slots // longest_run) * longest_run
    n_levels = min(top_level + 1, n_slots.bit_length())
    table_size = n_levels * width
    check_numbered(table_size, f"(start, stop] rows with {n_slots:,} event times need", "Round the times.")

    level = xp.minimum(highest_bit((first ^ last) | 1), top_level)
    pieces = xp.stack(
        [
            xp.where(used, level * width + _place(slot, level, top_level), table_size)
            for slot, used in [(first, first <= last), (last, first < last)]
        ]
    )

    # Only occupied cells are kept: there are at most two a row, where the table has `n_levels` a slot.
    occupied = scatter(xp.ones(pieces.size, bool), pieces.ravel(), table_size + 1)[:-1]
    earlier = xp.concatenate([xp.zeros(1, np.int32), running_count(occupied)])
    n_cells = capacity(min(table_size, pieces.size) if is_traced(earlier) else earlier[-1], pieces.size)
    slots = xp.arange(n_slots, dtype=np.int32)

    def lookup_in(index: int) -> AnyArray:
        place = _place(slots, np.int32(index), top_level)
        run_end = (place | ((1 << min(index, top_level - 1)) - 1)) + 1
        in_level = earlier[index * width : (index + 1) * width + 1]
        nearest = in_level[place]
        return xp.where(nearest < in_level[run_end], nearest, n_cells)

    lookup = side_by_side(lookup_in, range(n_levels), xp is np and n_slots >= LONG)
    cells = xp.where(pieces < table_size, earlier[pieces], n_cells)
    run_ends = (pieces | ((1 << xp.minimum(level, top_level - 1)) - 1)) + 1
    closing = xp.where(pieces < table_size, earlier[xp.minimum(run_ends, table_size)] - 1, n_cells)
    opens = scatter(xp.ones(closing.size, bool), closing.ravel(), n_cells + 1)[:-1]
    return Cover(tuple(cells), opens, xp.stack(lookup))
