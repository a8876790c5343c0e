"""Put the solver's verdict into words."""

from collections.abc import Sequence

import numpy as np

from hazax._core.roles import AnyArray
from hazax.errors import CoxFitNumericalError, Status
from hazax.estimators.result import Convergence
from hazax.optimize.newton import Point, Solution

PENALTY_REMEDY = "or set a small penalty, such as CoxPH(penalty=0.1)."


def _listed(names: list[str], chosen: AnyArray) -> str:
    picked = [repr(name) for name, flag in zip(names, chosen, strict=True) if flag]
    return ", ".join(picked[:12]) + (f" and {len(picked) - 12} more" if len(picked) > 12 else "")


def constant_error(names: str, stratified: bool, remedy: str = PENALTY_REMEDY) -> ValueError:
    where = "within every stratum or risk set" if stratified else "overall or within every risk set"
    return ValueError(f"No effect can be estimated for {names}: constant {where}. Drop it, {remedy}")


def _singular_error(point: Point, names: list[str], stratified: bool, remedy: str) -> ValueError:
    constant = np.diag(point.at.hessian) <= point.at.noise
    if constant.any():
        return constant_error(_listed(names, constant), stratified, remedy)
    return ValueError(
        f"Columns {_listed(names, point.singular)} are collinear: among the rows at risk, one is a linear combination "
        f"of the others. Drop one (for a factor, its reference level), {remedy}"
    )


def verdict(
    solution: Solution,
    names: list[str],
    stratified: bool,
    remedy: str = PENALTY_REMEDY,
    extreme: Sequence[str] = (),
    separation_remedy: str | None = None,
) -> Convergence:
    """Raises if the fit has no usable result. The `extreme` columns have a value that outweighs all the others."""
    status, n_iter, kkt = Status(int(solution.status)), int(solution.n_iter), float(solution.kkt)
    if status == Status.SINGULAR:
        raise _singular_error(solution.final, names, stratified, remedy)
    if status == Status.NOT_FINITE:
        raise CoxFitNumericalError(
            "The likelihood or its derivatives are not finite in float64. "
            "Rescale very large or very small columns, weights or offsets, and check init_coef."
        )
    unfinished = f"The fit did not converge: after {n_iter} steps the normalised score is {kkt:.2g}"
    diverging = _listed(names, solution.diverging) if status == Status.SEPARATION else ""
    if diverging and all(name.endswith(tuple(extreme)) for name in np.array(names)[solution.diverging]):
        status = Status.EXTREME_VALUE
    warning = {
        Status.EXTREME_VALUE: (
            f"The fit cannot be confirmed, as an extreme value in {diverging} drowns the other rows in rounding. "
            "Replace that outlier, or transform the column."
        ),
        Status.SEPARATION: (
            f"Separation in {diverging}: the likelihood keeps rising as the coefficient goes "
            "to infinity, as when a group has no events, so that estimate and its error mean nothing. "
            f"Merge or drop such groups, {separation_remedy or remedy}"
        ),
        Status.MAX_ITER: f"{unfinished}. Raise max_iter.",
        Status.LINE_SEARCH_FAILED: f"{unfinished}, and the line search finds no better point. Raise tol, {remedy}",
    }.get(status)
    return Convergence(status, n_iter, float(np.abs(solution.final.at.gradient).max(initial=0)), kkt, warning)
