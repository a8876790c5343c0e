"""Make true, false and comparisons in a formula mean what they do in R."""

import ast

import numpy as np
import pandas as pd

from hazax.data.formula.expressions import Rewriter
from hazax.data.frames import as_series

_ORDERINGS = {ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal}


def _times(node: ast.expr, one: float) -> ast.expr:
    return ast.BinOp(node, ast.Mult(), ast.Constant(one))


def _among_levels(node: ast.Compare, sides: list[object]) -> ast.expr:
    """`grade >= 'mid'` as a list of levels, since new rows may hold an ordered categorical as plain text."""
    compare = _ORDERINGS.get(type(node.ops[0]))
    for operand, values, other in zip((node.left, node.comparators[0]), sides, sides[::-1], strict=False):
        is_ranked = isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype)
        if compare and isinstance(other, str) and is_ranked and values.cat.ordered and other in values.cat.categories:  # type: ignore[attr-defined]
            levels = values.cat.categories  # type: ignore[attr-defined]
            ranks = [np.arange(len(levels)), levels.get_loc(other)]
            chosen = levels[compare(*ranks) if operand is node.left else compare(*ranks[::-1])]
            return ast.parse(f"({ast.unparse(operand)}).isin({chosen.tolist()!r})", mode="eval").body
    return node


class AsInR(Rewriter):
    def _is_binary(self, node: ast.expr) -> bool:
        """A column of 0 and 1 counts, since new rows may hold it as true and false."""
        values = self.value(node)
        if not isinstance(values, pd.Series | np.ndarray) or values.dtype.kind not in "biuf":
            return isinstance(values, bool)
        return values.dtype.kind == "b" or bool(np.all((values == 0) | (values == 1)))

    def _as_number(self, node: ast.expr) -> ast.expr:
        """For NumPy true + true is true, and for pandas −true is false."""
        return _times(node, 1) if self._is_binary(node) else node

    def _as_truth(self, node: ast.expr) -> ast.expr:
        """On integers, &, | and ~ work bit by bit, so that 2 & true is false."""
        if not self._is_binary(node):
            raise self.error("&, | or ~ is applied to more than 0 and 1. Compare first, as in (status == 2).")
        return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.right = self._as_number(node.right)
        elif isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise self.error("^ is not a power. Write powers with **.")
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
        sides = [self.value(side) for side in (node.left, *node.comparators)]
        if any(np.any(pd.isna(side)) for side in sides):
            raise self.error("a missing value is compared, which would count as false. Drop or fill such rows.")
        return _among_levels(node, sides) if len(sides) == 2 else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "fillna" and node.args:
            parts = (as_series(self.value(part)) for part in (node.func.value, node.args[0]))
            if list(map(pd.api.types.is_bool_dtype, parts)) == [True, False]:  # pandas refuses a number among flags
                node.func.value = _times(node.func.value, 1.0)
        return node

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        return node  # its parts have no value by themselves

    visit_ListComp = visit_GeneratorExp = visit_DictComp = visit_SetComp = visit_Lambda
