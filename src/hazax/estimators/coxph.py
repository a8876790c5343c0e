"""The Cox proportional hazards estimator."""

import warnings
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.arguments import gather
from hazax.data.cohort import read_cohort
from hazax.estimators.base import Fitted
from hazax.estimators.fitting import Options, fit_cohort
from hazax.estimators.resampling import CoxResampling
from hazax.estimators.result import checked_exp
from hazax.estimators.summary import Summary, summarise
from hazax.inference import chi_square_test, normal_quantile, quadratic_form, z_test
from hazax.interop.devices import choose_device, computing_on
from hazax.interop.exchange import Home


class CoxPH(CoxResampling):
    """Cox regression on arrays, data frames or a formula.

    Args:
        ties: "breslow", "efron" (R's default) or "exact" (the conditional-logistic likelihood).
        penalty: the ridge penalty λ in ℓ(β) − λ‖β‖², on the columns as given.
        cov_type: "auto", "nonrobust", "hc0", "hc1" or "cluster".
        tol: the bound on `final_kkt_normalized_`.
        max_iter: the most solver steps.
        device: "auto", "cpu", "cuda" or "cuda:N".
        compute_inference: whether to compute standard errors, tests and the baseline hazard.
        compute_cindex: whether to compute `concordance_index_`.
        workspace_mib: the memory that exact ties work in.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"days": [1, 2, 3], "died": [1, 1, 0], "treated": [1, 0, 1]})
    >>> print(CoxPH().fit(formula="Surv(days, died) ~ treated", data=frame).hazard_ratios_.round(4))
    [0.7071]
    """

    coef_ = Fitted()
    hazard_ratios_ = Fitted()
    coef_names_ = Fitted()
    feature_names_in_ = Fitted()
    n_features_in_ = Fitted()
    n_samples_ = Fitted()
    n_events_ = Fitted()
    n_dropped_ = Fitted()

    covariance_ = Fitted("inference")
    cov_type_ = Fitted("inference")
    bse_ = Fitted("inference")
    zvalues_ = Fitted("inference")
    pvalues_ = Fitted("inference")
    conf_int_ = Fitted("inference")
    wald_test_ = Fitted("inference")
    wald_test_available_ = Fitted()
    wald_test_failure_reason_ = Fitted("inference")
    likelihood_ratio_test_ = Fitted("inference")
    score_test_ = Fitted("inference")

    log_likelihood_ = Fitted()
    aic_ = Fitted()
    bic_ = Fitted()
    concordance_index_ = Fitted()

    converged_ = Fitted("convergence")
    n_iter_ = Fitted("convergence")
    final_kkt_inf_ = Fitted("convergence")
    final_kkt_normalized_ = Fitted("convergence")
    termination_reason_ = Fitted("convergence")
    optimization_stop_reason_ = Fitted("convergence")

    inference_method_ = Fitted("inference")
    inference_target_ = Fitted("inference")
    penalty_conditioning_ = Fitted("inference")
    penalty_selection_adjusted_ = Fitted("inference")
    effective_device_ = Fitted()
    full_host_transfer_performed_ = Fitted()

    def __init__(
        self,
        ties: str = "breslow",
        penalty: float = 0.0,
        cov_type: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 100,
        device: str = "auto",
        compute_inference: bool = True,
        compute_cindex: bool = True,
        workspace_mib: float = WORKSPACE_MIB,
    ):
        self.ties = ties
        self.penalty = penalty
        self.cov_type = cov_type
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.compute_inference = compute_inference
        self.compute_cindex = compute_cindex
        self.workspace_mib = workspace_mib

    def fit(
        self,
        X: Any = None,
        time: Any = None,
        event: Any = None,
        *,
        y: Any = None,
        start: Any = None,
        entry: Any = None,
        strata: Any = None,
        subject_id: Any = None,
        cluster: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        init_coef: Any = None,
        formula: str | None = None,
        data: Any = None,
    ) -> Self:
        """Fit to `X, time, event`, to `X, y`, or to `formula` and `data`.

        With `data`, any per-row argument may be a column name, and X a list of them.

        Args:
            X: (n, p) numbers, as an array or a pandas or polars frame.
            time, event: when each row ends, and 1 or True if it ends in an event.
            y: in place of those, the columns (time, event), or scikit-survival's structured array.
            start, entry: two names for when each row begins. A row is at risk over (start, time].
            strata: labels of the groups that have baseline hazards of their own.
            subject_id: labels that join the rows of one subject.
            cluster: labels of the independent units, for robust errors.
            sample_weight: case weights. A weight of 0 deletes the row.
            offset: a fixed term of the linear predictor.
            init_coef: where the solver starts.
            formula: such as "Surv(time, status == 2) ~ age + C(arm) + strata(site)". Rows with missing values are
                dropped. A formula is Python code, so it must come from someone you trust.
            data: a pandas or polars frame.
        """
        self._fitted = None
        options = Options(*(getattr(self, name) for name in Options._fields))
        options.check()
        labels = {"strata": strata, "subject_id": subject_id, "cluster": cluster}
        numbers = {"time": time, "event": event, "start": start, "sample_weight": sample_weight, "offset": offset}
        with jax.enable_x64(True):
            cohort = read_cohort(gather(X, formula, data, y, entry, **numbers, **labels))
        home = Home.of(X)
        device = choose_device(self.device, home, cohort.n_rows * len(cohort.recipe.coding.names))
        with computing_on(device):
            result = fit_cohort(cohort, options, init_coef, home, device)
        if result.convergence.warning is not None:
            warnings.warn(result.convergence.warning, ConvergenceWarning, stacklevel=2)
        self._fitted = result
        return self

    def term_tests(self) -> pd.DataFrame:
        """A joint Wald test for each term: a frame of chisq, df and p. A rank-deficient term has NaN."""
        inference, terms = self._result.needed_inference, self._result.recipe.coding.terms
        forms = (quadratic_form(inference.coef[at], inference.covariance[np.ix_(at, at)]) for at in terms.values())
        tests = [chi_square_test(form, len(at)) for form, at in zip(forms, terms.values(), strict=True)]
        return pd.DataFrame(tests, index=list(terms), columns=["chisq", "df", "p"])

    def contrast(self, a: Any, b: Any, level: float = 0.95) -> pd.DataFrame:
        """Hazard ratios of the rows `a` against the rows `b`, either of which may be a single row.

        They compare covariates only, so strata and offsets are taken to be equal.

        Returns:
            A frame of hazard_ratio, lower, upper, log_hazard_ratio, se, z and p.
        """
        inference = self._result.needed_inference
        with computing_on(self._result.effective_device):
            left, right = (np.asarray(self._subjects(rows).columns).T for rows in (a, b))
        if len(left) != len(right) and 1 not in (len(left), len(right)):
            raise ValueError(f"a has {len(left)} rows and b has {len(right)}. Pass as many of each, or a single row.")
        difference = left - right
        estimate = difference @ inference.coef
        error = np.sqrt(np.maximum(np.sum(difference @ inference.covariance * difference, axis=1), 0))
        ratio = checked_exp(estimate, "row", "Compare rows that are closer together.")
        with np.errstate(over="ignore"):
            lower, upper = (np.exp(estimate + side * normal_quantile(level) * error) for side in (-1, 1))
        z, p = z_test(estimate, error)
        ratios = {"hazard_ratio": ratio, "lower": lower, "upper": upper}
        return pd.DataFrame(ratios | {"log_hazard_ratio": estimate, "se": error, "z": z, "p": p})

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates, tests and fit, for a terminal or a notebook. Its `table` is a pandas frame."""
        return summarise(self._result, level)
