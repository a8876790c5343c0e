"""Refuse a result that cannot fit in memory, before the operating system ends the process."""

from pathlib import Path

import psutil

from hazax.errors import TooLargeError

_NEVER_REFUSED = 1 << 28  # bytes
_SOLVER_MATRICES = 24  # that the Newton solver holds at once
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _free_bytes() -> int:
    """A container sees all of its machine's memory, but is ended at a limit of its own."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    free = psutil.virtual_memory().available
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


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
    remedy = "Pass fewer `times`, or predict for the rows in batches."
    check_fits(8 * n_rows * n_times * copies, f"Curves for {n_rows:,} rows at {n_times:,} times need", remedy)
