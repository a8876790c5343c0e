"""What the figures share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

GREY = "0.45"


def axes(ax: Axes | None, xlabel: str, ylabel: str, height: float = 4.0) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax


def require(is_drawable: bool, subject: Any, figure: str, needs: str) -> None:
    if not is_drawable:
        raise TypeError(f"plot.{figure} cannot draw a {type(subject).__name__}. It takes {needs}.")


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    """Labels stay text: dollar signs are not mathematics, and a leading underscore hides nothing."""
    entries = ax.legend(handles, ["-"] * len(handles), frameon=False, **options)
    for text, label in zip(entries.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)
