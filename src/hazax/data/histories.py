"""The rows of one subject, in order of time."""

from typing import NamedTuple

import numpy as np

from hazax._core.arrays import run_heads
from hazax._core.checks import Checker
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.risk.slots import rounding_gap

_FAIR_SHARE = 0.05


class Succession(NamedTuple):
    """Each pair of a subject's rows that follow one another."""

    earlier: np.ndarray
    later: np.ndarray
    continues: np.ndarray
    """Whether the later begins as the earlier ends."""
    checker: Checker
    """Names the later row."""


def succession(cohort: Cohort) -> Succession:
    """Refuses rows that overlap, since a subject is in one state at a time."""
    time = np.asarray(cohort.values.time)
    start = np.zeros_like(time) if cohort.values.start is None else np.asarray(cohort.values.start)
    earlier = later = np.zeros(0, int)
    if cohort.values.subject_id is not None and (subject := np.asarray(cohort.values.subject_id)).max() + 1 < len(time):
        cohort.checker.times(time, None if cohort.values.start is None else start)
        order = np.lexsort((time, subject))
        is_same = subject[order[1:]] == subject[order[:-1]]
        earlier, later = order[:-1][is_same], order[1:][is_same]
    ended, began = time[earlier].astype(np.float64), start[later].astype(np.float64)
    slack = rounding_gap(ended, ended.max(initial=0))
    if np.float32 in (time.dtype, start.dtype):
        slack = np.finfo(np.float32).eps * ended
    checker = Checker(cohort.checker.names, cohort.given_rows[later])
    rule = "must not overlap the subject's row before"
    remedy = (
        "A subject is in one state at a time, so give each row a start, on one clock: Surv(start, stop, event). "
        "If the rows are separate units that belong together, label them with cluster, not subject_id."
    )
    checker.require(began >= ended - slack, start[later], "A row's start", rule, remedy, Status.BAD_TIME)
    return Succession(earlier, later, began <= ended + slack, checker)


def check_first_events(cohort: Cohort, causes: np.ndarray) -> None:
    """Competing risks are for the first event, so nothing may follow one."""
    if cohort.values.subject_id is None:
        return
    rows = succession(cohort)
    causes = np.asarray(causes)[rows.earlier]
    rule = "must be 0 in all but a subject's last row, as competing risks end at the first"
    remedy = "Keep each subject's rows up to its first event, or use MultiStateCox, which follows its states."
    checker = Checker(cohort.checker.names, cohort.given_rows[rows.earlier])
    checker.require(causes == 0, causes, "event", rule, remedy, Status.BAD_EVENT)


def states_from_events(cohort: Cohort, causes: np.ndarray) -> np.ndarray:
    """Each row's state, as in R: a subject starts in state 0, and each event moves it to the state of that number."""
    rows, origin = succession(cohort), np.zeros_like(causes)
    if not causes[rows.earlier].any():
        return origin
    is_first = np.isin(np.arange(len(causes)), rows.later, invert=True)
    start = np.asarray(cohort.values.start)
    if cohort.n_rows < cohort.n_given and (not rows.continues.all() or start[is_first].max() > start.min()):
        raise ValueError(
            "Subjects move through several states, and rows that are missing or have weight 0 may hide a move. "
            "Pass from_state and to_state, which say where each row is."
        )
    # The pairs are in order of subject and time, so a state is carried along them from where it was entered.
    enters = (causes[rows.earlier] > 0) | is_first[rows.earlier]
    origin[rows.later] = run_heads(causes[rows.earlier], enters)
    rule = "must not repeat the state that the subject is in"
    remedy = "For recurrent events use CoxPH with subject_id, or give each occurrence a number of its own."
    cohort.checker.require((causes == 0) | (causes != origin), causes, "event", rule, remedy, Status.BAD_EVENT)
    return origin


def first_rows(cohort: Cohort) -> list[np.ndarray]:
    """Masks of the rows in which subjects begin; and then, if a fair share begins at the earliest time, of those."""
    is_first = np.ones(cohort.n_rows, bool)
    is_first[succession(cohort).later] = False
    start = np.zeros(cohort.n_rows) if cohort.values.start is None else np.asarray(cohort.values.start)
    at_outset = is_first & (start == start.min())
    return [is_first, at_outset] if at_outset.sum() > max(_FAIR_SHARE * is_first.sum(), 1) else [is_first]
