"""Figures of competing risks and of several states."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hazax._core.printing import label_text
from hazax._core.roles import ArrayLike
from hazax.estimators.cox.fine_gray import FineGray
from hazax.estimators.cox.multistate import MultiStateCox
from hazax.estimators.curves.aalen_johansen import AalenJohansen
from hazax.estimators.parametric.markov import MarkovRegression
from hazax.interop.exchange import to_host
from hazax.plot.canvas import axes, finished, legend, require
from hazax.plot.panel import Panel, corners
from hazax.plot.subjects import (
    censorings_of,
    curve_axes,
    has_risk_table,
    names_of,
    pvalue_text,
    risk_rows,
    rows_to_predict,
    spans_of,
    with_own_times,
)

_DASHES = ("-", "--", ":", "-.")


def _state_names(own: list[Any], given: Sequence[Any] | None, kind: str) -> list[str]:
    if given is None:
        return [state if isinstance(state, str) else f"{kind} {label_text(state)}" for state in own]
    if len(given) != len(own):
        raise ValueError(f"There are {len(given)} names for the {kind}s {own}. Pass one for each.")
    return list(map(str, given))


def _position(name: str, label: Any, labels: list[Any]) -> int:
    if label not in labels:
        raise ValueError(f"{name} must be one of {labels[:12]}, not {label!r}.")
    return labels.index(label)


def cumulative_incidence(
    model: Any,
    X: ArrayLike | None = None,
    *,
    cause: Any = None,
    level: float | None = 0.95,
    at_risk: bool = True,
    censoring: bool = False,
    test: Any = None,
    ticks: ArrayLike | None = None,
    labels: Sequence[Any] | None = None,
    causes: Sequence[Any] | None = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """Draw cumulative incidences. A colour is a group or a row, and a dash is a cause.

    Args:
        model: a fitted `AalenJohansen`, `FineGray` or `MultiStateCox`.
        cause: one of the model's `causes_`, to draw only that.
        X, level, at_risk, censoring, ticks, labels, ax: as for `curves`.
        test: a result such as `gray_test`'s, whose p-value heads the legend.
        causes: a name for each of the model's `causes_`.
        rows: further arguments of `predict_cumulative_incidence`.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
        >>> print(len(hazax.plot.cumulative_incidence(curve).lines))
        2
    """
    needs = "an AalenJohansen, a FineGray or a MultiStateCox; for the others, use plot.curves"
    require(isinstance(model, AalenJohansen | FineGray | MultiStateCox), model, "cumulative_incidence", needs)
    rows, until = with_own_times(model, rows)
    incidence, times = map(to_host, model.predict_cumulative_incidence(*rows_to_predict(model, X), **rows))
    tables, title, count = [np.atleast_3d(incidence)], pvalue_text(test), len(incidence)
    if level is not None and isinstance(model, AalenJohansen) and model.has_survival_intervals_:
        tables += map(to_host, model.predict_cumulative_incidence_interval(level=level, **rows)[:2])
    names, spans = names_of(model, X, labels, rows.get("strata"), count), spans_of(model, times, incidence, until)
    cause_names = _state_names(model.causes_, causes, "cause")
    drawn = list(range(len(cause_names))) if cause is None else [_position("cause", cause, model.causes_)]

    has_table = has_risk_table(model, at_risk)
    ylabel = "Cumulative incidence" + ("" if cause is None else f" of {cause_names[drawn[0]]}")
    ax = curve_axes(ax, ylabel, names, has_table)
    panel, censorings = Panel.of(ax), censorings_of(model, censoring, count)
    colours: dict[int, Any] = {}
    for k, (j, c) in itertools.product(range(count), enumerate(drawn)):
        parts = [names[k]] * (count > 1 or labels is not None) + [cause_names[c]] * (cause is None)
        owner = k if count > 1 else j  # of the colour; a single group's causes each have one
        style = {"color": colours.get(owner), "linestyle": _DASHES[j % len(_DASHES)]}
        shown = [values[k, :, c] for values in tables]
        line = panel.draw_curve(": ".join(parts) or names[k], times, shown, 0, spans[k], **style)
        colours[owner] = line.get_color()
        if (marks := censorings[k]) is not None:
            panel.mark(line, marks)
    table = risk_rows(model, names, list(colours.values()) if len(colours) == count else [None]) if has_table else []
    return panel.finish(spans, None, table, ticks, title, cause is None or labels is not None)


def _occupancy(model: Any, X: Any, rows: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (curves, times, states) probabilities, the times, and the (curves, states) probabilities before those."""
    subjects = rows_to_predict(model, X)
    later, times = map(to_host, model.predict_state_probabilities(*subjects, **rows))
    first = to_host(model.predict_state_probabilities(*subjects, **rows | {"times": [0]})[0])
    return later, times, first[:, 0]


def state_probabilities(
    model: Any,
    X: ArrayLike | None = None,
    *,
    group: Any = None,
    states: Sequence[Any] | None = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """Stack the probabilities of being in each state, with the first state on top.

    Args:
        model: a fitted `AalenJohansen`, `MultiStateCox` or `MarkovRegression`.
        X: (1, p) the row to draw, for a regression.
        group: one of an `AalenJohansen`'s `groups_`, if it has several.
        states: a name for each of the model's `states_`.
        ax: where to draw; a new figure by default.
        rows: further arguments of `predict_state_probabilities`, such as `from_state`.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> curve = hazax.AalenJohansen().fit([1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0])
        >>> print(len(hazax.plot.state_probabilities(curve).collections))
        3
    """
    needs = "an AalenJohansen, a MultiStateCox or a MarkovRegression"
    require(isinstance(model, AalenJohansen | MultiStateCox | MarkovRegression), model, "state_probabilities", needs)
    rows, until = with_own_times(model, rows)
    later, times, first = _occupancy(model, X, rows)
    if not isinstance(model, AalenJohansen) and (len(later) != 1 or group is not None):
        raise ValueError("A stack is for one row. Pass that row as X, with no group, and draw others on other axes.")
    k = 0 if len(later) == 1 and group is None else _position("group", group, model.groups_)
    names, span = _state_names(model.states_, states, "state"), spans_of(model, times, later, until)[k]
    times, layers = corners(times, list(later[k].T), first[k], span)
    ax = axes(ax, "Time", "Probability of each state", width=7.2)
    colours, step = [f"C{j}" for j in range(len(names))], "post" if span.has_steps else None
    areas = ax.stackplot(times, layers[::-1], colors=colours[::-1], step=step, alpha=0.75, linewidth=0)
    ax.set(xlim=span[:2], ylim=(0, 1))
    legend(ax, areas[::-1], names, loc="upper left", bbox_to_anchor=(1, 1))
    return finished(ax)
