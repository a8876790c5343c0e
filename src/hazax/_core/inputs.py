"""Per-row arguments of the pure functions, checked and in one precision."""

from typing import Any

import jax
import numpy as np

from hazax._core.arrays import cast, concrete_value, is_float, is_traced, namespace, working_dtype
from hazax._core.checks import Checker, check_shape
from hazax._core.explaining import explained
from hazax._core.roles import AnyArray
from hazax._core.sharding import Shards
from hazax.errors import Status


def checked_weights(weights: AnyArray | None, n_rows: int, like: AnyArray, checker: Checker) -> AnyArray:
    if weights is None:
        return (np if Shards.of(like) else namespace(concrete_value(like))).ones(n_rows, working_dtype(like))
    weights = cast(check_shape("weights", weights, n_rows), working_dtype(like))
    checker.weights(weights)
    return weights


def checked_vector(name: str, values: AnyArray | None, weights: AnyArray, checker: Checker) -> AnyArray:
    """A finite number for each row of positive weight; zeros if `values` is `None`."""
    if values is None:
        return namespace(weights).zeros_like(weights)
    values = cast(check_shape(name, values, len(weights)), weights.dtype)
    checker.finite(name, values, weights)
    return values


def nan_if_failed(status: AnyArray, result: Any) -> Any:
    """`result`, or NaN, with NaN derivatives, if `status` reports bad input."""

    if not is_traced(status) and status == 0:
        return result

    def spoil(values: AnyArray) -> AnyArray:
        if not is_float(values):
            return values
        return values * namespace(status, values).where(status == 0, 1, np.nan).astype(values.dtype)

    return jax.tree.map(spoil, result)


def where_known(values: AnyArray, *inputs: AnyArray) -> AnyArray:
    """NaN wherever a traced input is NaN, which a search would hide."""
    for given in filter(is_traced, inputs):
        values = namespace(given).where(given == given, values, np.nan)
    return values


def unless_overflowed(loss: AnyArray, are_finite: AnyArray, name: str) -> AnyArray:
    """`loss`, or NaN. An overflow in mixed precision is an ordinary step, which loss scaling then skips."""
    if is_traced(are_finite):
        are_finite = explained(are_finite, f"{name} must be finite. Lower the learning rate, or the loss scale.")
    elif are_finite.all():
        return loss
    return loss * namespace(loss, are_finite).where(are_finite, 1, np.nan).astype(loss.dtype)


def checked_times(times: AnyArray, name: str = "times") -> AnyArray:
    times = check_shape(name, times.reshape(1) if times.ndim == 0 else times)
    Checker().require(times == times, times, name, "must not be missing", "Drop it.", Status.BAD_TIME)
    return times
