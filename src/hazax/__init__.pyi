from . import (
    cox as cox,
    discrete as discrete,
    errors as errors,
    metrics as metrics,
    models as models,
    nonparametric as nonparametric,
    plot as plot,
)
from .data.episodes import merge_changes as merge_changes, split_episodes as split_episodes
from .errors import (
    CoxFitNumericalError as CoxFitNumericalError,
    ModelFileError as ModelFileError,
    Status as Status,
    TooLargeError as TooLargeError,
)
from .estimators.comparison import compare as compare
from .estimators.cox.coxph import CoxPH as CoxPH
from .estimators.cox.fine_gray import FineGray as FineGray
from .estimators.cox.frailty import CoxFrailty as CoxFrailty
from .estimators.cox.multistate import MultiStateCox as MultiStateCox
from .estimators.curves.aalen_johansen import AalenJohansen as AalenJohansen
from .estimators.curves.gray import gray_test as gray_test
from .estimators.curves.kaplan_meier import KaplanMeier as KaplanMeier
from .estimators.curves.logrank import logrank_test as logrank_test
from .estimators.curves.nelson_aalen import NelsonAalen as NelsonAalen
from .estimators.parametric.log_time import (
    AFTRegression as AFTRegression,
    MixtureCureRegression as MixtureCureRegression,
)
from .estimators.parametric.markov import MarkovRegression as MarkovRegression
from .estimators.parametric.piecewise import PiecewiseExponentialRegression as PiecewiseExponentialRegression
from .estimators.parametric.proportional import ParametricPH as ParametricPH
from .estimators.penalized.lasso import PenalizedCoxPH as PenalizedCoxPH
from .estimators.penalized.lasso_cv import PenalizedCoxPHCV as PenalizedCoxPHCV
from .estimators.penalized.ridge_cv import CoxPHCV as CoxPHCV
from .estimators.reports.calibration import calibration_curve as calibration_curve
from .estimators.reports.ratios import ratio_table as ratio_table
from .estimators.reports.subgroups import subgroups as subgroups
from .interop.partition import shard_rows as shard_rows
from .risk.index import RiskSets as RiskSets
from .risk.outcome import risk_sets as risk_sets
from .saving.files import load as load, save as save
from .uncertainty.estimate import Estimate as Estimate
from .uncertainty.slopes import jackknife as jackknife

__version__: str
