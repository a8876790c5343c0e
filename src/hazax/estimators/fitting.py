"""The steps of `CoxPH.fit`, from a checked cohort to a result."""

import numbers
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from hazax.risk.sums import add_up
from hazax.risk.index import RiskSets
from hazax.arrays import on_host
from hazax.checks import Checker, check_choice
from hazax.cox.api import checked_controls
from hazax.cox.fitting import model_covariance, solve
from hazax.cox.hazard import Baseline, baseline_hazard
from hazax.cox.design import Rows, scores_about_mean
from hazax.cox.rows import checked_coef
from hazax.cox.ties import check_ties
from hazax.data.cohort import Cohort
from hazax.estimators.convergence import constant_error, verdict
from hazax.estimators.result import CoxResult, Inference
from hazax.inference import chi_square_test, quadratic_test
from hazax.interop.exchange import Home, take_in
from hazax.optimize.newton import Point
from hazax.risk.pairs import concordance


class Options(NamedTuple):
    ties: str
    penalty: float
    cov_type: str
    tol: float
    max_iter: int
    compute_inference: bool
    compute_cindex: bool

    def check(self) -> None:
        check_ties(self.ties)
        check_choice("cov_type", self.cov_type, ("auto", "nonrobust"))
        for name, value in self._asdict().items():
            is_flag = isinstance(value, bool | np.bool_)
            if name.startswith("compute_") and not is_flag:
                raise TypeError(f"{name} must be True or False, not {value!r}.")
            if name in ("penalty", "tol", "max_iter") and (is_flag or not isinstance(value, numbers.Real)):
                raise TypeError(f"{name} must be a number, not {value!r}.")
        Checker().penalty(np.asarray(self.penalty))


@partial(jax.jit, static_argnames="efron")
def _log_hazard(eta: Array, weights: Array, risk: RiskSets, efron: bool) -> tuple[Array, Array]:
    has_events = add_up(risk.event.astype(np.int32), risk.event_slot, risk.n_slots) > 0
    return baseline_hazard(eta, weights, risk, efron).log_cumulative_hazard, has_events


def _inference(final: Point, null: Point, options: Options) -> Inference:
    coef, information = final.x, final.unpenalised.hessian
    covariance = model_covariance(final.inverse, information, options.penalty)
    wald = quadratic_test(final.at.hessian @ coef, information)
    failure = None if wald else "the covariance is rank-deficient"
    likelihood_ratio = score = None
    if not options.penalty:
        likelihood_ratio = chi_square_test(2 * (null.at.value - final.at.value), len(coef))
        score = chi_square_test(null.at.gradient @ null.inverse @ null.at.gradient, len(coef))
    reason = "Standard errors are model-based."
    return Inference(
        coef,
        options.penalty > 0,
        covariance,
        final.inverse,
        "nonrobust",
        reason,
        wald,
        failure,
        likelihood_ratio,
        score,
    )


def fit_cohort(cohort: Cohort, options: Options, init: Any, home: Home, device: str) -> CoxResult:
    rows, coding, stratified = cohort.indexed(device), cohort.recipe.coding, cohort.recipe.strata is not None
    n_events = int(rows.risk.event.sum())
    if not n_events:
        raise ValueError("There are no events: every row is censored or has weight 0. Check how the event is coded.")
    if not options.penalty and (empty := [repr(term) for term, where in coding.terms.items() if not where]):
        raise constant_error(", ".join(empty), stratified=False)

    start = checked_coef("init_coef", None if init is None else take_in(init), rows.columns, Checker())
    controls = checked_controls(start, np.asarray(options.tol), np.asarray(options.max_iter))
    penalty = np.float64(options.penalty)
    solution = on_host(solve(rows, penalty, controls, options.ties))
    convergence, coef = verdict(solution, coding.names, stratified), np.array(solution.final.x)
    centre, eta = scores_about_mean(rows, coef)
    # Started here, so that it runs while the host sorts the scores.
    hazard = _log_hazard(eta, rows.weights, rows.risk, options.ties == "efron") if options.compute_inference else None

    inference = baseline = index = None
    if options.compute_cindex:
        index = concordance(eta, rows.weights, rows.risk, cohort.padded("subject_id", device))
    if options.compute_inference:
        null = solution.initial
        if start.any():
            at_zero = controls._replace(init=np.zeros_like(coef), max_iter=np.int32(0))
            null = on_host(solve(rows, penalty, at_zero, options.ties)).initial
        inference = _inference(solution.final, null, options)
        baseline = _event_steps(rows.risk, *on_host(hazard))
    return CoxResult(
        recipe=cohort.recipe,
        home=home,
        effective_device=device,
        full_host_transfer_performed=False,
        ties=options.ties,
        penalty=float(options.penalty),
        n_samples=cohort.n_rows,
        n_events=n_events,
        n_dropped=len(cohort.dropped),
        coef=coef,
        centre=np.array(centre),
        log_likelihood=-float(solution.final.unpenalised.value),
        concordance_index=None if index is None else float(index),
        convergence=convergence,
        inference=inference,
        baseline=baseline,
    )


def _event_steps(risk: RiskSets, log_hazard: np.ndarray, has_events: np.ndarray) -> Baseline:
    """Only the steps at event times, and each stratum's code once."""
    steps = np.flatnonzero(has_events)
    strata = None if risk.labels is None else np.arange(int(risk.labels[-1]) + 1, dtype=np.int32)
    return Baseline(*(np.asarray(values)[steps] for values in (risk.slot_time, risk.slot_label, log_hazard)), strata)
