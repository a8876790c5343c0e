"""What a curve without a model keeps."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.arrays import on_host
from hazax._core.numerics.sorting import stable_order
from hazax._core.printing import setting_text
from hazax.data.cohort import Cohort, PerRow, Recipe
from hazax.errors import LEFT_OUT_OF_FILES
from hazax.estimators.cov_type import CovarianceChoice
from hazax.estimators.curves.states import StateRows
from hazax.estimators.result import Setting
from hazax.nonparametric.by_slot import Curve
from hazax.nonparametric.group_curves import Steps
from hazax.risk.index import RiskSets
from hazax.risk.slots import same_time_range


def variables_of(groups: pd.Index) -> tuple[str, ...]:
    """What made the groups. Text without a name speaks for itself, and a bare number does not."""
    if None not in groups.names:
        return tuple(map(str, groups.names))
    return ("group",) if pd.api.types.is_numeric_dtype(groups) else ()


def _is_continued(values: PerRow) -> np.ndarray:
    """Per row, whether its subject's next row begins where it ends, in the same group."""
    is_continued = np.zeros(len(values.time), bool)
    if values.subject_id is not None and values.start is not None:
        order = np.lexsort((values.time, values.group, values.subject_id))
        row, following = order[:-1], order[1:]
        is_same = (values.subject_id[row] == values.subject_id[following]) & (
            values.group[row] == values.group[following]
        )
        is_continued[row] = is_same & (values.start[following] <= same_time_range(values.time[row], values.time)[1])
    return is_continued


class FollowUp(NamedTuple):
    """One group's sorted times. The arrays are `None` in a file that keeps no rows."""

    entries: np.ndarray | None
    exits: np.ndarray | None
    n_rows: int
    n_events: int
    end: Any
    begin: Any = 0
    n_subjects: int | None = None
    events: list[np.ndarray] | None = None
    """The times of the moves into each state, or one array if there are no states."""
    censorings: np.ndarray | None = None
    """Of the rows after which a subject is not followed."""

    @classmethod
    def by_group(cls, cohort: Cohort, states: StateRows | None) -> list["FollowUp"]:
        values = on_host(cohort.values)
        edges = np.cumsum(np.bincount(values.group))[:-1]
        members: list[Any] = np.split(stable_order(values.group), edges) if len(edges) else [slice(None)]
        has_event = values.event != 0
        is_censored = ~has_event & ~_is_continued(values)
        kinds = [has_event] if states is None else [has_event & (states.target == j) for j in range(len(states.labels))]

        def of_group(rows: Any) -> "FollowUp":
            time = values.time[rows]
            entries, exits = np.sort([] if values.start is None else values.start[rows]), np.sort(time)
            *events, censorings = (np.sort(time.compress(kind[rows])) for kind in (*kinds, is_censored))
            n_subjects = None if values.subject_id is None else len(pd.unique(values.subject_id[rows]))
            begin = entries[0] if len(entries) else 0
            return cls(
                entries, exits, len(exits), sum(map(len, events)), exits[-1], begin, n_subjects, events, censorings
            )

        return list(map(of_group, members))

    def events_by(self, times: np.ndarray) -> np.ndarray:
        """(times, states): how many events there have been, up to and at each time."""
        assert self.events is not None
        latest = same_time_range(times, self.exits)[1]
        return np.stack([np.searchsorted(own, latest, "right") for own in self.events], axis=1)

    def at_risk(self, times: Any) -> Any:
        """The first rows to enter count as at risk at that very time, as a table under a figure should have it."""
        if self.entries is None or self.exits is None:
            raise RuntimeError(f"Numbers at risk reveal each row's time. {LEFT_OUT_OF_FILES}")
        earliest, latest = same_time_range(times, self.exits)
        firsts = (latest >= self.begin) * np.searchsorted(self.entries, self.begin, "right")
        waiting = len(self.entries) - np.maximum(np.searchsorted(self.entries, earliest, "left"), firsts)
        return len(self.exits) - np.searchsorted(self.exits, earliest, "left") - waiting


def hazard_after_ties(time: np.ndarray, weights: np.ndarray, risk: RiskSets, slots: np.ndarray) -> np.ndarray | None:
    """For the `slots` that have events. In a fit to the censorings, those who died at such a time were not at risk."""
    first, end, event, weights = (values[: len(time)] for values in (risk.first, risk.end, risk.event, weights))
    latest = np.r_[-1, same_time_range(risk.slot_time, risk.slot_time)[1]]
    leaves = time <= latest[end]  # at the time of its last slot
    if not (leaves & ~event).any():
        return None
    fates = (leaves | event).astype(np.intp) + event  # 0 outlasts its last slot, 1 died then, and 2 is the event
    by_end = np.bincount(3 * end.astype(np.intp) + fates, weights, 3 * (risk.n_slots + 1)).reshape(-1, 3).T
    if risk.has_start:
        by_end[0] -= np.bincount(first, weights, risk.n_slots + 1)
    passed, size = np.searchsorted(slots, np.arange(risk.n_slots + 1)), len(slots) + 1
    stay, died, events = (np.bincount(passed, totals, size)[1:] for totals in by_end)
    outlast = np.cumsum((stay + np.append((died + events)[1:], 0))[::-1])[::-1]
    return events / (events + np.maximum(outlast, 0))


class StateCurves(NamedTuple):
    """The chance of being in each state."""

    labels: list[Any]
    entries: np.ndarray | None
    """(groups, states): how many rows moved into each. Files before format 3 lack it."""
    initial: np.ndarray | None = None
    """(groups, states)."""
    after: np.ndarray | None = None
    """(states, steps). For competing risks both are `None`, as they follow from the survival and the incidences."""


@dataclasses.dataclass(frozen=True)
class CurveResult:
    setting: Setting
    labels: pd.Index
    follow_up: list[FollowUp]
    steps: Steps
    curve: Curve
    choice: CovarianceChoice
    causes: list[Any]
    incidences: Curve | None
    """(causes, steps)."""
    hazard_after_ties: np.ndarray | None = None
    """Per step of a single curve, the hazard if the censored rows of that time left first; `None` if there are none."""
    states: StateCurves | None = None

    @property
    def n_events(self) -> int:
        return sum(group.n_events for group in self.follow_up)

    @property
    def event_times(self) -> np.ndarray:
        return np.unique(self.steps.time)

    @property
    def ends(self) -> np.ndarray:
        """Per group, the end of its follow-up."""
        return np.array([group.end for group in self.follow_up])

    @property
    def recipe(self) -> Recipe:
        return self.setting.recipe

    @property
    def group_names(self) -> list[str]:
        """Such as "sex = 1"."""
        return [setting_text(variables_of(self.labels), label) for label in self.labels.tolist()]

    def sizes(self) -> dict[str, list[Any]]:
        """Each group's rows, and its subjects if they are known."""
        sizes: dict[str, list[Any]] = {"n": [group.n_rows for group in self.follow_up]}
        if self.follow_up[0].n_subjects is not None:
            sizes["subjects"] = [group.n_subjects for group in self.follow_up]
        return sizes
