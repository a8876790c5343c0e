"""The wrapper that gives every public pure function the same treatment of array types, devices and precision."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np

from hazax.arrays import AnyArray, inside_transform, is_key, is_sparse, is_traced, namespace
from hazax.checks import check_same_order
from hazax.interop.devices import target_for
from hazax.interop.exchange import Home, library_of, take_in
from hazax.interop.machine import target, targeting
from hazax.lanes import isolated
from hazax.risk.index import RiskSets

Parameters = ParamSpec("Parameters")

_LEADERS = ("X", "eta", "data")
_ALWAYS_STATIC = ("ties", "kind", "transform", "max_ties", "workspace_mib")
# Only their order matters, so results do not depend on them smoothly.
_NEVER_DIFFERENTIATED = ("time", "event", "start", "strata", "cluster", "subject_id")
_NOT_PER_ROW = ("times", "q")


def _numbers(name: str, values: Any, keep_shards: bool) -> AnyArray:
    if type(values) is tuple and len({np.ndim(part) for part in values}) > 1:
        raise TypeError(f"{name} is a tuple of unlike arrays, such as (survival, times). Pass the one that is meant.")
    array = take_in(values, keep_shards)
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, np.floating):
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
    return values if isinstance(values, RiskSets) or is_key(values) else values.copy()


def _on_target(risk: RiskSets) -> RiskSets:
    """An index that was built on another GPU follows the other arguments."""
    if target() is None or namespace(risk.end) is np or is_traced(risk):
        return risk
    return jax.tree.map(take_in, risk)


def _homes(leaves: Iterable[Any]) -> Iterator[Home]:
    for leaf in leaves:
        yield Home.of(leaf.end if isinstance(leaf, RiskSets) else leaf)


def _received(home: Home, result: Any) -> Any:
    leaves, tree = jax.tree.flatten(result, is_leaf=_is_opaque)
    arrays = iter(home.receive_all([leaf for leaf in leaves if not _is_opaque(leaf)]))
    return jax.tree.unflatten(tree, [leaf if _is_opaque(leaf) else next(arrays) for leaf in leaves])


def _is_opaque(value: Any) -> bool:
    return isinstance(value, RiskSets) or is_sparse(value) or is_key(value)


def _is_leaf(value: Any) -> bool:
    """Lists and plain tuples are arrays to a user, unless they hold models. Named tuples are results coming back."""
    return _is_opaque(value) or (type(value) in (list, tuple) and not (value and dataclasses.is_dataclass(value[0])))


def _map_arrays(convert: Callable[[AnyArray], Any], result: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if _is_opaque(leaf) else convert(leaf), result, is_leaf=_is_opaque)


def _wants_gradient(name: str, value: Any) -> bool:
    tracked = library_of(value) == "torch" and value.requires_grad and name not in _NEVER_DIFFERENTIATED
    return tracked and sys.modules["torch"].is_grad_enabled()


def adapted(
    function: Callable[Parameters, Any],
    static: tuple[str, ...] = (),
    with_slope: Callable[..., Any] | None = None,
    sharded: bool = False,
) -> Callable[Parameters, Any]:
    """Let a pure function take any array type, keep float64 whatever JAX's flag says, and answer in kind.

    Results follow `X`, or `eta`, or else the first argument. The `static` arguments are not arrays.
    `with_slope` gives a scalar function's value and its gradient in `eta` in one call, which spares Torch a trace.
    A `sharded` function keeps the leading argument, `eta` and `penalties` split. Other arrays are gathered.
    """
    signature: Any = inspect.signature(function)
    leader = next(name for name in (*_LEADERS, *signature.parameters) if name in signature.parameters)

    is_fit = "max_iter" in signature.parameters

    def converted(name: str, leaf: Any) -> Any:
        if isinstance(leaf, RiskSets):
            return _on_target(leaf if sharded else leaf.split_over(None))
        return leaf if _is_opaque(leaf) else _numbers(name, leaf, sharded and name in (leader, "eta", "penalties"))

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():  # it cannot trace JAX, so its graph breaks here
            return torch.compiler.disable(adapt)(*args, **kwargs)
        return adapt(*args, **kwargs)

    def adapt(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        options = {name: given.pop(name) for name in (*static, *_ALWAYS_STATIC) if name in given}
        paths, tree = jax.tree.flatten_with_path(given, is_leaf=_is_leaf)
        named = [(path[0].key, leaf) for path, leaf in paths]
        tracked = [index for index, item in enumerate(named) if _wants_gradient(*item)]
        indexed = ((path, leaf) for path, leaf in paths if hasattr(leaf, "iloc") and path[0].key not in _NOT_PER_ROW)
        check_same_order({getattr(path[-1], "name", path[0].key): leaf for path, leaf in indexed})

        def applied(leaves: list[Any], callee: Callable[..., Any] = function) -> Any:
            return callee(**jax.tree.unflatten(tree, jax.tree.map(_fresh, leaves)), **options)

        def run(*stand_ins: AnyArray, callee: Callable[..., Any] = function) -> Any:
            replaced = dict(zip(tracked, stand_ins, strict=False))
            return applied([converted(name, replaced.get(i, leaf)) for i, (name, leaf) in enumerate(named)], callee)

        # Inside a transform the caller's precision holds: switching it there breaks JAX's derivative rules.
        if inside_transform():
            leaves = [converted(name, leaf) for name, leaf in named]
            if set(given) <= set(_NEVER_DIFFERENTIATED):
                return _map_arrays(jnp.asarray, applied(leaves))
            return isolated(lambda leaves: _map_arrays(jnp.asarray, applied(leaves)), leaves, may_fail=is_fit)
        home = Home.of(given[leader].X if leader == "data" and hasattr(given[leader], "X") else given[leader])
        tensors = [named[index][1] for index in tracked]
        if tensors and home.library != "torch":
            home = Home.of(tensors[0])  # only a tensor can carry the gradient
        place = target_for(home, _homes(leaf for _, leaf in named if not is_key(leaf)))
        with jax.enable_x64(True), targeting(place):
            if tensors:
                from hazax.interop.autograd import with_autograd

                # Torch notices if a tensor that it tracks is changed before `backward`. The others could be, unseen.
                named = [
                    (name, leaf if i in tracked else _copied(leaf, functools.partial(converted, name)))
                    for i, (name, leaf) in enumerate(named)
                ]
                only_eta = [named[index][0] for index in tracked] == ["eta"]
                shortcut = functools.partial(run, callee=with_slope) if with_slope and only_eta else None
                return with_autograd(run, tensors, home, place, shortcut)
            result = run()
            # The caller may overwrite the arrays that JAX borrowed as soon as we return.
            borrowed = any(library_of(leaf) != "jax" and np.ndim(leaf) for _, leaf in named if not _is_opaque(leaf))
            return _received(home, jax.block_until_ready(result) if borrowed else result)

    return call
