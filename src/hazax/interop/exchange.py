"""The one place where arrays cross between the caller's library and ours, by DLPack.

Inside hazax, host data is NumPy and everything else is JAX. Call these with x64 on, or 64-bit data is narrowed.
"""

import contextlib
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax.arrays import AnyArray, is_spread, is_traced
from hazax.sharding import Shards, collected

_GPU_ALIGNMENT = 16  # bytes; JAX accepts a view that is not aligned to this, and fails later


def library_of(values: Any) -> str:
    """Neither Torch nor CuPy is imported here: if one is not loaded, `values` cannot be its array."""
    if type(values) is np.ndarray:
        return "numpy"
    for library, name in [("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array")]:
        if isinstance(values, getattr(sys.modules.get(library), name, ())):
            return library
    return "numpy"


def _is_on_host(values: jax.Array) -> bool:
    return not is_traced(values) and [device.platform for device in values.devices()] == ["cpu"]


def _from_torch(tensor: Any) -> AnyArray:
    import torch

    tensor = tensor.detach().resolve_neg()
    if tensor.device.type == "cpu":
        return np.from_dlpack(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)  # NumPy has no bfloat16
    if not tensor.is_cuda:
        raise TypeError(f"JAX cannot read a Torch tensor on {tensor.device}. Move it with .cpu() or .cuda().")
    # Torch exports only from its current device. JAX names its stream, which Torch makes wait for the current one.
    with torch.cuda.device(tensor.device):
        dense = tensor.is_contiguous() or (tensor.ndim == 2 and tensor.T.is_contiguous())
        if not dense or tensor.data_ptr() % _GPU_ALIGNMENT:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        return jnp.from_dlpack(tensor)


def _from_cupy(array: Any) -> AnyArray:
    with array.device:
        dense = array.flags.c_contiguous or array.flags.f_contiguous
        return jnp.from_dlpack(array if dense and not array.data.ptr % _GPU_ALIGNMENT else array.copy())


def take_in(values: Any, keep_shards: bool = False) -> AnyArray:
    """The caller's array as NumPy if it is on the host, and as JAX otherwise. It may share the caller's memory.

    One that is spread over devices is gathered to the host, unless its rows are split and `keep_shards` is set.
    """
    library = library_of(values)
    if library == "jax" and is_spread(values):
        return values if keep_shards and Shards.of(values) else collected(values)
    if library == "jax" and not keep_shards and is_traced(values) and (shards := Shards.of(values)):
        return shards.place(values, None)
    if library in ("torch", "cupy"):
        values = _from_torch(values) if library == "torch" else _from_cupy(values)
    if library != "numpy" and isinstance(values, jax.Array) and not _is_on_host(values):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        is_number = values.dtype.kind in "biuf"
        return np.where(values.mask, np.nan, np.asarray(values, float if is_number else object))
    return np.asarray(values)


class Home(NamedTuple):
    """An array library and a device. It holds no array, so a fitted model can keep and pickle it."""

    library: str = "numpy"
    platform: str = "cpu"
    number: int | None = 0
    """`None` for a JAX array on several devices. Answers then have no device of their own, so they combine with it."""

    @classmethod
    def of(cls, values: Any) -> "Home":
        library = library_of(values)
        if library == "jax":
            device = next(iter(values.devices()))
            number = None if is_spread(values) else jax.local_devices(backend=device.platform).index(device)
            return cls(library, device.platform, number)
        if library == "torch" and values.is_cuda:
            return cls(library, "gpu", values.device.index)
        return cls(library, "gpu", values.device.id) if library == "cupy" else cls(library)

    def _device(self) -> Any:
        return jax.local_devices(backend=self.platform)[self.number or 0]

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        """Compute here. NumPy arrays have no device of their own, so they leave JAX's default alone."""
        return contextlib.nullcontext() if self.library == "numpy" else jax.default_device(self._device())

    def receive(self, values: AnyArray) -> Any:
        """`values` as this library's array on this device. It may share the memory of `values`, so pass a fresh one."""
        if self.number is None:
            return jnp.asarray(values)
        if self.library == "jax" or self.platform != "cpu":
            values = values if is_spread(values) and self.library == "jax" else jax.device_put(values, self._device())
        elif is_spread(values):
            values = collected(values).copy()
        elif not (isinstance(values, np.ndarray) and values.flags.writeable):
            values = np.array(values)
        if self.library in ("numpy", "jax"):
            return values
        # Once ready it can be read on any stream, and JAX has finished with the inputs that it borrowed.
        return __import__(self.library).from_dlpack(jax.block_until_ready(values))
