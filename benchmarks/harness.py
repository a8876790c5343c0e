"""Time each contender in a process of its own, and check that the answers agree."""

import importlib.util
import multiprocessing
import re
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SECONDS_OF_REPEATS = 1.0
SLOW_PEER = 5  # seconds; one that takes longer is timed once
HEADER = (
    "| workload | interface | hazax | peers | ratio | first call | memory ÷ X (first, later) | difference |\n"
    "| --- | --- | --- | --- | --- | --- | --- | --- |"
)


class Contender(NamedTuple):
    prepare: Callable
    needs: str = "hazax"
    """A Python package or a program."""

    def is_installed(self):
        return bool(importlib.util.find_spec(self.needs) or shutil.which(self.needs))


class Job(NamedTuple):
    name: str
    workload: Any
    ours: dict[str, Contender]
    peers: dict[str, Contender]
    agreement: float = 1e-4
    """The peers stop iterating at about this relative error."""
    violation: Callable | None = None
    """From the data and an answer, how far it is from optimal. hazax's must be no larger than a peer's."""
    violation_name: str = "KKT"
    others: tuple = ()
    """Further workloads of the same size. Each interface's row is that of the one with the lowest ratio."""


class Measurement(NamedTuple):
    seconds: float
    first_seconds: float
    memory: tuple[float, float]
    """In units of X, on the first call, which compiles, and on the second."""
    answer: list


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _timed(call):
    """A contender in another language times itself, to leave out its start-up."""
    began = time.perf_counter()
    result = call()
    return (result["seconds"], result["answer"]) if isinstance(result, dict) else (time.perf_counter() - began, result)


def _with_peak_memory(call):
    """The timed call, and the most that it added to the process. Only Linux can reset the peak."""
    reset = Path("/proc/self/clear_refs")
    if not reset.exists():
        return _timed(call), np.nan
    reset.write_text("5")
    before = _resident("VmRSS")
    return _timed(call), _resident("VmHWM") - before


def _measure(contender, workload, is_ours):
    data = workload.make()
    call = contender.prepare(data)
    (first, answer), first_bytes = _with_peak_memory(call)
    memory = (first_bytes / data["X"].nbytes, _with_peak_memory(call)[1] / data["X"].nbytes if is_ours else np.nan)
    answer = answer() if callable(answer) else answer  # a summary that is not part of the work
    repeats, began = [first] if first > SLOW_PEER and not is_ours else [], time.perf_counter()
    while len(repeats) < (3 if is_ours or first <= SLOW_PEER else 1) or (
        (is_ours or first <= SLOW_PEER) and time.perf_counter() - began < SECONDS_OF_REPEATS
    ):
        repeats.append(_timed(call)[0])
    return Measurement(statistics.median(repeats), first, memory, [np.asarray(part, float) for part in answer])


def _measure_all(contenders, workload, is_ours):
    results = {}
    for label, contender in contenders.items():
        if contender.is_installed():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[label] = process.submit(
                    _measure, contender, workload, is_ours or contender.needs == "hazax"
                ).result()
    return results


def _difference(ours, theirs):
    """The largest error in any part of the answer, relative to that part's largest value."""
    return max(np.abs(a - b).max() / np.abs(a).max() for a, b in zip(ours.answer, theirs.answer, strict=True))


def _duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _ratio(speed):
    return f"{speed:.{2 if speed < 1 else 1 if speed < 100 else 0}f}×"


class Row(NamedTuple):
    speed: float
    """The fastest peer's time over hazax's."""
    agreed: bool
    cells: list[str]


def _row(job, workload, result, peers):
    speed, agreed, ratio, difference = np.inf, True, "–", "–"
    first = _duration(result.first_seconds)
    if peers:
        worst = np.max([_difference(result, peer) for peer in peers.values()])
        speed, agreed = min(peer.seconds for peer in peers.values()) / result.seconds, bool(worst <= job.agreement)
        ratio = _ratio(speed)
        first += f", {_ratio(min(peer.first_seconds for peer in peers.values()) / result.first_seconds)}"
        difference = f"{worst:.0e}" + ("" if agreed else " DISAGREE")
    if peers and job.violation:
        own, *others = (job.violation(workload.make(), one.answer) for one in (result, *peers.values()))
        agreed &= bool(own <= min(others))
        difference += f"; {job.violation_name} {own:.1e} against {min(others):.1e}"
    # On small inputs the compiler's own memory is all that would show.
    memory = "{:.1f}, {:.1f}".format(*result.memory) if workload.rows * workload.columns >= 2e6 else "–"
    by_speed = sorted(peers.items(), key=lambda item: item[1].seconds)
    listed = ", ".join(f"{label} {_duration(peer.seconds)}" for label, peer in by_speed) or "none"
    return Row(speed, agreed, [_duration(result.seconds), listed, ratio, first, memory, difference])


def _rows(job, workload, skip):
    ours, peers = (
        _measure_all({label: one for label, one in side.items() if label not in skip}, workload, side is job.ours)
        for side in (job.ours, job.peers)
    )
    return {label: _row(job, workload, result, peers) for label, result in ours.items()}


def run(job, skip=()):
    """Print the job's rows of the table. Returns whether the answers agree."""
    tables = [_rows(job, workload, skip) for workload in (job.workload, *job.others)]
    for label in tables[0]:
        rows = sorted(table[label] for table in tables)
        cells = [job.name, label, *rows[0].cells]
        if len(rows) > 1 and np.isfinite(rows[-1].speed):
            cells[4] += f" (best {_ratio(rows[-1].speed)})"
        print("|", " | ".join(cells), "|", flush=True)
    return all(row.agreed for table in tables for row in table.values())
