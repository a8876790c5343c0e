"""The progress bar of a long fit or sweep."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from hazax._core.control import watched_by


class _Progress(tqdm):
    monitor_interval = 0  # no thread is left behind


def progress_bar(description: str, total: float = 1) -> Any:
    """It appears after a second, in a terminal or a notebook. Update it with shares of `total`."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # Shares may add up to slightly more than the whole.
    return _Progress(desc=description, total=total + 1e-6, delay=1, leave=False, disable=not watched, bar_format=layout)


@contextlib.contextmanager
def watching_the_solver() -> Iterator[None]:
    """A bar for the steps of one fit."""
    with progress_bar("Fitting") as bar, watched_by(lambda share: bar.update(max(0.0, min(share, 1.0) - bar.n))):
        yield
