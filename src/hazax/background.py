"""Use a second core. Scans, scatters and sorts each run on one, and JAX runs one thread's kernels in turn."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hazax.interop.devices import computing_on

Result = TypeVar("Result")

_WORTH_A_THREAD = 20_000  # rows


@contextlib.contextmanager
def in_background(task: Callable[[], Result], device: str, n_rows: int) -> Iterator[Callable[[], Result]]:
    """Start `task`, and yield a function that waits for its result. The thread ends with the block."""
    if n_rows < _WORTH_A_THREAD or device != "cpu":
        result = task()
        yield lambda: result
        return

    def run() -> Result:
        with computing_on(device):  # JAX's settings are per thread
            return task()

    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(run).result
