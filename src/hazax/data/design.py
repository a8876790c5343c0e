"""Covariates as a matrix, and the memory of how they were made, to treat new rows alike."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS, C
from formulaic.utils.stateful_transforms import stateful_eval

from hazax.arrays import AnyArray
from hazax.checks import Checker, check_matrix
from hazax.data.columns import Column, check_has_unit, check_is_labels, kind_of, known_codes, numbers
from hazax.data.formula import Expression, SurvivalFormula
from hazax.data.frames import as_series, column, is_frame
from hazax.data.splines import ns
from hazax.interop.exchange import take_in

Matrix = AnyArray | list[np.ndarray]
"""(rows, columns), or a list of columns."""
Table = dict[str, pd.Series]

_NEEDS_CODING = "Convert it with pd.to_numeric or, if it holds labels, fit with a formula, which codes them."


def _categorical(values: Any, *args: Any, levels: Any = None, **kwargs: Any) -> Any:
    """formulaic's `C`, which would code a value outside `levels` as the reference."""
    if levels is not None:
        known_codes("its column", [as_series(values)], pd.Index(levels), Checker())
    return C(values, *args, levels=levels, **kwargs)


def _strata_in_interaction(*parts: Any) -> Any:
    return C(parts[0] if len(parts) == 1 else pd.concat(parts, axis=1).astype(str).agg(", ".join, axis=1))


_CONTEXT = {"C": _categorical, "factor": _categorical, "ns": ns, "sqrt": np.sqrt, "strata": _strata_in_interaction}


@dataclasses.dataclass(frozen=True)
class Coding:
    """How a model's covariates are made."""

    names: list[str]
    """One for each coefficient."""
    terms: dict[str, list[int]]
    """The coefficients of each term."""
    inputs: list[Any] | None
    """The columns that a frame must have; `None` if they had no names."""
    formula: SurvivalFormula | None = None
    spec: Any = None


def plain_coding(X: Any) -> Coding:
    labels = list(X.columns) if is_frame(X) else None
    names = [f"x{j}" for j in range(X.shape[1])] if labels is None else [str(label) for label in labels]
    return Coding(names, {name: [j] for j, name in enumerate(names)}, labels)


def as_table_or_matrix(X: Any) -> Any:
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if is_frame(X):
        return X
    if hasattr(X, "toarray"):
        raise TypeError("X is a sparse matrix, but this estimator needs a dense one. Pass X.toarray().")
    X = take_in(X)
    check_matrix(X)
    return X


def plain_matrix(X: Any, coding: Coding, checker: Checker) -> Matrix:
    """A frame's columns are matched by name where the model has names, and by position otherwise."""
    by_name = is_frame(X) and coding.inputs is not None
    if not by_name and X.shape[1] != len(coding.names):
        raise ValueError(f"X has {X.shape[1]} columns, but the model has {len(coding.names)}. Pass the same columns.")
    if not is_frame(X) and X.dtype.kind not in "OUSmMc":
        return X
    frame = X if is_frame(X) else pd.DataFrame(X)
    labels = coding.inputs if by_name and coding.inputs is not None else frame.columns
    return [numbers(f"X column {label!r}", column(frame, label), checker, _NEEDS_CODING) for label in labels]


def for_arithmetic(table: Table, labels: frozenset[str], integers: Any = np.float64) -> Table:
    """Numbers in a wide NumPy type, since products of narrow integers would wrap around silently."""

    def widened(name: str, values: pd.Series) -> pd.Series:
        if kind_of(values) != "number":
            return values
        array = numbers(name, values, Checker())
        if array.dtype == bool or values.dtype.kind == "b" or pd.api.types.infer_dtype(values) == "boolean":
            return as_series(array.astype(bool, copy=False))
        whole = np.int64 if name in labels else integers
        return as_series(array.astype(whole if array.dtype.kind in "iu" else np.float64, copy=False))

    return {name: widened(name, values) for name, values in table.items()}


def evaluate(expression: Expression, table: Table, state: Any = None) -> Any:
    if expression.is_column:
        return table[expression.text]
    try:
        with np.errstate(all="ignore"):
            values = stateful_eval(expression.text, {**TRANSFORMS, **_CONTEXT, **table}, None, state, None)
    except (TypeError, ValueError, NameError, AttributeError) as error:
        for name in expression.columns:  # a column's type may explain the failure better
            check_has_unit(f"Column {name!r}", table[name])
            if kind_of(table[name]) == "text":
                check_is_labels(name, table[name])
        raise ValueError(f"The formula's {expression.text} cannot be evaluated: {error}") from error
    return getattr(values, "__wrapped__", values)


def _check_levels(spec: Any, formula: SurvivalFormula, table: Table, checker: Checker) -> Table:
    """formulaic would code an unseen level as the reference. Returns `table` with its label columns as categories."""
    factors = (factor for term in formula.covariates for factor in term.factors if term.degree)
    table = dict(table)
    for factor in dict.fromkeys(factors):
        state, is_column = spec.encoder_state.get(factor.expr, (None, {}))[1], factor.eval_method.value == "lookup"
        if "categories" in state:
            values: Column = evaluate(Expression(factor.expr, (), is_column), table, dict(spec.transform_state))
            codes = known_codes(factor.expr, [as_series(values)], pd.Index(state["categories"]), checker)
            if is_column:
                table[factor.expr] = as_series(pd.Categorical.from_codes(codes, state["categories"]))
        elif is_column:
            numbers(f"Column {factor.expr!r}", table[factor.expr], checker)
    return table


def _materialise(spec: Any, formula: SurvivalFormula, table: Table, n_rows: int) -> tuple[list[np.ndarray], Any]:
    frame = pd.DataFrame(table, index=pd.RangeIndex(n_rows), copy=False)
    try:
        with np.errstate(all="ignore"):
            matrix = spec.get_model_matrix(frame, context=_CONTEXT)
    except (FormulaicError, TypeError) as error:
        for factor in formula.factors:
            evaluate(factor, table)  # raises with the name of the factor at fault
        raise ValueError(f"The formula's right-hand side cannot be evaluated: {error}") from error
    columns = [values for _, values in matrix.__wrapped__.items()][1:]
    return [numbers(str(values.name), values, Checker()) for values in columns], matrix.model_spec


def learn_coding(formula: SurvivalFormula, table: Table, n_rows: int, checker: Checker) -> tuple[Matrix, Coding]:
    table = for_arithmetic({name: table[name] for name in formula.covariate_columns}, formula.labels)
    for name, values in table.items():
        if kind_of(values) == "category":
            table[name] = values.cat.remove_unused_categories()
    for factor in formula.factors:
        if factor.is_column or factor.text.startswith("I("):
            values = as_series(evaluate(factor, table))
            check_has_unit(f"Column {factor.text!r}", values)
            if kind_of(values) == "text":
                check_is_labels(factor.text, values)
                if factor.is_column:
                    table[factor.text] = as_series(pd.Categorical(values))
    spec = ModelSpec(formula=formula.covariates, na_action="ignore", output="pandas")
    columns, spec = _materialise(spec, formula, table, n_rows)
    terms = {str(term): [j - 1 for j in where] for term, where in spec.term_indices.items() if term.degree}
    return columns, Coding(list(spec.column_names[1:]), terms, formula.covariate_columns, formula, spec)


def apply_coding(coding: Coding, table: Table, n_rows: int, checker: Checker) -> Matrix:
    assert coding.formula is not None
    table = for_arithmetic({name: table[name] for name in coding.formula.covariate_columns}, coding.formula.labels)
    table = _check_levels(coding.spec, coding.formula, table, checker)
    return _materialise(coding.spec, coding.formula, table, n_rows)[0]
