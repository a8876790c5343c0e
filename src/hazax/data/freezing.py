"""Settle an expression against the data of the fit, so that it means the same for any row, and what it seems to."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from hazax.data.expressions import KNOWN, Expression, Table, called, evaluate
from hazax.data.frames import as_series

_PROBE_ROWS = 7


def _is_ufunc(node: ast.Call) -> bool:
    module, _, name = ast.unparse(node.func).partition(".")
    return module == "np" and isinstance(getattr(np, name, None), np.ufunc)


def _times(node: ast.expr, one: float) -> ast.expr:
    return ast.BinOp(node, ast.Mult(), ast.Constant(one))


class _Freezer(ast.NodeTransformer):
    def __init__(self, expression: Expression, table: Table):
        self._expression, self._table = expression, {alias: table[alias] for alias in expression.aliases}

    def _value(self, node: ast.expr, table: Table | None = None) -> Any:
        return evaluate(self._expression._replace(code=ast.unparse(node)), table or self._table)

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"In the formula's {self._expression.text}, {problem}")

    def _is_binary(self, node: ast.expr) -> bool:
        """A column of 0 and 1 counts, since new rows may hold it as true and false."""
        values = self._value(node)
        if not isinstance(values, pd.Series | np.ndarray) or values.dtype.kind not in "biuf":
            return isinstance(values, bool)
        return values.dtype.kind == "b" or bool(np.all((values == 0) | (values == 1)))

    def _as_number(self, node: ast.expr) -> ast.expr:
        """For NumPy true + true is true, and for pandas −true is false."""
        return _times(node, 1) if self._is_binary(node) else node

    def _as_truth(self, node: ast.expr) -> ast.expr:
        """On integers, &, | and ~ work bit by bit, so that 2 & true is false."""
        if not self._is_binary(node):
            raise self._error("&, | or ~ is applied to more than 0 and 1. Compare first, as in (status == 2).")
        return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.right = self._as_number(node.right)
        elif isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise self._error("^ is not a power. Write powers with **.")
        elif isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor) and not isinstance(node.right, ast.Constant):
            node.left, node.right = self._as_truth(node.left), self._as_truth(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub | ast.Invert):
            node.operand = (self._as_number if isinstance(node.op, ast.USub) else self._as_truth)(node.operand)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if any(np.any(pd.isna(self._value(side))) for side in (node.left, *node.comparators)):
            raise self._error("a missing value is compared, which would count as false. Drop or fill such rows.")
        return node

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        return node  # its parts have no value by themselves

    visit_ListComp = visit_GeneratorExp = visit_DictComp = visit_SetComp = visit_Lambda

    def _depends_on_other_rows(self, node: ast.Call, whole: Any) -> bool:
        gaps = (np.flatnonzero(values.isna())[-_PROBE_ROWS:] for values in self._table.values())
        rows = np.concatenate([*gaps, np.arange(min(len(whole), _PROBE_ROWS))])
        probe = {alias: values.iloc[rows].reset_index(drop=True) for alias, values in self._table.items()}
        expected = as_series(whole).iloc[rows].reset_index(drop=True)
        return not expected.astype(object).equals(as_series(self._value(node, probe)).astype(object))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_transform = called(node) in KNOWN and called(node) != "lag"
        if not Expression(ast.unparse(node), "").aliases or is_transform or _is_ufunc(node):
            return node
        if isinstance(node.func, ast.Attribute) and node.func.attr == "fillna" and node.args:
            is_flag = [
                pd.api.types.is_bool_dtype(as_series(self._value(part))) for part in (node.func.value, node.args[0])
            ]
            if is_flag == [True, False]:  # pandas refuses a number in a column of true and false
                node.func.value = _times(node.func.value, 1.0)
        whole = self._value(node)
        if hasattr(whole, "aggregate") and not hasattr(whole, "shape"):  # groups or windows, judged by what they give
            return node
        if np.shape(whole)[:1] != (len(next(iter(self._table.values()))),):
            if np.any(pd.isna(whole)):
                raise self._error("a summary is missing. Use a method that skips missing values, such as x.median().")
            return ast.parse(repr(np.asarray(whole).tolist()), mode="eval").body
        if self._depends_on_other_rows(node, whole):
            raise self._error(
                "a row's value depends on other rows, so new rows could not be treated alike. Add it to the data as a "
                "column first."
            )
        return node


def frozen(expression: Expression, table: Table) -> Expression:
    """With summaries such as age.mean() replaced by their values, and with true and false treated as R treats them."""
    if expression.is_column:
        return expression
    return expression._replace(code=ast.unparse(_Freezer(expression, table).visit(expression.syntax)))
