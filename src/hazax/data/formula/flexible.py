"""The terms that need more than columns: `tt`, whose effect varies with time, and `pspline`, which has a penalty."""

import ast
import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax.data.formula.expressions import Aliases, Expression, Table, called, evaluate
from hazax.data.formula.freezing import frozen

_TT_EXAMPLE = "tt(x, np.log(t + 20)) or tt(arm, ns(t, 3))"


class TimeFunction(NamedTuple):
    """The g of a term x · g(t)."""

    expression: Expression
    transforms: dict[str, Any]
    """What it took from the event times, such as knots."""
    labels: list[str]
    """One for each of its columns."""

    def _table(self, times: np.ndarray) -> Table:
        return dict.fromkeys(self.expression.aliases, pd.Series(times, dtype=np.float64, name="t"))

    def _columns(self, times: np.ndarray, transforms: dict[str, Any]) -> dict[str, np.ndarray]:
        text, values = self.expression.text, evaluate(self.expression, self._table(times), transforms)
        if np.ndim(values) == 2:
            values = dict(enumerate(np.asarray(values).T, 1))
        columns = (
            {f"{text}[{key}]": part for key, part in values.items()} if isinstance(values, Mapping) else {text: values}
        )
        for part in columns.values():
            if np.shape(part) != times.shape or getattr(part.dtype, "kind", "O") not in "biuf":
                raise ValueError(
                    f"In tt, {text} must give numbers. For periods, add a term for each, as tt(x, t > 365)."
                )
            for time in times[~np.isfinite(np.asarray(part, float))][:1]:
                raise ValueError(f"In tt, {text} is not finite at t = {time:g}. Shift the time, as in np.log(t + 1).")
        return {label: np.asarray(part, float) for label, part in columns.items()}

    def settled(self, event_times: np.ndarray) -> "TimeFunction":
        """With its summaries and knots fixed by these times."""
        own = self._replace(expression=frozen(self.expression, self._table(event_times), True), transforms={})
        return own._replace(labels=list(own._columns(event_times, own.transforms)))

    def at(self, times: np.ndarray) -> np.ndarray:
        """(columns, times)."""
        return np.stack(list(self._columns(times, copy.deepcopy(self.transforms)).values()))


def check_stand_alone(factors: list[ast.expr], text: str) -> None:
    """Inside anything else these calls would lose their meaning."""
    for factor in factors:
        for node in ast.walk(factor):
            if (name := called(node)) in ("tt", "pspline") and (len(factors) > 1 or node is not factor):
                remedy = "Put a product inside it, as in tt(a * b, t)" if name == "tt" else "Use ns(x, 4) there"
                raise ValueError(f"{name}() must be a term of its own, but is part of {text}. {remedy}.")


def parts_of_tt(call: ast.Call, aliases: Aliases) -> tuple[Expression, TimeFunction]:
    if call.keywords or len(call.args) != 2:
        raise ValueError(f"tt takes a variable and a function of the time t, as in {_TT_EXAMPLE}.")
    variable, function = (Expression(code, aliases.decode(code)) for code in map(ast.unparse, call.args))
    if [aliases.columns[alias] for alias in function.aliases] != ["t"]:
        raise ValueError(f"In tt, {function.text} must be a function of the time t alone, as in {_TT_EXAMPLE}.")
    if not isinstance(call.args[0], ast.Name | ast.Call):
        variable = variable._replace(code=f"I({variable.code})")
    return variable, TimeFunction(function, {}, [])


def spline_df(call: ast.Call) -> float | None:
    """The degrees of freedom that a `pspline` asks for, or `None` to choose them."""
    given = [*call.args[1:], *(keyword.value if keyword.arg == "df" else keyword for keyword in call.keywords)]
    df = getattr(given[0], "value", "") if len(given) == 1 and isinstance(given[0], ast.Constant) else given or None
    if not call.args or not (df is None or (isinstance(df, int | float) and 1 < df <= 100)):
        raise ValueError(
            "pspline takes a variable, and perhaps a number df above 1 and up to 100, as in pspline(x, df=4). Without "
            "df its smoothness is chosen by REML."
        )
    return df
