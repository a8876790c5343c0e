"""The curves on one axes, which may come from several calls: their lines, legend, limits and numbers at risk."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Annotation

from hazax.plot.canvas import band, finished, legend, line_height, width_of

_LEVELS = 10_000  # in a curve's height: finer than any screen or printer
_MARK_PLACES = 2000  # in its width


class Span(NamedTuple):
    """The times over which a curve is drawn."""

    begin: float
    end: float
    has_steps: bool = True


class AtRisk(NamedTuple):
    """A row of the table under the axes."""

    name: str
    colour: Any
    counts: Callable[[np.ndarray], np.ndarray]


def _visible(curves: list[np.ndarray]) -> np.ndarray:
    """The ends, and the steps that take some curve to another level. Leaving out the rest moves no line by a level."""
    values = np.nan_to_num(curves, posinf=0)
    levels = np.floor(values * _LEVELS / (np.ptp(values[0]) or 1))
    return np.r_[True, (levels[:, 1:-1] != levels[:, :-2]).any(axis=0), True]


def corners(times: np.ndarray, curves: Sequence[np.ndarray], before: Any, span: Span) -> tuple[np.ndarray, list[Any]]:
    """The points to draw. A step curve is `before` until its first step, and runs to the end of its span."""
    if not span.has_steps:
        return times, list(curves)
    is_shown = (times >= span.begin) & (times <= span.end)
    times = np.r_[span.begin, times[is_shown], span.end]
    starts = np.broadcast_to(before, len(curves))
    values = [
        np.pad(np.r_[start, curve[is_shown]], (0, 1), "edge") for start, curve in zip(starts, curves, strict=True)
    ]
    kept = _visible(values) if len(times) > _LEVELS else slice(None)
    return times[kept], [curve[kept] for curve in values]


class Panel(Artist):
    """As a child of the axes it lives as long as they do, and can bring the table up to date when they are drawn."""

    def __init__(self, ax: Axes):
        super().__init__()
        self._ax = ax
        groups = ax.get_shared_x_axes(), ax.get_shared_y_axes()
        self._keeps_x, self._keeps_y = (any(one.has_data() for one in group.get_siblings(ax)) for group in groups)
        self._unlisted: list[tuple[Line2D, str]] = []
        self._rows: list[AtRisk] = []
        self._cells: list[Annotation] = []
        self._tabulated: list[float] = []
        self.set(zorder=0, in_layout=False)
        ax.add_artist(self)
        ax.callbacks.connect("xlim_changed", self._tabulate)  # cells beyond the limits would upset the layout

    @classmethod
    def of(cls, ax: Axes) -> "Panel":
        return next((child for child in ax.get_children() if isinstance(child, cls)), None) or cls(ax)

    def draw_curve(
        self, name: str, times: np.ndarray, curves: Sequence[np.ndarray], before: float, span: Span, **style: Any
    ) -> Line2D:
        """The first of `curves`, and a band if two limits follow it."""
        times, (values, *limits) = corners(times, curves, before, span)
        (line,) = self._ax.plot(times, values, drawstyle="steps-post" if span.has_steps else "default", **style)
        if limits:
            band(self._ax, times, limits[0], limits[1], line.get_color(), step="post" if span.has_steps else None)
        self._unlisted.append((line, name))
        return line

    def mark(self, line: Line2D, times: np.ndarray) -> None:
        """Put a tick on a step curve at each time. Of those that would overlap, one is drawn."""
        x, y = np.transpose(line.get_xydata())
        times = times[times <= x[-1]]
        places = np.floor((times - x[0]) * (_MARK_PLACES / (x[-1] - x[0] or 1)))
        times = times[np.diff(places, prepend=-np.inf) > 0]
        heights = y[np.searchsorted(x, times, "right") - 1]
        self._ax.scatter(times, heights, 30, marker="|", color=line.get_color(), linewidths=0.7)

    def _write(self, text: str, x: float | None, row: int, gap: float = 0, **style: Any) -> None:
        """At a time, or to the left of the axes."""
        offset = (-gap, -line_height() * (row + 2.7))
        where, frame = (x or 0, 0), "axes fraction" if x is None else ("data", "axes fraction")
        options: dict[str, Any] = {"ha": "right" if x is None else "center", "va": "top", "parse_math": False} | style
        self._cells.append(self._ax.annotate(text, where, offset, frame, "offset points", None, False, **options))

    def _ticks(self) -> list[float]:
        low, high = sorted(self._ax.get_xlim())
        return [tick for tick in self._ax.get_xticks() if low <= tick <= high]

    def draw(self, renderer: Any) -> None:
        """The ticks may have changed with the layout, or by hand."""
        if self._rows and self._ticks() != self._tabulated:
            self._tabulate()
            for cell in self._cells:  # the axes have listed what they will draw already
                cell.draw(renderer)

    def _tabulate(self, _: Axes | None = None) -> None:
        """Write the numbers at risk under the ticks."""
        if not self._rows:
            return
        while self._cells:
            self._cells[-1].set_visible(False)
            self._cells.pop().remove()
        self._tabulated = self._ticks()
        ticks = np.array(self._tabulated, float)
        table = [[f"{count:,}" for count in row.counts(ticks)] for row in self._rows]
        gap = 12 + width_of(text for texts in table for text in texts[:1]) / 2
        self._write("At risk", None, 0, gap, fontweight="bold")
        for number, (row, texts) in enumerate(zip(self._rows, table, strict=True), 1):
            self._write(row.name, None, number, gap, color=row.colour)
            for tick, text in zip(ticks, texts, strict=True):
                self._write(text, tick, number)

    def finish(
        self, spans: Sequence[Span], top: float | None, rows: Sequence[AtRisk], ticks: Any, title: str, is_named: bool
    ) -> Axes:
        """Widen the limits to take in the new curves, and list them. One curve has a legend only if it `is_named`."""
        ax, ends = self._ax, [end for span in spans for end in span[:2]]
        top = 1.05 * ax.dataLim.y1 if top is None else top
        if self._keeps_x:
            ends += ax.get_xlim()
        if self._keeps_y:
            top = max(top, ax.get_ylim()[1])
        self._keeps_x = self._keeps_y = True
        if ticks is not None:
            ax.set_xticks(np.ravel(ticks))
            ends += np.ravel(ticks).tolist()
        ax.set_ylim(0, top or 1)
        ax.set_xlim(min(ends), max(max(ends), min(ends) + 1e-9))
        self._rows += rows
        self._tabulate()
        if is_named or title or len(self._unlisted) > 1 or ax.get_legend() is not None:
            lines, names = zip(*self._unlisted, strict=True)
            legend(ax, lines, names, title)
            self._unlisted = []
        return finished(ax)
