"""The wrapper that gives every public pure function the same treatment of array types, devices and precision."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import broadcasting, is_float, is_key, is_traced, namespace, stop_gradient
from hazax._core.checks import check_same_order
from hazax._core.internals import inside_torch_transform, inside_transform
from hazax._core.lanes import isolated
from hazax._core.platforms import target, targeting
from hazax._core.roles import AnyArray, Role, names_with
from hazax.interop.arguments import FlatArguments, Nested, Opaque, is_opaque
from hazax.interop.devices import target_for
from hazax.interop.exchange import Location, has_tangent, library_of, take_in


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
    if type(values) is np.ndarray:
        return values.view()
    return jax.tree.map(_fresh, values) if isinstance(values, Opaque) else values


def _on_target(value: Opaque) -> Opaque:
    """An index that was built on another GPU follows the other arguments."""
    if target() is None or namespace(value.anchor) is np or is_traced(value):
        return value
    return jax.tree.map(take_in, value)


def _received(location: Location, result: Any) -> Any:
    leaves, tree = jax.tree.flatten(result, is_leaf=is_opaque)
    arrays = iter(location.receive_all([leaf for leaf in leaves if not is_opaque(leaf)]))
    return jax.tree.unflatten(tree, [leaf if is_opaque(leaf) else next(arrays) for leaf in leaves])


def _as_jax(result: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if is_opaque(leaf) else jnp.asarray(leaf), result, is_leaf=is_opaque)


def _result_location(leading: Any, leaves: list[Any]) -> Location:
    """A record, such as `models.Data`, declares which of its fields leads. If no array does, the others decide."""
    if dataclasses.is_dataclass(leading) and (fields := names_with(Role.LEADING, type(leading))):
        leading = getattr(leading, fields[0])
    if leading is None or isinstance(leading, Opaque | Nested | dict):
        leading = next((leaf for leaf in leaves if library_of(leaf) != "numpy" and not is_key(leaf)), None)
    return Location.of(leading)


def _check_indexes(given: dict[str, Any]) -> None:
    """Of the arguments, and of the fields of a record among them."""
    rows: dict[str, Any] = {}
    for name, value in given.items():
        rows |= vars(value) if dataclasses.is_dataclass(value) else {name: value}
    check_same_order(rows)


class _Adapter:
    """Calls one pure function. The annotations of its arguments declare their `Role`."""

    def __init__(self, function: Callable[..., Any], with_slope: Any, sharded: bool, may_fail: bool):
        self.function, self.with_slope, self.sharded, self.may_fail = function, with_slope, sharded, may_fail
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters
        self.positional = [name for name, one in parameters.items() if one.kind is one.POSITIONAL_OR_KEYWORD]
        self.leader = [*names_with(Role.LEADING, function), *parameters][0]
        self.static, self.ordinal, self.grids = (
            names_with(role, function) for role in (Role.STATIC, Role.ORDINAL, Role.GRID)
        )
        self.kept_split = (self.leader, *names_with(Role.SPLIT, function)) if sharded else ()

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """`Signature.bind` is slow for a training step, so it is only asked to word an error."""
        given = dict(zip(self.positional, args, strict=False)) | kwargs
        is_sound = len(given) == len(args) + len(kwargs) and kwargs.keys() <= self.signature.parameters.keys()
        return given if is_sound and self.leader in given else self.signature.bind(*args, **kwargs).arguments

    def _converted(self, name: str, leaf: Any) -> Any:
        if type(leaf) is not np.ndarray and is_opaque(leaf):
            return _on_target(leaf if self.sharded else leaf.split_over(None)) if isinstance(leaf, Opaque) else leaf
        return _numbers(name, leaf, name in self.kept_split)

    def _copied(self, name: str, leaf: Any) -> Any:
        if library_of(leaf) == "torch" and leaf.is_cuda:  # JAX would compile a copy for every length
            return self._converted(name, leaf.detach().clone())
        values = self._converted(name, leaf)
        return values if isinstance(values, Opaque) or is_key(values) else values.copy()

    def _tracked(self, flat: FlatArguments) -> list[int]:
        """The tensors that Torch must see go in. Under `torch.func`, any other could not be read."""
        torch = sys.modules.get("torch")
        if torch is None:
            return []
        tensors = [j for j, leaf in enumerate(flat.leaves) if isinstance(leaf, torch.Tensor)]
        if inside_torch_transform() or any(has_tangent(flat.leaves[j]) for j in tensors):
            return tensors
        wanted = tensors if torch.is_grad_enabled() else []
        return [j for j in wanted if flat.leaves[j].requires_grad and flat.names[j] not in self.ordinal]

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = self._named(args, kwargs)
        options = {name: given.pop(name) for name in self.static if name in given}
        flat = FlatArguments.of(given)
        if any(hasattr(leaf, "iloc") for leaf in flat.leaves):
            _check_indexes({name: value for name, value in given.items() if name not in self.grids})

        @broadcasting
        def applied(arrays: list[Any], callee: Callable[..., Any] = self.function) -> Any:
            return callee(**flat.rebuilt(list(map(_fresh, arrays))), **options)

        # Inside a transform the caller's precision holds: switching it there breaks JAX's derivative rules.
        if inside_transform():
            arrays = list(map(self._converted, flat.names, flat.leaves))
            if set(given) <= set(self.ordinal):
                return _as_jax(applied(arrays))
            return isolated(lambda arrays: _as_jax(applied(arrays)), arrays, may_fail=self.may_fail)
        location, tracked = _result_location(given.get(self.leader), flat.leaves), self._tracked(flat)
        if tracked and location.library != "torch":
            location = Location.of(flat.leaves[tracked[0]])  # only a tensor can carry the gradient
        anchors = (leaf.anchor if isinstance(leaf, Opaque) else leaf for leaf in flat.leaves if not is_key(leaf))
        place = target_for(location, map(Location.of, anchors))
        with jax.enable_x64(True), targeting(place):
            if tracked:
                return self._with_autograd(applied, flat, tracked, location, place)
            result = applied(list(map(self._converted, flat.names, flat.leaves)))
            # The caller may overwrite the arrays that JAX borrowed as soon as we return.
            borrowed = any(library_of(leaf) != "jax" and np.ndim(leaf) for leaf in flat.leaves if not is_opaque(leaf))
            return _received(location, jax.block_until_ready(result) if borrowed else result)

    def _with_autograd(
        self, applied: Callable[..., Any], flat: FlatArguments, tracked: list[int], location: Location, place: Any
    ) -> Any:
        from hazax.interop.autograd import with_autograd

        # Torch notices if a tensor that it tracks is changed before `backward`. The others could be, unseen.
        named = enumerate(zip(flat.names, flat.leaves, strict=True))
        copies = [None if j in tracked else self._copied(name, leaf) for j, (name, leaf) in named]

        def run(*arrays: AnyArray, callee: Callable[..., Any] = self.function) -> Any:
            leaves = copies.copy()
            for j, array in zip(tracked, arrays, strict=True):
                array = self._converted(flat.names[j], array)
                leaves[j] = stop_gradient(array) if flat.names[j] in self.ordinal else array
            return applied(leaves, callee)

        has_shortcut = self.with_slope and [flat.names[j] for j in tracked] == [self.leader]
        shortcut = functools.partial(run, callee=self.with_slope) if has_shortcut else None
        return with_autograd(run, [flat.leaves[j] for j in tracked], location, place, shortcut)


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
    adapter = _Adapter(function, with_slope, sharded, may_fail)

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():  # it cannot trace JAX, so its graph breaks here
            return torch.compiler.disable(adapter.__call__)(args, kwargs)
        return adapter(args, kwargs)

    return call
