"""Read the data that a model is fitted to, or judged on."""

import dataclasses
from typing import Any

import numpy as np

from hazax._core.arrays import is_sparse
from hazax._core.checks import Checker
from hazax.data.arguments import Arguments, Parts, as_numbers, parts_of
from hazax.data.blanks import GivenRows
from hazax.data.coding import Coding, Matrix, apply_coding, as_table_or_matrix, learn_coding, plain_coding, plain_matrix
from hazax.data.cohort import Cohort, Levels, PerRow, Recipe, count_events
from hazax.data.columns import (
    check_spelling,
    label_codes,
    numbers,
    rows_of,
)
from hazax.data.formula.expressions import Table, from_formula
from hazax.data.formula.parsing import SurvivalFormula, parse
from hazax.data.frames import as_frame, has_columns, is_frame
from hazax.interop.exchange import library_of
from hazax.risk.sizes import row_capacity


def _rows_that_count(rows: GivenRows, are_visits: bool) -> tuple[np.ndarray | None, np.ndarray]:
    """The rows to keep (`None` for all), and those dropped for a missing value."""
    if {"from_state", "to_state"} <= set(rows.parts):
        rows.fill_censored_targets()
    if are_visits and "subject_id" in rows.parts:
        rows.fill_last_visits()
    missing, parts, n_rows = rows.missing(has_events=not are_visits), rows.parts, rows.n_rows
    kept = np.flatnonzero(~missing) if missing.any() else None
    if "sample_weight" in parts:
        checker = Checker({"weights": "sample_weight"}, kept)
        weights = numbers("weights", rows_of(parts["sample_weight"][0], kept), checker)
        checker.weights(weights)
        if not weights.any() and n_rows:
            raise ValueError("sample_weight is 0 in all rows, which leaves no events. Give some rows a weight.")
        if not weights.all():
            kept = (np.arange(n_rows) if kept is None else kept)[np.asarray(weights > 0)]
    return kept, np.flatnonzero(missing)


def _sources(arguments: Arguments, recipe: Recipe | None) -> tuple[Any, SurvivalFormula | None, Any]:
    """X, the formula and the frame, of which either X or the other two are needed."""
    X, data, formula = arguments.X, arguments.data, None if recipe is None else recipe.coding.formula
    if formula is not None and data is None and X is not None:
        X, data = None, as_frame("X", X)
    if formula is None and (arguments.formula is None or recipe is not None):
        if X is None and recipe is not None and data is not None:
            X = data
        if arguments.grouped and "time" in arguments.per_row:
            time = parts_of("time", arguments.per_row["time"], data, None if data is None else len(data))
            X = np.empty((len(time[0]), 0))
        if X is None and arguments.grouped:
            raise ValueError("time is missing. Pass time and event, or a formula and data.")
        if X is None:
            raise ValueError("X is missing. Pass X, time and event, or a formula and data.")
        if data is None and recipe is not None and is_frame(X):
            data = X  # it may have the columns that the fit's other arguments named
        return as_table_or_matrix(X, bool(arguments.shards)), None, data
    if data is None or X is not None:
        raise ValueError("A formula takes its columns from `data`. Pass data=frame, and leave X out.")
    formula = formula or parse(arguments.formula, list(data.columns), arguments.roles_of_columns)
    if recipe is None and not arguments.takes_flexible_terms:
        formula.check_is_plain()
    return None, formula.as_groups() if arguments.grouped else formula, data


def _roles_in(formula: SurvivalFormula | None, data: Any, given: set[str], recipe: Recipe | None) -> list[str]:
    """The arguments to take from the formula. After the fit, one that is passed instead replaces the formula's."""
    if formula is None:
        return []
    if recipe is None:
        for role in given & set(formula.arguments) - {"strata", "offset"}:
            raise ValueError(f"Both the formula and an argument give {role} (or its other name). Pass it only once.")
        return list(formula.arguments)
    left_out = given - recipe.arguments
    if not has_columns(data, formula.columns(formula.arguments.get("cluster", []))):
        left_out.add("cluster")  # few methods need it, and those ask for it
    return [role for role in formula.arguments if role not in left_out]


def _with_event_times(formula: SurvivalFormula, parts: Parts, checker: Checker) -> SurvivalFormula:
    """With its functions of time settled."""
    if not formula.time_functions:
        return formula
    time, event = (as_numbers(role, parts[role], checker) for role in ("time", "event"))
    checker.times(time, None)
    count_events(event := checker.events(event))
    settled = {position: function.settled(time[event]) for position, function in formula.time_functions.items()}
    return dataclasses.replace(formula, time_functions=settled)


def _through_formula(
    formula: SurvivalFormula, table: Table, roles: list[str], recipe: Recipe | None, n_rows: int, checker: Checker
) -> tuple[Matrix, Coding, Parts]:
    """The covariates, their coding, which is learnt unless a `recipe` has it, and the formula's part of `roles`."""
    formula = formula.frozen(table) if recipe is None else formula
    parts = {role: from_formula(formula.arguments[role], table, n_rows, role) for role in roles}
    checker.names |= {role: f"{role} ({', '.join(part.text for part in formula.arguments[role])})" for role in roles}
    if recipe is None:
        return *learn_coding(_with_event_times(formula, parts, checker), table, n_rows, checker), parts
    return apply_coding(recipe.coding, table, n_rows, checker), recipe.coding, parts


def _as_values(parts: Parts, labels: tuple[str, ...], checker: Checker) -> tuple[PerRow, Levels]:
    """Each argument as numbers, and for the `labels` among them, what their codes stand for."""
    values, levels = {}, {}
    for role, group in parts.items():
        if role in labels:
            for part in group:
                check_spelling(str(getattr(part, "name", None) or role), part)
            values[role], levels[role] = label_codes(role, group, checker)
        else:
            values[role] = as_numbers(role, group, checker)
    return PerRow(**values), Levels(**levels)


def read_cohort(arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
    """Read data to fit, or, given a fitted model's `recipe`, data to judge that model on."""
    X, formula, data = _sources(arguments, recipe)
    n_given = (data if X is None else X).shape[0]
    remembered = {} if recipe is None else recipe.column_names
    remembered = {role: names for role, names in remembered.items() if has_columns(data, names)}
    given = remembered | arguments.per_row
    parts = {role: parts_of(role, value, data, n_given) for role, value in given.items()}

    in_formula = _roles_in(formula, data, set(given), recipe)
    for role in {"time", "event"} - {*given, *in_formula}:
        raise ValueError(f"{role} is missing. Pass X, time and event, or a formula and data.")
    table = {}
    if formula is not None:
        specials = [part for role in in_formula for part in formula.arguments[role]]
        table = formula.table(data, formula.factors + specials)

    rows = GivenRows(n_given, parts, formula, table)
    kept, dropped = _rows_that_count(rows, are_visits="event" in arguments.labels)
    n_rows = n_given if kept is None else len(kept)
    if not n_rows:
        raise ValueError("The data has no rows, and so no events. Look for a filter or a join that removed them all.")
    parts = {role: rows_of(group, kept) for role, group in rows.parts.items()}
    names = {role: f"{role} (column {value!r})" for role, value in given.items() if isinstance(value, str)}
    checker = Checker(names | {"weights": names.get("sample_weight", "sample_weight")}, kept)

    if formula is None:
        coding = plain_coding(X) if recipe is None else recipe.coding
        matrix = rows_of(plain_matrix(X, coding, Checker()), kept)
    else:
        table = {name: rows_of(values, kept) for name, values in rows.table.items()}
        matrix, coding, own = _through_formula(formula, table, in_formula, recipe, n_rows, checker)
        parts |= {role: group + parts.get(role, []) for role, group in own.items()}

    values, levels = _as_values(parts, arguments.labels, checker)
    recipe = Recipe(coding, levels.strata, frozenset(given), arguments.column_names)
    size, shards = row_capacity(n_rows), None if is_sparse(X) else arguments.shards
    if shards:  # with a row of padding, which those that were left out stand in for
        size = -(-row_capacity(n_rows + 1) // shards.count) * shards.count
    source = data if X is None else arguments.X if library_of(arguments.X) in ("torch", "cupy") else X
    return Cohort(source, matrix, values, levels, recipe, checker, n_given, dropped, size, shards)
