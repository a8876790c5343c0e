"""From a pure function's arguments to `CoxData`, checked and in one precision."""

from typing import Any

import numpy as np

from hazax._core.arrays import cast, concrete_value, namespace, padded_columns, working_dtype
from hazax._core.checks import Checker, check_matrix
from hazax._core.inputs import checked_vector, checked_weights
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData, centred
from hazax.cox.ties import TieOptions
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.optimize.quadratic import is_semidefinite
from hazax.risk.index import RiskSets, checker_for


def on_same_devices(values: AnyArray, risk: RiskSets, ties: str) -> tuple[AnyArray, RiskSets]:
    """X or eta, and an index whose rows are split as theirs are. Exact ties need all the rows in one place."""
    if ties == "exact":
        return take_in(values), risk.split_over(None)
    return values, risk.split_like(values)


def checked_data(
    X: AnyArray, risk: RiskSets, weights: AnyArray, offset: AnyArray, options: TieOptions
) -> tuple[CoxData, Checker]:
    """The checker has the status of any traced input."""
    checker = checker_for(risk)
    X, risk = on_same_devices(X, risk, options.ties)
    check_matrix(X, risk.n_rows)
    weights = checked_weights(weights, risk.n_rows, X, checker)
    # Traced weights or times make the centring traced, and then JAX does the copy.
    columns = padded_columns(namespace(X, weights, risk).asarray(X), len(X), len(X), weights.dtype)
    checker.covariates(columns.T, weights)
    offset = checked_vector("offset", offset, weights, checker)
    return centred(columns, offset, weights, risk, options.method(risk, weights, checker)), checker


def checked_coef(name: str, coef: AnyArray | None, columns: AnyArray, checker: Checker) -> AnyArray:
    if coef is None:
        return np.zeros(len(columns), columns.dtype)
    if coef.shape != (len(columns),):
        raise ValueError(f"{name} must have one value for each of X's {len(columns)} columns, not shape {coef.shape}.")
    checker.finite(name, coef)
    return cast(coef, columns.dtype)


def checked_penalty(penalty: Any, data: CoxData, checker: Checker) -> AnyArray:
    """One number."""
    penalty = namespace(penalty).asarray(penalty)
    checker.penalty(penalty)
    return cast(penalty, data.weights.dtype)


def checked_quadratic(penalty: Any, data: CoxData, checker: Checker) -> AnyArray:
    """One number, one for each column, or a matrix. βᵀPβ depends only on P's symmetric part, which is returned."""
    penalty, p = namespace(penalty).asarray(penalty), len(data.columns)
    penalty = cast(penalty, working_dtype(penalty))  # its own precision says what is rounding
    if penalty.shape not in ((), (p,), (p, p)):
        raise ValueError(
            f"penalty must be one number, or have shape ({p},) or ({p}, {p}) for X's columns, not {penalty.shape}. "
            "Use jax.vmap for a grid."
        )
    if penalty.ndim < 2:
        checker.strengths("penalty", penalty)
        return cast(penalty, data.weights.dtype)
    penalty = (penalty + penalty.T) / 2
    with np.errstate(all="ignore"):
        ok = is_semidefinite(concrete_value(penalty))
    name, remedy = "That penalty is finite and positive semi-definite", "Build it as D.T @ D."
    checker.require(ok, ok, name, "must hold", remedy, Status.BAD_PENALTY)
    return cast(penalty, data.weights.dtype)
