"""Share the cores between NumPy and the kernels."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

_lock, _holders = threading.Lock(), list[Any]()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def sparing_a_core() -> Iterator[None]:
    """After each product BLAS's threads spin for a while, and on every core they would halve a kernel's speed."""
    with _lock:  # the limit is the whole process's, so the first thread in sets it and the last one out lifts it
        most = min([pool["num_threads"] for pool in _blas().info()] + [max((os.cpu_count() or 1) - 1, 1)])
        _holders.append(_holders[0] if _holders else _blas().limit(limits=most))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


@contextlib.contextmanager
def in_background[Result](task: Callable[[], Result], is_worth_it: bool) -> Iterator[Callable[[], Result]]:
    """Start `task`, and yield a function that waits for its result. The thread ends with the block."""
    if not is_worth_it:
        result = task()
        yield lambda: result
        return
    is_wide, device = jax.enable_x64.value, jax.default_device.value

    def run() -> Result:
        with jax.enable_x64(is_wide), jax.default_device(device):  # JAX's settings are per thread
            return task()

    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(contextvars.copy_context().run, run).result
