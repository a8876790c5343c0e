"""Survival curves from a linear predictor."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from hazax.arrays import AnyArray, cast, count_up_to, is_traced, namespace, working_dtype
from hazax.checks import Checker, check_matrix, check_shape
from hazax.cox.hazard import Baseline, Uncertainty, accumulated
from hazax.cox.steps import at_steps, hazard_from_logs, log_hazard_between, steps_at, stratum_range
from hazax.errors import Status
from hazax.inference import normal_quantile
from hazax.inputs import checked_times, unless_bad
from hazax.interop.adapter import adapted
from hazax.linalg import dot, square_root
from hazax.memory import check_curves_fit

_AREA_BLOCK = 1 << 18  # numbers at a time


def _checked_subjects(baseline: Baseline, eta: AnyArray, strata: AnyArray) -> tuple[AnyArray, AnyArray]:
    """`eta` and `strata` for prediction. Where they are traced, a bad row gets a NaN score."""
    checker, eta = Checker(), cast(check_shape("eta", eta), working_dtype(eta))
    checker.finite("eta", eta)
    if (strata is None) != (baseline.strata is None):
        problem = "is stratified, so pass each row's stratum as" if strata is None else "has no strata, so leave out"
        raise ValueError(f"The baseline {problem} `strata`.")
    xp = namespace(baseline, eta, strata)
    ok = xp.isfinite(eta)
    if strata is not None:
        strata, known = check_shape("strata", strata, len(eta)), xp.asarray(baseline.strata)
        seen = known[xp.minimum(xp.searchsorted(known, strata), len(known) - 1)] == strata
        remedy = "A curve needs the baseline of its own stratum."
        checker.require(seen, strata, "strata", "must be among the baseline's", remedy, Status.BAD_STRATA)
        ok &= seen
    return (jnp.where(ok, eta, jnp.nan) if is_traced(ok) else eta), strata


def _where_known(values: AnyArray, *inputs: AnyArray) -> AnyArray:
    """NaN wherever a traced input is NaN, which a search would hide."""
    for given in filter(is_traced, inputs):
        values = jnp.where(given == given, values, jnp.nan)
    return values


@partial(adapted, sharded=True)
def cumulative_hazard(baseline: Baseline, eta: Any, times: Any, strata: Any = None, *, given: Any = None) -> Any:
    """H₀(t) · exp(eta), of shape (rows, times). The arguments are those of `survival`."""
    (eta, strata), times = _checked_subjects(baseline, eta, strata), checked_times(times)
    check_curves_fit(len(eta), len(times), 3 if strata is None and given is None else 8)
    if given is None:
        logs = at_steps(baseline.log_cumulative_hazard, steps_at(baseline, times, strata), -np.inf)
    else:
        given = checked_times(check_shape("given", given, len(eta)) if given.ndim else given, "given")[:, None]
        logs = _where_known(log_hazard_between(baseline, given, times, strata), given)
    return _where_known(hazard_from_logs(logs, eta), times)


@partial(adapted, sharded=True)
def survival(baseline: Baseline, eta: Any, times: Any, strata: Any = None, *, given: Any = None) -> Any:
    """exp(−H₀(t) · exp(eta)): right-continuous, 1 before the first event and flat after the last.

    Args:
        baseline: from `cox.baseline`.
        eta: (m,) scores, on the scale of those that gave the baseline.
        times: (T,) in any order.
        strata: (m,) integer codes, if the baseline has strata.
        given: a time, or (m,) times, that the rows are known to have survived. Curves are 1 until then.

    Returns:
        (m, T) probabilities.
    """
    hazard = cumulative_hazard(baseline, eta, times, strata, given=given)
    return namespace(hazard).exp(-hazard)


@adapted
def history_survival(baseline: Baseline, eta: Any, start: Any, stop: Any, times: Any, strata: Any = None) -> Any:
    """The (T,) curve of one subject whose score is eta[i] over (start[i], stop[i]].

    The episodes must not overlap. No hazard accrues outside them, so the curve is flat after the last.
    """
    (eta, strata), times, checker = _checked_subjects(baseline, eta, strata), checked_times(times), Checker()
    start, stop = check_shape("start", start, len(eta)), check_shape("stop", stop, len(eta))
    xp = namespace(start, stop, times)
    checker.intervals(start < stop, start)
    order = xp.argsort(start)
    ok = xp.concatenate([xp.ones(1, bool), xp.asarray(start)[order][1:] >= xp.asarray(stop)[order][:-1] * (1 - 1e-15)])
    rule, remedy = "must not fall inside another episode", "Pass the rows of one subject only."
    checker.require(ok[xp.argsort(order)], start, "start", rule, remedy, Status.BAD_TIME)
    logs = log_hazard_between(baseline, start[:, None], xp.minimum(stop[:, None], times), strata)
    hazard = _where_known(hazard_from_logs(logs, eta).sum(axis=0), times)
    return unless_bad(checker.status, namespace(hazard).exp(-hazard))


@adapted
def quantile(baseline: Baseline, eta: Any, q: Any = 0.5, strata: Any = None) -> Any:
    """The first time by which a share `q` has failed, or NaN if the curve never gets there.

    The shape is (m,) for one `q`, and (m, Q) for several. The other arguments are those of `survival`.
    """
    (eta, strata), checker = _checked_subjects(baseline, eta, strata), Checker()
    xp = namespace(baseline, eta, q, strata)
    shares = check_shape("q", xp.atleast_1d(q))
    checker.shares(q)
    low, high = stratum_range(baseline, strata)
    needed = xp.log(-xp.log1p(-cast(shares, eta.dtype))) - eta[:, None]
    step = count_up_to(baseline.log_cumulative_hazard, low, high, needed)
    times = cast(xp.asarray(baseline.time), eta.dtype)[xp.minimum(step, len(baseline.time) - 1)]
    result = unless_bad(checker.status, _where_known(xp.where(step < high, times, np.nan), needed))
    return result if np.ndim(q) else result[:, 0]


@adapted
def restricted_mean(baseline: Baseline, eta: Any, horizon: Any, strata: Any = None) -> Any:
    """The (m,) area under each curve from 0 to `horizon`. The other arguments are those of `survival`."""
    (eta, strata), checker = _checked_subjects(baseline, eta, strata), Checker()
    checker.horizon(horizon)
    xp, (low, high) = namespace(baseline, eta, horizon, strata), stratum_range(baseline, strata)
    time, logs = cast(xp.asarray(baseline.time), eta.dtype), xp.asarray(baseline.log_cumulative_hazard)
    high, horizon = count_up_to(baseline.time, low, high, horizon), cast(horizon, eta.dtype)
    width = len(time) if is_traced(high) else int((high - low).max(initial=0))

    def area(rows: slice) -> AnyArray:
        begin, end = (edge if strata is None else edge[rows] for edge in (low, high))
        steps = begin + xp.arange(width + 1)
        inside = xp.minimum(steps, len(time) - 1)
        edges = xp.where(steps < end, time[inside], horizon)
        curve = xp.exp(-hazard_from_logs(logs[inside[:, :-1]], eta[rows]))
        return edges[:, 0] + xp.sum(curve * xp.diff(edges, axis=1), axis=1)

    block = max(len(eta) if is_traced(high, eta) else _AREA_BLOCK * (1 if xp is np else 256) // (width + 1), 1)
    areas = xp.concatenate([area(slice(row, row + block)) for row in range(0, max(len(eta), 1), block)])
    return unless_bad(checker.status, _where_known(areas, eta))


@partial(adapted, static=("level",))
def survival_interval(
    baseline: Baseline,
    uncertainty: Uncertainty,
    covariance: Any,
    X: Any,
    eta: Any,
    times: Any,
    strata: Any = None,
    *,
    level: float = 0.95,
) -> tuple[Any, Any]:
    """The (m, T) lower and upper pointwise limits of `survival`, symmetric in the hazard as R's `survfit` has them.

    Args:
        baseline, uncertainty: from `baseline_with_uncertainty`.
        covariance: (p, p) of the coefficients.
        X, eta: the (m, p) covariates of the rows to predict for, and their scores.
    """
    z, times = normal_quantile(level), checked_times(times)
    check_matrix(X, len(eta))
    check_curves_fit(len(X), len(times), 8)
    hazard = cumulative_hazard(baseline, eta, times, strata)
    xp = namespace(baseline, uncertainty, covariance, X, hazard)
    steps, (variance, means) = steps_at(baseline, times, strata), map(xp.asarray, accumulated(baseline, uncertainty))
    variance = at_steps(variance, steps, 0)
    for direction in square_root(xp.asarray(covariance)).T:
        variance = variance + (dot(X, direction)[:, None] - dot(direction, means)[steps]) ** 2
    spread = z * xp.sqrt(variance)
    with np.errstate(over="ignore"):
        return xp.exp(-hazard * (1 + spread)), xp.exp(-hazard * xp.maximum(1 - spread, 0))
