"""Follow a sparse path on a dense working set of columns, and check each solution against all the others."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import is_traced, namespace, on_host, on_host_unless_traced, scatter, set_at
from hazax._core.compiling import as_one_program, is_host, stepwise
from hazax._core.control import cond, fori_loop, map_items
from hazax._core.internals import inside_transform
from hazax._core.memory import check_fits
from hazax._core.numerics.linalg import dot, whitening
from hazax._core.roles import AnyArray, Static
from hazax.cox.derivatives import derivatives_at
from hazax.cox.design import CoxData, centred
from hazax.cox.maximum import problem_for
from hazax.cox.penalized import candidates
from hazax.cox.penalized.set_sizes import SetSize, Sizing, expected_active, fewest_needed
from hazax.cox.ties import TieMethod
from hazax.errors import Status
from hazax.optimize.controls import reachable_tol
from hazax.optimize.line_search import RUNNING
from hazax.optimize.penalties import Penalty
from hazax.optimize.proximal import Solutions, ends_path, follow
from hazax.risk.index import RiskSets

CHUNK = 10
"""Penalty strengths solved between two checks of all the columns, where those are many."""
_WHOLE_CHUNK = 128
_FAR = 8  # a coefficient that moves no linear predictor by this much is not on its way to infinity
_WORK_AT_ONCE = 10**9  # numbers of the design, over all the strengths between two chances to interrupt
_MOST_RETRIES = 100  # each lowers the objective, so only rounding could need more


class Sample(NamedTuple):
    """One data set, or one fold of it, before any columns are chosen."""

    columns: candidates.Candidates
    offset: AnyArray
    weights: AnyArray
    risk: RiskSets
    method: TieMethod
    spread: AnyArray

    @classmethod
    def of(cls, columns: Any, offset: AnyArray, weights: AnyArray, risk: RiskSets, method: TieMethod) -> "Sample":
        return cls(columns, offset, weights, risk, method, candidates.spread(columns, weights))

    @property
    def outcome(self) -> tuple[AnyArray, AnyArray, RiskSets, TieMethod]:
        """All that does not depend on the columns."""
        return self.offset, self.weights, self.risk, self.method

    def cox_data(self, chosen: AnyArray) -> CoxData:
        return centred(candidates.dense(self.columns, chosen), *self.outcome)


@stepwise
def _residuals(
    etas: AnyArray, count: AnyArray, offset: AnyArray, weights: AnyArray, risk: RiskSets, method: TieMethod
) -> AnyArray:
    """The slope of ℓ in the first `count` of the (fits, rows) linear predictors."""
    xp, model = namespace(etas), method.likelihood(risk, weights)

    def one(index: AnyArray, residuals: AnyArray) -> AnyArray:
        eta = xp.where(weights > 0, etas[index] + offset, 0)
        centred = eta - dot(eta, weights) / xp.maximum(weights.sum(), 1e-30)
        return set_at(residuals, index, model.event_weights - model.slopes(centred).expected)

    return fori_loop(count, one, xp.zeros_like(etas))


def gradients(sample: Sample, etas: AnyArray, count: AnyArray) -> AnyArray:
    """(fits, columns): the gradient of ℓ / n."""
    residuals = _residuals(etas, count, *sample.outcome)
    scores, total = on_host_unless_traced((candidates.scores(residuals, sample.columns), sample.weights.sum()))
    return scores / total


@stepwise
def _follow(
    data: CoxData, penalty: Penalty, init: AnyArray, alphas: AnyArray, *controls: AnyArray, with_etas: Static[bool]
) -> tuple[Solutions, AnyArray | None]:
    count, tols, max_iter = controls
    problem = problem_for(data, data.likelihood(), np.zeros((), init.dtype), unit=data.weights.sum())
    solutions = follow(problem, penalty, init, alphas, count, reachable_tol(tols), max_iter)
    return solutions, dot(solutions.x, data.columns) if with_etas else None


@stepwise
def _at_infinity(data: CoxData, coefs: AnyArray, suspects: AnyArray) -> AnyArray:
    """Per solution, whether the likelihood has lost its curvature along some of the suspect coefficients."""
    xp = namespace(coefs)
    identity = xp.eye(coefs.shape[1], dtype=coefs.dtype)
    least = max(1e-8, 30 * float(np.finfo(coefs.dtype).eps))

    def is_flat(coef: AnyArray, suspect: AnyArray) -> AnyArray:
        at_zero, here = map_items(lambda x: derivatives_at(x, data).information, xp.stack([0 * coef, coef]))
        left = xp.where(suspect & suspect[:, None], here - least * at_zero, identity)
        return xp.isnan(whitening(left)).any()

    def judge(item: tuple[AnyArray, AnyArray]) -> AnyArray:
        is_far = xp.any(item[1] & (xp.abs(item[0]) * data.reach > _FAR))
        return cond(is_far, is_flat, lambda *_: False, *item)

    return map_items(judge, (coefs, suspects))


def _with_separation(found: Solutions, data: CoxData, penalty: Penalty, alphas: AnyArray) -> Solutions:
    """One long step can land where the gradient has underflowed, which the solver takes for a minimum."""
    suspects = penalty.is_free(found.x, alphas[:, None]) & (found.x != 0) & (found.status == Status.CONVERGED)[:, None]
    if not is_traced(suspects) and not (suspects & (abs(found.x) * np.asarray(data.reach) > _FAR)).any():
        return found
    flat = on_host_unless_traced(_at_infinity(data, found.x, suspects))
    return found._replace(status=namespace(flat).where(flat, np.int32(Status.SEPARATION), found.status))


class _Progress(NamedTuple):
    solutions: Solutions
    done: AnyArray
    coef: AnyArray
    """Where the next solve starts."""
    pressure: AnyArray
    """Per column, its latest gradient over its threshold."""
    retries: AnyArray
    stride: AnyArray
    """How many strengths to try next. It is short after a violation, which wastes the solutions beyond it."""


def _pressure(sizes: AnyArray, thresholds: AnyArray) -> AnyArray:
    return sizes / namespace(thresholds).maximum(thresholds, np.finfo(thresholds.dtype).tiny ** 0.5)


def _needed(coef: AnyArray, penalty: Penalty) -> AnyArray:
    return (coef != 0) | (penalty.factor == 0)


def _recorded(at: _Progress, found: Solutions, kept: AnyArray, penalty: Penalty) -> tuple[Solutions, AnyArray]:
    """The solutions with the first `kept` of a chunk added, and how many strengths are then done."""
    xp, count = namespace(at, found, kept), len(at.solutions.status) - 1
    lanes = xp.arange(len(found.status), dtype=np.int32)
    places = xp.where(lanes < kept, at.done + lanes, count)
    solutions = jax.tree.map(lambda old, new: set_at(old, places, new), at.solutions, found)
    # Where the solver gave the path up, the remaining strengths share its reason and its last point.
    last = found.status[xp.maximum(kept - 1, 0)]
    lost = ends_path(last, penalty) & (kept > 0)
    skipped = lost & (solutions.status == RUNNING)
    x, status = xp.where(skipped[:, None], found.x[kept - 1], solutions.x), xp.where(skipped, last, solutions.status)
    return solutions._replace(x=x, status=status), xp.where(lost, count, at.done + kept).astype(np.int32)


def _advance(
    sample: Sample,
    penalty: Penalty,
    alphas: AnyArray,
    tols: AnyArray,
    max_iter: AnyArray,
    sized: SetSize,
    at: _Progress,
) -> _Progress:
    """Solve the next chunk on a working set, and keep its solutions up to the first that another column violates."""
    xp, (p, n) = namespace(penalty, alphas, tols, at), sample.columns.shape
    size = sized.n_columns
    # Each chunk takes a new Hessian, so it is longer where few columns are left out to violate its solutions.
    chunk = _WHOLE_CHUNK if size == p else CHUNK * max(8 * size // p, 1)
    stride = xp.minimum(at.stride, min(chunk, max(_WORK_AT_ONCE // (size * (n + size * size // 200)), 1)))
    lanes, count = xp.arange(chunk, dtype=np.int32), xp.minimum(len(alphas) - at.done, stride)
    strengths, tols = (xp.asarray(values)[xp.minimum(at.done + lanes, len(alphas) - 1)] for values in (alphas, tols))
    chosen = xp.sort(xp.argsort(xp.where(_needed(at.coef, penalty), -np.inf, -at.pressure))[:size])
    working = penalty.of_columns(chosen)
    controls = (strengths, count, tols, max_iter)
    data = sample.cox_data(chosen)
    init = as_one_program(sized.is_compiled, at.coef[chosen])
    found, etas = _follow(data, working, init, *controls, with_etas=size < p)
    found = _with_separation(on_host_unless_traced(found), data, working, strengths)
    coefs = set_at(xp.zeros((p, chunk), at.coef.dtype), chosen, found.x.T).T

    solved = (found.status != RUNNING).sum(dtype=np.int32)
    kept, pressure = solved, at.pressure
    if etas is not None:
        sizes = abs(gradients(sample, etas, solved)) - tols[:, None] * sample.spread
        pressures = _pressure(sizes, penalty.threshold(strengths[:, None]))
        violations = (pressures > 1) & ~scatter(xp.ones(size, bool), chosen, p)
        violated = violations.any(axis=1) & (found.status == Status.CONVERGED)
        hopeless = (at.retries >= _MOST_RETRIES) | ((found.x[0] != 0).all() & inside_transform())
        kept = xp.where(violated.any(), xp.maximum(violated.argmax(), hopeless), solved).astype(np.int32)
        found = found._replace(status=xp.where(violated, np.int32(Status.TOO_MANY_ACTIVE), found.status))
        pressure = pressures.max(axis=0) * xp.where(violations[violated.argmax()], 1e6, 1).astype(sizes.dtype)

    solutions, done = _recorded(at, found._replace(x=coefs), kept, penalty)
    retries = (at.retries + 1) * (kept == 0)
    stride = 2 * kept + 2 + _WHOLE_CHUNK * (size == p)
    return _Progress(solutions, done, coefs[xp.minimum(kept, solved - 1)], pressure, retries, stride)


def _sizing(sample: Sample, penalty: Penalty, alphas: AnyArray, n_paths: int) -> Sizing:
    is_on_host = is_host(sample[1:], penalty)
    weights, event, spread, penalty, alphas = on_host(
        (sample.weights, sample.risk.event, sample.spread, penalty, alphas)
    )
    of_events = weights[event]
    noise = spread * np.linalg.norm(of_events) / max(weights.sum(), np.finfo(weights.dtype).tiny)
    thresholds = _pressure(penalty.threshold(alphas.min()), noise)
    expected = expected_active(thresholds, int(np.count_nonzero(of_events)))
    fewest = fewest_needed(penalty.shape, len(spread))
    return Sizing(len(spread), len(weights), fewest, expected, n_paths * len(alphas), is_on_host)


def solve_path(
    sample: Sample,
    penalty: Penalty,
    start: tuple[AnyArray, AnyArray],
    alphas: AnyArray,
    tols: AnyArray,
    max_iter: AnyArray,
    max_active: int,
    n_paths: int = 1,
    report: Callable[[int], Any] = lambda count: None,
) -> Solutions:
    """Solve for descending `alphas`, from `start`: coefficients and their gradient.

    Under a transform the working set has the fixed size `max_active`. Otherwise it grows, and `report` is told how many
    more strengths are done.
    """
    xp, dtype = namespace(penalty, start, alphas, tols, max_iter), sample.weights.dtype
    p, room = sample.columns.shape[0], len(alphas) + 1  # the last row takes what is not kept
    check_fits(32 * room * p, f"A path of {len(alphas):,} alphas over {p:,} columns needs", "Use fewer alphas.")
    unknown, counts = xp.full(room, np.nan, dtype), xp.zeros(room, np.int32)
    blank = Solutions(xp.full((room, p), np.nan, dtype), counts + RUNNING, counts, unknown)
    pressure = _pressure(abs(start[1]), penalty.threshold(alphas[0]))
    at = _Progress(blank, np.int32(0), start[0], pressure, np.int32(0), np.int32(_WHOLE_CHUNK))
    advance = partial(_advance, sample, penalty, alphas, tols, max_iter)
    if inside_transform():
        fixed = SetSize(min(max_active, p), is_compiled=True)
        at = jax.lax.while_loop(lambda now: now.done < len(alphas), partial(advance, fixed), at)
    else:
        sizing = _sizing(sample, penalty, alphas, n_paths)
        while (done := int(at.done)) < len(alphas):
            at = advance(sizing.size_for(int(_needed(at.coef, penalty).sum())), at)
            report(int(at.done) - done)
    return jax.tree.map(lambda values: values[:-1], at.solutions)
