"""Cox regression with a frailty that the rows of a cluster share."""

import dataclasses
import math
from typing import Any

import numpy as np

from hazax.arrays import placed
from hazax.checks import check_choice, check_number
from hazax.cox import frailty
from hazax.cox.frailty_variance import LARGEST_VARIANCE, NEARLY_ZERO, best_profile
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.estimators.base import Fitted
from hazax.estimators.cov_type import CovarianceChoice, units_for
from hazax.estimators.fitting import Options, at_estimate, fit_prepared, prepared
from hazax.estimators.inference import Inference
from hazax.estimators.predictions import CoxPredictions
from hazax.estimators.regression import WithInference
from hazax.estimators.result import Convergence, CoxResult, Setting
from hazax.estimators.summary import Summary, format_test, heading_of, summary_of
from hazax.inference import ChiSquareTest, chi_square_test


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrailtyResult(CoxResult):
    distribution: str
    frailty_variance: float
    log_frailties: np.ndarray
    clusters: list[Any]
    frailty_test: ChiSquareTest

    @property
    def frailties(self) -> np.ndarray:
        return np.exp(self.log_frailties)

    @property
    def aic(self) -> None:
        """Its number of parameters is a matter of convention."""


def _checked_clusters(cohort: Cohort) -> list[Any]:
    if len(cohort.levels.get("cluster", [])) < 2:
        raise ValueError("A frailty needs two or more clusters. Pass cluster=, or add cluster(id) to the formula.")
    if "strata" in cohort.values:
        strata, clusters = (np.asarray(cohort.values[role]) for role in ("strata", "cluster"))
        if (placed(clusters, strata, strata.max() + 1)[strata] == clusters).all():
            raise ValueError("Each stratum has one cluster, so its baseline absorbs the frailty. Drop the strata.")
    cohort.checker.counts(cohort.values.get("sample_weight"), "A frailty model has no robust errors for others.")
    return cohort.levels["cluster"].tolist()


class CoxFrailty(WithInference, CoxPredictions):
    """The rows of each `cluster` share an unobserved factor of their hazard, as with R's `frailty` term.

    Predictions are for a frailty of 1. For a known cluster, add its entry of `log_frailties_` to the offset.

    Args:
        distribution: "gamma", of mean 1 and variance `frailty_variance_`, by maximum likelihood; or "lognormal", whose
            logarithm has mean 0 and that variance, by REML.
        ties: "breslow" or "efron".
        variance: fixes the variance, in place of estimating it.
        tol, max_iter, device: as for `CoxPH`.
    """

    distribution: str
    ties: str
    variance: float | None
    frailty_variance_ = Fitted()
    """Of the frailty if it is gamma, and of its logarithm if it is log-normal."""
    frailties_ = Fitted()
    """The factor of each of `clusters_`."""
    log_frailties_ = Fitted()
    """Their logarithms."""
    clusters_ = Fitted()
    """The clusters' labels."""
    frailty_test_ = Fitted()
    """The likelihood-ratio test of no frailty."""

    def __init__(
        self,
        distribution: str = "gamma",
        ties: str = "breslow",
        variance: float | None = None,
        tol: float = 1e-9,
        max_iter: int = 100,
        device: str = "auto",
    ):
        self._keep(locals())

    def _plain_options(self) -> Options:
        return Options(self.ties, 0.0, "auto", self.tol, self.max_iter, False, False, WORKSPACE_MIB)

    def _check_options(self) -> None:
        check_choice("distribution", self.distribution, ("gamma", "lognormal"))
        check_choice("ties", self.ties, ("breslow", "efron"))
        self._plain_options().check()
        if self.variance is not None:
            check_number("variance", self.variance)
            if not 0 <= self.variance < math.inf:
                raise ValueError(
                    f"variance must be finite and not negative, not {self.variance}. Use None to estimate it."
                )

    def _convergence(self, variance: float, best: frailty.Profile) -> Convergence:
        if best.kkt <= self.tol and (variance < LARGEST_VARIANCE or self.variance is not None):
            return Convergence(Status.CONVERGED, best.n_iter, None, float(best.kkt), None)
        warning = (
            f"The frailty fit did not converge, at a variance of {variance:.3g}. Raise max_iter, or fix `variance`."
        )
        return Convergence(Status.MAX_ITER, best.n_iter, None, float(best.kkt), warning)

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> CoxResult:
        labels, device, gamma = _checked_clusters(cohort), setting.effective_device, self.distribution == "gamma"
        # The fit without frailties checks the columns, and is the start and the null model.
        ready = prepared(cohort, self._plain_options(), device)
        plain = fit_prepared(ready, cohort, self._plain_options(), init, setting)
        data = frailty.FrailtyProblem(ready.rows, ready.method, units_for("cluster", cohort, device))
        variance, best = best_profile(data, plain.coef, self.variance, self.tol, self.max_iter, gamma)
        coef, logs = map(np.array, np.split(best.x, [len(plain.coef)]))
        by_row = logs[np.asarray(data.clusters.codes)] * (ready.rows.weights > 0)
        value = float(best.log_likelihood) if variance else plain.log_likelihood
        test = chi_square_test(2 * (value - plain.log_likelihood), 1)
        covariance = np.asarray(frailty.covariance(data, best.x, np.float64(variance or NEARLY_ZERO), gamma))
        choice = CovarianceChoice("nonrobust", "and treat the frailty variance as known", "cluster", len(labels))
        changed: dict[str, Any] = {
            "coef": coef,
            "log_likelihood": value,
            "convergence": self._convergence(variance, best) if plain.convergence.converged else plain.convergence,
            "inference": Inference.of(coef, covariance, choice, True),
        }
        return FrailtyResult(
            **vars(plain) | changed | at_estimate(coef, ready.rows, ready.method, cohort, device, by_row)[1],
            distribution=self.distribution,
            frailty_variance=variance,
            log_frailties=logs[: len(labels)],
            clusters=labels,
            # A variance of 0 is on the boundary, where the statistic is 0 half of the time.
            frailty_test=test._replace(pvalue=test.pvalue / 2 if test.statistic else 1.0),
        )

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates and tests, for a terminal or a notebook. Its `table` is a pandas frame."""
        result = self._result
        heading = heading_of(
            f"Cox model with a shared {result.distribution} frailty, {result.ties.capitalize()} ties", result
        )
        summary = summary_of(result, heading, result.coef_names, level)
        variance = f"{'Frailty variance':<21} = {result.frailty_variance:.4g}, over {len(result.clusters)} clusters"
        return dataclasses.replace(
            summary, notes=[variance, format_test("Test of no frailty", result.frailty_test), *summary.notes]
        )
