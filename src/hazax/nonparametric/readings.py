"""A curve's value at one time, or its area up to then, with its slopes in the weights.

Each curve is a function that gives (groups + slots, columns): every group's initial values, and then every slot's.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.compiling import row_kernel
from hazax._core.roles import AnyArray, Static
from hazax.nonparametric.by_slot import Table
from hazax.nonparametric.step_function import step_coefficients
from hazax.risk.index import RiskSets

type WholeCurve = Callable[[RiskSets, AnyArray, Any], AnyArray]


def kaplan_meier_curve(risk: RiskSets, weights: AnyArray, groups: AnyArray) -> AnyArray:
    return jnp.concatenate([jnp.ones(len(groups)), Table(risk, weights).survival()])[:, None]


def nelson_aalen_curve(risk: RiskSets, weights: AnyArray, groups: AnyArray) -> AnyArray:
    table = Table(risk, weights)
    return jnp.concatenate([jnp.zeros(len(groups)), table.accumulated(table.hazard)])[:, None]


def exponential_curve(risk: RiskSets, weights: AnyArray, groups: AnyArray) -> AnyArray:
    """The survival that goes with the Nelson-Aalen hazard."""
    return jnp.exp(-nelson_aalen_curve(risk, weights, groups))


def reading_coefficients(risk: RiskSets, group: int, n_groups: int, time: float, is_area: bool) -> np.ndarray:
    """What to multiply a whole curve's rows by. Padding slots repeat the last value, so they may count as steps."""
    low, high = (np.searchsorted(risk.slot_label, group, side) for side in ("left", "right"))
    own, coefficients = step_coefficients(risk.slot_time[low:high], time, is_area), np.zeros(n_groups + risk.n_slots)
    coefficients[group], coefficients[n_groups + low : n_groups + high] = own[0], own[1:]
    return coefficients


@row_kernel
def reading(
    curve: Static[WholeCurve], risk: RiskSets, weights: AnyArray, more: Any, coefficients: AnyArray, payoff: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """The value, and its slopes. `payoff` multiplies the curve's columns."""
    return jax.value_and_grad(lambda weights: coefficients @ curve(risk, weights, more) @ payoff)(weights)
