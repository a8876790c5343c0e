"""Figures of survival and cumulative incidence."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hazax.interop.exchange import to_host
from hazax.plot.canvas import axes, legend, require

_DASHES = ("-", "--", ":", "-.")
_LEVELS = 10_000  # in a curve's height: finer than any screen or printer


def _label(group: Any) -> str:
    return ", ".join(map(str, group)) if isinstance(group, tuple) else str(group)


def _subjects(model: Any, X: Any) -> tuple[Any, ...]:
    if X is None and hasattr(model, "coef_"):
        raise ValueError("A regression has a curve for each set of covariates. Pass the rows to draw as X.")
    if X is not None and hasattr(model, "groups_"):
        raise ValueError(
            f"A {type(model).__name__} has a curve for each of its groups, and no covariates. Leave X out."
        )
    return () if X is None else (X,)


def _names(model: Any, labels: Any, count: int) -> list[str]:
    names = list(getattr(model, "groups_", [f"Row {row}" for row in range(count)]) if labels is None else labels)
    if len(names) != count:
        raise ValueError(f"There are {len(names)} labels for {count} curves. Pass one for each.")
    return list(map(_label, names))


def _visible(curves: list[np.ndarray]) -> np.ndarray:
    """The ends, and the steps that take some curve to another level. Leaving out the rest moves no line by a level."""
    values = np.nan_to_num(curves)
    levels = np.floor(values * _LEVELS / (np.ptp(values[0]) or 1))
    return np.r_[True, (levels[:, 1:-1] != levels[:, :-2]).any(axis=0), True]


def _draw(ax: Axes, times: np.ndarray, curves: list[np.ndarray], start: float, end: float | None, **style: Any) -> Any:
    """A curve, and its band if limits follow it. Steps run from time 0 to `end`; with no end, the curve is smooth."""
    if end is not None:
        shown = times <= end
        times = np.r_[0, times[shown], end]
        curves = [np.pad(np.r_[start, values[shown]], (0, 1), "edge") for values in curves]
        if len(times) > _LEVELS:
            visible = _visible(curves)
            times, curves = times[visible], [values[visible] for values in curves]
    (line,) = ax.plot(times, curves[0], drawstyle="default" if end is None else "steps-post", **style)
    if curves[1:]:
        ax.fill_between(
            times,
            curves[1],
            curves[2],
            step=None if end is None else "post",
            color=line.get_color(),
            alpha=0.15,
            linewidth=0,
        )
    return line


def _ends(model: Any, times: np.ndarray, count: int) -> Any:
    if hasattr(model, "at_risk"):
        return model._result.ends
    return [None if hasattr(model, "predict_hazard") else times.max(initial=0)] * count


def _at_risk_table(ax: Axes, model: Any, names: list[str], colours: list[Any]) -> None:
    ticks = [tick for tick in ax.get_xticks() if 0 <= tick <= ax.get_xlim()[1]]
    place = {"textcoords": "offset points", "annotation_clip": False, "va": "top", "parse_math": False}
    ax.annotate("At risk", (0, 0), (-24, -34), "axes fraction", ha="right", fontweight="bold", **place)  # type: ignore[arg-type]
    for row, (name, colour, counts) in enumerate(zip(names, colours, to_host(model.at_risk(ticks)), strict=True)):
        depth = -48 - 13 * row
        ax.annotate(name, (0, 0), (-24, depth), "axes fraction", ha="right", color=colour, **place)  # type: ignore[arg-type]
        for tick, count in zip(ticks, counts, strict=True):
            ax.annotate(f"{count:,}", (tick, 0), (0, depth), ("data", "axes fraction"), ha="center", **place)  # type: ignore[arg-type]


def curves(
    model: Any,
    X: Any = None,
    *,
    level: float | None = 0.95,
    at_risk: bool = True,
    labels: Any = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """Survival curves: a `KaplanMeier`'s groups with the numbers at risk, or a regression's for the rows of `X`.

    Bands are drawn at `level` where the model has them. `rows` are further arguments of `predict_survival`.
    """
    require(
        model, "predict_survival", "curves", "a model with survival curves; for FineGray, use plot.cumulative_incidence"
    )
    subjects = _subjects(model, X)
    survival, times = map(to_host, model.predict_survival(*subjects, **rows))
    has_limits = level is not None and getattr(model._result, "has_curve_limits", False)
    limits = (
        list(map(to_host, model.predict_survival_interval(*subjects, level=level, **rows)[:2])) if has_limits else []
    )
    names = _names(model, labels, len(survival))
    with_table = at_risk and getattr(model._result, "has_numbers_at_risk", False)
    ax = axes(ax, "Time", "Survival probability", 4 + 0.2 * (len(names) + 1) * with_table)
    ends = _ends(model, times, len(names))
    lines = [_draw(ax, times, [values[k] for values in (survival, *limits)], 1, ends[k]) for k in range(len(names))]
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    if len(names) > 1 or labels is not None:
        legend(ax, lines, names)
    if with_table:
        _at_risk_table(ax, model, names, [line.get_color() for line in lines])
    return ax


def cumulative_incidence(
    model: Any,
    X: Any = None,
    *,
    level: float | None = 0.95,
    labels: Any = None,
    causes: Any = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """From an `AalenJohansen`, or for the rows of `X` from a `FineGray` or a `MultiStateCox`.

    A colour is a group or a row, and a dash a cause. `labels` and `causes` name them.
    """
    needs = "an AalenJohansen, a FineGray or a MultiStateCox; for the others, use plot.curves"
    require(model, "predict_cumulative_incidence", "cumulative_incidence", needs)
    incidence, times = map(to_host, model.predict_cumulative_incidence(*_subjects(model, X), **rows))
    has_limits = level is not None and hasattr(model, "predict_cumulative_incidence_interval")
    tables = [
        np.atleast_3d(incidence),
        *(map(to_host, model.predict_cumulative_incidence_interval(level=level, **rows)[:2]) if has_limits else []),
    ]
    names, n_causes = _names(model, labels, len(incidence)), tables[0].shape[2]
    if causes is None:
        known = (
            np.array(model.states_, object)[model._result.moves.absorbing]
            if hasattr(model, "states_")
            else getattr(model, "causes_", None)
        )
        causes = [
            cause if isinstance(cause, str) else f"cause {cause}"
            for cause in ([model.cause] if known is None else known)
        ]
    ax, ends, lines, entries = axes(ax, "Time", "Cumulative incidence"), _ends(model, times, len(names)), [], []
    for (k, name), (c, cause) in itertools.product(enumerate(names), zip(range(n_causes), causes, strict=True)):
        style = {"color": f"C{k if len(names) > 1 else c}", "linestyle": _DASHES[c % len(_DASHES)]}
        lines.append(_draw(ax, times, [values[k, :, c] for values in tables], 0, ends[k], **style))
        entries.append(f"{name}: {cause}" if len(names) > 1 else cause)
    ax.set(xlim=(0, None), ylim=(0, None))
    legend(
        ax,
        lines,
        entries,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=min(len(names), 4) if len(names) > 1 else 4,
    )
    return ax
