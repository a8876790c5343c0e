"""Risk sums in which a row's score differs from slot to slot, as eta + slopes[:, slot] · z. No pair is kept.

They are a (slots, rows) product, which is taken in tiles. If z has few distinct values, the ordinary scans for the rows
of each are quicker by a factor of up to the number of slots.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import padded
from hazax._core.numerics.linalg import map_columns
from hazax._core.threads import side_by_side
from hazax.cox.design import CoxData
from hazax.cox.flexible.time_factors import patterns_of
from hazax.errors import TooLargeError
from hazax.risk.scan import lowest
from hazax.risk.sums import RiskSums, is_moderate, moderate_limit

MOST_PAIRS = 10**10
_TILE_SLOTS, _TILE_ROWS = 64, 1024  # a tile stays in cache
_PAIRS_PER_CELL, _PAIRS_PER_PATTERN = 8, 100_000  # what the scans of one pattern cost
_WORTH_A_THREAD = 10**6  # pairs


class MovingSums(NamedTuple):
    logs: np.ndarray
    """Per slot, the log of the total risk."""
    means: np.ndarray
    """(columns, slots), weighted by risk."""
    share_out: Callable[[np.ndarray], np.ndarray]
    """From (k, slots) amounts to (k, rows): each slot's, divided among its rows in proportion to their risk."""


Summing = Callable[[np.ndarray, np.ndarray], MovingSums]
"""From eta and the (varying columns, slots) slopes."""


def _counted_rows(data: CoxData) -> np.ndarray:
    return np.flatnonzero((data.weights > 0) & (data.risk.first < data.risk.end))


class _Pattern:
    """The rows that share one z, with an index of their own on the slots of the whole."""

    def __init__(self, data: CoxData, varying: np.ndarray, rows: np.ndarray):
        size = max(1 << (len(rows) - 1).bit_length(), 1024)  # few sizes, since each is compiled
        self.rows, self.z = rows, data.columns[varying, rows[0]]
        self.weights, self.columns = padded(data.weights[rows], size), padded(data.columns[:, rows], size)
        cover = data.risk.cover._replace(cells=tuple(padded(cells[rows], size) for cells in data.risk.cover.cells))
        unread: dict[str, Any] = dict.fromkeys(["first", "end", "stratum", "slot_label", "ties", "labels"])
        self.risk = dataclasses.replace(data.risk, event=np.zeros(size, bool), cover=cover, **unread)

    def sums(self, eta: np.ndarray) -> RiskSums:
        own = padded(eta[self.rows], len(self.weights))
        return RiskSums.of(own, self.weights, self.risk, is_moderate(own, self.risk))


def _by_pattern(patterns: list[_Pattern], eta: np.ndarray, slopes: np.ndarray) -> MovingSums:
    sums = [pattern.sums(eta) for pattern in patterns]
    logs = np.stack([own.logs + own.shift + pattern.z @ slopes for pattern, own in zip(patterns, sums, strict=True)])
    top = logs.max(axis=0)
    shares = np.exp(logs - top)
    shares /= (totals := shares.sum(axis=0))
    parts = list(zip(patterns, sums, shares, strict=True))
    means = sum(share * map_columns(own.averaging(), pattern.columns) for pattern, own, share in parts)

    def share_out(amounts: np.ndarray) -> np.ndarray:
        result = np.zeros((len(amounts), len(eta)))
        for pattern, own, share in parts:
            for by_row, amount in zip(result, amounts, strict=True):
                by_row[pattern.rows] = own.share_out(amount * share)[: len(pattern.rows)]
        return result

    return MovingSums(top + np.log(totals), np.asarray(means), share_out)


class _Tiles:
    """Rows are kept from the latest end to the earliest, so that those which reach a slot come first."""

    def __init__(self, data: CoxData, varying: np.ndarray):
        rows = _counted_rows(data)
        self._rows = rows = rows[np.argsort(-data.risk.end[rows], kind="stable")]
        self._first, self._end, self._n_slots = data.risk.first[rows], data.risk.end[rows], data.risk.n_slots
        self._log_weights, self._z = np.log(data.weights[rows]), data.columns[varying][:, rows].T
        self._values = np.column_stack([np.ones(len(rows)), data.columns[:, rows].T])
        self._is_long = (self._end - self._first).sum(dtype=np.int64) > _WORTH_A_THREAD

    def _exponents(
        self, by_row: np.ndarray, by_slot: np.ndarray, half: int
    ) -> Iterator[tuple[slice, slice | np.ndarray, np.ndarray]]:
        """Every other block of slots, in tiles: the slots, the rows, and (rows, slots) log risks."""
        for low in range(half * _TILE_SLOTS, self._end.max(initial=0), 2 * _TILE_SLOTS):
            slots, numbers = slice(low, low + _TILE_SLOTS), np.arange(low, min(low + _TILE_SLOTS, self._n_slots))
            reaching = np.count_nonzero(self._end > low)
            members = np.flatnonzero(self._first[:reaching] <= numbers[-1])
            for start in range(0, len(members), _TILE_ROWS):
                chunk = slice(start, min(start + _TILE_ROWS, len(members)))
                rows = chunk if len(members) == reaching else members[chunk]
                first, end, logs = self._first[rows], self._end[rows], by_row[rows] @ by_slot[:, slots]
                partial = np.flatnonzero((first > low) | (end <= numbers[-1]))
                is_covered = (first[partial, None] <= numbers) & (numbers < end[partial, None])
                logs[partial] = np.where(is_covered, logs[partial], -np.inf)
                yield slots, rows, logs

    def _in_halves(self, task: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        return side_by_side(task, (0, 1), self._is_long)

    def __call__(self, eta: np.ndarray, slopes: np.ndarray) -> MovingSums:
        by_row = np.column_stack([self._z, eta[self._rows] + self._log_weights, np.ones(len(self._rows))])

        def less(shift: np.ndarray) -> np.ndarray:
            return np.vstack([slopes, np.ones(self._n_slots), -shift])

        def peaks(half: int) -> np.ndarray:
            top = np.full(self._n_slots, -np.inf)
            for slots, _, logs in self._exponents(by_row, less(shift), half):
                top[slots] = np.maximum(top[slots], logs.max(axis=0))
            return top

        def totals(half: int) -> np.ndarray:
            sums = np.zeros((self._values.shape[1], self._n_slots))
            for slots, rows, logs in self._exponents(by_row, less(shift), half):
                sums[:, slots] += self._values[rows].T @ np.exp(logs, out=logs)
            return sums

        shift = np.zeros(self._n_slots)
        if abs(by_row).max(axis=0, initial=0) @ abs(less(shift)).max(axis=1) > moderate_limit(eta.dtype):
            shift = np.nan_to_num(np.maximum(*self._in_halves(peaks)), neginf=0)
        sums = np.add(*self._in_halves(totals))
        is_empty = sums[0] == 0
        total = np.where(is_empty, 1, sums[0])

        def share_out(amounts: np.ndarray) -> np.ndarray:
            def of_half(half: int) -> np.ndarray:
                shares = np.zeros((len(self._rows), len(amounts)))
                for slots, rows, logs in self._exponents(by_row, less(shift), half):
                    shares[rows] += np.exp(logs, out=logs) @ (amounts[:, slots] / total[slots]).T
                return shares

            result = np.zeros((len(amounts), len(eta)))
            result[:, self._rows] = np.add(*self._in_halves(of_half)).T
            return result

        return MovingSums(np.where(is_empty, lowest(eta.dtype), np.log(total) + shift), sums[1:] / total, share_out)


def check_pairs(n_pairs: int, most: int) -> None:
    if n_pairs > most:
        raise TooLargeError(
            f"The time-varying effects have {n_pairs:.1e} pairs of a row and an event time, and the limit is "
            f"{most:.0e}. Round the times, as to whole days, or the variables in tt()."
        )


def summing(data: CoxData, varying: np.ndarray) -> Summing:
    """The cheaper way to sum this data, whose `varying` columns are z."""
    rows, risk = _counted_rows(data), data.risk
    n_pairs = int((risk.end - risk.first)[rows].sum(dtype=np.int64))
    cost = _PAIRS_PER_CELL * (len(risk.cover.opens) + risk.n_slots) * len(data.columns) + _PAIRS_PER_PATTERN
    codes = patterns_of(data.columns[varying][:, rows], min(n_pairs, MOST_PAIRS) / cost)
    if codes is None:
        check_pairs(n_pairs, MOST_PAIRS)
        return _Tiles(data, varying)
    members = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    patterns = [_Pattern(data, varying, own) for own in members]
    return lambda eta, slopes: _by_pattern(patterns, eta, slopes)
