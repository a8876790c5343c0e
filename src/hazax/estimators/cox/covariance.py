"""A Cox fit's covariance, and the tests that follow from it."""

from typing import NamedTuple

import numpy as np

from hazax._core.numerics.significance import ChiSquareTest, chi_square_test, quadratic_form
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData
from hazax.cox.diagnostics.sandwich import sandwich_at
from hazax.cox.flexible.time_varying import TimeVarying
from hazax.cox.maximum import model_covariance
from hazax.data.cohort import Cohort
from hazax.errors import CoxFitNumericalError
from hazax.estimators.cov_type import CovarianceChoice, units_for
from hazax.estimators.inference import Inference, variances_along
from hazax.estimators.result import CoxResult
from hazax.optimize.newton import Point
from hazax.risk.units import Units

_VANISHED = 1e-12  # a robust variance this far below the model-based one is zero but for rounding


class Prepared(NamedTuple):
    """A cohort, ready for the solver."""

    data: CoxData
    basis: np.ndarray | None
    """The basis that the columns of `data` are in, if there were far more of them than rows."""
    choice: CovarianceChoice | None
    varying: TimeVarying | None = None
    """The likelihood, if effects vary with time."""

    def sandwich(self, point: Point, units: Units) -> np.ndarray:
        if self.varying is not None:
            return self.varying.sandwich(point.x, point.inverse, units)
        return np.array(sandwich_at(point.x, self.data, point.inverse, units))

    def expanded(self, vector: AnyArray) -> np.ndarray:
        return np.array(vector) if self.basis is None else self.basis @ vector


def _robust(final: Point, model_based: np.ndarray, ready: Prepared, cohort: Cohort, device: str) -> np.ndarray:
    data, basis, choice, _ = ready
    assert choice is not None
    covariance = ready.sandwich(final, units_for(choice.role, cohort, device))
    covariance *= choice.small_sample_factor(len(covariance))
    typical_weight = float((data.weights**2).sum() / data.weights.sum())
    vanished = variances_along(basis, covariance) <= _VANISHED * typical_weight * variances_along(basis, model_based)
    for name in cohort.recipe.coding.splines:  # their penalty gives these a variance
        vanished[cohort.recipe.coding.terms[name][1:]] = False
    if vanished.any():
        raise RuntimeError(
            f"The robust variance of {cohort.names[vanished.argmax()]!r} is not positive: its score is "
            f"zero in every one of the {choice.unit_name}. Drop that column, or label finer units."
        )
    return covariance


def _robust_score_test(null: Point, ready: Prepared, cohort: Cohort, device: str) -> ChiSquareTest | None:
    """The score at zero coefficients, against the outer product of the units' parts of it."""
    choice = ready.choice
    if choice is None or choice.cov_type == "nonrobust" or choice.n_units <= len(null.x):
        return None
    covariance = ready.sandwich(null, units_for(choice.role, cohort, device))
    statistic = quadratic_form(null.inverse @ null.at.gradient, covariance)
    return None if np.isnan(statistic) else chi_square_test(statistic, len(null.x))


def infer(final: Point, null: Point, result: CoxResult, ready: Prepared, cohort: Cohort) -> Inference:
    coef, information, choice = final.x, final.unpenalised.hessian, ready.choice
    penalty, converged = float(result.quadratic_penalty.max()), result.convergence.converged
    assert choice is not None
    with np.errstate(all="ignore"):
        covariance = model_covariance(final.inverse, information, result.quadratic_penalty)
    wald, failure = quadratic_form(final.at.hessian @ coef, information), "the covariance is rank-deficient"
    if choice.cov_type != "nonrobust":
        # Under separation the model-based variance is no yardstick, since it is nearly infinite.
        covariance = _robust(final, covariance * converged, ready, cohort, result.effective_device)
        # At an unpenalised maximum the units' scores sum to zero, which costs one more dimension.
        wald = quadratic_form(coef, covariance) if choice.n_units - (not penalty) >= len(coef) else np.nan
        failure += f", with {choice.n_units} {choice.unit_name} for {len(cohort.names)} coefficients"
    if not np.isfinite(covariance).all():
        raise CoxFitNumericalError("The covariance is not finite in float64. Rescale very small or very large columns.")
    has_wald = ready.basis is None and not np.isnan(wald)
    likelihood_ratio = chi_square_test(2 * (null.at.value - final.at.value), len(coef))
    score = chi_square_test(null.at.gradient @ null.inverse @ null.at.gradient, len(coef))
    return Inference(
        coef=ready.expanded(coef),
        penalty=penalty,
        basis=ready.basis,
        basis_covariance=covariance,
        basis_inverse=np.asarray(final.inverse),
        cov_type=choice.cov_type,
        cov_reason=choice.sentence,
        unit_role=choice.role,
        small_sample_factor=choice.small_sample_factor(len(coef)),
        wald_test=chi_square_test(wald, len(coef)) if has_wald else None,
        wald_test_failure_reason=None if has_wald else failure,
        null_score=-ready.expanded(null.at.gradient),
        likelihood_ratio_test=None if penalty else likelihood_ratio,
        score_test=None if penalty else score,
        robust_score_test=None if penalty else _robust_score_test(null, ready, cohort, result.effective_device),
    )
