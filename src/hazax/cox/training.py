"""The partial likelihood as a training loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from hazax.arrays import AnyArray, is_traced, namespace
from hazax.checks import Checker
from hazax.compiling import kernel
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, tie_method
from hazax.indexing import outcome_columns
from hazax.inputs import checked_vector, checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.risk.index import RiskSets, build


@partial(kernel, hot=True)
def _value(eta: Array, weights: Array, risk: RiskSets, status: Array, method: TieMethod) -> Array:
    model = method.likelihood(risk, weights)
    value, events = model.value(jnp.where(weights > 0, eta, 0)), model.event_weights.sum()
    return unless_bad(status, (0 - value) / jnp.where(events > 0, events, 1))


_value_and_slope = kernel(jax.value_and_grad(_value), hot=True)


def _with_harmless_padding(columns: list[AnyArray], kept: AnyArray) -> list[AnyArray]:
    """Make each row of weight 0 a valid censored row, at a time that does not widen the range of the times."""
    time, event, start, strata = columns
    if not is_traced(kept) and kept.all():
        return columns
    if is_traced(kept) and not is_traced(columns) and _is_valid(*columns):
        return columns  # a fold over concrete times, which masking would hand to JAX and so perhaps narrow
    xp = namespace(columns, kept)
    donor = xp.argmax(kept)

    def filled(values: AnyArray, fallback: int) -> AnyArray:
        if values is None:
            return None
        values = xp.asarray(values)
        return xp.where(kept, values, xp.where(kept[donor], values[donor], fallback).astype(values.dtype))

    return [filled(time, 1), xp.where(kept, event, False), filled(start, 0), filled(strata, 0)]


def _is_valid(time: AnyArray, event: AnyArray, start: AnyArray, strata: AnyArray) -> bool:
    try:
        build(time, event, start, strata, Checker())
    except ValueError:
        return False
    return True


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
    checker, columns = Checker(), outcome_columns(time, event, start, strata)
    has_weights, weights = weights is not None, checked_weights(weights, len(columns[0]), eta, checker)
    eta = checked_vector("eta", eta, weights, checker)
    time, event, start, strata = _with_harmless_padding(columns, weights != 0) if has_weights else columns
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
    """The negative log partial likelihood per weighted event, for training. It is 0 on a batch with no events.

    Args:
        eta: (n,) or (n, 1) the model's scores; higher means higher risk.
        time, event, start, strata: as for `hazax.risk_sets`. The rows may be in any order.
        ties: "breslow", "efron" or "exact".
        weights: (n,) case weights. Rows of weight 0 are padding, and may hold anything.
        max_ties, workspace_mib: as for `fit`.

    Returns:
        A scalar, in at least float32.
    """
    return _run(_value, eta, time, event, ties, start, strata, weights, max_ties=max_ties, workspace_mib=workspace_mib)
