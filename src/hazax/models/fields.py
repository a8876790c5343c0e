"""The fields of a model, each of which declares what it is, and the pytree that they make."""

import dataclasses
import enum
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import jax
import numpy as np

from hazax._core.arrays import concrete_value
from hazax._core.checks import Checker, check_choice
from hazax.errors import Status
from hazax.interop.exchange import take_in

_DECLARE_VECTORS = " A model of your own declares a vector with models.coefficients or models.parameter."


class Parameter(NamedTuple):
    """The arguments of `parameter`, and whether it is a vector of `coefficients`."""

    domain: str = "real"
    vector: bool = False
    intercept_of: str | None = None
    by_stratum: bool = False
    pinned: bool = False
    is_coefficients: bool = False
    takes_offset: bool = False

    @property
    def is_positive(self) -> bool:
        return self.domain == "positive"


class Holds(enum.Enum):
    """A field that is no parameter."""

    MODELS = "another model, or a tuple or a dictionary of them"
    STATIC = "no array, so that each of its values has a program of its own"


def parameter(
    *,
    default: Any = dataclasses.MISSING,
    domain: str = "real",
    vector: bool = False,
    intercept_of: str | None = None,
    by_stratum: bool = False,
    pinned: bool = False,
) -> Any:
    """Declare a field of a `Model` as a parameter. A field that declares nothing is one real number.

    Args:
        default: its value if none is given.
        domain: "real", "positive" or "correlation". A positive one is fitted as its logarithm.
        vector: whether it is a list of numbers.
        intercept_of: the name of the coefficients whose intercept it is, or if positive, whose intercept its
            logarithm is. A fit can then centre the columns.
        by_stratum: whether it is part of the baseline, which strata do not share.
        pinned: whether no optimiser may move it, as with breakpoints.

    Returns:
        A dataclass field.

    Example:
        >>> from hazax import models
        >>> class Rayleigh(models.Model):
        ...     scale: float = models.parameter(domain="positive")
        ...     def cumulative_at(self, time, X):
        ...         return (time / self.scale) ** 2
        >>> print(Rayleigh(2.0).scale)
        2.0
    """
    check_choice("domain", domain, ("real", "positive", "correlation"))
    role = Parameter(domain, vector, intercept_of, by_stratum, pinned)
    return dataclasses.field(default=default, metadata={"role": role})


def coefficients(*, takes_offset: bool = True) -> Any:
    """Declare a field of a `Model` as a vector with a coefficient for each column of X, or none to ignore X.

    Args:
        takes_offset: whether a fit adds the data's offset to its linear predictor.

    Returns:
        A dataclass field.

    Example:
        >>> import jax.numpy as jnp
        >>> from hazax import models
        >>> class Exponential(models.Model):
        ...     beta: jnp.ndarray = models.coefficients()
        ...     def cumulative_at(self, time, X):
        ...         return time * jnp.exp(X @ self.beta)
        >>> print(Exponential([1, 2]).beta)
        [1. 2.]
    """
    return dataclasses.field(metadata={"role": Parameter(vector=True, is_coefficients=True, takes_offset=takes_offset)})


def holding(role: Holds, **options: Any) -> Any:
    return dataclasses.field(metadata={"role": role}, **options)


def field_roles(kind: Any) -> dict[str, Any]:
    """A field that declares nothing is one real number."""
    return {field.name: field.metadata.get("role", Parameter()) for field in dataclasses.fields(kind)}


def check_parameter(name: str, value: Any, role: Parameter, checker: Checker) -> None:
    with jax.enable_x64(True):
        value = concrete_value(take_in(value))
    if value.dtype.kind not in "iuf" or value.ndim != role.vector:
        remedy = "" if role.vector or not value.ndim else _DECLARE_VECTORS
        raise ValueError(
            f"{name} must be {'a list of numbers' if role.vector else 'one number'}, not {value!r}.{remedy}"
        )
    ok, rule = abs(value) < np.inf, "must be finite"
    if role.is_positive:
        ok, rule = ok & (value > 0), "must be positive and finite"
    elif role.domain == "correlation":
        ok, rule = abs(value) <= 1, "must be a correlation, from -1 to 1"
    checker.require(ok, value, name, rule, "Correct that parameter.", Status.BAD_PARAMETER)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(parameter, coefficients, holding))
class Pytree:
    """Subclasses become frozen dataclasses and pytrees."""

    _pinned: ClassVar[tuple[str, ...]] = ()
    """The pinned parameters that were not traced when the model was made, and so are no leaves."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        static = [name for name, role in field_roles(cls).items() if role is Holds.STATIC]
        fields = [name for name in field_roles(cls) if name not in static]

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
