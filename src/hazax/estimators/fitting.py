"""The steps of `CoxPH.fit`, from a checked cohort to a result."""

from typing import Any, NamedTuple

import numpy as np

from hazax.arrays import AnyArray, namespace, on_host
from hazax.checks import Checker, check_choice, check_flag, check_number
from hazax.compiling import fused
from hazax.cox.design import Rows, scores_about_mean
from hazax.cox.estimates import estimate, likelihood_and_hazard
from hazax.cox.hazard import Baseline, Uncertainty
from hazax.cox.inputs import checked_coef
from hazax.cox.ties import TieMethod, check_ties, tie_method
from hazax.cox.wide import narrowed
from hazax.data.cohort import Cohort, in_index_order
from hazax.estimators.convergence import constant_error, verdict
from hazax.estimators.cov_type import COV_TYPES, check_cluster, choose_covariance
from hazax.estimators.covariance import Prepared, infer
from hazax.estimators.extremes import warn_of_extremes
from hazax.estimators.progress import watching_the_solver
from hazax.estimators.result import CoxResult, Curves, Setting
from hazax.interop.exchange import take_in
from hazax.optimize.controls import checked_controls
from hazax.risk.index import RiskSets
from hazax.risk.pairs import concordance


class Options(NamedTuple):
    ties: str
    penalty: float
    cov_type: str
    tol: float
    max_iter: int
    compute_inference: bool
    compute_cindex: bool
    workspace_mib: float

    def check(self) -> None:
        check_ties(self.ties)
        check_choice("cov_type", self.cov_type, COV_TYPES)
        for name in ("compute_inference", "compute_cindex"):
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


def kept_curves(hazard: tuple[AnyArray, ...], risk: RiskSets) -> Curves:
    """Without the padding, and with each stratum's code once."""
    used = int(_extent(risk)[1])
    time, stratum, total, jump, *rest = (
        np.asarray(take_in(x))[..., :used] for x in (risk.slot_time, risk.slot_label, *hazard)
    )
    strata = None if risk.labels is None else np.arange(np.asarray(risk.labels)[-1] + 1, dtype=np.int32)
    return Curves(Baseline(time, stratum, total, jump, strata), Uncertainty(*rest) if rest else None)


def count_events(event: AnyArray) -> int:
    return _some_events(int(event.sum()))


def _some_events(n_events: int) -> int:
    if not n_events:
        raise ValueError("There are no events: every row is censored or has weight 0. Check how the event is coded.")
    return n_events


def prepared(cohort: Cohort, options: Options, device: str) -> Prepared:
    check_cluster(options.cov_type, cohort)
    rows = cohort.indexed(device)
    _some_events(int(_extent(rows.risk)[0]))
    method = tie_method(options.ties, rows.risk, rows.weights, cohort.checker, None, options.workspace_mib)
    choice = choose_covariance(options.cov_type, cohort, len(rows.columns)) if options.compute_inference else None
    rows, basis = narrowed(rows, cohort.n_rows) if options.penalty else (rows, None)
    return Prepared(rows, on_host(basis), method, choice)


def fit_prepared(data: Prepared, cohort: Cohort, options: Options, init: Any, setting: Setting) -> CoxResult:
    (rows, basis, method, choice), coding, device = data, cohort.recipe.coding, setting.effective_device
    if not options.penalty and (empty := [repr(term) for term, where in coding.terms.items() if not where]):
        raise constant_error(", ".join(empty), stratified=False)
    start = checked_coef("init_coef", init, rows.columns if basis is None else basis, Checker())
    start = start if basis is None else start @ basis
    controls = checked_controls(start, options.tol, options.max_iter)
    penalty = np.float64(options.penalty)
    with watching_the_solver():
        solution, centre, eta, hazard = estimate(rows, penalty, controls, method)
    solution, centre = on_host((solution, centre))
    extreme = warn_of_extremes(cohort, rows.reach)
    convergence = verdict(solution, coding.names, cohort.recipe.strata is not None, extreme=extreme)
    inference = index = None
    if options.compute_cindex:
        index = concordance(
            in_index_order(eta, rows.risk), rows.weights, rows.risk, cohort.padded("subject_id", device)
        )
    if choice is not None:
        null = solution.initial
        if start.any():
            at_zero = controls._replace(init=np.zeros_like(start), max_iter=np.int32(0))
            null = on_host(estimate(rows, penalty, at_zero, method)[0]).initial
        inference = infer(solution.final, null, float(penalty), convergence.converged, data, cohort, device)
    return CoxResult(
        setting=setting,
        ties=options.ties,
        penalty=float(penalty),
        workspace_mib=options.workspace_mib,
        n_events=int(_extent(rows.risk)[0]),
        fingerprint=(cohort.n_rows, int(_checksum(rows.weights, rows.risk))),
        coef=data.expanded(solution.final.x),
        centre=data.expanded(centre),
        log_likelihood=-float(solution.final.unpenalised.value),
        convergence=convergence,
        inference=inference,
        curves=None if choice is None else kept_curves(hazard, rows.risk),
        concordance_index=None if index is None else float(index),
    )


def at_estimate(
    coef: np.ndarray, rows: Rows, method: TieMethod, cohort: Cohort, device: str, log_frailties: AnyArray = 0
) -> tuple[float, dict[str, Any]]:
    """The log likelihood at coefficients from another solver, and the fields of a result that follow from them."""
    centre, eta = scores_about_mean(rows, coef)
    value, hazard = likelihood_and_hazard(eta + log_frailties, rows.weights, rows.risk, method)
    index = concordance(take_in(eta), rows.weights, rows.risk, cohort.padded("subject_id", device))
    curves = kept_curves(hazard, rows.risk)
    return float(value), {"centre": np.asarray(centre), "curves": curves, "concordance_index": float(index)}
