from .base import Model as Model
from .data import Data as Data, Observed as Observed
from .estimation.maximum_likelihood import Fit as Fit, fit as fit
from .estimation.unconstraining import unconstrained as unconstrained
from .fields import coefficients as coefficients, parameter as parameter
from .hazards import (
    AFT as AFT,
    ExponentialCensoring as ExponentialCensoring,
    PiecewiseExponential as PiecewiseExponential,
    ProportionalHazards as ProportionalHazards,
    UniformCensoring as UniformCensoring,
)
from .mixtures import CompetingRisks as CompetingRisks, MixtureCure as MixtureCure
from .multistate import MultiState as MultiState
from .planning import censoring_for as censoring_for
from .switching import SwitchingCovariate as SwitchingCovariate
