"""A treatment's hazard ratio within subgroups, and whether it differs between them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.checks import Checker, check_same_order
from hazax._core.numerics.significance import chi_square_test, normal_quantile, quadratic_form
from hazax._core.printing import label_text
from hazax.data.arguments import Covariates, PerRowLike, parts_of
from hazax.data.assembly import checked_columns
from hazax.data.coding import Coding
from hazax.data.cohort import Cohort
from hazax.data.columns import check_spelling, is_missing, label_codes, rows_of
from hazax.data.frames import as_frame, is_frame
from hazax.estimators.cox.assessment import SHAPE_THE_LIKELIHOOD, data_of_the_fit
from hazax.estimators.cox.coxph import CoxPH
from hazax.estimators.reports.ratios import chosen_terms
from hazax.interop.devices import computing_on
from hazax.interop.exchange import to_host

_MOST_SUBGROUPS = 20
_REDUNDANT = 1e-12  # the share of a column's sum of squares that the columns before it leave
_DIVERGED = 10  # a log hazard ratio beyond this, in a fit that did not converge, is on its way to infinity
_PER_ROW = ("time", "event", "start", "subject_id", "cluster", "sample_weight", "offset")


class _Trial(NamedTuple):
    """The rows of the fit."""

    model: CoxPH
    cohort: Cohort
    treatment: np.ndarray
    """(rows, comparisons)."""
    covariates: np.ndarray


class _Effects(NamedTuple):
    coef: np.ndarray
    """(subgroups, comparisons), with NaN where a subgroup has no estimate. So is `se`."""
    se: np.ndarray
    p_interaction: float


def _treatment_term(coding: Coding, treatment: str) -> str:
    formula, term = coding.formula, chosen_terms(coding, treatment)[0]
    if formula is not None:
        variables = {formula.term_name(j): set(formula.columns(one)) for j, one in enumerate(formula.terms)}
        for other, used in variables.items():
            if used & variables[term] and (other != term or len(used) > 1):
                raise ValueError(
                    f"{treatment!r} must have one term to itself, but is in {other!r}. Refit without that."
                )
    return term


def _subgroup_codes(name: str, values: Any, frame: Any, cohort: Cohort) -> tuple[np.ndarray, list[Any]]:
    """Per row of the cohort, the number of its subgroup, or −1 if that is missing; and the subgroups' labels."""
    labels = rows_of(parts_of(name, values, frame, cohort.n_given)[0], cohort.checker.rows)
    check_spelling(name, labels)
    known = np.flatnonzero(~np.asarray(is_missing(labels)))
    codes = np.full(cohort.n_rows, -1)
    codes[known], levels = label_codes(name, [rows_of(labels, known)], Checker())
    if not 0 < len(levels) <= _MOST_SUBGROUPS:
        raise ValueError(
            f"{name!r} has {len(levels)} values, but may have 1 to {_MOST_SUBGROUPS}. Group it, as with pd.cut."
        )
    return codes, levels.tolist()


def _informative_rows(trial: _Trial, codes: np.ndarray) -> np.ndarray:
    """Leave out a subgroup's arm that has no events. At its infinite coefficient, its rows count for nothing."""
    arms = np.unique(trial.treatment, axis=0, return_inverse=True)[1].ravel()
    is_factor = arms.max() <= trial.treatment.shape[1]
    cells = (codes + 1) * (arms.max() + 1) + arms if is_factor else codes + 1
    return np.flatnonzero((codes >= 0) & (np.bincount(cells, trial.cohort.values.event) > 0)[cells])


def _independent_columns(X: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Which columns add something, within the strata, to those before them."""
    _, firsts, positions = np.unique(strata, return_index=True, return_inverse=True)
    within = X - X[firsts[positions]]
    left = within.T @ within
    thresholds, is_kept = _REDUNDANT * left.diagonal(), np.zeros(len(left), bool)
    for j, threshold in enumerate(thresholds):
        if left[j, j] > threshold:
            is_kept[j] = True
            left = left - np.outer(left[j], left[j]) / left[j, j]
    return is_kept


def _estimable(is_kept: np.ndarray, treatment: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Of the (subgroups, comparisons) that were kept. Without its reference arm, a subgroup's others change meaning."""
    is_reference = ~treatment.any(axis=1) & np.isin(treatment, (0, 1)).all()
    has_reference = np.isin(np.arange(len(is_kept)), codes[is_reference])
    return is_kept & (has_reference | is_kept.all(axis=1))[:, None]


def _equality_pvalue(coef: np.ndarray, covariance: np.ndarray) -> float:
    """The Wald test that the rows of `coef` are equal."""
    if len(coef) < 2:
        return np.nan
    contrasts = np.kron(np.diff(np.eye(len(coef)), axis=0), np.eye(coef.shape[1]))
    statistic = quadratic_form(contrasts @ coef.ravel(), contrasts @ covariance @ contrasts.T)
    return chi_square_test(statistic, len(contrasts)).pvalue


def _effects(trial: _Trial, codes: np.ndarray, names: list[str]) -> _Effects:
    """Fit one model, with a baseline and a treatment effect for each subgroup. `names` has one for each effect."""
    values, width = trial.cohort.values, trial.treatment.shape[1]
    count, rows = len(names) // width, _informative_rows(trial, codes)
    coef, se = np.full((2, count, width), np.nan)
    strata = codes[rows] + (0 if values.strata is None else count * values.strata[rows].astype(int))
    within = [trial.treatment[rows] * (codes[rows, None] == code) for code in range(count)]
    X = np.hstack([*within, trial.covariates[rows]])
    is_kept = _independent_columns(X, strata) if len(rows) else np.zeros(X.shape[1], bool)
    is_known = _estimable(is_kept[: len(names)].reshape(count, width), trial.treatment[rows], codes[rows])
    if not is_known.any():
        return _Effects(coef, se, np.nan)

    others = [f"covariate {j}" for j in range(trial.covariates.shape[1])]
    design = pd.DataFrame(X, columns=[*names, *others]).loc[:, is_kept]
    per_row = {role: getattr(values, role)[rows] for role in _PER_ROW if values.has(role)}
    refit = CoxPH(**trial.model.get_params()).set_params(
        cov_type=trial.model.cov_type_, compute_cindex=False, device="cpu"
    )
    refit.fit(design, strata=strata, **per_row)
    at = np.maximum(np.cumsum(is_kept) - 1, 0)[: len(names)].reshape(count, width)
    if not refit.converged_:
        is_known &= abs(refit.coef_[at]) * np.ptp(trial.treatment, axis=0) < _DIVERGED
    coef[is_known], se[is_known] = refit.coef_[at[is_known]], refit.bse_[at[is_known]]
    tested = at[is_known.all(axis=1)]
    return _Effects(
        coef, se, _equality_pvalue(refit.coef_[tested], refit.covariance_[np.ix_(tested.ravel(), tested.ravel())])
    )


def _counts(cohort: Cohort, is_in: np.ndarray) -> dict[str, int]:
    subjects = cohort.values.subject_id
    n = is_in.sum() if subjects is None else len(np.unique(subjects[is_in]))
    return {"n": int(n), "events": int(cohort.values.event[is_in].sum())}


def subgroups(
    model: CoxPH,
    treatment: str,
    by: str | list[str] | Mapping[str, PerRowLike],
    X: Covariates = None,
    time: PerRowLike = None,
    event: PerRowLike = None,
    *,
    level: float = 0.95,
    **data: Any,
) -> pd.DataFrame:
    """Estimate a treatment's hazard ratio within subgroups, and test whether it differs between them.

    For each variable of `by`, the model is refitted with a baseline hazard and a treatment effect for each subgroup.
    Its other covariates keep one coefficient each, so a model of the treatment alone gives the ratios of separate fits.
    The interaction's p-value is the Wald test that the subgroups' ratios are equal, with the model's kind of errors.

    Args:
        model: a fitted `CoxPH`, without a penalty, `pspline` or `tt`.
        treatment: the variable or term whose effect is wanted.
        by: the names of the columns that make the subgroups, or a dictionary from a name to (n,) labels. A row whose
            label is missing is left out for that variable.
        X, time, event, data: the data of the fit, given as for `fit`. Column names are remembered.
        level: the coverage of the limits.

    Returns:
        A pandas frame of `variable`, `subgroup`, `comparison`, `n` (subjects), `events`, `hazard_ratio`, `lower`,
        `upper` and `p_interaction`. It begins with the model's own estimate, whose variable is "Overall". A subgroup
        that lacks an arm, or events in one, has no ratio for that arm, and is left out of the test.

    Example:
        >>> import hazax
        >>> rows = {"time": range(1, 9), "event": [1] * 8, "arm": list("abbaabab"), "sex": list("ffffmmmm")}
        >>> model = hazax.CoxPH().fit("Surv(time, event) ~ arm", data=rows)
        >>> print(hazax.subgroups(model, "arm", "sex", data=rows)["n"].tolist())
        [8, 4, 4]
    """
    if not isinstance(model, CoxPH):
        raise TypeError(f"subgroups takes a fitted CoxPH, not a {type(model).__name__}.")
    result, z = model._result, normal_quantile(level)
    coding, inference = result.recipe.coding, result.needed_inference
    if result.is_penalised or coding.varies_with_time:
        raise ValueError("subgroups takes no penalty, pspline() or tt(). Refit without, using ns() for a spline.")
    at = coding.terms[_treatment_term(coding, treatment)]
    comparisons = [coding.labels[j] for j in at]
    variables = by if isinstance(by, Mapping) else {name: name for name in ([by] if isinstance(by, str) else by)}
    frame = X if is_frame(X) or data.get("data") is None else as_frame("data", data["data"])
    check_same_order({"data": frame, **{f"by[{name!r}]": values for name, values in variables.items()}})

    with computing_on("cpu"):
        cohort = model._judged_on(X, time, event, data, (*SHAPE_THE_LIKELIHOOD, inference.robust_role), whole=True)
        data_of_the_fit(dataclasses.replace(result, setting=result.setting._replace(effective_device="cpu")), cohort)
        design = to_host(checked_columns(cohort.X, cohort.n_rows, cohort.n_rows, coding, cohort.checker, "cpu")).T
        trial = _Trial(model, cohort, design[:, at], np.delete(design, at, axis=1))
        overall = _Effects(result.coef[None, at], inference.bse[None, at], np.nan)
        analyses = [("Overall", np.zeros(cohort.n_rows, int), ["all"], overall)]
        for name, values in variables.items():
            codes, labels = _subgroup_codes(name, values, frame if is_frame(frame) else None, cohort)
            names = [f"{one} where {name} = {label_text(label)}" for label in labels for one in comparisons]
            analyses.append((name, codes, labels, _effects(trial, codes, names)))

    rows = []
    for name, codes, labels, effects in analyses:
        for (code, j), coef in np.ndenumerate(effects.coef):
            with np.errstate(over="ignore"):
                ratio, lower, upper = np.exp(coef + z * effects.se[code, j] * np.array([0, -1, 1]))
            rows.append(
                {"variable": name, "subgroup": label_text(labels[code]), "comparison": comparisons[j]}
                | _counts(cohort, codes == code)
                | {"hazard_ratio": ratio, "lower": lower, "upper": upper, "p_interaction": effects.p_interaction}
            )
    table = pd.DataFrame(rows)
    table.attrs = {"level": level}
    return table
