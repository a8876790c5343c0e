"""Cox regression with a frailty that the rows of a cluster share."""

import dataclasses
import math
from typing import Any

import numpy as np

from hazax._core.arrays import on_host, scatter
from hazax._core.checks import check_choice, check_number
from hazax._core.numerics.significance import ChiSquareTest, chi_square_test
from hazax.cox.extensions import frailty
from hazax.cox.extensions.frailty_variance import LARGEST_VARIANCE, NEARLY_ZERO, best_profile
from hazax.cox.readout import estimate_at
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.estimators import curve_functions
from hazax.estimators.base import Fitted, not_yet_fitted
from hazax.estimators.cov_type import CovarianceChoice, units_for
from hazax.estimators.cox import predictions
from hazax.estimators.cox.fitting import Found, Options, cox_result, fit_prepared, prepared
from hazax.estimators.inference import Inference
from hazax.estimators.regression import WithInference
from hazax.estimators.result import Convergence, CoxResult, Setting
from hazax.estimators.summary import Summary, format_test, heading_of, summary_of


class BoundaryTest(ChiSquareTest):
    """A test that a variance is 0."""

    def sentence(self, name: str) -> str:
        return super().sentence(name) + " (halved, as a variance cannot be negative)" * bool(self.statistic)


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
    if cohort.levels.cluster is None or len(cohort.levels.cluster) < 2:
        raise ValueError("A frailty needs two or more clusters. Pass cluster=, or add cluster(id) to the formula.")
    if cohort.values.strata is not None:
        strata, clusters = on_host((cohort.values.strata, cohort.values.cluster))
        if (scatter(clusters, strata, strata.max() + 1)[strata] == clusters).all():
            raise ValueError("Each stratum has one cluster, so its baseline absorbs the frailty. Drop the strata.")
    cohort.checker.counts(cohort.values.sample_weight, "A frailty model has no robust errors for others.")
    return cohort.levels.cluster.tolist()


@dataclasses.dataclass(eq=False, repr=False)
class CoxFrailty(WithInference):
    """The rows of each `cluster` share an unobserved factor of their hazard, as with R's `frailty` term.

    Predictions are for a frailty of 1. For a known cluster, add its entry of `log_frailties_` to the offset.

    Args:
        distribution: "gamma", of mean 1 and variance `frailty_variance_`, by maximum likelihood; or "lognormal", whose
            logarithm has mean 0 and that variance, by REML.
        ties: "breslow" or "efron".
        variance: fixes the variance, in place of estimating it.
        tol, max_iter, device: as for `CoxPH`.

    Example:
        >>> import hazax
        >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
        >>> model = hazax.CoxFrailty(variance=0.5).fit(X, time, event, cluster=list("aabbcc"))
        >>> print(model.frailties_.round(3))
        [1.653 0.729 0.618]

    References:
        Therneau, Grambsch and Pankratz (2003), Journal of Computational and Graphical Statistics 12, 156–175.
    """

    distribution: str = "gamma"
    ties: str = "breslow"
    variance: float | None = None
    tol: float = 1e-09
    max_iter: int = 100
    device: str = "auto"

    _result = not_yet_fitted(FrailtyResult)

    frailty_variance_ = Fitted[FrailtyResult](lambda fit: fit.frailty_variance)
    """Of the frailty if it is gamma, and of its logarithm if it is log-normal."""
    frailties_ = Fitted[FrailtyResult](lambda fit: fit.frailties)
    """The factor of each of `clusters_`."""
    log_frailties_ = Fitted[FrailtyResult](lambda fit: fit.log_frailties)
    """Their logarithms."""
    clusters_ = Fitted[FrailtyResult](lambda fit: fit.clusters)
    """The clusters' labels."""
    frailty_test_ = Fitted[FrailtyResult](lambda fit: BoundaryTest(*fit.frailty_test))
    """The likelihood-ratio test of no frailty. Its p-value is half of the χ² tail, as 0 is on the boundary."""

    hazard_ratios_ = Fitted[CoxResult](lambda fit: fit.hazard_ratios)
    """exp(`coef_`). Reading it raises if one is outside float64."""
    concordance_index_ = Fitted[CoxResult](lambda fit: fit.concordance_index)
    """Harrell's C on the rows of the fit."""

    predict = predict_hazard_ratio = predictions.predict_hazard_ratio
    predict_risk_score = predictions.predict_risk_score
    predict_survival = predictions.predict_survival
    predict_cumulative_hazard = predictions.predict_cumulative_hazard
    predict_survival_function = curve_functions.predict_survival_function
    predict_cumulative_hazard_function = curve_functions.predict_cumulative_hazard_function
    unique_times_ = Fitted[CoxResult](lambda fit: fit.curves and fit.curves.event_times)
    """The times of a curve for which none are given."""
    predict_quantile = predictions.predict_quantile
    predict_restricted_mean = predictions.predict_restricted_mean
    predict_survival_history = predictions.predict_survival_history
    _score = predictions.concordance_on

    def _check_options(self) -> None:
        check_choice("distribution", self.distribution, ("gamma", "lognormal"))
        check_choice("ties", self.ties, ("breslow", "efron"))
        Options.of(self).check()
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

    def _fit(self, cohort: Cohort, setting: Setting, init: np.ndarray | None) -> FrailtyResult:
        labels, device, gamma = _checked_clusters(cohort), setting.effective_device, self.distribution == "gamma"
        # The fit without frailties checks the columns, and is the start and the null model.
        bare = Options.of(self)._replace(compute_inference=False, compute_cindex=False)
        ready = prepared(cohort, bare, device)
        plain = fit_prepared(ready, cohort, bare, init, setting)

        problem = frailty.FrailtyProblem(ready.data, units_for("cluster", cohort, device))
        variance, best = best_profile(problem, plain.coef, self.variance, self.tol, self.max_iter, gamma)
        coef, logs = map(np.array, np.split(best.x, [len(plain.coef)]))
        at = estimate_at(coef, ready.data, logs[np.asarray(problem.clusters.codes)] * (ready.data.weights > 0))[1]
        value = float(best.log_likelihood) if variance else plain.log_likelihood
        convergence = self._convergence(variance, best) if plain.convergence.converged else plain.convergence
        result = cox_result(Found(coef, value, convergence, at), ready.data, cohort, Options.of(self), setting)

        test = chi_square_test(2 * (value - plain.log_likelihood), 1)
        covariance = np.asarray(frailty.covariance(problem, best.x, np.float64(variance or NEARLY_ZERO), gamma))
        choice = CovarianceChoice("nonrobust", "and treat the frailty variance as known", "cluster", len(labels))
        return FrailtyResult(
            **vars(dataclasses.replace(result, inference=Inference.of(coef, covariance, choice, has_rank=True))),
            distribution=self.distribution,
            frailty_variance=variance,
            log_frailties=logs[: len(labels)],
            clusters=labels,
            # A variance of 0 is on the boundary, where the statistic is 0 half of the time.
            frailty_test=test._replace(pvalue=test.pvalue / 2 if test.statistic else 1.0),
        )

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise the estimates, the tests and the fit, for a terminal or a notebook.

        Args:
            level: the coverage of the limits.

        Returns:
            A `Summary`, whose `table` is a pandas frame.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> model = hazax.CoxFrailty(variance=0.5).fit(X, time, event, cluster=list("aabbcc"))
            >>> print(model.summary().notes[0])
            Frailty variance      = 0.5, over 3 clusters
        """
        result = self._result
        title = f"Cox model with a shared {result.distribution} frailty, {result.ties.capitalize()} ties"
        summary = summary_of(result, heading_of(title, result), result.coef_names, level)
        variance = f"{'Frailty variance':<21} = {result.frailty_variance:.4g}, over {len(result.clusters)} clusters"
        test = format_test("Test of no frailty", self.frailty_test_)
        return dataclasses.replace(summary, notes=[variance, test, *summary.notes])
