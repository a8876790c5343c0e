"""The Cox proportional hazards estimator."""

import dataclasses
from typing import Any

import numpy as np

from hazax._core.sharding import Shards
from hazax.cox.extensions.weight_slopes import HazardFit
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.arguments import Arguments
from hazax.data.cohort import Cohort, Recipe
from hazax.data.reading import read_cohort
from hazax.data.states import Transition, rows_of_transition, with_states
from hazax.estimators import curve_functions, populations
from hazax.estimators.base import Fitted, is_fitted
from hazax.estimators.cox import assessment, bootstrap, estimates, predictions, screen
from hazax.estimators.cox.fitting import Options, fit_prepared, prepared
from hazax.estimators.cox.flexible import fit_flexible, is_flexible
from hazax.estimators.regression import WithInference
from hazax.estimators.result import CoxResult, Setting
from hazax.estimators.summary import Summary, spline_table, summarise
from hazax.interop.devices import shards_for
from hazax.interop.exchange import Location


class CoxRegression(WithInference):
    """What `CoxPH` and `CoxPHCV` share: all but their options and how they fit."""

    ties: str
    _result: CoxResult

    wald_test_available_ = Fitted[CoxResult](lambda fit: bool(fit.inference and fit.inference.wald_test))
    """Whether there is a Wald test."""
    wald_test_failure_reason_ = Fitted[CoxResult](lambda fit: fit.inference and fit.inference.wald_test_failure_reason)
    """Why there is none."""
    likelihood_ratio_test_ = Fitted[CoxResult](lambda fit: fit.inference and fit.inference.likelihood_ratio_test)
    """Against the model without covariates. It is model-based."""
    score_test_ = Fitted[CoxResult](lambda fit: fit.inference and fit.inference.score_test)
    """At zero coefficients. It is model-based, and `None` with a penalty."""

    robust_score_test_ = Fitted[CoxResult](lambda fit: fit.inference and fit.inference.robust_score_test)
    """The same with robust errors; `None` without them, with a penalty, or with too few units."""
    aic_ = Fitted[CoxResult](lambda fit: fit.aic)
    """Akaike's criterion."""
    bic_ = Fitted[CoxResult](lambda fit: fit.bic)
    """Schwarz's criterion, by the number of events."""
    final_kkt_inf_ = Fitted[CoxResult](lambda fit: fit.convergence.final_kkt_inf)
    """The largest absolute penalised score."""

    inference_method_ = Fitted[CoxResult](lambda fit: fit.inference and fit.inference.inference_method)
    """How the covariance was made."""
    inference_target_ = Fitted[CoxResult](lambda fit: fit.inference and fit.inference.inference_target)
    """What the intervals are for."""
    penalty_conditioning_ = Fitted[CoxResult](lambda fit: fit.inference and fit.inference.penalty_conditioning)
    """Whether inference takes a penalty as fixed."""
    penalty_selection_adjusted_ = Fitted[CoxResult](
        lambda fit: fit.inference and fit.inference.penalty_selection_adjusted
    )
    """False with a penalty, as its choice is not allowed for."""
    has_survival_intervals_ = Fitted[CoxResult](lambda fit: fit.has_curve_limits)
    """Whether the model has what `predict_survival_interval` needs."""
    hazard_ratios_ = Fitted[CoxResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    concordance_index_ = Fitted[CoxResult](lambda fit: fit.concordance_index)
    """Harrell's C on the rows of the fit. With `tt` it is `None`, as it costs more than the fit: call `score`."""

    predict = predict_hazard_ratio = predictions.predict_hazard_ratio
    predict_risk_score = predictions.predict_risk_score
    predict_survival = predictions.predict_survival
    predict_cumulative_hazard = predictions.predict_cumulative_hazard
    predict_survival_function = curve_functions.predict_survival_function
    predict_cumulative_hazard_function = curve_functions.predict_cumulative_hazard_function
    unique_times_ = Fitted[CoxResult](lambda fit: fit.curves and fit.curves.event_times)
    """The times of a curve for which none are given."""
    predict_quantile = predictions.predict_quantile
    predict_restricted_mean = predictions.predict_restricted_mean
    predict_survival_history = predictions.predict_survival_history
    predict_survival_interval = predictions.predict_survival_interval
    contrast = predictions.contrast
    residuals = assessment.residuals
    event_times = assessment.event_times
    ph_test = assessment.ph_test
    bootstrap = bootstrap.bootstrap
    screen = screen.screen
    estimate = populations.estimate
    _quantities = ("survival", "cumulative_hazard", "restricted_mean")
    _predictor = estimates.single_hazard_predictor
    _score = predictions.concordance_on

    def _hazard_fits(self, cohort: Cohort) -> list[HazardFit]:
        return [estimates.hazard_fit(self._result, cohort, np.arange(cohort.n_rows))]

    def _check_options(self) -> None:
        Options.of(self).check()

    def _shards(self, X: Any) -> Shards | None:
        ties = self._result.ties if is_fitted(self) else self.ties
        return None if ties == "exact" or self._transition else shards_for(self.device, X)

    @property
    def _transition(self) -> Transition | None:
        return self._result.transition if is_fitted(self) else None

    def _check_arguments(self, arguments: dict[str, Any]) -> None:
        states = ("from_state", "to_state") if self._transition else ()
        super()._check_arguments({name: value for name, value in arguments.items() if name not in states})

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        cohort = read_cohort(arguments, recipe)
        if recipe is None or self._transition is None:
            return cohort
        if recipe.had("from_state") and not all(map(cohort.values.has, ("from_state", "to_state"))):
            raise ValueError("This model is of one transition, so pass `from_state=` and `to_state=` to find its rows.")
        if cohort.values.from_state is None and cohort.values.event.dtype == bool:  # the caller picked the cause
            return cohort
        if not (cohort := rows_of_transition(with_states(cohort), self._transition)).n_rows:
            raise ValueError(f"No row is in state {self._transition.source!r}, which this model's transition leaves.")
        return cohort

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise the estimates, the tests and the fit, for a terminal or a notebook.

        Args:
            level: the coverage of the limits.

        Returns:
            A `Summary`, whose `table` is a pandas frame.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> model = hazax.CoxPH().fit(X, time, event)
            >>> print(model.summary().table["p"].round(3).tolist())
            [0.327]
        """
        return summarise(self._result, level)


@dataclasses.dataclass(eq=False, repr=False)
class CoxPH(CoxRegression):
    """Cox regression on arrays, data frames or a formula.

    A formula may have `tt(x, np.log(t))` for an effect that varies with time, and `pspline(x)` for a penalised spline.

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
        firth: whether to maximise ℓ + ½ log det J, which is finite under separation. Limits and p-values then come
            from its profile.

    Example:
        >>> import hazax, pandas as pd
        >>> frame = pd.DataFrame({"days": [1, 2, 3], "died": [1, 1, 0], "treated": [1, 0, 1]})
        >>> print(hazax.CoxPH().fit("Surv(days, died) ~ treated", frame).hazard_ratios_.round(4))
        [0.7071]

    References:
        Cox (1972), JRSS B 34, 187–220. Heinze and Schemper (2001), Biometrics 57, 114–119, for Firth's penalty.
    """

    ties: str = "breslow"
    penalty: float = 0.0
    cov_type: str = "auto"
    tol: float = 1e-09
    max_iter: int = 100
    device: str = "auto"
    compute_inference: bool = True
    compute_cindex: bool = True
    workspace_mib: float = WORKSPACE_MIB
    firth: bool = False

    _takes_flexible_terms = True

    splines_ = Fitted[CoxResult](spline_table)
    """For each `pspline`: its effective `df`, its `penalty`, and the `chisq`, `chisq_df` and `p` of non-linearity."""

    def _device(self, location: Location, cohort: Cohort | None = None) -> str:
        is_for_host = self.firth or (cohort is not None and is_flexible(cohort.recipe.coding, False))
        return "cpu" if is_for_host and self.device == "auto" else super()._device(location, cohort)

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> CoxResult:
        options = Options.of(self)
        if is_flexible(cohort.recipe.coding, self.firth):
            return fit_flexible(cohort, options, init, setting)
        return fit_prepared(prepared(cohort, options, setting.effective_device), cohort, options, init, setting)
