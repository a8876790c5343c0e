"""Checked, same-precision arguments for the compiled Cox kernels."""

from typing import Any, NamedTuple

import numpy as np

from hazax.arrays import AnyArray, cast, namespace, padded_columns
from hazax.checks import Checker, check_matrix
from hazax.cox.design import Rows, centred
from hazax.cox.ties import TieMethod, tie_method
from hazax.inputs import checked_vector, checked_weights
from hazax.interop.exchange import take_in
from hazax.risk.index import RiskSets


def checker_for(risk: RiskSets) -> Checker:
    if not isinstance(risk, RiskSets):
        raise TypeError(f"risk must come from hazax.risk_sets(time, event), not be a {type(risk).__name__}.")
    return Checker(status=risk.status)


def on_same_devices(values: AnyArray, risk: RiskSets, ties: str) -> tuple[AnyArray, RiskSets]:
    """X or eta, and an index whose rows are split as theirs are. Exact ties need all the rows in one place."""
    if ties == "exact":
        return take_in(values), risk.split_over(None)
    return values, risk.split_like(values)


def checked_rows(X: AnyArray, risk: RiskSets, weights: AnyArray, offset: AnyArray, checker: Checker) -> Rows:
    check_matrix(X, risk.n_rows)
    weights = checked_weights(weights, risk.n_rows, X, checker)
    # Traced weights or times make the centring traced, and then JAX does the copy.
    columns = padded_columns(namespace(X, weights, risk).asarray(X), len(X), len(X), weights.dtype)
    checker.covariates(columns.T, weights)
    return centred(columns, checked_vector("offset", offset, weights, checker), weights, risk)


def checked_coef(name: str, coef: AnyArray | None, columns: AnyArray, checker: Checker) -> AnyArray:
    if coef is None:
        return np.zeros(len(columns), columns.dtype)
    if coef.shape != (len(columns),):
        raise ValueError(f"{name} must have one value for each of X's {len(columns)} columns, not shape {coef.shape}.")
    checker.finite(name, coef)
    return cast(coef, columns.dtype)


def checked_penalty(penalty: Any, rows: Rows, checker: Checker) -> AnyArray:
    penalty = namespace(penalty).asarray(penalty)
    checker.penalty(penalty)
    return cast(penalty, rows.weights.dtype)


class CheckedInputs(NamedTuple):
    coef: AnyArray
    rows: Rows
    method: TieMethod
    penalty: AnyArray
    checker: Checker


def checked_model(
    coef: AnyArray,
    X: AnyArray,
    risk: RiskSets,
    weights: AnyArray,
    offset: AnyArray,
    ties: tuple[str, int | None, float],
    penalty: Any = 0.0,
    coef_name: str = "coef",
) -> CheckedInputs:
    """`ties` is the method's name, `max_ties` and `workspace_mib`."""
    checker, (X, risk) = checker_for(risk), on_same_devices(X, risk, ties[0])
    rows = checked_rows(X, risk, weights, offset, checker)
    coef, penalty = checked_coef(coef_name, coef, rows.columns, checker), checked_penalty(penalty, rows, checker)
    return CheckedInputs(coef, rows, tie_method(ties[0], risk, rows.weights, checker, *ties[1:]), penalty, checker)
