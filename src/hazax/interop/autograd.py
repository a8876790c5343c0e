"""Torch's autograd, and `torch.func`, through any JAX function. Imported only when Torch tracks a tensor."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from hazax._core.arrays import is_float, is_traced
from hazax._core.internals import inside_torch_transform
from hazax._core.platforms import targeting
from hazax._core.roles import AnyArray
from hazax.interop.arguments import is_opaque
from hazax.interop.exchange import Location, has_tangent, take_in

Flat = Callable[..., list[AnyArray]]
"""A function from arrays to a list of arrays."""


class _Call(NamedTuple):
    function: Flat
    target: Any
    """Where JAX computes."""
    locations: Callable[[int], Location]
    """Where each result goes."""

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        with jax.enable_x64(True), targeting(self.target):
            yield

    def received(self, arrays: Sequence[AnyArray]) -> tuple[Any, ...]:
        """As copies, since a pullback may hold on to a result, which the caller is free to overwrite."""
        locations = list(map(self.locations, range(len(arrays))))
        arrays = [values.copy() if isinstance(values, np.ndarray) else values for values in arrays]
        if len(set(locations)) == 1:
            return tuple(locations[0].receive_all(arrays))
        return tuple(location.receive(values) for location, values in zip(locations, arrays, strict=True))


def _varying(function: Flat, arrays: Sequence[AnyArray], inputs: list[int], outputs: list[int]) -> Flat:
    """`function` from some of its inputs to some of its outputs, with the other inputs held at `arrays`."""

    def part(*moved: AnyArray) -> list[AnyArray]:
        results = function(*(dict(enumerate(arrays)) | dict(zip(inputs, moved, strict=True))).values())
        return [results[j] for j in outputs]

    return part


def _given(values: Sequence[Any]) -> list[int]:
    return [j for j, value in enumerate(values) if value is not None]


def _spread(values: Sequence[Any], positions: list[int], count: int) -> tuple[Any, ...]:
    return tuple(map(dict(zip(positions, values, strict=True)).get, range(count)))


def _pulled_back(call: _Call, tensors: Sequence[Any], are_wanted: Sequence[bool], cotangents: Sequence[Any]) -> Any:
    """The cotangents of `tensors`, themselves recorded in Torch's graph."""
    inputs, outputs, count = (
        [j for j, is_wanted in enumerate(are_wanted) if is_wanted],
        _given(cotangents),
        len(tensors),
    )

    def pull(*arrays: AnyArray) -> list[AnyArray]:
        pullback = jax.vjp(_varying(call.function, arrays[:count], inputs, outputs), *(arrays[j] for j in inputs))[1]
        return list(pullback(list(arrays[count:])))

    locations = [Location.of(tensors[j]) for j in inputs]
    pulling = _Call(pull, call.target, locations.__getitem__)
    return _spread(_Transformable.apply(pulling, *tensors, *(cotangents[j] for j in outputs)), inputs, count)


class _Transformable(torch.autograd.Function):
    """Each of Torch's transforms of it is the same again, of JAX's transform of its function."""

    @staticmethod
    def forward(call: _Call, *tensors: Any) -> tuple[Any, ...]:
        with call.computing():
            return call.received(call.function(*map(take_in, tensors)))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        context.call, *tensors = inputs
        context.are_real = [result.is_floating_point() for result in results]
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, *_pulled_back(context.call, context.saved_tensors, context.needs_input_grad[1:], cotangents)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        call, count = context.call, len(tangents)
        inputs, outputs = _given(tangents), [j for j, is_real in enumerate(context.are_real) if is_real]

        def push(*arrays: AnyArray) -> list[AnyArray]:
            function = _varying(call.function, arrays[:count], inputs, outputs)
            return jax.jvp(function, tuple(arrays[j] for j in inputs), arrays[count:])[1]

        pushing = _Call(push, call.target, lambda j: call.locations(outputs[j]))
        moves = _Transformable.apply(pushing, *context.saved_tensors, *(tangents[j] for j in inputs))
        return _spread(moves, outputs, len(context.are_real))

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], call: _Call, *tensors: Any) -> tuple[Any, Any]:
        results = _Transformable.apply(call._replace(function=jax.vmap(call.function, tuple(axes[1:]))), *tensors)
        return results, (0,) * len(results)


class _Recorded(torch.autograd.Function):
    """For plain autograd, which is quicker with a pullback, or a loss's slope, kept from the forward pass."""

    @staticmethod
    def forward(context: Any, call: _Call, shortcut: Any, *tensors: Any) -> tuple[Any, ...]:
        context.call, context.slope = call, None
        context.save_for_backward(*tensors)
        if shortcut is not None:  # Torch keeps the slope, so the backward pass neither calls JAX nor waits for it
            value, context.slope = call.locations(0).receive_all(list(shortcut(take_in(tensors[0]))))
            return (value,)
        outputs, context.pull = jax.vjp(call.function, *map(take_in, tensors))
        results = call.received(outputs)
        context.outputs = [jax.ShapeDtypeStruct(values.shape, values.dtype) for values in outputs]
        context.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        context.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        call, tensors = context.call, context.saved_tensors  # that raises if one was changed in place
        if torch.is_grad_enabled() or inside_torch_transform():
            return None, None, *_pulled_back(call, tensors, context.needs_input_grad[2:], cotangents)
        if context.slope is not None:
            return None, None, context.slope.view(tensors[0].shape) * cotangents[0]

        def filled(cotangent: Any, output: Any) -> AnyArray:
            if cotangent is None:
                return np.zeros(output.shape, output.dtype if is_float(output) else jax.dtypes.float0)
            return take_in(cotangent)

        with call.computing():
            pulled = context.pull(list(map(filled, cotangents, context.outputs)))
            return None, None, *call._replace(locations=lambda j: Location.of(tensors[j])).received(pulled)


def with_autograd(
    function: Callable[..., Any], tensors: Sequence[Any], location: Location, target: Any, shortcut: Any = None
) -> Any:
    """`function(*tensors)`, computed on `target`, as tensors at `location` that are recorded in Torch's graph.

    `shortcut`, for a scalar function of one tensor, gives its value and gradient together.
    """
    structure: list[Any] = [jax.tree.structure(0), [None]]

    def flat(*arrays: AnyArray) -> list[AnyArray]:
        leaves, tree = jax.tree.flatten(function(*arrays), is_leaf=is_opaque)
        structure[:] = tree, [leaf if is_opaque(leaf) else None for leaf in leaves]
        if is_traced(structure[1]):
            raise TypeError("torch.func.vmap cannot map over risk_sets. Use cox.loss, which takes times, or jax.vmap.")
        return [leaf for leaf in leaves if not is_opaque(leaf)]

    call = _Call(flat, target, lambda _: location)
    is_plain = not inside_torch_transform() and not any(map(has_tangent, tensors))
    results = iter(_Recorded.apply(call, shortcut, *tensors) if is_plain else _Transformable.apply(call, *tensors))
    tree, opaque = structure
    return jax.tree.unflatten(tree, [next(results) if leaf is None else leaf for leaf in opaque])
