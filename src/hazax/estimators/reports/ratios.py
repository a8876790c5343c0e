"""A regression's ratios, labelled for a reader."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hazax.data.coding import Coding
from hazax.estimators.cox.multistate import MultiStateCox
from hazax.estimators.parametric.family import ParametricRegression
from hazax.estimators.regression import Regression, WithInference

REFERENCE = " (reference)"


def chosen_terms(coding: Coding, wanted: Any) -> list[str]:
    """Each of `wanted` is a term as it was written; a variable, which stands for all its terms; or a position."""
    formula, chosen = coding.formula, []
    for name in [wanted] if isinstance(wanted, str | int) else wanted:
        if formula is None and isinstance(name, int) and 0 <= name < len(coding.names):
            name = coding.names[name]
        terms = [name] if name in coding.terms else []
        if not terms and formula is not None:
            terms = [formula.term_name(j) for j, term in enumerate(formula.terms) if name in formula.columns(term)]
        if not terms:
            raise ValueError(f"The model has no term or variable {name!r}. Its terms are {list(coding.terms)[:12]}.")
        chosen += terms
    return list(dict.fromkeys(chosen))


def _prefixes(model: Regression) -> list[str]:
    """What a summary puts before the names, for each set of coefficients that the model has."""
    if isinstance(model, WithInference):
        return [""]
    names, count = model.summary().table.index.tolist(), len(model.coef_names_)
    firsts = names[: model.n_coefficients_ if isinstance(model, ParametricRegression) else None : count]
    return [name.removesuffix(model.coef_names_[0]) for name in firsts]


def ratio_table(model: Regression, terms: Sequence[str] | str | None = None, level: float = 0.95) -> pd.DataFrame:
    """Tabulate a regression's hazard ratios or time ratios, with readable labels and the reference levels.

    Args:
        model: a fitted regression that has standard errors.
        terms: those to show, in order: each a term as it was written, or a variable. All by default.
        level: the coverage of the limits.

    Returns:
        A pandas frame of `ratio`, `lower`, `upper` and `p`, indexed by labels such as "differ: 2 vs 1". A reference
        level has a ratio of 1 and no limits. `attrs` has the `level`, and the kind of `ratio`. In a cure model, the
        rows marked "incidence" are odds ratios.

    Example:
        >>> import hazax
        >>> rows = {"time": [1, 2, 3, 4, 5, 6], "event": [1, 1, 1, 0, 1, 0], "grade": [2.0, 1.0, 2.0, 1.0, 2.0, 1.0]}
        >>> model = hazax.CoxPH().fit("Surv(time, event) ~ C(grade)", data=rows)
        >>> print(hazax.ratio_table(model).index.tolist())
        ['grade: 1 (reference)', 'grade: 2 vs 1']
    """
    if not isinstance(model, Regression):
        raise TypeError(f"This takes a fitted regression, not a {type(model).__name__}.")
    has_errors = isinstance(model, WithInference | ParametricRegression | MultiStateCox) and model.bse_ is not None
    if not has_errors or not model.coef_names_:
        raise ValueError("This needs coefficients with standard errors, which this model does not have.")
    coding, summary = model._result.recipe.coding, model.summary(level).table
    numbers = summary.iloc[:, 1:4].assign(p=summary["p"])
    labelled, rows = coding.labelled_terms(), []
    for prefix in _prefixes(model):
        for term in coding.terms if terms is None else chosen_terms(coding, terms):
            labels, reference = labelled[term]
            if reference is not None:
                rows.append([prefix + reference + REFERENCE, 1.0, np.nan, np.nan, np.nan])
            for label, j in zip(labels, coding.terms[term], strict=True):
                if (name := prefix + coding.names[j]) in numbers.index:  # a spline shows only its line
                    rows.append([prefix + label, *numbers.loc[name]])
    table = pd.DataFrame(rows, columns=["label", "ratio", "lower", "upper", "p"]).set_index("label").rename_axis(None)
    table.attrs = {"level": level, "ratio": model._ratio_name}
    return table
