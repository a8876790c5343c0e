"""Read the data that a model is fitted to, or judged on."""

import dataclasses
import functools
import operator
from typing import Any

import numpy as np
import pandas as pd

from hazax.arrays import AnyArray, is_sparse, is_spread, namespace, padded, padded_columns, placed
from hazax.background import in_background
from hazax.checks import Checker, check_matrix
from hazax.cox import candidates
from hazax.cox.design import Rows, centred
from hazax.data.arguments import OUTCOME, Arguments, parts_of
from hazax.data.columns import (
    Column,
    as_column,
    check_spelling,
    event_numbers,
    is_missing,
    label_codes,
    numbers,
    select,
)
from hazax.data.design import (
    Coding,
    Matrix,
    apply_coding,
    as_table_or_matrix,
    learn_coding,
    plain_coding,
    plain_matrix,
)
from hazax.data.expressions import Expression, Table, evaluate, for_arithmetic
from hazax.data.formula import SurvivalFormula, aliases_in, parse
from hazax.data.frames import as_frame, has_columns, is_frame
from hazax.interop.devices import move_to
from hazax.risk.index import RiskSets, build
from hazax.risk.sizes import row_capacity
from hazax.sharding import Shards

_SMALL_STRATUM = 10

Parts = dict[str, list[Column]]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a fitted model remembers of its data, to read other data the same way. It holds no rows."""

    coding: Coding
    strata: pd.Index | None
    arguments: frozenset[str]
    """The per-row arguments that the fit had, apart from those in its formula."""
    column_names: dict[str, Any]
    """Those of them that were given as column names."""

    def had(self, role: str) -> bool:
        return role in self.arguments or role in getattr(self.coding.formula, "arguments", ())


@dataclasses.dataclass(frozen=True)
class Cohort:
    """The rows that count, as numbers."""

    source: Any
    """X or the frame, as it was given."""
    X: Matrix
    values: dict[str, AnyArray]
    """The per-row arguments, with labels as codes."""
    levels: dict[str, pd.Index]
    """What those codes stand for."""
    recipe: Recipe
    checker: Checker
    n_given: int
    dropped: np.ndarray
    """The caller's rows that had a missing value. Rows of weight 0 are left out too, but not counted here."""
    size: int
    """The number of rows with padding."""
    shards: Shards | None = None
    """The devices that the rows are split over. If X came split, it still has the rows that were left out."""

    @property
    def n_rows(self) -> int:
        return len(self.values["time"])

    @property
    def given_rows(self) -> np.ndarray:
        """The caller's number for each row."""
        return np.arange(self.n_rows) if self.checker.rows is None else self.checker.rows

    def subset(self, rows: np.ndarray) -> "Cohort":
        values = {role: column[rows] for role, column in self.values.items()}
        checker = Checker(self.checker.names, self.given_rows[rows])
        X, size = select(self.X, rows), row_capacity(len(rows))
        return dataclasses.replace(self, X=X, values=values, checker=checker, size=size)

    def with_values(self, **values: AnyArray) -> "Cohort":
        return dataclasses.replace(self, values=self.values | values)

    @property
    def has_small_strata(self) -> bool:
        """Such as matched sets."""
        return self.recipe.strata is not None and self.n_rows < _SMALL_STRATUM * len(self.recipe.strata)

    def padded(self, role: str, device: str) -> AnyArray | None:
        """One argument, if it was given, with as many rows as `indexed` has."""
        return (
            padded(move_to("cpu" if self.shards else device, self.values[role]), self.size)
            if role in self.values
            else None
        )

    def indexed(self, device: str, used: np.ndarray | None = None) -> Rows:
        """`assembled`, with the `used` columns dense and centred."""
        columns, *rest = self.assembled(device)
        return centred(dense_columns(columns, used, device), *rest)

    def assembled(self, device: str) -> tuple[Any, AnyArray, AnyArray, RiskSets]:
        """The checked columns, offset, weights and index on `device`, padded to a size that data share."""
        device, n_rows, size, checker = "cpu" if self.shards else device, self.n_rows, self.size, self.checker
        values, layout = move_to(device, self.values), None
        if is_spread(self.X):
            layout = placed(np.arange(n_rows, dtype=np.int32) - n_rows, self.given_rows, self.n_given) + n_rows
            Checker().covariates(self.X, layout < n_rows)
            copy = functools.partial(padded_columns, self.X, self.n_given, self.n_given)
        else:
            copy = functools.partial(checked_columns, self.X, n_rows, size, self.recipe.coding, checker, device)
        with in_background(copy, device, n_rows) as columns:
            risk = build(values["time"], values["event"], values.get("start"), values.get("strata"), checker, size)
            xp = namespace(values)
            weights = padded(values.get("sample_weight", xp.ones(n_rows)), size, np.float64)
            offset = padded(values.get("offset", xp.zeros(n_rows)), size, np.float64)
            checker.finite("offset", offset)
            return columns(), offset, weights, dataclasses.replace(risk, shards=self.shards, layout=layout)


def checked_columns(X: Matrix, n_rows: int, size: int, coding: Coding, checker: Checker, device: str) -> AnyArray:
    if is_sparse(X):
        columns = padded_columns(X, n_rows, size)
    else:  # a GPU transposes a matrix faster than the host does
        columns = move_to(device, padded_columns(X if isinstance(X, list) else move_to(device, X), n_rows, size))
    checker.covariates(columns.T, names=None if coding.inputs is None else coding.names)
    return columns


def dense_columns(columns: Any, used: np.ndarray | None, device: str) -> AnyArray:
    """The `used` columns. `None` stands for all, which a sparse matrix is not expanded to."""
    if used is not None:
        return move_to(device, candidates.dense(columns, used))
    check_matrix(columns)
    return columns


def from_formula(expressions: list[Expression], table: Table, n_rows: int, role: str) -> list[Column]:
    computed = aliases_in(expression for expression in expressions if not expression.is_column)
    table = table | for_arithmetic({alias: table[alias] for alias in computed}, keep_whole=computed)
    parts = (evaluate(expression, table) for expression in expressions)
    return [as_column(role, np.full(n_rows, part) if np.ndim(part) == 0 else part, n_rows) for part in parts]


def as_numbers(role: str, parts: list[Column], checker: Checker) -> AnyArray:
    if role == "event":
        return event_numbers(parts[0], checker)
    values = [numbers(role, part, checker) for part in parts]
    # Times keep a type that says how exact they are.
    is_kept = role in OUTCOME and (values[0].dtype.kind in "iu" or values[0].dtype == np.float32)
    return functools.reduce(operator.add, (part if is_kept else part.astype(np.float64, copy=False) for part in values))


def _rows_that_count(parts: Parts, table: Table | None, n_rows: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The rows to keep (`None` for all), and those dropped for a missing value, which takes a formula."""
    missing = np.zeros(n_rows, bool)
    if table is not None:
        columns = {f"column {values.name!r}": [values] for values in table.values()} | parts
        columns.pop("upper", None)  # missing means that the row has no interval
        gaps = {name: np.any([np.asarray(is_missing(part)) for part in group], 0) for name, group in columns.items()}
        missing = functools.reduce(operator.or_, gaps.values(), missing)
        if n_rows and missing.all():
            worst = max(gaps, key=lambda name: gaps[name].sum())
            raise ValueError(f"Every row has a missing value; {worst} has {gaps[worst].sum()}. Drop or impute it.")
    kept = np.flatnonzero(~missing) if missing.any() else None
    if "sample_weight" in parts:
        checker = Checker({"weights": "sample_weight"}, kept)
        weights = numbers("weights", select(parts["sample_weight"][0], kept), checker)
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
        return (
            as_table_or_matrix(X, bool(arguments.shards)),
            None,
            data if data is not None or recipe is None or not is_frame(X) else X,
        )
    if data is None or X is not None:
        raise ValueError("A formula takes its columns from `data`. Pass data=frame, and leave X out.")
    formula = formula or parse(arguments.formula, list(data.columns))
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
    table = None
    if formula is not None:
        table = formula.table(
            data, [*formula.factors, *(part for role in in_formula for part in formula.arguments[role])]
        )

    kept, dropped = _rows_that_count(parts, table, n_given)
    n_rows = n_given if kept is None else len(kept)
    if not n_rows:
        raise ValueError("The data has no rows, and so no events. Look for a filter or a join that removed them all.")
    parts = {role: select(group, kept) for role, group in parts.items()}
    names = {role: f"{role} (column {value!r})" for role, value in given.items() if isinstance(value, str)}
    checker = Checker(names | {"weights": names.get("sample_weight", "sample_weight")}, kept)

    if formula is None or table is None:
        coding = plain_coding(X) if recipe is None else recipe.coding
        matrix = select(plain_matrix(X, coding, Checker()), kept)
    else:
        table = {name: select(values, kept) for name, values in table.items()}
        formula = formula.frozen(table) if recipe is None else formula
        for role in in_formula:
            parts[role] = from_formula(formula.arguments[role], table, n_rows, role) + parts.get(role, [])
            checker.names[role] = f"{role} ({', '.join(part.text for part in formula.arguments[role])})"
        if recipe is None:
            matrix, coding = learn_coding(formula, table, n_rows)
        else:
            matrix, coding = apply_coding(recipe.coding, table, n_rows, checker), recipe.coding

    for role in set(parts) & set(arguments.labels):
        for part in parts[role]:
            check_spelling(str(getattr(part, "name", None) or role), part)
    labelled = {role: label_codes(role, group, checker) for role, group in parts.items() if role in arguments.labels}
    values = {role: labelled[role][0] if role in labelled else as_numbers(role, parts[role], checker) for role in parts}
    levels = {role: labels for role, (_, labels) in labelled.items()}
    recipe = Recipe(coding, levels.get("strata"), frozenset(given), arguments.column_names)
    size, shards = row_capacity(n_rows), None if is_sparse(X) else arguments.shards
    if shards:  # with a row of padding, which those that were left out stand in for
        size = -(-row_capacity(n_rows + 1) // shards.count) * shards.count
    return Cohort(data if X is None else X, matrix, values, levels, recipe, checker, n_given, dropped, size, shards)
