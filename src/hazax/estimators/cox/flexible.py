"""The steps of `CoxPH.fit` with `tt`, `pspline` or Firth's penalty. They run on the host."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from hazax._core.arrays import THIN, padded
from hazax._core.checks import Checker
from hazax._core.numerics.linalg import scaled_inverse
from hazax._core.numerics.significance import ChiSquareTest, chi_square_test, normal_quantile, shrunken_wald_test
from hazax._core.threads import borrowing_threads
from hazax.cox.arguments import checked_coef
from hazax.cox.design import CoxData
from hazax.cox.flexible.firth import with_firths_penalty
from hazax.cox.flexible.log_determinant import log_determinant_slope
from hazax.cox.flexible.smoothing import Smooth, effective_df, fit_smooths, penalty_for_tests, penalty_vector
from hazax.cox.flexible.time_factors import TimeFactors
from hazax.cox.flexible.time_varying import TimeVarying
from hazax.cox.maximum import problem_for
from hazax.cox.readout import read_out
from hazax.data.coding import Coding
from hazax.data.cohort import Cohort
from hazax.errors import Status
from hazax.estimators.cov_type import choose_covariance, units_for
from hazax.estimators.cox.covariance import Prepared, infer
from hazax.estimators.cox.fitting import Found, Options, check_terms_vary, convergence_of, cox_result, prepared
from hazax.estimators.inference import Inference, Profile
from hazax.estimators.progress import watching_the_solver
from hazax.estimators.result import CoxResult, Setting, Spline
from hazax.optimize import profile
from hazax.optimize.controls import checked_controls
from hazax.optimize.newton import Point, Problem, minimize
from hazax.optimize.quadratic import with_ridge
from hazax.optimize.remembering import with_memory


def is_flexible(coding: Coding, firth: bool) -> bool:
    return firth or coding.varies_with_time or bool(coding.splines)


def slot_factors(coding: Coding, data: CoxData) -> TimeFactors:
    factors = coding.time_factors(data.risk.slot_time[: data.risk.end.max()])
    return factors._replace(values=padded(factors.values, data.risk.n_slots))


def _check_combination(cohort: Cohort, options: Options, setting: Setting) -> None:
    coding = cohort.recipe.coding
    if setting.effective_device != "cpu" or cohort.shards:
        raise ValueError("tt(), pspline() and firth=True are fitted on the host. Pass device='cpu'.")
    if options.firth and (options.penalty or coding.splines or coding.varies_with_time):
        raise ValueError("firth=True takes no penalty, pspline() or tt(). Use ns(), or hazax.split_episodes.")
    if coding.varies_with_time and options.ties == "exact":
        raise ValueError("tt() takes Breslow's or Efron's ties. Use ties='efron', or hazax.split_episodes.")
    if coding.varies_with_time and None in coding.splines.values():
        raise ValueError("Beside tt(), a spline needs its degrees of freedom, as in pspline(x, df=4).")


def _with_profile(inference: Inference, problem: Problem, best: Point, terms: dict[str, list[int]]) -> Inference:
    def test(columns: list[int]) -> ChiSquareTest:
        return chi_square_test(profile.deviance_at_zero(problem, best, columns), len(columns))

    columns, z = range(len(best.x)), normal_quantile(0.95)
    limits = np.array([[profile.limit(problem, best, j, side) for side in (-z, z)] for j in columns]).reshape(-1, 2)
    tests = [test([j]) for j in columns]
    return dataclasses.replace(
        inference,
        profile=Profile(limits, np.array([one.pvalue for one in tests])),
        own_term_tests={name: tests[at[0]] if len(at) == 1 else test(at) for name, at in terms.items()},
        likelihood_ratio_test=test(list(columns)),
    )


def _dispersion(null: Point, ready: Prepared, cohort: Cohort, options: Options, smooths: list[Smooth]) -> float:
    """The variance of the splines' scores over their information, which sampling weights and clusters move from 1."""
    choice = ready.choice or choose_covariance(options.cov_type, cohort, len(null.x))
    if choice.cov_type == "nonrobust":
        return 1.0
    scores = ready.sandwich(null._replace(inverse=np.eye(len(null.x))), units_for(choice.role, cohort, "cpu"))
    bent = [j for one in smooths for j in one.columns[1:]]
    return float(scores.diagonal()[bent].sum() / null.unpenalised.hessian.diagonal()[bent].sum())


def _with_spline_inference(result: CoxResult, final: Point, tested_penalty: np.ndarray, dispersion: float) -> CoxResult:
    """A spline's penalty is a prior, so it adds to the covariance. That allows for the bias of smoothing.

    The tests are of the fit with `tested_penalty`, which is one Newton step away.
    """
    inference, terms = result.needed_inference, result.recipe.coding.terms
    bent = [j for name in result.splines for j in terms[name][1:]]

    def prior_part(inverse: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        return 2 * dispersion * (inverse * penalty)[:, bent] @ inverse[bent]

    covariance = inference.kept_covariance + prior_part(final.inverse, result.quadratic_penalty)
    inverse = scaled_inverse(with_ridge(final.unpenalised.hessian, tested_penalty))
    transfer = np.eye(len(inverse)) + 2 * inverse * (result.quadratic_penalty - tested_penalty)
    coef, sampling = transfer @ result.coef, transfer @ inference.kept_covariance @ transfer.T
    bayesian = sampling + prior_part(inverse, tested_penalty)

    def test(columns: Any) -> Any:
        block = np.ix_(columns, columns)
        return shrunken_wald_test(coef[columns], bayesian[block], sampling[block])

    splines = {name: spline._replace(nonlinearity=test(terms[name][1:])) for name, spline in result.splines.items()}
    overall = test(np.arange(len(result.coef)))
    inference = dataclasses.replace(
        inference,
        basis_covariance=covariance,
        own_term_tests={name: test(terms[name]) for name in splines},
        wald_test=None if np.isnan(overall.statistic) else overall,
        wald_test_failure_reason=inference.wald_test_failure_reason if np.isnan(overall.statistic) else None,
    )
    return dataclasses.replace(result, splines=splines, inference=inference)


def _prepared(cohort: Cohort, options: Options, setting: Setting) -> Prepared:
    _check_combination(cohort, options, setting)
    check_terms_vary(cohort, options)
    ready, coding = prepared(cohort, options, "cpu", may_narrow=False), cohort.recipe.coding
    if options.firth and ready.choice is not None and ready.choice.cov_type != "nonrobust":
        raise ValueError(
            f"Firth's limits come from the likelihood, but robust errors are called for, {ready.choice.why}. Use a "
            "small penalty in its place, or cov_type='nonrobust' if the rows are independent."
        )
    return (
        ready._replace(varying=TimeVarying(ready.data, slot_factors(coding, ready.data)))
        if coding.varies_with_time
        else ready
    )


def fit_flexible(cohort: Cohort, options: Options, init: Any, setting: Setting) -> CoxResult:
    with np.errstate(all="ignore"), borrowing_threads(len(cohort.names) <= THIN):
        ready = _prepared(cohort, options, setting)
        return _fit(ready, cohort, options, checked_coef("init_coef", init, ready.data.columns, Checker()), setting)


def _splines_found(smooths: list[Smooth], strengths: np.ndarray, final: Point, ridge: float) -> dict[str, Spline]:
    penalty = penalty_vector(ridge, [one.columns for one in smooths], strengths, len(final.x))
    return {
        one.name: Spline(effective_df(final.inverse, penalty, one.columns), float(strength), None)
        for one, strength in zip(smooths, strengths, strict=True)
    }


def _fit(ready: Prepared, cohort: Cohort, options: Options, start: np.ndarray, setting: Setting) -> CoxResult:
    data, varying, coding = ready.data, ready.varying, cohort.recipe.coding
    model, controls = data.likelihood(), checked_controls(start, options.tol, options.max_iter)
    unpenalised = with_memory(problem_for(data, model, np.float64(0)) if varying is None else varying.problem())
    problem = unpenalised._replace(penalty=np.float64(options.penalty))
    null = minimize(problem, 0 * start, controls.tol, np.int32(0), None)[0]
    if options.firth and null.status not in (Status.SINGULAR, Status.NOT_FINITE):  # the plain fit names those faults
        problem = with_firths_penalty(problem, data, model)

    smooths = [Smooth(name, coding.terms[name], df) for name, df in coding.splines.items()]
    with watching_the_solver():
        if smooths:
            dispersion = _dispersion(null.initial, ready, cohort, options, smooths)
            tilt = partial(log_determinant_slope, data, model)
            solution, means, strengths = fit_smooths(problem, smooths, controls, tilt, dispersion)
        else:
            solution, means = minimize(problem, *controls, None)
    final, convergence = solution.final, convergence_of(solution, data, cohort)
    splines = _splines_found(smooths, strengths, final, options.penalty) if smooths else {}

    if varying is None:
        at = read_out(data, model, final.x, means.copy() if options.compute_inference else None)
    else:
        at = varying.read_out(final.x, options.compute_inference)
    found = Found(final.x, -unpenalised.curvature(final.x, None)[0].value, convergence, at)
    result = dataclasses.replace(
        cox_result(found, data, cohort, options, setting), firth=options.firth, splines=splines
    )
    if ready.choice is None:
        return result

    inference = infer(final, null.initial, result, ready, cohort)
    if options.firth:
        inference = _with_profile(inference, problem, final, coding.terms)
    result = dataclasses.replace(result, inference=inference)
    if not smooths:
        return result
    tested_penalty = penalty_for_tests(final, smooths, strengths, options.penalty)
    return _with_spline_inference(result, final, tested_penalty, dispersion)
