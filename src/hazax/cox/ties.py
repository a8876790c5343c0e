"""The tie methods."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import bincount, is_traced, namespace, refusing_derivatives
from hazax._core.checks import Checker, check_choice
from hazax._core.numerics.sorting import sort_order
from hazax._core.roles import AnyArray
from hazax.cox.exact.conditional import ExactLikelihood
from hazax.cox.exact.plan import Plan, plan_for
from hazax.cox.likelihood import PartialLikelihood
from hazax.errors import Status
from hazax.risk.index import RiskSets

WORKSPACE_MIB = 512
Likelihood = PartialLikelihood | ExactLikelihood


@functools.partial(jax.tree_util.register_dataclass, data_fields=["order"], meta_fields=["efron", "plan"])
@dataclasses.dataclass(frozen=True)
class TieMethod:
    """A tie method, prepared for one index."""

    efron: bool = False
    plan: Plan | None = None
    """Only for exact ties, as is `order`."""
    order: AnyArray = None

    def likelihood(self, risk: RiskSets, weights: AnyArray, multipliers: AnyArray | None = None) -> Likelihood:
        """`multipliers` scale each slot's term of the log likelihood."""
        if self.plan is None:
            return PartialLikelihood(risk, weights, self.efron, multipliers)
        return ExactLikelihood(risk, weights, self.plan, self.order, multipliers)


def _static(name: str, value: Any) -> float:
    if is_traced(value) or np.ndim(value) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, and static under jit, not {value}.")
    return float(value)


def check_ties(ties: str) -> None:
    check_choice("ties", ties, ("breslow", "efron", "exact"))


class TieOptions(NamedTuple):
    """What a caller asks for. The last two matter only to exact ties."""

    ties: str = "breslow"
    max_ties: int | None = None
    workspace_mib: float = WORKSPACE_MIB

    def method(self, risk: RiskSets, weights: AnyArray, checker: Checker) -> TieMethod:
        check_ties(self.ties)
        workspace = _static("workspace_mib", self.workspace_mib) * 2**20
        if self.ties != "exact":
            return TieMethod(efron=self.ties == "efron")
        if is_traced(weights):
            weights = refusing_derivatives(weights, "Exact ties have no slope in the weights. Use ties='efron'.")
        rule, remedy = "must be 0 or 1 under exact ties", "Use ties='efron' for other weights, or repeat the rows."
        checker.require((weights == 0) | (weights == 1), weights, "weights", rule, remedy, Status.BAD_WEIGHTS)
        max_ties = None if self.max_ties is None else int(_static("max_ties", self.max_ties))
        if max_ties is not None:
            largest = bincount(risk.event_slot, risk.n_slots, (weights > 0).astype(np.int32)).max().astype(np.int32)
            rule, remedy = f"must not exceed max_ties={max_ties}", "Raise max_ties, or leave it out."
            checker.require(largest <= max_ties, largest, "The largest tie", rule, remedy, Status.TOO_MANY_TIES)
        plan = plan_for(risk, max_ties, workspace)
        if plan.depth == 1 and not plan.chunks:
            return TieMethod()  # with no ties it is Breslow's
        order = sort_order(namespace(risk).where(risk.first < risk.end, -risk.end, 0))
        return TieMethod(plan=plan, order=order.astype(np.int32))
