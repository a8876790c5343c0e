"""Cox regression with a frailty that the rows of a cluster share."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from hazax.arrays import on_host, padded, placed
from hazax.checks import check_choice, check_number
from hazax.cox import frailty
from hazax.cox.design import scores_about_mean
from hazax.cox.estimates import likelihood_and_hazard
from hazax.cox.frailty_variance import LARGEST_VARIANCE, NEARLY_ZERO, solve_variance
from hazax.cox.ties import WORKSPACE_MIB
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.estimators.base import Fitted
from hazax.estimators.cov_type import CovarianceChoice, units_for
from hazax.estimators.fitting import Options, fit_prepared, kept_curves, prepared
from hazax.estimators.inference import Inference
from hazax.estimators.predictions import CoxPredictions
from hazax.estimators.regression import WithInference
from hazax.estimators.result import Convergence, CoxResult, Setting
from hazax.estimators.summary import Summary, format_test, heading_of, summary_of
from hazax.inference import ChiSquareTest, chi_square_test
from hazax.interop.exchange import take_in
from hazax.risk.pairs import concordance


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
    tol: float
    max_iter: int
    frailty_variance_ = Fitted()
    frailties_ = Fitted()
    log_frailties_ = Fitted()
    clusters_ = Fitted()
    frailty_test_ = Fitted()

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

    def _fit(self, cohort: Cohort, setting: Setting, init: Any) -> CoxResult:
        labels, device, gamma = cohort.levels.get("cluster", []), setting.effective_device, self.distribution == "gamma"
        if len(labels) < 2:
            raise ValueError("A frailty needs two or more clusters. Pass cluster=, or add cluster(id) to the formula.")
        if "strata" in cohort.values:
            strata, clusters = (np.asarray(cohort.values[role]) for role in ("strata", "cluster"))
            if (placed(clusters, strata, strata.max() + 1)[strata] == clusters).all():
                raise ValueError("Each stratum has one cluster, so its baseline absorbs the frailty. Drop the strata.")
        cohort.checker.counts(cohort.values.get("sample_weight"), "A frailty model has no robust errors for others.")
        # The fit without frailties checks the columns, and is the start and the null model.
        ready = prepared(cohort, self._plain_options(), device)
        plain, rows = fit_prepared(ready, cohort, self._plain_options(), init, setting), ready.rows
        data, p = frailty.FrailtyProblem(rows, ready.method, units_for("cluster", cohort, device)), len(plain.coef)
        fits = [frailty.Profile(padded(plain.coef, p + len(data.clusters.room)), 0, 0, 0, 0)]

        @functools.cache
        def at(log_variance: float) -> frailty.Profile:
            controls = (np.exp(log_variance), np.float64(self.tol), np.int32(self.max_iter + 1))
            fits.append(on_host(frailty.profile(data, fits[-1].x, *controls, gamma)))
            return fits[-1]

        variance = (
            solve_variance(lambda log: float(at(log).imbalance)) if self.variance is None else float(self.variance)
        )
        best = at(math.log(variance or NEARLY_ZERO))
        convergence = plain.convergence
        if convergence.converged:
            converged = best.kkt <= self.tol and (variance < LARGEST_VARIANCE or self.variance is not None)
            warning = (
                f"The frailty fit did not converge, at a variance of {variance:.3g}. Raise max_iter, or fix `variance`."
            )
            n_iter, status = sum(int(fit.n_iter) for fit in fits), Status.CONVERGED if converged else Status.MAX_ITER
            convergence = Convergence(status, n_iter, None, float(best.kkt), None if converged else warning)

        coef, logs = best.x[:p].copy(), best.x[p:]
        centre, eta = scores_about_mean(rows, coef)
        with_frailty = eta + logs[np.asarray(data.clusters.codes)] * (rows.weights > 0)
        value = float(best.log_likelihood) if variance else plain.log_likelihood
        test = chi_square_test(2 * (value - plain.log_likelihood), 1)
        covariance = np.asarray(frailty.covariance(data, best.x, np.float64(variance or NEARLY_ZERO), gamma))
        choice = CovarianceChoice("nonrobust", "and treat the frailty variance as known", "cluster", len(labels))
        return dataclasses.replace(
            FrailtyResult(
                **vars(plain),
                distribution=self.distribution,
                frailty_variance=variance,
                log_frailties=logs[: len(labels)].copy(),
                clusters=labels.tolist(),
                # A variance of 0 is on the boundary, where the statistic is 0 half of the time.
                frailty_test=test._replace(pvalue=test.pvalue / 2 if test.statistic else 1.0),
            ),
            coef=coef,
            centre=np.asarray(centre),
            log_likelihood=value,
            convergence=convergence,
            inference=Inference.of(coef, covariance, choice, True),
            curves=kept_curves(
                likelihood_and_hazard(with_frailty, rows.weights, rows.risk, ready.method)[1], rows.risk
            ),
            concordance_index=float(
                concordance(take_in(eta), rows.weights, rows.risk, cohort.padded("subject_id", device))
            ),
        )

    def summary(self, level: float = 0.95) -> Summary:
        result = self._result
        heading = heading_of(
            f"Cox model with a shared {result.distribution} frailty, {result.ties.capitalize()} ties", result
        )
        summary = summary_of(result, heading, result.coef_names, level)
        variance = f"{'Frailty variance':<21} = {result.frailty_variance:.4g}, over {len(result.clusters)} clusters"
        return dataclasses.replace(
            summary, notes=[variance, format_test("Test of no frailty", result.frailty_test), *summary.notes]
        )
