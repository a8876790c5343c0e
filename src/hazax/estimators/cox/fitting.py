"""The steps of `CoxPH.fit`, from a checked cohort to a result. The other Cox estimators share them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import BaseEstimator

from hazax._core.arrays import namespace, on_host
from hazax._core.checks import Checker, check_choice, check_flag, check_number
from hazax._core.compiling import fused
from hazax._core.roles import AnyArray
from hazax.cox.arguments import checked_coef
from hazax.cox.baseline_hazard import Hazard
from hazax.cox.design import CoxData
from hazax.cox.penalized.wide import narrowed
from hazax.cox.readout import Readout, estimate
from hazax.cox.ties import WORKSPACE_MIB, TieOptions, check_ties
from hazax.data.assembly import assembled, in_index_order, padded_rows
from hazax.data.cohort import Cohort, count_events
from hazax.estimators.convergence import constant_error, verdict
from hazax.estimators.cov_type import COV_TYPES, check_cluster, choose_covariance
from hazax.estimators.cox.covariance import Prepared, infer
from hazax.estimators.extremes import warn_of_extremes
from hazax.estimators.progress import watching_the_solver
from hazax.estimators.result import Convergence, CoxResult, Curves, Setting
from hazax.interop.exchange import take_in
from hazax.optimize.controls import checked_controls
from hazax.optimize.newton import Solution
from hazax.risk.index import RiskSets
from hazax.risk.pairs import concordance

_SEPARATION_REMEDY = "or use CoxPH(firth=True) or a small penalty, which keep it finite."


class Options(NamedTuple):
    """Those of `CoxPH` that a fit reads."""

    ties: str
    tol: float
    max_iter: int
    penalty: float = 0.0
    cov_type: str = "auto"
    compute_inference: bool = True
    compute_cindex: bool = True
    workspace_mib: float = WORKSPACE_MIB
    firth: bool = False

    @classmethod
    def of(cls, estimator: BaseEstimator) -> "Options":
        return cls(**{name: value for name, value in vars(estimator).items() if name in cls._fields})

    def check(self) -> None:
        check_ties(self.ties)
        check_choice("cov_type", self.cov_type, COV_TYPES)
        for name in ("compute_inference", "compute_cindex", "firth"):
            check_flag(name, getattr(self, name))
        for name in ("penalty", "tol", "max_iter", "workspace_mib"):
            check_number(name, getattr(self, name))
        Checker().penalty(np.asarray(self.penalty))


@fused
def _checksum(weights: AnyArray, risk: RiskSets) -> AnyArray:
    """Of the outcomes, risk sets and weights. It ignores row order, and no row can be read from it."""
    xp = namespace(risk)
    times = xp.asarray(risk.slot_time, np.float64).view(np.uint64)[xp.maximum(risk.end - 1, 0)] * risk.event
    mixed = (2 * (risk.end - risk.first) + risk.event).astype(np.uint64) + weights.view(np.uint64) + (times >> 7)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> 29)).sum() >> 32


@fused
def _extent(risk: RiskSets) -> tuple[AnyArray, AnyArray]:
    """The numbers of events, and of the slots in use."""
    return risk.event.sum(), risk.end.max()


def _kept_curves(hazard: Hazard, risk: RiskSets, n_steps: int) -> Curves:
    """On the host, without the padding, and with each stratum's code once."""
    by_step = (hazard.baseline(risk)._replace(strata=None), hazard.uncertainty)
    baseline, uncertainty = jax.tree.map(lambda values: np.asarray(take_in(values))[..., :n_steps], by_step)
    strata = None if risk.labels is None else np.arange(np.asarray(risk.labels)[-1] + 1, dtype=np.int32)
    return Curves(baseline._replace(strata=strata), uncertainty)


class Found(NamedTuple):
    """Where a solver ended."""

    coef: np.ndarray
    log_likelihood: float
    convergence: Convergence
    estimate: Readout


def cox_result(found: Found, data: CoxData, cohort: Cohort, options: Options, setting: Setting) -> CoxResult:
    """All that is kept of a fit, but its inference."""
    (centre, eta, hazard), risk, index = found.estimate, data.risk, None
    n_events, n_steps = map(int, _extent(risk))
    if options.compute_cindex and eta is not None:
        subjects = padded_rows(cohort, cohort.values.subject_id, setting.effective_device)
        index = float(concordance(in_index_order(eta, risk), data.weights, risk, subjects))
    return CoxResult(
        setting=setting,
        ties=options.ties,
        penalty=float(options.penalty),
        workspace_mib=options.workspace_mib,
        n_events=n_events,
        fingerprint=(cohort.n_rows, int(_checksum(data.weights, risk))),
        coef=np.array(found.coef),
        centre=np.array(centre),
        log_likelihood=float(found.log_likelihood),
        convergence=found.convergence,
        curves=None if hazard is None else _kept_curves(hazard, risk, n_steps),
        concordance_index=index,
    )


def prepared(cohort: Cohort, options: Options, device: str, may_narrow: bool = True) -> Prepared:
    check_cluster(options.cov_type, cohort)
    rows = assembled(cohort, device)
    count_events(np.asarray(_extent(rows.risk)[0]))
    data = rows.cox_data(TieOptions(options.ties, workspace_mib=options.workspace_mib), cohort.checker)
    choice = choose_covariance(options.cov_type, cohort, len(data.columns)) if options.compute_inference else None
    data, basis = narrowed(data, cohort.n_rows) if options.penalty and may_narrow else (data, None)
    return Prepared(data, on_host(basis), choice)


def solved(data: CoxData, start: np.ndarray, options: Options) -> tuple[Solution, Readout]:
    controls = checked_controls(start, options.tol, options.max_iter)
    with watching_the_solver():
        solution, at = estimate(data, np.float64(options.penalty), controls, with_hazard=options.compute_inference)
    return on_host(solution), at


def check_terms_vary(cohort: Cohort, options: Options) -> None:
    if not options.penalty and (empty := [repr(term) for term, at in cohort.recipe.coding.terms.items() if not at]):
        raise constant_error(", ".join(empty), stratified=False)


def convergence_of(solution: Solution, data: CoxData, cohort: Cohort) -> Convergence:
    extreme, is_stratified = warn_of_extremes(cohort, data.reach), cohort.recipe.strata is not None
    remedy = None if cohort.recipe.coding.splines or cohort.recipe.coding.varies_with_time else _SEPARATION_REMEDY
    return verdict(solution, cohort.names, is_stratified, extreme=extreme, separation_remedy=remedy)


def fit_prepared(ready: Prepared, cohort: Cohort, options: Options, init: Any, setting: Setting) -> CoxResult:
    data, basis, choice, _ = ready
    check_terms_vary(cohort, options)
    start = checked_coef("init_coef", init, data.columns if basis is None else basis, Checker())
    start = start if basis is None else start @ basis
    solution, at = solved(data, start, options)
    final, convergence = solution.final, convergence_of(solution, data, cohort)
    at = at._replace(centre=ready.expanded(at.centre))
    result = cox_result(
        Found(ready.expanded(final.x), -final.unpenalised.value, convergence, at), data, cohort, options, setting
    )
    if choice is None:
        return result
    if start.any():  # the tests compare with zero coefficients
        solution = solved(data, np.zeros_like(start), options._replace(max_iter=0))[0]
    return dataclasses.replace(result, inference=infer(final, solution.initial, result, ready, cohort))
