"""Checked, same-precision arguments for the compiled Cox kernels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hazax.arrays import AnyArray, is_traced, namespace, padded_columns, peek
from hazax.checks import Checker, check_matrix, check_shape
from hazax.cox.design import Rows, centred
from hazax.cox.ties import Method, prepare
from hazax.interop.exchange import take_in
from hazax.risk.index import RiskSets
from hazax.sharding import Shards


def working_dtype(values: AnyArray) -> Any:
    """The input's own precision, but at least float32."""
    floating = jnp.issubdtype(values.dtype, np.floating)
    return jax.dtypes.canonicalize_dtype(np.float32 if floating and values.dtype.itemsize < 8 else np.float64)


def cast(values: AnyArray, dtype: Any) -> AnyArray:
    return values if values.dtype == dtype else values.astype(dtype)


def checker_for(risk: RiskSets) -> Checker:
    if not isinstance(risk, RiskSets):
        raise TypeError(f"risk must come from hazax.risk_sets(time, event), not be a {type(risk).__name__}.")
    return Checker(status=risk.status)


def on_same_devices(values: AnyArray, risk: RiskSets, ties: str) -> tuple[AnyArray, RiskSets]:
    """X or eta, and an index whose rows are split as theirs are. Exact ties need all the rows in one place."""
    if ties == "exact":
        return take_in(values), risk.split_over(None)
    return values, risk.split_over(Shards.of(values) or risk.shards)


def checked_weights(weights: AnyArray | None, n_rows: int, like: AnyArray, checker: Checker) -> AnyArray:
    if weights is None:
        return (np if Shards.of(like) else namespace(peek(like))).ones(n_rows, working_dtype(like))
    weights = cast(check_shape("weights", weights, n_rows), working_dtype(like))
    checker.weights(weights)
    return weights


def checked_vector(name: str, values: AnyArray | None, weights: AnyArray, checker: Checker) -> AnyArray:
    """A finite number for each row of positive weight; zeros if `values` is `None`."""
    if values is None:
        return namespace(weights).zeros_like(weights)
    values = cast(check_shape(name, values, len(weights)), weights.dtype)
    checker.finite(name, values, weights)
    return values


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


class Model(NamedTuple):
    coef: AnyArray
    rows: Rows
    method: Method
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
) -> Model:
    """`ties` is the method's name, `max_ties` and `workspace_mib`."""
    checker, (X, risk) = checker_for(risk), on_same_devices(X, risk, ties[0])
    rows = checked_rows(X, risk, weights, offset, checker)
    coef, penalty = checked_coef(coef_name, coef, rows.columns, checker), checked_penalty(penalty, rows, checker)
    return Model(coef, rows, prepare(ties[0], risk, rows.weights, checker, *ties[1:]), penalty, checker)


def unless_bad(status: AnyArray, result: Any) -> Any:
    """`result`, or NaN, with NaN derivatives, if `status` reports bad input."""

    if not is_traced(status) and status == 0:
        return result

    def spoil(values: AnyArray) -> AnyArray:
        if not jnp.issubdtype(values.dtype, np.floating):
            return values
        return values * jnp.where(status == 0, 1, jnp.nan).astype(values.dtype)

    return jax.tree.map(spoil, result)
