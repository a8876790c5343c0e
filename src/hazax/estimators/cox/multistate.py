"""A Cox model for each cause, or for each transition."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import pandas as pd

from hazax._core.arrays import on_host
from hazax._core.inputs import checked_times
from hazax._core.memory import check_curves_fit
from hazax._core.roles import AnyArray, ArrayLike
from hazax.cox.extensions.state_probabilities import state_probabilities
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.arguments import Arguments, PerRowLike
from hazax.data.cohort import Cohort, Recipe, count_events
from hazax.data.columns import number_or_vector
from hazax.data.reading import read_cohort
from hazax.data.states import Moves, has_states, moves_of, rows_of_transition, state_positions, with_states
from hazax.errors import Status
from hazax.estimators import populations
from hazax.estimators.base import Fitted, not_yet_fitted, with_result
from hazax.estimators.cov_type import check_cluster, choose_covariance
from hazax.estimators.cox import estimates
from hazax.estimators.cox.coxph import CoxPH
from hazax.estimators.cox.fitting import Options, fit_prepared, prepared
from hazax.estimators.regression import Regression
from hazax.estimators.result import CoxResult, Result, Setting
from hazax.estimators.summary import Summary, heading_of
from hazax.interop.devices import computing_on
from hazax.interop.exchange import Location, to_host
from hazax.interop.workers import map_on_cores
from hazax.nonparametric.step_function import steps_until
from hazax.risk.sizes import row_capacity

_AT_ONCE = 2  # transitions, each of which has a copy of X


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiStateResult(Result):
    moves: Moves
    parts: list[CoxResult]

    def __post_init__(self) -> None:
        pairs = zip(self.parts, self.moves.transitions, strict=True)
        self.parts[:] = [dataclasses.replace(part, transition=transition) for part, transition in pairs]

    @property
    def warnings(self) -> list[str]:
        return [
            f"In {name}: {text}"
            for name, part in zip(self.moves.names, self.parts, strict=True)
            for text in part.warnings
        ]

    @property
    def bse(self) -> np.ndarray:
        return np.array([part.needed_inference.bse for part in self.parts])

    @property
    def pvalues(self) -> np.ndarray:
        return np.array([part.needed_inference.pvalues for part in self.parts])


def _by_transition(cohort: Cohort, moves: Moves) -> list[Cohort]:
    """For each, the rows that could make it, with the event that they did."""
    if not cohort.recipe.had("from_state"):
        causes, known = np.asarray(cohort.values.event), moves.states
        rule, remedy = f"must be 0 or one of the model's causes {known[1:]}", "Code it as it was in the fit."
        cohort.checker.require(np.isin(causes, known), causes, "event", rule, remedy, Status.BAD_EVENT)
    state_positions(cohort, moves, directly=True)
    return [rows_of_transition(cohort, transition) for transition in moves.transitions]


def _log_jumps(parts: list[CoxResult], stratum: int) -> tuple[np.ndarray, np.ndarray]:
    """A stratum's event times of all kinds, and each baseline's log jump at them."""
    baselines = [part.curves.baseline for part in parts if part.curves is not None]
    times = np.unique(np.concatenate([baseline.time[baseline.stratum == stratum] for baseline in baselines]))
    jumps = np.full((len(parts), row_capacity(len(times))), -np.inf)
    for row, baseline in zip(jumps, baselines, strict=True):
        own = baseline.stratum == stratum
        np.maximum.at(row, np.searchsorted(times, baseline.time[own]), baseline.log_jump[own])
    return times, jumps


@dataclasses.dataclass(eq=False, repr=False)
class MultiStateCox(Regression):
    """Cause-specific or transition-specific Cox models, on one clock. `coef_` is (transitions, columns).

    `event` is 0 or the number of a cause: a subject starts in state 0, and each of its events moves it to the state of
    that number. Or `fit` takes `from_state=` and `to_state=`, with an event wherever those differ; a censored stay may
    leave `to_state` blank.

    Args:
        ties, penalty, cov_type, tol, max_iter, device, workspace_mib: as for `CoxPH`.

    Example:
        >>> import hazax
        >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
        >>> model = hazax.MultiStateCox().fit(X, time, cause)
        >>> print(model.transitions_, model.coef_.round(3).tolist())
        [(0, 1), (0, 2)] [[0.461], [0.45]]

    References:
        Putter, Fiocco and Geskus (2007), Statistics in Medicine 26, 2389–2430.
    """

    ties: str = "breslow"
    penalty: float = 0.0
    cov_type: str = "auto"
    tol: float = 1e-09
    max_iter: int = 100
    device: str = "auto"
    workspace_mib: float = WORKSPACE_MIB

    _result = not_yet_fitted(MultiStateResult)
    _extra_arguments = ("from_state", "to_state")
    bse_ = Fitted[MultiStateResult](lambda fit: fit.bse)
    """The standard errors of `coef_`."""
    pvalues_ = Fitted[MultiStateResult](lambda fit: fit.pvalues)
    """Two-sided, for each coefficient."""
    hazard_ratios_ = Fitted[MultiStateResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    states_ = Fitted[MultiStateResult](lambda fit: fit.moves.states)
    """The states' labels, in the order of the results."""
    transitions_ = Fitted[MultiStateResult](lambda fit: fit.moves.labelled)
    """The (from, to) of each row of `coef_`."""

    causes_ = Fitted[MultiStateResult](lambda fit: list(itertools.compress(fit.moves.states, fit.moves.absorbing)))
    """The states that nothing leaves, in the order of the cumulative incidences."""

    @property
    def estimators_(self) -> dict[tuple[Any, Any], CoxPH]:
        """The fitted `CoxPH` of each (from, to). Its diagnostics take all the data, and find their own rows in it."""
        pairs = zip(self._result.moves.labelled, self._result.parts, strict=True)
        return {pair: with_result(CoxPH(**self.get_params()), part) for pair, part in pairs}

    def _check_options(self) -> None:
        Options.of(self).check()

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        has_states(arguments, recipe)
        return with_states(read_cohort(arguments, recipe))

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> MultiStateResult:
        any_event = cohort.with_values(event=cohort.values.event != 0)
        n_events, options = count_events(any_event.values.event), Options.of(self)
        moves = moves_of(cohort, None)
        check_cluster(self.cov_type, cohort)
        choice = choose_covariance(self.cov_type, any_event, len(cohort.names))
        shape = (len(moves.pairs), len(cohort.names))
        if init is not None and np.shape(init) != shape:
            raise ValueError(f"init_coef must have the shape {shape} of coef_, a row for each transition.")
        starts = [None] * len(moves.pairs) if init is None else list(init)

        def fit_transition(item: tuple[str, Cohort, Any], *_: Any) -> CoxResult:
            name, rows, start = item
            try:
                data = prepared(rows, options._replace(cov_type=choice.cov_type), setting.effective_device)
                assert data.choice is not None
                data = data._replace(choice=data.choice._replace(why=choice.why))
                return fit_prepared(data, rows, options, start, setting.for_rows(rows))
            except (ValueError, RuntimeError) as error:
                raise type(error)(f"In {name}: {error}") from error

        items = zip(moves.names, _by_transition(cohort, moves), starts, strict=True)
        parts = map_on_cores(fit_transition, items, [setting.effective_device], _AT_ONCE)
        return MultiStateResult(
            setting=setting,
            n_events=n_events,
            coef=np.array([part.coef for part in parts]),
            log_likelihood=sum(part.log_likelihood for part in parts),
            convergence=max(
                (part.convergence for part in parts),
                key=lambda one: (one.status != Status.CONVERGED, one.final_kkt_normalized),
            ),
            moves=moves,
            parts=parts,
        )

    estimate = populations.estimate
    _quantities = ("state_probabilities", "incidence", "time_in_state", "survival", "restricted_mean")

    def _predictor(self, cohort: Cohort, question: populations.Question) -> populations.Predictor:
        moves, fits = self._result.moves, []
        for part, rows in zip(self._result.parts, _by_transition(cohort, moves), strict=True):
            fits.append(estimates.hazard_fit(part, rows, np.searchsorted(cohort.given_rows, rows.given_rows)))
        return estimates.multi_state_predictor(fits, moves, cohort, question)

    def _score(self, cohort: Cohort) -> float:
        """The transitions' concordances, weighted by their events."""
        pairs = zip(self.estimators_.values(), _by_transition(cohort, self._result.moves), strict=True)
        scored = [
            (estimator._score(rows), rows.values.event.sum()) for estimator, rows in pairs if rows.values.event.any()
        ]
        return float(sum(c * n for c, n in scored) / sum(n for _, n in scored)) if scored else 0.5

    def predict_risk_score(self, X: ArrayLike, *, offset: PerRowLike = None) -> AnyArray:
        """Predict Xβ for each transition.

        Args:
            X: (m, p) rows with the columns of the fit; after a formula, a frame.
            offset: (m,) added to the scores. By default it is taken from the frame, if that has it.

        Returns:
            (m, transitions) scores.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.MultiStateCox().fit(X, time, cause)
            >>> print(model.predict_risk_score([[1]]).round(3))
            [[0.461 0.45 ]]
        """
        with computing_on(self._result.effective_device):
            scores = [to_host(one.predict_risk_score(X, offset=offset)) for one in self.estimators_.values()]
            return Location.of(X).receive(np.stack(scores, axis=1))

    def _probabilities(
        self, X: Any, times: Any, strata: Any, offset: Any, from_state: Any, kept: Any
    ) -> tuple[Any, Any]:
        result, states = self._result, self._result.moves.states
        start = np.eye(len(states))[result.moves.start(from_state)]
        with computing_on(result.effective_device):
            columns, offset, codes = on_host(result.subjects(X, strata=strata, offset=offset))
        with computing_on("cpu"):  # one event time follows another, which leaves a GPU idle
            etas = np.stack([part.coef @ (columns - part.centre[:, None]) for part in result.parts], axis=1)
            etas += 0 if offset is None else offset[:, None]
            codes = np.zeros(len(etas), int) if codes is None else codes
            every_time = np.unique(np.concatenate([part.curves.event_times for part in result.parts if part.curves]))
            times = np.asarray(checked_times(every_time if times is None else number_or_vector("times", times)))
            check_curves_fit(len(etas), len(times), 3 * len(states))
            probabilities = np.empty((len(etas), len(times), len(states)))
            for stratum in np.unique(codes):
                event_times, jumps = _log_jumps(result.parts, stratum)
                steps = steps_until(event_times, times, known=every_time)
                rows = codes == stratum
                probabilities[rows] = state_probabilities(jumps, etas[rows], start, steps, tuple(result.moves.pairs))
            return Location.of(X).receive(kept(probabilities)), Location.of(X).receive(times)

    def predict_state_probabilities(
        self,
        X: ArrayLike,
        times: ArrayLike | None = None,
        strata: PerRowLike = None,
        *,
        offset: PerRowLike = None,
        from_state: Any = None,
    ) -> tuple[AnyArray, AnyArray]:
        """Predict the probability of being in each of `states_`.

        Args:
            X: (m, p) rows with the columns of the fit; after a formula, a frame.
            times: (T,) in any order; every event time by default.
            strata, offset: (m,) needed if the fit had them, unless the frame has the columns that they came from.
            from_state: the state at time 0; by default, the one in which the subjects began.

        Returns:
            The (m, T, states) probabilities and the (T,) times.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.MultiStateCox().fit(X, time, cause)
            >>> print(model.predict_state_probabilities([[0]], [3])[0].round(3))
            [[[0.655 0.109 0.236]]]
        """
        return self._probabilities(X, times, strata, offset, from_state, lambda values: values)

    def predict_cumulative_incidence(
        self,
        X: ArrayLike,
        times: ArrayLike | None = None,
        strata: PerRowLike = None,
        *,
        offset: PerRowLike = None,
        from_state: Any = None,
    ) -> tuple[AnyArray, AnyArray]:
        """Predict the probability of each of `causes_`, the states that nothing leaves.

        Args:
            X, times, strata, offset, from_state: as for `predict_state_probabilities`.

        Returns:
            The (m, T, causes) probabilities and the (T,) times.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.MultiStateCox().fit(X, time, cause)
            >>> print(model.predict_cumulative_incidence([[0]], [3])[0].round(3))
            [[[0.109 0.236]]]
        """
        ends = self._result.moves.absorbing
        return self._probabilities(X, times, strata, offset, from_state, lambda values: values[..., ends])

    def predict_survival(
        self,
        X: ArrayLike,
        times: ArrayLike | None = None,
        strata: PerRowLike = None,
        *,
        offset: PerRowLike = None,
        from_state: Any = None,
    ) -> tuple[AnyArray, AnyArray]:
        """Predict the probability of being in none of `causes_`.

        Args:
            X, times, strata, offset, from_state: as for `predict_state_probabilities`.

        Returns:
            The (m, T) probabilities and the (T,) times.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.MultiStateCox().fit(X, time, cause)
            >>> print(model.predict_survival([[0]], [3])[0].round(3))
            [[0.655]]
        """
        ends = self._result.moves.absorbing
        return self._probabilities(X, times, strata, offset, from_state, lambda values: values[..., ~ends].sum(-1))

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise the estimates of every transition, for a terminal or a notebook.

        Args:
            level: the coverage of the limits.

        Returns:
            A `Summary`, whose `table` is a pandas frame.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.MultiStateCox().fit(X, time, cause)
            >>> print(model.summary().table.index.tolist())
            ['0 → 1: x0', '0 → 2: x0']
        """
        result = self._result
        tables = [
            one.summary(level).table.add_prefix(f"{name}: ", axis=0)
            for name, one in zip(result.moves.names, self.estimators_.values(), strict=True)
        ]
        notes = [
            f"{name}: {part.n_events} events. {part.needed_inference.cov_reason}"
            for name, part in zip(result.moves.names, result.parts, strict=True)
        ]
        heading = heading_of(f"Multi-state Cox model, {result.parts[0].ties.capitalize()} ties", result)
        return Summary(heading, pd.concat(tables), notes + [f"Warning: {text}" for text in result.warnings])
