"""Blank cells. Those that say something are read as meant. The others drop their row, if that biases nothing."""

import dataclasses
import functools
import math
import operator

import numpy as np
import pandas as pd

from hazax._core.checks import Checker
from hazax.data.arguments import Parts, as_numbers
from hazax.data.columns import Column, is_missing, rows_of, tidied
from hazax.data.formula.expressions import Table, for_arithmetic, from_formula
from hazax.data.formula.freezing import frozen
from hazax.data.formula.parsing import SurvivalFormula
from hazax.data.frames import as_series

_OUTCOME_ROLES = ("start", "time", "from_state", "to_state")
_LOPSIDED, _BY_CHANCE, _NEARLY_ALL = 10, 1e-3, 0.95
_COMMON, _NOT_RARE, _FEW_ROWS, _MOST_CAUSES = 0.2, 0.05, 5, 50
_MARKS = {
    "event": ("censored", "fill it in, as with .fillna(0)"),
    "start": ("from the beginning", "fill it in, as with .fillna(0)"),
    "from_state": ("the first state", "fill that in"),
}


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
            self._check_blanks_are_no_marks()
            kinds = self._outcomes()
            for name, blank in gaps.items():
                _check_is_not_by_outcome(name, blank, kinds, name in outcome)
        return missing

    def _has_code_for_censoring(self) -> bool:
        """Whether each blank column of the event holds a 0, or R's 1 and 2. Otherwise its values may all be causes."""
        columns = [*self.parts.get("event", []), *(self.table[alias] for alias in self._aliases("event"))]
        distinct = (set(_series(values).dropna().unique().tolist()) for values in columns if _blank(values).any())
        return all(0 in codes or codes == {1, 2} for codes in distinct)

    def _check_blanks_are_no_marks(self) -> None:
        """Many tables mark an event or a late entry, and leave the cell blank for the other rows."""
        has_time = ~self._lacks("time")
        for role, (meaning, remedy) in _MARKS.items():
            if not (n_blank := int(self._lacks(role)[has_time].sum())):
                continue
            has_zero = role == "from_state" or (self._numbers(role) == 0).any()
            is_coded = has_zero and (role != "event" or self._has_code_for_censoring())
            most = max((_COMMON if is_coded else _NOT_RARE) * has_time.sum(), _FEW_ROWS)
            if n_blank >= most or (role == "event" and not has_zero):
                raise ValueError(
                    f"The {role} is missing in {n_blank} of the {has_time.sum()} rows that have a time. If a blank "
                    f"means {meaning}, dropping them would bias every result: {remedy}. If not, drop those rows first."
                )

    def _outcomes(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each kind of outcome, its rows and the others whose outcome is known."""
        event = self._numbers("event")
        is_known, happened = event == event, (event == event) & (event != 0)
        kinds = {"censored rows": event == 0, "rows with an event": happened}
        ends = _series(self.parts["to_state"][0]) if "to_state" in self.parts else pd.Series(event)
        for end in ends[happened].dropna().unique()[:_MOST_CAUSES]:
            kinds[f"rows that end in {end}"] = happened & ends.isin([end]).to_numpy()
        return {kind: (rows, is_known & ~rows) for kind, rows in kinds.items()}


def _log_ways(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def _check_is_not_by_outcome(
    name: str, blank: np.ndarray, kinds: dict[str, tuple[np.ndarray, np.ndarray]], is_outcome: bool
) -> None:
    """Refuse blanks that fall on one kind of outcome. Those of a covariate may, unless they take nearly all of it."""
    for kind, (rows, rest) in kinds.items() if blank.any() else ():
        own, others, n_own, n_others = (int(flags.sum()) for flags in (blank & rows, blank & rest, rows, rest))
        if not (own and n_others and own / n_own > _LOPSIDED * others / n_others):
            continue
        log_chance = _log_ways(n_own, own) + _log_ways(n_others, others) - _log_ways(n_own + n_others, own + others)
        is_real = log_chance < math.log(_BY_CHANCE)
        takes_all = own == n_own > 1 and not others
        if (is_real or takes_all) if is_outcome else (is_real and own >= _NEARLY_ALL * n_own):
            raise ValueError(
                f"The {name} is missing in {own} of the {n_own} {kind}, and in {others} of the {n_others} others, so "
                "dropping them would bias every result. Fill in what a blank means, such as the end of follow-up, or "
                "leave the column out, or else drop those rows first."
            )
