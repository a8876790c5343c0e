"""Which formulas may run from a file that the caller does not vouch for."""

import ast

from hazax.data.formula.expressions import STATEFUL, Expression
from hazax.data.formula.parsing import SurvivalFormula

_NUMPY = "abs absolute arcsinh arctan cbrt ceil clip cos exp expm1 floor inf isin log log10 log1p log2 logical_and "
_NUMPY += "logical_not logical_or maximum minimum nan pi power round sign sin sqrt square tanh timedelta64 where"
_CONTRASTS = "treatment SAS sum helmert diff poly"
_NAMES = {
    *STATEFUL,
    *("C", "factor", "strata", "I", "log", "log2", "log10", "exp", "exp2", "exp10", "sqrt"),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly", "abs", "round", "bool", "float", "int", "str"),
    *("pd.cut", "pd.Timedelta", "pd.Timestamp", "np.float64", "np.int64", "np.datetime64"),
    *(f"np.{name}" for name in _NUMPY.split()),
    *(f"contr.{name}" for name in _CONTRASTS.split()),
}
# Of columns. None of them looks a function up by its name.
_METHODS = {
    *("abs", "astype", "between", "clip", "fillna", "isin", "isna", "map", "notna", "round"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
    *("dt", "year", "quarter", "month", "day", "dayofweek", "days", "total_seconds"),
    *("str", "lower", "upper", "strip", "startswith", "endswith", "contains"),
}
_SYNTAX = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword, ast.Constant)
_PARTS = (ast.List, ast.Tuple, ast.Dict, ast.operator, ast.boolop, ast.unaryop, ast.cmpop, ast.Load)


def _is_known(node: ast.AST, columns: list[str]) -> bool:
    if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in (*_NAMES, *columns):
        return True
    if isinstance(node, ast.Call):
        # What is called must be plain to see, as formulaic pastes a call of a transform that learns between double
        # quotes, and runs that.
        is_pasted = ast.unparse(node.func) in STATEFUL and set(ast.unparse(node)) & set('"\\')
        if is_pasted or not isinstance(node.func, ast.Name | ast.Attribute):
            return False
    is_plain = node.attr in _METHODS if isinstance(node, ast.Attribute) else isinstance(node, _SYNTAX + _PARTS)
    return is_plain and all(_is_known(child, columns) for child in ast.iter_child_nodes(node))


def _is_safe(expression: Expression) -> bool:
    # formulaic rewrites what stands between backticks, so it would not run the text that was checked.
    return "`" not in expression.code and _is_known(expression.syntax, expression.aliases)


def unknown_code(formula: SurvivalFormula) -> str | None:
    """The first of the formula's expressions that is more than arithmetic and known transforms."""
    parts = [*formula.expressions, *(function.expression for function in formula.time_functions.values())]
    return next((formula.aliases.decode(part.code) for part in parts if not _is_safe(part)), None)
