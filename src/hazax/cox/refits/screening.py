"""Add each of many candidate columns to a Cox model in turn."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hazax._core.arrays import namespace, padded_columns, stop_gradient
from hazax._core.checks import check_matrix
from hazax._core.compiling import stepwise
from hazax._core.lanes import isolated
from hazax._core.roles import AnyArray, ArrayLike, Static
from hazax.cox.arguments import checked_data, checked_penalty
from hazax.cox.design import CoxData
from hazax.cox.diagnostics.sandwich import inverse_at, sandwich_at
from hazax.cox.maximum import differentiable_fit, solve
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.optimize.batching import fits_within, for_fits, map_fits
from hazax.optimize.controls import Controls, checked_controls
from hazax.risk.index import RiskSets
from hazax.risk.units import Units


class Screen(NamedTuple):
    """The result of `cox.screen`, with an entry for each candidate.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(hazax.cox.screen(X, risk).standard_error.round(4))
        [0.6121]
    """

    coef: AnyArray
    """(k,) each candidate's coefficient."""
    standard_error: AnyArray
    """(k,) its model-based standard error."""
    log_likelihood: AnyArray
    """(k,) the log likelihood of the model that has it."""
    converged: AnyArray
    """(k,) whether that model's optimality conditions hold."""
    status: AnyArray
    """(k,) the `hazax.Status` that says why its fit ended."""


class CommonModel(NamedTuple):
    """What every candidate is added to. With `units`, errors are robust."""

    data: CoxData
    penalty: AnyArray
    controls: Controls
    """Its `init` is the model's own solution."""
    units: Units | None
    status: AnyArray = 0


def _fit_candidate(model: CommonModel, candidate: tuple[AnyArray, ...]) -> Screen:
    xp, data = namespace(model.data), model.data
    pairs = zip((data.columns, data.centres, data.reach), candidate, strict=True)
    columns, centres, reach = (xp.concatenate([common, own[None]]) for common, own in pairs)
    data = data._replace(columns=columns, centres=centres, reach=reach)
    controls = model.controls._replace(init=xp.pad(model.controls.init, (0, 1)))
    fit = differentiable_fit(data, model.penalty, controls, model.status)
    covariance = fit.covariance
    if model.units is not None:
        covariance = sandwich_at(fit.coef, data, inverse_at(fit.coef, data, model.penalty), model.units)
    coef, error = (
        xp.where(fit.status == Status.SINGULAR, np.nan, x) for x in (fit.coef[-1], covariance[-1, -1] ** 0.5)
    )
    return Screen(coef, error, fit.log_likelihood, fit.converged, fit.status)


@stepwise
def _fit_candidates(model: CommonModel, candidates: tuple[AnyArray, ...], workspace_mib: Static[float]) -> Screen:
    most = fits_within(workspace_mib, *model.data.columns.shape)
    return map_fits(lambda one: isolated(_fit_candidate, model, one), candidates, most)


def screen_columns(model: CommonModel, candidates: CoxData, workspace_mib: float) -> Screen:
    own = (candidates.columns, candidates.centres, candidates.reach)
    return _fit_candidates(*for_fits(len(candidates.columns), (model, own)), workspace_mib)


@partial(adapted, may_fail=True)
def screen(
    X: ArrayLike,
    risk: RiskSets,
    *,
    covariates: ArrayLike | None = None,
    ties: Static[str] = "breslow",
    penalty: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    tol: ArrayLike = 1e-9,
    max_iter: ArrayLike = 100,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> Screen:
    """Fit a model with each column of `X` in turn, adjusted for the same covariates.

    Args:
        X: (n, k) the candidates.
        risk: from `hazax.risk_sets`.
        covariates: (n, q) columns that every model has.
        ties, penalty, weights, offset, tol, max_iter, max_ties, workspace_mib: as for `fit`.

    Returns:
        A `Screen`, with model-based errors. A column that is constant, or collinear with the covariates, gets NaN.

    Example:
        >>> import hazax
        >>> X = [[1.0, 7.0], [0.0, 7.0], [2.0, 7.0], [0.0, 7.0]]
        >>> print(screen(X, hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])).coef.round(4))
        [0.221   nan]
    """
    candidates, checker = checked_data(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib))
    penalty, dtype = checked_penalty(penalty, candidates, checker), candidates.weights.dtype
    common: AnyArray = np.zeros((risk.n_rows, 0)) if covariates is None else covariates
    check_matrix(common, risk.n_rows, "covariates")
    checker.covariates(common, candidates.weights, name="covariates")
    columns = padded_columns(namespace(common, candidates).asarray(common), risk.n_rows, risk.n_rows, dtype)
    data = candidates.with_columns(columns)
    controls = checked_controls(np.zeros(len(columns), dtype), tol, max_iter)
    if len(columns):
        alone = solve(*stop_gradient((data, penalty, controls)))
        controls = controls._replace(init=namespace(alone).where(alone.status == Status.CONVERGED, alone.final.x, 0))
    return screen_columns(CommonModel(data, penalty, controls, None, checker.status), candidates, workspace_mib)
