"""An index padded to one of a few sizes, so that all the data of about that size share the row kernels."""

import numpy as np

from hazax._core.arrays import padded
from hazax._core.compiling import SHORT
from hazax._core.roles import AnyArray
from hazax.risk.cover import Cover
from hazax.risk.index import RiskSets, Ties
from hazax.risk.sizes import capacity, row_capacity

_BATCH_SIZES = (320, 1100)


def shared_size(n_rows: int) -> int:
    """One size serves all short tables, as a row there costs far less than a call."""
    return SHORT if n_rows <= SHORT else row_capacity(n_rows)


def batch_size(n_rows: int) -> int:
    """Finer than `shared_size`, as a training loop pays for the padding at every step."""
    return next((size for size in _BATCH_SIZES if size >= n_rows), shared_size(n_rows))


def _pointers(values: np.ndarray, size: int, end: int, new_end: int) -> np.ndarray:
    """Padded to `size`. The padding, and whatever pointed to the `end` for "none", points to the `new_end`."""
    result = padded(values, size, np.int32)
    result[len(values) :] = new_end
    if new_end > end:
        np.putmask(result, result >= end, new_end)
    return result


def _table(rows: AnyArray, size: int) -> AnyArray:
    return None if rows is None else np.pad(rows, [(0, 0), (0, size - rows.shape[1])])


def _padded_cover(cover: Cover, size: int, n_slots: int) -> Cover:
    is_short, n_cells, lookup = size <= SHORT, n_slots, None
    if cover.lookup is not None:
        most_cells = len(cover.cells) * size
        n_cells = most_cells if is_short else capacity(len(cover.opens), most_cells)
        spare = size.bit_length() - len(cover.lookup) if is_short and cover.level_factors is None else 0
        levels = [*cover.lookup, *np.zeros((spare, 0), np.int32)]
        lookup = padded(np.stack([_pointers(level, n_slots, len(cover.opens), n_cells) for level in levels]), n_slots)
    cells = tuple(_pointers(piece, size, len(cover.opens), n_cells) for piece in cover.cells)
    opens = padded(cover.opens, n_cells)
    opens[len(cover.opens) - 1] = False  # only empty cells come after it, and a single run is summed faster
    return Cover(cells, opens, lookup, _table(cover.piece_factors, size), _table(cover.level_factors, n_slots))


def padded_count(count: int, size: int) -> int:
    """Room for the slots or the tied events of an index with `size` rows."""
    return size if size <= SHORT else capacity(count, size)


def padded_index(risk: RiskSets, size: int, cover: Cover | None = None) -> RiskSets:
    """A host index with `size` rows, and only the fields that a likelihood reads. A `cover` replaces its own."""
    ties = risk.ties
    n_slots, n_extra = padded_count(risk.n_slots, size), padded_count(len(ties.owner), size)
    n_tied = min(n_extra, n_slots // 2 + 1)
    return RiskSets(
        event=padded(risk.event, size),
        first=None,
        end=padded(risk.end, size, np.int32),
        stratum=None,
        cover=cover or _padded_cover(risk.cover, size, n_slots),
        slot_time=np.zeros((0, n_slots), bool),
        slot_label=None,
        ties=Ties(
            _pointers(ties.slots, n_tied, risk.n_slots, n_slots),
            _pointers(ties.owner, n_extra, len(ties.slots), n_tied),
            padded(ties.rank, n_extra, np.int32),
        ),
        labels=None,
        status=None,
    )
