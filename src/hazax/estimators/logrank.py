"""The log-rank test."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax.arrays import on_host, totals
from hazax.checks import Checker, check_number
from hazax.estimators.fitting import count_events
from hazax.estimators.grouped import read_groups
from hazax.inference import chi_square_test
from hazax.interop.devices import computing_on
from hazax.memory import check_fits
from hazax.nonparametric.estimates import log_rank, log_rank_statistic


class LogRankTest(NamedTuple):
    """The result of `logrank_test`."""

    statistic: float
    df: int
    pvalue: float
    table: pd.DataFrame
    """For each group: n, and the observed and expected events, weighted as the test weighs them."""


def logrank_test(
    time: Any = None,
    event: Any = None,
    group: Any = None,
    *,
    rho: float = 0,
    gamma: float = 0,
    device: str = "auto",
    **data: Any,
) -> LogRankTest:
    """Test whether the groups have the same hazard, as R's `survdiff` does.

    Args:
        rho, gamma: Fleming and Harrington's weights S(t−)^rho · (1 − S(t−))^gamma, S being each stratum's pooled curve.
        data: `start`, `strata`, `formula` and `data` as for `CoxPH.fit`; a formula's terms are the groups.
            `sample_weight` must count identical rows.

    >>> print(round(logrank_test([1, 2, 3, 4], [1, 1, 1, 1], ["a", "a", "b", "b"]).statistic, 3))
    2.882
    """
    for name, power in {"rho": rho, "gamma": gamma}.items():
        check_number(name, power)
        Checker().strengths(name, np.asarray(power))
    cohort, setting = read_groups(time, event, group, device, data, {"cluster", "subject_id"})
    labels = cohort.levels["group"]
    if len(labels) < 2:
        raise ValueError("There is only one group, so nothing to compare. Pass `group`, with two or more labels.")
    with computing_on(setting.effective_device):
        _, _, weights, risk = cohort.assembled(setting.effective_device)
        count_events(risk.event)
        cohort.checker.counts(cohort.values.get("sample_weight"), "For other weights, use CoxPH's robust Wald test.")
        check_fits(16 * len(labels) * (risk.n_slots + len(labels)), f"{len(labels):,} groups need", "Merge them.")
        codes = cohort.padded("group", setting.effective_device)
        observed, expected, covariance = on_host(
            log_rank(risk, weights, codes, np.array([rho, gamma], float), len(labels))
        )
        counts = np.asarray(totals(codes, len(labels), weights)).astype(int)
    statistic, df = log_rank_statistic(observed, expected, covariance)
    if not df:
        raise ValueError(
            "The groups cannot be compared: no event that has any weight has two groups at risk and a survivor. "
            "Check the strata and the times."
        )
    table = pd.DataFrame({"n": counts, "observed": observed, "expected": expected}, index=labels)
    return LogRankTest(*chi_square_test(statistic, df), table)
