from .baseline_hazard import (
    Baseline as Baseline,
    Uncertainty as Uncertainty,
    baseline as baseline,
    baseline_with_uncertainty as baseline_with_uncertainty,
)
from .curves import (
    cumulative_hazard as cumulative_hazard,
    history_survival as history_survival,
    quantile as quantile,
    restricted_mean as restricted_mean,
    survival as survival,
    survival_interval as survival_interval,
)
from .derivatives import information as information, log_likelihood as log_likelihood, score as score
from .diagnostics import residuals as residuals
from .extensions.fine_gray_fit import fine_gray as fine_gray
from .maximum import Fit as Fit, fit as fit
from .penalized.ridge_sweep import CrossValidation as CrossValidation, cross_validate as cross_validate
from .penalized.sparse_path import Path as Path, path as path
from .proportionality import PHTest as PHTest, ph_test as ph_test
from .refits.screening import Screen as Screen, screen as screen
from .sandwich import robust_covariance as robust_covariance
from .training import loss as loss
