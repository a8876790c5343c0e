"""Paths of the lasso and its relatives: where one starts, its grid, and its derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax.arrays import (
    AnyArray,
    cast,
    constant,
    inside_transform,
    is_sparse,
    is_traced,
    namespace,
    on_host_unless_traced,
    padded_columns,
    refusing_derivatives,
)
from hazax.checks import Checker, check_count, check_flag, check_matrix
from hazax.cox import candidates
from hazax.cox.inputs import checker_for
from hazax.cox.path_derivatives import as_solutions
from hazax.cox.ties import WORKSPACE_MIB, tie_method
from hazax.cox.wide import row_basis
from hazax.cox.working_set import CHUNK, Sample, gradients, solve_path
from hazax.errors import Status
from hazax.inputs import checked_vector, checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.linalg import dot
from hazax.optimize.controls import checked_controls
from hazax.optimize.penalties import Penalty, Shape, shape_of
from hazax.optimize.proximal import Solutions
from hazax.risk.index import RiskSets

_LEAD_IN, _LEAD_IN_TOL = 20, 1e-4  # rough solutions on the way down to the first alpha that is asked for


class Path(NamedTuple):
    """The result of `cox.path`, with an entry for each alpha."""

    alphas: Array
    coefs: Array
    converged: Array
    status: Array
    n_iter: Array
    kkt: Array


class Limits(NamedTuple):
    tol: AnyArray
    max_iter: AnyArray
    max_active: int


class Origin(NamedTuple):
    """The solution in which every penalised coefficient is 0."""

    coef: AnyArray
    gradient: AnyArray
    alpha: AnyArray
    """Where the automatic grid starts."""
    separated: AnyArray
    """Whether unpenalised coefficients run to infinity."""


def penalty_for(sample: Sample, shape: Shape, factor: AnyArray, standardize: bool) -> Penalty:
    shape = Shape(*(cast(namespace(value).asarray(value), factor.dtype) for value in shape))
    return Penalty(shape, factor, sample.spread if standardize else np.ones(len(factor), factor.dtype))


def origin_of(sample: Sample, penalty: Penalty, limits: Limits) -> Origin:
    xp, dtype = namespace(sample, penalty), sample.weights.dtype
    coef = (xp if is_traced(sample, penalty) else np).zeros(len(penalty.factor), dtype)
    eta = xp.zeros((CHUNK, sample.risk.n_rows), dtype)
    separated = np.False_
    if is_traced(penalty.factor) or not penalty.factor.all():
        lasso = penalty._replace(shape=Shape(*np.array(Shape(), dtype)))
        overwhelming = np.full(1, np.finfo(dtype).max ** 0.5, dtype)
        found = solve_path(sample, lasso, (coef, coef), overwhelming, limits.tol[None], *limits[1:])
        coef, separated = found.x[0], found.status[0] == Status.SEPARATION
        eta = eta + candidates.predictors(coef[None], sample.columns)
    gradient, ratio = gradients(sample, eta, np.int32(1))[0], penalty.shape.l1_ratio
    xp = namespace(gradient, penalty)
    holds = xp.where(penalty.factor > 0, penalty.factor * penalty.scale, np.inf) * xp.where(ratio > 0, ratio, 1)
    is_noise = xp.abs(gradient) < np.finfo(dtype).eps * 10 * sample.spread
    alpha = xp.max(xp.where(is_noise, 0, xp.abs(gradient)) / holds, initial=0)
    return Origin(coef, gradient, xp.where(alpha > 0, alpha, 1), separated)


def alpha_grid(origin: Origin, n_alphas: int, min_ratio: Any, is_wide: bool) -> AnyArray:
    min_ratio = (1e-2 if is_wide else 1e-4) if min_ratio is None else min_ratio
    check_count("n_alphas", n_alphas)
    if not is_traced(min_ratio) and not 0 < min_ratio < 1:
        raise ValueError(f"alpha_min_ratio must lie between 0 and 1, such as 0.01, not {min_ratio}.")
    return cast(origin.alpha * min_ratio ** np.linspace(0, 1, n_alphas), origin.alpha.dtype)


def _in_row_space(sample: Sample, penalty: Penalty, origin: Origin) -> tuple[Sample, Penalty, Origin, Callable]:
    """A ridge problem with its penalised columns in a basis of the rows, and the way back for its coefficients."""
    xp, free, held = namespace(sample, penalty), np.flatnonzero(penalty.factor == 0), np.flatnonzero(penalty.factor)
    unit = (penalty.scale * penalty.factor**0.5)[held, None]
    scaled = sample.rows(held).columns / unit
    basis = row_basis(scaled)
    columns = xp.concatenate([sample.rows(free).columns, dot(basis.T, scaled)])
    factor = (np.arange(len(columns)) >= len(free)).astype(columns.dtype)
    coef = xp.pad(origin.coef[free], (0, basis.shape[1]))

    def restore(coefs: AnyArray) -> AnyArray:
        parts = xp.concatenate([coefs[:, : len(free)], dot(coefs[:, len(free) :], (basis / unit).T)], axis=1)
        return parts[:, np.argsort(np.concatenate([free, held]))]

    plain = Penalty(penalty.shape, factor, np.ones_like(factor))
    return Sample.of(columns, *sample.outcome), plain, origin._replace(coef=coef, gradient=coef), restore


def solve_alphas(
    sample: Sample,
    penalty: Penalty,
    origin: Origin,
    alphas: AnyArray,
    limits: Limits,
    report: Callable[[float], Any] = lambda share: None,
) -> Solutions:
    """The solutions at `alphas`, in their order. `report` is told each further share of the work that is done."""
    xp, restore = namespace(origin, alphas, limits[:2]), None
    if not is_traced(penalty.shape, penalty.factor) and penalty.shape.l1_ratio == 0:
        if np.count_nonzero(penalty.factor) > sample.risk.n_rows:
            sample, penalty, origin, restore = _in_row_space(sample, penalty, origin)
        limits = limits._replace(max_active=len(penalty.factor))
    order = xp.argsort(-alphas, stable=True)
    ordered, steps = xp.asarray(alphas)[order], np.linspace(0, 1, _LEAD_IN, endpoint=False, dtype=alphas.dtype)
    lead_in = xp.maximum(origin.alpha * xp.clip(ordered[0] / origin.alpha, 1e-6, 1) ** steps, ordered[0])
    if not is_traced(lead_in):
        lead_in = lead_in[lead_in > ordered[0]]
    strengths = xp.concatenate([lead_in, ordered])
    tols = xp.where(np.arange(len(strengths)) < len(lead_in), xp.maximum(limits.tol, _LEAD_IN_TOL), limits.tol)
    found = solve_path(sample, penalty, origin[:2], strengths, tols, *limits[1:], lambda n: report(n / len(strengths)))
    # Once a coefficient is far out its gradient vanishes, and later solutions would pass for converged.
    separated = origin.separated | ((found.status == Status.SEPARATION).cumsum() > 0)
    found = found._replace(status=namespace(separated).where(separated, np.int32(Status.SEPARATION), found.status))
    found = jax.tree.map(lambda values: values[len(lead_in) + xp.argsort(order)], found)
    return found if restore is None else found._replace(x=restore(found.x))


def checked_factor(factor: AnyArray | None, n_columns: int, dtype: Any, checker: Checker) -> AnyArray:
    if factor is None:
        return np.ones(n_columns, dtype)
    if factor.shape != (n_columns,):
        raise ValueError(f"penalty_factor must have a value for each of {n_columns} columns, not shape {factor.shape}.")
    checker.strengths("penalty_factor", factor)
    return cast(factor, dtype)


def _checked_sample(
    X: Any, risk: RiskSets, weights: Any, offset: Any, ties: tuple[Any, ...], checker: Checker
) -> Sample:
    check_matrix(X, risk.n_rows, may_be_sparse=True)
    if not X.shape[1]:
        raise ValueError("X has no columns, so there is nothing to penalise.")
    weights = checked_weights(weights, risk.n_rows, X, checker)
    checker.covariates(X, weights)
    events = (weights * risk.event).sum()
    checker.require(
        events > 0, events, "The number of events", "must be positive", "Check its coding.", Status.NO_EVENTS
    )
    columns = candidates.blanked(padded_columns(X, risk.n_rows, risk.n_rows, weights.dtype), weights)
    offset = checked_vector("offset", offset, weights, checker)
    return Sample.of(columns, offset, weights, risk, tie_method(ties[0], risk, weights, checker, *ties[1:]))


@partial(adapted, static=("penalty", "standardize", "n_alphas", "max_active"))
def path(
    X: Any,
    risk: RiskSets,
    alphas: Any = None,
    *,
    penalty: str = "l1",
    ties: str = "breslow",
    l1_ratio: Any = None,
    gamma: Any = None,
    penalty_factor: Any = None,
    standardize: bool = True,
    weights: Any = None,
    offset: Any = None,
    n_alphas: int = 100,
    alpha_min_ratio: Any = None,
    tol: Any = 1e-9,
    max_iter: Any = 500,
    max_active: int | None = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Path:
    """Minimise −ℓ / n + P(coef) for each alpha, n being the sum of the weights.

    Args:
        X: (n, p) covariates. Outside JAX transforms it may be a SciPy sparse matrix.
        alphas: (k,) in any order. By default, `n_alphas` that fall geometrically to `alpha_min_ratio` of the first.
        penalty, l1_ratio, gamma, penalty_factor, standardize: as for `hazax.PenalizedCoxPH`.
        max_active: under a transform, a static bound on the nonzero coefficients; 1.25 n by default.
        ties, weights, offset, tol, max_iter, max_ties, workspace_mib: as for `fit`. `max_iter` is for each alpha.

    Returns:
        A `Path`. An alpha has `converged` only if the optimality conditions hold over all the columns.
    """
    shape, checker = shape_of(penalty, l1_ratio, gamma), checker_for(risk)
    check_flag("standardize", standardize)
    check_count("max_active", 1 if max_active is None else max_active)
    if is_sparse(X) and inside_transform():
        raise TypeError("A sparse X cannot be traced. Call path outside the JAX transform, or pass X.toarray().")
    sample = _checked_sample(X, risk, weights, offset, (ties, max_ties, workspace_mib), checker)
    (n, p), dtype = X.shape, sample.weights.dtype
    alphas, penalty_factor = map(on_host_unless_traced, (alphas, penalty_factor))
    costs = penalty_for(sample, shape, checked_factor(penalty_factor, p, dtype, checker), standardize)
    checker.strengths("l1_ratio or gamma", costs.shape.l1_ratio + costs.shape.concavity)
    if alphas is not None:
        checker.grid("alphas", alphas)
    elif is_traced(sample, costs):
        refusing_derivatives((sample, costs), "The automatic grid has no derivative. Pass `alphas`.")
    _, tol, max_iter = checked_controls(np.zeros(0, dtype), tol, max_iter)
    limits = Limits(tol, max_iter * (checker.status == 0), min(max_active or n + n // 4, p))

    fixed: tuple[Sample, Penalty] = jax.tree.map(constant, (sample, costs))
    origin = origin_of(*fixed, limits)
    alphas = alpha_grid(origin, n_alphas, alpha_min_ratio, p > n) if alphas is None else cast(alphas, dtype).copy()
    coefs, status, n_iter, kkt = solve_alphas(*fixed, origin, constant(alphas), limits)
    status = namespace(status, checker.status).where(checker.status == 0, status, checker.status).astype(np.int32)
    if is_traced(sample, costs, alphas):
        size = p if penalty == "l2" else limits.max_active
        coefs = as_solutions(
            size, coefs, status == Status.CONVERGED, *jax.tree.map(jnp.asarray, (sample, costs, alphas))
        )
    return Path(alphas, unless_bad(checker.status, coefs), status == Status.CONVERGED, status, n_iter, kkt)
