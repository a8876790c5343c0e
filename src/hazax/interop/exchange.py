"""The one place where arrays cross between the caller's library and ours, by DLPack.

Inside hazax, host data is NumPy and everything else is JAX. Call these with x64 on, or 64-bit data is narrowed.
"""

import importlib
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import is_spread, is_traced
from hazax._core.compiling import kernel
from hazax._core.platforms import HOST, hold, is_on_cpu, target, targeting
from hazax._core.roles import AnyArray, Static
from hazax._core.sharding import Shards, collected
from hazax.interop.machine import machine

CUDA_REMEDY = "Install hazax with its `cuda` extra (pip install '.[cuda]' in a clone)"


def library_of(values: Any) -> str:
    """Neither Torch nor CuPy is imported here: if one is not loaded, `values` cannot be its array."""
    if type(values) is np.ndarray:
        return "numpy"
    for library, name in [("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array")]:
        if isinstance(values, getattr(sys.modules.get(library), name, ())):
            return library
    return "numpy"


def has_tangent(tensor: Any) -> bool:
    """Whether Torch differentiates it in forward mode."""
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _is_on_accelerator(values: AnyArray) -> bool:
    return isinstance(values, jax.Array) and not is_on_cpu(values)


def _from_cpu_tensor(tensor: Any) -> np.ndarray:
    import torch

    if not tensor.is_cpu:
        raise TypeError(f"JAX cannot read a Torch tensor on {tensor.device}. Move it with .cpu() or .cuda().")
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)  # NumPy has no bfloat16


def _is_wanted_on_host(array: Any) -> bool:
    """Besides the target, a transform with x64 off calls for that, since JAX would narrow 64-bit times into ties."""
    return target() is HOST or (array.dtype.itemsize == 8 and not jax.enable_x64.value)


def _from_library(array: Any) -> AnyArray:
    """A Torch or CuPy array."""
    location = Location.of(array)
    if location.platform == "cpu":
        return _from_cpu_tensor(array)
    array = array.detach().resolve_neg() if location.library == "torch" else array
    assert location.number is not None
    library = machine().libraries[location.library]
    with library.on_gpu(location.number):
        if _is_wanted_on_host(array):
            return take_in(library.to_host(array))
        location.device()  # JAX's own error names no remedy
        hold(array := library.shareable(array))
        return machine().borrow(array, location.number)


def take_in(values: Any, keep_shards: bool = False) -> AnyArray:
    """The caller's array as NumPy if it is on the host, and as JAX otherwise. It may share the caller's memory.

    One on a GPU is brought to the thread's `target`, if there is one. One that is spread over devices is gathered to
    the host, unless its rows are split and `keep_shards` is set.
    """
    library = library_of(values)
    if library == "jax" and is_spread(values):
        return values if keep_shards and Shards.of(values) else collected(values)
    if library == "jax" and is_traced(values):
        shards = None if keep_shards else Shards.of(values)
        return shards.place(values, None) if shards else values
    if library in ("torch", "cupy"):
        values = _from_library(values)
    if library != "numpy" and is_traced(values):
        return values
    if library != "numpy" and _is_on_accelerator(values) and not _is_wanted_on_host(values):
        return values if target() is None else jax.device_put(values, target())
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        is_number = values.dtype.kind in "biuf"
        return np.where(values.mask, np.nan, np.asarray(values, float if is_number else object))
    return np.asarray(values)


def to_host(values: Any) -> np.ndarray:
    """Any caller's array as NumPy. That needs no GPU of JAX's."""
    with jax.enable_x64(True), targeting(HOST):
        return np.asarray(take_in(values))


def rows_to_host(values: Any, rows: np.ndarray) -> np.ndarray:
    """A few rows of an array on a GPU, picked by its own library. JAX compiles that for every length of the array."""
    location = Location.of(values)
    if location.library == "jax":
        return np.asarray(values.take(rows, axis=0))
    with machine().libraries[location.library].on_gpu(location.number or 0):
        return to_host(values[rows.tolist()])


@kernel
def _with_zeros(tree: Any, n_rows: Static[int]) -> Any:
    return jax.tree.map(lambda rows: jnp.pad(rows, [(0, n_rows - len(rows))] + [(0, 0)] * (rows.ndim - 1)), tree)


class Location(NamedTuple):
    """An array library and a device. It holds no array, so a fitted model can keep and pickle it."""

    library: str = "numpy"
    platform: str = "cpu"
    number: int | None = 0
    """A GPU's CUDA ordinal. It is `None` for a JAX array on several devices, whose answers have no device of their
    own, so that they combine with it."""

    @classmethod
    def of(cls, values: Any) -> "Location":
        library = library_of(values)
        if library == "jax" and not is_traced(values):
            device = next(iter(values.devices()))
            platform = machine().platform_of(device)
            numbers = (number for number, known in machine().devices(platform).items() if known == device)
            return cls(library, platform, None if is_spread(values) else next(numbers))
        if library == "torch" and values.is_cuda:
            return cls(library, "gpu", values.device.index)
        return cls(library, "gpu", values.device.id) if library == "cupy" else cls(library)

    @property
    def _is_foreign_gpu(self) -> bool:
        return self.platform == "gpu" and self.library != "jax"

    def device(self) -> Any:
        """JAX's name for it."""
        devices = machine().devices(self.platform)
        if self.number is not None and self.number not in devices:
            raise RuntimeError(
                f"An array is on cuda:{self.number}, but JAX sees only the GPUs {list(devices)}. {CUDA_REMEDY}, move "
                "the array to the host, or give an estimator device='cpu'."
            )
        return next(iter(devices.values())) if self.number is None else devices[self.number]

    def on_this_machine(self) -> "Location":
        """The nearest that there is, since a pickled model may come from a machine with other devices."""
        try:
            importlib.import_module(self.library)
        except ImportError:
            return Location()
        if self.library == "jax":
            is_here = self.number in machine().devices(self.platform)
            return self if is_here else self._replace(number=None)
        if self.platform == "cpu" or (self.number or 0) < machine().libraries[self.library].n_gpus():
            return self
        return Location("torch") if self.library == "torch" else Location()

    def _copies(self, arrays: list[AnyArray], n_rows: int | None = None) -> list[Any]:
        """In the library's own memory. JAX reuses its memory without regard to another library's stream."""
        assert self.number is not None
        library = machine().libraries[self.library]
        arrays = [collected(values) if is_spread(values) else values for values in arrays]
        # This list keeps JAX's memory in use until the copies are made.
        lent = [
            jax.device_put(values, self.device()) if _is_on_accelerator(values) else np.array(values)
            for values in arrays
        ]
        with library.on_gpu(self.number):
            copies = [
                library.copy_of(values, n_rows) if isinstance(values, jax.Array) else library.from_host(values)
                for values in lent
            ]
            library.wait()
        return copies

    def padded(self, tree: Any, n_rows: int) -> Any:
        """JAX arrays with zeros appended up to `n_rows`. JAX compiles that for every length; Torch and CuPy do not."""
        leaves, structure = jax.tree.flatten(tree)
        if all(len(values) == n_rows for values in leaves):
            return tree
        if not self._is_foreign_gpu or leaves[0].devices() != {self.device()}:
            return _with_zeros(tree, n_rows)
        return jax.tree.unflatten(structure, map(take_in, self._copies(leaves, n_rows)))

    def receive_all(self, arrays: list[AnyArray]) -> list[Any]:
        """`receive` for each, with one wait for them all."""
        return self._copies(arrays) if self._is_foreign_gpu else list(map(self.receive, arrays))

    def receive(self, values: AnyArray) -> Any:
        """`values` as this library's array on this device. It may share the memory of `values`, so pass a fresh one."""
        if self._is_foreign_gpu:
            return self._copies([values])[0]
        if self.number is None:
            return jnp.asarray(values)
        if self.library == "jax":
            return values if is_spread(values) else jax.device_put(values, self.device())
        if is_spread(values):
            values = collected(values).copy()
        elif not (isinstance(values, np.ndarray) and values.flags.writeable):
            values = np.array(values)
        return values if self.library == "numpy" else importlib.import_module("torch").from_numpy(values)
