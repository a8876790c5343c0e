"""The risk-set index: everything about the times that a likelihood needs, as integers. `slots` says what a slot is."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from hazax._core.checks import Checker
from hazax._core.roles import AnyArray, ByRow, ByTiedEvent, Shared
from hazax._core.sharding import Shards
from hazax.interop.arguments import Opaque
from hazax.risk.cover import Cover


class Ties(NamedTuple):
    """The events that share a slot. Padding points past the end."""

    slots: Shared[AnyArray]
    """The slots that have several events. Each is followed by the slot of its survivors."""
    owner: ByTiedEvent[AnyArray]
    """For each event but the first of such a slot, its position in `slots`."""
    rank: ByTiedEvent[AnyArray]
    """For the same events, 1, 2, ... within each slot."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RiskSets(Opaque):
    """Which rows are at risk at each event time. Build it with `hazax.risk_sets`; its fields are private.

    It does not depend on weights, covariates or the tie method, so one index serves every fold and every model.

    Example:
        >>> import hazax
        >>> hazax.risk_sets([2, 1, 3], [1, 0, 1])
        RiskSets(3 rows)
    """

    event: ByRow[AnyArray]
    first: ByRow[AnyArray]
    """Per row, the first slot that it covers."""
    end: ByRow[AnyArray]
    """Per row, one past the last slot that it covers."""
    stratum: ByRow[AnyArray | None]
    """Per row, the rank of its stratum; `None` without strata."""
    cover: Cover
    slot_time: Shared[AnyArray]
    slot_label: Shared[AnyArray]
    """Per slot, the caller's code for its stratum."""
    ties: Ties
    labels: Shared[AnyArray | None]
    """Per stratum, the caller's code, in order. Padding repeats the last."""
    status: Shared[AnyArray]
    """0, or the `Status` that says why traced input was bad."""
    shards: Shards | None = dataclasses.field(default=None, metadata={"static": True})
    """The devices over which `hazax.risk.sharded` splits the rows."""
    layout: AnyArray | None = None
    """For each row that those devices hold, its row here; `None` if that is the same."""
    axes: tuple[str, ...] = dataclasses.field(default=(), metadata={"static": True})
    """Set only while one device works on its own rows: the mesh axes that the others lie along."""
    n_strata: int | None = dataclasses.field(default=None, metadata={"static": True})
    """`risk_sets` counts concrete strata, so that a pure function can give a curve for each, also under `jit`."""

    def total(self, sums: Any) -> Any:
        """From sums over this device's rows, those over all the rows."""
        return lax.psum(sums, self.axes) if self.axes else sums

    def largest(self, maxima: AnyArray) -> AnyArray:
        return lax.pmax(maxima, self.axes) if self.axes else maxima

    @property
    def first_row(self) -> AnyArray:
        """How many rows come before this device's."""
        return lax.axis_index(self.axes) * self.n_rows if self.axes else np.int32(0)

    def split_over(self, shards: Shards | None) -> "RiskSets":
        return self if shards == self.shards else dataclasses.replace(self, shards=shards)

    def split_like(self, *arrays: AnyArray) -> "RiskSets":
        """As the first of `arrays` that is split, if any is."""
        return self.split_over(next(filter(None, map(Shards.of, arrays)), self.shards))

    @property
    def anchor(self) -> AnyArray:
        return self.end

    @property
    def n_rows(self) -> int:
        return self.event.shape[-1]

    @property
    def n_slots(self) -> int:
        return self.slot_time.shape[-1]

    @property
    def has_start(self) -> bool:
        return self.cover.lookup is not None

    @property
    def event_slot(self) -> AnyArray:
        """Per row, the slot of its event; past the last slot if it has none."""
        return self.n_slots + self.event * (self.end - 1 - self.n_slots)

    def __repr__(self) -> str:
        return f"RiskSets({self.n_rows} rows)"


def checker_for(risk: RiskSets) -> Checker:
    if not isinstance(risk, RiskSets):
        raise TypeError(f"risk must come from hazax.risk_sets(time, event), not be a {type(risk).__name__}.")
    return Checker(status=risk.status)
