"""Bring a cohort to its device as padded columns and a risk-set index."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax._core.arrays import is_sparse, is_spread, namespace, on_host, padded, padded_columns, padded_scores, scatter
from hazax._core.checks import Checker, check_matrix
from hazax._core.compiling import kernel
from hazax._core.roles import AnyArray
from hazax._core.threads import LONG, at_once
from hazax.cox.design import CoxData, centred
from hazax.cox.penalized import candidates
from hazax.cox.ties import TieOptions
from hazax.data.coding import Coding, Matrix
from hazax.data.cohort import Cohort
from hazax.interop.devices import move_to
from hazax.interop.exchange import Location, take_in
from hazax.risk.building import build
from hazax.risk.index import RiskSets

_LARGEST_SCORE = 100  # beyond this, one centre for all the strata could cost digits


class Assembled(NamedTuple):
    """A cohort on a device, padded to a size that data share."""

    columns: AnyArray
    """(columns, rows), dense or sparse, and not centred."""
    offset: AnyArray
    weights: AnyArray
    risk: RiskSets

    def cox_data(self, ties: TieOptions, checker: Checker) -> CoxData:
        check_matrix(self.columns)
        return centred(*self, ties.method(self.risk, self.weights, checker))


def padded_rows(cohort: Cohort, tree: Any, device: str) -> Any:
    """Per-row arrays with as many rows as `assembled` has. Kernels split a sharded cohort's from the host."""
    if device == "cpu" or cohort.shards:
        return jax.tree.map(lambda values: padded(values, cohort.size), on_host(tree))
    return Location.of(cohort.source).padded(move_to(device, tree), cohort.size)


def assembled(cohort: Cohort, device: str) -> Assembled:
    X, n_rows = cohort.X, cohort.n_rows
    if device != "cpu" and not cohort.shards:
        return _assembled_on_gpu(cohort, device)
    if not is_spread(X):
        columns, rest = at_once(lambda: columns_of(cohort, "cpu"), lambda: _indexed(cohort), is_worth_it=n_rows >= LONG)
        return Assembled(columns, *rest)
    layout = scatter(np.arange(n_rows, dtype=np.int32) - n_rows, cohort.given_rows, cohort.n_given) + n_rows
    Checker().covariates(X, layout < n_rows)
    return Assembled(padded_columns(X, cohort.n_given, cohort.n_given), *_indexed(cohort, layout))


def assembled_scores(
    cohort: Cohort, device: str, used: np.ndarray | None, coef: np.ndarray
) -> tuple[Assembled, np.ndarray]:
    """Columns and coefficients that give X[:, used] @ coef. On the host that is one column, which spares copying X."""
    if device == "cpu" and used is None and len(coef) > 1 and namespace(cohort.X) is np and not is_sparse(cohort.X):
        rows = Assembled(padded_scores(cohort.X, coef, cohort.size)[None], *_indexed(cohort))
        if -_LARGEST_SCORE < rows.columns.min() <= rows.columns.max() < _LARGEST_SCORE:
            return rows, np.ones(1)
    rows = assembled(cohort, device)  # which also names a value that is not finite
    return rows._replace(columns=dense_columns(rows.columns, used, device)), coef


def _indexed(cohort: Cohort, layout: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, RiskSets]:
    """The offset, the weights and the index, on the host."""
    values, n_rows = on_host(cohort.values), cohort.n_rows
    risk = build(values.outcome, cohort.checker, cohort.size)
    weights = padded(np.ones(n_rows) if values.sample_weight is None else values.sample_weight, cohort.size, float)
    offset = padded(np.zeros(n_rows) if values.offset is None else values.offset, cohort.size, float)
    cohort.checker.finite("offset", offset)
    return offset, weights, dataclasses.replace(risk, shards=cohort.shards, layout=layout)


def _assembled_on_gpu(cohort: Cohort, device: str) -> Assembled:
    """Everything is padded first, so that no program depends on the number of rows."""
    is_matrix = not isinstance(cohort.X, list) and not is_sparse(cohort.X)
    given = (cohort.X if is_matrix else None, cohort.values.offset, cohort.values.sample_weight, cohort.values.outcome)
    X, offset, weights, outcome = padded_rows(cohort, given, device)
    risk = build(outcome, cohort.checker, cohort.size, cohort.n_rows)
    columns, offset, weights, is_finite = _in_float64(X, offset, weights, risk.event, cohort.n_rows)
    if not jax.device_get(is_finite) or not is_matrix:
        cohort.checker.finite("offset", offset)
        columns = columns_of(cohort, device)
    return Assembled(columns, offset, weights, risk)


def columns_of(cohort: Cohort, device: str) -> AnyArray:
    return checked_columns(cohort.X, cohort.n_rows, cohort.size, cohort.recipe.coding, cohort.checker, device)


@kernel
def _in_float64(X: Array | None, offset: Array | None, weights: Array | None, event: Array, n_rows: Array) -> Any:
    """From padded arguments: the (columns, rows), the offset and the weights, and whether the first two are finite."""
    columns = jnp.zeros((0, len(event))) if X is None else X.astype(np.float64).T
    offset = jnp.zeros(len(event)) if offset is None else offset.astype(np.float64)
    weights = jnp.arange(len(event)) < n_rows if weights is None else weights
    return columns, offset, weights.astype(np.float64), jnp.isfinite(columns).all() & jnp.isfinite(offset).all()


def in_index_order(values: AnyArray, risk: RiskSets) -> AnyArray:
    """A kernel's result with a last axis of rows, which several devices may hold in a layout of their own."""
    if risk.layout is None or not is_spread(values):
        return take_in(values)
    return take_in(values)[..., scatter(np.arange(len(risk.layout)), risk.layout, risk.n_rows)]


def in_callers_rows(values: AnyArray, cohort: Cohort) -> AnyArray:
    """Put back the rows that were left out: NaN for a missing value, and 0 for a weight of 0."""
    if cohort.checker.rows is None:
        return values
    xp = namespace(values)
    source = scatter(np.arange(1, len(values) + 1), cohort.checker.rows, cohort.n_given) + 1
    source[cohort.dropped] = 0
    fillers = [xp.full((1, *values.shape[1:]), filler) for filler in (np.nan, 0.0)]
    return xp.concatenate([*fillers, values])[source]


def checked_columns(X: Matrix, n_rows: int, size: int, coding: Coding, checker: Checker, device: str) -> AnyArray:
    if is_sparse(X):
        columns = padded_columns(X, n_rows, size)
    else:  # a GPU transposes a matrix faster than the host does
        columns = move_to(device, padded_columns(X if isinstance(X, list) else move_to(device, X), n_rows, size))
    checker.covariates(columns.T, names=None if coding.inputs is None else coding.names)
    return columns


def centre_in_place(centre: np.ndarray, columns: AnyArray) -> AnyArray:
    """`checked_columns` less their `centre`. They are a copy already, so on the host they are overwritten."""
    columns -= centre[:, None]
    return columns


def dense_columns(columns: Any, used: np.ndarray | None, device: str) -> AnyArray:
    """The `used` columns. `None` stands for all, which a sparse matrix is not expanded to."""
    if used is not None:
        return move_to(device, candidates.dense(columns, used))
    check_matrix(columns)
    return columns
