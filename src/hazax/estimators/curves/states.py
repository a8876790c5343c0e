"""The states of an `AalenJohansen` fit, from causes, from labelled causes, or from `from_state` and `to_state`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazax._core.arrays import padded
from hazax.data.cohort import Cohort, count_events
from hazax.data.histories import states_from_events
from hazax.data.states import moves_of, plain_label, state_positions
from hazax.nonparametric.occupancy import Stays, at_outset
from hazax.risk.index import RiskSets

EVENT_FREE = "event-free"
"""The first state's label, where the causes have labels."""


class StateRows(NamedTuple):
    """Each row's two states, as positions among the `labels`."""

    labels: list[Any]
    origin: np.ndarray
    target: np.ndarray

    @property
    def are_competing(self) -> bool:
        """Whether every row is in the first state."""
        return not self.origin.any()

    @property
    def pairs(self) -> np.ndarray:
        count = len(self.labels)
        moves = np.unique((self.origin * count + self.target)[self.origin != self.target])
        return np.stack(np.divmod(moves, count), axis=1)

    @property
    def absorbing(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.labels)), self.pairs[:, 0])

    def entries(self, group: np.ndarray, n_groups: int) -> np.ndarray:
        """(groups, states): how many rows move into each."""
        cells = (group * len(self.labels) + self.target)[self.origin != self.target]
        return np.bincount(cells, minlength=n_groups * len(self.labels)).reshape(n_groups, -1)

    def stays(self, risk: RiskSets, n_groups: int) -> Stays:
        origin, target, can_move = (
            padded(values, risk.n_rows) for values in (self.origin, self.target, ~self.absorbing[self.origin])
        )
        return Stays(
            origin, target, at_outset(risk, can_move), self.pairs, np.zeros((n_groups, len(self.labels)), bool)
        )


def numbered_causes(cohort: Cohort, censored: Any) -> tuple[np.ndarray, list[Any]]:
    """From events that are labels: the rows' cause numbers, and the label of each number."""
    labels, censored = list(map(plain_label, cohort.levels.event)), plain_label(censored)
    if censored not in labels:
        raise ValueError(
            f"censored is {censored!r}, but the events are {labels[:12]}. Use the label of the censored rows; if "
            "there are none, number the causes from 1, and leave censored out."
        )
    causes = [label for label in labels if label != censored]
    numbers = np.array([0 if label == censored else causes.index(label) + 1 for label in labels], np.int32)
    return numbers[np.asarray(cohort.values.event)], [EVENT_FREE, *causes]


def read_states(cohort: Cohort, censored: Any) -> StateRows:
    causes, names = (cohort.values.event, None) if censored is None else numbered_causes(cohort, censored)
    if cohort.values.from_state is not None:
        cohort = cohort.with_values(event=causes)
        moves = moves_of(cohort, None)
        return StateRows(moves.states, *state_positions(cohort, moves, directly=True))
    causes = np.asarray(cohort.checker.causes(causes))
    count_events(causes > 0)
    origin, states = states_from_events(cohort, causes), np.union1d([0], pd.unique(causes))
    positions = (
        np.searchsorted(states, codes).astype(np.int32) for codes in (origin, np.where(causes, causes, origin))
    )
    return StateRows(states.tolist() if names is None else names, *positions)
