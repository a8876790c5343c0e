"""The Kaplan-Meier, Nelson-Aalen and Aalen-Johansen curves of each stratum, read at given times."""

from typing import NamedTuple

import jax
import numpy as np

from hazax._core.arrays import namespace
from hazax._core.checks import Checker, check_count, check_shape
from hazax._core.inputs import checked_times, checked_weights, nan_if_failed
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal, Static
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.nonparametric import by_slot
from hazax.nonparametric.influence import visits_of
from hazax.nonparametric.step_function import at_steps, last_steps
from hazax.risk.index import RiskSets, checker_for


class Survival(NamedTuple):
    """The result of `kaplan_meier`.

    Example:
        >>> import hazax
        >>> print(kaplan_meier(hazax.risk_sets([1, 2], [1, 0]), [1]).variance)
        [[0.125]]
    """

    survival: AnyArray
    """(strata, T)."""
    variance: AnyArray
    """(strata, T) Greenwood's, for weights that count identical rows."""


class CumulativeHazard(NamedTuple):
    """The result of `nelson_aalen`.

    Example:
        >>> import hazax
        >>> print(nelson_aalen(hazax.risk_sets([1, 2], [1, 0]), [1]).variance)
        [[0.25]]
    """

    cumulative_hazard: AnyArray
    """(strata, T)."""
    variance: AnyArray
    """(strata, T) Aalen's, for weights that count identical rows."""


class Incidence(NamedTuple):
    """The result of `aalen_johansen`.

    Example:
        >>> import hazax
        >>> print(aalen_johansen(hazax.risk_sets([1, 2], [1, 1]), [1, 2], 2, [1]).variance)
        [[[0.125 0.   ]]]
    """

    incidence: AnyArray
    """(strata, T, causes)."""
    variance: AnyArray
    """(strata, T, causes) the infinitesimal jackknife's, with the rows as its units."""


def checked_rows(risk: RiskSets, weights: AnyArray | None) -> tuple[AnyArray, Checker]:
    """The weights, in their own precision or else the widest, and the checker that has the status of traced input."""
    checker = checker_for(risk)
    like = np.zeros(0) if weights is None else weights
    return checked_weights(weights, risk.n_rows, like, checker), checker


def _steps(risk: RiskSets, times: AnyArray, n_strata: int | None, checker: Checker) -> AnyArray:
    """(strata, times): the slot whose value holds then, or −1 before the stratum's first."""
    xp = namespace(risk)
    if n_strata is not None:
        check_count("n_strata", n_strata)
        codes, labels = xp.arange(n_strata), np.zeros(1, int) if risk.labels is None else risk.labels
        rule, remedy = f"must be a code from 0 to {n_strata - 1}", "Number them from 0, or raise n_strata."
        for code in (labels[0], labels[-1]):
            checker.require((code >= 0) & (code < n_strata), code, "Each stratum", rule, remedy, Status.BAD_STRATA)
    elif risk.labels is None:
        return last_steps(risk.slot_time, checked_times(times))[None]
    elif risk.n_strata is None:
        raise ValueError("The strata are traced, so their number is unknown. Number them from 0, and pass n_strata.")
    else:
        codes = risk.labels[: risk.n_strata]
    low, high = (xp.searchsorted(risk.slot_label, codes, side)[:, None] for side in ("left", "right"))
    return last_steps(risk.slot_time, checked_times(times), (low, high))


@adapted
def kaplan_meier(
    risk: RiskSets,
    times: Grid[ArrayLike],
    *,
    weights: ArrayLike | None = None,
    n_strata: Static[int | None] = None,
) -> Survival:
    """Estimate survival with the Kaplan-Meier product-limit. It is differentiable in `weights`.

    S(t) is the product of 1 − d / n over the event times up to t, where d is the weight of the events and n that of
    the rows at risk. A curve is flat after its last event.

    Args:
        risk: the outcome, from `hazax.risk_sets`. Each stratum gets a curve, in the order of their codes.
        times: (T,) times at which to read the curves.
        weights: (n,) case weights. A weight of 0 deletes the row.
        n_strata: if given, the curves are those of the codes 0 to `n_strata` − 1. It is static, and is needed only if
            the strata were traced.

    Returns:
        `survival` and Greenwood's `variance`, each (strata, T).

    Example:
        >>> import hazax
        >>> print(kaplan_meier(hazax.risk_sets([1, 2, 3, 4], [1, 0, 1, 1]), [3]).survival)
        [[0.375]]

    References:
        Kaplan and Meier (1958), JASA 53, 457–481.
    """
    weights, checker = checked_rows(risk, weights)
    curve, steps = by_slot.kaplan_meier(risk, weights), _steps(risk, times, n_strata, checker)
    return nan_if_failed(checker.status, Survival(at_steps(curve.value, steps, 1), at_steps(curve.variance, steps, 0)))


@adapted
def nelson_aalen(
    risk: RiskSets,
    times: Grid[ArrayLike],
    *,
    weights: ArrayLike | None = None,
    n_strata: Static[int | None] = None,
) -> CumulativeHazard:
    """Estimate the cumulative hazard as the sum of d / n over the event times. It is differentiable in `weights`.

    Args:
        risk, times, weights, n_strata: as for `kaplan_meier`.

    Returns:
        `cumulative_hazard` and its `variance`, each (strata, T).

    Example:
        >>> import hazax
        >>> print(nelson_aalen(hazax.risk_sets([1, 2, 3, 4], [1, 0, 1, 1]), [3]).cumulative_hazard)
        [[0.75]]

    References:
        Nelson (1972), Technometrics 14, 945–966. Aalen (1978), Annals of Statistics 6, 701–726.
    """
    weights, checker = checked_rows(risk, weights)
    curve, steps = by_slot.nelson_aalen(risk, weights), _steps(risk, times, n_strata, checker)
    return nan_if_failed(checker.status, CumulativeHazard(*(at_steps(values, steps, 0) for values in curve)))


@adapted
def aalen_johansen(
    risk: RiskSets,
    cause: Ordinal[ArrayLike],
    n_causes: Static[int],
    times: Grid[ArrayLike],
    *,
    weights: ArrayLike | None = None,
    n_strata: Static[int | None] = None,
) -> Incidence:
    """Estimate the cumulative incidence of competing causes. It is differentiable in `weights`.

    Args:
        risk: from `hazax.risk_sets(time, cause > 0)`, so that its events are those of any cause.
        cause: (n,) 0 for censoring, or the number of a cause.
        n_causes: the highest such number, which is static.
        times, weights, n_strata: as for `kaplan_meier`.

    Returns:
        `incidence` and its `variance`, each (strata, T, causes).

    Example:
        >>> import hazax
        >>> print(aalen_johansen(hazax.risk_sets([1, 2, 3, 4], [1, 1, 0, 1]), [1, 2, 0, 1], 2, [4]).incidence)
        [[[0.75 0.25]]]

    References:
        Aalen and Johansen (1978), Scandinavian Journal of Statistics 5, 141–150.
    """
    check_count("n_causes", n_causes)
    weights, checker = checked_rows(risk, weights)
    xp, cause = namespace(cause, weights, risk), check_shape("cause", cause, risk.n_rows)
    cause = checker.causes(xp.where(weights > 0, cause, risk.event), n_causes)
    rule, remedy = "must be 0 exactly where `risk` has no event", "Build it as risk_sets(time, cause > 0)."
    checker.require((cause > 0) == risk.event, cause, "cause", rule, remedy, Status.BAD_EVENT)
    curves = by_slot.aalen_johansen(risk, weights, cause - 1, visits_of(risk, None), n_causes)
    steps = _steps(risk, times, n_strata, checker)
    read = jax.tree.map(lambda rows: xp.stack([at_steps(values, steps, 0) for values in rows], axis=-1), curves)
    return nan_if_failed(checker.status, Incidence(*read))
