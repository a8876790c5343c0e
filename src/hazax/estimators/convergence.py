"""Put the solver's verdict into words."""

import numpy as np

from hazax.arrays import AnyArray
from hazax.errors import CoxFitNumericalError, Status
from hazax.estimators.result import Convergence
from hazax.optimize.newton import Point, Solution

_PENALTY = "or set a small penalty, such as CoxPH(penalty=0.1)."


def _listed(names: list[str], chosen: AnyArray) -> str:
    picked = [repr(name) for name, flag in zip(names, chosen, strict=True) if flag]
    return ", ".join(picked[:12]) + (f" and {len(picked) - 12} more" if len(picked) > 12 else "")


def constant_error(names: str, stratified: bool) -> ValueError:
    where = "within every stratum or risk set" if stratified else "overall or within every risk set"
    return ValueError(f"No effect can be estimated for {names}: constant {where}. Drop it, {_PENALTY}")


def _singular_error(point: Point, names: list[str], stratified: bool) -> ValueError:
    constant = np.diag(point.at.hessian) <= point.at.noise
    if constant.any():
        return constant_error(_listed(names, constant), stratified)
    return ValueError(
        f"Columns {_listed(names, point.singular)} are collinear: among the rows at risk, one is a linear combination "
        f"of the others. Drop one (for a factor, its reference level), {_PENALTY}"
    )


def verdict(solution: Solution, names: list[str], stratified: bool) -> Convergence:
    """Raises if the fit has no usable result."""
    status, n_iter, kkt = Status(int(solution.status)), int(solution.n_iter), float(solution.kkt)
    if status == Status.SINGULAR:
        raise _singular_error(solution.final, names, stratified)
    if status == Status.NOT_FINITE:
        raise CoxFitNumericalError(
            "The likelihood or its derivatives are not finite in float64. "
            "Rescale very large or very small columns, weights or offsets, and check init_coef."
        )
    unfinished = f"CoxPH did not converge: after {n_iter} steps the normalised score is {kkt:.2g}"
    warning = {
        Status.SEPARATION: (
            f"Separation in {_listed(names, solution.diverging)}: the likelihood keeps rising as the coefficient goes "
            "to infinity, as when a group has no events, so that estimate and its error mean nothing. "
            f"Merge or drop such groups, {_PENALTY}"
        ),
        Status.MAX_ITER: f"{unfinished}. Raise max_iter.",
        Status.LINE_SEARCH_FAILED: f"{unfinished}, and the line search finds no better point. Raise tol, {_PENALTY}",
    }.get(status)
    return Convergence(status, n_iter, float(np.abs(solution.final.at.gradient).max(initial=0)), kkt, warning)
