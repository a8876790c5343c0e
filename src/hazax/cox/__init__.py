"""Cox regression as pure functions, which work under `jit`, `vmap` and `grad`."""

from hazax.cox.api import fit, information, log_likelihood, score
from hazax.cox.baselines import baseline, baseline_with_uncertainty
from hazax.cox.batches import Screen, screen
from hazax.cox.curves import cumulative_hazard, history_survival, quantile, restricted_mean, survival, survival_interval
from hazax.cox.fitting import Fit
from hazax.cox.hazard import Baseline, Uncertainty
from hazax.cox.inference import PHTest, ph_test, residuals, robust_covariance
from hazax.cox.ridge_sweep import CrossValidation, cross_validate
from hazax.cox.sparse_path import Path, path
from hazax.cox.training import loss

__all__ = [
    "Baseline",
    "CrossValidation",
    "Fit",
    "PHTest",
    "Path",
    "Screen",
    "Uncertainty",
    "baseline",
    "baseline_with_uncertainty",
    "cross_validate",
    "cumulative_hazard",
    "fit",
    "history_survival",
    "information",
    "log_likelihood",
    "loss",
    "path",
    "ph_test",
    "quantile",
    "residuals",
    "restricted_mean",
    "robust_covariance",
    "score",
    "screen",
    "survival",
    "survival_interval",
]
