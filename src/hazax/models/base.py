"""What every model can do, given its hazard."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, ClassVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax.arrays import AnyArray, cast, concrete_value, is_traced, namespace, working_dtype
from hazax.checks import Checker, check_matrix
from hazax.compiling import SHORT, is_host, kernel, row_kernel
from hazax.errors import Status
from hazax.inputs import checked_times, unless_bad
from hazax.interop.adapter import adapted
from hazax.interop.exchange import library_of
from hazax.linalg import dot
from hazax.memory import check_curves_fit
from hazax.models.data import Data, checked_data
from hazax.models.naming import by_name, in_order, names_of
from hazax.models.numerics import exponentials, log1mexp, solve_increasing, unit_nodes, where_safe
from hazax.models.rules import (
    COEFFICIENTS,
    VECTORS,
    check_model,
    check_parameter,
    checked_key,
    checked_study,
    finished,
    in_precision,
)
from hazax.models.sampling import Course, Study, draw

_FEW_COLUMNS = 64  # a small prediction copies its rows of X to a shared length


def predictor(beta: Array, X: Array) -> Array:
    """Empty coefficients mean that the model ignores the covariates."""
    if len(beta) > 4:
        return dot(X, beta)
    return sum((X[:, j] * beta[j] for j in range(len(beta))), jnp.zeros(len(X), X.dtype))  # this fuses with its uses


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class _Pytree:
    """Subclasses become frozen dataclasses and pytrees."""

    STATIC: ClassVar[tuple[str, ...]] = ()
    PARTS: ClassVar[tuple[str, ...]] = ()
    """The fields that hold other models. Those that are neither static nor parts are parameters."""
    PINNED: ClassVar[tuple[str, ...]] = ()
    """Vectors that no optimiser may move. Unless they were traced when the model was made, they are not leaves."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        static = ("feature_names", *cls.STATIC)
        fields = [field.name for field in dataclasses.fields(cls) if field.name not in static]  # type: ignore[arg-type]

        def flatten(model: Any) -> tuple[list[Any], tuple[Any, ...]]:
            pinned = tuple((name, tuple(getattr(model, name).tolist())) for name in model._pinned)
            keyed = [
                (jax.tree_util.GetAttrKey(name), getattr(model, name)) for name in fields if name not in model._pinned
            ]
            return keyed, (pinned, *(getattr(model, name) for name in static))

        def unflatten(fixed: tuple[Any, ...], values: Any) -> Any:
            model = object.__new__(cls)  # gradients and batches of parameters need not pass the checks
            pinned = {name: np.array(numbers, float) for name, numbers in fixed[0]}
            names = (*(name for name in fields if name not in pinned), *static)
            model.__dict__.update(zip(names, (*values, *fixed[1:]), strict=True), **pinned, _pinned=tuple(pinned))
            return model

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)


class Model(_Pytree):
    """A distribution of the time to an event, given covariates. Subclasses become frozen dataclasses and pytrees.

    The `*_at` methods define it, on unchecked JAX arrays: X is (rows, columns), and the other argument is (..., rows).
    Only `cumulative_at` is needed, as the others follow from it by autodiff and bisection.
    """

    POINTWISE: ClassVar[bool] = False
    """Set where the model itself `is_pointwise`, provided that its parts are."""

    feature_names: tuple[str, ...] | None = dataclasses.field(default=None, kw_only=True, repr=False)
    """The columns of X, by which a frame is read. An estimator's `model_` has them if its data did."""
    _pinned: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name, value in self._parameters().items():
            if library_of(value) == "numpy":
                value = namespace(value).array(value)
                value = value.astype(float) if value.dtype.kind in "iu" else value
            self.__dict__[name] = value.reshape(1) if name in VECTORS and not value.ndim else value
        for part in self.parts():
            check_model(f"Each part of a {type(self).__name__}", part)
        self.check(Checker())
        self.__dict__["_pinned"] = tuple(name for name in self.PINNED if not is_traced(getattr(self, name)))
        if self.feature_names is not None:
            self.__dict__["feature_names"] = tuple(map(str, self.feature_names))

    def _parameters(self) -> dict[str, Any]:
        others = ("feature_names", "_pinned", *self.STATIC, *self.PARTS)
        return {name: value for name, value in vars(self).items() if name not in others}

    def columns_read(self, in_sample: bool) -> tuple[str, ...] | None:
        """The names of the columns of X, or of those in a sample's."""
        return self.column_names(names_of(self)) if in_sample else names_of(self)

    def parts(self) -> Iterator["Model"]:
        for held in (getattr(self, name) for name in self.PARTS):
            yield from held.values() if isinstance(held, dict) else held if isinstance(held, tuple) else [held]

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        for name, value in self._parameters().items():
            check_parameter(name, value, checker)
            if name in COEFFICIENTS and n_columns is not None and len(value) not in (0, n_columns):
                raise ValueError(
                    f"{name} of {type(self).__name__} has {len(value)} coefficients, but X has {n_columns} columns. "
                    "Give one for each column, or none to ignore X."
                )
        for part in self.parts():
            part.check(checker, n_columns)

    def cumulative_at(self, time: Array, X: Array) -> Array:
        """The cumulative hazard, which is all that a new model must define."""
        raise NotImplementedError

    def log_hazard_at(self, time: Array, X: Array) -> Array:
        return jnp.log(jax.jvp(lambda time: self.cumulative_at(time, X), (time,), (jnp.ones_like(time),))[1])

    def time_at(self, cumulative: Array, X: Array) -> Array:
        """The inverse of `cumulative_at`."""
        return solve_increasing(lambda time: self.cumulative_at(time, X), cumulative)

    def knots(self) -> list[Array]:
        """The times at which the hazard may jump."""
        return [knots for part in self.parts() for knots in part.knots()]

    def is_constant(self) -> Any:
        """Whether the hazard does not change with time. The answer may be traced."""
        return False

    def specialised(self) -> "Model":
        """The same model, in a form that uses what is known of its values before it is traced."""
        return self

    def bound_to(self, X: AnyArray) -> "Model":
        """The same model for these rows only, with whatever is quicker to work out from them before tracing."""
        return self

    def course(self, key: Array, X: Array, resolution: Array | None) -> Course:
        draws = exponentials(key, (len(X),), X.dtype)
        return Course(self.time_at(draws, X)[None], jnp.ones((1, 1), bool), draws)

    def at_exit(self, data: Data) -> tuple[Array, Array]:
        """At each row's time, the log hazard of its own kind of event, and the cumulative hazard of all kinds."""
        return self.log_hazard_at(data.time, data.X), self.cumulative_at(data.time, data.X)

    def row_likelihood(self, data: Data) -> Array:
        """Unweighted."""
        X, happened, (log_rate, so_far) = data.X, data.event != 0, self.at_exit(data)
        exact = happened if data.upper is None else happened & (data.upper == data.time)
        value = jnp.where(exact, log_rate, 0) - so_far
        if data.upper is not None:
            # An interval that reaches where nothing survives is right-censored, and its far end might overflow.
            is_bounded = happened & ~exact & (self.cumulative_at(data.upper, X) - so_far < 100)
            gap = self.cumulative_at(jnp.where(is_bounded, data.upper, data.time), X) - so_far
            value += where_safe(is_bounded, log1mexp, gap, 0)
        return value if data.start is None else value + self.cumulative_at(data.start, X)

    def check_outcome(self, data: Data, checker: Checker) -> None:
        """Also checks the parameters, against the data's columns."""
        self.check(checker, data.X.shape[1])
        checker.events(data.event)

    def prepared(self, X: AnyArray, checker: Checker) -> tuple[Any, AnyArray]:
        """The model and X, checked, in X's precision."""
        check_matrix(X)
        checker.covariates(X)
        self.check(checker, X.shape[1])
        return in_precision((self.specialised(), X), working_dtype(X))

    def curves(self, method: str, times: AnyArray, X: AnyArray, width: int = 1) -> Array:
        """A method of (times, rows) applied to every pair, with the rows first."""
        checker, times = Checker(), checked_times(times)
        model, X = self.prepared(X, checker)
        checker.require(
            times >= 0, concrete_value(times), "times", "must not be negative", "Count from 0.", Status.BAD_TIME
        )
        check_curves_fit(len(X), len(times), 3 * width)
        times = cast(times, X.dtype)
        is_small = 0 < len(times) * len(X) <= SHORT and X.shape[1] <= _FEW_COLUMNS
        by_pairs = is_small and is_host(model, times, X) and model.is_pointwise()
        return unless_bad(checker.status, (_curves_by_pairs if by_pairs else _curves)(model, times, X, method))

    def is_pointwise(self) -> bool:
        """Whether each (row, time) pair can be evaluated apart from all others, to the same value at the same cost."""
        return self.POINTWISE and all(part.is_pointwise() for part in self.parts())

    def survival_at(self, time: Array, X: Array) -> Array:
        return jnp.exp(-self.cumulative_at(time, X))

    def hazard_at(self, time: Array, X: Array) -> Array:
        return jnp.exp(self.log_hazard_at(time, X))

    def quantile_at(self, q: Array, X: Array) -> Array:
        time = self.time_at(-jnp.log1p(-q), X)
        return jnp.where(time < jnp.inf, time, jnp.nan)

    def area_at(self, horizon: Array, X: Array) -> Array:
        """In panels between the knots and the times by which the curve has fallen to several levels."""
        levels = jnp.broadcast_to(jnp.array([1e-4, 0.1, 1, 3, 10, 30], X.dtype)[:, None], (6, len(X)))
        knots = jnp.concatenate([jnp.array([0, jnp.inf], X.dtype), *self.knots()])[:, None] + jnp.zeros_like(horizon)
        edges = jnp.concatenate([knots, jax.lax.stop_gradient(self.time_at(levels, X))])
        edges, (nodes, weights) = jnp.minimum(jnp.sort(edges, axis=0), horizon), unit_nodes(X.dtype, 1 / 8)
        widths = jnp.diff(edges, axis=0)

        def add_node(area: Array, node: Any) -> tuple[Array, None]:
            return area + node[1] * widths * self.survival_at(edges[:-1] + node[0] * widths, X), None

        return jax.lax.scan(add_node, jnp.zeros_like(widths), (nodes, weights))[0].sum(axis=0, keepdims=True)

    @by_name
    def quantile(self, q: Any, X: Any) -> Any:
        """The time by which a share `q` has had the event, or NaN: (rows,) for one `q`, and (rows, Q) for several."""
        checker = Checker()
        checker.shares(q)
        times = unless_bad(checker.status, self.curves("quantile_at", q, X))
        return times if q.ndim else times[:, 0]

    @by_name
    def restricted_mean(self, horizon: Any, X: Any) -> Any:
        """The (rows,) expected time without an event, from 0 up to `horizon`."""
        Checker().horizon(horizon)
        return self.curves("area_at", horizon, X)[:, 0]

    @by_name
    def survival(self, times: Any, X: Any) -> Any:
        """The (rows, times) probabilities of no event so far."""
        return self.curves("survival_at", times, X)

    @by_name
    def hazard(self, times: Any, X: Any) -> Any:
        """(rows, times)."""
        return self.curves("hazard_at", times, X)

    @by_name
    def cumulative_hazard(self, times: Any, X: Any) -> Any:
        """(rows, times)."""
        return self.curves("cumulative_at", times, X)

    @by_name
    def log_likelihood(self, data: Data) -> Any:
        """Per row, times its weight, and conditional on no event by its `start`."""
        checker = Checker()
        data = checked_data(data, checker)
        self.check_outcome(data, checker)
        if data.offset is not None:
            raise ValueError("Only `fit` takes an offset. Add it to X as a column whose coefficient is 1.")
        return unless_bad(checker.status, _weighted_likelihood(in_precision(self, data.X.dtype), data))

    def sample(
        self,
        key: Any,
        X: Any,
        censoring: Any = None,
        max_time: Any = np.inf,
        dependence: Any = 0.0,
        entry: Any = None,
        resolution: Any = None,
    ) -> Data:
        """Draw a subject for each row of X, by inversion. The times are differentiable in the parameters.

        Args:
            key: a JAX key, or an integer seed.
            censoring: any model of the censoring time.
            max_time: the end of follow-up, for all or for each. Without any end, a cured subject's time is infinite.
            dependence: the Gaussian-copula correlation of the censoring time with the time of the first event.
            entry: any model of the entry time. A subject who is gone by then is never seen, and has weight 0.
            resolution: times are rounded up to a multiple of this.
        """
        X = in_order(X, names_of(self, censoring, entry))
        names = tuple(map(str, X.columns)) if hasattr(X, "columns") else None
        data = self._sample(key, X, censoring, max_time, dependence, entry, resolution)
        return dataclasses.replace(data, names=self.column_names(names))

    def column_names(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names

    @adapted
    def _sample(
        self, key: Any, X: Any, censoring: Any, max_time: Any, dependence: Any, entry: Any, resolution: Any
    ) -> Any:
        checker = Checker()
        model, X = self.prepared(X, checker)
        study = checked_study(Study(censoring, max_time, dependence, entry, resolution), X, checker)
        return unless_bad(checker.status, finished(draw(model.bound_to(X), checked_key(key), X, study)))


@functools.partial(kernel, static=("method",))
def _curves(model: Model, times: Array, X: Array, method: str) -> Array:
    return jnp.swapaxes(getattr(model, method)(jnp.broadcast_to(times[:, None], (len(times), len(X))), X), 0, 1)


def _curves_by_pairs(model: Model, times: np.ndarray, X: np.ndarray, method: str) -> np.ndarray:
    """`_curves` as one list of (row, time) pairs, repeated to a length that all small predictions share."""
    rows, steps = np.divmod(np.arange(SHORT) % (len(X) * len(times)), len(times))
    values = _at_pairs(model, times[steps], X[rows], method)[: len(X) * len(times)]
    return values.reshape(len(X), len(times), *values.shape[1:])


@functools.partial(row_kernel, static=("method",))
def _at_pairs(model: Model, times: Array, X: Array, method: str) -> Array:
    return getattr(model, method)(times[None], X)[0]


@kernel
def _weighted_likelihood(model: Model, data: Data) -> Array:
    return jnp.where(data.weights > 0, data.weights * model.row_likelihood(data), 0)
