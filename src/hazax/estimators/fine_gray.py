"""Fine and Gray's regression of the cumulative incidence of one cause."""

import dataclasses
from typing import Any

import numpy as np

from hazax.arrays import AnyArray, namespace, on_host, padded
from hazax.checks import check_count
from hazax.cox import subdistribution
from hazax.cox.curves import cumulative_hazard
from hazax.cox.design import centred
from hazax.cox.estimates import estimate
from hazax.cox.inputs import checked_coef
from hazax.cox.ties import WORKSPACE_MIB, TieMethod
from hazax.data.cohort import Cohort, dense_columns
from hazax.data.histories import check_first_events
from hazax.estimators.convergence import verdict
from hazax.estimators.cov_type import choose_covariance, units_for
from hazax.estimators.extremes import warn_of_extremes
from hazax.estimators.fitting import kept_curves
from hazax.estimators.inference import Inference
from hazax.estimators.predictions import HazardRatios
from hazax.estimators.progress import watching_the_solver
from hazax.estimators.regression import WithInference
from hazax.estimators.result import CoxResult, Setting
from hazax.estimators.summary import Summary, heading_of, summary_of
from hazax.interop.devices import move_to
from hazax.optimize.controls import checked_controls


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineGrayResult(CoxResult):
    cause: int

    @property
    def aic(self) -> None:
        """A pseudo-likelihood has none."""


class FineGray(WithInference, HazardRatios):
    """Proportional subdistribution hazards, as `cmprsk::crr` fits them. `event` is 0 or the number of a cause.

    The errors are Fine and Gray's sandwich, by `cluster` or `subject_id` if given. With `strata`, each has its own
    baseline and its own censoring distribution. Delayed entry is not supported.

    Args:
        cause: the cause whose cumulative incidence is modelled.
        tol, max_iter, device: as for `CoxPH`.
    """

    cause: int

    def __init__(self, cause: int = 1, tol: float = 1e-9, max_iter: int = 100, device: str = "auto"):
        self._keep(locals())

    def _check_options(self) -> None:
        check_count("cause", self.cause)
        super()._check_options()

    @staticmethod
    def _causes(cohort: Cohort) -> AnyArray:
        if "start" in cohort.values and cohort.values["start"].any():
            raise ValueError("FineGray does not take delayed entry. Leave start out, or use MultiStateCox, which does.")
        cohort.checker.times(cohort.values["time"], None)
        causes = cohort.checker.causes(cohort.values["event"])
        check_first_events(cohort, causes)
        return causes

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> CoxResult:
        device = setting.effective_device
        causes, values = move_to(device, (self._causes(cohort), cohort.values))
        if not (n_events := int((causes == self.cause).sum())):
            raise ValueError(f"There are no events of cause {self.cause}. The data has {np.unique(causes).tolist()}.")
        values = {role: part for role, part in values.items() if role != "start"} | {"event": causes == self.cause}
        columns, offset, weights, risk = dataclasses.replace(cohort, values=values).assembled(device)
        censoring = subdistribution.Censoring.of(values["time"], causes == 0, values.get("strata"), cohort.size)
        competing = padded((causes > 0) & (causes != self.cause), cohort.size)
        extended = subdistribution.subdistribution_sets(risk, competing, censoring, weights)
        rows = centred(dense_columns(columns, None, device), offset, weights, extended)
        choice = choose_covariance("cluster" if "cluster" in values else "hc0", cohort, 0)._replace(
            why="allowing for the estimated censoring"
        )

        start = checked_coef("init_coef", init, rows.columns, cohort.checker)
        controls = checked_controls(start, self.tol, self.max_iter)
        with watching_the_solver():
            solution, centre, _, hazard = estimate(rows, np.float64(0), controls, TieMethod())
        solution, names = on_host(solution), cohort.recipe.coding.names
        extreme, final = warn_of_extremes(cohort, rows.reach), solution.final
        convergence = verdict(solution, names, "strata" in values, "or fit a simpler model.", extreme)
        units = units_for(choice.role, cohort, device)
        covariance = np.asarray(subdistribution.sandwich(final.x, rows, censoring, final.inverse, units))
        return FineGrayResult(
            setting=setting,
            n_events=n_events,
            coef=np.array(final.x),
            log_likelihood=-float(final.at.value),
            convergence=convergence,
            inference=Inference.of(final.x, covariance, choice, choice.n_units > len(names)),
            ties="breslow",
            penalty=0.0,
            workspace_mib=WORKSPACE_MIB,
            centre=np.asarray(centre),
            concordance_index=None,
            curves=kept_curves(hazard[:2], risk),
            cause=self.cause,
        )

    def _score(self, cohort: Cohort) -> float:
        """Rows that fail of another cause never have the event, so they outlast all the others."""
        causes, time, cause = self._causes(cohort), cohort.values["time"], self._result.cause
        time = time.astype(np.float64)
        time = namespace(time).where((causes > 0) & (causes != cause), time.max() * 2 + 1, time)
        return super()._score(cohort.with_values(time=time, event=causes == cause))

    def predict_cumulative_incidence(
        self, X: Any, times: Any = None, strata: Any = None, *, offset: Any = None
    ) -> tuple[Any, Any]:
        """(incidence[rows, times], times). `times` defaults to every event time of the cause."""

        def incidence(*arguments: Any, given: None) -> AnyArray:
            hazard = cumulative_hazard(*arguments)
            return -namespace(hazard).expm1(-hazard)

        return self._curves(incidence, X, times, strata, offset, None)

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates and tests, for a terminal or a notebook. Its `table` is a pandas frame."""
        title = f"Fine-Gray model of cause {self._result.cause}: exp(coef) is a subdistribution hazard ratio"
        return summary_of(self._result, heading_of(title, self._result), self._result.coef_names, level)
