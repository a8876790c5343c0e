"""Read the rows that a fitted model is asked to predict for."""

from typing import Any, NamedTuple

import numpy as np

from hazax._core.checks import Checker, check_same_order
from hazax._core.roles import AnyArray
from hazax.data.arguments import as_numbers, parts_of
from hazax.data.assembly import checked_columns, dense_columns
from hazax.data.coding import apply_coding, as_table_or_matrix, plain_matrix
from hazax.data.cohort import Recipe
from hazax.data.columns import Column, check_complete, known_codes
from hazax.data.formula.expressions import Expression, Table, from_formula
from hazax.data.formula.parsing import SurvivalFormula
from hazax.data.frames import as_frame, has_columns, is_frame
from hazax.interop.devices import move_to


class Subjects(NamedTuple):
    """Rows to predict for."""

    columns: AnyArray
    offset: AnyArray | None
    strata: AnyArray | None


def _complete_table(formula: SurvivalFormula, frame: Any, expressions: list[Expression]) -> Table:
    table = formula.table(frame, expressions)
    for values in formula.needed_whole(table).values():
        check_complete(f"Column {values.name!r}", values, Checker())
    return table


def _prediction_parts(role: str, value: Any, recipe: Recipe, frame: Any, n_rows: int, required: bool) -> list[Column]:
    """Strata or offsets: as passed, or else from the frame wherever the fit took them from one."""
    if role == "strata" and recipe.strata is None and value is not None:
        raise ValueError("The model was fitted without strata, so leave `strata` out.")
    if value is None and has_columns(frame, recipe.column_names.get(role)):
        value = recipe.column_names[role]
    elif np.isscalar(value) and not (isinstance(value, str) and has_columns(frame, value)):
        value = [value] * n_rows
    given = [] if value is None else parts_of(role, value, frame, n_rows)
    if role == "strata" and not given and (recipe.strata is None or len(recipe.strata) == 1):
        return []
    formula, required = recipe.coding.formula, required or role == "strata"
    if not given and role in recipe.arguments and required:
        raise ValueError(f"The model was fitted with {role}, so each row needs its own. Pass `{role}=`.")
    if formula is None or (given and role not in recipe.arguments):
        return given
    expressions = formula.arguments.get(role, [])
    for name in (name for name in formula.columns(expressions) if not has_columns(frame, [name])):
        if required:
            raise ValueError(f"The data has no column {name!r}, which the model's {role}() needs. Add it to each row.")
        return given
    return from_formula(expressions, _complete_table(formula, frame, expressions), n_rows, role) + given


def read_subjects(
    X: Any, recipe: Recipe, device: str, used: np.ndarray | None, required: bool = True, **per_row: Any
) -> Subjects:
    """Read rows to predict for. Of `strata` and `offset`, only those named in the call are looked for.

    Unless it is `required`, an offset that cannot be found is left out.
    """
    coding, checker = recipe.coding, Checker()
    X = as_table_or_matrix(X) if coding.formula is None else as_frame("X", X)
    check_same_order({"X": X, **per_row})
    n_rows, frame = X.shape[0], X if is_frame(X) else None
    if coding.formula is None:
        matrix = plain_matrix(X, coding, checker)
    else:
        matrix = apply_coding(coding, _complete_table(coding.formula, X, coding.formula.factors), n_rows, checker)
    parts = {role: _prediction_parts(role, value, recipe, frame, n_rows, required) for role, value in per_row.items()}
    offset = strata = None
    if parts.get("offset"):
        offset = as_numbers("offset", parts["offset"], checker)
        checker.finite("offset", offset)
    if "strata" in parts and recipe.strata is not None:
        strata = np.zeros(n_rows, np.int32)
        strata = known_codes("strata", parts["strata"], recipe.strata, checker) if parts["strata"] else strata
    columns = dense_columns(checked_columns(matrix, n_rows, n_rows, coding, checker, device), used, device)
    return Subjects(columns, *move_to(device, (offset, strata)))
