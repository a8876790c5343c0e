"""The partial likelihood as a training loss."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from hazax.arrays import AnyArray, cast, namespace, on_host, padded
from hazax.checks import Checker, check_shape
from hazax.compiling import is_host, is_on_one_device, kernel, stepwise
from hazax.cox.likelihood import settled_value
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, check_ties, tie_method
from hazax.indexing import outcome_columns, with_harmless_padding
from hazax.inputs import checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.risk.building import build
from hazax.risk.index import RiskSets
from hazax.risk.room import shared_size, with_room

_BATCH_SIZES = (320, 1100)  # finer than for a fit, as a training loop pays for the padding at every step


def _value(eta: AnyArray, weights: AnyArray, risk: RiskSets, status: AnyArray, method: TieMethod) -> AnyArray:
    xp = namespace(eta, weights)
    eta = xp.where(weights > 0, eta, 0)
    value, events = settled_value(method.likelihood(risk, weights), eta)
    # An overflow in mixed precision is an ordinary step, which loss scaling skips when it sees the result.
    return unless_bad(status | ~xp.isfinite(eta).all(), (0 - value) / xp.where(events > 0, events, 1))


_plain_value, _compiled_value_and_slope = stepwise(_value), kernel(jax.value_and_grad(_value))


def _value_and_slope(eta: AnyArray, weights: AnyArray, risk: RiskSets, status: AnyArray, method: TieMethod) -> Any:
    """Host batches are padded, so that those of about one length share a program. Exact ties have a plan for each."""
    if method.plan is not None or not is_host(eta, weights, risk):
        return _compiled_value_and_slope(eta, weights, risk, status, method)
    size = next((size for size in _BATCH_SIZES if size >= len(eta)), shared_size(len(eta)))
    arguments = (padded(eta, size), padded(weights, size), with_room(risk, size), status, method)
    value, slope = on_host(_compiled_value_and_slope(*arguments))
    return value, slope[: len(eta)]


def _of_batch(
    function: Callable[..., Any], eta: AnyArray, outcome: Any, weights: AnyArray, ties: tuple[Any, ...]
) -> tuple[Any, AnyArray]:
    """`function` of the checked and indexed batch, and its status. `ties` is the method and its two options."""
    checker, outcome = Checker(), with_harmless_padding(outcome, weights)
    weights = checked_weights(weights, len(eta), eta, checker)
    risk = build(outcome[0], outcome[1], outcome[2], outcome[3], checker)
    method = tie_method(ties[0], risk, weights, checker, *ties[1:])
    return function(cast(eta, weights.dtype), weights, risk, checker.status, method), checker.status


_of_batch_on_device = kernel(_of_batch, static=("function", "ties"))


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
    outcome = outcome_columns(time, event, start, strata)
    eta = check_shape("eta", eta, len(time))
    if len(time) == 1:
        warnings.warn(
            "A batch of one row has nothing to be compared with, so its Cox loss and gradient are 0, and nothing is "
            "learnt from it. Use larger batches, and drop a last one of a single row.",
            stacklevel=4,
        )
    check_ties(ties)
    batch = (function, eta, outcome, weights, (ties, max_ties, workspace_mib))
    if ties != "exact" and is_on_one_device(outcome, weights):  # a plan for exact ties needs their sizes first
        result, status = _of_batch_on_device(*batch)
        if not jax.device_get(status):  # otherwise the checks are made one by one, to name the row
            return result
    return _of_batch(*batch)[0]


@partial(adapted, with_slope=partial(_run, _value_and_slope))
def loss(
    eta: Any,
    time: Any,
    event: Any,
    *,
    ties: str = "breslow",
    start: Any = None,
    strata: Any = None,
    weights: Any = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Any:
    """The negative log partial likelihood per weighted event, for training.

    Its gradient is exactly 0 on a batch in which no event has another row at risk, such as a batch of one.

    Args:
        eta: (n,) or (n, 1) the model's scores; higher means higher risk.
        time, event, start, strata: as for `hazax.risk_sets`. The rows may be in any order.
        ties: "breslow", "efron" or "exact".
        weights: (n,) case weights. Rows of weight 0 are padding, and may hold anything.
        max_ties, workspace_mib: as for `fit`.

    Returns:
        A scalar, in at least float32. It is NaN if a score is not finite.
    """
    return _run(
        _plain_value, eta, time, event, ties, start, strata, weights, max_ties=max_ties, workspace_mib=workspace_mib
    )
