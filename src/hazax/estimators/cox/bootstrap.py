"""Draw resamples of the units, refit to each, and summarise the refits."""

import math
import os
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from hazax._core.arrays import on_host, repeat_index
from hazax._core.checks import check_choice, check_count
from hazax._core.numerics.significance import normal_quantile
from hazax._core.numerics.sorting import rank_pairs
from hazax._core.printing import report_html, report_text
from hazax._core.roles import AnyArray
from hazax._core.sharding import Shards, share_out
from hazax.cox.design import CoxData
from hazax.cox.refits.resamples import fit_resamples
from hazax.data.arguments import Covariates, PerRowLike
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.estimators.cov_type import dependence_doubt
from hazax.estimators.cox.assessment import SHAPE_THE_LIKELIHOOD, data_of_the_fit
from hazax.estimators.result import CoxResult
from hazax.interop.devices import computing_on, shards_for
from hazax.interop.exchange import Location, take_in, to_host
from hazax.interop.workers import map_on_cores
from hazax.optimize.batching import fits_within, for_fits
from hazax.optimize.controls import Controls, checked_controls
from hazax.risk.sizes import row_capacity

if TYPE_CHECKING:
    from hazax.estimators.cox.coxph import CoxRegression

ROLES = {"subject": "subject_id", "cluster": "cluster"}
_PICKS_AT_ONCE = 1 << 21


class _Resamples(NamedTuple):
    conf_int: AnyArray
    """(p, 2) percentile limits. Resamples with separation count, at the far end; other failures do not."""
    bse: AnyArray
    """(p,) standard deviations over the resamples that converged."""
    coefs: AnyArray
    """(resamples, p), with NaN where a resample had no estimate."""
    converged: AnyArray
    """(resamples,) whether each did."""
    unit: str
    """What was drawn: "row", "subject" or "cluster"."""


class Bootstrap(_Resamples):
    """The result of `CoxPH.bootstrap`, which also has the coefficients' `names` and the limits' `level`."""

    names: list[str] | None = None
    level: float | None = None

    __repr__ = report_text
    _repr_html_ = report_html

    def _report(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        (lower, upper), converged = to_host(self.conf_int).T, to_host(self.converged)
        table = pd.DataFrame({"se(coef)": to_host(self.bse), "lower": lower, "upper": upper}, self.names)
        coverage = "" if self.level is None else f"{100 * self.level:g}% "
        heading = f"Bootstrap of {self.unit}s: {len(converged)} resamples, of which {converged.sum()} converged"
        return [heading], table, [f"The limits are {coverage}percentile limits of the coefficients."]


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
        copy = repeat_index(sizes, int(sizes.sum()))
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


def _largest_tie(data: CoxData, picks: np.ndarray, strata: np.ndarray | None) -> int:
    """A power of two that bounds the resamples' ties."""
    slots, largest = np.pad(np.asarray(data.risk.event_slot), (0, 1), constant_values=data.risk.n_slots), 1
    for picked in picks if strata is None else [np.arange(data.risk.n_rows)]:
        largest = int(np.bincount(slots[picked])[: data.risk.n_slots].max(initial=largest))
    return 1 << (largest - 1).bit_length()


def _unit_of(unit: str, cohort: Cohort) -> str:
    if unit == "auto":
        unit = next((unit for unit in ("cluster", "subject") if cohort.values.has(ROLES[unit])), "row")
        if unit == "row" and (doubt := dependence_doubt(cohort)):
            raise ValueError(
                f"The {doubt} may not be independent. Pass subject_id or cluster, or unit='row' if they are."
            )
    if unit != "row" and not cohort.values.has(ROLES[unit]):
        raise ValueError(f"unit={unit!r} needs labels. Pass `{ROLES[unit]}=`.")
    return unit


def _sampler_for(unit: str, cohort: Cohort, seed: Any) -> tuple[str, Sampler]:
    unit, values = _unit_of(unit, cohort), on_host(cohort.values)
    units = np.arange(cohort.n_rows) if unit == "row" else getattr(values, ROLES[unit])
    if not units.any():
        raise RuntimeError(f"A bootstrap needs at least 2 units, but there is one {unit}. Label finer units.")
    return unit, Sampler(units, values.strata, seed)


def _refit(
    sampler: Sampler, count: int, data: CoxData, controls: Controls, result: CoxResult, shards: Shards | None
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and status of each resample. Batches are drawn in order, so the cores change no result."""
    n_batches = min(2 * -(-count * sampler.n_rows // (2 * _PICKS_AT_ONCE)), count)
    # Under exact ties each resample would have a plan, and so a program, of its own.
    batched = for_fits(math.inf if result.ties == "exact" else count, data)
    common, fits = {"data": batched, "penalty": result.quadratic_penalty, "controls": controls}, []

    def fit_batch(batch: tuple[np.ndarray, np.ndarray | None], *_: Any) -> list[np.ndarray]:
        max_ties = _largest_tie(data, *batch) if result.ties == "exact" else None
        options = result.tie_options._replace(max_ties=max_ties)
        found = share_out(fit_resamples, shards, {"picks": batch[0], "strata": batch[1]}, common, options=options)
        return [np.asarray(take_in(part)) for part in found]

    most = fits_within(result.workspace_mib, *data.columns.shape)
    together = 1 if shards else int(np.clip(most, 1, os.cpu_count() or 1))
    for done in range(0, n_batches, together):
        batches = [sampler.batch(-(-count // n_batches)) for _ in range(min(together, n_batches - done))]
        fits += map_on_cores(fit_batch, batches, [result.effective_device], together)
    coefs, status = (np.concatenate(parts)[:count] for parts in zip(*fits, strict=True))
    return coefs, status


def _summarised(coefs: np.ndarray, status: np.ndarray, level: float, unit: str) -> Bootstrap:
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
    errors = coefs[converged].std(axis=0, ddof=1)
    return Bootstrap(limits, errors, np.where(usable[:, None], coefs, np.nan), converged, unit)


def bootstrap(
    self: "CoxRegression",
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    *,
    n_resamples: int = 1000,
    unit: str = "auto",
    level: float = 0.95,
    random_state: Any = 0,
    **data: Any,
) -> Bootstrap:
    """Find percentile intervals for `coef_`, from refits to resamples of the data.

    Args:
        X, time, event, data: the data of the fit, given as for `fit`. Column names are remembered.
        n_resamples: how many to draw.
        unit: what is drawn with replacement: "row", "subject" or "cluster". "auto" takes the coarsest given.
        level: the coverage.
        random_state: a seed, or a NumPy generator.

    Returns:
        A named tuple of `conf_int` (p, 2), `bse` (p,), `coefs` (resamples, p), `converged` and `unit`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH(penalty=0.5).fit(X, time, event)
        >>> print(model.bootstrap(X, time, event, n_resamples=20).conf_int.shape)
        (1, 2)

    References:
        Efron (1981), JASA 76, 312–319.
    """
    result = self._result
    result.check_can_refit("bootstrap")
    check_choice("unit", unit, ("auto", "row", *ROLES))
    normal_quantile(level)
    check_count("n_resamples", n_resamples, 2)
    with computing_on(result.effective_device):
        needed = (*SHAPE_THE_LIKELIHOOD, *(ROLES.values() if unit == "auto" else ()))
        cohort = self._judged_on(X, time, event, data, needed, whole=True)
        unit, sampler = _sampler_for(unit, cohort, random_state)
        rows, coef = data_of_the_fit(result, cohort)
        controls = checked_controls(coef * result.convergence.converged, self.tol, self.max_iter)
        coefs, status = _refit(sampler, n_resamples, rows, controls, result, shards_for(self.device, X))
        *arrays, _ = _summarised(coefs, status, level, unit)
        found = Bootstrap._make([*map(Location.of(X).receive, arrays), unit])
    found.names, found.level = result.coef_names, level
    return found
