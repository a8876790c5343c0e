"""An estimate with each unit's influence on it, from which its errors, and those of its functions, follow."""

import contextlib
import dataclasses
import math
import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from hazax._core.arrays import is_traced, namespace, on_host
from hazax._core.internals import inside_transform
from hazax._core.numerics.linalg import dot
from hazax._core.printing import as_html, format_number
from hazax._core.roles import AnyArray
from hazax.interop.exchange import take_in
from hazax.uncertainty.labels import Meaning, indexed_axes, shared_axes
from hazax.uncertainty.units import IN_SEVERAL, LEFT_OUT

if TYPE_CHECKING:
    import pandas as pd

# The slopes of each operation in its two operands. Writing them out spares arithmetic any compilation.
_SLOPES: dict[Any, Callable[[Any, Any], tuple[Any, Any]]] = {
    operator.add: lambda a, b: (1, 1),
    operator.sub: lambda a, b: (1, -1),
    operator.mul: lambda a, b: (b, a),
    operator.truediv: lambda a, b: (1 / b, -a / b**2),
}


def _in_float64() -> Any:
    return contextlib.nullcontext() if inside_transform() else jax.enable_x64(True)


def _is_elementwise(slope: Callable[[AnyArray], AnyArray], value: AnyArray) -> bool:
    """Whether a linear map is diagonal, judged by two probes. Under a transform that cannot be known."""
    a, b = np.random.default_rng(0).uniform(1, 2, (2, *value.shape)).astype(value.dtype)
    along_a, along_b = slope(a), slope(b)
    if along_a.shape != value.shape or is_traced(along_a):
        return False
    return np.allclose(np.asarray(along_a) / a, np.asarray(along_b) / b, rtol=1e-4, atol=0, equal_nan=True)


def _after_constant(meaning: Meaning, operation: Any, constant: float, is_reversed: bool) -> Meaning:
    """Adding or multiplying by a number carries the limits along, as from a probability to a percentage."""

    def applied(value: float) -> float:
        return operation(constant, value) if is_reversed else operation(value, constant)

    if (is_reversed and operation is operator.truediv) or (constant == 0 and operation is not operator.add):
        return meaning.afresh(meaning.axes)
    shift = applied(meaning.shift)
    is_scaled = operation in (operator.mul, operator.truediv)
    factor = applied(meaning.factor) if is_scaled else meaning.factor * (-1 if is_reversed else 1)
    return meaning._replace(shift=shift, factor=factor)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Values with their standard errors, from `jackknife`, a model's `estimate` or `metrics.estimate`. It is a pytree.

    Index it like an array, and combine estimates with `+`, `-`, `*` and `/`. Each gives a new estimate by the delta
    method. Two estimates must come from the same units, and are then paired.

    Example:
        >>> import hazax
        >>> rows = [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0], ["a", "b", "a", "b", "a", "b"]
        >>> survival = hazax.KaplanMeier().fit(*rows).estimate("survival", *rows, times=[3])
        >>> difference = survival[1] - survival[0]
        >>> print(difference.value.round(3), difference.se.round(3))
        [0.333] [0.385]

    References:
        Efron (1982), The Jackknife, the Bootstrap and Other Resampling Plans, chapter 6.
    """

    _value: AnyArray
    _influence: AnyArray
    """(*shape, units), so that it broadcasts as the value does."""
    _groups: AnyArray
    """Per unit, the number of its group, `LEFT_OUT` or `IN_SEVERAL`."""
    _meaning: Meaning = dataclasses.field(metadata={"static": True})

    __array_ufunc__ = None  # NumPy then leaves `array - estimate` to this class

    def _handed_out(self, values: AnyArray) -> AnyArray:
        location = self._meaning.location
        if location is None or is_traced(values):
            return values
        with jax.enable_x64(True):
            return location.on_this_machine().receive(np.array(values))

    def _check_has_units(self) -> None:
        if not self._meaning.has_units:
            raise ValueError(
                "This estimate comes from a model's covariance alone, so no unit has an influence on it. Use the "
                "model's estimate, or hazax.jackknife."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the value."""
        return self._value.shape

    @property
    def value(self) -> AnyArray:
        """The point estimates."""
        return self._handed_out(self._value)

    @property
    def _se(self) -> AnyArray:
        return namespace(self._influence).linalg.norm(self._influence, axis=-1)

    @property
    def se(self) -> AnyArray:
        """The standard errors, in the shape of the value."""
        return self._handed_out(self._se)

    @property
    def influence(self) -> AnyArray:
        """Per unit, along a first axis: weight times slope, summed over its rows. Labelled units are sorted."""
        self._check_has_units()
        return self._handed_out(namespace(self._influence).moveaxis(self._influence, -1, 0))

    @property
    def covariance(self) -> AnyArray:
        """Over the flattened value."""
        flat = self._influence.reshape(math.prod(self.shape), -1)
        return self._handed_out(dot(flat, flat.T))

    def interval(self, level: float = 0.95, scale: str | None = None) -> tuple[AnyArray, AnyArray]:
        """Find pointwise limits.

        Args:
            level: the coverage.
            scale: where they are symmetric: "identity", "log", "log-log" or "logit". By default that is "log-log" for
                survival, "logit" for other probabilities, "log" for hazards and ratios, and otherwise "identity".

        Returns:
            The lower and the upper limits, each in the shape of the value.

        Example:
            >>> import hazax, numpy as np
            >>> mean = hazax.jackknife(lambda w: w @ np.array([1.0, 2.0, 6.0]) / w.sum(), np.ones(3))
            >>> print(np.round(mean.interval(), 2))
            [0.56 5.44]
        """
        lower, upper = self._meaning.limits(self._value, self._se, level, scale)
        return self._handed_out(lower), self._handed_out(upper)

    def pseudo_values(self) -> AnyArray:
        """Compute value + n · influence for each unit, as R's `pseudo` does. They can be regressed on covariates.

        With groups, each unit gets its own group's value, and n counts that group's units. Indexing leaves out the
        units of the other groups.

        Returns:
            Units, and then the value's axes but that of groups. A unit that has no row which counts has NaN.

        Example:
            >>> import hazax
            >>> rows = [1, 2, 3, 4], [1, 1, 1, 1]
            >>> survival = hazax.KaplanMeier().fit(*rows).estimate("survival", *rows, times=[2])
            >>> print(abs(survival.pseudo_values().T.round(3)))
            [[0. 0. 1. 1.]]

        References:
            Andersen and Pohar Perme (2010), Statistical Methods in Medical Research 19, 71–99.
        """
        self._check_has_units()
        xp, groups = namespace(self), self._groups
        is_counted = groups != LEFT_OUT
        if not self._meaning.has_groups:
            values = self._value[..., None] + is_counted.sum(axis=-1, keepdims=True) * self._influence
            return self._handed_out(xp.moveaxis(xp.where(is_counted, values, np.nan), -1, 0))
        if not is_traced(groups) and (groups == IN_SEVERAL).any():
            raise ValueError("A unit has rows in several groups, so it has no group of its own. Fit without groups.")
        own = xp.maximum(groups, 0)
        sizes = xp.where(groups >= 0, (groups == xp.arange(self.shape[0])[:, None]).sum(axis=1)[own], np.nan)
        influence = xp.moveaxis(self._influence, -1, 0)[xp.arange(len(own)), own]
        return self._handed_out(self._value[own] + (sizes * influence.T).T)

    def map(self, function: Callable[[AnyArray], AnyArray]) -> "Estimate":
        """Estimate a function of the value, by the delta method.

        Args:
            function: from the value to an array, written with `jax.numpy`.

        Returns:
            An `Estimate`. It keeps the labels if the function acts on each value alone.

        Example:
            >>> import hazax, jax.numpy as jnp, numpy as np
            >>> mean = hazax.jackknife(lambda w: w @ np.array([1.0, 2.0, 6.0]) / w.sum(), np.ones(3))
            >>> print(mean.map(jnp.log).se.round(3))
            0.416
        """
        with _in_float64():
            value, slope = jax.linearize(lambda value: jnp.asarray(function(value)), jnp.asarray(self._value))
            parts = value, jax.vmap(slope, -1, -1)(jnp.asarray(self._influence))
            axes = self._meaning.axes if _is_elementwise(slope, self._value) else (None,) * value.ndim
        value, influence = parts if is_traced(parts) else on_host(parts)
        return Estimate(value, influence, self._groups, self._meaning.afresh(axes))

    def exp(self) -> "Estimate":
        """Take the exponential, as from a log hazard ratio to the ratio. The limits and any p-value are carried along.

        Returns:
            An `Estimate` whose intervals are symmetric on the log scale.

        Example:
            >>> import hazax
            >>> X, time, event = [[1], [0], [2], [0], [1], [0]], [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
            >>> ratio = hazax.CoxPH().fit(X, time, event).effect("x0", [1], reference=0).exp()
            >>> print(ratio.value.round(2), *(limit.round(2) for limit in ratio.interval()))
            [1.9] [0.53] [6.86]
        """
        meaning = self._meaning
        is_log_ratio = meaning.is_contrast and meaning.scale == "identity" and meaning.shift == 0
        name = meaning.title.removeprefix("log ") if meaning.title.startswith("log ") else ""
        meaning = meaning.afresh(meaning.axes, "log", is_log_ratio)._replace(quantity=name)
        with _in_float64():
            value = namespace(self._value).exp(self._value)
            return Estimate(value, value[..., None] * self._influence, self._groups, meaning)

    def with_units_of(self, other: "Estimate") -> "Estimate":
        """Declare that another estimate has the same units, in the same order, so that the two can be combined.

        hazax knows units by their rows' times and labels, so it cannot tell that two outcomes are of the same subjects.

        Args:
            other: an estimate with as many units.

        Returns:
            This estimate, which can now be paired with `other`.

        Example:
            >>> import hazax
            >>> relapse, death = ([1, 2, 3, 4], [1, 1, 1, 0]), ([2, 5, 4, 4], [1, 1, 0, 0])
            >>> a, b = (hazax.KaplanMeier().fit(*y).estimate("survival", *y, times=[3]) for y in (relapse, death))
            >>> print((b - a.with_units_of(b)).se)
            [[0.25]]
        """
        return self._with_meaning(fingerprint=other._meaning.fingerprint)

    def table(self, level: float = 0.95, scale: str | None = None) -> "pd.DataFrame":
        """Lay the estimate out as a long frame.

        Args:
            level, scale: as for `interval`.

        Returns:
            A pandas frame with a column for each axis, and then estimate, se, lower and upper. A difference or a
            ratio of two estimates also has p, for no difference.

        Example:
            >>> import hazax
            >>> rows = [1, 2, 3, 4], [1, 1, 1, 1]
            >>> print(hazax.KaplanMeier().fit(*rows).estimate("survival", *rows, times=[2]).table().round(2))
              group  time  estimate    se  lower  upper
            0   all     2       0.5  0.25   0.06   0.84
        """
        from hazax.uncertainty.tables import long_frame  # this loads pandas

        return long_frame(np.asarray(self._value), np.asarray(self._se), self._meaning, level, scale)

    def _is_printable(self) -> bool:
        """JAX also builds pytrees of tracers and of placeholders."""
        return isinstance(self._value, np.ndarray | np.generic | jax.Array) and not is_traced(self)

    def __repr__(self) -> str:
        return (
            self.table().to_string(index=False, float_format=format_number)
            if self._is_printable()
            else f"Estimate({self._value})"
        )

    def _repr_html_(self) -> str:
        return as_html([], self.table().to_html(index=False, border=0, float_format=format_number), [])

    def _with_meaning(self, **meaning: Any) -> "Estimate":
        return dataclasses.replace(self, _meaning=self._meaning._replace(**meaning))

    def __len__(self) -> int:
        return len(self._value)

    def __getitem__(self, index: Any) -> "Estimate":
        positions = namespace(index).arange(math.prod(self.shape)).reshape(self.shape)[index]
        xp = namespace(self, positions)
        value = xp.asarray(self._value).reshape(-1)[positions]
        influence = xp.asarray(self._influence).reshape(math.prod(self.shape), -1)[positions]
        meaning = self._meaning._replace(axes=indexed_axes(self._meaning.axes, value.shape, index))
        return Estimate(value, influence, self._groups_among(positions, meaning), meaning)

    def _groups_among(self, positions: AnyArray, meaning: Meaning) -> AnyArray:
        """The units' groups, once only the values at these flat positions are left."""
        if not self._meaning.has_groups or is_traced(positions):
            return self._groups
        chosen = np.asarray(positions) // math.prod(self.shape[1:])
        numbers = np.full(self.shape[0], LEFT_OUT, np.int32)
        numbers[chosen] = np.indices(chosen.shape)[0] if meaning.has_groups else 0
        xp = namespace(self._groups)
        return xp.where(self._groups < 0, self._groups, xp.take(numbers, xp.maximum(self._groups, 0)))

    def _paired(self, other: "Estimate") -> None:
        counts = self._influence.shape[-1], other._influence.shape[-1]
        fingerprints = {self._meaning.fingerprint, other._meaning.fingerprint} - {None}
        if counts[0] != counts[1] or len(fingerprints) > 1:
            raise ValueError(
                f"These estimates come from different units (of {counts[0]} and {counts[1]}, with other times, labels "
                "or dropped rows), so their covariance is unknown. To compare two samples, fit them as groups. "
                "If the units are the same ones, in the same order, say so with a.with_units_of(b)."
            )

    def _combined(self, operation: Any, other: Any, is_reversed: bool = False) -> "Estimate":
        is_estimate = isinstance(other, Estimate)
        if is_estimate:
            self._paired(other)
        operands = [self, other if is_estimate else take_in(other)][:: -1 if is_reversed else 1]
        values = [part._value if isinstance(part, Estimate) else part for part in operands]
        estimates = [part for part in operands if isinstance(part, Estimate)]
        with _in_float64(), np.errstate(all="ignore"):
            xp, value = namespace(values, estimates), operation(*values)
            terms = zip(operands, _SLOPES[operation](*values), strict=True)
            moves = [
                xp.asarray(slope)[..., None] * part._influence for part, slope in terms if isinstance(part, Estimate)
            ]
            influence = xp.broadcast_to(sum(moves), (*value.shape, moves[0].shape[-1]))
        meaning = self._meaning.afresh(shared_axes([part._meaning.axes for part in estimates], value.shape))
        if not is_estimate:
            if isinstance(other, numbers.Real):
                meaning = _after_constant(self._meaning, operation, float(other), is_reversed)
            return Estimate(value, influence, self._groups, meaning)
        if operation is operator.sub:
            name = self._meaning.contrasted(other._meaning, "difference in")
            meaning = meaning._replace(is_contrast=True, quantity=name)
        elif operation is operator.truediv and self._is_positive() and other._is_positive():
            name = self._meaning.contrasted(other._meaning, "ratio of")
            meaning = meaning._replace(scale="log", is_contrast=True, quantity=name)
        if meaning.fingerprint is None:
            meaning = meaning._replace(fingerprint=other._meaning.fingerprint)
        groups = namespace(estimates).where(self._groups == LEFT_OUT, other._groups, self._groups)
        return Estimate(value, influence, groups, meaning)

    def _is_positive(self) -> bool:
        """Whether a ratio of it belongs on the log scale. A difference could have had either sign."""
        is_difference = self._meaning.is_contrast and (self._meaning.scale != "log" or self._meaning.shift != 0)
        return not is_difference and (is_traced(self._value) or bool((self._value >= 0).all()))

    def __add__(self, other: Any) -> "Estimate":
        return self._combined(operator.add, other)

    def __sub__(self, other: Any) -> "Estimate":
        return self._combined(operator.sub, other)

    def __mul__(self, other: Any) -> "Estimate":
        return self._combined(operator.mul, other)

    def __truediv__(self, other: Any) -> "Estimate":
        return self._combined(operator.truediv, other)

    def __rsub__(self, other: Any) -> "Estimate":
        return self._combined(operator.sub, other, is_reversed=True)

    def __rtruediv__(self, other: Any) -> "Estimate":
        return self._combined(operator.truediv, other, is_reversed=True)

    def __neg__(self) -> "Estimate":
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__


def meaning_of(estimate: Estimate) -> Meaning:
    return estimate._meaning


def relabelled(estimate: Estimate, **meaning: Any) -> Estimate:
    return estimate._with_meaning(**meaning)
