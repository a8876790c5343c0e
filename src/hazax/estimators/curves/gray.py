"""Gray's test of cumulative incidences."""

from typing import Any

import numpy as np

from hazax._core.checks import Checker, check_cause_occurs, check_count, check_number
from hazax.data.arguments import PerRowLike
from hazax.data.assembly import assembled, padded_rows
from hazax.data.states import plain_label
from hazax.estimators.curves.groups import read_groups
from hazax.estimators.curves.logrank import LogRankTest, check_groups, tested
from hazax.estimators.curves.states import numbered_causes
from hazax.interop.devices import computing_on
from hazax.nonparametric.gray import gray_scores


def gray_test(
    time: PerRowLike = None,
    event: PerRowLike = None,
    group: PerRowLike = None,
    cause: Any = 1,
    strata: PerRowLike = None,
    *,
    rho: float = 0,
    censored: Any = None,
    **data: Any,
) -> LogRankTest:
    """Test whether the groups have the same cumulative incidence of one cause, as R's `cmprsk::cuminc` does.

    Args:
        time, event, group: as for `AalenJohansen.fit`. `event` is 0 or the number of a cause.
        cause: the cause to compare.
        strata: (n,) labels. Groups are compared within each stratum.
        rho: weighs each time by (1 − F(t−))^rho, F being the pooled incidence.
        censored: if `event` holds labels, that of the censored rows. `cause` is then a label too.
        data: `formula`, `data` and `sample_weight`, which must count identical rows. For delayed entry, clusters or
            sampling weights, use the Wald test of `FineGray`.

    Returns:
        A named tuple of `statistic`, `df`, `pvalue`, and a pandas `table` of each group's observed and expected events.

    Example:
        >>> import hazax
        >>> test = hazax.gray_test([1, 2, 3, 4, 5, 6], [1, 1, 2, 1, 2, 0], ["a", "a", "a", "b", "b", "b"])
        >>> print(test.df, test.table["observed"].tolist())
        1 [2.0, 1.0]

    References:
        Gray (1988), Annals of Statistics 16, 1141–1154.
    """
    check_number("rho", rho)
    Checker().finite("rho", np.asarray(rho))
    name = f"Gray's test ({'cause ' * (censored is None)}{cause}{f', rho = {rho:g}' * bool(rho)})"
    labels = () if censored is None else ("event",)
    cohort, _ = read_groups(time, event, group, "cpu", data | {"strata": strata}, set(), labels=labels)
    remedy = "Use the Wald test of FineGray, which takes delayed entry, clusters and sampling weights."
    for role in filter(cohort.values.has, ("start", "cluster", "subject_id")):
        raise ValueError(f"Gray's test is for independent rows followed from time 0, so takes no {role}. {remedy}")
    cohort.checker.counts(cohort.values.sample_weight, remedy)
    if censored is None:
        check_count("cause", cause)
        causes = cohort.checker.causes(cohort.values.event)
    else:
        causes, states = numbered_causes(cohort, censored)
        if plain_label(cause) not in states[1:]:
            raise ValueError(f"cause must be one of {states[1:]}, not {cause!r}.")
        cause = states.index(plain_label(cause), 1)
    check_cause_occurs(cause, causes)
    with computing_on("cpu"):
        _, _, weights, risk = assembled(cohort.with_values(event=causes > 0), "cpu")
        check_groups(cohort, 8 * risk.n_slots)
        is_cause, codes = padded_rows(cohort, (causes == cause, cohort.values.group), "cpu")
        scores = gray_scores(risk, weights, is_cause, codes, len(cohort.levels.group), rho)
        return tested(cohort, *scores, name)
