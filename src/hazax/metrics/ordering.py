"""Count the pairs of a case and a control that a score puts in order."""

from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import namespace, run_heads
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray
from hazax.risk.pairs import ranked
from hazax.risk.scan import running_total


class Ranking(NamedTuple):
    """In `order` of score, each row ties with those from `low` up to `high`."""

    order: AnyArray
    low: AnyArray
    high: AnyArray

    @classmethod
    def of(cls, score: AnyArray, kept: AnyArray) -> "Ranking":
        order, opens = ranked(score, kept)
        xp = namespace(order)
        positions = xp.arange(len(order), dtype=np.int32)
        return cls(order, run_heads(positions, opens), run_heads(positions[::-1], xp.roll(opens, -1)[::-1])[::-1] + 1)

    def in_order(self, rows: Any) -> Any:
        return jax.tree.map(lambda values: namespace(self, rows).asarray(values)[self.order], rows)

    def pair_weights(self, cases: AnyArray, controls: AnyArray) -> tuple[AnyArray, AnyArray]:
        """From weights `in_order`: that of the pairs in which the case scores higher, with ½ for a tie, and of all."""
        below = namespace(controls).pad(running_total(controls), (1, 0))
        return dot(cases, below[self.low] + below[self.high]) / 2, cases.sum() * below[-1]
