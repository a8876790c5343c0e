"""The file format: every kind of record that a file can hold, with its fields.

The names in quotes are the format, and change only with `VERSION`. The classes and attributes that they are read into
are free to change.
"""

from typing import Any, NamedTuple

from sklearn.base import BaseEstimator

import hazax
from hazax import models
from hazax._core.numerics.significance import ChiSquareTest
from hazax.cox.baseline_hazard import Baseline, Uncertainty
from hazax.data.coding import Coding, TermState
from hazax.data.cohort import Recipe
from hazax.data.formula.expressions import Aliases, Expression
from hazax.data.formula.flexible import TimeFunction
from hazax.data.formula.parsing import SurvivalFormula
from hazax.data.states import Moves, Transition
from hazax.estimators.cov_type import CovarianceChoice
from hazax.estimators.cox.fine_gray import FineGrayResult
from hazax.estimators.cox.frailty import FrailtyResult
from hazax.estimators.cox.multistate import MultiStateResult
from hazax.estimators.curves.follow_up import CurveResult, FollowUp, StateCurves
from hazax.estimators.inference import Inference, Profile
from hazax.estimators.parametric.plan import ParametricResult
from hazax.estimators.result import Convergence, CoxResult, Curves, Selection, Setting, Spline
from hazax.interop.exchange import Location
from hazax.nonparametric.by_slot import Curve
from hazax.nonparametric.group_curves import Steps

VERSION = 5


class Record(NamedTuple):
    built_as: Any
    attributes: dict[str, str]
    """For each field in the file, the attribute that holds it."""
    on_loading: dict[str, Any]
    """The attributes that are not saved, and their values in a loaded model."""


def _record(built_as: type, fields: str, on_loading: dict[str, Any] | None = None, **renamed: str) -> Record:
    return Record(built_as, {name: name for name in fields.split()} | renamed, on_loading or {})


_FIT = "setting n_events coef log_likelihood convergence used inference selection"
_COX_FIT = f"{_FIT} ties penalty workspace_mib centre concordance_index curves fingerprint transition firth splines"
_INFERENCE = (
    "coef penalty basis basis_covariance basis_inverse errors cov_type cov_reason unit_role small_sample_factor "
    "wald_test wald_test_failure_reason null_score likelihood_ratio_test score_test robust_score_test "
    "own_term_tests profile"
)
_ON_THE_HOST = {"location": Location(), "effective_device": "cpu"}

RECORDS = {
    "cox_fit": _record(CoxResult, _COX_FIT),
    "fine_gray_fit": _record(FineGrayResult, f"{_COX_FIT} cause"),
    "frailty_fit": _record(
        FrailtyResult, f"{_COX_FIT} distribution frailty_variance log_frailties clusters frailty_test"
    ),
    "multi_state_fit": _record(MultiStateResult, f"{_FIT} moves parts"),
    "parametric_fit": _record(
        ParametricResult, f"{_FIT} template fixed centre centred_fit param_names coef_at horizon moves fingerprint"
    ),
    "curve_fit": _record(
        CurveResult, "setting labels follow_up steps curve choice causes incidences hazard_after_ties states"
    ),
    # How the data was read.
    "data": _record(
        Setting, "recipe full_host_transfer_performed n_samples n_dropped n_subjects first_entry", _ON_THE_HOST
    ),
    "reading": _record(Recipe, "coding strata arguments column_names"),
    "covariates": _record(Coding, "names terms inputs formula", state="term_state"),
    "term_state": _record(TermState, "coded transforms encoders"),
    "formula": _record(SurvivalFormula, "text aliases arguments terms time_functions"),
    "time_function": _record(TimeFunction, "expression transforms labels"),
    "column_aliases": _record(Aliases, "columns"),
    "expression": _record(Expression, "code text"),
    "states": _record(Moves, "states pairs starts"),
    "transition": _record(Transition, "source target follows_another"),
    # What was estimated.
    "convergence": _record(Convergence, "status n_iter final_kkt_inf final_kkt_normalized warning"),
    "inference": _record(Inference, _INFERENCE),
    "profile": _record(Profile, "limits pvalues"),
    "spline": _record(Spline, "df penalty nonlinearity"),
    "chi_square": _record(ChiSquareTest, "statistic df pvalue"),
    "covariance_kind": _record(CovarianceChoice, "cov_type why role n_units"),
    "cross_validation": _record(Selection, "chosen best_score cv_results warning refit"),
    "cox_curves": _record(Curves, "baseline uncertainty"),
    "baseline_hazard": _record(Baseline, "time stratum log_cumulative_hazard log_jump strata"),
    "baseline_uncertainty": _record(Uncertainty, "jump_variance survivors_part means"),
    "follow_up": _record(FollowUp, "entries exits n_rows n_events end begin n_subjects events censorings"),
    "state_curves": _record(StateCurves, "labels entries initial after"),
    "step_times": _record(Steps, "time edges"),
    "step_values": _record(Curve, "value variance"),
    # Distributions.
    "aft": _record(models.AFT, "feature_names beta family intercept sigma q"),
    "gompertz": _record(models.Gompertz, "feature_names beta rate shape"),
    "royston_parmar": _record(models.RoystonParmar, "feature_names beta log_knots gamma intercept"),
    "mixture_cure": _record(models.MixtureCure, "feature_names latency incidence_beta incidence_intercept"),
    "multi_state": _record(models.MultiState, "feature_names transitions max_transitions initial"),
    "piecewise_exponential": _record(models.PiecewiseExponential, "feature_names beta breakpoints rates"),
    "proportional_hazards": _record(models.ProportionalHazards, "feature_names beta rate shape"),
}

ESTIMATORS = {
    name: kind for name in dir(hazax) if name[0].isupper() and issubclass(kind := getattr(hazax, name), BaseEstimator)
}
"""A file calls an estimator and its options by their public names."""
