"""The losses of a network whose outputs are logits for each bin of time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import is_traced, namespace, stop_gradient
from hazax._core.checks import Checker, check_length
from hazax._core.compiling import is_host, is_on_one_device, kernel, stepwise
from hazax._core.inputs import checked_weights, nan_if_failed, unless_overflowed
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Grid, Ordinal, Static
from hazax.discrete.bins import BinnedRows, check_cuts, with_causes_last
from hazax.discrete.outcomes import log_total, masses
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.interop.batches import if_valid, padded_with_slope
from hazax.risk.building import Outcome
from hazax.risk.outcome import outcome_of, with_harmless_padding
from hazax.risk.padding import batch_size


class _Ranking(NamedTuple):
    weight: AnyArray
    sigma: AnyArray


def _at_event(values: AnyArray, rows: BinnedRows) -> AnyArray:
    """Of (rows, bins, causes), each row's value at its event, or 0."""
    _, n_bins, n_causes = values.shape
    is_own = (np.arange(n_bins) == rows.end[:, None])[..., None] & (
        np.arange(n_causes) == rows.cause[:, None, None] - 1
    )
    return namespace(values, is_own).where(is_own, values, 0).sum(axis=(1, 2))


def _hazard_loss(logits: AnyArray, rows: BinnedRows, shares: AnyArray, _: None) -> AnyArray:
    bins = np.arange(logits.shape[1])
    is_at_risk = bins < (rows.end + (rows.cause > 0))[:, None]
    if rows.first is not None:
        is_at_risk &= bins >= rows.first[:, None]
    totals = namespace(logits, is_at_risk).where(is_at_risk, log_total(logits, (2,))[..., 0], 0)
    return dot(shares, totals.sum(axis=1) - _at_event(logits, rows))


def _ranking_loss(logits: AnyArray, rows: BinnedRows, shares: AnyArray, sigma: AnyArray) -> AnyArray:
    """Each pair's term is a factor of the event's times one of the survivor's, so no pair is visited."""
    xp, scores = namespace(logits, rows, shares, sigma), masses(logits)[0].cumsum(axis=1) / sigma
    survives = ((np.arange(logits.shape[1]) < rows.end[:, None]) & (shares > 0)[:, None])[..., None]
    top = xp.where(survives, stop_gradient(scores), 0).max(axis=0)
    survivors = (shares[:, None, None] * xp.exp(xp.where(survives, scores - top, -np.inf))).sum(axis=0)
    own_bin, own_cause = xp.minimum(rows.end, len(top) - 1), xp.maximum(rows.cause - 1, 0)
    own_survivors = survivors[own_bin, own_cause]
    has_pairs = (rows.cause > 0) & (own_survivors > 0)
    gaps = xp.where(has_pairs, top[own_bin, own_cause] - _at_event(scores, rows), -np.inf)
    return dot(shares, own_survivors * xp.exp(gaps))


def _mass_loss(logits: AnyArray, rows: BinnedRows, shares: AnyArray, ranking: _Ranking | None) -> AnyArray:
    xp, is_ahead = namespace(logits, rows), np.arange(logits.shape[1]) >= rows.end[:, None]
    ahead = log_total(xp.where(is_ahead[..., None], logits, -np.inf), (1, 2))[:, 0, 0]
    observed = xp.where(rows.cause > 0, _at_event(logits, rows), ahead)
    loss = dot(shares, log_total(logits, (1, 2))[:, 0, 0] - observed)
    return loss if ranking is None else loss + ranking.weight * _ranking_loss(logits, rows, shares, ranking.sigma)


def _checked_ranking(ranking: _Ranking, dtype: Any, checker: Checker) -> _Ranking:
    checker.strengths("ranking", ranking.weight)
    ok, remedy = (ranking.sigma > 0) & (ranking.sigma < np.inf), "0.1 is usual."
    checker.require(ok, ranking.sigma, "sigma", "must be positive and finite", remedy, Status.BAD_PARAMETER)
    return _Ranking(*(value.astype(dtype) for value in ranking))


@stepwise
def _mean(
    loss: Static[Callable[..., AnyArray]], logits: AnyArray, rows: BinnedRows, weights: AnyArray, options: Any
) -> AnyArray:
    xp, total = namespace(logits, weights), weights.sum()
    logits = xp.where(weights[:, None, None] > 0, logits, 0)
    shares = xp.where(weights > 0, weights, 0) / xp.where(total > 0, total, 1)
    return unless_overflowed(loss(logits, rows, shares, options), xp.isfinite((0 * logits).sum()), "logits")


def _of_batch(
    loss: Static[Callable[..., AnyArray]],
    logits: AnyArray,
    outcome: Outcome,
    weights: AnyArray,
    cuts: AnyArray,
    ranking: _Ranking | None,
) -> tuple[AnyArray, AnyArray]:
    """The `loss` of the checked batch, and its status."""
    checker, by_cause = Checker(), with_causes_last(logits, cuts)
    check_cuts(cuts, checker)
    n_causes = logits.shape[2] if logits.ndim == 3 else None
    rows = BinnedRows.of(with_harmless_padding(outcome, weights), cuts, n_causes, checker)
    weights = checked_weights(weights, len(logits), by_cause, checker)
    ranking = ranking and _checked_ranking(ranking, weights.dtype, checker)
    return nan_if_failed(checker.status, _mean(loss, by_cause, rows, weights, ranking)), checker.status


def _with_slope(loss: Static[Callable[..., AnyArray]], logits: AnyArray, *batch: Any) -> tuple[Any, AnyArray]:
    (value, status), slope = jax.value_and_grad(_of_batch, 1, has_aux=True)(loss, logits, *batch)
    return (value, slope), status


_PROGRAMS = {_of_batch: kernel(_of_batch), _with_slope: kernel(_with_slope)}


def _run(
    function: Callable[..., Any],
    loss: Callable[..., AnyArray],
    logits: AnyArray,
    time: AnyArray,
    event: AnyArray,
    cuts: AnyArray,
    start: AnyArray = None,
    weights: AnyArray = None,
    ranking: Any = 0.0,
    sigma: Any = 0.1,
) -> Any:
    outcome, n_rows = outcome_of(time, event, start), len(with_causes_last(logits, cuts))
    check_length("logits", logits, len(time))
    if not n_rows:
        raise ValueError("The batch has no rows. Look for a filter that removed them all.")
    if np.ndim(ranking) or np.ndim(sigma):
        raise ValueError(f"ranking and sigma must each be one number, not {ranking} and {sigma}.")
    options = None
    if is_traced(ranking) or ranking != 0:
        options = _Ranking(*(namespace(value).asarray(value) for value in (ranking, sigma)))
    rows, found = (logits, outcome, weights), None
    if is_on_one_device(rows):
        found = if_valid(_PROGRAMS[function], loss, *rows, cuts, options)
    elif function is _with_slope and is_host(rows, cuts):
        found = padded_with_slope(partial(_PROGRAMS[function], loss), rows, batch_size(n_rows), cuts, options)
    return function(loss, *rows, cuts, options)[0] if found is None else found


@partial(adapted, with_slope=partial(_run, _with_slope, _hazard_loss))
def hazard_loss(
    logits: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    cuts: Grid[ArrayLike],
    *,
    start: Ordinal[ArrayLike | None] = None,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Evaluate the negative log likelihood of logistic hazards, as a weighted mean over the rows.

    A row that reaches bin k fails there of cause c with probability exp(logits[k, c]) / (1 + Σ exp(logits[k])). A
    censored row has survived every bin that ends by its time. A row beyond the last cut has survived them all.

    Args:
        logits: (n, bins), or (n, bins, causes) for competing risks.
        time: (n,) the time of the event or of censoring.
        event: (n,) 0 or 1; with causes, 0 or the number of a cause, from 1.
        cuts: (bins,) the upper end of each bin, such as those of `cut_points`. Bin k is (cuts[k − 1], cuts[k]].
        start: (n,) the time of entry. Bins that have ended by then do not count.
        weights: (n,) case weights. Rows of weight 0 are padding, and may hold anything.

    Returns:
        A scalar, in at least float32. It is NaN if a logit is not finite.

    Example:
        >>> print(hazard_loss([[0.0, 0.0]], time=[1.5], event=[1], cuts=[1, 2]).round(4))
        1.3863

    References:
        Gensheimer and Narasimhan (2019), PeerJ 7, e6257.
    """
    return _run(_of_batch, _hazard_loss, logits, time, event, cuts, start, weights)


@partial(adapted, with_slope=partial(_run, _with_slope, _mass_loss))
def mass_loss(
    logits: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    cuts: Grid[ArrayLike],
    *,
    ranking: ArrayLike = 0.0,
    sigma: ArrayLike = 0.1,
    weights: ArrayLike | None = None,
) -> AnyArray:
    """Evaluate DeepHit's loss: the mean negative log likelihood, plus `ranking` times a loss for pairs out of order.

    The probabilities are a softmax over all the bins and causes and one more outcome, with logit 0, for surviving them.
    A pair is an event i and a row j that survived i's bin. It costs exp((Fⱼ − Fᵢ) / sigma), F being the incidence of
    i's cause by the end of that bin, and weighs wᵢwⱼ / (Σw)². The work is linear in the rows.

    Args:
        logits, time, event, cuts, weights: as for `hazard_loss`.
        ranking: the weight of the pairs' loss. Any but 0 trades calibration for discrimination.
        sigma: the scale on which incidences are compared.

    Returns:
        A scalar, in at least float32. It is NaN if a logit is not finite.

    Example:
        >>> print(mass_loss([[0.0, 0.0]], time=[1.5], event=[1], cuts=[1, 2]).round(4))
        1.0986

    References:
        Lee, Zame, Yoon and van der Schaar (2018), Proceedings of the AAAI Conference on Artificial Intelligence 32.
    """
    return _run(_of_batch, _mass_loss, logits, time, event, cuts, None, weights, ranking, sigma)
