"""Refit a Cox model many times: to bootstrap samples, and with each of many candidate columns."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from hazax.arrays import on_host, owners
from hazax.checks import check_choice, check_count, check_length
from hazax.cox.batches import fit_candidates, fit_resamples
from hazax.cox.design import Rows, centred
from hazax.data.cohort import Cohort, checked_columns, dense_columns
from hazax.data.columns import rows_of
from hazax.data.design import as_table_or_matrix, plain_coding, plain_matrix
from hazax.data.frames import check_same_order
from hazax.errors import Status
from hazax.estimators.assessment import SHAPE_THE_LIKELIHOOD, CoxAssessment
from hazax.estimators.cov_type import dependence_doubt, units_for
from hazax.inference import normal_quantile, z_test
from hazax.interop.devices import computing_on, shards_for
from hazax.interop.exchange import Home, take_in
from hazax.optimize.controls import checked_controls
from hazax.risk.sizes import row_capacity
from hazax.sharding import share_out

_ROLES = {"row": None, "subject": "subject_id", "cluster": "cluster"}
_PICKS_AT_ONCE = 1 << 23


class Bootstrap(NamedTuple):
    conf_int: Any
    """(p, 2) percentile limits. Resamples with separation count, at the far end; other failures do not."""
    bse: Any
    """(p,) standard deviations over the resamples that converged."""
    coefs: Any
    """(resamples, p), with NaN where a resample had no estimate."""
    converged: Any
    unit: str


class _Sampler:
    """Draws whole units with replacement."""

    def __init__(self, units: np.ndarray, strata: np.ndarray | None, seed: Any):
        self._random, self._members, self._sizes = np.random.default_rng(seed), np.argsort(units), np.bincount(units)
        self._strata = None
        if strata is not None and len(np.unique(np.stack([strata, units]), axis=1).T) == strata.max() + 1:
            self._strata = strata  # each lies within one unit, so a unit drawn twice brings separate strata

    def _draw(self) -> tuple[np.ndarray, np.ndarray | None]:
        drawn = self._random.integers(len(self._sizes), size=len(self._sizes))
        sizes = self._sizes[drawn]
        copy = owners(sizes, int(sizes.sum()))
        rows = self._members[np.arange(len(copy)) + (np.cumsum(self._sizes)[drawn] - np.cumsum(sizes))[copy]]
        if self._strata is None:
            return rows, None
        return rows, np.unique(copy.astype(np.int64) << 32 | self._strata[rows], return_inverse=True)[1]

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
        unit = next((unit for unit in ("cluster", "subject") if _ROLES[unit] in cohort.values), "row")
        if unit == "row" and (doubt := dependence_doubt(cohort)):
            raise ValueError(
                f"The {doubt} may not be independent. Pass subject_id or cluster, or unit='row' if they are."
            )
    if unit != "row" and _ROLES[unit] not in cohort.values:
        raise ValueError(f"unit={unit!r} needs labels. Pass `{_ROLES[unit]}=`.")
    return unit


class CoxResampling(CoxAssessment):
    tol: float
    max_iter: int

    def bootstrap(
        self,
        X: Any = None,
        time: Any = None,
        event: Any = None,
        *,
        n_resamples: int = 1000,
        unit: str = "auto",
        level: float = 0.95,
        random_state: Any = 0,
        **data: Any,
    ) -> Bootstrap:
        """Percentile intervals for `coef_`, from batched refits to resamples of the data, which is given as for `fit`.

        Args:
            unit: what is drawn with replacement: "row", "subject" or "cluster". "auto" takes the coarsest given.
            random_state: a seed, or a NumPy generator.
        """
        result = self._result
        check_choice("unit", unit, ("auto", *_ROLES))
        normal_quantile(level)
        check_count("n_resamples", n_resamples, 2)
        with computing_on(result.effective_device):
            needed = (*SHAPE_THE_LIKELIHOOD, *(("subject_id", "cluster") if unit == "auto" else ()))
            cohort, shards = self._cohort(X, time, event, data, needed, whole=True), shards_for(self.device, X)
            unit, (rows, _) = _unit_of(unit, cohort), self._indexed(cohort)
            labels = on_host({role: cohort.values.get(role or "") for role in (_ROLES[unit] or "", "strata")})
            units = np.arange(cohort.n_rows) if unit == "row" else labels[_ROLES[unit] or ""]
            if not units.any():
                raise RuntimeError(f"A bootstrap needs at least 2 units, but there is one {unit}. Label finer units.")
            sampler = _Sampler(units, labels["strata"], random_state)
            controls = checked_controls(result.coef * result.convergence.converged, self.tol, self.max_iter)
            common = {"rows": rows, "penalty": np.float64(result.penalty), "controls": controls}
            n_batches, fits = -(-n_resamples * cohort.n_rows // _PICKS_AT_ONCE), []
            for _ in range(min(n_batches, n_resamples)):
                picks, strata = sampler.batch(-(-n_resamples // n_batches))
                max_ties = _largest_tie(rows, picks, strata) if result.ties == "exact" else None
                options = {"ties": result.ties, "max_ties": max_ties, "workspace_mib": result.workspace_mib}
                found = share_out(fit_resamples, shards, {"picks": picks, "strata": strata}, common, **options)
                fits.append([np.asarray(take_in(part)) for part in found])
            coefs, status = (np.concatenate(parts)[:n_resamples] for parts in zip(*fits, strict=True))

            converged = status == Status.CONVERGED
            usable = converged | (status == Status.SEPARATION)
            separated = (usable & ~converged).sum()
            failures = f"{(~converged).sum()} of {n_resamples} resamples did not converge ({separated} by separation)"
            if converged.sum() < 2:
                raise RuntimeError(f"{failures}. Merge rare groups, or set a penalty.")
            if not converged.all():
                warnings.warn(
                    f"{failures}, so the limits are rough. Merge rare groups, or set a penalty.", ConvergenceWarning, 2
                )
            limits = np.quantile(coefs[usable], [(1 - level) / 2, (1 + level) / 2], axis=0).T
            arrays = (limits, coefs[converged].std(axis=0, ddof=1), np.where(usable[:, None], coefs, np.nan), converged)
            return Bootstrap._make([*map(Home.of(X).receive, arrays), unit])

    def screen(self, candidates: Any, X: Any = None, time: Any = None, event: Any = None, **data: Any) -> pd.DataFrame:
        """Add each column of `candidates` to this model in turn. The data is given as for `fit`.

        Returns:
            A frame with a row for each candidate: coef, se, z and p (robust if this model's errors are, and not
            adjusted for multiplicity), log_likelihood and status. A constant or collinear candidate has NaN.
        """
        result, inference, device = self._result, self._result.needed_inference, self._result.effective_device
        robust = inference.cov_type != "nonrobust"
        check_same_order({"data": data.get("data"), "X": X, "candidates": candidates})
        with computing_on(device):
            cohort = self._cohort(
                X, time, event, data, (*SHAPE_THE_LIKELIHOOD, inference.unit_role if robust else None), whole=True
            )
            (rows, method), candidates = self._indexed(cohort), as_table_or_matrix(candidates)
            check_length("candidates", candidates, cohort.n_given)
            coding = plain_coding(candidates)
            matrix = rows_of(plain_matrix(candidates, coding, cohort.checker), cohort.checker.rows)
            columns = checked_columns(matrix, cohort.n_rows, rows.risk.n_rows, coding, cohort.checker, device)
            extra = centred(dense_columns(columns, None, device), rows.offset, rows.weights, rows.risk)
            controls = checked_controls(result.coef * result.convergence.converged, self.tol, self.max_iter)
            units = units_for(inference.unit_role, cohort, device) if robust else None
            fits = on_host(
                fit_candidates(
                    rows, extra, np.float64(result.penalty), controls, method, units, 0, result.workspace_mib
                )
            )
        error = fits.standard_error * inference.small_sample_factor**0.5
        z, p = (np.where(np.isnan(fits.coef), np.nan, values) for values in z_test(fits.coef, error))
        table = {"coef": fits.coef, "se": error, "z": z, "p": p, "log_likelihood": fits.log_likelihood}
        return pd.DataFrame(table | {"status": [Status(code).name.lower() for code in fits.status]}, index=coding.names)
