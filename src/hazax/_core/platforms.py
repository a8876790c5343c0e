"""JAX's devices, and which one a thread is computing on."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax

HOST = "host"
"""As a target: data is NumPy, and kernels run on JAX's CPU device, or on its default one if it has none."""


def _local_devices(backend: str) -> list[Any]:
    try:
        return jax.local_devices(backend=backend)
    except RuntimeError:  # it is not installed, does not work, or is left out of JAX_PLATFORMS
        return []


class Platforms:
    """What the layers below `interop` ask of the devices. `interop.machine.Machine` adds the rest."""

    def devices(self, platform: str) -> dict[int, Any]:
        """This process's JAX devices. GPUs go by their CUDA ordinals, of which JAX may see only some."""
        devices = _local_devices(platform)
        return (
            {device.local_hardware_id: device for device in devices} if platform == "gpu" else dict(enumerate(devices))
        )

    def platform_of(self, device: Any) -> str:
        return device.platform

    def default_platform(self) -> str:
        return jax.default_backend()

    def by_platform(self, on_cpu: Callable[..., Any], elsewhere: Callable[..., Any], *arguments: Any) -> Any:
        """Choose between two schedules of one traced computation."""
        if self.default_platform() == "cpu":  # spare tracing the accelerator's branch
            return on_cpu(*arguments)
        return lax.platform_dependent(*arguments, cpu=on_cpu, default=elsewhere)


in_use = [Platforms()]
"""The last one answers. Only `interop.machine.using` changes this."""


def platforms() -> Platforms:
    return in_use[-1]


_target: contextvars.ContextVar[Any] = contextvars.ContextVar("target", default=None)


_held: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("held", default=None)


def target() -> Any:
    """Where this thread's arrays are brought: `HOST`, a JAX device, or `None` to leave them where they are."""
    return _target.get()


@contextlib.contextmanager
def targeting(place: Any) -> Iterator[None]:
    """Set the `target`, and with it JAX's default device. `None` changes nothing."""
    if place is None:
        yield
        return
    token, held = _target.set(place), _held.get()
    held_token = _held.set([] if held is None else held)
    try:
        with jax.default_device(platforms().devices("cpu").get(0) if place is HOST else place):
            yield
    finally:
        _held.reset(held_token)
        _target.reset(token)


def hold(borrowed: Any) -> None:
    """Keep a library's memory in use until the outermost `targeting` block ends, by when its results are awaited.

    JAX lets go of an input once its work is queued, and the library could then fill that memory with another array.
    """
    if (held := _held.get()) is not None:
        held.append(borrowed)


def default_is_cpu() -> bool:
    """Whether a program of NumPy arguments runs on a CPU."""
    device = jax.default_device.value
    if device is None:
        return platforms().default_platform() == "cpu"
    return (device if isinstance(device, str) else platforms().platform_of(device)) == "cpu"


def is_on_cpu(values: jax.Array) -> bool:
    """Whether a concrete array lies on one CPU device."""
    return [platforms().platform_of(device) for device in values.devices()] == ["cpu"]
