"""Which covariance a fit uses, and the inference that follows from it."""

from typing import NamedTuple

import numpy as np

from hazax.arrays import totals
from hazax.cox.design import Rows
from hazax.cox.diagnostics import Units, sandwich_at
from hazax.cox.fitting import model_covariance
from hazax.cox.inference import units_of
from hazax.cox.ties import Method
from hazax.data.cohort import Cohort
from hazax.errors import CoxFitNumericalError
from hazax.estimators.result import Inference
from hazax.inference import chi_square_test, quadratic_form
from hazax.optimize.newton import Point

COV_TYPES = ("auto", "nonrobust", "hc0", "hc1", "cluster")
_SMALL_STRATUM = 10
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
    strata = cohort.recipe.strata
    return "rows of small strata" if strata is not None and cohort.n_rows < _SMALL_STRATUM * len(strata) else None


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


def choose(cov_type: str, cohort: Cohort) -> Choice:
    cov_type, why = _automatic(cohort) if cov_type == "auto" else (cov_type, "as cov_type asks")
    role = next((role for role in ("cluster", "subject_id") if role in cohort.values), None)
    choice = Choice(cov_type, why, role, cohort.n_rows if role is None else int(cohort.values[role].max()) + 1)
    fewest = {"nonrobust": 0, "hc1": max(len(cohort.recipe.coding.names) + 1, 2)}.get(cov_type, 2)
    if choice.n_units < fewest:
        raise RuntimeError(
            f"cov_type={cov_type!r} needs at least {fewest} independent units, but the number of {choice.unit_name} is "
            f"{choice.n_units}. Label finer units, or use model-based errors."
        )
    return choice


def units_for(role: str | None, cohort: Cohort, device: str) -> Units:
    codes = None if role is None else cohort.padded(role, device)
    return units_of(codes, 0 if codes is None else codes.max() + 1, 0 if codes is None else len(codes))


def _robust(
    final: Point, model_based: np.ndarray, rows: Rows, method: Method, choice: Choice, cohort: Cohort, device: str
) -> np.ndarray:
    covariance = np.array(sandwich_at(final.x, rows, method, final.inverse, units_for(choice.role, cohort, device)))
    covariance *= choice.small_sample_factor(len(covariance))
    typical_weight = float((rows.weights**2).sum() / rows.weights.sum())
    vanished = np.diag(covariance) <= _VANISHED * typical_weight * np.maximum(np.diag(model_based), 0)
    if vanished.any():
        raise RuntimeError(
            f"The robust variance of {cohort.recipe.coding.names[vanished.argmax()]!r} is not positive: its score is "
            f"zero in every one of the {choice.unit_name}. Drop that column, or label finer units."
        )
    return covariance


def infer(
    final: Point,
    null: Point,
    penalty: float,
    converged: bool,
    rows: Rows,
    method: Method,
    choice: Choice,
    cohort: Cohort,
    device: str,
) -> Inference:
    coef, information = final.x, final.unpenalised.hessian
    with np.errstate(all="ignore"):
        covariance = model_covariance(final.inverse, information, penalty)
    wald, failure = quadratic_form(final.at.hessian @ coef, information), "the covariance is rank-deficient"
    if choice.cov_type != "nonrobust":
        # Under separation the model-based variance is no yardstick, since it is nearly infinite.
        covariance = _robust(final, covariance * converged, rows, method, choice, cohort, device)
        # At an unpenalised maximum the units' scores sum to zero, which costs one more dimension.
        wald = quadratic_form(coef, covariance) if choice.n_units - (not penalty) >= len(coef) else np.nan
        failure += f", with {choice.n_units} {choice.unit_name} for {len(coef)} coefficients"
    if not np.isfinite(covariance).all():
        raise CoxFitNumericalError("The covariance is not finite in float64. Rescale very small or very large columns.")
    likelihood_ratio = chi_square_test(2 * (null.at.value - final.at.value), len(coef))
    score = chi_square_test(null.at.gradient @ null.inverse @ null.at.gradient, len(coef))
    return Inference(
        coef=np.asarray(coef),
        penalised=penalty > 0,
        covariance=covariance,
        inverse=np.asarray(final.inverse),
        cov_type=choice.cov_type,
        cov_reason=choice.sentence,
        unit_role=choice.role,
        small_sample_factor=choice.small_sample_factor(len(coef)),
        wald_test=None if np.isnan(wald) else chi_square_test(wald, len(coef)),
        wald_test_failure_reason=failure if np.isnan(wald) else None,
        null_score=-np.asarray(null.at.gradient),
        likelihood_ratio_test=None if penalty else likelihood_ratio,
        score_test=None if penalty else score,
    )
