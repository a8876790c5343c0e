"""Refuse a result that cannot fit in memory, before the operating system ends the process."""

import os
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil

from hazax.errors import TooLargeError

_NEVER_REFUSED = 1 << 28  # bytes
_SOLVER_MATRICES = 24  # that the Newton solver holds at once
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _group_limits() -> Iterator[int]:
    """Of the process's control group and of each above it, in versions 1 and 2."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = (_GROUPS / controllers, "memory.limit_in_bytes") if controllers else (_GROUPS, "memory.max")
        group = Path(path.lstrip("/"))
        for file in (root / folder / name for folder in (group, *group.parents)):
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                yield int(limit)


def _free_bytes() -> int:
    """A container or a scheduler's job sees all of its machine's memory, but is ended at a limit of its own."""
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - held for limit in _group_limits())])


def check_fits(n_bytes: int, subject: str, remedy: str) -> None:
    """`subject` begins the message, and ends in "needs" or "need"."""
    if n_bytes > _NEVER_REFUSED and n_bytes > (free := _free_bytes()):
        raise TooLargeError(
            f"{subject} about {n_bytes / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. {remedy}"
        )


def check_numbered(count: int, subject: str, remedy: str) -> None:
    if count >= 2**31:
        raise TooLargeError(f"{subject} an index of {count:,} entries, which 32 bits cannot number. {remedy}")


def check_information_fits(n_columns: int) -> None:
    subject = f"A fit with a dense {n_columns:,} × {n_columns:,} information matrix needs"
    check_fits(8 * _SOLVER_MATRICES * n_columns**2, subject, "Use fewer columns, or PenalizedCoxPH, which has none.")


def check_curves_fit(n_rows: int, n_times: int, copies: int) -> None:
    """`copies` counts the float64 arrays of that size that exist at once."""
    if jax.export.is_symbolic_dim(n_rows * n_times):
        return
    remedy = "Pass fewer `times`, or predict for the rows in batches."
    check_fits(8 * n_rows * n_times * copies, f"Curves for {n_rows:,} rows at {n_times:,} times need", remedy)
