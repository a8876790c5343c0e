"""Refuse a result that cannot fit in memory, before the operating system ends the process."""

import psutil

from hazax.errors import TooLargeError

_NEVER_REFUSED = 1 << 28  # bytes


def check_fits(n_bytes: int, subject: str, remedy: str) -> None:
    """`subject` begins the message, and ends in "needs" or "need"."""
    if n_bytes > _NEVER_REFUSED and n_bytes > (free := psutil.virtual_memory().available):
        raise TooLargeError(
            f"{subject} about {n_bytes / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. {remedy}"
        )


def check_curves_fit(n_rows: int, n_times: int, copies: int) -> None:
    """`copies` counts the float64 arrays of that size that exist at once."""
    remedy = "Pass fewer `times`, or predict for the rows in batches."
    check_fits(8 * n_rows * n_times * copies, f"Curves for {n_rows:,} rows at {n_times:,} times need", remedy)
