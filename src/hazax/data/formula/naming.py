"""A formula's variables and coefficients, as a reader would name them."""

import re
from typing import Any

from hazax._core.printing import label_text
from hazax.data.formula.expressions import Expression


def variable_of(factor: Expression) -> str:
    """Its text, without what only says how to code it."""
    text = factor.text.replace("`", "")
    wrapped = re.fullmatch(r"(?:C|factor|strata|I)\((.+?)(?:, (?:contr\.|levels=|contrasts=).*)?\)", text, re.DOTALL)
    return wrapped[1] if wrapped else text


def _pattern(factors: tuple[Expression, ...]) -> re.Pattern[str]:
    """It captures what a coefficient's name says of each factor, and then any function of time."""
    product = ":".join(re.escape(factor.text) + r"(?:\[(.*)\])?" for factor in factors)
    return re.compile(rf"(?:tt\()?{product}(?:, (.*)\))?", re.DOTALL)


def term_labels(
    factors: tuple[Expression, ...], levels: list[list[Any] | None], names: list[str]
) -> tuple[list[str], str | None]:
    """A label for each of a term's coefficients, and one for its reference level if it is a plain factor.

    `levels` has those of each factor. "C(differ)[T.2.0]" becomes "differ: 2 vs 1".
    """
    matches = [match for name in names if (match := _pattern(factors).fullmatch(name))]
    if len(matches) < len(names):
        return names, None
    *marks, functions = zip(*(match.groups() for match in matches), strict=True) if matches else [()]
    pieces, reference = [], None
    for factor, own_levels, own_marks in zip(factors, levels, marks, strict=False):
        variable, own_levels = variable_of(factor), own_levels or []
        texts = {str(level): f"{variable} = {label_text(level)}" for level in own_levels}
        unmarked = [level for level in own_levels if f"T.{level}" not in own_marks]
        if len(unmarked) == 1:  # treatment coding
            base = label_text(unmarked[0])
            texts = {f"T.{level}": f"{variable}: {label_text(level)} vs {base}" for level in own_levels}
            reference = f"{variable}: {base}"
        pieces.append([variable if mark is None else texts.get(mark, f"{variable}[{mark}]") for mark in own_marks])
    labels = [" × ".join(filter(None, parts)) for parts in zip(*pieces, functions, strict=True)]
    return labels, reference if len(factors) == 1 and not any(functions) else None
