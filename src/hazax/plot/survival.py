"""Figures of survival and cumulative incidence."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hazax._core.roles import ArrayLike
from hazax.estimators.cox.coxph import CoxRegression
from hazax.estimators.cox.fine_gray import FineGray
from hazax.estimators.cox.multistate import MultiStateCox
from hazax.estimators.curves.aalen_johansen import AalenJohansen
from hazax.estimators.curves.kaplan_meier import KaplanMeier
from hazax.estimators.parametric.family import ParametricRegression
from hazax.estimators.regression import Regression
from hazax.interop.exchange import to_host
from hazax.plot.canvas import axes, legend, require

_DASHES = ("-", "--", ":", "-.")
_LEVELS = 10_000  # in a curve's height: finer than any screen or printer


def _label(group: Any) -> str:
    return ", ".join(map(str, group)) if isinstance(group, tuple) else str(group)


def _subjects(model: Any, X: Any) -> tuple[Any, ...]:
    if X is None and isinstance(model, Regression):
        raise ValueError("A regression has a curve for each set of covariates. Pass the rows to draw as X.")
    if X is not None and isinstance(model, KaplanMeier):
        raise ValueError(
            f"A {type(model).__name__} has a curve for each of its groups, and no covariates. Leave X out."
        )
    return () if X is None else (X,)


def _names(model: Any, labels: Any, count: int) -> list[str]:
    own = model.groups_ if isinstance(model, KaplanMeier) else [f"Row {row}" for row in range(count)]
    names = list(own if labels is None else labels)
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
        step: Any = None if end is None else "post"
        ax.fill_between(times, curves[1], curves[2], step=step, color=line.get_color(), alpha=0.15, linewidth=0)
    return line


def _ends(model: Any, times: np.ndarray, count: int) -> Any:
    if isinstance(model, KaplanMeier):
        return to_host(model.follow_up_ends_)
    return [None if isinstance(model, ParametricRegression) else times.max(initial=0)] * count


def _has_limits(model: Any) -> bool:
    if isinstance(model, CoxRegression | KaplanMeier):
        return model.has_survival_intervals_
    return isinstance(model, ParametricRegression)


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
    X: ArrayLike | None = None,
    *,
    level: float | None = 0.95,
    at_risk: bool = True,
    labels: Sequence[Any] | None = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """Draw survival curves: a `KaplanMeier`'s for its groups, or a regression's for some rows.

    Args:
        model: a fitted estimator that has `predict_survival`.
        X: (m, p) the rows to draw, for a regression.
        level: the coverage of the bands, where the model has any; `None` for no bands.
        at_risk: whether to put the numbers at risk under a `KaplanMeier`'s curves.
        labels: a name for each curve.
        ax: where to draw; a new figure by default.
        rows: further arguments of `predict_survival`, such as `strata`.

    Returns:
        The axes.

    Example:
        >>> import hazax
        >>> curve = hazax.KaplanMeier().fit([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0])
        >>> print(hazax.plot.curves(curve).get_ylabel())
        Survival probability
    """
    needs = "a model with survival curves; for FineGray, use plot.cumulative_incidence"
    require(isinstance(model, Regression | KaplanMeier) and not isinstance(model, FineGray), model, "curves", needs)
    subjects = _subjects(model, X)
    survival, times = map(to_host, model.predict_survival(*subjects, **rows))
    limits = []
    if level is not None and _has_limits(model):
        limits = list(map(to_host, model.predict_survival_interval(*subjects, level=level, **rows)[:2]))
    names = _names(model, labels, len(survival))
    with_table = at_risk and isinstance(model, KaplanMeier) and model.has_numbers_at_risk_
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
    X: ArrayLike | None = None,
    *,
    level: float | None = 0.95,
    labels: Sequence[Any] | None = None,
    causes: Sequence[Any] | None = None,
    ax: Axes | None = None,
    **rows: Any,
) -> Axes:
    """Draw cumulative incidences. A colour is a group or a row, and a dash is a cause.

    Args:
        model: a fitted `AalenJohansen`, `FineGray` or `MultiStateCox`.
        X, level, labels, ax: as for `curves`.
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
    incidence, times = map(to_host, model.predict_cumulative_incidence(*_subjects(model, X), **rows))
    tables = [np.atleast_3d(incidence)]
    if level is not None and isinstance(model, AalenJohansen) and model.has_survival_intervals_:
        tables += map(to_host, model.predict_cumulative_incidence_interval(level=level, **rows)[:2])
    names, n_causes = _names(model, labels, len(incidence)), tables[0].shape[2]
    if causes is None:
        causes = [cause if isinstance(cause, str) else f"cause {cause}" for cause in model.causes_]
    ax, ends, lines, entries = axes(ax, "Time", "Cumulative incidence"), _ends(model, times, len(names)), [], []
    for (k, name), (c, cause) in itertools.product(enumerate(names), zip(range(n_causes), causes, strict=True)):
        style = {"color": f"C{k if len(names) > 1 else c}", "linestyle": _DASHES[c % len(_DASHES)]}
        lines.append(_draw(ax, times, [values[k, :, c] for values in tables], 0, ends[k], **style))
        entries.append(f"{name}: {cause}" if len(names) > 1 else cause)
    ax.set(xlim=(0, None), ylim=(0, None))
    n_columns = min(len(names), 4) if len(names) > 1 else 4
    legend(ax, lines, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=n_columns)
    return ax
