"""Run a function of the rows with those rows split over devices.

Each device runs the same code on its own rows. Wherever that code sums over rows, it calls `RiskSets.total`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax

from hazax._core.arrays import is_spread, namespace
from hazax._core.roles import AnyArray, Role, names_with, roles_of
from hazax._core.sharding import Call
from hazax.risk.index import RiskSets


def _is_index(value: Any) -> bool:
    return isinstance(value, RiskSets)


def _role_at(path: Any, function: Callable[..., Any], given: dict[str, Any]) -> Role:
    """The first role that is declared on the way from an argument to one of its arrays."""
    name = path[0].key
    role, value = roles_of(function).get(name), given[name]
    for key in path[1:]:
        if role is None and isinstance(key, jax.tree_util.GetAttrKey):
            record: Any = type(value)
            role, value = roles_of(record).get(key.name), getattr(value, key.name)
    if role is None:
        raise TypeError(f"{jax.tree_util.keystr(path)} of {function.__name__} must be declared ByRow or Shared.")
    return role


def _for_devices(role: Role, values: AnyArray, risk: RiskSets, n_shards: int) -> tuple[AnyArray, int | None]:
    """A leaf as the devices hold it, and the axis along which it is split."""
    if role is Role.BY_TIED_EVENT:
        return namespace(values).pad(values, (0, -len(values) % n_shards), constant_values=risk.n_slots + 1), 0
    if role is not Role.BY_ROW:
        return values, None
    return values if risk.layout is None or is_spread(values) else values[..., risk.layout], values.ndim - 1


def over_shards(function: Callable[..., Any], row_axes: Any = None) -> Callable[..., Any]:
    """`function`, run on each device if the `RiskSets` among its arguments is sharded.

    Every array must be declared `ByRow` or `Shared`, as an argument or as a field of one.
    `row_axes` is a prefix of the result: the axis that holds the rows, or `None` where there is none. It may be a
    function of the `Static` arguments.
    """
    signature, static = inspect.signature(function), names_with(Role.STATIC, function)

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
        split = [_for_devices(_role_at(path, function, given), leaf, risk, risk.shards.count) for path, leaf in items]
        leaves, axes = zip(*split, strict=True)
        results = row_axes(**options) if callable(row_axes) else row_axes
        return risk.shards.map(Call(function, tree, tuple(options.items())), list(leaves), list(axes), results)

    return call
