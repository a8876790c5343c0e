"""Survival curves from a linear predictor."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import cast, count_up_to, is_traced, namespace, refusing_derivatives, working_dtype
from hazax._core.checks import Checker, check_matrix, check_shape
from hazax._core.inputs import checked_times, nan_if_failed, where_known
from hazax._core.memory import check_curves_fit
from hazax._core.numerics.linalg import dot, square_root
from hazax._core.numerics.significance import normal_quantile
from hazax._core.roles import AnyArray, ArrayLike, Grid, Leading, Ordinal, Static
from hazax.cox.baseline_hazard import Baseline, Uncertainty, accumulated
from hazax.cox.steps import hazard_from_logs, log_hazard_between, steps_at, stratum_range
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.interop.exchange import take_in
from hazax.nonparametric.step_function import at_steps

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
        strata, known = check_shape("strata", strata, eta.shape[0]), xp.asarray(baseline.strata)
        seen = known[xp.minimum(xp.searchsorted(known, strata), len(known) - 1)] == strata
        remedy = "A curve needs the baseline of its own stratum."
        checker.require(seen, strata, "strata", "must be among the baseline's", remedy, Status.BAD_STRATA)
        ok &= seen
    return (jnp.where(ok, eta, jnp.nan) if is_traced(ok) else eta), strata


@partial(adapted, sharded=True)
def cumulative_hazard(
    baseline: Baseline,
    eta: Leading[ArrayLike],
    times: Grid[ArrayLike],
    strata: Ordinal[ArrayLike | None] = None,
    *,
    given: ArrayLike | None = None,
) -> AnyArray:
    """Compute H₀(t) · exp(eta).

    Args:
        baseline, eta, times, strata, given: as for `survival`.

    Returns:
        (m, T) cumulative hazards.

    Example:
        >>> import hazax
        >>> steps = hazax.cox.baseline([0.0] * 4, hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0]))
        >>> print(cumulative_hazard(steps, [0.0], [0.5, 1, 2.5]).round(4))
        [[0.     0.25   0.5833]]
    """
    (eta, strata), times = _checked_subjects(baseline, eta, strata), checked_times(times)
    check_curves_fit(eta.shape[0], times.shape[0], 3 if strata is None and given is None else 8)
    if given is None:
        logs = at_steps(baseline.log_cumulative_hazard, steps_at(baseline, times, strata), -np.inf)
    else:
        after = take_in(given, keep_shards=True)
        after = checked_times(check_shape("given", after, eta.shape[0]) if after.ndim else after, "given")[:, None]
        logs = where_known(log_hazard_between(baseline, after, times, strata), after)
    return where_known(hazard_from_logs(logs, eta), times)


@partial(adapted, sharded=True)
def survival(
    baseline: Baseline,
    eta: Leading[ArrayLike],
    times: Grid[ArrayLike],
    strata: Ordinal[ArrayLike | None] = None,
    *,
    given: ArrayLike | None = None,
) -> AnyArray:
    """Compute exp(−H₀(t) · exp(eta)): right-continuous, 1 before the first event and flat after the last.

    Args:
        baseline: from `cox.baseline`.
        eta: (m,) scores, on the scale of those that gave the baseline.
        times: (T,) in any order.
        strata: (m,) integer codes, if the baseline has strata.
        given: a time, or (m,) times, that the rows are known to have survived. Curves are 1 until then.

    Returns:
        (m, T) probabilities.

    Example:
        >>> import hazax
        >>> steps = hazax.cox.baseline([0.0] * 4, hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0]))
        >>> print(survival(steps, [0.0, 1.0], [0.5, 1, 2.5]).round(4))
        [[1.     0.7788 0.558 ]
         [1.     0.5068 0.2048]]
    """
    hazard = cumulative_hazard(baseline, eta, times, strata, given=given)
    return namespace(hazard).exp(-hazard)


@adapted
def history_survival(
    baseline: Baseline,
    eta: Leading[ArrayLike],
    start: Ordinal[ArrayLike],
    stop: ArrayLike,
    times: Grid[ArrayLike],
    strata: Ordinal[ArrayLike | None] = None,
) -> AnyArray:
    """Compute the survival curve of one subject whose score changes with time.

    The episodes must not overlap. No hazard accrues outside them, so the curve is flat after the last.

    Args:
        baseline: from `cox.baseline`.
        eta: (m,) the subject's score in each episode.
        start, stop: (m,) each episode is (start, stop].
        times: (T,) in any order.
        strata: (m,) integer codes, if the baseline has strata.

    Returns:
        (T,) probabilities.

    Example:
        >>> import hazax
        >>> steps = hazax.cox.baseline([0.0] * 4, hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0]))
        >>> print(history_survival(steps, [0.0, 1.0], [0, 1.5], [1.5, 4], [1, 2]).round(4))
        [0.7788 0.3147]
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
    hazard = where_known(hazard_from_logs(logs, eta).sum(axis=0), times)
    return nan_if_failed(checker.status, namespace(hazard).exp(-hazard))


@adapted
def quantile(
    baseline: Baseline, eta: Leading[ArrayLike], q: Grid[ArrayLike] = 0.5, strata: Ordinal[ArrayLike | None] = None
) -> AnyArray:
    """Find the first time by which a share `q` has failed.

    Args:
        baseline, eta, strata: as for `survival`.
        q: a share between 0 and 1, or (Q,) of them.

    Returns:
        (m,) times for one `q`, and (m, Q) for several. NaN where the curve never gets there.

    Example:
        >>> import hazax
        >>> steps = hazax.cox.baseline([0.0] * 4, hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0]))
        >>> print(quantile(steps, [1.0, 0.0, -1.0]))
        [ 2.  3. nan]
    """
    (eta, strata), checker = _checked_subjects(baseline, eta, strata), Checker()
    xp = namespace(baseline, eta, q, strata)
    checker.shares(asked := take_in(q))  # the default has not been through the adapter
    shares = check_shape("q", xp.atleast_1d(asked))
    low, high = stratum_range(baseline, strata)
    needed = xp.log(-xp.log1p(-cast(shares, eta.dtype))) - eta[:, None]
    logs = baseline.log_cumulative_hazard
    if is_traced(logs):
        reason = "A quantile of a step curve has no slope. Use restricted_mean, or pass stop_gradient(baseline)."
        logs = refusing_derivatives(logs, reason)
    step = count_up_to(logs, low, high, needed)
    times = cast(xp.asarray(baseline.time), eta.dtype)[xp.minimum(step, len(baseline.time) - 1)]
    result = nan_if_failed(checker.status, where_known(xp.where(step < high, times, np.nan), needed))
    return result if asked.ndim else result[:, 0]


@adapted
def restricted_mean(
    baseline: Baseline, eta: Leading[ArrayLike], horizon: ArrayLike, strata: Ordinal[ArrayLike | None] = None
) -> AnyArray:
    """Compute the expected time without an event up to a horizon, which is the area under the curve.

    Args:
        baseline, eta, strata: as for `survival`.
        horizon: one finite time.

    Returns:
        (m,) areas from 0 to `horizon`.

    Example:
        >>> import hazax
        >>> steps = hazax.cox.baseline([0.0] * 4, hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0]))
        >>> print(restricted_mean(steps, [0.0], 3).round(4))
        [2.3368]
    """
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

    if is_traced(high, eta):
        return nan_if_failed(checker.status, where_known(area(slice(None)), eta))
    block = max(_AREA_BLOCK * (1 if xp is np else 256) // (width + 1), 1)
    areas = xp.concatenate([area(slice(row, row + block)) for row in range(0, max(len(eta), 1), block)])
    return nan_if_failed(checker.status, areas)


@adapted
def survival_interval(
    baseline: Baseline,
    uncertainty: Uncertainty,
    covariance: ArrayLike,
    X: Leading[ArrayLike],
    eta: ArrayLike,
    times: Grid[ArrayLike],
    strata: Ordinal[ArrayLike | None] = None,
    *,
    level: Static[float] = 0.95,
) -> tuple[Any, Any]:
    """Compute pointwise limits of `survival`, symmetric in the hazard as R's `survfit` has them.

    Args:
        baseline, uncertainty: from `baseline_with_uncertainty`.
        covariance: (p, p) of the coefficients.
        X: (m, p) the covariates of the rows to predict for.
        eta, times, strata: as for `survival`.
        level: the coverage.

    Returns:
        The (m, T) lower and upper limits.

    Example:
        >>> import hazax, numpy as np
        >>> X, risk = np.array([[1.0], [0.0], [2.0], [0.0]]), hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> result = hazax.cox.fit(X, risk)
        >>> eta = X @ result.coef
        >>> steps, uncertainty = hazax.cox.baseline_with_uncertainty(eta, X, risk)
        >>> lower, upper = survival_interval(steps, uncertainty, result.covariance, X[:1], eta[:1], [2])
        >>> print(lower.round(3), upper.round(3))
        [[0.23]] [[1.]]

    References:
        Tsiatis (1981), Annals of Statistics 9, 93–108.
    """
    z, times = normal_quantile(level), checked_times(times)
    check_matrix(X, n_rows := len(check_shape("eta", eta)))
    check_curves_fit(n_rows, len(times), 8)
    hazard = cumulative_hazard(baseline, eta, times, strata)
    xp = namespace(baseline, uncertainty, covariance, X, hazard)
    steps, (variance, means) = steps_at(baseline, times, strata), map(xp.asarray, accumulated(baseline, uncertainty))
    variance = at_steps(variance, steps, 0)
    for direction in square_root(xp.asarray(covariance)).T:
        variance = variance + (dot(X, direction)[:, None] - dot(direction, means)[steps]) ** 2
    spread = z * xp.sqrt(variance)
    with np.errstate(over="ignore"):
        return xp.exp(-hazard * (1 + spread)), xp.exp(-hazard * xp.maximum(1 - spread, 0))
