"""The partial likelihood as a training loss."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from hazax._core.arrays import cast, namespace, on_host, padded
from hazax._core.checks import Checker, check_shape
from hazax._core.compiling import is_host, is_on_one_device, kernel, stepwise
from hazax._core.inputs import checked_weights, nan_if_failed, unless_overflowed
from hazax._core.roles import AnyArray, ArrayLike, Ordinal, Static
from hazax.cox.likelihood import settled_value
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, TieOptions, check_ties
from hazax.interop.adapter import adapted
from hazax.interop.batches import if_valid, padded_with_slope
from hazax.risk.building import Outcome, build
from hazax.risk.index import RiskSets
from hazax.risk.outcome import outcome_of, with_harmless_padding
from hazax.risk.padding import batch_size, padded_index

_SORTED_IN_PROGRAM = 8600  # rows; up to this many, XLA's slower sort costs a third less than NumPy's many calls


def _value(eta: AnyArray, weights: AnyArray, risk: RiskSets, status: AnyArray, method: TieMethod) -> AnyArray:
    xp = namespace(eta, weights)
    eta = xp.where(weights > 0, eta, 0)
    value, events = settled_value(method.likelihood(risk, weights), eta)
    loss = unless_overflowed((0 - value) / xp.where(events > 0, events, 1), xp.isfinite(eta).all(), "eta")
    return nan_if_failed(status, loss)


_plain_value, _compiled_value_and_slope = stepwise(_value), kernel(jax.value_and_grad(_value))


def _value_and_slope(eta: AnyArray, weights: AnyArray, risk: RiskSets, status: AnyArray, method: TieMethod) -> Any:
    """Host batches are padded, so that those of about one length share a program. Exact ties have a plan for each."""
    if method.plan is not None or not is_host(eta, weights, risk):
        return _compiled_value_and_slope(eta, weights, risk, status, method)
    size = batch_size(len(eta))
    arguments = (padded(eta, size), padded(weights, size), padded_index(risk, size), status, method)
    value, slope = on_host(_compiled_value_and_slope(*arguments))
    return value, slope[: len(eta)]


def _of_batch(
    function: Static[Callable[..., Any]], eta: AnyArray, outcome: Outcome, weights: AnyArray, ties: Static[TieOptions]
) -> tuple[Any, AnyArray]:
    """`function` of the checked and indexed batch, and its status."""
    checker, outcome = Checker(), with_harmless_padding(outcome, weights)
    weights = checked_weights(weights, len(eta), eta, checker)
    risk = build(outcome, checker)
    method = ties.method(risk, weights, checker)
    return function(cast(eta, weights.dtype), weights, risk, checker.status, method), checker.status


_of_batch_in_program = kernel(_of_batch)


def _in_one_program(
    function: Callable[..., Any], eta: AnyArray, outcome: Outcome, weights: AnyArray, ties: TieOptions
) -> Any:
    """`None` if the batch is invalid, or is better indexed beforehand."""
    if ties.ties == "exact":  # their plan needs their sizes first
        return None
    if is_on_one_device(outcome, weights):
        return if_valid(_of_batch_in_program, function, eta, outcome, weights, ties)
    if function is not _value_and_slope or len(eta) > _SORTED_IN_PROGRAM or not is_host(eta, outcome, weights):
        return None
    program = partial(_of_batch_in_program, function)
    return padded_with_slope(program, (eta, outcome, weights), batch_size(len(eta)), ties)


def _run(
    function: Callable[..., Any],
    eta: AnyArray,
    time: AnyArray,
    event: AnyArray,
    ties: str = "breslow",
    start: AnyArray = None,
    strata: AnyArray = None,
    weights: AnyArray = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Any:
    outcome = outcome_of(time, event, start, strata)
    eta = check_shape("eta", eta, len(time))
    if len(time) == 1:
        warnings.warn(
            "A batch of one row has nothing to be compared with, so its Cox loss and gradient are 0, and nothing is "
            "learnt from it. Use larger batches, and drop a last one of a single row.",
            stacklevel=4,
        )
    check_ties(ties)
    batch = (function, eta, outcome, weights, TieOptions(ties, max_ties, workspace_mib))
    result = _in_one_program(*batch) if len(time) else None
    return _of_batch(*batch)[0] if result is None else result


@partial(adapted, with_slope=partial(_run, _value_and_slope))
def loss(
    eta: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    *,
    ties: Static[str] = "breslow",
    start: Ordinal[ArrayLike | None] = None,
    strata: Ordinal[ArrayLike | None] = None,
    weights: ArrayLike | None = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> AnyArray:
    """Evaluate the negative log partial likelihood per weighted event, for training.

    Its gradient is exactly 0 on a batch in which no event has another row at risk, such as a batch of one.

    Args:
        eta: (n,) or (n, 1) the model's scores; higher means higher risk.
        time, event, start, strata: (n,) as for `hazax.risk_sets`. The rows may be in any order.
        ties: "breslow", "efron" or "exact".
        weights: (n,) case weights. Rows of weight 0 are padding, and may hold anything.
        max_ties, workspace_mib: as for `fit`.

    Returns:
        A scalar, in at least float32. It is NaN if a score is not finite.

    Example:
        >>> print(loss([2.0, 0.0, -1.0], [1, 2, 3], [1, 1, 0]).round(4))
        0.2416
    """
    return _run(_plain_value, eta, time, event, ties, start, strata, weights, max_ties, workspace_mib)
