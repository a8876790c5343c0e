"""Count the inversions of host marks of weight 1, 0 or −1, with nothing to compile.

It is the radix sort of `inversions`, with a digit of several bits at each step. Sets of marks are words of 64 bits, so
the marks that an event passes are counted a word at a time, and blocks of words can go to different threads.
"""

import numpy as np

from hazax._core.arrays import padded
from hazax._core.threads import LONG, at_once, side_by_side

_WORD = 64
_DIGIT_BITS = 7
_BLOCK = 1 << 16  # marks, whose tables stay in cache
_EARLIER = (np.uint64(1) << np.arange(_WORD, dtype=np.uint64)) - np.uint64(1)
"""For each place in a word, the set of the places before it."""


def _as_words(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view("<u8")


def _signed_size(sets: np.ndarray, entries: np.ndarray | None) -> np.ndarray:
    """How many marks each set has, an entry counting −1."""
    sizes = np.bitwise_count(sets).view(np.int8)
    if entries is None:
        return sizes
    negative = np.bitwise_count(sets & entries).view(np.int8)
    return sizes - negative - negative


def _within_block(keys: np.ndarray, digits: np.ndarray, width: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The marks of a greater digit that come before an event; and for each digit, all greater marks and its events."""
    is_event, is_entry = (keys & 1).astype(bool), keys < 0
    entries = _as_words(is_entry) if is_entry.any() else None
    events = _as_words(is_event)[None]  # (digits, words), like `greater`
    greater = np.zeros_like(events)
    for bit in range(width):
        high = _as_words(digits & (1 << bit))
        greater = np.concatenate([greater | high, greater & high])
        events = np.concatenate([events & ~high, events & high])

    sizes, n_events = _signed_size(greater, entries), np.bitwise_count(events)
    so_far = np.cumsum(sizes, axis=1, dtype=np.int32)
    in_earlier_words = np.sum((so_far - sizes) * n_events, dtype=np.int64)

    places = np.flatnonzero(is_event)
    words = places >> 6
    passed = greater.take(digits.take(places) * np.intp(greater.shape[1]) + words) & _EARLIER.take(places & 63)
    in_own_word = _signed_size(passed, None if entries is None else entries.take(words)).sum(dtype=np.int64)
    return int(in_earlier_words + in_own_word), so_far[:, -1], n_events.sum(axis=1, dtype=np.int64)


def _passes(keys: np.ndarray, digits: np.ndarray, width: int) -> int:
    """Σ over events of the weight of the earlier marks with a greater digit."""

    def of_block(begin: int) -> tuple[int, np.ndarray, np.ndarray]:
        return _within_block(keys[begin : begin + _BLOCK], digits[begin : begin + _BLOCK], width)

    within, greater, events = map(np.array, zip(*side_by_side(of_block, range(0, len(keys), _BLOCK)), strict=True))
    return int(within.sum() + np.sum(np.cumsum(greater[:-1], axis=0) * events[1:]))


def _passes_in_sort(keys: np.ndarray, signs: np.ndarray, widths: list[int]) -> int:
    """`_passes` at each step, from the highest digit."""
    # The sign travels in the top bit, so only one array is sorted. A key of 0 passes nothing, and nothing passes it.
    keys = padded(keys | (signs & np.iinfo(np.int32).min), -(-len(keys) // _WORD) * _WORD)
    shift, total = sum(widths) + 1, 0
    for width in widths:
        shift -= width
        digits = (keys >> shift).astype(np.uint8) & ((1 << width) - 1)
        total += _passes(keys, digits, width)
        if shift > 1:
            keys = keys.take(np.argsort(digits, stable=True))
    return total


def _passes_between_runs(keys: np.ndarray, signs: np.ndarray, widths: list[int]) -> int:
    """What `_passes` counts for marks whose higher digits differ. It does not depend on their order."""
    n_keys = 2 << sum(widths)
    n_groups = int(keys.max()) // n_keys + 1
    by_key = np.bincount(keys, signs, n_groups * n_keys).astype(np.int32)
    # The sort leaves the runs in the order of their digits read backward.
    by_kind: np.ndarray = by_key.reshape(n_groups, *(1 << width for width in widths), 2).T.reshape(2, -1)
    marks, events, total = by_kind[0] + by_kind[1], by_kind[1], 0
    for width in reversed(widths):
        marks, events = marks.reshape(1 << width, -1), events.reshape(1 << width, -1)
        greater = np.cumsum(marks[:0:-1], axis=0)[::-1]
        total += int(np.sum(np.cumsum(greater[:, :-1], axis=1) * events[:-1, 1:]))
        marks, events = marks.sum(axis=0), events.sum(axis=0)
    return total


def counted_inversions(keys: np.ndarray, signs: np.ndarray, n_bits: int) -> float:
    """`inversions` of the marks that these fields describe."""
    counted = signs != 0
    if not counted.any():
        return 0.0
    keys, signs = keys[counted], signs[counted]
    n_steps = -(-n_bits // _DIGIT_BITS)
    widths = [(n_bits + step) // n_steps for step in range(n_steps)]
    between, passes = at_once(
        lambda: _passes_between_runs(keys, signs, widths),
        lambda: _passes_in_sort(keys, signs, widths),
        is_worth_it=len(keys) >= LONG,
    )
    return float(passes - between)
