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
from .diagnostics.proportionality import PHTest as PHTest, ph_test as ph_test
from .diagnostics.residuals import residuals as residuals
from .diagnostics.sandwich import robust_covariance as robust_covariance
from .extensions.fine_gray_fit import fine_gray as fine_gray
from .fitting import fit as fit
from .maximum import Fit as Fit
from .penalized.cross_validation import cross_validate as cross_validate
from .penalized.fold_scores import CrossValidation as CrossValidation
from .penalized.sparse_path import Path as Path, path as path
from .refits.screening import Screen as Screen, screen as screen
from .training import loss as loss
