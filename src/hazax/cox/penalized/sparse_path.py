"""Paths of the lasso and its relatives: where one starts, its grid, and its derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import (
    cast,
    is_sparse,
    is_traced,
    namespace,
    on_host_unless_traced,
    padded_columns,
    refusing_derivatives,
    stop_gradient,
)
from hazax._core.checks import Checker, check_count, check_flag, check_matrix
from hazax._core.inputs import checked_vector, checked_weights, nan_if_failed
from hazax._core.internals import inside_transform
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Static
from hazax.cox.penalized import candidates
from hazax.cox.penalized.path_derivatives import as_solutions
from hazax.cox.penalized.wide import row_basis
from hazax.cox.penalized.working_set import CHUNK, Sample, gradients, solve_path
from hazax.cox.ties import WORKSPACE_MIB, TieOptions
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.optimize.controls import checked_controls
from hazax.optimize.penalties import Penalty, Shape, shape_of
from hazax.optimize.proximal import Solutions
from hazax.risk.index import RiskSets, checker_for

_LEAD_IN, _LEAD_IN_TOL = 20, 1e-4  # rough solutions on the way down to the first alpha that is asked for


class Path(NamedTuple):
    """The result of `cox.path`, with an entry for each alpha.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(hazax.cox.path(X, risk, [1.0, 0.01]).converged)
        [ True  True]
    """

    alphas: AnyArray
    """(k,) the strengths of the penalty."""
    coefs: AnyArray
    """(k, p) the solutions."""
    converged: AnyArray
    """(k,) whether the optimality conditions hold over all the columns."""
    status: AnyArray
    """(k,) the `hazax.Status` that says why each solve ended."""
    n_iter: AnyArray
    """(k,) the number of steps that each took."""
    kkt: AnyArray
    """(k,) the largest violation of the optimality conditions, which `tol` bounds."""


class SparseProblem(NamedTuple):
    """A penalty on one data set, or on the training rows of one fold."""

    sample: Sample
    penalty: Penalty
    tol: AnyArray
    max_iter: AnyArray
    max_active: int
    n_paths: int = 1
    """How many such problems the job solves, as the folds of a sweep."""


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


def origin_of(problem: SparseProblem) -> Origin:
    sample, penalty, tol, max_iter, max_active, _ = problem
    xp, dtype = namespace(sample, penalty), sample.weights.dtype
    coef = (xp if is_traced(sample, penalty) else np).zeros(len(penalty.factor), dtype)
    eta = xp.zeros((CHUNK, sample.risk.n_rows), dtype)
    separated = np.False_
    if is_traced(penalty.factor) or not penalty.factor.all():
        lasso = penalty._replace(shape=Shape(*np.array(Shape(), dtype)))
        overwhelming = np.full(1, np.finfo(dtype).max ** 0.5, dtype)
        found = solve_path(sample, lasso, (coef, coef), overwhelming, tol[None], max_iter, max_active)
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
    scaled = sample.cox_data(held).columns / unit
    basis = row_basis(scaled)
    columns = xp.concatenate([sample.cox_data(free).columns, dot(basis.T, scaled)])
    factor = (np.arange(len(columns)) >= len(free)).astype(columns.dtype)
    coef = xp.pad(origin.coef[free], (0, basis.shape[1]))

    def restore(coefs: AnyArray) -> AnyArray:
        parts = xp.concatenate([coefs[:, : len(free)], dot(coefs[:, len(free) :], (basis / unit).T)], axis=1)
        return parts[:, np.argsort(np.concatenate([free, held]))]

    plain = Penalty(penalty.shape, factor, np.ones_like(factor))
    return Sample.of(columns, *sample.outcome), plain, origin._replace(coef=coef, gradient=coef), restore


def solve_alphas(
    problem: SparseProblem, origin: Origin, alphas: AnyArray, report: Callable[[float], Any] = lambda share: None
) -> Solutions:
    """The solutions at `alphas`, in their order. `report` is told each further share of the work that is done."""
    sample, penalty, tol, max_iter, max_active, n_paths = problem
    xp, restore = namespace(origin, alphas, tol, max_iter), None
    if not is_traced(penalty.shape, penalty.factor) and penalty.shape.l1_ratio == 0:
        if np.count_nonzero(penalty.factor) > sample.risk.n_rows:
            sample, penalty, origin, restore = _in_row_space(sample, penalty, origin)
        max_active = len(penalty.factor)
    order = xp.argsort(-alphas, stable=True)
    ordered, steps = xp.asarray(alphas)[order], np.linspace(0, 1, _LEAD_IN, endpoint=False, dtype=alphas.dtype)
    lead_in = xp.maximum(origin.alpha * xp.clip(ordered[0] / origin.alpha, 1e-6, 1) ** steps, ordered[0])
    if not is_traced(lead_in):
        lead_in = lead_in[lead_in > ordered[0]]
    strengths = xp.concatenate([lead_in, ordered])
    tols = xp.where(np.arange(len(strengths)) < len(lead_in), xp.maximum(tol, _LEAD_IN_TOL), tol)
    found = solve_path(
        sample, penalty, origin[:2], strengths, tols, max_iter, max_active, n_paths, lambda n: report(n / len(tols))
    )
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


def _checked_sample(X: Any, risk: RiskSets, weights: Any, offset: Any, options: TieOptions, checker: Checker) -> Sample:
    if is_sparse(X) and inside_transform():
        raise TypeError("A sparse X cannot be traced. Call this outside the JAX transform, or pass X.toarray().")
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
    return Sample.of(columns, offset, weights, risk, options.method(risk, weights, checker))


class SparseOptions(NamedTuple):
    """The arguments of `path` that describe the penalty and the solver."""

    penalty: str
    l1_ratio: Any
    gamma: Any
    penalty_factor: Any
    standardize: bool
    tol: Any
    max_iter: Any
    max_active: int | None


def checked_problem(
    X: Any, risk: RiskSets, weights: Any, offset: Any, ties: TieOptions, options: SparseOptions
) -> tuple[SparseProblem, Checker]:
    shape, checker = shape_of(options.penalty, options.l1_ratio, options.gamma), checker_for(risk)
    check_flag("standardize", options.standardize)
    check_count("max_active", 1 if options.max_active is None else options.max_active)
    sample = _checked_sample(X, risk, weights, offset, ties, checker)
    (p, n), dtype = sample.columns.shape, sample.weights.dtype
    factor = checked_factor(on_host_unless_traced(options.penalty_factor), p, dtype, checker)
    costs = penalty_for(sample, shape, factor, options.standardize)
    checker.strengths("l1_ratio or gamma", costs.shape.l1_ratio + costs.shape.concavity)
    _, tol, max_iter = checked_controls(np.zeros(0, dtype), options.tol, options.max_iter)
    max_active = p if options.penalty == "l2" else min(options.max_active or n + n // 4, p)
    return SparseProblem(sample, costs, tol, max_iter, max_active), checker


def held_fixed(problem: SparseProblem, status: AnyArray) -> SparseProblem:
    """For the solver, which is never differentiated, and takes no step on input of a bad `status`."""
    sample, penalty = jax.tree.map(stop_gradient, problem[:2])
    return problem._replace(sample=sample, penalty=penalty, max_iter=problem.max_iter * (status == 0))


def with_derivatives(found: Solutions, problem: SparseProblem, alphas: AnyArray, status: AnyArray) -> Solutions:
    """`found` as a function of the problem and the alphas. `status` is that of the input."""
    found = found._replace(status=Checker(status=status).overriding(found.status))
    arguments = (problem.sample, problem.penalty, alphas)
    if not is_traced(arguments):
        return found
    return found._replace(
        x=as_solutions(problem.max_active, found.x, found.status, *jax.tree.map(jnp.asarray, arguments))
    )


@partial(adapted, may_fail=True)
def path(
    X: ArrayLike,
    risk: RiskSets,
    alphas: ArrayLike | None = None,
    *,
    penalty: Static[str] = "l1",
    ties: Static[str] = "breslow",
    l1_ratio: ArrayLike | None = None,
    gamma: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    standardize: Static[bool] = True,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    n_alphas: Static[int] = 100,
    alpha_min_ratio: ArrayLike | None = None,
    tol: ArrayLike = 1e-9,
    max_iter: ArrayLike = 500,
    max_active: Static[int | None] = None,
    max_ties: Static[int | None] = None,
    workspace_mib: Static[float] = WORKSPACE_MIB,
) -> Path:
    """Minimise −ℓ / n + P(coef) for each alpha, n being the sum of the weights.

    Args:
        X: (n, p) covariates. Outside JAX transforms it may be a SciPy sparse matrix.
        risk: from `hazax.risk_sets`.
        alphas: (k,) in any order. By default, `n_alphas` that fall geometrically to `alpha_min_ratio` of the first.
        penalty, l1_ratio, gamma, penalty_factor, standardize: as for `hazax.PenalizedCoxPH`.
        max_active: under a transform, a static bound on the nonzero coefficients; 1.25 n by default.
        ties, weights, offset, tol, max_iter, max_ties, workspace_mib: as for `fit`. `max_iter` is for each alpha.

    Returns:
        A `Path`. An alpha has `converged` only if the optimality conditions hold over all the columns.

    Example:
        >>> import hazax
        >>> X, risk = [[1.0], [0.0], [2.0], [0.0]], hazax.risk_sets([1, 2, 3, 4], [1, 1, 1, 0])
        >>> print(path(X, risk, [1.0, 0.01]).coefs.round(4))
        [[0.    ]
         [0.2085]]

    References:
        Tibshirani (1997), Statistics in Medicine 16, 385–395. Fan and Li (2002), Annals of Statistics 30, 74–99.
    """
    options = SparseOptions(penalty, l1_ratio, gamma, penalty_factor, standardize, tol, max_iter, max_active)
    problem, checker = checked_problem(X, risk, weights, offset, TieOptions(ties, max_ties, workspace_mib), options)
    (p, n), dtype = problem.sample.columns.shape, problem.sample.weights.dtype
    if alphas is not None:
        checker.grid("alphas", alphas := on_host_unless_traced(alphas))
    elif is_traced(problem[:2]):
        refusing_derivatives(problem[:2], "The automatic grid has no derivative. Pass `alphas`.")
    fixed = held_fixed(problem, checker.status)
    origin = origin_of(fixed)
    alphas = alpha_grid(origin, n_alphas, alpha_min_ratio, p > n) if alphas is None else cast(alphas, dtype).copy()
    found = solve_alphas(fixed, origin, stop_gradient(alphas))
    coefs, status, n_iter, kkt = with_derivatives(found, problem, alphas, checker.status)
    return Path(alphas, nan_if_failed(checker.status, coefs), status == Status.CONVERGED, status, n_iter, kkt)
