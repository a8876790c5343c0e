"""Torch autograd through any JAX function. Imported only when a tensor requires grad."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from hazax._core.arrays import is_float
from hazax._core.platforms import targeting
from hazax._core.roles import AnyArray
from hazax.interop.exchange import Location, take_in

Flat = Callable[..., list[AnyArray]]
"""A function from arrays to a list of arrays."""


def _pullback(function: Flat, n_inputs: int, used: list[int]) -> Flat:
    """From the inputs and the cotangents of the `used` outputs, to the inputs' cotangents."""

    def pull(*arrays: AnyArray) -> list[AnyArray]:
        def chosen(*inputs: AnyArray) -> list[AnyArray]:
            outputs = function(*inputs)
            return [outputs[index] for index in used]

        return list(jax.vjp(chosen, *arrays[:n_inputs])[1](list(arrays[n_inputs:])))

    return pull


class _Places(NamedTuple):
    target: Any
    """Where JAX computes."""
    locations: Callable[[int], Location]
    """Where each result goes."""


def _received(locations: Sequence[Location], arrays: Sequence[AnyArray]) -> list[Any]:
    if len(set(locations)) == 1:
        return locations[0].receive_all(list(arrays))
    return [location.receive(values) for location, values in zip(locations, arrays, strict=True)]


class _Bridge(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Flat, places: _Places, shortcut: Any, *tensors: Any) -> tuple[Any, ...]:
        with jax.enable_x64(True), targeting(places.target):
            arrays = list(map(take_in, tensors))
            if shortcut is None:
                outputs, context.pull = jax.vjp(function, *arrays)
                received = _received(list(map(places.locations, range(len(outputs)))), outputs)
                context.slope = None
            else:  # Torch keeps the slope, so the backward pass neither calls JAX nor waits for it
                *outputs, slope = shortcut(*arrays)
                *received, context.slope = _received([places.locations(0), Location.of(tensors[0])], [*outputs, slope])
        # The pullback may hold on to an output, which the caller is free to overwrite.
        results = tuple(values.clone() for values in received)
        context.function, context.outputs = function, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs]
        context.target = places.target
        context.save_for_backward(*tensors)
        context.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        context.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        tensors = context.saved_tensors  # raises if one was changed in place
        locations = [Location.of(tensor) for tensor in tensors]
        if torch.is_grad_enabled():  # a graph is wanted, so the pullback is itself a bridged function
            used = [index for index, cotangent in enumerate(cotangents) if cotangent is not None]
            pull, places = (
                _pullback(context.function, len(tensors), used),
                _Places(context.target, locations.__getitem__),
            )
            return None, None, None, *_Bridge.apply(pull, places, None, *tensors, *(cotangents[i] for i in used))
        if context.slope is not None:
            slope = context.slope.reshape(tensors[0].shape)
            return None, None, None, None if cotangents[0] is None else slope * cotangents[0]

        def filled(cotangent: Any, output: Any) -> AnyArray:
            if cotangent is None:
                return np.zeros(output.shape, output.dtype if is_float(output) else jax.dtypes.float0)
            return take_in(cotangent)

        with jax.enable_x64(True), targeting(context.target):
            return None, None, None, *_received(locations, context.pull(list(map(filled, cotangents, context.outputs))))


def with_autograd(
    function: Callable[..., Any], tensors: Sequence[Any], location: Location, target: Any, shortcut: Any = None
) -> Any:
    """`function(*tensors)`, computed on `target`, as tensors at `location` that are recorded in Torch's graph.

    `shortcut`, for a scalar function of one tensor, gives its value and gradient together.
    """
    structure = [jax.tree.structure(0)]

    def flat(*arrays: AnyArray) -> list[AnyArray]:
        leaves, tree = jax.tree.flatten(function(*arrays))
        structure.append(tree)
        return leaves

    results = _Bridge.apply(flat, _Places(target, lambda _: location), shortcut, *tensors)
    return jax.tree.unflatten(structure[-1], results)
