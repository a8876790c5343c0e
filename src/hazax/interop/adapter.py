"""The wrapper that gives every public pure function the same treatment of array types, devices and precision."""

import abc
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, Self

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import is_float, is_key, is_sparse, is_traced, namespace
from hazax._core.checks import check_same_order
from hazax._core.internals import inside_transform
from hazax._core.lanes import isolated
from hazax._core.platforms import target, targeting
from hazax._core.roles import AnyArray, Role, names_with
from hazax._core.sharding import Shards
from hazax.interop.devices import target_for
from hazax.interop.exchange import Location, library_of, take_in

Parameters = ParamSpec("Parameters")


class Opaque(abc.ABC):
    """A pytree that a pure function takes and gives whole, without turning its arrays into the caller's type."""

    @property
    @abc.abstractmethod
    def anchor(self) -> AnyArray:
        """One of its arrays, which shows where they all are."""

    @abc.abstractmethod
    def split_over(self, shards: Shards | None) -> Self: ...


def _numbers(name: str, values: Any, keep_shards: bool) -> AnyArray:
    if type(values) is tuple and len({np.ndim(part) for part in values}) > 1:
        raise TypeError(f"{name} is a tuple of unlike arrays, such as (survival, times). Pass the one that is meant.")
    array = take_in(values, keep_shards)
    if array.dtype.kind not in "biuf" and not is_float(array):
        raise TypeError(
            f"{name} must hold real numbers, but has dtype {array.dtype}. "
            "Convert it first, or use an estimator such as hazax.CoxPH, which takes labels and data frames."
        )
    return array


def _fresh(values: Any) -> Any:
    """JAX remembers by identity the float32 form of an array that a `jit` closed over, and reuses it in float64."""
    return values.view() if type(values) is np.ndarray else values


def _copied(values: Any, convert: Callable[[Any], Any]) -> Any:
    if library_of(values) == "torch":  # on a GPU, JAX would compile a copy for every length
        return convert(values.detach().clone())
    values = convert(values)
    return values if isinstance(values, Opaque) or is_key(values) else values.copy()


def _on_target(value: Opaque) -> Opaque:
    """An index that was built on another GPU follows the other arguments."""
    if target() is None or namespace(value.anchor) is np or is_traced(value):
        return value
    return jax.tree.map(take_in, value)


def _locations(leaves: Iterable[Any]) -> Iterator[Location]:
    for leaf in leaves:
        yield Location.of(leaf.anchor if isinstance(leaf, Opaque) else leaf)


def _received(location: Location, result: Any) -> Any:
    leaves, tree = jax.tree.flatten(result, is_leaf=_is_opaque)
    arrays = iter(location.receive_all([leaf for leaf in leaves if not _is_opaque(leaf)]))
    return jax.tree.unflatten(tree, [leaf if _is_opaque(leaf) else next(arrays) for leaf in leaves])


def _is_opaque(value: Any) -> bool:
    return isinstance(value, Opaque) or is_sparse(value) or is_key(value)


def _is_leaf(value: Any) -> bool:
    """Lists and plain tuples are arrays to a user, unless they hold models. Named tuples are results coming back."""
    return _is_opaque(value) or (type(value) in (list, tuple) and not (value and dataclasses.is_dataclass(value[0])))


def _map_arrays(convert: Callable[[AnyArray], Any], result: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if _is_opaque(leaf) else convert(leaf), result, is_leaf=_is_opaque)


def _leading_array(value: Any) -> Any:
    """A record, such as `models.Data`, declares which of its fields leads."""
    fields = names_with(Role.LEADING, type(value)) if dataclasses.is_dataclass(value) else ()
    return getattr(value, fields[0]) if fields else value


def _wants_gradient(value: Any) -> bool:
    tracked = library_of(value) == "torch" and value.requires_grad
    return tracked and sys.modules["torch"].is_grad_enabled()


def adapted[**Parameters](
    function: Callable[Parameters, Any],
    with_slope: Callable[..., Any] | None = None,
    sharded: bool = False,
    may_fail: bool = False,
) -> Callable[Parameters, Any]:
    """Let a pure function take any array type, keep float64 whatever JAX's flag says, and answer in kind.

    The annotations of its arguments declare their `Role`. A fit `may_fail` even on good input.
    `with_slope` gives a scalar function's value and its gradient in its leader at once, which spares Torch a trace.
    A `sharded` function keeps its leading and `Split` arguments split over devices. Other arrays are gathered.
    """
    signature: Any = inspect.signature(function)
    leader = [*names_with(Role.LEADING, function), *signature.parameters][0]
    static, ordinal, grids = (names_with(role, function) for role in (Role.STATIC, Role.ORDINAL, Role.GRID))
    kept_split = (leader, *names_with(Role.SPLIT, function)) if sharded else ()

    def converted(name: str, leaf: Any) -> Any:
        if isinstance(leaf, Opaque):
            return _on_target(leaf if sharded else leaf.split_over(None))
        return leaf if _is_opaque(leaf) else _numbers(name, leaf, name in kept_split)

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():  # it cannot trace JAX, so its graph breaks here
            return torch.compiler.disable(adapt)(*args, **kwargs)
        return adapt(*args, **kwargs)

    def adapt(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        options = {name: given.pop(name) for name in static if name in given}
        paths, tree = jax.tree.flatten_with_path(given, is_leaf=_is_leaf)
        named = [(path[0].key, leaf) for path, leaf in paths]
        tracked = [index for index, (name, leaf) in enumerate(named) if name not in ordinal and _wants_gradient(leaf)]
        indexed = ((path, leaf) for path, leaf in paths if hasattr(leaf, "iloc") and path[0].key not in grids)
        check_same_order({getattr(path[-1], "name", path[0].key): leaf for path, leaf in indexed})

        def applied(leaves: list[Any], callee: Callable[..., Any] = function) -> Any:
            return callee(**jax.tree.unflatten(tree, jax.tree.map(_fresh, leaves)), **options)

        def run(*stand_ins: AnyArray, callee: Callable[..., Any] = function) -> Any:
            replaced = dict(zip(tracked, stand_ins, strict=False))
            return applied([converted(name, replaced.get(i, leaf)) for i, (name, leaf) in enumerate(named)], callee)

        # Inside a transform the caller's precision holds: switching it there breaks JAX's derivative rules.
        if inside_transform():
            leaves = [converted(name, leaf) for name, leaf in named]
            if set(given) <= set(ordinal):
                return _map_arrays(jnp.asarray, applied(leaves))
            return isolated(lambda leaves: _map_arrays(jnp.asarray, applied(leaves)), leaves, may_fail=may_fail)
        leading = _leading_array(given[leader])
        if isinstance(leading, Opaque):  # it serves every array type, so the other arguments decide
            leading = next((leaf for _, leaf in named if library_of(leaf) != "numpy"), leading)
        location = Location.of(leading)
        tensors = [named[index][1] for index in tracked]
        if tensors and location.library != "torch":
            location = Location.of(tensors[0])  # only a tensor can carry the gradient
        place = target_for(location, _locations(leaf for _, leaf in named if not is_key(leaf)))
        with jax.enable_x64(True), targeting(place):
            if tensors:
                from hazax.interop.autograd import with_autograd

                # Torch notices if a tensor that it tracks is changed before `backward`. The others could be, unseen.
                named = [
                    (name, leaf if i in tracked else _copied(leaf, functools.partial(converted, name)))
                    for i, (name, leaf) in enumerate(named)
                ]
                only_leader = [named[index][0] for index in tracked] == [leader]
                shortcut = functools.partial(run, callee=with_slope) if with_slope and only_leader else None
                return with_autograd(run, tensors, location, place, shortcut)
            result = run()
            # The caller may overwrite the arrays that JAX borrowed as soon as we return.
            borrowed = any(library_of(leaf) != "jax" and np.ndim(leaf) for _, leaf in named if not _is_opaque(leaf))
            return _received(location, jax.block_until_ready(result) if borrowed else result)

    return call
