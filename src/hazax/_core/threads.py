"""Share the cores between NumPy and the kernels."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
from threadpoolctl import ThreadpoolController

LONG = 50_000
"""From this length, a few passes over a vector repay a thread."""
_MOST_THREADS = 4  # the work waits on memory, and each thread needs a workspace of its own


class _Hold(NamedTuple):
    limit: Any
    n_threads: int


_lock, _holds = threading.Lock(), list[_Hold]()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _first_hold() -> _Hold:
    allowed = [library.num_threads for library in _blas().lib_controllers] or [os.cpu_count() or 1]
    return _Hold(_blas().limit(limits=1), min(*allowed, _MOST_THREADS))


@contextlib.contextmanager
def borrowing_threads() -> Iterator[int]:
    """Keep BLAS to one thread, and yield how many may run in its place. So a caller's limit on BLAS holds for hazax.

    After each product BLAS's own threads spin for a while, which would halve a kernel's speed.
    """
    with _lock:  # the limit is the whole process's, so the first thread in sets it and the last one out lifts it
        hold = _holds[0] if _holds else _first_hold()
        _holds.append(hold)
    try:
        yield hold.n_threads
    finally:
        with _lock:
            _holds.pop()
            if not _holds:
                hold.limit.restore_original_limits()


def side_by_side[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], is_worth_it: bool = True
) -> list[Result]:
    """`function` of each item, in threads that end with the call. The results do not depend on how many there are."""
    items = list(items)
    if not is_worth_it or len(items) < 2:
        return [function(item) for item in items]
    context, is_wide, device = contextvars.copy_context(), jax.enable_x64.value, jax.default_device.value

    def run(item: Item) -> Result:
        with jax.enable_x64(is_wide), jax.default_device(device):  # JAX's settings are per thread
            return context.copy().run(function, item)

    with borrowing_threads() as n_threads, ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(run, items))
