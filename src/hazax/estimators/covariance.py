"""Which covariance a fit uses, and the inference that follows from it."""

from typing import NamedTuple

import numpy as np

from hazax.arrays import AnyArray, totals
from hazax.cox.design import Rows
from hazax.cox.diagnostics import Units, sandwich_at
from hazax.cox.fitting import model_covariance
from hazax.cox.inference import units_of
from hazax.cox.ties import Method
from hazax.data.cohort import Cohort
from hazax.errors import CoxFitNumericalError
from hazax.estimators.inference import Inference, variances_along
from hazax.inference import chi_square_test, quadratic_form
from hazax.optimize.newton import Point

COV_TYPES = ("auto", "nonrobust", "hc0", "hc1", "cluster")
_VANISHED = 1e-12  # a robust variance this far below the model-based one is zero but for rounding


class Choice(NamedTuple):
    cov_type: str
    why: str
    role: str | None
    """The argument that labels the units; `None` where they are rows."""
    n_units: int

    @property
    def unit_name(self) -> str:
        return {None: "rows", "subject_id": "subjects", "cluster": "clusters"}[self.role]

    def small_sample_factor(self, n_coef: int) -> float:
        return self.n_units / (self.n_units - n_coef) if self.cov_type == "hc1" else 1.0

    @property
    def sentence(self) -> str:
        robust = f"robust ({self.cov_type}, {self.n_units} {self.unit_name})"
        return f"Standard errors are {'model-based' if self.cov_type == 'nonrobust' else robust}, {self.why}."


def check_cluster(cov_type: str, cohort: Cohort) -> None:
    if "cluster" in cohort.values and cov_type not in ("auto", "cluster"):
        raise ValueError(f"cluster is given, but cov_type={cov_type!r} would ignore it. Use cov_type='cluster'.")
    if "cluster" not in cohort.values and cov_type == "cluster":
        raise ValueError("cov_type='cluster' needs labels. Pass cluster=, or add cluster(id) to the formula.")


def dependence_doubt(cohort: Cohort) -> str | None:
    """What the rows are, if that gives reason to doubt that they are independent."""
    if "start" in cohort.values:
        return "(start, stop] rows"
    return "rows of small strata" if cohort.has_small_strata else None


def _automatic(cohort: Cohort) -> tuple[str, str]:
    values = cohort.values
    if "cluster" in values:
        return "cluster", "as cluster was given"
    if "subject_id" in values and totals(values["subject_id"], cohort.n_rows, values["event"] * 1.0).max() > 1:
        return "hc0", "as some subjects have several events"
    if "sample_weight" not in values or (values["sample_weight"] == 1).all():
        return "nonrobust", "as there are no clusters, weights or repeated events"
    if "subject_id" not in values and (doubt := dependence_doubt(cohort)):
        raise ValueError(
            f"Weights call for robust standard errors, but {doubt} may not be independent. Pass subject_id or cluster "
            "to name the independent units; or set cov_type='hc0' if rows are independent, or 'nonrobust' if the "
            "weights count identical rows."
        )
    return "hc0", "as there are weights (if they count identical rows, use cov_type='nonrobust')"


def choose(cov_type: str, cohort: Cohort, n_parameters: int) -> Choice:
    cov_type, why = _automatic(cohort) if cov_type == "auto" else (cov_type, "as cov_type asks")
    role = next((role for role in ("cluster", "subject_id") if role in cohort.values), None)
    choice = Choice(cov_type, why, role, cohort.n_rows if role is None else int(cohort.values[role].max()) + 1)
    fewest = {"nonrobust": 0, "hc1": max(n_parameters + 1, 2)}.get(cov_type, 2)
    if choice.n_units < fewest:
        raise RuntimeError(
            f"cov_type={cov_type!r} needs at least {fewest} independent units, but the number of {choice.unit_name} is "
            f"{choice.n_units}. Label finer units, or use model-based errors."
        )
    return choice


def units_for(role: str | None, cohort: Cohort, device: str) -> Units:
    codes = None if role is None else cohort.padded(role, device)
    return units_of(codes, 0 if codes is None else codes.max() + 1, 0 if codes is None else len(codes))


class Prepared(NamedTuple):
    """A cohort, ready for the solver."""

    rows: Rows
    basis: np.ndarray | None
    """The basis that the columns of `rows` are in, if there were far more of them than rows."""
    method: Method
    choice: Choice | None

    def expanded(self, vector: AnyArray) -> np.ndarray:
        return np.array(vector) if self.basis is None else self.basis @ vector


def _robust(final: Point, model_based: np.ndarray, data: Prepared, cohort: Cohort, device: str) -> np.ndarray:
    rows, basis, method, choice = data
    assert choice is not None
    covariance = np.array(sandwich_at(final.x, rows, method, final.inverse, units_for(choice.role, cohort, device)))
    covariance *= choice.small_sample_factor(len(covariance))
    typical_weight = float((rows.weights**2).sum() / rows.weights.sum())
    vanished = variances_along(basis, covariance) <= _VANISHED * typical_weight * variances_along(basis, model_based)
    if vanished.any():
        raise RuntimeError(
            f"The robust variance of {cohort.recipe.coding.names[vanished.argmax()]!r} is not positive: its score is "
            f"zero in every one of the {choice.unit_name}. Drop that column, or label finer units."
        )
    return covariance


def infer(
    final: Point, null: Point, penalty: float, converged: bool, data: Prepared, cohort: Cohort, device: str
) -> Inference:
    coef, information, choice = final.x, final.unpenalised.hessian, data.choice
    assert choice is not None
    with np.errstate(all="ignore"):
        covariance = model_covariance(final.inverse, information, penalty)
    wald, failure = quadratic_form(final.at.hessian @ coef, information), "the covariance is rank-deficient"
    if choice.cov_type != "nonrobust":
        # Under separation the model-based variance is no yardstick, since it is nearly infinite.
        covariance = _robust(final, covariance * converged, data, cohort, device)
        # At an unpenalised maximum the units' scores sum to zero, which costs one more dimension.
        wald = quadratic_form(coef, covariance) if choice.n_units - (not penalty) >= len(coef) else np.nan
        failure += f", with {choice.n_units} {choice.unit_name} for {len(cohort.recipe.coding.names)} coefficients"
    if not np.isfinite(covariance).all():
        raise CoxFitNumericalError("The covariance is not finite in float64. Rescale very small or very large columns.")
    has_wald = data.basis is None and not np.isnan(wald)
    likelihood_ratio = chi_square_test(2 * (null.at.value - final.at.value), len(coef))
    score = chi_square_test(null.at.gradient @ null.inverse @ null.at.gradient, len(coef))
    return Inference(
        coef=data.expanded(coef),
        penalty=penalty,
        basis=data.basis,
        basis_covariance=covariance,
        basis_inverse=np.asarray(final.inverse),
        cov_type=choice.cov_type,
        cov_reason=choice.sentence,
        unit_role=choice.role,
        small_sample_factor=choice.small_sample_factor(len(coef)),
        wald_test=chi_square_test(wald, len(coef)) if has_wald else None,
        wald_test_failure_reason=None if has_wald else failure,
        null_score=-data.expanded(null.at.gradient),
        likelihood_ratio_test=None if penalty else likelihood_ratio,
        score_test=None if penalty else score,
    )
