"""The one place where arrays cross between the caller's library and ours.

Inside hazax, host data is NumPy and everything else is JAX. Call these with x64 on, or 64-bit data is narrowed.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from hazax.arrays import AnyArray, is_traced


def _is_on_host(values: jax.Array) -> bool:
    return not is_traced(values) and [device.platform for device in values.devices()] == ["cpu"]


def take_in(values: Any) -> AnyArray:
    """The caller's array as NumPy if it is on the host, and as JAX otherwise."""
    if isinstance(values, jax.Array) and not _is_on_host(values):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return values.astype(float).filled(np.nan)
    return np.asarray(values)


class Home(NamedTuple):
    """An array library and a device. It holds no array, so a fitted model can keep and pickle it."""

    library: str = "numpy"
    platform: str = "cpu"
    number: int = 0

    @classmethod
    def of(cls, values: Any) -> "Home":
        if isinstance(values, jax.Array):
            device = min(values.devices(), key=lambda device: device.id)
            return cls("jax", device.platform, jax.devices(device.platform).index(device))
        return cls()

    def receive(self, values: AnyArray) -> Any:
        """`values` as this library's array on this device. Writing to the result changes no JAX array."""
        if self.library == "jax":
            return jax.device_put(values, jax.devices(self.platform)[self.number])
        return values if isinstance(values, np.ndarray) else np.array(values)
