"""What every model can do, given its hazard."""

import abc
import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax._core.arrays import cast, concrete_value, is_traced, working_dtype
from hazax._core.checks import Checker, check_matrix
from hazax._core.compiling import SHORT, is_host
from hazax._core.inputs import checked_times, nan_if_failed, unless_overflowed
from hazax._core.internals import inside_torch_transform
from hazax._core.memory import check_curves_fit
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray, ArrayLike, Grid, Leading
from hazax.errors import Status
from hazax.interop.adapter import adapted
from hazax.interop.exchange import take_in
from hazax.models.by_row import check_rows, no_covariates, row_parameters, usable_rows
from hazax.models.data import Data, checked_data
from hazax.models.evaluation import curves_by_pairs, curves_on_grid, weighted_likelihood
from hazax.models.fields import (
    Holds,
    LossChecker,
    Parameter,
    Pytree,
    as_held,
    check_parameter,
    field_roles,
    holding,
    is_constant_object,
)
from hazax.models.naming import by_name, in_order, names_of
from hazax.models.numerics import exponentials, log1mexp, solve_increasing, unit_nodes, where_safe
from hazax.models.rules import check_model, checked_key, checked_study, finished, in_precision
from hazax.models.sampling import Course, Study, draw

_FEW_COLUMNS = 64  # a small prediction copies its rows of X to a shared length


def predictor(beta: Array, X: Array) -> Array:
    """Empty coefficients mean that the model ignores the covariates."""
    if len(beta) > 4:
        return dot(X, beta)
    return sum(
        (X[:, j] * beta[j] for j in range(len(beta))), jnp.zeros(X.shape[0], X.dtype)
    )  # this fuses with its uses


class Model(Pytree, abc.ABC):
    """A distribution of the time to an event, given covariates. Subclasses become frozen dataclasses and pytrees.

    A subclass declares its fields with `parameter` and `coefficients`, and defines `cumulative_at`. Its other `*_at`
    methods follow by autodiff and bisection, and may be overridden for speed. They all take unchecked JAX arrays: X is
    (rows, columns), and the other argument is (..., rows). A declared parameter may be given for each row, and the
    methods then see one row at a time. A field that declares nothing may hold any pytree.

    Example:
        >>> import jax.numpy as jnp
        >>> from hazax import models
        >>> class Ageing(models.Model):
        ...     beta: jnp.ndarray = models.coefficients()
        ...     rate: float = models.parameter(default=1.0, domain="positive", intercept_of="beta")
        ...     growth: float = 0.1
        ...     def cumulative_at(self, time, X):
        ...         return self.rate * jnp.exp(X @ self.beta) * jnp.expm1(self.growth * time) / self.growth
        >>> print(Ageing([0.5]).hazard([0.0, 1.0], [[0.0]]).round(4))
        [[1.     1.1052]]
    """

    POINTWISE: ClassVar[bool] = False
    """Set where the model itself `is_pointwise`, provided that its parts are."""

    feature_names: tuple[str, ...] | None = holding(Holds.STATIC, default=None, kw_only=True, repr=False)
    """The columns of X, by which a frame is read. An estimator's `model_` has them if its data did."""

    def __post_init__(self) -> None:
        vars(self).update({name: as_held(value, role) for name, value, role in self._parameters()})
        held = self._parameters()
        vars(self)["_constants"] = tuple(name for name, value, _ in held if is_constant_object(value))
        for part in self.parts():
            check_model(f"Each part of a {type(self).__name__}", part)
        if not inside_torch_transform():  # no tensor can be read there, and every method checks again
            self.check(Checker())
        pinned = ((name, value) for name, value, role in held if role.pinned and not role.is_by_row(value))
        vars(self)["_pinned"] = tuple(
            name for name, value in pinned if hasattr(value, "shape") and not is_traced(value)
        )
        if self.feature_names is not None:
            self.__dict__["feature_names"] = tuple(map(str, self.feature_names))

    def _parameters(self) -> list[tuple[str, Any, Parameter]]:
        roles = self.roles().items()
        return [(name, getattr(self, name), role) for name, role in roles if isinstance(role, Parameter)]

    def columns_read(self, in_sample: bool) -> tuple[str, ...] | None:
        """The names of the columns of X, or of those in a sample's."""
        return self.column_names(names_of(self)) if in_sample else names_of(self)

    def parts(self) -> Iterator["Model"]:
        for held in (getattr(self, name) for name, role in field_roles(type(self)).items() if role is Holds.MODELS):
            yield from held.values() if isinstance(held, dict) else held if isinstance(held, tuple) else [held]

    def check(self, checker: Checker, n_columns: int | None = None) -> None:
        for name, value, role in self._parameters():
            for leaf in [] if name in self._constants else jax.tree.leaves(value) if role.pytree else [value]:
                check_parameter(name, leaf, role, checker, may_be_by_row=True)
            if role.is_coefficients and n_columns is not None and value.shape[-1] not in (0, n_columns):
                raise ValueError(
                    f"{name} of {type(self).__name__} has {value.shape[-1]} coefficients, but X has {n_columns} "
                    "columns. Give one for each column, or none to ignore X."
                )
        for part in self.parts():
            part.check(checker, n_columns)

    @abc.abstractmethod
    def cumulative_at(self, time: Array, X: Array) -> Array:
        """The cumulative hazard, which is all that a new model must define."""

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

    def is_proper(self) -> Any:
        """Whether its hazard is never negative, where the domains of its parameters do not see to that."""
        return functools.reduce(operator.and_, (part.is_proper() for part in self.parts()), np.True_)

    def specialised(self) -> "Model":
        """The same model, in a form that uses what is known of its values before it is traced."""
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
        X = no_covariates(self) if X is None else X
        check_matrix(X)
        checker.covariates(X)
        self.check(checker, X.shape[1])
        return in_precision((self.specialised(), X), working_dtype(X))

    def curves(self, method: str, times: AnyArray, X: AnyArray, width: int = 1) -> Array:
        """A method of (times, rows) applied to every pair, with the rows first."""
        checker, times = Checker(), checked_times(times)
        model, X = self.prepared(X, checker)
        check_rows(self, X.shape[0], Checker())  # where that is traced, only the rows at fault are spoilt
        rule, remedy = "must not be negative", "Count from 0."
        checker.require(times >= 0, concrete_value(times), "times", rule, remedy, Status.BAD_TIME)
        check_curves_fit(X.shape[0], len(times), 3 * width)
        times = cast(times, X.dtype)
        is_small = is_host(model, times, X) and 0 < len(times) * len(X) <= SHORT and X.shape[1] <= _FEW_COLUMNS
        by_pairs = is_small and model.is_pointwise() and not row_parameters(model)
        curves = (curves_by_pairs if by_pairs else curves_on_grid)(model, times, X, method)
        return nan_if_failed(
            checker.status, unless_overflowed(curves.T, usable_rows(self, X.shape[0]), "The parameters").T
        )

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
    def quantile(self, q: Grid[ArrayLike], X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Find the time by which a share `q` has had the event.

        Args:
            q: a share between 0 and 1, or (Q,) of them.
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n,) times for one `q`, and (n, Q) for several. NaN where the curve never gets there.

        Example:
            >>> from hazax import models
            >>> model = models.ProportionalHazards([0.5], rate=2.0)
            >>> print(model.quantile(0.5, [[0.0]]).round(4))
            [0.3466]
        """
        checker, shares = Checker(), take_in(q)
        checker.shares(shares)
        times = nan_if_failed(checker.status, self.curves("quantile_at", shares, X))
        return times if shares.ndim else times[:, 0]

    @by_name
    def restricted_mean(self, horizon: ArrayLike, X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Compute the expected time without an event up to a horizon, by quadrature.

        Args:
            horizon: one finite time.
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n,) areas under the curves, from 0 to `horizon`.

        Example:
            >>> from hazax import models
            >>> model = models.ProportionalHazards([0.5], rate=2.0)
            >>> print(model.restricted_mean(1.0, [[0.0]]).round(4))
            [0.4323]
        """
        Checker().horizon(horizon)
        return self.curves("area_at", horizon, X)[:, 0]

    @by_name
    def survival(self, times: Grid[ArrayLike], X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Compute the probability of no event so far.

        Args:
            times: (T,) in any order.
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n, T) probabilities.

        Example:
            >>> from hazax import models
            >>> model = models.ProportionalHazards([0.5], rate=2.0)
            >>> print(model.survival([0.0, 1.0], [[0.0]]).round(4))
            [[1.     0.1353]]
        """
        return self.curves("survival_at", times, X)

    @by_name
    def hazard(self, times: Grid[ArrayLike], X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Compute the hazard, which is the slope of the cumulative hazard.

        Args:
            times: (T,) in any order.
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n, T) hazards.

        Example:
            >>> from hazax import models
            >>> model = models.ProportionalHazards([0.5], rate=2.0)
            >>> print(model.hazard([0.0, 1.0], [[0.0]]).round(4))
            [[2. 2.]]
        """
        return self.curves("hazard_at", times, X)

    @by_name
    def cumulative_hazard(self, times: Grid[ArrayLike], X: Leading[ArrayLike | None] = None) -> AnyArray:
        """Compute the cumulative hazard, which is −log of the survival.

        Args:
            times: (T,) in any order.
            X: (n, p) covariates, or `None` if the model has no coefficients.

        Returns:
            (n, T) cumulative hazards.

        Example:
            >>> from hazax import models
            >>> model = models.ProportionalHazards([0.5], rate=2.0)
            >>> print(model.cumulative_hazard([0.0, 1.0], [[0.0]]).round(4))
            [[0. 2.]]
        """
        return self.curves("cumulative_at", times, X)

    @by_name
    def log_likelihood(self, data: Leading[Data]) -> AnyArray:
        """Compute each row's log likelihood, times its weight, and conditional on no event by its `start`.

        Args:
            data: the rows.

        Returns:
            (n,) terms, whose sum is the log likelihood. A row whose parameters have overflowed has NaN.

        Example:
            >>> from hazax import models
            >>> model = models.ProportionalHazards([0.5], rate=2.0)
            >>> print(model.log_likelihood(models.Data([[0.0], [0.0]], [1.0, 1.0], [1, 0])).round(4))
            [-1.3069 -2.    ]
        """
        checker = LossChecker()
        data = checked_data(data, checker, self)
        self.check_outcome(data, checker)
        if data.offset is not None:
            raise ValueError("Only `fit` takes an offset. Add it to X as a column whose coefficient is 1.")
        check_rows(self, len(data.X), checker, kept := concrete_value(data.weights) > 0)
        values = weighted_likelihood(in_precision(self, data.X.dtype), data)
        values = unless_overflowed(values, usable_rows(self, len(data.X)) | ~kept, "The parameters")
        return nan_if_failed(checker.status, values)

    def sample(
        self,
        key: Array | int,
        X: ArrayLike | None = None,
        censoring: "Model | None" = None,
        max_time: ArrayLike = np.inf,
        dependence: ArrayLike = 0.0,
        entry: "Model | None" = None,
        resolution: ArrayLike | None = None,
    ) -> Data:
        """Draw a subject for each row of X, by inversion. The times are differentiable in the parameters.

        Args:
            key: a JAX key, or an integer seed.
            X: (n, p) covariates, or `None` if the model has no coefficients.
            censoring: any model of the censoring time.
            max_time: the end of follow-up, for all or for each. Without any end, a cured subject's time is infinite.
            dependence: the Gaussian-copula correlation of the censoring time with the time of the first event.
            entry: any model of the entry time. A subject who is gone by then is never seen, and has weight 0.
            resolution: times are rounded up to a multiple of this.

        Returns:
            A `Data`, with a fixed number of rows for each subject. Those of weight 0 are padding.

        Example:
            >>> from hazax import models
            >>> model = models.ProportionalHazards([0.5], rate=2.0)
            >>> print(model.sample(0, [[0.0], [1.0], [2.0]], max_time=1.0).time.shape)
            (3,)
        """
        X = in_order(X, names_of(self, censoring, entry))
        names = tuple(map(str, X.columns)) if hasattr(X, "columns") else None
        data = self._sample(key, X, censoring, max_time, dependence, entry, resolution)
        return dataclasses.replace(data, names=self.column_names(names))

    def column_names(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names

    @adapted
    def _sample(
        self,
        key: Any,
        X: Leading[ArrayLike | None],
        censoring: Any,
        max_time: ArrayLike,
        dependence: ArrayLike,
        entry: Any,
        resolution: ArrayLike | None,
    ) -> AnyArray:
        checker = Checker()
        for name, part in {"censoring": censoring, "entry": entry}.items():
            check_model(name, self if part is None else part)
        model, X = self.prepared(no_covariates((self, censoring, entry)) if X is None else X, checker)
        check_rows(self, len(X), checker)
        study = checked_study(Study(censoring, max_time, dependence, entry, resolution), X, checker)
        return nan_if_failed(checker.status, finished(draw(model, checked_key(key), X, study)))
