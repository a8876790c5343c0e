"""Which covariance a fit uses, and over which units."""

from typing import NamedTuple

from hazax._core.arrays import bincount
from hazax.data.assembly import padded_rows
from hazax.data.cohort import Cohort
from hazax.risk.units import Units, units_of

COV_TYPES = ("auto", "nonrobust", "hc0", "hc1", "cluster")


class CovarianceChoice(NamedTuple):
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
    if cohort.values.cluster is not None and cov_type not in ("auto", "cluster"):
        raise ValueError(f"cluster is given, but cov_type={cov_type!r} would ignore it. Use cov_type='cluster'.")
    if cohort.values.cluster is None and cov_type == "cluster":
        raise ValueError("cov_type='cluster' needs labels. Pass cluster=, or add cluster(id) to the formula.")


def dependence_doubt(cohort: Cohort) -> str | None:
    """What the rows are, if that gives reason to doubt that they are independent."""
    if cohort.values.start is not None:
        return "(start, stop] rows"
    return "rows of small strata" if cohort.has_small_strata else None


def _automatic(cohort: Cohort) -> tuple[str, str]:
    values = cohort.values
    if values.cluster is not None:
        return "cluster", "as cluster was given"
    if values.subject_id is not None and bincount(values.subject_id, cohort.n_rows, values.event * 1.0).max() > 1:
        return "hc0", "as some subjects have several events"
    if values.sample_weight is None or (values.sample_weight == 1).all():
        if values.start is not None and values.subject_id is None:
            return "nonrobust", "as no subject_id was given: pass one if a subject can have several events"
        return "nonrobust", "as there are no clusters, weights or repeated events"
    if values.subject_id is None and (doubt := dependence_doubt(cohort)):
        raise ValueError(
            f"Weights call for robust standard errors, but {doubt} may not be independent. Pass subject_id or cluster "
            "to name the independent units; or set cov_type='hc0' if rows are independent, or 'nonrobust' if the "
            "weights count identical rows."
        )
    return "hc0", "as there are weights (if they count identical rows, use cov_type='nonrobust')"


def choose_covariance(cov_type: str, cohort: Cohort, n_parameters: int) -> CovarianceChoice:
    cov_type, why = _automatic(cohort) if cov_type == "auto" else (cov_type, "as cov_type asks")
    role = next((role for role in ("cluster", "subject_id") if cohort.values.has(role)), None)
    n_units = cohort.n_rows if role is None else int(getattr(cohort.values, role).max()) + 1
    choice = CovarianceChoice(cov_type, why, role, n_units)
    fewest = {"nonrobust": 0, "hc1": max(n_parameters + 1, 2)}.get(cov_type, 2)
    if choice.n_units < fewest:
        raise RuntimeError(
            f"cov_type={cov_type!r} needs at least {fewest} independent units, but the number of {choice.unit_name} is "
            f"{choice.n_units}. Label finer units, or use model-based errors."
        )
    return choice


def units_for(role: str | None, cohort: Cohort, device: str) -> Units:
    codes = None if role is None else padded_rows(cohort, getattr(cohort.values, role), device)
    return units_of(codes, 0 if codes is None else codes.max() + 1, 0 if codes is None else len(codes))
