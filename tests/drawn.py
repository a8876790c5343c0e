"""What a figure shows, once it is rendered."""

import numpy as np
from matplotlib.text import Annotation, Text


def legend_of(ax):
    ax.figure.canvas.draw()  # text that was taken for mathematics would raise here
    return [text.get_text() for text in ax.get_legend().get_texts()]


def shown_texts(figure):
    """Matplotlib also keeps labels for ticks beyond the limits, which it does not draw."""
    figure.canvas.draw()
    for ax in figure.axes:
        yield from (*ax.texts, ax.title, ax.xaxis.label, ax.yaxis.label)
        yield from ax.get_legend().findobj(Text) if ax.get_legend() else []
        for axis in (ax.xaxis, ax.yaxis):
            low, high = sorted(axis.get_view_interval())
            yield from (tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high)


def off_the_canvas(figure):
    canvas = figure.bbox.padded(1)
    texts = [text for text in shown_texts(figure) if text.get_text() and text.get_visible()]
    return [text.get_text() for text in texts if canvas.count_contains(text.get_window_extent().corners()) < 4]


def risk_table(ax):
    """For each row's name, its count at each time."""
    table = {}
    for text in ax.texts[1:]:
        if isinstance(text, Annotation) and text.xycoords == "axes fraction":
            row = table[text.get_text()] = {}
        else:
            row[float(text.xy[0])] = int(text.get_text())
    return table


def band_at(area, x):
    """The lowest and the highest point of a band's outline at x."""
    points = area.get_paths()[0].vertices
    heights = points[np.isclose(points[:, 0], x), 1]
    return heights.min(), heights.max()
