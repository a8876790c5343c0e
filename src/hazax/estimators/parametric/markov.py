"""Markov multi-state regression, for exact or panel observations."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hazax._core.checks import check_choice
from hazax._core.roles import AnyArray, ArrayLike
from hazax.data.arguments import Arguments, PerRowLike
from hazax.data.cohort import Cohort, Recipe, count_events
from hazax.data.reading import read_cohort
from hazax.data.states import Moves, has_states, moves_of, plain_label, state_positions, stays_from_visits
from hazax.estimators import populations
from hazax.estimators.base import Fitted, with_result
from hazax.estimators.cov_type import CovarianceChoice
from hazax.estimators.parametric import predictions
from hazax.estimators.parametric.estimates import predictor_of
from hazax.estimators.parametric.family import ParametricRegression, right_censored, weights_and_offset
from hazax.estimators.parametric.plan import ParametricResult, Plan
from hazax.estimators.quantities import state_payoffs
from hazax.models.data import Data, Observed
from hazax.models.distributions.proportional import ProportionalHazards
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
        result, moves = self._result, self._result.needed_moves
        assert isinstance(result.template, MultiState)
        template = dataclasses.replace(result.template, initial=_initial(moves, [moves.start(from_state)]))
        return predict(with_result(self, dataclasses.replace(result, template=template)), *args, **kwargs)

    signature = inspect.signature(predict)
    extra = inspect.Parameter("from_state", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Any)
    method.__signature__ = signature.replace(parameters=[*signature.parameters.values(), extra])  # type: ignore[attr-defined]
    start = "Args:\n    from_state: the state at time 0; by default, the one in which the subjects began."
    method.__doc__ = inspect.cleandoc(predict.__doc__ or "").replace("Args:", start)
    return method


@dataclasses.dataclass(eq=False, repr=False)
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

    Example:
        >>> import hazax
        >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
        >>> model = hazax.MarkovRegression().fit(X, time, [1, 1, 1, 1, 1, 0], from_state=[0] * 6, to_state=cause)
        >>> print(model.transitions_, model.rates_.round(3))
        [(0, 1), (0, 2)] [0.129 0.056]

    References:
        Kalbfleisch and Lawless (1985), JASA 80, 863–871.
    """

    transitions: Any = None
    observation: str = "auto"
    exact_states: Any = ()
    cov_type: str = "auto"
    tol: float = 1e-09
    max_iter: int = 200
    device: str = "auto"

    _extra_arguments = ("from_state", "to_state")
    hazard_ratios_ = Fitted[ParametricResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    states_ = Fitted[ParametricResult](lambda fit: fit.needed_moves.states)
    """The states' labels, in the order of the results."""
    transitions_ = Fitted[ParametricResult](lambda fit: fit.needed_moves.labelled)
    """The (from, to) of each row of `coef_`."""
    predict = _from_any_state(predictions.predict)
    predict_risk_score = _from_any_state(predictions.predict_risk_score)
    predict_survival = _from_any_state(predictions.predict_survival)
    predict_survival_interval = _from_any_state(predictions.predict_survival_interval)
    predict_cumulative_hazard = _from_any_state(predictions.predict_cumulative_hazard)
    predict_hazard = _from_any_state(predictions.predict_hazard)
    predict_quantile = _from_any_state(predictions.predict_quantile)
    predict_restricted_mean = _from_any_state(predictions.predict_restricted_mean)

    @property
    def rates_(self) -> Any:
        """For each of `transitions_`, its hazard at X = 0; with strata, a row for each."""
        result = self._result
        models = [result.model] if result.strata is None else result.model.values()
        rates = np.array([[part.rate for part in model.parts()] for model in models])
        return result.setting.handed_out(rates[0] if result.strata is None else rates)

    _title = "Markov multi-state model: exp(coef) is a hazard ratio"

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

    def _outcome(self, cohort: Cohort) -> Data:
        return self._stays(cohort, self._result.needed_moves)

    def _stays(self, cohort: Cohort, moves: Moves) -> Data:
        is_panel, states = self._is_panel(cohort), _model_states(moves)
        origin, target = state_positions(cohort, moves, directly=not is_panel)
        outcome = right_censored(cohort.with_values(event=origin != target))
        exact = list(map(plain_label, [self.exact_states] if np.isscalar(self.exact_states) else self.exact_states))
        for state in set(exact) - set(moves.states):
            raise ValueError(f"exact_states has {state!r}, which is not among the states {moves.states}.")
        arrives = np.isin(target, [moves.states.index(state) for state in exact]) & (origin != target)
        observed = np.where(arrives, Observed.ARRIVAL, Observed.VISITS) if is_panel else None
        return dataclasses.replace(outcome, from_state=states[origin], to_state=states[target], observed=observed)

    def _plan(self, cohort: Cohort) -> Plan:
        if self.transitions is None and self._is_panel(cohort):
            raise ValueError(
                "Visits do not show which moves are direct. List them as transitions=[(from, to), ...], or set "
                "observation='exact' if the states change only at the given times."
            )
        moves = moves_of(cohort, self.transitions)
        outcome, beta, models = self._stays(cohort, moves), np.zeros(len(cohort.names)), {}
        count_events(outcome.event)
        exposure = (outcome.time - (0 if outcome.start is None else outcome.start)) * np.exp(
            weights_and_offset(cohort)[1]
        )
        for source, target in _model_states(moves)[np.array(moves.pairs)].tolist():
            here = outcome.from_state == source
            count = np.sum(here & (outcome.to_state == target)) + 0.5
            models[source, target] = ProportionalHazards(beta, count / (exposure[here].sum() + exposure.mean()))
        prefixes = [f"{name}: " for name in moves.names]
        names = [prefix + "log(rate)" for prefix in prefixes]
        template = MultiState(models, initial=_initial(moves, moves.starts))
        return Plan(template, ("shape",), outcome, prefixes, names, slice(None), moves)

    def _choice(self, cohort: Cohort, n_parameters: int) -> CovarianceChoice:
        """Several transitions of one subject are what the model describes, so they call for no robust errors."""
        return super()._choice(cohort.with_values(event=np.zeros(cohort.n_rows)), n_parameters)

    _quantities = (*ParametricRegression._quantities, "state_probabilities", "incidence")

    def _predictor(self, cohort: Cohort, question: populations.Question) -> populations.Predictor:
        result, moves = self._result, self._result.needed_moves
        start, likelihood = moves.start(question.initial_state, "initial_state"), self._likelihood(cohort, "cpu")
        if question.quantity in ParametricRegression._quantities:
            assert isinstance(result.template, MultiState)
            template = dataclasses.replace(result.template, initial=_initial(moves, [start]))
            likelihood = dataclasses.replace(likelihood, template=template)
            return predictor_of(result, likelihood, cohort, question.quantity, question.at, np.ones((1, 1)))
        payoffs, states = state_payoffs(question.quantity, moves.states, moves.absorbing)
        from_start = np.kron(np.eye(len(moves.states))[start], payoffs)
        predictor = predictor_of(result, likelihood, cohort, "transition_probabilities", question.at, from_start)
        return predictor._replace(states=states)

    def _score(self, cohort: Cohort) -> float:
        return self._mean_log_likelihood(cohort)

    def predict_state_probabilities(
        self,
        X: ArrayLike,
        times: ArrayLike | None = None,
        strata: PerRowLike = None,
        *,
        offset: PerRowLike = None,
        from_state: Any = None,
    ) -> tuple[AnyArray, AnyArray]:
        """Predict the probability of being in each state.

        Args:
            X, times, strata, offset, from_state: as for `predict_survival`.

        Returns:
            The (m, T, states) probabilities, with the states in the order of `states_`, and the (T,) times.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.MarkovRegression().fit(X, time, [1, 1, 1, 1, 1, 0], from_state=[0] * 6, to_state=cause)
            >>> print(model.predict_state_probabilities([[0]], [2])[0][0, 0].round(3))
            [0.692 0.215 0.093]
        """
        probabilities, times = self.predict_transition_probabilities(X, times, strata, offset=offset)
        return probabilities[:, :, self._result.needed_moves.start(from_state)], times

    def predict_transition_probabilities(
        self, X: ArrayLike, times: ArrayLike | None = None, strata: PerRowLike = None, *, offset: PerRowLike = None
    ) -> tuple[AnyArray, AnyArray]:
        """Predict the probability of being in each state, from each state at time 0.

        Args:
            X, times, strata, offset: as for `predict_survival`.

        Returns:
            The (m, T, from, to) probabilities, with the states in the order of `states_`, and the (T,) times.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.MarkovRegression().fit(X, time, [1, 1, 1, 1, 1, 0], from_state=[0] * 6, to_state=cause)
            >>> print(model.predict_transition_probabilities([[0]], [2])[0][0, 0, 0].round(3))
            [0.692 0.215 0.093]
        """
        return predictions.curves_named("transition_probabilities", self._result, X, times, strata, offset)
