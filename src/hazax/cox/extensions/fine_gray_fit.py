"""Fine and Gray's regression as a pure function."""

from functools import partial

from hazax._core.arrays import is_traced
from hazax._core.checks import Checker, check_count
from hazax._core.inputs import checked_weights
from hazax._core.roles import ArrayLike, Ordinal, Static
from hazax.cox.arguments import checked_coef, checked_data, checked_penalty
from hazax.cox.diagnostics.sandwich import checked_units
from hazax.cox.extensions.subdistribution import observation_of, subdistribution_sandwich, subdistribution_sets
from hazax.cox.maximum import Fit, differentiable_fit
from hazax.cox.ties import TieOptions
from hazax.interop.adapter import adapted
from hazax.optimize.controls import checked_controls
from hazax.risk.building import build
from hazax.risk.outcome import outcome_of, with_harmless_padding


@partial(adapted, may_fail=True)
def fine_gray(
    X: ArrayLike,
    time: Ordinal[ArrayLike],
    event: Ordinal[ArrayLike],
    cause: Static[int] = 1,
    *,
    start: Ordinal[ArrayLike | None] = None,
    strata: Ordinal[ArrayLike | None] = None,
    cluster: Ordinal[ArrayLike | None] = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    tol: ArrayLike = 1e-9,
    max_iter: ArrayLike = 100,
) -> Fit:
    """Fit proportional subdistribution hazards for one cause.

    The result is differentiable in `X`, `offset` and `weights`, through the estimated censoring weights too.

    Args:
        X: (n, p) covariates.
        time, start, strata: as for `hazax.risk_sets`. Each stratum has its own baseline and censoring distribution.
        event: (n,) 0 for censoring, or the number of a cause.
        cause: the cause to model, which is static.
        cluster: (n,) integer codes of the independent units; rows by default.
        weights, offset, tol, max_iter: as for `fit`.

    Returns:
        A `Fit`, whose `covariance` is Fine and Gray's sandwich.

    Example:
        >>> X, time, event = [[1.0], [0.0], [2.0], [0.0], [1.0], [0.0]], [1, 2, 3, 4, 5, 6], [1, 2, 1, 1, 2, 0]
        >>> print(fine_gray(X, time, event).converged)
        True

    References:
        Fine and Gray (1999), JASA 94, 496–509. Geskus (2011), Biometrics 67, 39–49.
    """
    check_count("cause", cause)
    checker, outcome = Checker(), with_harmless_padding(outcome_of(time, event, start, strata), weights)
    causes = checker.causes(outcome.event)
    if outcome.start is not None and not is_traced(outcome.start) and not outcome.start.any():
        outcome = outcome._replace(start=None)
    risk = build(outcome._replace(event=causes == cause), checker)
    weights = checked_weights(weights, risk.n_rows, X, checker)
    codes = None if strata is None else checker.codes("strata", outcome.strata)
    observation = observation_of(outcome._replace(event=causes, strata=codes), risk.n_rows)
    risk = subdistribution_sets(risk, (causes > 0) & (causes != cause), observation, weights, checker)
    units = checked_units(cluster, risk.n_rows, checker)
    data, later = checked_data(X, risk, weights, offset, TieOptions())
    controls = checked_controls(checked_coef("init", None, data.columns, checker), tol, max_iter)
    status = checker.overriding(later.status)
    result = differentiable_fit(data, checked_penalty(0.0, data, checker), controls, status)
    return result._replace(
        covariance=subdistribution_sandwich(result.coef, data, observation, result.covariance, units)
    )
