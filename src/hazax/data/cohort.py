"""The rows of a data set, once they are read and checked."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from hazax._core.checks import Checker
from hazax._core.roles import AnyArray
from hazax._core.sharding import Shards
from hazax.data.coding import Coding, Matrix
from hazax.data.columns import rows_of
from hazax.risk.building import Outcome
from hazax.risk.sizes import row_capacity

_SMALL_STRATUM = 10


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a fitted model remembers of its data, to read other data the same way. It holds no rows."""

    coding: Coding
    strata: pd.Index | None
    arguments: frozenset[str]
    """The per-row arguments that the fit had, apart from those in its formula."""
    column_names: dict[str, Any]
    """Those of them that were given as column names."""

    @property
    def variables(self) -> list[Any]:
        formula, named = self.coding.formula, self.column_names.get("strata", [])
        in_formula = [] if formula is None else formula.columns(formula.arguments.get("strata", []))
        return list(
            dict.fromkeys([*(self.coding.inputs or []), *in_formula, *([named] if isinstance(named, str) else named)])
        )

    def had(self, role: str) -> bool:
        return role in self.arguments or role in getattr(self.coding.formula, "arguments", ())


class PerRow(NamedTuple):
    """The per-row arguments, with labels as codes. One that was not given is `None`."""

    time: AnyArray
    event: AnyArray
    start: AnyArray = None
    strata: AnyArray = None
    subject_id: AnyArray = None
    cluster: AnyArray = None
    sample_weight: AnyArray = None
    offset: AnyArray = None
    upper: AnyArray = None
    from_state: AnyArray = None
    to_state: AnyArray = None
    group: AnyArray = None

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.time, self.event, self.start, self.strata)

    def has(self, role: str) -> bool:
        return getattr(self, role) is not None


class Levels(NamedTuple):
    """The labels that the codes of a `PerRow` stand for. An event has labels where it is a visit's state."""

    event: pd.Index = None
    strata: pd.Index = None
    subject_id: pd.Index = None
    cluster: pd.Index = None
    from_state: pd.Index = None
    to_state: pd.Index = None
    group: pd.Index = None


@dataclasses.dataclass(frozen=True)
class Cohort:
    """The rows that count, as numbers. Every estimator is fitted to one, and judged on one."""

    source: Any
    """X or the frame, as it was given."""
    X: Matrix
    values: PerRow
    levels: Levels
    recipe: Recipe
    checker: Checker
    n_given: int
    dropped: np.ndarray
    """The caller's rows that had a missing value. Rows of weight 0 are left out too, but not counted here."""
    size: int
    """The number of rows with padding."""
    shards: Shards | None = None
    """The devices that the rows are split over. If X came split, it still has the rows that were left out."""
    covariate_rows: np.ndarray | None = None
    """The caller's row that gave each its covariates, where that is not the one that gave its outcome."""

    @property
    def n_rows(self) -> int:
        return len(self.values.time)

    @property
    def names(self) -> list[str]:
        """Of the columns of X."""
        return self.recipe.coding.names

    @property
    def given_rows(self) -> np.ndarray:
        """The caller's number for each row."""
        return np.arange(self.n_rows) if self.checker.rows is None else self.checker.rows

    @property
    def has_small_strata(self) -> bool:
        """Such as matched sets."""
        return self.recipe.strata is not None and self.n_rows < _SMALL_STRATUM * len(self.recipe.strata)

    def subset(self, rows: np.ndarray) -> "Cohort":
        values = jax.tree.map(lambda column: column[rows], self.values)
        # Units are counted by their largest code, so the codes must have no gaps.
        subjects, clusters = jax.tree.map(_renumbered, (values.subject_id, values.cluster))
        values = values._replace(subject_id=subjects, cluster=clusters)
        checker = Checker(self.checker.names, self.given_rows[rows])
        return dataclasses.replace(
            self, X=rows_of(self.X, rows), values=values, checker=checker, size=row_capacity(len(rows))
        )

    def with_values(self, **values: AnyArray) -> "Cohort":
        return dataclasses.replace(self, values=self.values._replace(**values))

    def with_levels(self, **levels: pd.Index) -> "Cohort":
        return dataclasses.replace(self, levels=self.levels._replace(**levels))


def _renumbered(codes: AnyArray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)


def count_events(event: AnyArray) -> int:
    if not (n_events := int(event.sum())):
        raise ValueError("There are no events: every row is censored or has weight 0. Check how the event is coded.")
    return n_events
