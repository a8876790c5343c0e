"""The log-rank test."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.arrays import bincount, on_host
from hazax._core.checks import Checker, check_number
from hazax._core.memory import check_fits
from hazax._core.numerics.significance import chi_square_test
from hazax.data.arguments import PerRowLike
from hazax.data.assembly import assembled, padded_rows
from hazax.data.cohort import count_events
from hazax.estimators.curves.groups import read_groups
from hazax.interop.devices import computing_on
from hazax.nonparametric.estimates import log_rank, log_rank_statistic


class LogRankTest(NamedTuple):
    """The result of `logrank_test`."""

    statistic: float
    df: int
    pvalue: float
    table: pd.DataFrame
    """For each group: n, and the observed and expected events, weighted as the test weighs them."""


def logrank_test(
    time: PerRowLike = None,
    event: PerRowLike = None,
    group: PerRowLike = None,
    *,
    rho: float = 0,
    gamma: float = 0,
    device: str = "auto",
    **data: Any,
) -> LogRankTest:
    """Test whether the groups have the same hazard, as R's `survdiff` does.

    Args:
        time, event, group: as for `KaplanMeier.fit`.
        device: as for `CoxPH`.
        rho, gamma: Fleming and Harrington's weights S(t−)^rho · (1 − S(t−))^gamma, S being each stratum's pooled curve.
        data: `start`, `strata`, `formula` and `data` as for `CoxPH.fit`; a formula's terms are the groups.
            `sample_weight` must count identical rows.

    Returns:
        A named tuple of `statistic`, `df`, `pvalue`, and a pandas `table` of each group's observed and expected events.

    Example:
        >>> import hazax
        >>> print(round(hazax.logrank_test([1, 2, 3, 4], [1, 1, 1, 1], ["a", "a", "b", "b"]).statistic, 3))
        2.882

    References:
        Mantel (1966), Cancer Chemotherapy Reports 50, 163–170. Harrington and Fleming (1982), Biometrika 69, 553–566.
    """
    for name, power in {"rho": rho, "gamma": gamma}.items():
        check_number(name, power)
        Checker().strengths(name, np.asarray(power))
    cohort, setting = read_groups(time, event, group, device, data, {"cluster", "subject_id"})
    labels = cohort.levels.group
    if len(labels) < 2:
        raise ValueError("There is only one group, so nothing to compare. Pass `group`, with two or more labels.")
    with computing_on(setting.effective_device):
        _, _, weights, risk = assembled(cohort, setting.effective_device)
        count_events(risk.event)
        cohort.checker.counts(cohort.values.sample_weight, "For other weights, use CoxPH's robust Wald test.")
        check_fits(16 * len(labels) * (risk.n_slots + len(labels)), f"{len(labels):,} groups need", "Merge them.")
        codes = padded_rows(cohort, cohort.values.group, setting.effective_device)
        powers = np.array([rho, gamma], float)
        observed, expected, covariance = on_host(log_rank(risk, weights, codes, powers, len(labels)))
        counts = np.asarray(bincount(codes, len(labels), weights)).astype(int)
    statistic, df = log_rank_statistic(observed, expected, covariance)
    if not df:
        raise ValueError(
            "The groups cannot be compared: no event that has any weight has two groups at risk and a survivor. "
            "Check the strata and the times."
        )
    table = pd.DataFrame({"n": counts, "observed": observed, "expected": expected}, index=labels)
    return LogRankTest(*chi_square_test(statistic, df), table)
