"""Run a function of the rows with those rows split over devices.

Each device runs the same code on its own rows. Wherever that code sums over rows, it calls `RiskSets.total`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from hazax.arrays import AnyArray, is_spread, namespace
from hazax.risk.index import RiskSets
from hazax.sharding import Call

# The arguments and fields that have the rows as their last axis.
_PER_ROW = {"columns", "offset", "weights", "eta", "trend", "takes_part", "codes", "folds"}
_PER_ROW |= {"event", "first", "end", "stratum", "cells"}
_PER_TIED_EVENT = {"owner", "rank"}


def _is_index(value: Any) -> bool:
    return isinstance(value, RiskSets)


def _for_devices(path: Any, values: AnyArray, risk: RiskSets, n_shards: int) -> tuple[AnyArray, int | None]:
    """A leaf as the devices hold it, and the axis along which it is split."""
    names = {getattr(key, "name", getattr(key, "key", None)) for key in path}
    if names & _PER_TIED_EVENT:
        return namespace(values).pad(values, (0, -len(values) % n_shards), constant_values=risk.n_slots + 1), 0
    if not names & _PER_ROW:
        return values, None
    return values if risk.layout is None or is_spread(values) else values[..., risk.layout], values.ndim - 1


def over_shards(function: Callable[..., Any], row_axes: Any = None) -> Callable[..., Any]:
    """`function`, run on each device if the `RiskSets` among its arguments is sharded.

    `row_axes` is a prefix of the result: the axis that holds the rows, or `None` where there is none. It may be a
    function of the arguments that a kernel has as static.
    """
    signature, static = inspect.signature(function), getattr(function, "static", ())

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        risk = next(filter(_is_index, (getattr(value, "risk", value) for value in (*args, *kwargs.values()))))
        if risk.shards is None:
            return function(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        options = {name: given.pop(name) for name in static}
        local = dataclasses.replace(risk, shards=None, layout=None, axes=risk.shards.axes)
        given = jax.tree.map(lambda value: local if _is_index(value) else value, given, is_leaf=_is_index)
        items, tree = jax.tree.flatten_with_path(given)
        leaves, axes = zip(*(_for_devices(*item, risk, risk.shards.count) for item in items), strict=True)
        results = row_axes(**options) if callable(row_axes) else row_axes
        return risk.shards.map(Call(function, tree, tuple(options.items())), list(leaves), list(axes), results)

    return call
