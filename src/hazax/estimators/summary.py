"""A fitted model as text or HTML."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from hazax._core.numerics.significance import ChiSquareTest
from hazax._core.printing import as_html, as_text, format_number, format_p
from hazax.estimators.inference import Inference
from hazax.estimators.result import CoxResult, Result


def _stars(p: float) -> str:
    return next((mark for bound, mark in [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")] if p < bound), "")


def _format_coefficient(value: float) -> str:
    """Fixed decimals line up; they give way where they would hide the digits."""
    return f"{value:.5f}" if 1e-3 <= abs(value) < 1e5 or value == 0 else f"{value:.2e}"


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What an estimator's `summary` returns. It prints in a terminal and renders in a notebook.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxPH().fit(X, time, event)
        >>> print(model.summary().heading)
        ['Cox proportional hazards model, Breslow ties', 'n = 6, events = 4']
    """

    heading: list[str]
    """The lines above the table."""
    table: pd.DataFrame
    """The numbers, at full precision."""
    notes: list[str]
    """The lines below it."""
    missing: str = "NaN"
    """What is printed for a NaN in the table."""

    def _formatted(self) -> pd.DataFrame:
        formats = {"z": "{:.2f}".format, "p": format_p}
        usual = _format_coefficient if "coef" in self.table else format_number
        cells = {
            name: values.map(formats.get(name, usual)).mask(values.isna(), self.missing)
            for name, values in self.table.items()
        }
        return pd.DataFrame(cells | ({"": self.table["p"].map(_stars)} if "p" in cells else {}))

    def __repr__(self) -> str:
        cells = self._formatted()
        marks = cells.pop("").tolist() if "" in cells else [""] * len(cells)
        lines = cells.to_string().splitlines() if len(cells) else ["No covariates."]
        body = [
            f"{line} {mark}".rstrip()
            for line, mark in zip(lines, [""] * (len(lines) - len(marks)) + marks, strict=True)
        ]
        return as_text(self.heading, "\n".join(body), self.notes)

    def _repr_html_(self) -> str:
        return as_html(self.heading, self._formatted().to_html(border=0), self.notes)


def format_test(name: str, test: ChiSquareTest, remark: str = "") -> str:
    return test.sentence(f"{name:<21}") + remark


def _inference_notes(inference: Inference) -> list[str]:
    remark = "" if inference.cov_type == "nonrobust" else " (model-based)"
    notes = []
    if inference.likelihood_ratio_test is not None:
        notes.append(format_test("Likelihood ratio test", inference.likelihood_ratio_test, remark))
    if inference.wald_test is None:
        notes.append(f"Wald test unavailable: {inference.wald_test_failure_reason}.")
    else:
        notes.append(format_test("Wald test", inference.wald_test))
    if inference.score_test is not None:
        notes.append(format_test("Score (log-rank) test", inference.score_test, remark))
    if inference.robust_score_test is not None:
        notes.append(format_test("Robust score test", inference.robust_score_test))
    notes.append(inference.cov_reason)
    if inference.penalised:
        notes.append("Inference is conditional on the penalty, and does not allow for its bias or its selection.")
    return notes


def heading_of(title: str, result: Any) -> list[str]:
    setting, formula, strata = result.setting, result.recipe.coding.formula, result.recipe.strata
    counts = f"n = {setting.n_samples}"
    if setting.n_subjects is not None:
        counts += f" rows of {setting.n_subjects} subjects"
    counts += f", events = {result.n_events}"
    counts += "" if strata is None else f", strata = {len(strata)}"
    if setting.n_dropped:
        counts += f" ({setting.n_dropped} row{'s' * (setting.n_dropped > 1)} dropped for missing values)"
    return [title, *([] if formula is None else [formula.text]), counts]


def _cox_heading(result: CoxResult, penalty: str) -> list[str]:
    title = f"Cox proportional hazards model, {result.ties.capitalize()} ties"
    title += f", {penalty} {result.penalty:g}" if result.penalty else ""
    return heading_of(title + ("" if result.selection is None else " (cross-validated)"), result)


def _fit_notes(result: Any) -> list[str]:
    fit = f"{'Log likelihood':<21} = {result.log_likelihood:.2f}"
    notes = [fit + ("" if result.aic is None else f", AIC = {result.aic:.2f}, BIC = {result.bic:.2f}")]
    index = getattr(result, "concordance_index", None)
    return notes + ([] if index is None else [f"{'Concordance':<21} = {index:.3f}"])


def summarise_sparse(result: CoxResult, penalty: str) -> Summary:
    names = [name for name, value in zip(result.coef_names, result.coef, strict=True) if value]
    with np.errstate(over="ignore"):
        table = pd.DataFrame({"coef": result.risk_coef, "exp(coef)": np.exp(result.risk_coef)}, index=names)
    notes = [*_fit_notes(result), f"{len(names)} of {len(result.coef)} coefficients are nonzero."]
    notes += [f"Warning: {warning}" for warning in result.warnings]
    return Summary(_cox_heading(result, f"{penalty} penalty, alpha"), table, notes)


def summary_of(result: Result, heading: list[str], names: list[str], level: float) -> Summary:
    inference = result.inference
    coef = result.coef if inference is None else inference.coef
    with np.errstate(over="ignore"):
        table = {"coef": coef, "exp(coef)": np.exp(coef)}
        if inference is not None:
            lower, upper = np.exp(inference.interval(level)).T
            table |= {f"lower {100 * level:g}%": lower, f"upper {100 * level:g}%": upper}
            table |= {"se(coef)": inference.bse, "z": inference.zvalues, "p": inference.pvalues}
    notes = _fit_notes(result) + (_inference_notes(inference) if inference is not None and result.coef.size else [])
    return Summary(heading, pd.DataFrame(table, index=names), notes + [f"Warning: {text}" for text in result.warnings])


def spline_table(result: CoxResult) -> pd.DataFrame:
    rows = [(one.df, one.penalty, *(one.nonlinearity or [np.nan] * 3)) for one in result.splines.values()]
    return pd.DataFrame(rows, index=list(result.splines), columns=["df", "penalty", "chisq", "chisq_df", "p"])


def summarise(result: CoxResult, level: float) -> Summary:
    """Of a spline's coefficients, only that of its straight line means anything alone."""
    heading, notes = _cox_heading(result, "ridge penalty"), []
    if result.firth:
        heading[0] += ", Firth's penalty"
    if result.firth and result.inference:
        notes.append(
            "Limits, p-values and the likelihood ratio test come from the profile of the penalised likelihood."
        )
    for name, spline in result.splines.items():
        notes.append(f"{name} has {spline.df:.2f} effective df.")
        notes += [] if spline.nonlinearity is None else [format_test("  Non-linearity", spline.nonlinearity)]
    summary = summary_of(result, heading, result.coef_names, level)
    hidden = [j for name in result.splines for j in result.recipe.coding.terms[name][1:]]
    return Summary(heading, summary.table.iloc[np.delete(np.arange(len(result.coef)), hidden)], notes + summary.notes)
