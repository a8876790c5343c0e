"""What the figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

GREY = "0.45"
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.8}
"""The style of a line to read values against."""
POINTS = 72  # in an inch
_TITLE_ROOM = 20  # points above a panel
_SMALLEST_SHARE = 0.2


def axes(ax: Axes | None, xlabel: str, ylabel: str, height: float = 4.0, width: float = 6.4) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax


def require(is_drawable: bool, subject: Any, figure: str, needs: str) -> None:
    if not is_drawable:
        raise TypeError(f"plot.{figure} cannot draw a {type(subject).__name__}. It takes {needs}.")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def width_of(texts: Iterable[str]) -> float:
    """In points, of the widest. Only the longest few are measured."""
    font, longest = FontProperties(), sorted(texts, key=len)[-3:]
    return max((text_to_path.get_text_width_height_descent(text, font, False)[0] for text in longest), default=0)


def line_height() -> float:
    """In points."""
    return 1.35 * plt.rcParams["font.size"]


def band(ax: Axes, x: np.ndarray, lower: np.ndarray, upper: np.ndarray, colour: Any, **options: Any) -> Any:
    return ax.fill_between(x, lower, upper, color=colour, alpha=0.16, linewidth=0, **options)


def label_ratios(axis: Axis) -> None:
    """Give a log axis plain numbers, and enough of them."""
    low, high = sorted(axis.get_view_interval())
    if high < 4 * low:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    else:
        multiples = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 100 * low else (1,)
        axis.set_major_locator(LogLocator(subs=multiples))
    axis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], title: str = "", **options: Any) -> None:
    """Add to the axes' legend. Labels stay text: dollar signs are no mathematics, and an underscore hides nothing."""
    if (earlier := ax.get_legend()) is not None:
        handles = [*earlier.legend_handles, *handles]
        labels = [*(text.get_text() for text in earlier.get_texts()), *labels]
        title = "\n".join(filter(None, [earlier.get_title().get_text(), title]))
    options.setdefault("loc", "best")
    entries = ax.legend(handles, ["-"] * len(handles), frameon=False, title=title, alignment="left", **options)
    for text, label in zip(entries.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)


def _room_of(ax: Axes) -> np.ndarray:
    """In pixels, the left, bottom, right and top of what the axes may fill without touching a neighbour."""
    figure, spec = ax.figure, ax.get_subplotspec()
    whole = np.array(figure.bbox.padded(-2).extents)
    if spec is None:
        return whole
    # A panel may use most of the gaps on its left and below it.
    bottoms, tops, lefts, rights = spec.get_gridspec().get_grid_positions(figure)  # type: ignore[arg-type]
    gaps = [(lefts[1:] - rights[:-1]).min(initial=1), (bottoms[:-1] - tops[1:]).min(initial=1), 0, 0]
    cell = Bbox.from_extents(*spec.get_position(figure).extents - 0.9 * np.array(gaps))  # type: ignore[arg-type]
    inner = np.add(cell.transformed(figure.transSubfigure).extents, [0, 0, 0, _TITLE_ROOM * figure.dpi / POINTS])
    return np.where([spec.is_first_col(), spec.is_last_row(), spec.is_last_col(), spec.is_first_row()], whole, inner)


def room_width(ax: Axes) -> float:
    """In points, for the axes and the text beside them."""
    left, _, right, _ = _room_of(ax)
    return (right - left) * POINTS / ax.figure.dpi


def finished(ax: Axes) -> Axes:
    """Shrink the axes until the text around them is on the canvas. A figure with a layout engine does so itself."""
    figure = ax.get_figure(root=True)
    if figure is None or figure.get_layout_engine() is not None or ax.get_axes_locator() is not None:
        return ax
    inward = np.array([1, 1, -1, -1])
    for _ in range(2):  # the ticks, and so their labels, follow the size
        drawn = ax.get_tightbbox(for_layout_only=True)
        assert drawn is not None
        excess = np.maximum(inward * (_room_of(ax) - drawn.extents), 0)
        if not excess.any():
            break
        # Text that could never fit leaves the axes a little room.
        most = np.tile((1 - _SMALLEST_SHARE) * np.array(ax.bbox.size) / np.maximum(excess[:2] + excess[2:], 1), 2)
        box = Bbox.from_extents(*ax.bbox.extents + inward * excess * np.minimum(most, 1))
        ax.set_position(box.transformed(ax.figure.transSubfigure.inverted()))
        ax.set_in_layout(True)  # so that a later `tight_layout` still moves them
    return ax
