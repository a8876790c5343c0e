"""Checked rows, and their way to the device."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from hazax.arrays import (
    AnyArray,
    is_sparse,
    is_spread,
    namespace,
    on_host,
    padded,
    padded_columns,
    padded_scores,
    placed,
)
from hazax.checks import Checker, check_matrix
from hazax.compiling import kernel
from hazax.cores import WORTH_A_THREAD, in_background
from hazax.cox import candidates
from hazax.cox.design import Rows, centred
from hazax.data.columns import rows_of
from hazax.data.design import Coding, Matrix
from hazax.interop.devices import move_to
from hazax.interop.exchange import Home, take_in
from hazax.risk.building import build
from hazax.risk.index import RiskSets
from hazax.risk.sizes import row_capacity
from hazax.sharding import Shards

_OF_THE_LIKELIHOOD = ("time", "event", "start", "strata", "sample_weight", "offset")
_SMALL_STRATUM = 10
_LARGEST_SCORE = 100  # beyond this, one centre for all the strata could cost digits


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a fitted model remembers of its data, to read other data the same way. It holds no rows."""

    coding: Coding
    strata: pd.Index | None
    arguments: frozenset[str]
    """The per-row arguments that the fit had, apart from those in its formula."""
    column_names: dict[str, Any]
    """Those of them that were given as column names."""

    def had(self, role: str) -> bool:
        return role in self.arguments or role in getattr(self.coding.formula, "arguments", ())


@dataclasses.dataclass(frozen=True)
class Cohort:
    """The rows that count, as numbers."""

    source: Any
    """X or the frame, as it was given."""
    X: Matrix
    values: dict[str, AnyArray]
    """The per-row arguments, with labels as codes."""
    levels: dict[str, pd.Index]
    """What those codes stand for."""
    recipe: Recipe
    checker: Checker
    n_given: int
    dropped: np.ndarray
    """The caller's rows that had a missing value. Rows of weight 0 are left out too, but not counted here."""
    size: int
    """The number of rows with padding."""
    shards: Shards | None = None
    """The devices that the rows are split over. If X came split, it still has the rows that were left out."""

    @property
    def n_rows(self) -> int:
        return len(self.values["time"])

    @property
    def given_rows(self) -> np.ndarray:
        """The caller's number for each row."""
        return np.arange(self.n_rows) if self.checker.rows is None else self.checker.rows

    def subset(self, rows: np.ndarray) -> "Cohort":
        values = {role: column[rows] for role, column in self.values.items()}
        for role in {"subject_id", "cluster"} & set(values):  # units are counted by their largest code
            values[role] = np.unique(values[role], return_inverse=True)[1].astype(np.int32)
        checker = Checker(self.checker.names, self.given_rows[rows])
        X, size = rows_of(self.X, rows), row_capacity(len(rows))
        return dataclasses.replace(self, X=X, values=values, checker=checker, size=size)

    def with_values(self, **values: AnyArray) -> "Cohort":
        return dataclasses.replace(self, values=self.values | values)

    @property
    def has_small_strata(self) -> bool:
        """Such as matched sets."""
        return self.recipe.strata is not None and self.n_rows < _SMALL_STRATUM * len(self.recipe.strata)

    def vector_device(self, device: str) -> str:
        """Where the per-row vectors are kept: on the host, if kernels are to split them over devices."""
        return "cpu" if self.shards else device

    def padded(self, role: str, device: str) -> AnyArray | None:
        """One argument, if it was given, with as many rows as `indexed` has."""
        values = self.values.get(role)
        return None if values is None else self._padded_on(self.vector_device(device), values)

    def _padded_on(self, device: str, tree: Any) -> Any:
        if device == "cpu":
            return jax.tree.map(lambda values: padded(values, self.size), move_to(device, tree))
        return Home.of(self.source).padded(move_to(device, tree), self.size)

    def indexed(self, device: str, used: np.ndarray | None = None) -> Rows:
        """`assembled`, with the `used` columns dense and centred."""
        columns, *rest = self.assembled(device)
        return centred(dense_columns(columns, used, device), *rest)

    def scored(self, device: str, used: np.ndarray | None, coef: np.ndarray) -> tuple[Rows, np.ndarray]:
        """Rows and coefficients that give X @ coef. On the host that is their one column, which spares a copy of X."""
        is_on_host = device == "cpu" and namespace(self.X) is np and not is_sparse(self.X)
        if used is not None or len(coef) < 2 or not is_on_host:
            return self.indexed(device, used), coef
        scores, *rest = self._beside_index(lambda: padded_scores(self.X, coef, self.size))
        if not -_LARGEST_SCORE < scores.min() <= scores.max() < _LARGEST_SCORE:
            return self.indexed(device), coef  # which centres each stratum, and names a value that is not finite
        return centred(scores[None], *rest), np.ones(1)

    def assembled(self, device: str) -> tuple[Any, AnyArray, AnyArray, RiskSets]:
        """The checked columns, offset, weights and index on `device`, padded to a size that data share."""
        device, X, n_rows, coding = self.vector_device(device), self.X, self.n_rows, self.recipe.coding
        if device != "cpu":
            return self._assembled_on_gpu(device)
        if not is_spread(X):
            return self._beside_index(lambda: checked_columns(X, n_rows, self.size, coding, self.checker, device))
        layout = placed(np.arange(n_rows, dtype=np.int32) - n_rows, self.given_rows, self.n_given) + n_rows
        Checker().covariates(X, layout < n_rows)
        return self._beside_index(lambda: padded_columns(X, self.n_given, self.n_given), layout)

    def _assembled_on_gpu(self, device: str) -> tuple[Any, AnyArray, AnyArray, RiskSets]:
        """Everything is padded first, so that no program depends on the number of rows."""
        is_matrix = not isinstance(self.X, list) and not is_sparse(self.X)
        given = {role: values for role, values in self.values.items() if role in _OF_THE_LIKELIHOOD}
        X, values = self._padded_on(device, (self.X if is_matrix else None, given))
        outcome = (values["time"], values["event"], values.get("start"), values.get("strata"))
        risk = build(*outcome, self.checker, self.size, self.n_rows)
        weights = values.get("sample_weight")
        columns, offset, weights, is_finite = _in_float64(X, values.get("offset"), weights, risk.event, self.n_rows)
        if not jax.device_get(is_finite) or not is_matrix:
            self.checker.finite("offset", offset)
            columns = checked_columns(self.X, self.n_rows, self.size, self.recipe.coding, self.checker, device)
        return columns, offset, weights, risk

    def _beside_index(
        self, make_columns: Callable[[], Any], layout: np.ndarray | None = None
    ) -> tuple[Any, AnyArray, AnyArray, RiskSets]:
        values, n_rows, size, checker = on_host(self.values), self.n_rows, self.size, self.checker
        with in_background(make_columns, n_rows >= WORTH_A_THREAD) as columns:
            risk = build(values["time"], values["event"], values.get("start"), values.get("strata"), checker, size)
            weights = padded(values.get("sample_weight", np.ones(n_rows)), size, np.float64)
            offset = padded(values.get("offset", np.zeros(n_rows)), size, np.float64)
            checker.finite("offset", offset)
            return columns(), offset, weights, dataclasses.replace(risk, shards=self.shards, layout=layout)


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
    return take_in(values)[..., placed(np.arange(len(risk.layout)), risk.layout, risk.n_rows)]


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
