"""Blank cells. Those that say something are read as meant. The others drop their row, if that biases nothing."""

import dataclasses
import functools
import math
import operator

import numpy as np
import pandas as pd

from hazax.checks import Checker
from hazax.data.arguments import Parts, as_numbers
from hazax.data.columns import Column, is_missing, rows_of, tidied
from hazax.data.expressions import Table, for_arithmetic, from_formula
from hazax.data.formula import SurvivalFormula
from hazax.data.frames import as_series
from hazax.data.freezing import frozen

_OUTCOME_ROLES = ("start", "time", "from_state", "to_state")
_LOPSIDED, _BY_CHANCE, _NEARLY_ALL = 10, 1e-3, 0.95
_MOST_UNKNOWN_EVENTS, _FEW_ROWS = 0.2, 5


def _blank(values: Column) -> np.ndarray:
    return np.asarray(is_missing(values))


def _series(values: Column) -> pd.Series:
    return values if isinstance(values, pd.Series) else as_series(np.asarray(values))


@dataclasses.dataclass
class GivenRows:
    """All the caller's rows, before any is dropped."""

    n_rows: int
    parts: Parts
    """The arguments that were passed."""
    formula: SurvivalFormula | None
    table: Table
    """The columns that the formula reads."""

    def _aliases(self, role: str) -> set[str]:
        """The columns without which the formula cannot give `role`."""
        if self.formula is None or role in self.parts:
            return set()
        return {alias for part in self.formula.arguments.get(role, []) for alias in part.complete_aliases} & {
            *self.table
        }

    def _lacks(self, role: str) -> np.ndarray:
        columns = [*self.parts.get(role, []), *(self.table[alias] for alias in self._aliases(role))]
        return functools.reduce(operator.or_, map(_blank, columns), np.zeros(self.n_rows, bool))

    def _numbers(self, role: str) -> np.ndarray:
        """NaN where it is blank."""
        rows, result = np.flatnonzero(~self._lacks(role)), np.full(self.n_rows, np.nan)
        if not len(rows):
            return result
        if self.formula is None or role in self.parts:
            parts, name = rows_of(self.parts[role], rows), role
        else:
            (expression,) = self.formula.arguments[role]
            table = {alias: rows_of(self.table[alias], rows) for alias in expression.aliases}
            expression = frozen(expression, for_arithmetic(table, keep_whole=table), keeps_state=False)
            parts, name = from_formula([expression], table, len(rows), role), f"{role} ({expression.text})"
        result[rows] = as_numbers(role, parts, Checker({role: name}, rows))
        return result

    def fill_censored_targets(self) -> None:
        """A censored stay goes nowhere, so a blank `to_state` is its `from_state`."""
        target, origin = (tidied(_series(self.parts[role][0])) for role in ("to_state", "from_state"))
        if not (blank := _blank(target) | target.isin([""]).to_numpy()).any():
            return
        # In an event such as origin != target, it is the target that says who was censored.
        tellers = [alias for alias in self._aliases("event") if self.table[alias].name == target.name]
        stays = blank if tellers else blank & (self._numbers("event") == 0)
        filled = target.astype(object).mask(stays, origin.astype(object)).infer_objects()
        self.parts["to_state"] = [filled]
        self.table |= dict.fromkeys(tellers, filled)

    def fill_last_visits(self) -> None:
        """Covariates hold until the next visit, so those of the last, such as a death, are not needed."""
        outcome = self._aliases("time") | self._aliases("event")
        roles = set(self.parts) - {"time", "event", "subject_id"}
        columns = [*(self.table[alias] for alias in set(self.table) - outcome), *(self.parts[r][0] for r in roles)]
        if not any(_blank(values).any() for values in columns):
            return
        keys = pd.DataFrame({j: tidied(_series(part)) for j, part in enumerate(self.parts["subject_id"])})
        visits = keys.assign(time=self._numbers("time"))[~self._lacks("event")].dropna().sort_values("time")
        subjects = visits.groupby(list(keys.columns), observed=True).ngroup()
        last = subjects.drop_duplicates(keep="last").index

        def filled(values: Column) -> Column:
            if not _blank(values).any():
                return values
            values = _series(values)
            return values.fillna(values[subjects.index].groupby(subjects).ffill()[last].reindex(values.index))

        self.table |= {alias: filled(self.table[alias]) for alias in set(self.table) - outcome}
        self.parts |= {role: list(map(filled, self.parts[role])) for role in roles}

    def _gaps(self) -> tuple[dict[str, np.ndarray], set[str]]:
        """Where each argument or column is missing, by its name in a message; and the names that make the outcome."""
        assert self.formula is not None
        needed = self.formula.needed_whole(self.table)
        names = {alias: f"column {values.name!r}" for alias, values in needed.items()}
        gaps = {names[alias]: _blank(values) for alias, values in needed.items()}
        gaps |= {f"argument {role}": self._lacks(role) for role in self.parts if role != "upper"}  # an open end
        if "upper" in self.parts and self._lacks("time").any():  # without a lower end, the row is left-censored
            is_bounded = np.isfinite(self._numbers("upper"))
            for alias in self._aliases("time") - self._aliases("event") - self._aliases("start"):
                gaps[names[alias]] = gaps[names[alias]] & ~is_bounded
        outcome = {names[alias] for role in _OUTCOME_ROLES for alias in self._aliases(role)}
        return gaps, outcome | {f"argument {role}" for role in _OUTCOME_ROLES}

    def missing(self, has_events: bool) -> np.ndarray:
        """The rows to drop, which takes a formula. Visits have states in place of events."""
        if self.formula is None:
            return np.zeros(self.n_rows, bool)
        gaps, outcome = self._gaps()
        missing = functools.reduce(operator.or_, gaps.values(), np.zeros(self.n_rows, bool))
        if self.n_rows and missing.all():
            worst = max(gaps, key=lambda name: gaps[name].sum())
            raise ValueError(f"Every row has a missing value; {worst} has {gaps[worst].sum()}. Drop or impute it.")
        if has_events and missing.any():
            event = self._numbers("event")
            _check_event_is_not_a_mark(event[~self._lacks("time")])
            for name, blank in gaps.items():
                _check_is_not_by_outcome(name, blank[event == event], event[event == event], name in outcome)
        return missing


def _check_event_is_not_a_mark(event: np.ndarray) -> None:
    """Many tables mark an event or its cause, and leave the cell blank for the others."""
    n_blank = int(np.isnan(event).sum())
    is_common = n_blank >= max(_MOST_UNKNOWN_EVENTS * len(event), _FEW_ROWS)
    if n_blank and (is_common or not (event == 0).any()):
        raise ValueError(
            f"The event is missing in {n_blank} of the {len(event)} rows that have a time. If a blank means censored, "
            "dropping them would bias every result: fill it in, as with .fillna(0). If not, drop those rows first."
        )


def _log_ways(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def _check_is_not_by_outcome(name: str, blank: np.ndarray, event: np.ndarray, is_outcome: bool) -> None:
    """Refuse blanks that fall on one kind of outcome. Those of a covariate may, unless they take nearly all of it."""
    if not blank.any():
        return
    kinds = {"censored rows": event == 0, "rows with an event": event != 0}
    kinds[f"rows of cause {event[blank].max():g}"] = event == event[blank].max()
    for kind, rows in kinds.items():
        own, others, n_own, n_others = (int(flags.sum()) for flags in (blank & rows, blank & ~rows, rows, ~rows))
        if not (own and n_others and own / n_own > _LOPSIDED * others / n_others):
            continue
        log_chance = _log_ways(n_own, own) + _log_ways(n_others, others) - _log_ways(len(rows), own + others)
        is_real = log_chance < math.log(_BY_CHANCE)
        if (is_real or own == n_own > 1) if is_outcome else (is_real and own >= _NEARLY_ALL * n_own):
            raise ValueError(
                f"The {name} is missing in {own} of the {n_own} {kind}, and "
                f"in {others} of the {n_others} others, so dropping them would bias every result. Fill in what a blank "
                "means, such as the end of follow-up, or leave the column out, or else drop those rows first."
            )
