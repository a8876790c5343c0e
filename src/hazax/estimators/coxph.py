"""The Cox proportional hazards estimator."""

from typing import Any

import numpy as np
import pandas as pd

from hazax.checks import check_same_order
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.arguments import Arguments
from hazax.data.cohort import Cohort, Recipe
from hazax.data.reading import read_cohort
from hazax.data.states import Transition, rows_of_transition, with_states
from hazax.estimators.base import Fitted
from hazax.estimators.fitting import Options, fit_prepared, prepared
from hazax.estimators.regression import WithInference
from hazax.estimators.resampling import CoxResampling
from hazax.estimators.result import CoxResult, Setting, checked_exp
from hazax.estimators.summary import Summary, summarise
from hazax.inference import normal_quantile, z_test
from hazax.interop.devices import computing_on, shards_for
from hazax.sharding import Shards


class CoxPH(WithInference, CoxResampling):
    """Cox regression on arrays, data frames or a formula.

    Args:
        ties: "breslow", "efron" (R's default) or "exact" (the conditional-logistic likelihood).
        penalty: the ridge penalty λ in ℓ(β) − λ‖β‖², on the columns as given.
        cov_type: "auto", "nonrobust", "hc0", "hc1" or "cluster".
        tol: the bound on `final_kkt_normalized_`.
        max_iter: the most solver steps.
        device: "auto", "cpu", "cuda", "cuda:N", or "all" to split the rows over all the devices.
        compute_inference: whether to compute standard errors, tests and the baseline hazard.
        compute_cindex: whether to compute `concordance_index_`.
        workspace_mib: the memory that exact ties work in.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"days": [1, 2, 3], "died": [1, 1, 0], "treated": [1, 0, 1]})
    >>> print(CoxPH().fit(formula="Surv(days, died) ~ treated", data=frame).hazard_ratios_.round(4))
    [0.7071]
    """

    ties: str
    workspace_mib: float
    _gives_curve_limits = True
    wald_test_available_ = Fitted()
    """Whether there is a Wald test."""
    wald_test_failure_reason_ = Fitted("inference")
    """Why there is none."""
    likelihood_ratio_test_ = Fitted("inference")
    """Against the model without covariates. It is model-based."""
    score_test_ = Fitted("inference")
    """At zero coefficients. It is model-based, and `None` with a penalty."""

    aic_ = Fitted()
    """Akaike's criterion."""
    bic_ = Fitted()
    """Schwarz's criterion, by the number of events."""
    final_kkt_inf_ = Fitted("convergence")
    """The largest absolute penalised score."""

    inference_method_ = Fitted("inference")
    """How the covariance was made."""
    inference_target_ = Fitted("inference")
    """What the intervals are for."""
    penalty_conditioning_ = Fitted("inference")
    """Whether inference takes a penalty as fixed."""
    penalty_selection_adjusted_ = Fitted("inference")
    """False with a penalty, as its choice is not allowed for."""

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
        self._keep(locals())

    def _options(self) -> Options:
        return Options(*(getattr(self, name) for name in Options._fields))

    def _check_options(self) -> None:
        self._options().check()

    def _shards(self, X: Any) -> Shards | None:
        ties = self.ties if self._fitted is None else self._fitted.ties
        return None if ties == "exact" or self._transition else shards_for(self.device, X)

    @property
    def _transition(self) -> Transition | None:
        return None if self._fitted is None else self._fitted.transition

    def _check_arguments(self, arguments: dict[str, Any]) -> None:
        states = ("from_state", "to_state") if self._transition else ()
        super()._check_arguments({name: value for name, value in arguments.items() if name not in states})

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        cohort = read_cohort(arguments, recipe)
        if recipe is None or self._transition is None:
            return cohort
        if recipe.had("from_state") and not {"from_state", "to_state"} <= set(cohort.values):
            raise ValueError("This model is of one transition, so pass `from_state=` and `to_state=` to find its rows.")
        if "from_state" not in cohort.values and cohort.values["event"].dtype == bool:  # the caller picked the cause
            return cohort
        if not (cohort := rows_of_transition(with_states(cohort), self._transition)).n_rows:
            raise ValueError(f"No row is in state {self._transition.source!r}, which this model's transition leaves.")
        return cohort

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> CoxResult:
        options = self._options()
        return fit_prepared(prepared(cohort, options, setting.effective_device), cohort, options, init, setting)

    def contrast(self, a: Any, b: Any, level: float = 0.95) -> pd.DataFrame:
        """Hazard ratios of the rows `a` against the rows `b`, either of which may be a single row.

        They compare covariates only, so strata and offsets are taken to be equal.

        Returns:
            A frame of hazard_ratio, lower, upper, log_hazard_ratio, se, z and p.
        """
        inference = self._result.needed_inference
        check_same_order({"a": a, "b": b})
        with computing_on(self._result.effective_device):
            left, right = (np.asarray(self._subjects(rows).columns).T for rows in (a, b))
        if len(left) != len(right) and 1 not in (len(left), len(right)):
            raise ValueError(f"a has {len(left)} rows and b has {len(right)}. Pass as many of each, or a single row.")
        difference = left - right
        estimate = difference @ inference.coef
        error = np.sqrt(inference.variances(difference))
        ratio = checked_exp(estimate, "row", "Compare rows that are closer together.")
        with np.errstate(over="ignore"):
            lower, upper = (np.exp(estimate + side * normal_quantile(level) * error) for side in (-1, 1))
        z, p = z_test(estimate, error)
        ratios = {"hazard_ratio": ratio, "lower": lower, "upper": upper}
        return pd.DataFrame(ratios | {"log_hazard_ratio": estimate, "se": error, "z": z, "p": p}, copy=False)

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates, tests and fit, for a terminal or a notebook. Its `table` is a pandas frame."""
        return summarise(self._result, level)
