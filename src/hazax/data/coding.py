"""Covariates as a matrix, and the memory of how they were made, to treat new rows alike."""

import dataclasses
import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from hazax._core.arrays import is_sparse
from hazax._core.checks import Checker, check_matrix
from hazax._core.memory import check_fits
from hazax._core.roles import AnyArray
from hazax.cox.flexible.time_factors import TimeFactors
from hazax.data.columns import (
    Column,
    check_complete,
    check_has_unit,
    check_is_labels,
    check_spelling,
    kind_of,
    known_codes,
    numbers,
)
from hazax.data.formula.expressions import CONTEXT, STATEFUL, Expression, Table, called, evaluate
from hazax.data.formula.formulaic_internals import Encoders, coded_columns
from hazax.data.formula.naming import term_labels
from hazax.data.formula.parsing import LABEL_CALLS, SurvivalFormula
from hazax.data.frames import as_series, column, is_frame
from hazax.interop.exchange import take_in

Matrix = AnyArray | list[np.ndarray]
"""(rows, columns), dense or sparse, or a list of columns."""

_COPIES = 2  # of the design: as it is coded, and as it is fitted
_FEW_LEVELS, _MANY_LEVELS = 20, 100
_NEEDS_CODING = "Convert it with pd.to_numeric or, if it holds labels, fit with a formula, which codes them."


class TermState(NamedTuple):
    """What a formula's terms took from the data that they were fitted to."""

    coded: list[int]
    """The terms that formulaic codes. The others are columns of numbers already."""
    transforms: dict[str, Any]
    """Such as knots and means."""
    encoders: Encoders

    def levels(self, factor: Expression) -> list[Any] | None:
        return self.encoders.get(factor.code, ("", {}))[1].get("categories")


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
    term_state: TermState | None = None

    @property
    def varies_with_time(self) -> bool:
        return self.formula is not None and bool(self.formula.time_functions)

    @property
    def varying_columns(self) -> list[int]:
        """Those of the `tt` terms."""
        formula = self.formula
        return (
            [] if formula is None else [j for at in formula.time_functions for j in self.terms[formula.term_name(at)]]
        )

    @property
    def splines(self) -> dict[str, float | None]:
        """The `pspline` terms, with the degrees of freedom that they ask for. A term's first column is its line."""
        return {} if self.formula is None else {self.formula.term_name(j): df for j, df in self.formula.splines.items()}

    def labelled_terms(self) -> dict[str, tuple[list[str], str | None]]:
        """For each term, its `term_labels`."""
        if self.formula is None or self.term_state is None:
            return {term: ([term], None) for term in self.terms}
        labelled = {}
        for position, factors in enumerate(self.formula.terms):
            term = self.formula.term_name(position)
            names = [self.names[j] for j in self.terms[term]]
            labelled[term] = term_labels(factors, list(map(self.term_state.levels, factors)), names)
        return labelled

    @property
    def labels(self) -> list[str]:
        """One for each coefficient, fit for a figure."""
        return self.names if self.formula is None else [one for own, _ in self.labelled_terms().values() for one in own]

    def time_factors(self, times: np.ndarray) -> TimeFactors:
        """What multiplies each column at these times."""
        values, of_column = [np.ones((1, len(times)))], np.zeros(len(self.names), int)
        if self.formula is not None:
            for position, function in self.formula.time_functions.items():
                columns = self.terms[self.formula.term_name(position)]
                of_column[columns] = sum(map(len, values)) + np.arange(len(columns)) % len(function.labels)
                values.append(function.at(times))
        return TimeFactors(np.concatenate(values), of_column)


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


def _coded_terms(
    state: TermState, formula: SurvivalFormula, table: Table, n_rows: int
) -> tuple[dict[int, Any], TermState]:
    """The (name, values) of the columns of each coded term, by its position; and the state of the terms afterwards."""
    # The strata make the coding treatment coding. Their columns are not kept.
    strata = [[factor.code] for factor in formula.factors if called(factor.syntax) == "strata"]
    together = [j for j in state.coded if j not in formula.time_functions]
    # A tt term repeats its variable, which beside the others would get no columns.
    batches = [together, *([j] for j in state.coded if j in formula.time_functions)]
    coded, (_, transforms, encoders) = dict[int, Any](), state
    for batch in filter(None, batches):
        terms = strata + [[factor.code for factor in formula.terms[j]] for j in batch]
        frame = pd.DataFrame(table, index=pd.RangeIndex(n_rows), copy=False)
        try:
            with np.errstate(all="ignore"):
                columns, transforms, encoders = coded_columns(terms, frame, CONTEXT, transforms, encoders)
        except (FormulaicError, TypeError) as error:
            for factor in formula.factors:
                evaluate(factor, table, dict(state.transforms))  # raises with the name of the factor at fault
            reason = formula.aliases.decode(str(error))
            raise ValueError(
                f"The formula's terms cannot be coded: {reason} Wrap terms that give labels in C()."
            ) from error
        coded |= zip(batch, columns[len(strata) :], strict=True)
    return coded, TermState(state.coded, transforms, encoders)


def _check_size(formula: SurvivalFormula, widths: dict[Expression, int], n_rows: int) -> None:
    """`widths` has each categorical factor's number of levels."""
    sizes = {term: math.prod(widths.get(factor, 1) for factor in term) for term in formula.terms}
    widest = ":".join(factor.text for factor in max(sizes, key=sizes.__getitem__, default=()))
    subject = f"The formula expands to {sum(sizes.values()):,} columns of {n_rows:,} rows, which need"
    remedy = f"Most come from {widest}: merge its levels, or make it a strata() or cluster() term."
    check_fits(_COPIES * 8 * sum(sizes.values()) * n_rows, subject, remedy)


def _materialise(term_state: TermState, formula: SurvivalFormula, table: Table, n_rows: int) -> tuple[Matrix, Coding]:
    # Main effects had to be coded before their interactions; now the written order returns.
    coded, term_state = _coded_terms(term_state, formula, table, n_rows)
    names: list[str] = []
    terms, columns = {}, list[np.ndarray]()
    for j, factors in enumerate(formula.terms):
        own = coded[j] if j in coded else [(factors[0].code, table[factors[0].code])]
        first, function = len(names), formula.time_functions.get(j)
        for name, values in own:
            for factor in factors:
                name = name.replace(factor.code, factor.text)
            name = formula.aliases.decode(name)
            names += [name] if function is None else [f"tt({name}, {label})" for label in function.labels]
            columns += [numbers(name, values, Checker())] * (len(names) - len(columns))
        terms[formula.term_name(j)] = list(range(first, len(names)))
    return columns, Coding(names, terms, formula.columns(formula.factors), formula, term_state)


def _labels_of(factor: Expression, table: Table) -> pd.Series | None:
    """A factor's values, if it will become dummies."""
    if called(factor.syntax) in STATEFUL or (factor.is_column and kind_of(table[factor.code]) != "category"):
        return None
    values = evaluate(factor, table)
    is_coded = isinstance(values, pd.Series) and (kind_of(values) != "number" or values.dtype == object)
    is_labels = called(factor.syntax) in LABEL_CALLS or is_coded
    return as_series(values) if is_labels else None


def _check_is_not_an_identifier(name: str, n_levels: int, n_rows: int, formula: SurvivalFormula) -> None:
    """A dot takes columns that nobody chose, so there a few rows to a level are reason enough."""
    is_unchosen = not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", formula.text)
    is_unchosen &= n_levels > max(_MANY_LEVELS, n_rows / 20)
    if is_unchosen or n_levels > max(_FEW_LEVELS, n_rows / 2):
        raise ValueError(
            f"Column {name!r} has {n_levels:,} labels in {n_rows:,} rows, so it seems to identify them. Leave it out, "
            f"as in `~ . - {name}`, or pass it as subject_id or cluster. For a coefficient for each, write C({name})."
        )


def learn_coding(formula: SurvivalFormula, table: Table, n_rows: int, checker: Checker) -> tuple[Matrix, Coding]:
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
    labels = {factor: values for factor in formula.factors if (values := _labels_of(factor, table)) is not None}
    _check_size(formula, {factor: values.nunique() for factor, values in labels.items()}, n_rows)
    for factor, values in labels.items():
        if factor.is_column:
            _check_is_not_an_identifier(factor.text, values.nunique(), n_rows, formula)
        check_complete(f"The formula's {factor.text}", values, checker)  # formulaic would code it as the reference
        check_spelling(factor.text, values, marks_are_labels=True)
    interacting = {factor for term in formula.terms if len(term) > 1 for factor in term}
    plain = {
        (factor,)  # these need no coding, which is slow
        for factor in set(formula.factors) - interacting
        if factor.is_column and table[factor.code].dtype.kind == "f"
    }
    coded = [j for j, term in enumerate(formula.terms) if term not in plain]
    return _materialise(TermState(coded, {}, {}), formula, table, n_rows)


def apply_coding(coding: Coding, table: Table, n_rows: int, checker: Checker) -> Matrix:
    formula, term_state = coding.formula, coding.term_state
    assert formula is not None
    assert term_state is not None
    _check_size(formula, {factor: len(term_state.levels(factor) or [0]) for factor in formula.factors}, n_rows)
    table = formula.covariate_table(table)
    for factor in formula.factors:
        if (levels := term_state.levels(factor)) is not None:  # formulaic would code an unseen level as the reference
            values: Column = as_series(evaluate(factor, table, dict(term_state.transforms)))
            codes = known_codes(factor.text, [values], pd.Index(levels), checker)
            if factor.is_column:
                table[factor.code] = pd.Series(pd.Categorical.from_codes(codes, levels), name=values.name)
        elif factor.is_column:
            numbers(f"Column {factor.text!r}", table[factor.code], checker)
    return _materialise(term_state, formula, table, n_rows)[0]


def term_columns(coding: Coding, position: int, frame: pd.DataFrame) -> list[np.ndarray]:
    """The columns of one of a formula's terms, for a frame that has only that term's variables."""
    formula, state = coding.formula, coding.term_state
    assert formula is not None
    assert state is not None
    term, function = formula.terms[position], formula.time_functions.get(position)
    # A term that was coded earlier also spans its margins over factors, and this one was coded without those.
    earlier = (
        other
        for j, other in enumerate(formula.terms)
        if (len(other), j) < (len(term), position)
        and j not in formula.time_functions
        and all(factor in term or state.levels(factor) is not None for factor in other)
    )
    margins = dict.fromkeys(tuple(factor for factor in term if factor in other) for other in earlier)
    terms = [*(margin for margin in margins if 0 < len(margin) < len(term)), term]
    part = dataclasses.replace(formula, terms=terms, time_functions={} if function is None else {0: function})
    coded = list(range(len(terms))) if position in state.coded else []
    table = part.table(frame, term)
    for values in part.needed_whole(table).values():
        check_complete(f"Column {values.name!r}", values, Checker())
    alone = dataclasses.replace(coding, formula=part, term_state=state._replace(coded=coded))
    columns = apply_coding(alone, table, len(frame), Checker())
    return columns[len(columns) - len(coding.terms[formula.term_name(position)]) :]
