"""Read an outcome that has groups in place of covariates."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from hazax._core.arrays import namespace
from hazax.data.arguments import DATA_ARGUMENTS, check_names, gather, parts_of
from hazax.data.cohort import Cohort
from hazax.data.formula.naming import variable_of
from hazax.data.reading import read_cohort
from hazax.data.states import has_states
from hazax.estimators.base import check_concrete
from hazax.estimators.result import Setting
from hazax.interop.devices import choose_device, computing_on
from hazax.interop.exchange import Location


def read_groups(
    time: Any,
    event: Any,
    group: Any,
    device: str,
    arguments: dict[str, Any],
    unknown: set[str],
    more: tuple[str, ...] = (),
    labels: tuple[str, ...] = (),
) -> tuple[Cohort, Setting]:
    """The cohort always has a "group". A formula's terms make it, and may stand in `time`'s place.

    `unknown` are data arguments that have no meaning here, and `more` further ones. `labels` are read as labels too.
    """
    pure = "hazax.nonparametric's kaplan_meier, logrank and their like"
    check_concrete("A curve estimator or a test", pure, (time, event, group, arguments))
    check_names(arguments, DATA_ARGUMENTS - {"offset", *unknown} | set(more))
    formula, location = (time, Location()) if isinstance(time, str) and "~" in time else (None, Location.of(time))
    outcome = {"time": time, "event": event} if formula is None else {"time": event}
    device = choose_device(device, location)  # host data stays, as a curve sorts and keeps its times there
    with computing_on(device):
        given = gather(formula, group=group, **outcome, **arguments)
        has_states(given, None)
        cohort = read_cohort(dataclasses.replace(given, grouped=True, labels=given.labels + labels))
    for role in filter(cohort.values.has, {"offset", *unknown}):
        raise ValueError(f"{role}() has no meaning here. Take it out of the formula.")
    if cohort.values.group is None:
        codes = namespace(cohort.values).zeros(cohort.n_rows, np.int32)
        cohort = cohort.with_values(group=codes).with_levels(group=pd.Index(["all"]))
    elif (parsed := cohort.recipe.coding.formula) is not None and "group" in parsed.arguments:
        cohort = cohort.with_levels(
            group=cohort.levels.group.set_names(list(map(variable_of, parsed.arguments["group"])))
        )
    else:
        names = [getattr(part, "name", None) for part in parts_of("group", group, given.data, None)]
        cohort = cohort.with_levels(group=cohort.levels.group.set_names(names))
    return cohort, Setting.of(cohort, location, device, [time, event, group, *arguments.values()])
