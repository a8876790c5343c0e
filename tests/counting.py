"""Count what costs time on any machine: compilations, and fetches from a device."""

import contextlib
from unittest import mock

import jax
import numpy as np


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program compiled within the block."""
    found = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextlib.contextmanager
def fetches():
    """A list that gains the size of each JAX array that the host waits for and reads."""
    sizes, kind, as_array = [], type(jax.device_put(0)), np.asarray
    value = kind._value

    def read(array):
        sizes.append(array.size)
        return value.fget(array)

    def converted(values, *args, **kwargs):
        return as_array(read(values) if isinstance(values, kind) else values, *args, **kwargs)

    with mock.patch.object(kind, "_value", property(read)), mock.patch.object(np, "asarray", converted):
        yield sizes
