"""The rules for numeric input. Concrete input that breaks one raises; traced input sets a status."""

import numbers
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import concrete_value, is_sparse, is_spread, is_traced, namespace
from hazax._core.explaining import explained
from hazax._core.roles import AnyArray
from hazax._core.sharding import collected
from hazax.errors import Status

_FLOAT32_EXACT = 2**24
EVENT_REMEDY = "Pass a comparison that is true for the event of interest, such as `status == 2` or `status == 'dead'`."


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")


def check_number(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_cause_occurs(cause: int, causes: AnyArray) -> None:
    if not is_traced(causes) and not (causes == cause).any():
        raise ValueError(f"There are no events of cause {cause}. The data has {np.unique(causes).tolist()}.")


def check_shape(name: str, values: AnyArray, n_rows: int | None = None) -> AnyArray:
    """Return `values` as one number a row. A single column counts as that; nothing is broadcast."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} must hold one value a row, but has shape {values.shape}. Pass a single column.")
    check_length(name, values, n_rows)
    return values


def check_length(name: str, values: AnyArray, n_rows: int | None) -> None:
    if n_rows is not None and values.shape[0] != n_rows:
        raise ValueError(
            f"{name} has length {values.shape[0]}, but there are {n_rows} rows. "
            "Give every per-row argument the same rows, in the same order."
        )


def check_same_order(arguments: Mapping[str, Any]) -> None:
    """Rows are matched by position. Refuse pandas indexes that say the same rows stand in different orders."""
    pandas = sys.modules.get("pandas")  # if it is not loaded, nothing has an index
    kinds = (getattr(pandas, "Series", ()), getattr(pandas, "DataFrame", ()))
    indexes = [(name, value.index) for name, value in arguments.items() if isinstance(value, kinds)]
    for name, index in indexes[1:]:
        leader, expected = indexes[0]
        if len(index) == len(expected) and not index.equals(expected) and index.isin(expected).all():
            raise ValueError(
                f"{name} and {leader} have the same pandas index in different orders, so it is unclear which rows "
                f"belong together. Give them one order with .loc, or use .to_numpy() to match by position."
            )


def check_matrix(X: AnyArray, n_rows: int | None = None, name: str = "X", may_be_sparse: bool = False) -> None:
    if is_sparse(X) and not may_be_sparse:
        raise TypeError(f"{name} is a sparse matrix, but this needs a dense one. Pass {name}.toarray().")
    if X.ndim != 2:
        raise ValueError(
            f"{name} must have shape (rows, columns), not {X.shape}. "
            "Use X.reshape(-1, 1) for a single column, or X.reshape(1, -1) for a single row."
        )
    check_length(name, X, n_rows)


class Checker:
    """Applies the rules, and remembers the first that traced input broke.

    Args:
        names: what to call an argument in messages, where that is not its own name.
        rows: the caller's row numbers, where some rows have been left out.
        status: a failure found earlier.
    """

    def __init__(self, names: Mapping[str, str] | None = None, rows: AnyArray | None = None, status: AnyArray = 0):
        self.names = dict(names or {})
        self.rows = rows
        self.status = status

    def require(self, ok: AnyArray, values: AnyArray, name: str, rule: str, remedy: str, status: Status) -> None:
        if is_traced(ok):
            holds = explained(ok.all(), f"{self.names.get(name, name)} {rule}. {remedy}")
            self.status = jnp.where((self.status == 0) & ~holds, np.int32(status), self.status)
        elif not ok.all():
            raise ValueError(f"{self.names.get(name, name)} {rule}, but {self._culprit(ok, values)}. {remedy}")

    def overriding(self, status: AnyArray) -> AnyArray:
        """A solver's `status`, unless the input was bad."""
        return namespace(status, self.status).where(self.status == 0, status, self.status).astype(np.int32)

    def _culprit(self, ok: AnyArray, values: AnyArray) -> str:
        ok, values = (collected(part) if is_spread(part) else part for part in (ok, values))
        bad = np.flatnonzero(~np.asarray(ok))
        held = "such a value" if is_traced(values) else np.ravel(values)[bad[0]]
        if np.ndim(ok) == 0:
            return f"is {held}"
        others = f" ({len(bad)} rows break this rule)" if len(bad) > 1 else ""
        return f"row {bad[0] if self.rows is None else self.rows[bad[0]]} holds {held}{others}"

    def finite(
        self, name: str, values: AnyArray, weights: AnyArray | None = None, status: Status = Status.BAD_COVARIATES
    ) -> None:
        """Rows of weight 0 are deleted rows, so they may hold anything."""
        values, weights = concrete_value(values), concrete_value(weights)
        ok = namespace(values).isfinite(values)
        if weights is not None and (is_traced(ok) or not ok.all()):
            ok = ok | (weights == 0)
        self.require(ok, values, name, "must not be missing or infinite", "Drop or impute such rows.", status)

    def covariates(
        self, X: AnyArray, weights: AnyArray | None = None, names: Sequence[str] | None = None, name: str = "X"
    ) -> None:
        if is_sparse(X):
            entries = X.tocoo()
            for j in np.unique(entries.col[~np.isfinite(entries.data)]).tolist():
                label = j if names is None else repr(names[j])
                self.finite(f"{name} column {label}", X.tocsc()[:, [j]].toarray().ravel(), weights)
            return
        X = concrete_value(X)
        finite = namespace(X).isfinite(X)
        if not is_traced(finite) and finite.all():
            return
        if is_traced(finite, weights):
            self.finite(name, jnp.where(finite.all(axis=1), 0.0, jnp.nan), weights)
        else:
            for j in np.flatnonzero(~np.asarray(finite.all(axis=0))).tolist():
                self.finite(f"{name} column {j if names is None else repr(names[j])}", X[:, j], weights)

    def times(self, time: AnyArray, start: AnyArray | None) -> None:
        for name, values in {"time": time, "start": start}.items():
            if values is None:
                continue
            self.finite(name, values, status=Status.BAD_TIME)
            remedy = "Look for dates subtracted in the wrong order, or count from an earlier origin."
            self.require(values >= 0, values, name, "must not be negative", remedy, Status.BAD_TIME)
            self.float32_digits(name, values)
        if start is not None:
            self.intervals(start < time, start)

    def float32_digits(self, name: str, times: AnyArray) -> None:
        if is_traced(times) and times.dtype == np.float32:
            rule, remedy = "has lost digits in float32", "Count from a later origin, or build risk_sets outside jit."
            self.require(times < _FLOAT32_EXACT, times, name, rule, remedy, Status.BAD_TIME)

    def intervals(self, ok: AnyArray, start: AnyArray) -> None:
        rule = "must come before the row's stop time, by more than rounding"
        remedy = "A row is at risk over the interval (start, stop]; correct or drop rows where that is empty."
        self.require(ok, start, "start", rule, remedy, Status.BAD_TIME)

    def events(self, event: AnyArray) -> AnyArray:
        """Return `event` as booleans."""
        if event.dtype != bool:
            self.finite("event", event, status=Status.BAD_EVENT)
            ok = (event == 0) | (event == 1)
            self.require(ok, event, "event", "must be 0 or 1, or boolean", EVENT_REMEDY, Status.BAD_EVENT)
        return event == 1

    def causes(self, event: AnyArray, most: float = np.inf) -> AnyArray:
        """Return `event` as int32."""
        with np.errstate(invalid="ignore"):
            numbered = event.astype(np.int32)
        rule = "must be 0 for censoring, or the number of a cause" + ("" if most == np.inf else f" from 1 to {most}")
        ok = (numbered == event) & (numbered >= 0) & (numbered <= most)
        self.require(ok, event, "event", rule, "Number the causes from 1.", Status.BAD_EVENT)
        return numbered

    def codes(self, name: str, codes: AnyArray) -> AnyArray:
        """Return group labels as int32."""
        with np.errstate(invalid="ignore"):
            narrow = codes.astype(np.int32)
        remedy = "Number the labels with np.unique(labels, return_inverse=True)[1]."
        self.require(narrow == codes, codes, name, "must be 32-bit integer codes", remedy, Status.BAD_STRATA)
        return narrow

    def weights(self, weights: AnyArray) -> None:
        weights = concrete_value(weights)
        self.finite("weights", weights, status=Status.BAD_WEIGHTS)
        remedy = "Use 0 to leave a row out."
        self.require(weights >= 0, weights, "weights", "must not be negative", remedy, Status.BAD_WEIGHTS)

    def counts(self, weights: AnyArray | None, remedy: str) -> None:
        if weights is not None:
            self.require(weights % 1 == 0, weights, "weights", "must count identical rows", remedy, Status.BAD_WEIGHTS)

    def shares(self, q: AnyArray) -> None:
        self.require((q > 0) & (q < 1), q, "q", "must lie between 0 and 1", "Use 0.5 for the median.", Status.BAD_TIME)

    def horizon(self, horizon: AnyArray) -> None:
        if horizon.ndim:
            raise ValueError(f"horizon must be one time, not shape {horizon.shape}. Call again for each.")
        ok, remedy = (horizon >= 0) & (horizon < np.inf), "Use a time within the follow-up."
        self.require(ok, horizon, "horizon", "must be finite and not negative", remedy, Status.BAD_TIME)

    def strengths(self, name: str, values: AnyArray) -> None:
        ok = (concrete_value(values) >= 0) & (concrete_value(values) < np.inf)
        self.require(
            ok, concrete_value(values), name, "must be finite and not negative", "Use 0 for none.", Status.BAD_PENALTY
        )

    def penalty(self, penalty: AnyArray) -> None:
        if penalty.ndim:
            raise ValueError(f"penalty must be one number, not shape {penalty.shape}. Use jax.vmap for a grid.")
        self.strengths("penalty", penalty)

    def grid(self, name: str, values: AnyArray) -> None:
        if values.ndim != 1 or not len(values):
            raise ValueError(f"{name} must be a list of one or more numbers, not shape {values.shape}.")
        self.strengths(name, values)
