"""The wrapper that gives every public pure function the same treatment of array types and precision."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from hazax.arrays import AnyArray
from hazax.interop.exchange import Home, take_in
from hazax.risk.index import RiskSets

Parameters = ParamSpec("Parameters")

_LEADERS = ("X", "eta")


def inside_transform() -> bool:
    """Whether the caller is under `jit`, `grad`, `vmap` or the like, even if no argument is traced."""
    return type(jax.extend.core.find_top_trace(())).__name__ != "EvalTrace"


def _numbers(name: str, values: Any) -> AnyArray:
    array = take_in(values)
    if array.dtype != bool and not (jnp.issubdtype(array.dtype, np.floating) or array.dtype.kind in "iu"):
        raise TypeError(
            f"{name} must hold real numbers, but has dtype {array.dtype}. "
            "Convert it first, or use an estimator such as hazax.CoxPH, which takes labels and data frames."
        )
    return array


def _is_opaque(value: Any) -> bool:
    return isinstance(value, RiskSets | str)


def _is_leaf(value: Any) -> bool:
    """Lists and plain tuples are arrays to a user; named tuples are our results coming back."""
    return _is_opaque(value) or type(value) in (list, tuple)


def adapted(function: Callable[Parameters, Any], static: tuple[str, ...] = ()) -> Callable[Parameters, Any]:
    """Let a pure function take any array type, keep float64 whatever JAX's flag says, and answer in kind.

    The `static` arguments are not arrays, and are passed through.
    """
    names = list(inspect.signature(function).parameters)
    leader = next((name for name in _LEADERS if name in names), names[0])

    def convert(name: str, value: Any) -> Any:
        if name in static:
            return value
        return jax.tree.map(lambda leaf: leaf if _is_opaque(leaf) else _numbers(name, leaf), value, is_leaf=_is_leaf)

    def run(args: Any, kwargs: dict[str, Any]) -> Any:
        positional = [*map(convert, names, args), *args[len(names) :]]
        return function(*positional, **{name: convert(name, value) for name, value in kwargs.items()})

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        # Inside a transform the caller's precision holds: switching it there breaks JAX's derivative rules.
        if inside_transform():
            return _map_arrays(jnp.asarray, run(args, kwargs))
        home = Home.of((dict(zip(names, args, strict=False)) | kwargs).get(leader))
        with jax.enable_x64(True):
            return _map_arrays(home.receive, run(args, kwargs))

    return call


def _map_arrays(convert: Callable[[AnyArray], Any], result: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if _is_opaque(leaf) else convert(leaf), result, is_leaf=_is_opaque)
