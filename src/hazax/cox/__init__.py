"""Cox regression as pure functions, which work under `jit`, `vmap` and `grad`."""

from hazax.cox.api import fit, information, log_likelihood, loss, score
from hazax.cox.curves import baseline, cumulative_hazard, survival
from hazax.cox.fitting import Fit
from hazax.cox.hazard import Baseline

__all__ = [
    "Baseline",
    "Fit",
    "baseline",
    "cumulative_hazard",
    "fit",
    "information",
    "log_likelihood",
    "loss",
    "score",
    "survival",
]
