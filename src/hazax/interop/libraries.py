"""What Torch and CuPy spell differently about an array on a GPU.

Neither is imported until one of its arrays is met. A GPU is named by its CUDA ordinal.
"""

import contextlib
from typing import Any, Protocol

import numpy as np

_ALIGNMENT = 16  # bytes; JAX accepts a view that is not aligned to this, and fails later
_DLPACK_MANAGED = 13


class Library(Protocol):
    def n_gpus(self) -> int:
        """Those that this library sees, which JAX need not."""

    def on_gpu(self, ordinal: int) -> contextlib.AbstractContextManager[Any]:
        """Make that GPU the current one. The methods below need that."""

    def shareable(self, array: Any) -> Any:
        """`array`, or a copy of it if JAX cannot read it where it lies."""

    def to_host(self, array: Any) -> Any:
        """A copy, as a NumPy array or one of this library's."""

    def from_host(self, values: np.ndarray) -> Any:
        """A copy."""

    def copy_of(self, values: Any, n_rows: int | None = None) -> Any:
        """Queue a copy of a JAX array into this library's memory, with zeros appended up to `n_rows`."""

    def wait(self) -> None:
        """Until the current stream has done all that is queued."""


class Torch:
    def n_gpus(self) -> int:
        import torch

        return torch.cuda.device_count()

    def on_gpu(self, ordinal: int) -> contextlib.AbstractContextManager[Any]:
        import torch

        return torch.cuda.device(ordinal)

    def shareable(self, array: Any) -> Any:
        import torch

        is_dense = array.is_contiguous() or (array.ndim == 2 and array.T.is_contiguous())
        is_aligned = array.data_ptr() % _ALIGNMENT == 0
        return array if is_dense and is_aligned else array.clone(memory_format=torch.contiguous_format)

    def to_host(self, array: Any) -> Any:
        return array.cpu()

    def from_host(self, values: np.ndarray) -> Any:
        import torch

        return torch.from_numpy(values.copy()).cuda()  # a copy has no negative stride, and can be written

    def copy_of(self, values: Any, n_rows: int | None = None) -> Any:
        import torch

        view = torch.from_dlpack(values)
        if n_rows is None:
            return view.clone()
        return torch.cat([view, view.new_zeros((n_rows - len(view), *view.shape[1:]))])

    def wait(self) -> None:
        import torch

        torch.cuda.current_stream().synchronize()


class CuPy:
    def n_gpus(self) -> int:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() if cupy.cuda.is_available() else 0

    def on_gpu(self, ordinal: int) -> contextlib.AbstractContextManager[Any]:
        import cupy

        return cupy.cuda.Device(ordinal)

    def shareable(self, array: Any) -> Any:
        import cupy

        is_dense = array.flags.c_contiguous or array.flags.f_contiguous
        if not is_dense or array.data.ptr % _ALIGNMENT:
            array = array.copy()
        if array.__dlpack_device__()[0] != _DLPACK_MANAGED:
            return array
        with cupy.cuda.using_allocator(None):  # the caller's allocator may give only managed memory
            return array.copy()

    def to_host(self, array: Any) -> Any:
        return array.get()

    def from_host(self, values: np.ndarray) -> Any:
        import cupy

        return cupy.asarray(values)

    def copy_of(self, values: Any, n_rows: int | None = None) -> Any:
        import cupy

        view = cupy.from_dlpack(values)
        if n_rows is None:
            return view.copy()
        return cupy.concatenate([view, cupy.zeros((n_rows - len(view), *view.shape[1:]), view.dtype)])

    def wait(self) -> None:
        import cupy

        cupy.cuda.get_current_stream().synchronize()
