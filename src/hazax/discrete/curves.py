"""Curves from logits. They step at the cuts."""

from collections.abc import Callable

import numpy as np

from hazax._core.arrays import concrete_value, is_traced, namespace
from hazax._core.checks import Checker, check_choice
from hazax._core.compiling import stepwise
from hazax._core.inputs import checked_times, nan_if_failed, where_known
from hazax._core.memory import check_curves_fit
from hazax._core.roles import AnyArray, ArrayLike, Grid, Static
from hazax.discrete.bins import bins_ended, check_cuts, with_causes_last
from hazax.discrete.outcomes import from_the_start, log_total, masses
from hazax.interop.adapter import adapted


def _survival(logits: AnyArray, kind: str) -> AnyArray:
    """(rows, 1 + bins, 1)."""
    xp = namespace(logits)
    if kind == "hazard":
        return xp.exp(-from_the_start(log_total(logits, (2,))))
    within, beyond = masses(logits)
    ahead = from_the_start(within.sum(axis=2, keepdims=True)[:, ::-1])[:, ::-1] + beyond[:, None, None]
    return ahead / ahead[:, :1]  # exactly 1 at first


def _incidence(logits: AnyArray, kind: str) -> AnyArray:
    """(rows, 1 + bins, causes)."""
    if kind == "mass":
        return from_the_start(masses(logits)[0])
    hazards = namespace(logits).exp(logits - log_total(logits, (2,)))
    return from_the_start(_survival(logits, kind)[:, :-1] * hazards)


@stepwise
def _at_steps(curve: Static[Callable[..., AnyArray]], logits: AnyArray, steps: AnyArray, kind: Static[str]) -> AnyArray:
    xp = namespace(logits, steps)
    is_known = xp.isfinite(logits).all(axis=(1, 2), keepdims=True)
    return xp.where(is_known, xp.minimum(xp.take(curve(logits, kind), steps, axis=1), 1), np.nan)


def _read(curve: Callable[..., AnyArray], logits: AnyArray, cuts: AnyArray, times: AnyArray, kind: str) -> AnyArray:
    check_choice("kind", kind, ("hazard", "mass"))
    checker, times, logits = Checker(), checked_times(times), with_causes_last(logits, cuts)
    check_cuts(cuts, checker)
    if not is_traced(values := concrete_value(logits)):
        checker.finite("logits", abs(values).max(axis=(1, 2)))
    check_curves_fit(logits.shape[0], times.shape[0], 3 * logits.shape[2])
    values = where_known(_at_steps(curve, logits, bins_ended(cuts, times), kind), times[:, None])
    return nan_if_failed(checker.status, values)


@adapted
def survival(
    logits: ArrayLike, cuts: Grid[ArrayLike], times: Grid[ArrayLike], *, kind: Static[str] = "hazard"
) -> AnyArray:
    """Compute the probability of surviving every bin that has ended by each time.

    A curve is right-continuous, 1 before the first cut and flat after the last.

    Args:
        logits: (m, bins), or (m, bins, causes).
        cuts: (bins,) as in training.
        times: (T,) in any order.
        kind: "hazard" for a network trained with `hazard_loss`, and "mass" for `mass_loss`.

    Returns:
        (m, T) probabilities of no event of any cause.

    Example:
        >>> print(survival([[0.0, 0.0]], cuts=[1, 2], times=[0.5, 1, 3]))
        [[1.   0.5  0.25]]
    """
    return _read(_survival, logits, cuts, times, kind)[..., 0]


@adapted
def cumulative_incidence(
    logits: ArrayLike, cuts: Grid[ArrayLike], times: Grid[ArrayLike], *, kind: Static[str] = "hazard"
) -> AnyArray:
    """Compute the probability of each cause in the bins that have ended by each time.

    Args:
        logits, cuts, times, kind: as for `survival`.

    Returns:
        (m, T, causes) probabilities, or (m, T) if `logits` has no axis of causes.

    Example:
        >>> print(cumulative_incidence([[[0.0, 0.0]]], cuts=[1], times=[1]).round(4))
        [[[0.3333 0.3333]]]
    """
    incidence = _read(_incidence, logits, cuts, times, kind)
    return incidence if logits.ndim == 3 else incidence[..., 0]  # type: ignore[union-attr]
