"""Subjects that move between states, with the clock reset on entering each."""

import graphlib
import numbers
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax._core.arrays import is_traced, namespace
from hazax._core.checks import Checker, check_count
from hazax._core.numerics.matrix_exponential import markov_expectation, markov_exponential
from hazax._core.roles import AnyArray, ArrayLike, Grid, Leading
from hazax.errors import Status
from hazax.models.base import Model
from hazax.models.data import Data, Observed
from hazax.models.fields import Holds, holding
from hazax.models.mixtures import first_of
from hazax.models.naming import by_name
from hazax.models.numerics import where_safe
from hazax.models.renewal import semi_markov
from hazax.models.sampling import Course

_CYCLIC_TRANSITIONS = 32


class MultiState(Model):
    """Subjects that move between integer states, with the clock reset on entering each.

    A sample has a row for each stay, whose `event` numbers the transitions from 1 in sorted order. As a single hazard,
    the model is that of reaching a state with no way out.

    Args:
        transitions: {(from, to): model}.
        max_transitions: the rows that a sample has for each subject: by default the longest path, or 32 with a cycle.
        initial: the state in which subjects start; by default the lowest.

    Example:
        >>> from hazax import models
        >>> unit = models.ProportionalHazards([])
        >>> model = models.MultiState({(0, 1): unit, (1, 2): unit})
        >>> print(model.states)
        [0, 1, 2]
    """

    POINTWISE = True
    transitions: Mapping[Any, Model] = holding(Holds.MODELS)
    max_transitions: int | None = holding(Holds.STATIC, default=None)
    initial: int | tuple[int, ...] | None = holding(Holds.STATIC, default=None)
    """After a fit to subjects who began in several states it lists them, and one must be chosen."""

    def __post_init__(self) -> None:
        pairs = list(self.transitions) if isinstance(self.transitions, Mapping) else []
        for pair in pairs or [self.transitions]:
            is_pair = isinstance(pair, tuple) and len(pair) == 2 and all(isinstance(s, numbers.Integral) for s in pair)
            if not pairs or not is_pair or pair[0] == pair[1]:
                raise ValueError(
                    f"transitions must map pairs of different integer states to models, not have {pair!r}."
                )
        self.__dict__["transitions"] = {(int(a), int(b)): self.transitions[a, b] for a, b in sorted(pairs)}
        if self.max_transitions is not None:
            check_count("max_transitions", self.max_transitions)
        if self.initial is not None and not np.isin(self.initial, self.states).all():
            raise ValueError(f"initial must be one of the states {self.states}, not {self.initial!r}.")
        super().__post_init__()

    @property
    def states(self) -> list[int]:
        """In the order of the last two axes of `transition_probabilities`."""
        return sorted({state for pair in self.transitions for state in pair})

    def _exits(self) -> list[dict[int, Model]]:
        """For each state, the models of its ways out, all by position."""
        states = self.states
        return [
            {states.index(b): model for (a, b), model in self.transitions.items() if a == state} for state in states
        ]

    def _start(self) -> int:
        """The position of the state in which subjects start."""
        if isinstance(self.initial, tuple):
            raise ValueError(
                f"The subjects began in several states, {self.initial}. Choose one, as in "
                f"dataclasses.replace(model, initial={self.initial[0]}), or ask the estimator with from_state."
            )
        start = 0 if self.initial is None else self.states.index(self.initial)
        if not self._exits()[start]:
            where = "the lowest state" if self.initial is None else "state"
            raise ValueError(f"Subjects start in {where}, {self.states[start]}, but nothing leaves it. Set `initial`.")
        return start

    def is_markov(self) -> bool:
        """Whether that is known without running a traced program."""
        constant = [model.is_constant() for model in self.parts()]
        return not is_traced(constant) and all(constant)

    def is_pointwise(self) -> bool:
        return self.is_markov() and super().is_pointwise()  # the quadrature solves for all of a row's times at once

    def _longest_path(self) -> int:
        exits, lengths = self._exits(), dict[int, int]()
        try:
            for state in graphlib.TopologicalSorter(dict(enumerate(exits))).static_order():
                lengths[state] = max((lengths[target] + 1 for target in exits[state]), default=0)
        except graphlib.CycleError:
            return _CYCLIC_TRANSITIONS
        return lengths[self._start()]

    def course(self, key: Array, X: Array, resolution: Array | None) -> Course:
        exits, labels, pairs = self._exits(), jnp.array(self.states, jnp.int32), list(self.transitions)
        ends, sources = ([self.states.index(pair[side]) for pair in pairs] for side in (1, 0))
        length = self.max_transitions or self._longest_path()

        def stay(now: tuple[Array, Array], key: Array, possible: Any) -> tuple[tuple[Array, Array], Any]:
            (state, clock), wait, number, rank = now, jnp.full_like(now[1], jnp.inf), 0 * now[0], now[1]
            for source in possible:
                time, which, rank = first_of(list(exits[source].values()), jax.random.fold_in(key, source), X)
                wait = jnp.where(state == source, time, wait)
                number = jnp.where(state == source, sources.index(source) + which, number)
            after = jnp.where(wait < jnp.inf, jnp.array(ends, jnp.int32)[number], state)
            end = jnp.where(jnp.array([bool(ways) for ways in exits])[state], clock + wait, clock)
            # A stay too short for the clock's precision still takes a tick, or its transition would be lost.
            end += jnp.where((after != state) & (end == clock), lax.stop_gradient(clock) * jnp.finfo(X.dtype).eps, 0)
            return (after, end), (end, number + 1, labels[state], labels[after], rank)

        keys = jax.random.split(key, length)
        outset = (jnp.full(len(X), self._start(), jnp.int32), jnp.zeros(len(X), X.dtype))
        now, first = stay(outset, keys[0], [self._start()])
        later = sorted(set(sources) & set(ends))
        now, rest = lax.scan(lambda now, key: stay(now, key, later), now, keys[1:])
        end, event, origin, target, _ = (jnp.concatenate([a[None], b]) for a, b in zip(first, rest, strict=True))
        return Course(end, event, first[-1], (origin, target), unfinished=jnp.isin(now[0], jnp.array(sources)))

    def _generator(self, X: Array) -> Array:
        """(from, to, rows), for constant hazards."""
        exits, one = self._exits(), jnp.ones(len(X), X.dtype)
        rates = [{target: model.hazard_at(one, X) for target, model in ways.items()} for ways in exits]
        rates = [ways | {state: -sum(ways.values(), 0 * one)} for state, ways in enumerate(rates)]
        return jnp.stack([jnp.stack([ways.get(target, 0 * one) for target in range(len(exits))]) for ways in rates])

    def specialised(self) -> Model:
        return _Markov(self.transitions, self.max_transitions, self.initial) if self.is_markov() else self

    def probabilities_at(self, time: Array, X: Array) -> Array:
        by_row = lax.map(lambda row: semi_markov(self._exits(), *row), (lax.collapse(time[None], 0, -1).T, X))
        return jnp.swapaxes(by_row, 0, 1).reshape(time.shape + by_row.shape[2:])

    @by_name
    def transition_probabilities(self, times: Grid[ArrayLike], X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Compute where a subject is, having just entered each state at time 0: by exp(Qt), or else by quadrature.

        Args:
            times: (T,) in any order.
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n, T, from, to) probabilities, with the states in the order of `states`.

        Example:
            >>> from hazax import models
            >>> unit = models.ProportionalHazards([])
            >>> model = models.MultiState({(0, 1): unit, (1, 2): unit})
            >>> print(model.transition_probabilities([1.0], [[]])[0, 0, 0].round(4))
            [0.3679 0.3679 0.2642]
        """
        return self.curves("probabilities_at", times, X, len(self.states) ** 2)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        transient = np.flatnonzero([bool(ways) for ways in self._exits()])
        survival = jnp.minimum(self.probabilities_at(time, X)[..., self._start(), transient].sum(axis=-1), 1)
        return -where_safe(~(survival <= self._resolution(X.dtype)), jnp.log, survival, -jnp.inf)

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        return jnp.where(self.cumulative_at(time, X) < jnp.inf, super().log_hazard_at(time, X), jnp.nan)

    def _resolution(self, dtype: Any) -> float:
        """A smaller probability is lost in the error of the quadrature, and counts as 0."""
        return max(1e-8, 1e3 * float(jnp.finfo(dtype).eps))

    def curves(self, method: str, times: Any, X: Any, width: int = 1) -> Array:
        if not self.is_markov():
            Checker().finite("times", namespace(times).atleast_1d(times))
        return super().curves(method, times, X, width)

    def check_outcome(self, data: Data, checker: Checker) -> None:
        self.check(checker, data.X.shape[1])
        if data.from_state is None or data.to_state is None or data.upper is not None:
            raise ValueError("Multi-state rows need from_state and to_state, and take no `upper`.")
        for model in self.parts() if data.observed is not None else ():
            ok, name = (
                namespace(model.is_constant()).asarray(model.is_constant()),
                "With visits, that each hazard is constant",
            )
            checker.require(ok, ok, name, "must hold", "Use shapes of 1.", Status.BAD_PARAMETER)
        xp, ignored = namespace(data), data.weights == 0
        for name in ("from_state", "to_state"):
            states, rule = getattr(data, name), f"must be among the model's states {self.states}"
            ok = ignored | xp.isin(states, np.array(self.states))
            checker.require(ok, states, name, rule, "Add its transitions to the model.", Status.BAD_EVENT)

    def _path_likelihood(self, data: Data) -> Array:
        start = jnp.zeros_like(data.time) if data.start is None else data.start
        entered = start if data.entered is None else data.entered
        stay, total, rate = data.time - entered, 0 * start, jnp.where(data.from_state == data.to_state, 0, -jnp.inf)
        for (source, target), model in self.transitions.items():
            here, cumulative = data.from_state == source, partial(model.cumulative_at, X=data.X)
            total += where_safe(here, cumulative, stay, 0, 0) - where_safe(here, cumulative, start - entered, 0, 0)
            rate = where_safe(here & (data.to_state == target), partial(model.log_hazard_at, X=data.X), stay, rate)
        return rate - total

    def row_likelihood(self, data: Data) -> Array:
        if data.observed is None:
            return self._path_likelihood(data)
        generator, states = self._generator(data.X), jnp.array(self.states)[:, None]
        is_path, duration = data.observed == Observed.PATH, data.time - (0 if data.start is None else data.start)
        is_start, is_end = states == data.from_state, states == data.to_state
        last_step = jnp.where(data.observed == Observed.ARRIVAL, jnp.sum(generator * is_end, axis=1) * ~is_end, is_end)
        probability = markov_expectation(
            generator * jnp.where(is_path, 0, duration), is_start.astype(generator.dtype), last_step
        )
        # Visits need constant hazards, so the generator also has all that a row of a path needs.
        from_here = jnp.sum(generator * is_start[:, None], axis=0)
        rate = jnp.where(data.from_state != data.to_state, jnp.sum(from_here * is_end, axis=0), 1)
        leaving = -jnp.sum(from_here * is_start, axis=0)
        logs = where_safe(data.weights > 0, jnp.log, jnp.where(is_path, rate, probability), 0)
        return logs - leaving * jnp.where(is_path & (leaving != 0), duration, 0)  # an absorbed row may last for ever


class _Markov(MultiState):
    def __post_init__(self) -> None:
        """Its parts were checked as a `MultiState`."""

    def _resolution(self, dtype: Any) -> float:
        return 0.0

    def probabilities_at(self, time: Array, X: Array) -> Array:
        generator = self._generator(X)
        for_ever = lax.stop_gradient(2.0**58 / -generator.min(axis=(0, 1)))
        by_time = lax.map(
            lambda time: markov_exponential(generator * jnp.minimum(time, for_ever), 60),
            lax.collapse(time[None], 0, -1),
        )
        return jnp.moveaxis(by_time, -1, 1).reshape(time.shape + generator.shape[:2])
