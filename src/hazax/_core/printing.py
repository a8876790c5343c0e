"""Results as text for a terminal, and as HTML for a notebook."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np


def format_p(p: float) -> str:
    return "<1e-300" if p < 1e-300 else f"{p:.1e}" if p < 1e-3 else f"{p:.4f}"


def format_number(value: float) -> str:
    """Four digits, or all those before the point and one more."""
    return f"{value:.4g}" if not 1e3 <= abs(value) < 1e15 else f"{value:.1f}".removesuffix(".0")


def label_text(label: Any) -> str:
    """A level as a reader would write it: 2, not 2.0."""
    return f"{label:.12g}" if isinstance(label, float | np.floating) else str(label)


def setting_text(variables: Sequence[Any], values: Any) -> str:
    """Such as "sex = 1, arm = drug". `values` is a tuple if there are several, and `variables` may be empty."""
    texts = list(map(label_text, values if isinstance(values, tuple) else [values]))
    if len(variables) != len(texts):
        return ", ".join(texts)
    return ", ".join(f"{variable} = {text}" for variable, text in zip(variables, texts, strict=True))


def as_text(heading: Sequence[str], table: str, notes: Sequence[str]) -> str:
    return "\n\n".join(filter(None, ["\n".join(heading), table, "\n".join(notes)]))


def as_html(heading: Sequence[str], table: str, notes: Sequence[str]) -> str:
    """`table` is HTML already, and the lines are text."""
    above, below = (f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else "" for lines in (heading, notes))
    # The classes stop notebooks from typesetting dollar signs in users' names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{above}{table}{below}</div>'


def report_text(result: Any) -> str:
    """The `__repr__` of a result whose `_report` gives its heading, a pandas frame and its notes."""
    heading, table, notes = result._report()
    return as_text(heading, table.to_string(float_format=format_number, max_rows=60), notes)


def report_html(result: Any) -> str:
    """The `_repr_html_` of such a result."""
    heading, table, notes = result._report()
    return as_html(heading, table.to_html(float_format=format_number, max_rows=60, border=0), notes)
