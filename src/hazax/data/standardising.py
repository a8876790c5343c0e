"""The subjects that a prediction is averaged over: the cohort, with some variables set for everyone."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hazax._core.checks import check_number
from hazax.data.assembly import checked_columns
from hazax.data.cohort import Cohort, Recipe
from hazax.data.columns import rows_of
from hazax.data.frames import column
from hazax.data.subjects import Subjects, read_subjects


def settings_of(by: Any) -> list[dict[Any, Any]]:
    """Every combination of the values that `by` lists."""
    is_listed = isinstance(by, Mapping) and by and all(np.ndim(values) == 1 and len(values) for values in by.values())
    if not is_listed:
        raise TypeError(f"by must give a list of values for each variable, as in {{'arm': ['a', 'b']}}, not {by!r}.")
    lists = (values.tolist() if hasattr(values, "tolist") else values for values in by.values())
    return [dict(zip(by, values, strict=True)) for values in itertools.product(*lists)]


def _check_is_not_copied(name: Any, values: Any, cohort: Cohort, roles: set[str]) -> None:
    """Refuse a variable that came a second time as the strata or the offset, where `by` cannot reach it."""
    for role in filter(cohort.values.has, roles):
        own = getattr(cohort.values, role)
        if role == "strata":
            codes, levels = pd.factorize(np.asarray(values))
            is_copy = 1 < len(levels) == own.max() + 1 == len(pd.unique(own.astype(np.int64) * len(levels) + codes))
        else:
            is_copy = own.any() and np.array_equal(own, values)
        if is_copy:
            raise ValueError(
                f"{name!r} matches the {role} row for row, so it is unclear whether setting it should change that too. "
                f"Fit with a formula that says so, as {role}({name}) does."
            )


def _with_columns_set(cohort: Cohort, recipe: Recipe, setting: Mapping[Any, Any]) -> Subjects:
    """Without a formula, a variable is a column of X, by name or by position."""
    count, names = cohort.n_rows, cohort.names
    columns = checked_columns(cohort.X, count, count, recipe.coding, cohort.checker, "cpu")
    for name, value in setting.items():
        positions = [j for j, own in enumerate(recipe.coding.inputs or names) if own == name]
        if not positions and name not in range(len(names)):
            raise ValueError(f"by names {name!r}, but X has the columns {names[:12]}. Use a name or a position.")
        check_number(f"Each value of {name!r}", int(value) if isinstance(value, bool) else value)
        cohort.checker.finite(f"The value of {name!r}", np.asarray(value))
        values = columns[positions[0] if positions else name]
        _check_is_not_copied(name, values, cohort, {"strata", "offset"})
        values[:] = value
    return Subjects(columns, cohort.values.offset, cohort.values.strata)


def _repeated(value: Any, like: pd.Series) -> pd.Series:
    if not isinstance(like.dtype, pd.CategoricalDtype):
        return pd.Series(value, index=like.index)
    if value not in like.cat.categories:
        raise ValueError(f"by has {value!r}, but the levels of {like.name!r} are {like.cat.categories.tolist()}.")
    return pd.Series(value, index=like.index, dtype=like.dtype)


def _with_variables_set(cohort: Cohort, recipe: Recipe, setting: Mapping[Any, Any]) -> Subjects:
    """Every term, stratum and offset that uses such a variable follows it."""
    formula = recipe.coding.formula
    assert formula is not None

    def columns_of(role: str) -> list[str]:
        named = recipe.column_names.get(role, [])
        return [*formula.columns(formula.arguments.get(role, [])), *([named] if isinstance(named, str) else named)]

    changed = [role for role in ("strata", "offset") if set(columns_of(role)) & set(setting)]
    used = dict.fromkeys(itertools.chain(formula.columns(formula.factors), *map(columns_of, changed)))
    for name in set(setting) - set(used):
        raise ValueError(f"by names {name!r}, which the model does not use. Its variables are {list(used)}.")
    rows = cohort.checker.rows if cohort.covariate_rows is None else cohort.covariate_rows
    table = {name: rows_of(column(cohort.source, name), rows).reset_index(drop=True) for name in used}
    unchanged = {"strata", "offset"} - set(changed)
    for name in setting:
        _check_is_not_copied(name, table[name], cohort, unchanged & recipe.arguments - set(recipe.column_names))
    table |= {name: _repeated(value, table[name]) for name, value in setting.items()}
    subjects = read_subjects(pd.DataFrame(table, copy=False), recipe, "cpu", None, True, **dict.fromkeys(changed))
    return subjects._replace(**{role: getattr(cohort.values, role) for role in unchanged})


def _first_rows(cohort: Cohort, subjects: Subjects) -> np.ndarray | None:
    """Each subject's earliest row, if subjects have several in turn. They must all have the same covariates."""
    values = cohort.values
    if values.start is None or values.subject_id is None or values.subject_id.max() + 1 == cohort.n_rows:
        return None
    order = np.lexsort((values.start, values.subject_id))
    firsts = order[np.searchsorted(values.subject_id[order], np.arange(values.subject_id.max() + 1))]
    own_first = firsts[values.subject_id]
    labelled = [
        *zip(cohort.names, subjects.columns, strict=True),
        ("offset", subjects.offset),
        ("strata", subjects.strata),
    ]
    for name, part in labelled:
        if part is not None and not np.allclose(part, part[own_first], rtol=1e-12, atol=0):
            raise ValueError(
                f"{name!r} changes between a subject's rows, so its curve depends on what happened to it, and cannot "
                "be averaged. Set that variable with `by` too, or pass fixed covariates as `rows`."
            )
    return firsts


def standardised(cohort: Cohort, recipe: Recipe, setting: Mapping[Any, Any]) -> tuple[Subjects, np.ndarray]:
    """Each subject once, under a `setting`, and the position of its row in the cohort. `recipe` is the fit's."""
    has_terms = setting and recipe.coding.formula is not None
    subjects = (_with_variables_set if has_terms else _with_columns_set)(cohort, recipe, setting)
    if (rows := _first_rows(cohort, subjects)) is None:
        return subjects, np.arange(cohort.n_rows)
    return Subjects(*(None if part is None else part[..., rows] for part in subjects)), rows
