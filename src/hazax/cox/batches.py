"""Many fits as one compiled program: bootstrap samples, and a screen of candidate columns."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazax.arrays import namespace, padded_columns, totals
from hazax.checks import Checker, check_matrix
from hazax.compiling import kernel
from hazax.cox.design import Rows, centred
from hazax.cox.diagnostics import inverse_at, sandwich_at
from hazax.cox.fitting import differentiable_fit, solve
from hazax.cox.inputs import checked_model
from hazax.cox.ties import WORKSPACE_MIB, TieMethod, tie_method
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.lanes import isolated
from hazax.optimize.batching import fits_within, map_fits
from hazax.optimize.controls import Controls, checked_controls
from hazax.risk.index import RiskSets, build
from hazax.risk.units import Units


@partial(kernel, static=("ties", "max_ties", "workspace_mib"), hot=True)
def fit_resamples(
    rows: Rows,
    picks: Array,
    strata: Array | None,
    penalty: Array,
    controls: Controls,
    ties: str,
    max_ties: int | None,
    workspace_mib: float,
) -> tuple[Array, Array]:
    """The coefficients and status of a fit to each (resample, row) of `picks`, in which −1 is padding.

    Under Breslow's ties a resample is a vector of weights. The others count repeated rows, so each resample gets an
    index of its own, with slots as its times. So it does if `strata` are given, which replace the picked rows'.
    """
    risk = rows.risk

    def reweighted(picked: Array) -> Rows:
        return rows._replace(weights=rows.weights * totals(picked, risk.n_rows, (picked >= 0).astype(np.int32)))

    def repeated(picked: Array, labels: Array | None) -> Rows:
        if labels is None and risk.stratum is not None:
            labels = risk.stratum[picked]
        weights = jnp.where((picked >= 0) & (risk.first < risk.end)[picked], rows.weights[picked], 0)
        start = jnp.where(weights > 0, risk.first[picked], 0) if risk.has_start else None
        index = build(jnp.maximum(risk.end[picked], 1), risk.event[picked] & (weights > 0), start, labels, Checker())
        return rows._replace(columns=rows.columns[:, picked], offset=rows.offset[picked], weights=weights, risk=index)

    def fit_one(item: tuple[Array, Array | None]) -> tuple[Array, Array]:
        sample = reweighted(item[0]) if ties == "breslow" and item[1] is None else repeated(*item)
        method = tie_method(ties, sample.risk, sample.weights, Checker(), max_ties, workspace_mib)
        solution = solve(sample, penalty, controls, method)
        return solution.final.x, solution.status

    n_rows = picks.shape[1]
    return map_fits(fit_one, (picks, strata), n_rows, fits_within(workspace_mib, len(rows.columns), n_rows))


class Screen(NamedTuple):
    """The result of `cox.screen`, with an entry for each candidate."""

    coef: Array
    standard_error: Array
    log_likelihood: Array
    converged: Array
    status: Array


def _fit_candidate(
    rows: Rows,
    candidate: tuple[Array, ...],
    penalty: Array,
    controls: Controls,
    method: TieMethod,
    units: Units | None,
    status: Array,
) -> Screen:
    common = (rows.columns, rows.centres, rows.reach)
    columns, centres, reach = (jnp.concatenate([a, b[None]]) for a, b in zip(common, candidate, strict=True))
    joined = rows._replace(columns=columns, centres=centres, reach=reach)
    fit = differentiable_fit(joined, penalty, controls, status, method)
    covariance = fit.covariance
    if units is not None:
        covariance = sandwich_at(fit.coef, joined, method, inverse_at(fit.coef, joined, method, penalty), units)
    coef, error = (
        jnp.where(fit.status == Status.SINGULAR, jnp.nan, x) for x in (fit.coef[-1], covariance[-1, -1] ** 0.5)
    )
    return Screen(coef, error, fit.log_likelihood, fit.converged, fit.status)


@partial(kernel, static=("workspace_mib",), hot=True)
def fit_candidates(
    rows: Rows,
    candidates: Rows,
    penalty: Array,
    controls: Controls,
    method: TieMethod,
    units: Units | None,
    status: Array,
    workspace_mib: float,
) -> Screen:
    """Fit each column of `candidates` together with all those of `rows`. With `units`, errors are robust."""
    common = lax.stop_gradient(solve(*lax.stop_gradient((rows, penalty)), controls, method))
    warm = jnp.where(common.status == Status.CONVERGED, common.final.x, 0)
    controls = controls._replace(init=jnp.concatenate([warm, jnp.zeros(1, warm.dtype)]))

    def fit_one(item: tuple[Array, ...]) -> Screen:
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
    return fit_candidates(rows, candidates, penalty, controls, method, None, checker.status, workspace_mib)
