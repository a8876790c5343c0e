"""The partial likelihood as a training loss."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, cast
from hazax.checks import Checker, check_shape
from hazax.compiling import kernel
from hazax.cox.likelihood import settled_value
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, tie_method
from hazax.indexing import outcome_columns, with_harmless_padding
from hazax.inputs import checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.risk.index import RiskSets, build


@partial(kernel, hot=True)
def _value(eta: Array, weights: Array, risk: RiskSets, status: Array, method: TieMethod) -> Array:
    eta = jnp.where(weights > 0, eta, 0)
    value, events = settled_value(method.likelihood(risk, weights), eta)
    # An overflow in mixed precision is an ordinary step, which loss scaling skips when it sees the result.
    return unless_bad(status | ~jnp.isfinite(eta).all(), (0 - value) / jnp.where(events > 0, events, 1))


_value_and_slope = kernel(jax.value_and_grad(_value), hot=True)


def _run(
    kernel: Callable[..., Any],
    eta: AnyArray,
    time: AnyArray,
    event: AnyArray,
    ties: str = "breslow",
    start: AnyArray = None,
    strata: AnyArray = None,
    weights: AnyArray = None,
    **exact: Any,
) -> Any:
    time, event, start, strata = with_harmless_padding(outcome_columns(time, event, start, strata), weights)
    checker = Checker()
    weights = checked_weights(weights, len(time), eta, checker)
    eta = cast(check_shape("eta", eta, len(time)), weights.dtype)
    if len(time) == 1:
        warnings.warn(
            "A batch of one row has nothing to be compared with, so its Cox loss and gradient are 0, and nothing is "
            "learnt from it. Use larger batches, and drop a last one of a single row.",
            stacklevel=4,
        )
    risk = build(time, event, start, strata, checker)
    method = tie_method(ties, risk, weights, checker, **exact)
    return kernel(eta, weights, risk, checker.status, method)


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
    return _run(_value, eta, time, event, ties, start, strata, weights, max_ties=max_ties, workspace_mib=workspace_mib)
