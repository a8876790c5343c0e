"""The GPUs that the device tests run on: the machine's own if JAX has any, and otherwise the stand-in's."""

import contextlib
from typing import NamedTuple

import jax
import numpy as np
import pytest
import stand_in

from hazax.interop.exchange import Location, library_of
from hazax.interop.machine import machine

ARE_REAL = jax.default_backend() == "gpu"
_STAND_IN = None if ARE_REAL else stand_in.StandIn()  # one for all tests, which then share its programs
only_real = pytest.mark.skipif(not ARE_REAL, reason="JAX sees no GPU")
only_stand_in = pytest.mark.skipif(ARE_REAL, reason="it sets up a machine of its own")


def present():
    return contextlib.nullcontext() if ARE_REAL else stand_in.installed(_STAND_IN)


class Place(NamedTuple):
    """Where, and how, a caller holds arrays."""

    library: str
    gpu: int = 0
    """The first, or with −1 the last."""
    layout: str = "rows"

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def home(self):
        return Location(self.library, "gpu", list(machine().devices("gpu"))[self.gpu])

    def _upload(self, values):
        if self.library == "jax":
            with jax.enable_x64(True):
                return jax.device_put(values, self.home.device())
        pytest.importorskip(self.library)
        library = machine().libraries[self.library]
        with library.on_gpu(self.home.number):
            return library.from_host(values)

    def put(self, values):
        values = np.asarray(values)
        if self.layout == "rows" or self.library == "jax" or not values.ndim:
            return self._upload(values)
        if self.layout == "columns":
            return self._upload(values.T.copy()).T if values.ndim == 2 else self._upload(values)
        if self.layout == "strided":
            return self._upload(values.repeat(2, axis=0))[::2]
        assert self.layout == "misaligned"
        return self._upload(np.append(values.ravel()[:1], values))[1:].reshape(values.shape)


def fetched(values):
    library = library_of(values)
    return np.asarray(values.get() if library == "cupy" else values.detach().cpu() if library == "torch" else values)
