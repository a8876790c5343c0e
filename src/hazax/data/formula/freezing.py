"""Settle an expression against the data of the fit, so that a row gets the same value among any other rows.

Each part that reads a column is known to be row-wise, or is a summary, which is replaced by its value, or is refused.
"""

import ast
from typing import Any

import numpy as np
import pandas as pd

from hazax.data.formula import row_wise
from hazax.data.formula.expressions import STATEFUL, Expression, Rewriter, Table, with_tidy_labels
from hazax.data.formula.logic import AsInR

_COMPOSITES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Dict, ast.Starred, ast.Name, ast.Lambda)


def _columns_in(node: ast.AST) -> set[str]:
    """A lambda's own arguments are not columns, though they may be named like some."""
    if isinstance(node, ast.Name):
        return set(Expression(node.id, "").aliases)
    found = set[str]().union(*map(_columns_in, ast.iter_child_nodes(node)))
    return found - {argument.arg for argument in node.args.args} if isinstance(node, ast.Lambda) else found


def _literal(value: Any) -> str | None:
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return f"pd.{type(value).__name__}({value.isoformat()!r})"
    if isinstance(value, list):
        items = list(map(_literal, value))
        return None if None in items else f"[{', '.join(map(str, items))}]"
    if isinstance(value, float) and np.isinf(value):
        return "np.inf" if value > 0 else "-np.inf"
    return repr(value) if isinstance(value, int | float | str) else None


class _Freezer(Rewriter):
    def __init__(self, expression: Expression, table: Table, keeps_state: bool):
        super().__init__(expression, table)
        self._keeps_state = keeps_state

    def _refusal(self) -> ValueError:
        return self.error(
            "a row's value depends on other rows, or is not known not to, so new rows could not be treated alike. Add "
            "it to the data as a column first. For bins, give the edges, as in "
            "pd.cut(x, x.quantile([0, 0.5, 1]), include_lowest=True)."
        )

    def _summary(self, node: ast.expr) -> ast.expr | None:
        """The value of `node` as code, unless it has one for each row."""
        value = self.value(node)
        if hasattr(value, "aggregate") and not hasattr(value, "shape"):  # groups, or windows
            raise self._refusal()
        if np.shape(value)[:1] == (self.n_rows,):
            return None
        if np.any(pd.isna(value)):
            raise self.error("a summary is missing. Use a method that skips missing values, such as x.median().")
        return self._as_code(np.asarray(value).tolist())

    def _as_code(self, value: Any) -> ast.expr:
        if (code := _literal(value)) is None:
            raise self._refusal()
        return ast.parse(code, mode="eval").body

    def _lookup(self, node: ast.expr) -> ast.expr:
        """A table of summaries, such as counts by label, as a dictionary."""
        table = self.value(node)
        if not isinstance(table, pd.Series) or len(table) == self.n_rows:
            raise self._refusal()
        keys, values = ([self._as_code(item) for item in part.tolist()] for part in (table.index, table))
        return ast.Dict(list(keys), values)

    def _applied(self, node: ast.Call | ast.Attribute) -> ast.expr:
        """A function, a method or an attribute, whose operands are settled in turn."""
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        name, holder = row_wise.spelling(call.func)
        if name in STATEFUL and not self._keeps_state:
            raise self.error(f"{name}() would be taken afresh for new rows. Write it out, as in x - x.mean().")
        if name not in row_wise.TRANSFORMS and not row_wise.is_ufunc(name) and (summary := self._summary(node)):
            return summary
        if not row_wise.takes_a_column(name):
            raise self._refusal()
        if holder is not None:
            holder.value = self.visit(holder.value)
        if name in (".map", ".replace") and call.args and _columns_in(call.args[0]):
            call.args[0] = self._lookup(call.args[0])
        call.args, call.keywords = list(map(self.visit, call.args)), list(map(self.visit, call.keywords))
        later = [*call.args, *call.keywords][holder is None :]
        has_table = any(map(_columns_in, later)) and not row_wise.takes_columns(name)
        if name == "pd.to_datetime" and row_wise.guesses_format(call, self.value):
            raise self.error("the order of day and month would be guessed from the first row. Give it with format=.")
        if has_table or row_wise.options_reach_other_rows(name, call, self.value):
            raise self._refusal()
        return node

    def visit(self, node: ast.AST) -> Any:
        if not _columns_in(node):
            return node
        is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)
        if not isinstance(node, ast.expr) or (isinstance(node, _COMPOSITES) and not is_product):
            return node if isinstance(node, ast.Lambda) else self.generic_visit(node)
        if isinstance(node, ast.Call | ast.Attribute):
            return self._applied(node)
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Attribute) and node.value.attr == "str":
            node.value.value = self.visit(node.value.value)
            return node
        if summary := self._summary(node):
            return summary
        raise self._refusal()


def frozen(expression: Expression, table: Table, keeps_state: bool) -> Expression:
    """With summaries such as age.mean() replaced by their values, and with true and false treated as R treats them.

    Only a covariate `keeps_state`, such as the knots of a spline, for new rows.
    """
    if expression.is_column:
        return expression
    tree = AsInR(expression, table).visit(ast.parse(with_tidy_labels(expression.code), mode="eval").body)
    return expression._replace(code=ast.unparse(_Freezer(expression, table, keeps_state).visit(tree)))
