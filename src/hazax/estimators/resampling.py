"""Refit a Cox model many times: to bootstrap samples, and with each of many candidate columns."""

from typing import Any

import numpy as np
import pandas as pd

from hazax.arrays import on_host
from hazax.checks import check_choice, check_count, check_length, check_same_order
from hazax.cox.batches import fit_candidates
from hazax.cox.design import centred
from hazax.data.cohort import checked_columns, dense_columns
from hazax.data.columns import rows_of
from hazax.data.design import as_table_or_matrix, plain_coding, plain_matrix
from hazax.errors import Status
from hazax.estimators.assessment import SHAPE_THE_LIKELIHOOD, CoxAssessment
from hazax.estimators.bootstrap import ROLES, Bootstrap, refit, sampler_for, summarised
from hazax.estimators.cov_type import units_for
from hazax.inference import normal_quantile, z_test
from hazax.interop.devices import computing_on, shards_for
from hazax.interop.exchange import Home
from hazax.optimize.batching import for_fits
from hazax.optimize.controls import checked_controls


class CoxResampling(CoxAssessment):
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
        check_choice("unit", unit, ("auto", *ROLES))
        normal_quantile(level)
        check_count("n_resamples", n_resamples, 2)
        with computing_on(result.effective_device):
            needed = (*SHAPE_THE_LIKELIHOOD, *(("subject_id", "cluster") if unit == "auto" else ()))
            cohort, shards = self._judged_on(X, time, event, data, needed, whole=True), shards_for(self.device, X)
            (unit, sampler), rows = sampler_for(unit, cohort, random_state), cohort.indexed(result.effective_device)
            self._check_is_the_fit(rows, result.coef, self._tie_method(rows, cohort), cohort)
            controls = checked_controls(result.coef * result.convergence.converged, self.tol, self.max_iter)
            *arrays, _ = summarised(*refit(sampler, n_resamples, rows, controls, result, shards), level, unit)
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
            cohort = self._judged_on(
                X, time, event, data, (*SHAPE_THE_LIKELIHOOD, inference.unit_role if robust else None), whole=True
            )
            rows, candidates = cohort.indexed(device), as_table_or_matrix(candidates)
            check_length("candidates", candidates, cohort.n_given)
            coding = plain_coding(candidates)
            matrix = rows_of(plain_matrix(candidates, coding, cohort.checker), cohort.checker.rows)
            columns = checked_columns(matrix, cohort.n_rows, rows.risk.n_rows, coding, cohort.checker, device)
            extra = centred(dense_columns(columns, None, device), rows.offset, rows.weights, rows.risk)
            controls = checked_controls(result.coef * result.convergence.converged, self.tol, self.max_iter)
            units = units_for(inference.unit_role, cohort, device) if robust else None
            method, penalty = self._tie_method(rows, cohort), np.float64(result.penalty)
            rows, extra = for_fits(len(extra.columns), (rows, extra))
            fits = on_host(fit_candidates(rows, extra, penalty, controls, method, units, 0, result.workspace_mib))
        error = fits.standard_error * inference.small_sample_factor**0.5
        z, p = (np.where(np.isnan(fits.coef), np.nan, values) for values in z_test(fits.coef, error))
        table = {"coef": fits.coef, "se": error, "z": z, "p": p, "log_likelihood": fits.log_likelihood}
        return pd.DataFrame(table | {"status": [Status(code).name.lower() for code in fits.status]}, index=coding.names)
