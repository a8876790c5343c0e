"""Parameters that have a leading axis of rows. Each row is then a model and a data set of its own, under `vmap`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from hazax._core.arrays import concrete_value, is_key, is_traced, namespace, working_dtype
from hazax._core.checks import Checker
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.fields import Leaf, has_overflowed, leaves_of, with_leaves

_ROWS = "hazax_rows"


def row_parameters(models: Any) -> list[tuple[Leaf, AnyArray]]:
    return [(leaf, value) for leaf, value in leaves_of(models) if leaf.role.is_by_row(value)]


def no_covariates(models: Any, n_rows: Any = None) -> np.ndarray:
    """What stands in for an X of `None`: no columns, and by default the rows and the precision of the parameters."""
    like = next((value for _, value in row_parameters(models)), np.zeros(1))
    return namespace(like).zeros((like.shape[0] if n_rows is None else n_rows, 0), working_dtype(like))


def _in_each_row(holds: Callable[[Leaf, AnyArray], AnyArray], models: Any, n_rows: int) -> AnyArray:
    """Per row, or for all, whether something `holds` of all the parameters."""
    found = []
    for leaf, value in ((leaf, take_in(value)) for leaf, value in leaves_of(models) if not is_key(value)):
        is_by_row = leaf.role.is_by_row(value)
        if is_by_row and value.shape[0] != n_rows:
            raise ValueError(
                f"{leaf.path} has shape {value.shape}, but there are {n_rows} rows. Give one value for all the rows, "
                "or one for each. A model of your own declares a vector with models.parameter(vector=True)."
            )
        if is_by_row or leaf.role.pytree or not is_traced(concrete_value(value)):  # the others set a status
            found.append(holds(leaf, concrete_value(value)).all(axis=tuple(range(is_by_row, value.ndim))))
    return functools.reduce(operator.and_, found, np.True_)


def usable_rows(models: Any, n_rows: int) -> AnyArray:
    """Per row, or for all, whether the parameters lie in their domains."""
    return _in_each_row(lambda leaf, value: leaf.role.admits(value), models, n_rows)


def check_rows(models: Any, n_rows: int, checker: Checker, kept: AnyArray = None) -> None:
    """With `kept`, as for a loss: only those rows count, and they may have overflowed."""
    ok = usable_rows(models, n_rows)
    if kept is not None:
        ok = ~kept | _in_each_row(lambda leaf, value: leaf.role.admits(value) | has_overflowed(value), models, n_rows)
    name, remedy = "That the parameters are finite, and positive where they must be,", "Look at where they were made."
    checker.require(ok, ok, name, "must hold", remedy, Status.BAD_PARAMETER)


def harmless_outside(kept: AnyArray, models: Any) -> Any:
    """With plain parameters in the other rows, which then add no NaN to a gradient."""
    xp = namespace(kept, models)
    plain = {
        leaf.position: xp.where(kept, value.T, int(leaf.role.is_positive)).T for leaf, value in row_parameters(models)
    }
    return with_leaves(models, plain)


def over_rows(function: Callable[[Any, Any], Any], models: Any, rows: Any) -> Any:
    """`function(models, rows)`. The arrays of `rows`, and those of the result, have the rows first."""
    own = {leaf.position: value for leaf, value in row_parameters(models)}
    if not own:
        return function(models, rows)

    def of_row(own: dict[int, Array], row: Any) -> Any:
        return function(with_leaves(models, own), jax.tree.map(lambda values: values[None], row))

    return jax.tree.map(lambda values: lax.collapse(values, 0, 2), jax.vmap(of_row, axis_name=_ROWS)(own, rows))


def across_rows(function: Callable[[Array], Array], values: Array) -> Array:
    """`function` of an array whose last axis is the rows, which sees all of them even within `over_rows`."""
    try:
        row = lax.axis_index(_ROWS)
    except NameError:
        return function(values)
    return function(lax.all_gather(values, _ROWS, axis=values.ndim - 1, tiled=True))[..., row, None]
