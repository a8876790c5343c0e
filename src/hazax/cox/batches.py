"""Many fits to one data set: bootstrap samples, and a screen of candidate columns."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hazax.arrays import AnyArray, constant, namespace, padded_columns, totals
from hazax.checks import Checker, check_matrix
from hazax.compiling import stepwise
from hazax.cox.design import Rows, centred
from hazax.cox.diagnostics import inverse_at, sandwich_at
from hazax.cox.fitting import differentiable_fit, solve
from hazax.cox.inputs import checked_model
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, tie_method
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.lanes import isolated
from hazax.optimize.batching import fits_within, for_fits, map_fits
from hazax.optimize.controls import Controls, checked_controls
from hazax.risk.building import build
from hazax.risk.index import RiskSets
from hazax.risk.units import Units


@partial(stepwise, static=("ties", "max_ties", "workspace_mib"))
def fit_resamples(
    rows: Rows,
    picks: AnyArray,
    strata: AnyArray | None,
    penalty: AnyArray,
    controls: Controls,
    ties: str,
    max_ties: int | None,
    workspace_mib: float,
) -> tuple[AnyArray, AnyArray]:
    """The coefficients and status of a fit to each (resample, row) of `picks`, in which −1 is padding.

    Under Breslow's ties a resample is a vector of weights. The others count repeated rows, so each resample gets an
    index of its own, with slots as its times. So it does if `strata` are given, which replace the picked rows'.
    """
    xp, risk = namespace(rows, picks), rows.risk

    def reweighted(picked: AnyArray) -> Rows:
        counts = totals(xp.where(picked >= 0, picked, risk.n_rows), risk.n_rows)
        return rows._replace(weights=rows.weights * counts)

    def repeated(picked: AnyArray, labels: AnyArray | None) -> Rows:
        if labels is None and risk.stratum is not None:
            labels = risk.stratum[picked]
        weights = xp.where((picked >= 0) & (risk.first < risk.end)[picked], rows.weights[picked], 0)
        start = xp.where(weights > 0, risk.first[picked], 0) if risk.has_start else None
        index = build(xp.maximum(risk.end[picked], 1), risk.event[picked] & (weights > 0), start, labels, Checker())
        return rows._replace(columns=rows.columns[:, picked], offset=rows.offset[picked], weights=weights, risk=index)

    def fit_one(item: tuple[AnyArray, AnyArray | None]) -> tuple[AnyArray, AnyArray]:
        sample = reweighted(item[0]) if ties == "breslow" and item[1] is None else repeated(*item)
        method = tie_method(ties, sample.risk, sample.weights, Checker(), max_ties, workspace_mib)
        solution = solve(sample, penalty, controls, method)
        return solution.final.x, solution.status

    n_rows = picks.shape[1]
    return map_fits(fit_one, (picks, strata), n_rows, fits_within(workspace_mib, len(rows.columns), n_rows))


class Screen(NamedTuple):
    """The result of `cox.screen`, with an entry for each candidate."""

    coef: AnyArray
    standard_error: AnyArray
    log_likelihood: AnyArray
    converged: AnyArray
    status: AnyArray


def _fit_candidate(
    rows: Rows,
    candidate: tuple[AnyArray, ...],
    penalty: AnyArray,
    controls: Controls,
    method: TieMethod,
    units: Units | None,
    status: AnyArray,
) -> Screen:
    xp, common = namespace(rows), (rows.columns, rows.centres, rows.reach)
    columns, centres, reach = (xp.concatenate([a, b[None]]) for a, b in zip(common, candidate, strict=True))
    joined = rows._replace(columns=columns, centres=centres, reach=reach)
    fit = differentiable_fit(joined, penalty, controls, status, method)
    covariance = fit.covariance
    if units is not None:
        covariance = sandwich_at(fit.coef, joined, method, inverse_at(fit.coef, joined, method, penalty), units)
    coef, error = (
        xp.where(fit.status == Status.SINGULAR, np.nan, x) for x in (fit.coef[-1], covariance[-1, -1] ** 0.5)
    )
    return Screen(coef, error, fit.log_likelihood, fit.converged, fit.status)


@partial(stepwise, static=("workspace_mib",))
def fit_candidates(
    rows: Rows,
    candidates: Rows,
    penalty: AnyArray,
    controls: Controls,
    method: TieMethod,
    units: Units | None,
    status: AnyArray,
    workspace_mib: float,
) -> Screen:
    """Fit each column of `candidates` together with all those of `rows`. With `units`, errors are robust."""
    common = constant(solve(*constant((rows, penalty)), controls, method))
    xp = namespace(common)
    warm = xp.where(common.status == Status.CONVERGED, common.final.x, 0)
    controls = controls._replace(init=xp.concatenate([warm, xp.zeros(1, warm.dtype)]))

    def fit_one(item: tuple[AnyArray, ...]) -> Screen:
        return isolated(_fit_candidate, rows, item, penalty, controls, method, units, status)

    items = (candidates.columns, candidates.centres, candidates.reach)
    return map_fits(fit_one, items, rows.risk.n_rows, fits_within(workspace_mib, *rows.columns.shape))


@adapted
def screen(
    X: Any,
    risk: RiskSets,
    *,
    covariates: Any = None,
    ties: str = "breslow",
    penalty: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
    tol: Any = 1e-9,
    max_iter: Any = 100,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Screen:
    """Fit each column of `X` in turn, adjusted for the same (n, q) `covariates`. The rest is as for `fit`.

    Returns:
        A `Screen`, with model-based errors. A column that is constant, or collinear with the covariates, gets NaN.
    """
    _, candidates, method, penalty, checker = checked_model(
        None, X, risk, weights, offset, (ties, max_ties, workspace_mib), penalty
    )
    covariates, dtype = X[:, :0] if covariates is None else covariates, candidates.weights.dtype
    check_matrix(covariates, risk.n_rows, "covariates")
    checker.covariates(covariates, candidates.weights, name="covariates")
    columns = padded_columns(namespace(covariates, candidates).asarray(covariates), len(X), len(X), dtype)
    rows = centred(columns, candidates.offset, candidates.weights, risk)
    controls = checked_controls(np.zeros(len(columns), dtype), tol, max_iter)
    rows, candidates = for_fits(len(candidates.columns), (rows, candidates))
    return fit_candidates(rows, candidates, penalty, controls, method, None, checker.status, workspace_mib)
