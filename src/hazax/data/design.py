"""Covariates as a matrix, and the memory of how they were made, to treat new rows alike."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from hazax.arrays import AnyArray, is_sparse
from hazax.checks import Checker, check_matrix
from hazax.data.columns import Column, check_has_unit, check_is_labels, kind_of, known_codes, numbers
from hazax.data.expressions import CONTEXT, Expression, Table, called, evaluate
from hazax.data.formula import SurvivalFormula
from hazax.data.frames import as_series, column, is_frame
from hazax.interop.exchange import take_in

Matrix = AnyArray | list[np.ndarray]
"""(rows, columns), dense or sparse, or a list of columns."""

_NEEDS_CODING = "Convert it with pd.to_numeric or, if it holds labels, fit with a formula, which codes them."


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


def as_table_or_matrix(X: Any, keep_shards: bool = False) -> Any:
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if is_frame(X):
        return X
    X = X.tocsr() if is_sparse(X) else take_in(X, keep_shards)
    check_matrix(X, may_be_sparse=True)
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


def _as_term(factors: tuple[Expression, ...]) -> Any:
    return Term([Factor(factor.code, eval_method="lookup" if factor.is_column else "python") for factor in factors])


def _coded_terms(spec: Any, formula: SurvivalFormula, table: Table, n_rows: int) -> tuple[dict[Any, list[Any]], Any]:
    """The (name, values) of each of the terms that `spec` has, and `spec` with what it learnt."""
    if len(spec.formula) == 1:  # the intercept
        return {}, spec
    frame = pd.DataFrame(table, index=pd.RangeIndex(n_rows), copy=False)
    try:
        with np.errstate(all="ignore"):
            matrix = spec.get_model_matrix(frame, context=CONTEXT)
    except (FormulaicError, TypeError) as error:
        for factor in formula.factors:
            evaluate(factor, table, spec.transform_state)  # raises with the name of the factor at fault
        reason = formula.aliases.decode(str(error))
        raise ValueError(
            f"The formula's terms cannot be coded: {reason} Wrap terms that give labels in C()."
        ) from error
    coded = list(matrix.__wrapped__.items())
    return {term: [coded[j] for j in at] for term, at in matrix.model_spec.term_indices.items()}, matrix.model_spec


def _materialise(spec: Any, formula: SurvivalFormula, table: Table, n_rows: int) -> tuple[list[np.ndarray], Coding]:
    # Main effects had to be coded before their interactions; now the written order returns.
    coded, spec = _coded_terms(spec, formula, table, n_rows)
    names: list[str] = []
    terms, columns = {}, []
    for factors in formula.terms:
        term = _as_term(factors)
        own = coded[term] if term in coded else [(factors[0].code, table[factors[0].code])]
        terms[":".join(factor.text for factor in factors)] = list(range(len(names), len(names) + len(own)))
        for name, values in own:
            for factor in factors:
                name = name.replace(factor.code, factor.text)
            names.append(formula.aliases.decode(name))
            columns.append(numbers(names[-1], values, Checker()))
    return columns, Coding(names, terms, formula.columns(formula.factors), formula, spec)


def learn_coding(formula: SurvivalFormula, table: Table, n_rows: int) -> tuple[Matrix, Coding]:
    table = formula.covariate_table(table)
    for alias, values in table.items():
        if kind_of(values) == "category":
            table[alias] = values.cat.remove_unused_categories()
    for factor in formula.factors:
        if factor.is_column or called(factor.syntax) == "I":
            values = as_series(evaluate(factor, table))
            check_has_unit(f"Column {factor.text!r}", values)
            if kind_of(values) == "text":
                check_is_labels(factor.text, values)
                if factor.is_column:
                    table[factor.code] = values.astype("category")
    # The intercept makes the coding treatment coding. Its column is not kept.
    interacting = {factor for term in formula.terms if len(term) > 1 for factor in term}
    plain = {
        (factor,)  # these need no coding, which is slow
        for factor in set(formula.factors) - interacting
        if factor.is_column and table[factor.code].dtype.kind == "f"
    }
    covariates = Formula(["1", *(_as_term(term) for term in formula.terms if term not in plain)])
    return _materialise(ModelSpec(formula=covariates, na_action="ignore", output="pandas"), formula, table, n_rows)


def apply_coding(coding: Coding, table: Table, n_rows: int, checker: Checker) -> Matrix:
    formula, spec = coding.formula, coding.spec
    assert formula is not None
    table = formula.covariate_table(table)
    for factor in formula.factors:
        levels = spec.encoder_state.get(factor.code, (None, {}))[1].get("categories")
        if levels is not None:  # formulaic would code an unseen level as the reference
            values: Column = as_series(evaluate(factor, table, spec.transform_state))
            codes = known_codes(factor.text, [values], pd.Index(levels), checker)
            if factor.is_column:
                table[factor.code] = pd.Series(pd.Categorical.from_codes(codes, levels), name=values.name)
        elif factor.is_column:
            numbers(f"Column {factor.text!r}", table[factor.code], checker)
    return _materialise(spec, formula, table, n_rows)[0]
