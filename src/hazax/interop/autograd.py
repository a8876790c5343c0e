"""Torch autograd through any JAX function. Imported only when a tensor requires grad."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from hazax.arrays import AnyArray
from hazax.interop.exchange import Home, take_in

Flat = Callable[..., list[AnyArray]]
"""A function from arrays to a list of arrays."""


def _is_float(values: AnyArray) -> bool:
    return bool(jnp.issubdtype(values.dtype, np.floating))


def _pullback(function: Flat, n_inputs: int, used: list[int]) -> Flat:
    """From the inputs and the cotangents of the `used` outputs, to the inputs' cotangents."""

    def pull(*arrays: AnyArray) -> list[AnyArray]:
        def chosen(*inputs: AnyArray) -> list[AnyArray]:
            outputs = function(*inputs)
            return [outputs[index] for index in used]

        return list(jax.vjp(chosen, *arrays[:n_inputs])[1](list(arrays[n_inputs:])))

    return pull


def _from_slope(value_and_slope: Callable[..., Any], eta: AnyArray) -> tuple[list[AnyArray], Any]:
    value, slope = value_and_slope(eta)
    return [value], lambda cotangents: [take_in(slope).reshape(eta.shape) * cotangents[0]]


class _Bridge(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, function: Flat, homes: Callable[[int], Home], shortcut: Any, *tensors: Any
    ) -> tuple[Any, ...]:
        with jax.enable_x64(True):
            arrays = list(map(take_in, tensors))
            outputs, context.pull = jax.vjp(function, *arrays) if shortcut is None else _from_slope(shortcut, *arrays)
            # The pullback may hold on to an output, which the caller is free to overwrite.
            results = tuple(homes(index).receive(values).clone() for index, values in enumerate(outputs))
        context.function, context.outputs = function, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs]
        context.save_for_backward(*tensors)
        context.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        context.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        tensors = context.saved_tensors  # raises if one was changed in place
        homes = [Home.of(tensor) for tensor in tensors]
        if torch.is_grad_enabled():  # a graph is wanted, so the pullback is itself a bridged function
            used = [index for index, cotangent in enumerate(cotangents) if cotangent is not None]
            pull = _pullback(context.function, len(tensors), used)
            return (
                None,
                None,
                None,
                *_Bridge.apply(pull, homes.__getitem__, None, *tensors, *(cotangents[i] for i in used)),
            )

        def filled(cotangent: Any, output: Any) -> AnyArray:
            if cotangent is None:
                return np.zeros(output.shape, output.dtype if _is_float(output) else jax.dtypes.float0)
            return take_in(cotangent)

        with jax.enable_x64(True):
            gradients = context.pull(list(map(filled, cotangents, context.outputs)))
            return None, None, None, *(home.receive(values) for home, values in zip(homes, gradients, strict=True))


def with_autograd(function: Callable[..., Any], tensors: Sequence[Any], home: Home, shortcut: Any = None) -> Any:
    """`function(*tensors)`, a pytree of tensors on `home`, recorded in Torch's graph.

    `shortcut`, for a scalar function of one tensor, gives its value and gradient together.
    """
    structure = [jax.tree.structure(0)]

    def flat(*arrays: AnyArray) -> list[AnyArray]:
        leaves, tree = jax.tree.flatten(function(*arrays))
        structure.append(tree)
        return leaves

    results = _Bridge.apply(flat, lambda _: home, shortcut, *tensors)
    return jax.tree.unflatten(structure[-1], results)
