"""Draw resamples of the units, refit to each, and summarise the refits."""

import math
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hazax.arrays import on_host, owners
from hazax.background import map_on_cores
from hazax.cox.batches import fit_resamples
from hazax.cox.design import Rows
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.estimators.cov_type import dependence_doubt
from hazax.estimators.result import CoxResult
from hazax.interop.exchange import take_in
from hazax.optimize.batching import fits_within, for_fits
from hazax.optimize.controls import Controls
from hazax.risk.sizes import row_capacity
from hazax.sharding import Shards, share_out
from hazax.sorting import rank_pairs

ROLES = {"row": None, "subject": "subject_id", "cluster": "cluster"}
_PICKS_AT_ONCE = 1 << 21


class Bootstrap(NamedTuple):
    """The result of `CoxPH.bootstrap`."""

    conf_int: Any
    """(p, 2) percentile limits. Resamples with separation count, at the far end; other failures do not."""
    bse: Any
    """(p,) standard deviations over the resamples that converged."""
    coefs: Any
    """(resamples, p), with NaN where a resample had no estimate."""
    converged: Any
    unit: str


class Sampler:
    """Draws whole units with replacement."""

    def __init__(self, units: np.ndarray, strata: np.ndarray | None, seed: Any):
        self._random, self._members, self._sizes = np.random.default_rng(seed), np.argsort(units), np.bincount(units)
        self.n_rows, self._strata = len(units), None
        if strata is not None and len(np.unique(np.stack([strata, units]), axis=1).T) == strata.max() + 1:
            self._strata = strata  # each lies within one unit, so a unit drawn twice brings separate strata

    def _draw(self) -> tuple[np.ndarray, np.ndarray | None]:
        drawn = self._random.integers(len(self._sizes), size=len(self._sizes))
        if len(self._sizes) == self.n_rows and self._strata is None:
            return self._members[drawn], None
        sizes = self._sizes[drawn]
        copy = owners(sizes, int(sizes.sum()))
        rows = self._members[np.arange(len(copy)) + (np.cumsum(self._sizes)[drawn] - np.cumsum(sizes))[copy]]
        if self._strata is None:
            return rows, None
        return rows, rank_pairs(copy, self._strata[rows])[0]

    def batch(self, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The (count, rows) picked rows, and their new strata if they need them, padded with −1."""
        draws = [self._draw() for _ in range(count)]
        table = np.full((2, count, row_capacity(max(len(rows) for rows, _ in draws))), -1, np.int32)
        for index, (rows, strata) in enumerate(draws):
            table[0, index, : len(rows)], table[1, index, : len(rows)] = rows, -1 if strata is None else strata
        return table[0], None if self._strata is None else table[1]


def _largest_tie(rows: Rows, picks: np.ndarray, strata: np.ndarray | None) -> int:
    """A power of two that bounds the resamples' ties."""
    slots, largest = np.pad(np.asarray(rows.risk.event_slot), (0, 1), constant_values=rows.risk.n_slots), 1
    for picked in picks if strata is None else [np.arange(rows.risk.n_rows)]:
        largest = max(largest, np.bincount(slots[picked])[: rows.risk.n_slots].max(initial=1))
    return 1 << int(largest - 1).bit_length()


def _unit_of(unit: str, cohort: Cohort) -> str:
    if unit == "auto":
        unit = next((unit for unit in ("cluster", "subject") if ROLES[unit] in cohort.values), "row")
        if unit == "row" and (doubt := dependence_doubt(cohort)):
            raise ValueError(
                f"The {doubt} may not be independent. Pass subject_id or cluster, or unit='row' if they are."
            )
    if unit != "row" and ROLES[unit] not in cohort.values:
        raise ValueError(f"unit={unit!r} needs labels. Pass `{ROLES[unit]}=`.")
    return unit


def sampler_for(unit: str, cohort: Cohort, seed: Any) -> tuple[str, Sampler]:
    unit, values = _unit_of(unit, cohort), on_host(cohort.values)
    units = np.arange(cohort.n_rows) if unit == "row" else values[ROLES[unit]]
    if not units.any():
        raise RuntimeError(f"A bootstrap needs at least 2 units, but there is one {unit}. Label finer units.")
    return unit, Sampler(units, values.get("strata"), seed)


def refit(
    sampler: Sampler, count: int, rows: Rows, controls: Controls, result: CoxResult, shards: Shards | None
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and status of each resample. Batches are drawn in order, so the cores change no result."""
    n_batches = min(2 * -(-count * sampler.n_rows // (2 * _PICKS_AT_ONCE)), count)
    # Under exact ties each resample would have a plan, and so a program, of its own.
    batched = for_fits(math.inf if result.ties == "exact" else count, rows)
    common, fits = {"rows": batched, "penalty": np.float64(result.penalty), "controls": controls}, []

    def fit_batch(batch: tuple[np.ndarray, np.ndarray | None], *_: Any) -> list[np.ndarray]:
        max_ties = _largest_tie(rows, *batch) if result.ties == "exact" else None
        options: dict[str, Any] = {"ties": result.ties, "max_ties": max_ties, "workspace_mib": result.workspace_mib}
        found = share_out(fit_resamples, shards, {"picks": batch[0], "strata": batch[1]}, common, **options)
        return [np.asarray(take_in(part)) for part in found]

    most = fits_within(result.workspace_mib, *rows.columns.shape)
    together = 1 if shards else int(np.clip(most, 1, os.cpu_count() or 1))
    for done in range(0, n_batches, together):
        batches = [sampler.batch(-(-count // n_batches)) for _ in range(min(together, n_batches - done))]
        fits += map_on_cores(fit_batch, batches, [result.effective_device], together)
    coefs, status = (np.concatenate(parts)[:count] for parts in zip(*fits, strict=True))
    return coefs, status


def summarised(coefs: np.ndarray, status: np.ndarray, level: float, unit: str) -> Bootstrap:
    converged, separated = status == Status.CONVERGED, status == Status.SEPARATION
    failures = f"{(~converged).sum()} of {len(coefs)} resamples did not converge ({separated.sum()} by separation)"
    if converged.sum() < 2:
        raise RuntimeError(f"{failures}. Merge rare groups, or set a penalty.")
    if not converged.all():
        warnings.warn(
            f"{failures}, so the limits are rough. Merge rare groups, or set a penalty.", ConvergenceWarning, 3
        )
    usable = converged | separated
    limits = np.quantile(coefs[usable], [(1 - level) / 2, (1 + level) / 2], axis=0).T
    return Bootstrap(
        limits, coefs[converged].std(axis=0, ddof=1), np.where(usable[:, None], coefs, np.nan), converged, unit
    )
