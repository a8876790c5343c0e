"""Share the cores between NumPy and the kernels."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

LONG = 50_000
"""From this length, a few passes over a vector repay a thread."""
MOST_THREADS = 4
"""The work waits on memory, and each thread needs a workspace of its own."""


_lock = threading.Lock()
_borrowed: list[int] = []
"""While BLAS is limited, how many threads may run in its place."""


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    limits = [library.num_threads for library in _blas().lib_controllers]
    return min(MOST_THREADS, min(limits, default=os.cpu_count() or 1))


@contextlib.contextmanager
def borrowing_threads(is_worth_it: bool = True) -> Iterator[int]:
    """Keep BLAS to one thread, and yield how many may run in its place. So a caller's limit on BLAS holds for hazax.

    After each product BLAS's own threads spin for a while, which would halve a kernel's speed.
    """
    if not is_worth_it:
        yield 1
        return
    # The limit is the whole process's, and threadpoolctl lets only the thread that set it lift it.
    with _lock:
        limit = None
        if not _borrowed:
            _borrowed.append(_allowed_threads())
            limit = _blas().limit(limits=1)
        n_threads = _borrowed[0]
    try:
        yield n_threads
    finally:
        if limit is not None:
            with _lock:
                limit.restore_original_limits()
                _borrowed.clear()


@functools.cache
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """They are kept, since starting them takes as long as a pass over 100,000 rows. A fork needs its own."""
    return ThreadPoolExecutor(count, "hazax")


def _settled[Result](task: Callable[[], Result]) -> Future[Result]:
    future = Future[Result]()
    try:
        future.set_result(task())
    except Exception as error:  # it is raised in its turn, so that the first task's error comes first
        future.set_exception(error)
    return future


def _shared_out[Result](tasks: list[Callable[[], Result]], helpers: ThreadPoolExecutor) -> list[Result]:
    """The caller takes back, from the end, each task that no helper has begun. So calls may be nested."""
    context, is_wide, device = contextvars.copy_context(), jax.enable_x64.value, jax.default_device.value

    def run(index: int, future: Future[Result]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            with jax.enable_x64(is_wide), jax.default_device(device):  # JAX's settings are per thread
                future.set_result(context.copy().run(tasks[index]))
        except BaseException as error:
            future.set_exception(error)

    # The futures are not the pool's own, since a `submit` that cannot start a thread still queues its task.
    futures = [Future[Result]() for _ in tasks]
    try:
        with contextlib.suppress(RuntimeError):  # once the main thread has ended, the helpers take no more
            for index, future in enumerate(futures):
                helpers.submit(run, index, future)
        for index in reversed(range(len(tasks))):
            if futures[index].cancel():
                futures[index] = _settled(tasks[index])
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])  # after Ctrl-C, nothing may be left running
        tasks.clear()  # what was taken back stays in the helpers' queue, where it must hold no arrays


def at_once(*tasks: Callable[[], Any], is_worth_it: bool = True) -> list[Any]:
    """The result of each task. They share the cores if that `is_worth_it`, and must not depend on one another."""
    with borrowing_threads(is_worth_it and len(tasks) > 1) as n_threads:
        if n_threads == 1:
            return [task() for task in tasks]
        return _shared_out(list(tasks), _helpers(n_threads - 1, os.getpid()))


def side_by_side[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], is_worth_it: bool = True
) -> list[Result]:
    """`function` of each item, `at_once`."""
    return at_once(*(functools.partial(function, item) for item in items), is_worth_it=is_worth_it)
