"""A fitted model as text or HTML."""

import dataclasses
import html

import numpy as np
import pandas as pd

from hazax.estimators.result import CoxResult, Inference
from hazax.inference import ChiSquareTest


def _format_p(p: float) -> str:
    return "<1e-300" if p < 1e-300 else f"{p:.1e}" if p < 1e-3 else f"{p:.4f}"


def _stars(p: float) -> str:
    return next((mark for bound, mark in [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")] if p < bound), "")


def _format_number(value: float) -> str:
    """Fixed decimals line up; they give way where they would hide the digits."""
    return f"{value:.5f}" if 1e-3 <= abs(value) < 1e5 or value == 0 else f"{value:.2e}"


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """Prints in a terminal and renders in a notebook. `table` has the numbers at full precision."""

    heading: list[str]
    table: pd.DataFrame
    notes: list[str]

    def _formatted(self) -> pd.DataFrame:
        formats = {"z": "{:.2f}".format, "p": _format_p}
        cells = {name: values.map(formats.get(name, _format_number)) for name, values in self.table.items()}
        return pd.DataFrame(cells | ({"": self.table["p"].map(_stars)} if "p" in cells else {}))

    def __repr__(self) -> str:
        cells = self._formatted()
        marks = cells.pop("").tolist() if "" in cells else [""] * len(cells)
        lines = cells.to_string().splitlines() if len(cells) else ["No covariates."]
        body = [f"{line} {mark}".rstrip() for line, mark in zip(lines, ["", *marks], strict=False)]
        return "\n".join([*self.heading, "", *body, "", *self.notes])

    def _repr_html_(self) -> str:
        heading, notes = ("<br>".join(map(html.escape, lines)) for lines in (self.heading, self.notes))
        # The classes stop notebooks from typesetting dollar signs in users' names.
        table = self._formatted().to_html(escape=True, border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{table}<p>{notes}</p></div>'


def _test_line(name: str, test: ChiSquareTest, remark: str = "") -> str:
    return f"{name:<21} = {test.statistic:.2f} on {test.df} df, p = {_format_p(test.pvalue)}{remark}".replace(
        "= <", "< "
    )


def _inference_notes(inference: Inference) -> list[str]:
    remark = "" if inference.cov_type == "nonrobust" else " (model-based)"
    notes = []
    if inference.likelihood_ratio_test is not None:
        notes.append(_test_line("Likelihood ratio test", inference.likelihood_ratio_test, remark))
    if inference.wald_test is None:
        notes.append(f"Wald test unavailable: {inference.wald_test_failure_reason}.")
    else:
        notes.append(_test_line("Wald test", inference.wald_test))
    if inference.score_test is not None:
        notes.append(_test_line("Score (log-rank) test", inference.score_test, remark))
    notes.append(inference.cov_reason)
    if inference.penalised:
        notes.append("Inference is conditional on the penalty, and does not allow for its bias or its selection.")
    return notes


def summarise(result: CoxResult, level: float) -> Summary:
    inference, formula, strata = result.inference, result.recipe.coding.formula, result.recipe.strata
    penalty = f", ridge penalty {result.penalty:g}" if result.penalty else ""
    counts = f"n = {result.n_samples}, events = {result.n_events}"
    counts += "" if strata is None else f", strata = {len(strata)}"
    if result.n_dropped:
        counts += f" ({result.n_dropped} row{'s' * (result.n_dropped > 1)} dropped for missing values)"
    heading = [f"Cox proportional hazards model, {result.ties.capitalize()} ties{penalty}"]
    heading += [*([] if formula is None else [formula.text]), counts]

    with np.errstate(over="ignore"):
        table = {"coef": result.coef, "exp(coef)": np.exp(result.coef)}
        if inference is not None:
            lower, upper = np.exp(inference.interval(level)).T
            table |= {f"lower {100 * level:g}%": lower, f"upper {100 * level:g}%": upper}
            table |= {"se(coef)": inference.bse, "z": inference.zvalues, "p": inference.pvalues}

    fit = f"{'Log likelihood':<21} = {result.log_likelihood:.2f}"
    notes = [fit + ("" if result.aic is None else f", AIC = {result.aic:.2f}, BIC = {result.bic:.2f}")]
    if result.concordance_index is not None:
        notes.append(f"{'Concordance':<21} = {result.concordance_index:.3f}")
    if inference is not None and len(result.coef):
        notes += _inference_notes(inference)
    if result.convergence.warning is not None:
        notes.append(f"Warning: {result.convergence.warning}")
    return Summary(heading, pd.DataFrame(table, index=result.coef_names), notes)
