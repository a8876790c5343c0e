"""All that hazax asks of the devices.

No other module asks JAX, Torch or CuPy what devices there are, so a test can put another `Machine` in this one's place.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from hazax._core.platforms import Platforms, in_use
from hazax.interop.libraries import CuPy, Library, Torch


class Machine(Platforms):
    def __init__(self) -> None:
        self.libraries: dict[str, Library] = {"torch": Torch(), "cupy": CuPy()}

    def free_bytes(self, device: Any) -> float:
        """Within JAX's share of the card."""
        memory = device.memory_stats()
        return memory["bytes_limit"] - memory["bytes_in_use"] if memory and "bytes_limit" in memory else float("inf")

    def borrow(self, array: Any, ordinal: int) -> jax.Array:
        """Share a library's array on that GPU. JAX names its stream, which the library makes wait for its own."""
        return jax.dlpack.from_dlpack(array)


_machines = [Machine()]


def machine() -> Machine:
    return _machines[-1]


@contextlib.contextmanager
def using(other: Machine) -> Iterator[None]:
    """Take `other` for the machine, in every thread."""
    _machines.append(other)
    in_use.append(other)
    try:
        yield
    finally:
        _machines.remove(other)
        in_use.remove(other)
