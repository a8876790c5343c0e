"""Keep a failed lane out of the gradient of whatever does not read it.

Reverse mode multiplies a lane's zero cotangent by its NaN derivatives, and `vmap` adds that NaN into the gradient of
any argument that the lanes share. So a function's tangents pass two gates, which do nothing in forward mode. In
reverse, the exit tells the entry whether any result was read. If none was, the entry turns what is not finite into 0.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from hazax._core.arrays import broadcasting, concrete_value, is_float, is_traced
from hazax._core.internals import batch_in_every_vmap, with_lanes_first

# Both are the identity on (tangent, signal), which have one shape. Further operands only show which lanes there are.
_gate = Primitive("hazax_lane_gate")
_gate.multiple_results = True


def _unchanged(tangent: Any, signal: Any, *lanes: Any, is_entry: bool) -> list[Any]:
    return [tangent, signal]


def _gate_jvp(primals: Any, tangents: Any, is_entry: bool) -> Any:
    moves = map(ad.instantiate_zeros, tangents[:2])
    return _gate.bind(*primals, is_entry=is_entry), _gate.bind(*moves, *primals[2:], is_entry=is_entry)


def _gate_transpose(cotangents: Any, *operands: Any, is_entry: bool) -> list[Any]:
    cotangent, was_read = map(ad.instantiate_zeros, cotangents)
    if is_entry:
        results = [jnp.where((was_read > 0) | jnp.isfinite(cotangent), cotangent, 0), jnp.zeros_like(was_read)]
    else:
        results = [cotangent, (cotangent != 0).astype(cotangent.dtype)]
    return [results[j] if ad.is_undefined_primal(operand) else None for j, operand in enumerate(operands)]


def _gate_batched(axis: Any, operands: Any, dimensions: Any, is_entry: bool) -> Any:
    """A shared tangent becomes one for each lane, so that the lanes are gated before they are summed."""
    if all(dimension is None for dimension in dimensions):
        return _gate.bind(*operands, is_entry=is_entry), [None, None]
    pair = (with_lanes_first(operands[j], dimensions[j], axis) for j in range(2))
    return _gate.bind(*pair, *operands[2:], is_entry=is_entry), [0, 0]


_gate.def_impl(_unchanged)
_gate.def_abstract_eval(_unchanged)
mlir.register_lowering(_gate, mlir.lower_fun(_unchanged, multiple_results=True))
ad.primitive_jvps[_gate] = _gate_jvp
ad.primitive_transposes[_gate] = _gate_transpose
batch_in_every_vmap(_gate, _gate_batched)


def _gated(push: Callable[[Any], tuple[Any, Any]], tangents: Any, primals: Any) -> tuple[Any, Any]:
    """`push(tangents)`, which gives (results, their tangents), with those tangents behind the gates."""
    lanes, signals = jax.lax.stop_gradient([leaf for leaf in jax.tree.leaves(primals) if is_traced(leaf)]), []

    def enter(tangent: Array) -> Array:
        if not is_float(jax.typeof(tangent)):
            return tangent
        tangent, signal = _gate.bind(tangent, jnp.zeros_like(tangent), *lanes, is_entry=True)
        signals.append(signal.sum().astype(jnp.float32))
        return tangent

    def leave(tangent: Array) -> Array:
        if not is_float(tangent) or not signals:
            return tangent
        signal = functools.reduce(jnp.add, signals).astype(tangent.dtype) * jnp.ones_like(tangent)
        return _gate.bind(tangent, signal, is_entry=False)[0]

    results, moves = push(jax.tree.map(enter, tangents))
    return results, jax.tree.map(leave, moves)


def moving_leaves(primals: Any, tangents: Any) -> tuple[dict[int, Any], dict[int, Any], Callable[[Any], Any]]:
    """The leaves whose tangents are not symbolic zeros, those tangents, and a function that puts such leaves back."""
    leaves, tree = jax.tree.flatten(primals)
    moves = {j: move for j, move in enumerate(jax.tree.leaves(tangents)) if not isinstance(move, SymbolicZero)}

    def rebuilt(moved: dict[int, Any]) -> Any:
        return jax.tree.unflatten(tree, (dict(enumerate(leaves)) | moved).values())

    return {j: leaves[j] for j in moves}, moves, rebuilt


def isolated(function: Callable[..., Any], *arguments: Any, may_fail: bool = True) -> Any:
    """`function(*arguments)` as one lane. It must close over no traced value."""
    leaves, tree = jax.tree.flatten(arguments)
    traced = {j: leaf for j, leaf in enumerate(leaves) if is_traced(leaf)}
    # Under a plain `grad` bad input raises, so only a fit can fail.
    may_fail = may_fail or is_traced(list(map(concrete_value, traced.values())))
    if not may_fail or not any(map(is_float, traced.values())):
        return function(*arguments)
    constants = {j: None if j in traced else leaf for j, leaf in enumerate(leaves)}

    def run(values: dict[int, Array]) -> Any:
        return function(*jax.tree.unflatten(tree, (constants | values).values()))

    @broadcasting
    def rule(primals: Any, tangents: Any) -> tuple[Any, Any]:
        moving, moves, rebuilt = moving_leaves(primals, tangents)
        return _gated(lambda moves: jax.jvp(lambda moved: run(*rebuilt(moved)), (moving,), (moves,)), moves, primals)

    lane = jax.custom_jvp(run)
    lane.defjvp(rule, symbolic_zeros=True)
    return lane(traced)
