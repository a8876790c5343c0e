"""Refuse a result that cannot fit in memory, before the operating system ends the process."""

import psutil

from hazax.errors import TooLargeError

_NEVER_REFUSED = 1 << 28  # bytes


def check_curves_fit(n_rows: int, n_times: int, copies: int) -> None:
    """`copies` counts the float64 arrays of that size that exist at once."""
    needed = 8 * n_rows * n_times * copies
    if needed > _NEVER_REFUSED and needed > (free := psutil.virtual_memory().available):
        raise TooLargeError(
            f"Curves for {n_rows:,} rows at {n_times:,} times need about {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free. Pass fewer `times`, or predict for the rows in batches."
        )
