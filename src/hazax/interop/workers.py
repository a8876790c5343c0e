"""Use more cores. Scans, scatters and sorts each run on one, and JAX runs one thread's kernels in turn."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from hazax._core.threads import borrowing_threads
from hazax.interop.devices import computing_on


def map_on_cores[Result](
    task: Callable[[Any, str, Callable[[float], None]], Result],
    items: Iterable[Any],
    devices: list[str],
    most: int,
    report: Callable[[float], Any] = lambda share: None,
) -> list[Result]:
    """`task(item, device, report)` for each item: one on each accelerator, or at most `most` on the CPU.

    After Ctrl-C or an error, a report ends its task.
    """
    submitting, ended = threading.Lock(), threading.Event()

    def checked_report(share: float) -> None:
        if ended.is_set():
            raise CancelledError
        report(share)

    def run(item: Any, device: str) -> Result:
        with submitting:  # an interrupt while a thread starts would hide that thread from the pool's wait
            if ended.is_set():
                raise CancelledError
        with computing_on(device):
            return task(item, device, checked_report)

    n_workers = max(min(most, os.cpu_count() or 1), 1) if devices == ["cpu"] else len(devices)
    with borrowing_threads(n_workers > 1), ThreadPoolExecutor(n_workers) as threads:
        try:
            with submitting:
                results = threads.map(run, items, itertools.cycle(devices))
            return list(results)
        finally:
            ended.set()
