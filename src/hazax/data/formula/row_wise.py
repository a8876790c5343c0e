"""Which calls in a formula are known to give each row a value from that row alone.

No trial on the rows of a fit can show that: a running maximum of a sorted column passes every one.
"""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from hazax.data.columns import kind_of
from hazax.data.formula.expressions import STATEFUL
from hazax.data.frames import as_series


def _spelled(prefix: str, names: str) -> set[str]:
    return {prefix + name for name in names.split()}


TRANSFORMS = {*STATEFUL, *_spelled("", "C factor strata I hashed log log2 log10 exp exp2 exp10 sqrt")}
"""These give rows whatever they are given, so there is no need to evaluate them."""

# Any operand of these may be a column.
_OF_COLUMNS = {
    "strata",
    "pow",
    *_spelled("np.", "clip isclose select where"),
    *_spelled(".", "between clip combine_first fillna mask where eq ne lt le gt ge str.cat"),
    *_spelled(
        ".", "add sub subtract mul multiply div divide truediv floordiv mod pow radd rsub rmul rdiv rtruediv rpow"
    ),
}
# Only the first operand of these may be one. A later one would be a table that all the rows make up.
_OF_ONE_COLUMN = {
    *TRANSFORMS,
    *_spelled("", "abs round"),
    *_spelled("np.", "around array asarray digitize float32 float64 int64 interp isin nan_to_num round sinc"),
    *_spelled("pd.", "Categorical cut isna isnull notna notnull to_datetime to_numeric to_timedelta"),
    *_spelled(".", "abs apply astype isin isna isnull map notna notnull replace round to_numpy values"),
    *_spelled(".cat.", "add_categories as_ordered as_unordered rename_categories reorder_categories set_categories"),
}
_ACCESSORS = ("cat", "dt", "str")
_OF_ALL_THE_TEXT = (".str.extractall", ".str.get_dummies")
_FROM_NEIGHBOURS = {"method", "limit", "by_row"}


def spelling(node: ast.expr) -> tuple[str, ast.Attribute | None]:
    """Such as "np.where", ".isin" or ".str.lower"; and for the last two, the attribute that holds the column."""
    if not isinstance(node, ast.Attribute) or ast.unparse(node.value) in ("np", "pd"):
        return ast.unparse(node), None
    if isinstance(node.value, ast.Attribute) and node.value.attr in _ACCESSORS:
        return f".{node.value.attr}.{node.attr}", node.value
    return f".{node.attr}", node


def is_ufunc(name: str) -> bool:
    function = getattr(np, name.removeprefix("np."), None) if name.startswith("np.") else None
    return isinstance(function, np.ufunc) and function.signature is None


def takes_columns(name: str) -> bool:
    """Whether it is row-wise in all its operands."""
    return name in _OF_COLUMNS or is_ufunc(name)


def takes_a_column(name: str) -> bool:
    """Whether it is row-wise in its first operand, at least."""
    is_accessed = name.startswith((".dt.", ".str.")) and name not in _OF_ALL_THE_TEXT
    return name in _OF_ONE_COLUMN or is_accessed or takes_columns(name)


def guesses_format(call: ast.Call, value_of: Callable[[ast.expr], Any]) -> bool:
    """Whether `pd.to_datetime` is given text that does not begin with the year, and no format."""
    if not call.args or any(keyword.arg == "format" for keyword in call.keywords):
        return False
    values = as_series(value_of(call.args[0]))
    return kind_of(values) in ("text", "category") and not values.dropna().astype(str).str.match(r"\d{4}").all()


def options_reach_other_rows(name: str, call: ast.Call, value_of: Callable[[ast.expr], Any]) -> bool:
    """Whether constant arguments turn a row-wise function into one of the whole column."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if name == "pd.cut":  # a number of bins divides the column's range
        bins = call.args[1] if len(call.args) > 1 else keywords.get("bins")
        return bins is None or not np.ndim(value_of(bins))
    if name == ".replace":  # with no new value, it takes the row before
        has_table = bool(call.args) and isinstance(call.args[0], ast.Dict)
        return "method" in keywords or not (has_table or len(call.args) > 1 or "value" in keywords)
    if name == ".cat.rename_categories":  # a list goes by the order of the levels that there are
        return not (call.args and isinstance(call.args[0], ast.Dict))
    if name == ".apply":  # text names any method, and so does a list
        return not (call.args and isinstance(call.args[0], ast.Lambda | ast.Attribute | ast.Name) and not keywords)
    return bool(_FROM_NEIGHBOURS & set(keywords))
