"""Efron's correction for tied events."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hazax._core.arrays import namespace
from hazax._core.compiling import row_kernel
from hazax._core.roles import AnyArray
from hazax.risk.index import RiskSets
from hazax.risk.sums import RiskSums, add_events, take_or_fill


class EfronTies(NamedTuple):
    """Efron's r-th denominator of d is Breslow's times 1 − r/d + r/d · share, the survivors' share of the risk.

    Arrays here have an entry for each tied slot, or for each of its events but one, so untied data pays nothing.
    """

    slots: AnyArray
    deaths: AnyArray
    mean_weights: AnyArray
    owner: AnyArray
    gone: AnyArray
    """r/d."""

    @classmethod
    def of(cls, risk: RiskSets, died: AnyArray, slot_weights: AnyArray) -> "EfronTies":
        xp, (slots, owner, rank) = namespace(died, slot_weights), risk.ties
        deaths = xp.maximum(take_or_fill(add_events(died.astype(slot_weights.dtype), risk), slots), 1)
        tied = take_or_fill(deaths, owner, 1)
        gone = xp.where(rank < tied, rank.astype(tied.dtype) / tied, 0)
        return cls(slots, deaths, take_or_fill(slot_weights, slots) / deaths, owner, gone)

    def rise(self, values: AnyArray) -> AnyArray:
        """From each tied slot to its survivors, along the last axis."""
        xp = namespace(values, self.slots)
        here, after = (xp.take(values, self.slots + step, axis=-1, mode="clip") for step in (0, 1))
        return after - here

    def log_share(self, logs: AnyArray, shift: AnyArray) -> AnyArray:
        return namespace(logs, self.deaths).where(self.deaths > 1, self.rise(shift) + self.rise(logs), 0)

    def factors(self, log_share: AnyArray) -> AnyArray:
        return 1 - self.gone + self.gone * take_or_fill(namespace(log_share).exp(log_share), self.owner)

    def correction(self, log_share: AnyArray, risk: RiskSets) -> AnyArray:
        logs = namespace(log_share).log(self.factors(log_share))
        return risk.total((take_or_fill(self.mean_weights, self.owner) * logs).sum())

    @row_kernel
    def bend(self, sums: RiskSums) -> AnyArray:
        """The second derivative of the correction in each log share."""
        share = self.log_share(sums.logs, sums.shift)
        return jax.jvp(jax.grad(partial(self.correction, risk=sums.risk)), (share,), (jnp.ones_like(share),))[1]
