"""Models to simulate from and to fit. Each is a pytree of its parameters, for `jit`, `vmap` and `grad`."""

from hazax.models.base import Model
from hazax.models.data import Data, Observed
from hazax.models.fitting import Fit, fit
from hazax.models.hazards import AFT, ExponentialCensoring, PiecewiseExponential, ProportionalHazards, UniformCensoring
from hazax.models.mixtures import CompetingRisks, MixtureCure
from hazax.models.multistate import MultiState
from hazax.models.planning import censoring_for
from hazax.models.switching import SwitchingCovariate

__all__ = [
    "AFT",
    "CompetingRisks",
    "Data",
    "ExponentialCensoring",
    "Fit",
    "MixtureCure",
    "Model",
    "MultiState",
    "Observed",
    "PiecewiseExponential",
    "ProportionalHazards",
    "SwitchingCovariate",
    "UniformCensoring",
    "censoring_for",
    "fit",
]
