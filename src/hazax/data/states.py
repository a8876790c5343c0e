"""Read multi-state data, held as stays or as visits."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from hazax._core.arrays import on_host
from hazax._core.checks import Checker
from hazax._core.roles import AnyArray
from hazax.data.arguments import Arguments
from hazax.data.cohort import Cohort, Recipe
from hazax.data.columns import tidy_label
from hazax.data.histories import first_rows, states_from_events, succession
from hazax.errors import Status


class Transition(NamedTuple):
    """The labels of the two states of one move."""

    source: Any
    target: Any
    follows_another: bool
    """Whether some other move leads to its source."""


class Moves(NamedTuple):
    """The states, and the transitions between them as sorted pairs of positions."""

    states: list[Any]
    pairs: list[tuple[int, int]]
    starts: list[int]
    """The state in which subjects start, or several if they began in those and none is the obvious origin."""

    def start(self, from_state: Any, name: str = "from_state") -> int:
        """The position of the state that curves start from. `name` is the argument's."""
        if from_state is not None and plain_label(from_state) not in self.states:
            raise ValueError(f"{name} must be one of {self.states}, not {from_state!r}.")
        if from_state is None and len(self.starts) > 1:
            raise ValueError(
                f"The subjects began in several states, {[self.states[j] for j in self.starts]}, so curves have no one "
                f"start. Pass the state to start from as {name}."
            )
        return self.starts[0] if from_state is None else self.states.index(plain_label(from_state))

    @property
    def labelled(self) -> list[tuple[Any, Any]]:
        return [(self.states[a], self.states[b]) for a, b in self.pairs]

    @property
    def transitions(self) -> list[Transition]:
        entered = {target for _, target in self.pairs}
        return [Transition(self.states[a], self.states[b], a in entered) for a, b in self.pairs]

    @property
    def names(self) -> list[str]:
        return [f"{source} → {target}" for source, target in self.labelled]

    @property
    def absorbing(self) -> np.ndarray:
        """Per state, whether nothing leaves it."""
        return ~np.isin(np.arange(len(self.states)), [source for source, _ in self.pairs])

    def possible(self, directly: bool) -> np.ndarray:
        """(from, to), staying included."""
        links = np.eye(len(self.states), dtype=bool)
        links[tuple(np.transpose(self.pairs))] = True
        return links if directly else np.isfinite(shortest_path(links))


def has_states(arguments: Arguments, recipe: Recipe | None) -> bool:
    given = {*arguments.per_row, *(() if recipe is None else recipe.arguments)} & {"from_state", "to_state"}
    if len(given) == 1:
        raise ValueError("from_state and to_state go together. Pass both.")
    return bool(given)


def stays_from_visits(cohort: Cohort) -> Cohort:
    """Pair each visit with the subject's next. `event` holds states; a stay has its first visit's covariates."""
    values = on_host(cohort.values)
    if values.subject_id is None or values.start is not None:
        raise ValueError(
            "Multi-state rows need from_state and to_state. Or pass a row for each visit, with its state as the event, "
            "a subject_id, and no start."
        )
    cohort.checker.times(values.time, None)
    order = np.lexsort((values.time, values.subject_id))
    continues = values.subject_id[order[1:]] == values.subject_id[order[:-1]]
    first, second = order[:-1][continues], order[1:][continues]
    if not len(first):
        raise ValueError("No subject has two visits, so no move can be seen. Check subject_id.")
    checker = Checker(cohort.checker.names, cohort.given_rows[second])
    start, time, state = values.time[first], values.time[second], values.event
    checker.require(start < time, time, "time", "must differ between a subject's visits", "Drop one.", Status.BAD_TIME)
    stays = {"start": start, "time": time, "from_state": state[first], "to_state": state[second]}

    rows = cohort.subset(first).with_values(**stays, event=state[first] != state[second])
    rows = rows.with_levels(from_state=cohort.levels.event, to_state=cohort.levels.event)
    return dataclasses.replace(rows, checker=checker, covariate_rows=rows.given_rows)


def with_states(cohort: Cohort) -> Cohort:
    """With `from_state` and `to_state`, which follow from the causes in `event` if they were not given."""
    if cohort.values.from_state is not None:
        return cohort
    causes = np.asarray(cohort.checker.causes(cohort.values.event))
    origin, states = states_from_events(cohort, causes), np.union1d([0], pd.unique(causes))
    target = np.where(causes > 0, causes, origin)
    cohort = cohort.with_values(from_state=np.searchsorted(states, origin), to_state=np.searchsorted(states, target))
    return cohort.with_levels(from_state=pd.Index(states), to_state=pd.Index(states))


def rows_of_transition(cohort: Cohort, transition: Transition) -> Cohort:
    """The rows that could make it, with the event that they did. `cohort` has states."""

    def is_in(state: Any, codes: AnyArray, labels: pd.Index) -> np.ndarray:
        return np.array([plain_label(label) == state for label in labels])[np.asarray(codes)]

    origin = is_in(transition.source, cohort.values.from_state, cohort.levels.from_state)
    target = is_in(transition.target, cohort.values.to_state, cohort.levels.to_state)
    cohort = cohort.with_values(event=target & (np.asarray(cohort.values.event) != 0))
    return cohort if origin.all() else cohort.subset(np.flatnonzero(origin))


def plain_label(label: Any) -> Any:
    label = tidy_label(label.item() if isinstance(label, np.generic) else label)
    return int(label) if isinstance(label, float) and label.is_integer() else label


def moves_of(cohort: Cohort, transitions: Any) -> Moves:
    """From the given pairs of labels, or else from those that occur.

    Integer states are in order. Others run from the states that nothing enters to those that nothing leaves.
    """
    if transitions is None:
        origin, target = cohort.levels.from_state.tolist(), cohort.levels.to_state.tolist()
        codes = np.unique(np.asarray(cohort.values.from_state) * len(target) + np.asarray(cohort.values.to_state))
        transitions = [
            (origin[a], target[b]) for a, b in zip(*divmod(codes, len(target)), strict=True) if origin[a] != target[b]
        ]
        if not transitions:
            raise ValueError("There are no events: no row changes its state. Check from_state and to_state.")
    pairs = [
        tuple(map(plain_label, pair)) if isinstance(pair, tuple | list | np.ndarray) else () for pair in transitions
    ]
    if not pairs or any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
        raise ValueError(f"transitions must be a list of (from, to) pairs of different states, not {transitions!r}.")
    sources, targets = zip(*pairs, strict=True)
    states = list(dict.fromkeys(state for pair in pairs for state in pair))
    numbered = all(isinstance(state, int) for state in states)
    states.sort(key=lambda state: state if numbered else (state not in sources) + (state in targets))
    moves = Moves(states, sorted({(states.index(a), states.index(b)) for a, b in pairs}), [])
    return moves._replace(starts=_starts(cohort, moves))


def _starts(cohort: Cohort, moves: Moves) -> list[int]:
    """Where subjects began. Among several, the origin is the one that leads to the others, and that none leads to."""
    moving = np.flatnonzero(~moves.absorbing).tolist()
    for rows in first_rows(cohort):
        codes = np.unique(np.asarray(cohort.values.from_state)[rows])
        labels = [plain_label(label) for label in cohort.levels.from_state[codes]]
        began = [state for state in moving if moves.states[state] in labels] or moving
        leads_to_all = moves.possible(directly=False)[np.ix_(began, began)].all(axis=1)
        if leads_to_all.sum() == 1:
            return [began[leads_to_all.argmax()]]
    return began


def state_positions(cohort: Cohort, moves: Moves, directly: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's two states, checked to be a move that can happen, `directly` or by way of other states."""
    checker, positions, shown = cohort.checker, [], []
    for role in ("from_state", "to_state"):
        labels, codes = list(map(plain_label, getattr(cohort.levels, role))), np.asarray(getattr(cohort.values, role))
        positions.append(pd.Index(moves.states, dtype=object).get_indexer(labels)[codes])
        shown.append(np.array([repr(label) for label in labels], object)[codes])
        rule = f"must be among the states of the transitions, {moves.states}"
        checker.require(positions[-1] >= 0, shown[-1], role, rule, "Add it, or drop such rows.", Status.BAD_EVENT)
    origin, target = positions
    if not (ok := moves.possible(directly)[origin, target]).all():
        rule, remedy = "must be one that the transitions allow", "Add it, or correct the row."
        checker.require(ok, shown[0] + " to " + shown[1], "The move", rule, remedy, Status.BAD_EVENT)
    event = np.asarray(cohort.values.event)
    rule = "must be 0 exactly where to_state equals from_state"
    remedy = (
        "A censored row stays in its state, or has a blank to_state. When splitting rows, pass to_state= there too."
    )
    ok = ((event != 0) == (origin != target)) & (event == event)
    checker.require(ok, event, "event", rule, remedy, Status.BAD_EVENT)
    rows = succession(cohort)
    ok = ~rows.continues | (origin[rows.later] == target[rows.earlier])
    rule, remedy = "must be the to_state of the subject's row that ends as it starts", "Add the move, or correct it."
    rows.checker.require(ok, shown[0][rows.later], "from_state", rule, remedy, Status.BAD_EVENT)
    return origin.astype(np.int32), target.astype(np.int32)
