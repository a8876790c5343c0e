"""Everything that a model file can name. These names, and the classes' fields, are the file format."""

from typing import Any

from hazax import models
from hazax.cox.hazard import Baseline, Uncertainty
from hazax.data.cohort import Recipe
from hazax.data.design import Coding, Learnt
from hazax.data.expressions import Aliases, Expression
from hazax.data.formula import SurvivalFormula
from hazax.data.states import Moves, Transition
from hazax.estimators.cov_type import CovarianceChoice
from hazax.estimators.coxph import CoxPH
from hazax.estimators.curve_result import CurveResult, FollowUp
from hazax.estimators.fine_gray import FineGray, FineGrayResult
from hazax.estimators.frailty import CoxFrailty, FrailtyResult
from hazax.estimators.inference import Inference
from hazax.estimators.markov import MarkovRegression
from hazax.estimators.multistate_cox import MultiStateCox, MultiStateResult
from hazax.estimators.nonparametric import AalenJohansen, KaplanMeier, NelsonAalen
from hazax.estimators.parametric import AFTRegression, MixtureCureRegression, PiecewiseExponentialRegression
from hazax.estimators.parametric_fitting import ParametricResult
from hazax.estimators.penalized import PenalizedCoxPH, PenalizedCoxPHCV
from hazax.estimators.result import Convergence, CoxResult, Curves, Setting
from hazax.estimators.ridge_cv import CoxPHCV
from hazax.estimators.selection import Selection
from hazax.inference import ChiSquareTest
from hazax.interop.exchange import Home
from hazax.models.parameters import Layout, Leaf
from hazax.nonparametric.estimates import Curve
from hazax.nonparametric.steps import Steps

VERSION = 2


def _by_name(*classes: type) -> dict[str, Any]:
    return {kind.__name__: kind for kind in classes}


ESTIMATORS = _by_name(
    *(CoxPH, CoxPHCV, PenalizedCoxPH, PenalizedCoxPHCV, FineGray, CoxFrailty, MultiStateCox),
    *(AFTRegression, MixtureCureRegression, PiecewiseExponentialRegression, MarkovRegression),
    *(KaplanMeier, NelsonAalen, AalenJohansen),
)
RECORDS = _by_name(
    *(CoxResult, FineGrayResult, FrailtyResult, MultiStateResult, ParametricResult, CurveResult),
    *(Setting, Home, Recipe, Coding, Learnt, SurvivalFormula, Aliases, Expression, Moves, Transition),
    *(Convergence, Inference, ChiSquareTest, CovarianceChoice, Selection, Curves, Baseline, Uncertainty),
    *(Layout, Leaf, FollowUp, Curve, Steps),
    *(models.AFT, models.MixtureCure, models.MultiState, models.PiecewiseExponential, models.ProportionalHazards),
)
