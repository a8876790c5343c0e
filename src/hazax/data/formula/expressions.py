"""The Python expressions in a formula.

Column names are swapped for plain aliases first, so that no name can clash with a function, a keyword or another name.
"""

import ast
import dataclasses
import keyword
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, C

from hazax._core.checks import Checker
from hazax.data.columns import (
    Column,
    as_column,
    check_has_unit,
    check_is_labels,
    kind_of,
    known_codes,
    numbers,
    tidied,
    tidy_label,
)
from hazax.data.formula.formulaic_internals import evaluated
from hazax.data.formula.splines import ns, pspline
from hazax.data.frames import as_series

STATEFUL = {"ns", "pspline", "bs", "cr", "cs", "cc", "poly", "center", "scale", "standardize"}
"""The transforms that learn from the data. All give numbers."""

Table = dict[str, pd.Series]
"""Columns by alias."""

_ALIAS = re.compile(r"_hx\d+_")
_TOKEN = re.compile(r"""`(.*?)`|Q\(\s*["'](.*?)["']\s*\)|".*?"|'.*?'|(?<![\w.])([^\W\d][\w.]*)(\s*\(|\s*=(?!=))?""")
_FOR_MISSING = ("fillna", "isna", "notna", "isnull", "notnull")


def _categorical(values: Any, *args: Any, levels: Any = None, **kwargs: Any) -> Any:
    """formulaic's `C`, which would code a value outside `levels` as the reference."""
    if levels is not None:
        known_codes("its column", [as_series(values)], pd.Index(levels), Checker(), "given")
    return C(tidied(values) if isinstance(values, pd.Series) else values, *args, levels=levels, **kwargs)


def _strata_in_interaction(*parts: Any) -> Any:
    return C(parts[0] if len(parts) == 1 else pd.concat(parts, axis=1).astype(str).agg(", ".join, axis=1))


CONTEXT = {
    "C": _categorical,
    "I": lambda values: tidied(values) if isinstance(values, pd.Series) else values,
    "factor": _categorical,
    "strata": _strata_in_interaction,
    "ns": ns,
    "pspline": pspline,
    "sqrt": np.sqrt,
    "pd": pd,
}
KNOWN = {**TRANSFORMS, **CONTEXT}


@dataclasses.dataclass(eq=False)
class Aliases:
    """Gives each column that a formula mentions an alias, and turns aliases back into names."""

    columns: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._given = {column: alias for alias, column in self.columns.items()}

    def of(self, column: Any) -> str:
        alias = self._given.setdefault(column, f"_hx{len(self._given)}_")
        self.columns[alias] = column
        return alias

    def encode(self, text: str, available: Iterable[Any]) -> str:
        by_name = {str(column): column for column in available}

        def swap(token: re.Match[str]) -> str:
            if (quoted := token[1] or token[2]) is not None:
                return self.of(by_name.get(quoted, quoted))
            if token[3] is None:
                return token[0]
            if token[3] == "as.factor":
                return "factor" + (token[4] or "")
            # R's names have dots, as in ph.ecog, but so do methods, as in age.mean().
            parts = token[3].split(".")
            for name in (".".join(parts[:count]) for count in range(len(parts) - bool(token[4]), 0, -1)):
                if name in by_name:
                    return self.of(by_name[name]) + token[0][len(name) :]
            is_column = not token[4] and parts[0] not in KNOWN and not _is_python_word(token[3])
            return self.of(token[3]) if is_column else token[0]

        return _TOKEN.sub(swap, text)

    def decode(self, text: str) -> str:
        return _ALIAS.sub(lambda alias: str(self.columns.get(alias[0], alias[0])), text)


def _is_python_word(word: str) -> bool:
    return keyword.iskeyword(word) or word in ("bool", "float", "int", "str", "TRUE", "FALSE")


class Expression(NamedTuple):
    code: str
    text: str
    """As the user wrote it."""

    @property
    def aliases(self) -> list[str]:
        return list(dict.fromkeys(_ALIAS.findall(self.code)))

    @property
    def complete_aliases(self) -> set[str]:
        """Those whose missing values would pass through: not the x of x.isna(), or of x.fillna(x.median())."""
        return _unguarded(self.syntax) if "na(" in self.code or "null(" in self.code else set(self.aliases)

    @property
    def is_column(self) -> bool:
        return bool(_ALIAS.fullmatch(self.code))

    @property
    def syntax(self) -> ast.expr:
        return ast.parse(self.code, mode="eval").body


def aliases_in(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(alias for expression in expressions for alias in expression.aliases))


def _unguarded(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    found = set[str]().union(*map(_unguarded, ast.iter_child_nodes(node)))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _FOR_MISSING:
        is_function = ast.unparse(node.func.value) == "pd"
        found -= set[str]().union(*map(_unguarded, node.args if is_function else [node.func.value]))
    return found


def called(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def for_arithmetic(table: Table, keep_whole: Iterable[str]) -> Table:
    """Numbers in a wide NumPy type, since products of narrow integers would wrap around silently."""
    whole = set(keep_whole)

    def widened(alias: str, values: pd.Series) -> pd.Series:
        if values.dtype == np.float64 or kind_of(values) != "number":
            return values
        array = numbers(str(values.name), values, Checker())
        dtype: Any = np.int64 if array.dtype.kind in "iu" and alias in whole else np.float64
        is_flag = values.dtype.kind == "b" or pd.api.types.infer_dtype(values) == "boolean"
        if is_flag and values.hasnans:
            return values.astype("boolean")
        return pd.Series(array.astype(bool if is_flag else dtype, copy=False), name=values.name, copy=False)

    return {alias: widened(alias, values) for alias, values in table.items()}


def evaluate(expression: Expression, table: Table, state: dict[str, Any] | None = None) -> Any:
    """Calls such as `ns` use what `state` remembers, and add to it what they learn."""
    if expression.is_column:
        return table[expression.code]
    try:
        with np.errstate(all="ignore"):
            return evaluated(expression.code, KNOWN | table, {} if state is None else state)
    except (TypeError, ValueError, NameError, AttributeError) as error:
        for source in (table[alias] for alias in expression.aliases):  # a column's type may explain it better
            check_has_unit(f"Column {source.name!r}", source)
            if kind_of(source) == "text":
                check_is_labels(source.name, source)
        raise ValueError(f"The formula's {expression.text} cannot be evaluated: {error}.") from error


def from_formula(expressions: list[Expression], table: Table, n_rows: int, role: str) -> list[Column]:
    computed = aliases_in(expression for expression in expressions if not expression.is_column)
    table = table | for_arithmetic({alias: table[alias] for alias in computed}, keep_whole=computed)
    parts = (evaluate(expression, table) for expression in expressions)
    return [as_column(role, np.full(n_rows, part) if np.ndim(part) == 0 else part, n_rows) for part in parts]


def with_tidy_labels(code: str) -> str:
    """With the labels in it spelled as those in the columns are. Text that is joined or searched keeps its spaces."""
    tree = ast.parse(code, mode="eval")
    for parent in ast.walk(tree):
        is_search = isinstance(parent, ast.Call) and ast.unparse(parent.func).split(".")[-2:-1] == ["str"]
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                keeps_spaces = is_search or isinstance(parent, ast.BinOp)
                node.value = unicodedata.normalize("NFC", node.value) if keeps_spaces else tidy_label(node.value)
    return ast.unparse(tree)


class Rewriter(ast.NodeTransformer):
    """Rewrites an expression in the light of the values that its parts have in a table."""

    def __init__(self, expression: Expression, table: Table):
        self._expression, self._table = expression, {alias: table[alias] for alias in expression.aliases}

    @property
    def n_rows(self) -> int:
        return len(next(iter(self._table.values())))

    def value(self, node: ast.expr) -> Any:
        return evaluate(self._expression._replace(code=ast.unparse(node)), self._table)

    def error(self, problem: str) -> ValueError:
        return ValueError(f"In the formula's {self._expression.text}, {problem}")
