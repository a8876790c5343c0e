"""The data as the likelihood wants it: by column, centred within strata, and zero in rows that take no part."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hazax._core.arrays import bincount, namespace, segment_max, stop_gradient
from hazax._core.compiling import fused
from hazax._core.numerics.linalg import combination, dot, projection, shifted
from hazax._core.roles import AnyArray, ByRow, Shared
from hazax._core.threads import LONG, side_by_side
from hazax.cox.ties import Likelihood, TieMethod
from hazax.risk.index import RiskSets
from hazax.risk.sharded import over_shards

# Multiplying by an odd number permutes the 32-bit integers: forward, backward, and scattered.
_SHUFFLES = (1, 2**32 - 1, 2654435761)


class CoxData(NamedTuple):
    """One checked data set. Every operation of a Cox model takes this, from an estimator or from a pure function."""

    columns: ByRow[AnyArray]
    """(columns, rows): X transposed, less its stratum's centre."""
    offset: ByRow[AnyArray]
    weights: ByRow[AnyArray]
    risk: RiskSets
    method: Shared[TieMethod]
    centres: Shared[AnyArray]
    """(columns, strata)."""
    reach: Shared[AnyArray]
    """Per column, its largest centred magnitude."""

    def likelihood(self, multipliers: AnyArray | None = None) -> Likelihood:
        return self.method.likelihood(self.risk, self.weights, multipliers)

    def linear_predictor(self, coef: AnyArray) -> AnyArray:
        """X @ coef + offset, up to a constant in each stratum."""
        eta = combination(coef, self.columns)
        eta += self.offset
        return eta

    def project(self, values: AnyArray) -> AnyArray:
        """Xᵀ @ values."""
        return self.risk.total(projection(self.columns, values))

    def with_columns(self, columns: AnyArray) -> "CoxData":
        return centred(columns, self.offset, self.weights, self.risk, self.method)


def _typical_values(columns: AnyArray, is_event: AnyArray, risk: RiskSets) -> AnyArray:
    """Per column and stratum, the median over three of its events.

    That lies near the centre of the risk sets, so the information loses few digits. Unlike a mean it takes no pass
    over the data, shrugs off an outlier, and leaves a constant column exactly zero.
    """
    xp = namespace(columns, is_event, risk)
    numbers = xp.arange(1, risk.n_rows + 1, dtype=np.uint32) + risk.first_row.astype(np.uint32)
    numbers *= is_event

    def of_one_event(shuffle: int) -> AnyArray:
        keys = numbers * np.uint32(shuffle)
        picked = keys.max(keepdims=True) if risk.labels is None else segment_max(keys, risk.stratum, len(risk.labels))
        row = (risk.largest(picked) * np.uint32(pow(shuffle, -1, 2**32))).astype(np.int32) - 1 - risk.first_row
        is_here = (row >= 0) & (row < risk.n_rows)
        return risk.total(xp.where(is_here, xp.take(columns, row * is_here, axis=1), 0))

    a, b, c = side_by_side(of_one_event, _SHUFFLES, xp is np and risk.n_rows >= LONG)
    median = xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))
    return xp.where(xp.isfinite(median), median, 0)  # bad input is reported elsewhere


@partial(over_shards, row_axes=(1, None, None))
def _centre(columns: ByRow[AnyArray], takes_part: ByRow[AnyArray], risk: RiskSets) -> tuple[AnyArray, ...]:
    xp = namespace(columns, takes_part, risk)
    centres = _typical_values(stop_gradient(columns), takes_part & risk.event, risk)

    columns, reach = shifted(xp.asarray(columns), centres, risk.stratum, takes_part)
    return columns, centres, risk.largest(reach)


@fused
def centred(columns: AnyArray, offset: AnyArray, weights: AnyArray, risk: RiskSets, method: TieMethod) -> CoxData:
    """Centre `columns`, which does not change the likelihood. A NumPy array is overwritten."""
    takes_part = (weights > 0) & (risk.first < risk.end)
    columns, centres, reach = _centre(columns, takes_part, risk)
    offset = namespace(offset, takes_part).where(takes_part, offset, 0)
    return CoxData(columns, offset, weights, risk, method, centres, reach)


@partial(over_shards, row_axes=(None, 0))
@fused
def scores_about_mean(data: CoxData, coef: Shared[AnyArray]) -> tuple[AnyArray, AnyArray]:
    """The events' mean covariates, and the linear predictor of all strata measured from there."""
    xp, risk = namespace(data, coef), data.risk
    shares = xp.where(risk.event, data.weights, 0)
    shares /= xp.maximum(risk.total(shares.sum()), np.finfo(shares.dtype).tiny)
    by_stratum = xp.ones(1, shares.dtype)
    if risk.labels is not None:
        by_stratum = risk.total(bincount(risk.stratum, len(risk.labels), shares))
    mean = dot(data.centres, by_stratum) + data.project(shares)
    shifts = dot(coef, data.centres - mean[:, None])
    return mean, data.linear_predictor(coef) + (shifts if risk.stratum is None else shifts[risk.stratum])
