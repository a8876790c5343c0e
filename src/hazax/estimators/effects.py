"""A variable's effect, through all the terms that use it, with errors from the model's covariance."""

import itertools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hazax._core.checks import Checker
from hazax._core.numerics.linalg import square_root
from hazax._core.roles import ArrayLike
from hazax.data.coding import Coding, term_columns
from hazax.data.cohort import Recipe
from hazax.data.columns import numbers
from hazax.data.formula.expressions import called
from hazax.data.formula.parsing import LABEL_CALLS, SurvivalFormula
from hazax.data.frames import as_frame, column, has_columns, is_frame
from hazax.estimators.quantities import time_axis
from hazax.estimators.result import Result
from hazax.interop.exchange import library_of, to_host
from hazax.uncertainty.estimate import Estimate
from hazax.uncertainty.labels import Axis, Meaning


def _listed(values: Any) -> list[Any]:
    values = values if library_of(values) == "numpy" else to_host(values)
    return list(getattr(values, "tolist", lambda: values)()) if np.ndim(values) else [np.asarray(values).item()]


def factor_levels(coding: Coding, variable: Any) -> list[Any] | None:
    """If the formula codes this very column as labels."""
    if coding.formula is None or coding.term_state is None:
        return None
    for factor in coding.formula.factors:
        first = getattr(factor.syntax, "args", [None])[0] if called(factor.syntax) in LABEL_CALLS else factor.syntax
        is_own = coding.formula.aliases.columns.get(getattr(first, "id", "")) == variable
        if is_own and len(factor.aliases) == 1 and (levels := coding.term_state.levels(factor)):
            return list(levels)
    return None


def _terms_using(formula: SurvivalFormula, variable: Any) -> list[int]:
    """Their positions. The other terms cancel."""
    using = [j for j, term in enumerate(formula.terms) if variable in formula.columns(term)]
    if not using:
        raise ValueError(f"No term uses {variable!r}. The model's variables are {formula.columns(formula.factors)}.")
    return using


def _partners(coding: Coding, variable: Any) -> list[Any]:
    """The other variables on which its effect depends."""
    if (formula := coding.formula) is None:
        return []
    factors = (factor for j in _terms_using(formula, variable) for factor in formula.terms[j])
    return [name for name in formula.columns(factors) if name != variable]


def _modifiers(coding: Coding, variable: Any, at: Mapping[Any, Any]) -> dict[Any, Any]:
    """The values of its `_partners`."""
    others = _partners(coding, variable)
    for name in set(at) - set(others):
        raise ValueError(f"at names {name!r}, but the effect of {variable!r} depends only on {others}. Leave it out.")
    settings = {name: at[name] if name in at else factor_levels(coding, name) for name in others}
    for name in (name for name, values in settings.items() if values is None):
        raise ValueError(
            f"The effect of {variable!r} depends on {name!r}. Give its value, as in at={{{name!r}: [1, 2]}}."
        )
    return settings


def _design(coding: Coding, variables: list[Any], rows: pd.DataFrame) -> np.ndarray:
    """(rows, columns), with 0 in the terms that use none of the `variables`, which cancel."""
    design = np.zeros((len(rows), len(coding.names)))
    if coding.formula is None:
        for variable in variables:
            design[:, _position(coding, variable)] = numbers(f"Column {variable!r}", rows[variable], Checker())
    else:
        for position in {j for variable in variables for j in _terms_using(coding.formula, variable)}:
            columns = coding.terms[coding.formula.term_name(position)]
            design[:, columns] = np.reshape(term_columns(coding, position, rows), (-1, len(rows))).T
    Checker().covariates(design, names=coding.names)
    return design


def _position(coding: Coding, variable: Any) -> int:
    positions = [j for j, name in enumerate(coding.inputs or coding.names) if name == variable]
    if not positions and variable not in range(len(coding.names)):
        raise ValueError(f"X has the columns {coding.names[:12]}, and no {variable!r}. Use a name or a position.")
    return positions[0] if positions else variable


def lacks_variables(coding: Coding, rows: Any) -> bool:
    """Whether `rows` name their columns, and leave out some of the model's."""
    if coding.inputs is None or not (is_frame(rows) or isinstance(rows, Mapping)):
        return False
    return not has_columns(as_frame("a", rows), coding.inputs)


def differing_columns(recipe: Recipe, a: Any, b: Any) -> list[np.ndarray]:
    """The (rows, columns) of two sets of rows whose other variables are taken to be equal."""
    coding, frames = recipe.coding, [as_frame("a", a), as_frame("b", b)]
    formula, inputs = coding.formula, coding.inputs or []
    known = {*inputs, *([] if formula is None else formula.columns(formula.expressions))}
    if unknown := [name for frame in frames for name in frame.columns if name not in known]:
        raise ValueError(
            f"The model has no variable {unknown[0]!r}. Give only those that differ, or all of {inputs[:12]}."
        )
    given = [name for name in inputs if any(name in frame.columns for frame in frames)]
    if not given:
        raise ValueError(f"a and b have none of the covariates {inputs[:12]}. Give those that differ.")
    if lone := [name for name in given for frame in frames if name not in frame.columns]:
        raise ValueError(f"Only one of a and b has {lone[0]!r}. Give its value in both, or in neither.")
    left, right = (pd.DataFrame({name: column(frame, name) for name in given}) for frame in frames)
    differing = [name for name in given if len(set(left[name]) | set(right[name])) > 1 or left[name].hasnans]
    for variable in differing:
        if lacking := [other for other in _partners(coding, variable) if other not in given]:
            raise ValueError(f"The effect of {variable!r} depends on {lacking[0]!r}. Give its value in both a and b.")
    return [_design(coding, differing, rows) for rows in (left, right)]


def _compared(coding: Coding, variable: Any, values: Any, reference: Any) -> tuple[list[Any], Any]:
    levels = factor_levels(coding, variable)
    if values is None and levels is None:
        raise ValueError(f"Give the values of {variable!r} at which to estimate its effect.")
    values = _listed(levels if values is None else values)
    if reference is None and levels is None and len(values) == 1:
        raise ValueError(f"Give the value of {variable!r} to compare with, as in reference=0.")
    if np.ndim(reference) or not values:
        raise ValueError("values must list one or more values, and reference must be one.")
    return values, (levels or values)[0] if reference is None else _listed(reference)[0]


def _as_estimate(contrasts: np.ndarray, result: Result, axes: list[Axis], quantity: str) -> Estimate:
    inference = result.needed_inference
    padding = [(0, 0)] * (contrasts.ndim - 1) + [(0, len(inference.coef) - contrasts.shape[-1])]
    contrasts, covariance = np.pad(contrasts, padding), inference.kept_covariance
    parts = inference.in_basis(contrasts) @ square_root(covariance)
    location = result.setting.location
    meaning = Meaning(
        tuple(axes),
        is_contrast=True,
        fingerprint=zlib.crc32(covariance.tobytes()),
        location=location,
        has_units=False,
        quantity=quantity,
    )
    return Estimate(contrasts @ inference.coef, parts, np.zeros(parts.shape[-1], np.int32), meaning)


def effect(
    self: Any,
    variable: Any,
    values: ArrayLike | None = None,
    *,
    reference: Any = None,
    at: Mapping[Any, Any] | None = None,
    times: ArrayLike | None = None,
) -> Estimate:
    """Estimate the log hazard ratio of each value of a variable against a reference, through every term that uses it.

    For an accelerated failure time it is the log time ratio. Strata and offsets are taken to be equal. The errors come
    from `covariance_`, so no data is needed. They are Wald's even after Firth's penalty, unlike the summary's.

    Args:
        variable: a column of the data, by name; without a formula, also by position.
        values: (V,) its values; by default a factor's levels.
        reference: the value to compare with; by default a factor's first level, or else the first of `values`.
        at: a value, or a list of them, for each variable that it interacts with; by default all a factor's levels.
        times: (T,) the times at which to take it. A variable in a `tt` term needs them.

    Returns:
        An `Estimate`, with an axis for `values`, then one for each list in `at`, and then one for `times`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> effect = hazax.CoxPH().fit(X, time, event).effect("x0", [0, 1, 2])
        >>> print(effect.value.round(3), effect.se.round(3))
        [0.    0.642 1.284] [0.    0.655 1.31 ]
    """
    result = self._result
    coding = result.recipe.coding
    modifiers = _modifiers(coding, variable, at or {})
    values, reference = _compared(coding, variable, values, reference)
    grid = {variable: [reference, *values]} | {name: _listed(given) for name, given in modifiers.items()}
    design = _design(coding, [variable], pd.DataFrame(itertools.product(*grid.values()), columns=list(grid)))
    varied = {name: grid[name] for name, given in modifiers.items() if np.ndim(given)}
    design = design.reshape(1 + len(values), *map(len, varied.values()), -1)
    contrasts = design[1:] - design[0]
    axes = [
        Axis(str(name), tuple(labels), is_factor=factor_levels(coding, name) is not None)
        for name, labels in ({variable: values} | varied).items()
    ]
    if times is not None:
        axes.append(time_axis(times))
        contrasts = contrasts[..., None, :] * coding.time_factors(np.array(axes[-1].labels, float)).by_column.T
    elif contrasts[..., coding.varying_columns].any():
        raise ValueError(f"The effect of {variable!r} varies with time. Say when to take it, with times=.")
    return _as_estimate(contrasts, result, axes, f"log {self._ratio_name}")
