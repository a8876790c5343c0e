"""Markov multi-state regression, for exact or panel observations."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hazax.checks import check_choice
from hazax.data.arguments import Arguments
from hazax.data.cohort import Cohort, Recipe
from hazax.data.reading import read_cohort
from hazax.data.states import Moves, has_states, moves_of, plain_label, state_positions, stays_from_visits
from hazax.estimators.base import Fitted
from hazax.estimators.cov_type import CovarianceChoice
from hazax.estimators.fitting import count_events
from hazax.estimators.parametric_base import ParametricRegression, right_censored
from hazax.estimators.parametric_fitting import Plan
from hazax.models.data import Observed
from hazax.models.hazards import ProportionalHazards
from hazax.models.multistate import MultiState


def _model_states(moves: Moves) -> np.ndarray:
    """A model's states are integers, so other labels become their positions."""
    return np.array(moves.states if all(isinstance(state, int) for state in moves.states) else range(len(moves.states)))


def _initial(moves: Moves, positions: list[int]) -> Any:
    """A model's `initial`, which is left out where it is the lowest state."""
    states = tuple(_model_states(moves)[positions].tolist())
    return None if positions == [0] else states[0] if len(states) == 1 else states


def _from_any_state(predict: Callable[..., Any]) -> Callable[..., Any]:
    """A prediction of the time until absorption, with one more argument: the state to start from."""

    @functools.wraps(predict)
    def method(self: "MarkovRegression", *args: Any, from_state: Any = None, **kwargs: Any) -> Any:
        result, started = self._result, copy.copy(self)
        start = [result.moves.start(from_state)]
        template = dataclasses.replace(result.template, initial=_initial(result.moves, start))
        started._fitted = dataclasses.replace(result, template=template, moves=result.moves._replace(starts=start))
        return predict(started, *args, **kwargs)

    signature = inspect.signature(predict)
    extra = inspect.Parameter("from_state", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Any)
    method.__signature__ = signature.replace(parameters=[*signature.parameters.values(), extra])  # type: ignore[attr-defined]
    method.__doc__ = f"{predict.__doc__}\n\nIt starts from `from_state`, or else where the subjects began."
    return method


class MarkovRegression(ParametricRegression):
    """Each transition has the constant hazard rate · exp(xβ). `coef_` is (transitions, columns).

    The data has a row for each stay, with `from_state=` and `to_state=`, and an event wherever those differ. Or it has
    a row for each visit, with `subject_id=`, and the state as its event.

    Args:
        transitions: the (from, to) pairs that can happen directly. For exact data, by default those that occur.
        observation: "exact" if states change only at the given times, or "panel" if they are only seen then. "auto"
            is exact for stays and panel for visits.
        exact_states: in panel data, the states whose time of entry is known, such as death.
        cov_type, tol, max_iter, device: as for `CoxPH`.
    """

    transitions: Any
    observation: str
    exact_states: Any
    _extra_arguments = ("from_state", "to_state")
    hazard_ratios_ = Fitted()
    """exp(`coef_`). Reading it raises if one is outside float64."""
    states_ = Fitted("moves")
    """The states' labels, in the order of the results."""
    transitions_ = Fitted("moves", "labelled")
    """The (from, to) of each row of `coef_`."""
    predict = _from_any_state(ParametricRegression.predict)
    predict_risk_score = _from_any_state(ParametricRegression.predict_risk_score)
    predict_survival = _from_any_state(ParametricRegression.predict_survival)
    predict_survival_interval = _from_any_state(ParametricRegression.predict_survival_interval)
    predict_cumulative_hazard = _from_any_state(ParametricRegression.predict_cumulative_hazard)
    predict_hazard = _from_any_state(ParametricRegression.predict_hazard)
    predict_quantile = _from_any_state(ParametricRegression.predict_quantile)
    predict_restricted_mean = _from_any_state(ParametricRegression.predict_restricted_mean)

    def __init__(
        self,
        transitions: Any = None,
        observation: str = "auto",
        exact_states: Any = (),
        cov_type: str = "auto",
        tol: float = 1e-9,
        max_iter: int = 200,
        device: str = "auto",
    ):
        self._keep(locals())

    @property
    def rates_(self) -> Any:
        """For each of `transitions_`, its hazard at X = 0; with strata, a row for each."""
        result = self._result
        models = [result.model] if result.strata is None else result.model.values()
        rates = np.array([[part.rate for part in model.parts()] for model in models])
        return result.setting.handed_out(rates[0] if result.strata is None else rates)

    @property
    def _title(self) -> str:
        return "Markov multi-state model: exp(coef) is a hazard ratio"

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("observation", self.observation, ("auto", "exact", "panel"))

    def _read_cohort(self, arguments: Arguments, recipe: Recipe | None = None) -> Cohort:
        if has_states(arguments, recipe):
            return read_cohort(arguments, recipe)
        visits = read_cohort(dataclasses.replace(arguments, labels=(*arguments.labels, "event")), recipe)
        if self.observation == "exact" and len(visits.dropped):
            raise ValueError(
                f"Row {visits.dropped[0]} has a missing value. With exact observation, dropping it would lose a move "
                "or the end of follow-up. Fill it in: a subject who is censored stays in its state."
            )
        return stays_from_visits(visits)

    def _is_panel(self, cohort: Cohort) -> bool:
        return self.observation == "panel" or (self.observation == "auto" and not cohort.recipe.had("from_state"))

    def _outcome(self, cohort: Cohort, moves: Moves | None = None) -> dict[str, np.ndarray]:
        moves, is_panel = moves or self._result.moves, self._is_panel(cohort)
        origin, target = state_positions(cohort, moves, directly=not is_panel)
        outcome = right_censored(cohort.with_values(event=origin != target))
        outcome |= {"from_state": _model_states(moves)[origin], "to_state": _model_states(moves)[target]}
        exact = list(map(plain_label, [self.exact_states] if np.isscalar(self.exact_states) else self.exact_states))
        for state in set(exact) - set(moves.states):
            raise ValueError(f"exact_states has {state!r}, which is not among the states {moves.states}.")
        arrives = np.isin(target, [moves.states.index(state) for state in exact]) & (origin != target)
        return outcome | ({"observed": np.where(arrives, Observed.ARRIVAL, Observed.VISITS)} if is_panel else {})

    def _plan(self, cohort: Cohort) -> Plan:
        if self.transitions is None and self._is_panel(cohort):
            raise ValueError(
                "Visits do not show which moves are direct. List them as transitions=[(from, to), ...], or set "
                "observation='exact' if the states change only at the given times."
            )
        moves = moves_of(cohort, self.transitions)
        outcome, beta, models = self._outcome(cohort, moves), np.zeros(len(cohort.recipe.coding.names)), {}
        count_events(outcome["event"])
        exposure = (outcome["time"] - outcome.get("start", 0)) * np.exp(np.asarray(cohort.values.get("offset", 0)))
        for source, target in _model_states(moves)[np.array(moves.pairs)].tolist():
            here = outcome["from_state"] == source
            count = np.sum(here & (outcome["to_state"] == target)) + 0.5
            models[source, target] = ProportionalHazards(beta, count / (exposure[here].sum() + exposure.mean()))
        prefixes = [f"{name}: " for name in moves.names]
        names = [prefix + "log(rate)" for prefix in prefixes]
        template = MultiState(models, initial=_initial(moves, moves.starts))
        return Plan(template, ("shape",), outcome, prefixes, names, slice(None), moves)

    def _choice(self, cohort: Cohort, n_parameters: int) -> CovarianceChoice:
        """Several transitions of one subject are what the model describes, so they call for no robust errors."""
        return super()._choice(cohort.with_values(event=np.zeros(cohort.n_rows)), n_parameters)

    def _score(self, cohort: Cohort) -> float:
        return self._mean_log_likelihood(cohort)

    def predict_transition_probabilities(
        self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None
    ) -> tuple[Any, Any]:
        """(probabilities[rows, times, from, to], times), with the states in the order of `states_`."""
        return self._curves("transition_probabilities", X, times, strata, offset)
