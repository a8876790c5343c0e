"""Which formulas may run from a file that the caller does not vouch for."""

import ast

from hazax.data.expressions import Expression
from hazax.data.formula import SurvivalFormula
from hazax.errors import ModelFileError

_STATEFUL = {"ns", "bs", "cr", "cs", "cc", "poly", "center", "scale", "standardize"}
_NUMPY = "abs absolute arcsinh arctan cbrt ceil clip cos exp expm1 floor inf isin log log10 log1p log2 logical_and "
_NUMPY += "logical_not logical_or maximum minimum nan pi power round sign sin sqrt square tanh timedelta64 where"
_CONTRASTS = "treatment SAS sum helmert diff poly"
_NAMES = {
    *_STATEFUL,
    *("C", "factor", "strata", "I", "log", "log2", "log10", "exp", "exp2", "exp10", "sqrt"),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly", "bool", "float", "int", "str", "pd.cut", "pd.Timedelta"),
    *(f"np.{name}" for name in _NUMPY.split()),
    *(f"contr.{name}" for name in _CONTRASTS.split()),
}
# Of columns. None of them takes a function, or the name of one.
_METHODS = {"abs", "astype", "between", "clip", "days", "dt", "fillna", "isin", "isna", "notna", "round"}
_SYNTAX = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Constant, ast.List, ast.Tuple)
_OPERATORS = (ast.operator, ast.boolop, ast.unaryop, ast.cmpop, ast.Load)


def _is_known(node: ast.AST, columns: list[str]) -> bool:
    if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in (*_NAMES, *columns):
        return True
    # formulaic pastes the text of such a call between double quotes, and runs that.
    if isinstance(node, ast.Call) and ast.unparse(node.func) in _STATEFUL and set(ast.unparse(node)) & set('"\\'):
        return False
    is_plain = node.attr in _METHODS if isinstance(node, ast.Attribute) else isinstance(node, _SYNTAX + _OPERATORS)
    return is_plain and all(_is_known(child, columns) for child in ast.iter_child_nodes(node))


def _is_safe(expression: Expression) -> bool:
    # formulaic rewrites what stands between backticks, so it would not run the text that was checked.
    return "`" not in expression.code and _is_known(expression.syntax, expression.aliases)


def check_known_transforms(formula: SurvivalFormula) -> None:
    for expression in formula.expressions:
        if not _is_safe(expression):
            raise ModelFileError(
                f"The model's formula has {formula.aliases.decode(expression.code)!r}, which is not among the known "
                "transforms. A formula is Python code: if you trust whoever made the file, pass trusted=True."
            )
