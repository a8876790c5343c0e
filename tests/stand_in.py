"""A machine with two GPUs, Torch and CuPy, made of CPU devices.

Its GPUs take the accelerator's branches, and its libraries refuse what the real ones do. CuPy's stream runs nothing
until it is waited for, and by then JAX may have reused its memory. It shows logic, and nothing of speed.
"""

import contextlib
import functools
import sys
import weakref
from types import ModuleType, SimpleNamespace

import jax
import numpy as np

from hazax._core.platforms import default_is_cpu
from hazax.interop import libraries
from hazax.interop.machine import Machine, using

ORDINALS = (1, 3)  # no ordinal is its position among JAX's devices
CUDA, MANAGED = 2, 13


class Runtime:
    """CUDA's state: the current GPU, the allocator, and the work on the stream."""

    def __init__(self):
        self.ordinal, self.allocates, self.queue, self.n_waits, self.n_gpus = 0, CUDA, [], 0, 4

    @contextlib.contextmanager
    def set(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)

    def run(self):
        while self.queue:
            self.queue.pop(0)()

    def wait(self):
        self.n_waits += 1
        self.run()


RUNTIME = Runtime()


def _allocated(values):
    buffer = np.zeros(values.nbytes + 64, np.uint8)
    skip = -buffer.ctypes.data % 64
    memory = buffer[skip : skip + values.nbytes].view(values.dtype).reshape(values.shape)
    memory[...] = values
    return memory


class ndarray:
    def __init__(self, memory, ordinal=None, kind=None, lender=None):
        self.memory, self.lender, self.kind = memory, lender, kind or RUNTIME.allocates
        self.device = SimpleNamespace(id=RUNTIME.ordinal if ordinal is None else ordinal)
        self.data = SimpleNamespace(ptr=memory.ctypes.data)
        self.shape, self.ndim, self.dtype, self.flags = memory.shape, memory.ndim, memory.dtype, memory.flags

    def _like(self, memory):
        return ndarray(np.asarray(memory), self.device.id, self.kind, self.lender)

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, index):
        assert not isinstance(index, list) or self.device.id == RUNTIME.ordinal, "a kernel runs on the current GPU"
        RUNTIME.run()
        return self._like(self.memory[index])

    def __matmul__(self, other):
        return _queued(np.matmul, self, other)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, types, args, kwargs):
        return function(self.memory) if function in (np.ndim, np.shape) else NotImplemented

    def __dlpack_device__(self):
        return self.kind, self.device.id

    @property
    def T(self):
        return self._like(self.memory.T)

    def reshape(self, *shape):
        return self._like(self.memory.reshape(*shape))

    def copy(self):
        assert self.device.id == RUNTIME.ordinal, "a kernel runs on the current GPU"
        return _queued(np.array, self)

    def mean(self):
        return self.get().mean()

    def get(self):
        RUNTIME.run()
        return np.array(self.memory)


def _queued(function, *arrays):
    """Like a real stream, this keeps no array alive. Memory that JAX has let go by then holds other numbers."""
    sources = [(array.memory, array.lender is not None and weakref.ref(array.lender)) for array in arrays]
    result = _allocated(np.zeros_like(function(*(memory for memory, _ in sources))))

    def run():
        inputs = (np.full_like(memory, 77) if lender and lender() is None else memory for memory, lender in sources)
        result[...] = function(*inputs)

    RUNTIME.queue.append(run)
    return ndarray(result, arrays[0].device.id)


def _ordinal_of(values):
    (device,) = values.devices()
    return ORDINALS[device.id - 1]


cupy = ModuleType("cupy")
cupy.ndarray = ndarray
cupy.asarray = lambda values: ndarray(_allocated(np.asarray(values)))
cupy.zeros = lambda shape, dtype: cupy.asarray(np.zeros(shape, dtype))
cupy.concatenate = lambda arrays: _queued(lambda *parts: np.concatenate(parts), *arrays)
cupy.from_dlpack = lambda values: ndarray(np.from_dlpack(values).copy(), _ordinal_of(values), CUDA, values)
cupy.cuda = SimpleNamespace(
    Device=functools.partial(RUNTIME.set, "ordinal"),
    using_allocator=lambda allocator: RUNTIME.set("allocates", CUDA),
    get_current_stream=lambda: SimpleNamespace(synchronize=RUNTIME.wait),
    is_available=lambda: RUNTIME.n_gpus > 0,
    runtime=SimpleNamespace(getDeviceCount=lambda: RUNTIME.n_gpus),
)


@functools.cache
def cuda_tensor(ordinal):
    """A class of CPU tensors that say that they are on that GPU."""
    import torch

    class CudaTensor(torch.Tensor):
        is_cuda, device = True, torch.device("cuda", ordinal)

        def cpu(self):
            with torch._C.DisableTorchFunctionSubclass():
                return self.clone()

        def __array__(self, *args, **kwargs):
            raise TypeError("can't convert a cuda tensor to numpy.")

    return CudaTensor


class Torch(libraries.Torch):
    def n_gpus(self):
        return RUNTIME.n_gpus

    def on_gpu(self, ordinal):
        return RUNTIME.set("ordinal", ordinal)

    def from_host(self, values):
        return sys.modules["torch"].tensor(values).as_subclass(cuda_tensor(RUNTIME.ordinal))

    def copy_of(self, values, n_rows=None):
        return super().copy_of(values, n_rows).as_subclass(cuda_tensor(_ordinal_of(values)))

    def wait(self):
        RUNTIME.wait()


class StandIn(Machine):
    def __init__(self, ordinals=ORDINALS, has_cpu=True, memory=2**40):
        """JAX sees the GPUs of these `ordinals`. It has no CPU under `JAX_PLATFORMS=cuda`."""
        host, *others = jax.devices("cpu")
        self.libraries, self.memory = {"torch": Torch(), "cupy": libraries.CuPy()}, memory
        self._gpus = {ordinal: others[ORDINALS.index(ordinal)] for ordinal in ordinals}
        self._cpus = {0: host} if has_cpu else {}

    def devices(self, platform):
        return self._gpus if platform == "gpu" else self._cpus

    def platform_of(self, device):
        return "gpu" if device.id else "cpu"

    def default_platform(self):
        return "gpu" if self._gpus else "cpu"

    def free_bytes(self, device):
        return self.memory

    def by_platform(self, on_cpu, elsewhere, *arguments):
        return (on_cpu if default_is_cpu() else elsewhere)(*arguments)

    def borrow(self, array, ordinal):
        assert ordinal == RUNTIME.ordinal, "Torch exports only from its current device"
        RUNTIME.run()
        is_cupy = isinstance(array, ndarray)
        assert not is_cupy or array.kind == CUDA, "JAX takes no managed memory"
        memory = array.memory if is_cupy else array.as_subclass(sys.modules["torch"].Tensor)
        assert (memory.ctypes.data if is_cupy else memory.data_ptr()) % 16 == 0, "a later operation would fail"
        number = self._gpus[ordinal].local_hardware_id
        exporter = SimpleNamespace(__dlpack__=memory.__dlpack__, __dlpack_device__=lambda: (1, number))
        return jax.dlpack.from_dlpack(exporter)


@contextlib.contextmanager
def installed(machine):
    """With its first GPU as JAX's default device."""
    before, default = sys.modules.get("cupy"), jax.default_device.value
    sys.modules["cupy"] = cupy
    jax.config.update("jax_default_device", next(iter(machine.devices("gpu").values()), None))
    try:
        with using(machine):
            yield machine
    finally:
        jax.config.update("jax_default_device", default)
        sys.modules.pop("cupy")
        sys.modules.update({"cupy": before} if before else {})
