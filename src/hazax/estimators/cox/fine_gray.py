"""Fine and Gray's regression of the cumulative incidence of one cause."""

import dataclasses
from typing import Any

import numpy as np

from hazax._core.arrays import namespace, padded
from hazax._core.checks import check_cause_occurs, check_count
from hazax._core.roles import AnyArray, ArrayLike
from hazax.cox.arguments import checked_coef
from hazax.cox.curves import cumulative_hazard
from hazax.cox.design import CoxData
from hazax.cox.extensions.subdistribution import (
    Observation,
    observation_of,
    subdistribution_sandwich,
    subdistribution_sets,
)
from hazax.cox.extensions.weight_slopes import HazardFit
from hazax.cox.ties import TieOptions
from hazax.data.arguments import PerRowLike
from hazax.data.assembly import assembled
from hazax.data.cohort import Cohort
from hazax.data.histories import check_first_events
from hazax.estimators import populations
from hazax.estimators.base import Fitted, not_yet_fitted
from hazax.estimators.convergence import verdict
from hazax.estimators.cov_type import choose_covariance, units_for
from hazax.estimators.cox import estimates, predictions
from hazax.estimators.cox.fitting import Found, Options, cox_result, solved
from hazax.estimators.extremes import warn_of_extremes
from hazax.estimators.inference import Inference
from hazax.estimators.regression import WithInference
from hazax.estimators.result import CoxResult, Setting
from hazax.estimators.summary import Summary, heading_of, summary_of
from hazax.interop.devices import move_to
from hazax.risk.building import Outcome
from hazax.risk.index import RiskSets


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineGrayResult(CoxResult):
    cause: int

    @property
    def aic(self) -> None:
        """A pseudo-likelihood has none."""


@dataclasses.dataclass(eq=False, repr=False)
class FineGray(WithInference):
    """Proportional subdistribution hazards, as `cmprsk::crr` fits them. `event` is 0 or the number of a cause.

    The errors are Fine and Gray's sandwich, by `cluster` or `subject_id` if given. With `strata`, each has its own
    baseline and its own censoring distribution. With delayed entry, the weights are those of R's `finegray`.

    Args:
        cause: the cause whose cumulative incidence is modelled.
        tol, max_iter, device: as for `CoxPH`.

    Example:
        >>> import hazax
        >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
        >>> model = hazax.FineGray().fit(X, time, cause)
        >>> print(model.hazard_ratios_.round(3))
        [0.991]

    References:
        Fine and Gray (1999), JASA 94, 496–509.
    """

    cause: int = 1
    tol: float = 1e-09
    max_iter: int = 100
    device: str = "auto"

    _result = not_yet_fitted(FineGrayResult)

    hazard_ratios_ = Fitted[CoxResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    concordance_index_ = Fitted[CoxResult](lambda fit: fit.concordance_index)
    """Harrell's C on the rows of the fit."""

    _pure_function = "hazax.cox.fine_gray"
    predict = predict_hazard_ratio = predictions.predict_hazard_ratio
    predict_risk_score = predictions.predict_risk_score
    estimate = populations.estimate
    _quantities = ("incidence",)
    _predictor = estimates.single_hazard_predictor

    causes_ = Fitted[FineGrayResult](lambda fit: [fit.cause])
    """The one cause that has a cumulative incidence."""

    _ratio_name = "subdistribution hazard ratio"

    def _check_options(self) -> None:
        check_count("cause", self.cause)
        super()._check_options()

    @staticmethod
    def _causes(cohort: Cohort) -> AnyArray:
        cohort.checker.times(cohort.values.time, cohort.values.start)
        causes = cohort.checker.causes(cohort.values.event)
        check_first_events(cohort, causes)
        return causes

    def _indexed(self, cohort: Cohort, cause: int, device: str) -> tuple[CoxData, RiskSets, Observation]:
        """The data on Fine and Gray's risk sets, the plain index of the cause, and what the weights come from."""
        causes, values = move_to(device, (self._causes(cohort), cohort.values))
        check_cause_occurs(cause, causes)
        start = values.start if values.start is not None and values.start.any() else None
        rows = assembled(cohort.with_values(event=causes == cause, start=start), device)
        observation = observation_of(Outcome(values.time, causes, start, values.strata), cohort.size)
        competing = padded((causes > 0) & (causes != cause), cohort.size)
        risk = subdistribution_sets(rows.risk, competing, observation, rows.weights, cohort.checker)
        return rows._replace(risk=risk).cox_data(TieOptions(), cohort.checker), rows.risk, observation

    def _hazard_fits(self, cohort: Cohort) -> list[HazardFit]:
        data, _, observation = self._indexed(cohort, self._result.cause, "cpu")
        estimates.check_same_curves(self._result, cohort, data)
        return [HazardFit(self._result.coef, data, 0.0, np.arange(cohort.n_rows), observation)]

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> FineGrayResult:
        device, options = setting.effective_device, Options("breslow", self.tol, self.max_iter, compute_cindex=False)
        data, plain_risk, observation = self._indexed(cohort, self.cause, device)
        values = cohort.values
        choice = choose_covariance("hc0" if values.cluster is None else "cluster", cohort, 0)
        choice = choice._replace(why="allowing for the estimated censoring")

        solution, at = solved(data, checked_coef("init_coef", init, data.columns, cohort.checker), options)
        extreme, final = warn_of_extremes(cohort, data.reach), solution.final
        convergence = verdict(solution, cohort.names, values.strata is not None, "or fit a simpler model.", extreme)
        assert at.hazard is not None
        found = Found(final.x, -final.at.value, convergence, at._replace(hazard=at.hazard._replace(uncertainty=None)))
        result = cox_result(found, data._replace(risk=plain_risk), cohort, options, setting)
        covariance = subdistribution_sandwich(
            final.x, data, observation, final.inverse, units_for(choice.role, cohort, device)
        )
        inference = Inference.of(final.x, np.asarray(covariance), choice, has_rank=choice.n_units > len(final.x))
        return FineGrayResult(**vars(dataclasses.replace(result, inference=inference)), cause=self.cause)

    def _score(self, cohort: Cohort) -> float:
        """Rows that fail of another cause never have the event, so they outlast all the others."""
        causes, time, cause = self._causes(cohort), cohort.values.time, self._result.cause
        time = time.astype(np.float64)
        time = namespace(time).where((causes > 0) & (causes != cause), time.max() * 2 + 1, time)
        return predictions.concordance_on(self, cohort.with_values(time=time, event=causes == cause))

    def predict_cumulative_incidence(
        self, X: ArrayLike, times: ArrayLike | None = None, strata: PerRowLike = None, *, offset: PerRowLike = None
    ) -> tuple[AnyArray, AnyArray]:
        """Predict the probability of having failed of the model's cause.

        Args:
            X: (m, p) rows with the columns of the fit; after a formula, a frame.
            times: (T,) in any order; every event time of the cause by default.
            strata, offset: (m,) needed if the fit had them, unless the frame has the columns that they came from.

        Returns:
            The (m, T) probabilities and the (T,) times.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.FineGray().fit(X, time, cause)
            >>> print(model.predict_cumulative_incidence([[0]], [2, 5])[0].round(3))
            [[0.154 0.462]]
        """

        def incidence(*arguments: Any, given: None) -> AnyArray:
            hazard = cumulative_hazard(*arguments)
            return -namespace(hazard).expm1(-hazard)

        return predictions.curves_by(incidence, self._result, X, times, strata, offset, None)

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise the estimates, the tests and the fit, for a terminal or a notebook.

        Args:
            level: the coverage of the limits.

        Returns:
            A `Summary`, whose `table` is a pandas frame.

        Example:
            >>> import hazax
            >>> X, time, cause = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 2, 2, 1, 1, 0]
            >>> model = hazax.FineGray().fit(X, time, cause)
            >>> print(model.summary().table["p"].round(3).tolist())
            [0.988]
        """
        title = f"Fine-Gray model of cause {self._result.cause}: exp(coef) is a subdistribution hazard ratio"
        return summary_of(self._result, heading_of(title, self._result), self._result.coef_names, level)
