"""The progress bar of a long sweep."""

import sys
from typing import Any

from tqdm import tqdm


class _Progress(tqdm):
    monitor_interval = 0  # no thread is left behind


def progress_bar(description: str, total: float = 1) -> Any:
    """It appears after a second, in a terminal or a notebook. Update it with shares of `total`."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # Shares may add up to slightly more than the whole.
    return _Progress(desc=description, total=total + 1e-6, delay=1, leave=False, disable=not watched, bar_format=layout)
