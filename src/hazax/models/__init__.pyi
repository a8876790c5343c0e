from .base import Model as Model
from .data import Data as Data, Observed as Observed
from .distributions.aft import AFT as AFT
from .distributions.censoring import ExponentialCensoring as ExponentialCensoring, UniformCensoring as UniformCensoring
from .distributions.piecewise import PiecewiseExponential as PiecewiseExponential
from .distributions.proportional import Gompertz as Gompertz, ProportionalHazards as ProportionalHazards
from .distributions.spline import RoystonParmar as RoystonParmar
from .estimation.maximum_likelihood import Fit as Fit, fit as fit
from .estimation.unconstraining import unconstrained as unconstrained
from .fields import coefficients as coefficients, parameter as parameter
from .mixtures import CompetingRisks as CompetingRisks, MixtureCure as MixtureCure
from .multistate import MultiState as MultiState
from .planning import censoring_for as censoring_for
from .switching import SwitchingCovariate as SwitchingCovariate
