"""Curves under time-varying effects. Rows that share those variables share a baseline, as a stratum's rows do."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hazax._core.arrays import expanded_ranges
from hazax.cox.baseline_hazard import Baseline, Uncertainty, log_cumulative
from hazax.cox.flexible.time_factors import TimeFactors, patterns_of
from hazax.cox.steps import stratum_range


class OwnBaselines(NamedTuple):
    """For some of the rows."""

    rows: np.ndarray
    strata: np.ndarray
    """Each one's stratum in the `baseline`."""
    baseline: Baseline
    uncertainty: Uncertainty | None
    """Its means are measured from the rows' own x · g(t), so those columns of X are to be taken as 0."""


def own_baselines(
    baseline: Baseline,
    uncertainty: Uncertainty | None,
    factors: TimeFactors,
    coef: np.ndarray,
    columns: np.ndarray,
    strata: np.ndarray | None,
    most_numbers: float,
) -> Iterator[OwnBaselines]:
    """`factors` are at the baseline's steps, and the (columns, rows) are centred as it is.

    They come in parts of about `most_numbers`.
    """
    z, slopes = columns[factors.varying], factors.slopes(coef)
    codes = patterns_of(z if strata is None else np.vstack([z, strata]))
    assert codes is not None
    examples = np.unique(codes, return_index=True)[1]
    n_numbers = len(examples) * len(baseline.time) * (1 if uncertainty is None else len(coef))
    for chosen in np.array_split(examples, min(int(n_numbers // most_numbers) + 1, len(examples))):
        edges = stratum_range(baseline, None if strata is None else strata[chosen])
        low, high = (np.broadcast_to(edge[:, 0], len(chosen)) for edge in edges)
        # A last step, of no row's stratum, keeps the baseline from being empty.
        owner, steps = expanded_ranges(np.pad(low, (0, 1)), np.pad(high, (0, 1), constant_values=1))
        own_z = z[:, np.append(chosen, chosen[0])][:, owner]
        jumps = baseline.log_jump[steps] + (own_z * slopes[:, steps]).sum(axis=0)
        own = Baseline(baseline.time[steps], owner, log_cumulative(jumps, owner), jumps, np.arange(len(chosen) + 1))
        doubt = None if uncertainty is None else Uncertainty(*(values[..., steps] for values in uncertainty))
        if doubt is not None:
            doubt.means[factors.varying] -= own_z * factors.by_column[factors.varying][:, steps]
        first = codes[chosen[0]]
        rows = np.flatnonzero((codes >= first) & (codes < first + len(chosen)))
        yield OwnBaselines(rows, codes[rows] - first, own, doubt)
