"""Rows that a model draws, or gives a likelihood to."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import cast, concrete_value, namespace
from hazax._core.checks import Checker, check_matrix, check_shape
from hazax._core.inputs import checked_weights
from hazax._core.roles import AnyArray, Leading
from hazax.errors import Status
from hazax.interop.exchange import to_host
from hazax.models.by_row import no_covariates

_REAL = ("time", "start", "upper", "entered", "offset")


class Observed(enum.IntEnum):
    """What is known of a multi-state row.

    Example:
        >>> from hazax import models
        >>> print(int(models.Observed.VISITS))
        1
    """

    PATH = 0
    """It stayed in `from_state` until `time`, and was in `to_state` from then."""
    VISITS = 1
    """Only its states at `start` and at `time`."""
    ARRIVAL = 2
    """It entered `to_state` at exactly `time`, as with a death, but from an unknown state."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Data:
    """Rows, each at risk over (start, time]. Only the first three fields are needed, and weight 0 marks padding.

    Example:
        >>> from hazax import models
        >>> data = models.Data([[0.5], [1.5]], time=[2.0, 3.0], event=[1, 0])
        >>> print(data.time)
        [2.0, 3.0]
    """

    X: Leading[AnyArray]
    """(n, p) covariates, or `None`. The other arrays are (n,)."""
    time: AnyArray
    """When each row ends."""
    event: AnyArray
    """0 or False for censoring; otherwise True, or the number of the cause or of the transition, from 1."""
    start: AnyArray = None
    """When it begins; 0 by default."""
    subject_id: AnyArray = None
    """Joins the rows of one subject."""
    weights: AnyArray = None
    """Case weights."""
    upper: AnyArray = None
    """Where it exceeds `time`, the event lies in (time, upper]. A `time` of 0 or NaN is left censoring."""
    from_state: AnyArray = None
    """The state that a multi-state row is in."""
    to_state: AnyArray = None
    """Equal to `from_state` where there was no transition, or NaN there."""
    entered: AnyArray = None
    """When `from_state` was entered, if that was before `start`."""
    observed: AnyArray = None
    """Per row, an `Observed`; `PATH` by default."""
    offset: AnyArray = None
    """A fixed term of the linear predictor, for `fit`."""
    names: tuple[str, ...] | None = dataclasses.field(default=None, metadata={"static": True})
    """Of the columns of X."""

    def per_row(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and name not in ("X", "names")}

    def to_frame(self) -> Any:
        """Make a table of the rows, without the padding. The covariates are x0, x1, ... unless they had names.

        Returns:
            A pandas frame, ready for an estimator's formula.

        Example:
            >>> from hazax import models
            >>> data = models.Data([[0.5], [1.5]], time=[2.0, 3.0], event=[1, 0])
            >>> print(data.to_frame())
                x0  time  event
            0  0.5   2.0      1
            1  1.5   3.0      0
        """
        import pandas as pd

        columns = {name: to_host(values) for name, values in self.per_row().items()}
        X = np.zeros((len(columns["time"]), 0)) if self.X is None else to_host(self.X)
        check_matrix(X)
        frame = pd.DataFrame(X, columns=self.names or [f"x{j}" for j in range(X.shape[1])])
        if clashes := set(frame.columns) & set(columns):
            raise ValueError(f"X has a column called {clashes.pop()!r}, as the outcome does. Rename it.")
        kept = columns.get("weights", np.ones(len(X))) > 0
        frame = frame.assign(**columns)[kept].reset_index(drop=True)
        return frame.drop(columns="weights") if "weights" in frame and (frame["weights"] == 1).all() else frame


def lower_ends(time: AnyArray, start: AnyArray | None, upper: AnyArray, checker: Checker) -> AnyArray:
    """`time`, in which a blank beside a finite `upper` is left censoring: the event came at any time since entry."""
    xp = namespace(time, start, upper)
    time = xp.where((time != time) & xp.isfinite(upper), 0 if start is None else start, time)
    if start is not None:
        checker.intervals((start >= 0) & ((start < time) | ((start == time) & (time < upper))) | (time != time), start)
    return time


def check_upper(upper: AnyArray, time: AnyArray, event: AnyArray, checker: Checker) -> AnyArray:
    """Return `upper`, equal to `time` wherever it gives no interval."""
    xp, given = namespace(upper, time, event), upper == upper
    remedy = "An event lies in (time, upper]. For an exact one, leave upper missing or equal to time."
    checker.require(~(upper < time), upper, "upper", "must not come before time", remedy, Status.BAD_TIME)
    ok = ~given | (upper == time) | (xp.isfinite(upper) == (event != 0))
    rule = "must be finite where event is 1, and infinite or missing where it is 0"
    checker.require(ok, upper, "upper", rule, remedy, Status.BAD_TIME)
    return xp.where(given & (event != 0), upper, time)


def checked_data(data: Data, checker: Checker, model: Any = None) -> Data:
    """In one precision, with weights, and with harmless values in the rows of weight 0."""
    if not isinstance(data, Data):
        raise TypeError(f"data must be a models.Data(X, time, event), not a {type(data).__name__}.")
    if data.X is None:
        data = dataclasses.replace(data, X=no_covariates(model, len(check_shape("time", data.time))))
    check_matrix(data.X)
    rows = {name: check_shape(name, values, len(data.X)) for name, values in data.per_row().items()}
    weights = checked_weights(rows.pop("weights", None), len(data.X), data.X, checker)
    checker.covariates(data.X, weights)
    xp, kept = namespace(rows, data.X, weights), weights > 0
    for name in {*_REAL, "event"} & set(rows):
        values = rows[name] if name == "event" else cast(rows[name], weights.dtype)
        rows[name] = xp.where(kept, values, name in ("time", "upper"))
    if "upper" in rows:
        rows["time"] = lower_ends(rows["time"], rows.get("start"), rows["upper"], checker)
    if "from_state" in rows and "to_state" in rows:
        is_blank = (rows["to_state"] != rows["to_state"]) & (rows["event"] == 0)
        rows["to_state"] = xp.where(is_blank, rows["from_state"], rows["to_state"])
    time = concrete_value(rows["time"])
    start = concrete_value(rows.get("start"))
    remedy = "Only a censored time may be infinite."
    ok = (time >= 0) & ((time < np.inf) | (rows["event"] == 0))
    checker.require(ok, time, "time", "must not be negative, missing or infinite", remedy, Status.BAD_TIME)
    if start is not None and "upper" not in rows:
        checker.intervals((start >= 0) & (start < time), start)
    if "offset" in rows:
        checker.finite("offset", rows["offset"])
    if "upper" in rows:
        rows["upper"] = check_upper(rows["upper"], rows["time"], rows["event"], checker)
    return Data(xp.where(kept[:, None], cast(data.X, weights.dtype), 0), weights=weights, **rows)
