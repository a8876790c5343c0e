"""The log-rank test."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.arrays import namespace, on_host
from hazax._core.checks import Checker, check_choice, check_number
from hazax._core.memory import check_fits
from hazax._core.numerics.significance import ChiSquareTest, chi_square_test
from hazax._core.printing import report_html, report_text
from hazax._core.roles import AnyArray
from hazax.cox.diagnostics.sandwich import unit_scores
from hazax.cox.ties import TieOptions
from hazax.data.arguments import PerRowLike
from hazax.data.assembly import Assembled, assembled, padded_rows
from hazax.data.cohort import Cohort, count_events
from hazax.estimators.cov_type import check_cluster, choose_covariance, units_for
from hazax.estimators.curves.groups import read_groups
from hazax.interop.devices import computing_on
from hazax.nonparametric.by_slot import Table
from hazax.nonparametric.log_rank import fleming_harrington, observed_and_expected, score_statistic
from hazax.risk.units import Units, outer_product


class _Comparison(NamedTuple):
    statistic: float
    df: float
    pvalue: float
    table: pd.DataFrame
    """For each group: n, and the observed and expected events, weighted as the test weighs them."""


class LogRankTest(_Comparison):
    """The result of `logrank_test` or `gray_test`."""

    name: str = "Test of equal groups"

    __repr__ = report_text
    _repr_html_ = report_html

    def _report(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        return [self.name], self.table, [repr(ChiSquareTest(self.statistic, self.df, self.pvalue))]


def check_groups(cohort: Cohort, n_numbers: int) -> None:
    """Each group needs room for `n_numbers`."""
    count = len(cohort.levels.group)
    if count < 2:
        raise ValueError("There is only one group, so nothing to compare. Pass `group`, with two or more labels.")
    check_fits(16 * count * (n_numbers + count), f"{count:,} groups need", "Merge them.")


def tested(
    cohort: Cohort, observed: np.ndarray, expected: np.ndarray, covariance: np.ndarray, name: str
) -> LogRankTest:
    with computing_on("cpu"):
        statistic, df = score_statistic(observed - expected, covariance, expected.max())
    if not df:
        raise ValueError(
            "The groups cannot be compared: no event that has any weight has two groups at risk and a survivor. "
            "Check the strata and the times."
        )
    group, weights = on_host((cohort.values.group, cohort.values.sample_weight))
    counts = np.bincount(group, weights if _are_counts(cohort) else None).astype(int)
    table = pd.DataFrame({"n": counts, "observed": observed, "expected": expected}, index=cohort.levels.group)
    result = LogRankTest(*chi_square_test(statistic, int(df)), table)
    result.name = name if cohort.values.strata is None else f"{name}, stratified"
    return result


def _are_counts(cohort: Cohort) -> bool:
    return cohort.values.sample_weight is None or bool((cohort.values.sample_weight % 1 == 0).all())


def _robust_covariance(
    cohort: Cohort, rows: Assembled, codes: AnyArray, powers: tuple[float, float], units: Units
) -> np.ndarray:
    """That of the score of a Cox model with a column for each group, at zero coefficients."""
    xp, multipliers = namespace(rows), fleming_harrington(Table(rows.risk, rows.weights), powers)
    members = (codes == xp.arange(len(cohort.levels.group))[:, None]).astype(np.float64)
    data = rows._replace(columns=members).cox_data(TieOptions(), cohort.checker)
    return np.asarray(outer_product(unit_scores(rows.offset, data, units, multipliers)))


def logrank_test(
    time: PerRowLike = None,
    event: PerRowLike = None,
    group: PerRowLike = None,
    *,
    rho: float = 0,
    gamma: float = 0,
    cov_type: str = "auto",
    device: str = "auto",
    **data: Any,
) -> LogRankTest:
    """Test whether the groups have the same hazard, as R's `survdiff` does.

    Args:
        time, event, group: as for `KaplanMeier.fit`.
        device: as for `CoxPH`.
        rho, gamma: Fleming and Harrington's weights S(t−)^rho · (1 − S(t−))^gamma, S being each stratum's pooled curve.
        cov_type: "nonrobust" is the usual test, in which `sample_weight` counts identical rows. "hc0" and "cluster"
            give the robust score test. "auto" does so for clusters, repeated events, or weights that are not whole.
        data: `start`, `strata`, `sample_weight`, `subject_id`, `cluster`, `formula` and `data`, as for `CoxPH.fit`.
            A formula's terms are the groups.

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
    check_choice("cov_type", cov_type, ("auto", "nonrobust", "hc0", "cluster"))
    cohort, setting = read_groups(time, event, group, device, data, set())
    check_cluster(cov_type, cohort)
    device, powers = setting.effective_device, (float(rho), float(gamma))
    with computing_on(device):
        rows = assembled(cohort, device)
        check_groups(cohort, rows.risk.n_slots)
        count_events(rows.risk.event)
        choice = choose_covariance(
            cov_type, cohort.with_values(sample_weight=None) if _are_counts(cohort) else cohort, 0
        )
        codes = padded_rows(cohort, cohort.values.group, device)
        observed, expected, covariance = on_host(
            observed_and_expected(rows.risk, rows.weights, codes, powers, len(cohort.levels.group))
        )
        if choice.cov_type == "nonrobust":
            cohort.checker.counts(cohort.values.sample_weight, "For sampling weights, leave cov_type out.")
        else:
            check_groups(cohort, cohort.size)
            covariance = _robust_covariance(cohort, rows, codes, powers, units_for(choice.role, cohort, device))
    name = "Log-rank test" if choice.cov_type == "nonrobust" else "Robust log-rank test"
    weighting = f" with weights G({rho:g}, {gamma:g})" if rho or gamma else ""
    return tested(cohort, observed, expected, covariance, name + weighting)
