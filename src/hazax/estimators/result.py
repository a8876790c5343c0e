"""What a Cox fit keeps. None of it is a training row."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from hazax.arrays import namespace
from hazax.cox.hazard import Baseline, Uncertainty
from hazax.data.cohort import Recipe
from hazax.errors import CoxFitNumericalError, Status
from hazax.inference import ChiSquareTest, normal_quantile, z_test
from hazax.interop.exchange import Home


def checked_exp(logs: np.ndarray, what: str, remedy: str) -> np.ndarray:
    """exp, refusing to return 0 or infinity in place of a number."""
    xp, limits = namespace(logs), np.finfo(np.float64)
    outside = ~((logs >= math.log(limits.tiny)) & (logs <= math.log(limits.max)))
    if outside.any():
        first = int(outside.argmax())
        raise CoxFitNumericalError(
            f"The hazard ratio of {what} {first} is exp({float(logs[first]):.6g}), which "
            f"{'overflows' if logs[first] > 0 else 'underflows'} float64. {remedy}"
        )
    return xp.exp(logs)


class Convergence(NamedTuple):
    status: Status
    n_iter: int
    final_kkt_inf: float
    final_kkt_normalized: float
    warning: str | None

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    @property
    def optimization_stop_reason(self) -> str:
        return "kkt_converged" if self.converged else self.status.name.lower()

    @property
    def termination_reason(self) -> str:
        direct = self.status in (Status.CONVERGED, Status.LINE_SEARCH_FAILED)
        return self.optimization_stop_reason if direct else "stalled_with_large_kkt"


@dataclasses.dataclass(frozen=True)
class Inference:
    coef: np.ndarray
    penalised: bool
    covariance: np.ndarray
    inverse: np.ndarray
    """A⁻¹, the inverse of the penalised information."""
    cov_type: str
    cov_reason: str
    """A sentence for the summary: which covariance this is, and why."""
    unit_role: str | None
    """The argument that labelled the independent units; `None` if they were rows."""
    small_sample_factor: float
    wald_test: ChiSquareTest | None
    wald_test_failure_reason: str | None
    null_score: np.ndarray
    """The score at zero coefficients, which tells whether two fits had the same values in a column."""
    likelihood_ratio_test: ChiSquareTest | None
    score_test: ChiSquareTest | None

    @property
    def bse(self) -> np.ndarray:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def zvalues(self) -> np.ndarray:
        return z_test(self.coef, self.bse)[0]

    @property
    def pvalues(self) -> np.ndarray:
        return z_test(self.coef, self.bse)[1]

    def interval(self, level: float) -> np.ndarray:
        return self.coef[:, None] + normal_quantile(level) * self.bse[:, None] * [-1, 1]

    @property
    def conf_int(self) -> np.ndarray:
        return self.interval(0.95)

    @property
    def inference_method(self) -> str:
        if self.penalised:
            return "m_estimation"
        return "observed_information" if self.cov_type == "nonrobust" else "counting_process_score_sandwich"

    @property
    def inference_target(self) -> str:
        return "penalized_estimating_equation" if self.penalised else "partial_likelihood_parameter"

    @property
    def penalty_conditioning(self) -> str:
        return "fixed_penalty" if self.penalised else "not_applicable"

    @property
    def penalty_selection_adjusted(self) -> bool | None:
        return False if self.penalised else None


class Curves(NamedTuple):
    """The baseline at the result's `centre`."""

    baseline: Baseline
    uncertainty: Uncertainty

    @property
    def event_times(self) -> np.ndarray:
        return np.unique(self.baseline.time)


@dataclasses.dataclass(frozen=True)
class CoxResult:
    recipe: Recipe
    home: Home
    effective_device: str
    full_host_transfer_performed: bool
    ties: str
    penalty: float
    workspace_mib: float
    n_samples: int
    n_events: int
    n_dropped: int
    fingerprint: tuple[int, ...]
    """Tells whether two fits had the same outcomes."""
    coef: np.ndarray
    centre: np.ndarray
    """The covariates at which the baseline is taken. Far from 0, X @ coef alone would lose digits."""
    log_likelihood: float
    concordance_index: float | None
    convergence: Convergence
    inference: Inference | None
    curves: Curves | None

    @property
    def needed_inference(self) -> Inference:
        if self.inference is None:
            raise RuntimeError("This needs the covariance. Refit with compute_inference=True.")
        return self.inference

    @property
    def coef_names(self) -> list[str]:
        return self.recipe.coding.names

    @property
    def feature_names_in(self) -> np.ndarray:
        names = self.recipe.coding.inputs
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only after a fit to columns that have names.")
        return np.array(names, object)

    @property
    def n_features_in(self) -> int:
        return len(self.recipe.coding.inputs or self.coef)

    @property
    def hazard_ratios(self) -> np.ndarray:
        return checked_exp(self.coef, "coefficient", "Read coef_ instead, or rescale that column.")

    @property
    def wald_test_available(self) -> bool:
        return self.inference is not None and self.inference.wald_test is not None

    @property
    def aic(self) -> float | None:
        return None if self.penalty else 2 * len(self.coef) - 2 * self.log_likelihood

    @property
    def bic(self) -> float | None:
        return None if self.penalty else math.log(self.n_events) * len(self.coef) - 2 * self.log_likelihood
