"""The fields of a model, each of which declares what it is, and the pytree that they make."""

import dataclasses
import enum
import numbers
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import jax
import numpy as np

from hazax._core.arrays import concrete_value, is_float, is_key, namespace
from hazax._core.checks import Checker, check_choice
from hazax._core.roles import AnyArray
from hazax.errors import Status
from hazax.interop.arguments import Nested
from hazax.interop.exchange import library_of, take_in

_RULES = {
    "real": "must be finite",
    "positive": "must be positive and finite",
    "correlation": "must be a correlation, from -1 to 1",
}


class Parameter(NamedTuple):
    """The arguments of `parameter`, and whether it is a vector of `coefficients`."""

    domain: str = "real"
    vector: bool = False
    intercept_of: str | None = None
    by_stratum: bool = False
    pinned: bool = False
    is_coefficients: bool = False
    takes_offset: bool = False
    pytree: bool = False

    @property
    def is_positive(self) -> bool:
        return self.domain == "positive"

    def is_by_row(self, value: AnyArray) -> bool:
        """Whether `value` has a leading axis of rows."""
        return not self.pytree and np.ndim(value) == self.vector + 1

    def admits(self, value: AnyArray) -> AnyArray:
        if self.domain == "correlation":
            return abs(value) <= 1
        return (value > (0 if self.is_positive else -np.inf)) & (value < np.inf)

    def unconstrained(self, value: AnyArray) -> AnyArray:
        xp = namespace(value)
        return {"real": xp.asarray, "positive": xp.log, "correlation": xp.arctanh}[self.domain](value)

    def constrained(self, free: AnyArray) -> AnyArray:
        xp = namespace(free)
        return {"real": xp.asarray, "positive": xp.exp, "correlation": xp.tanh}[self.domain](free)

    def unconstrained_name(self, name: str) -> str:
        return {"real": name, "positive": f"log({name})", "correlation": f"atanh({name})"}[self.domain]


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
    pytree: bool = False,
) -> Any:
    """Declare a field of a `Model` as a parameter: a number or a vector, or one of them for each row.

    A field that declares nothing is any pytree of real arrays, as with `pytree=True`; or a fixed setting, if it
    is annotated `int`, `bool` or `str`.

    Args:
        default: its value if none is given.
        domain: "real", "positive" or "correlation". A positive one is fitted as its logarithm.
        vector: whether it is a list of numbers.
        intercept_of: the name of the coefficients whose intercept it is, or if positive, whose intercept its
            logarithm is. A fit can then centre the columns.
        by_stratum: whether it is part of the baseline, which strata do not share.
        pinned: whether no optimiser may move it, as with breakpoints.
        pytree: whether it is any array or pytree, such as a network's weights. All the rows share it.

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
    role = Parameter(domain, vector, intercept_of, by_stratum, pinned, pytree=pytree)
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
    """A field that declares nothing is any pytree, unless its annotation says that it is a setting."""

    def undeclared(field: dataclasses.Field[Any]) -> Any:
        return Holds.STATIC if field.type in (int, bool, str, "int", "bool", "str") else Parameter(pytree=True)

    return {field.name: field.metadata.get("role") or undeclared(field) for field in dataclasses.fields(kind)}


def is_constant_object(value: Any) -> bool:
    """Whether it is neither numbers nor a tree, as a function or a name is."""
    return (
        jax.tree_util.all_leaves([value]) and not hasattr(value, "__array__") and not isinstance(value, numbers.Number)
    )


def as_held(value: Any, role: Parameter) -> Any:
    """A parameter as a model keeps it: numbers as floats, in the array type that they came in."""
    if role.pytree and not all(isinstance(leaf, numbers.Real) for leaf in jax.tree.leaves(value)):
        if is_constant_object(value):
            return value
        return jax.tree.map(lambda leaf: jax.tree_util.Partial(leaf) if callable(leaf) else leaf, value)
    if role.pytree and not isinstance(value, numbers.Real | list | tuple):
        return value
    if library_of(value) == "numpy":
        value = () if value is None and role.is_coefficients else value
        value = namespace(value).array(value)
        value = value.astype(float) if value.dtype.kind in "iu" else value
    if role.vector and not value.ndim:
        return value.reshape(1)
    is_column = not role.vector and not role.pytree and value.ndim == 2 and value.shape[1] == 1
    return value[:, 0] if is_column else value


class LossChecker(Checker):
    """Lets through a parameter that has overflowed, since a loss of it is NaN and no error."""


def has_overflowed(value: AnyArray) -> AnyArray:
    """Whether a value that its domain does not admit may have come from one that it does."""
    return (value == 0) | ~(abs(value) < np.inf)


def check_parameter(name: str, value: Any, role: Parameter, checker: Checker, may_be_by_row: bool = False) -> None:
    """The values of each row are left for the model's methods, which know the rows that count."""
    if is_key(value):
        return
    with jax.enable_x64(True):
        value = concrete_value(take_in(value))
    is_by_row = may_be_by_row and role.is_by_row(value)
    is_numbers = is_float(value) or value.dtype.kind in ("biu" if role.pytree else "iu")
    if not is_numbers or not (role.pytree or is_by_row or value.ndim == role.vector):
        kind = "a pytree of arrays" if role.pytree else "a list of numbers" if role.vector else "one number"
        raise ValueError(
            f"{name} must be {kind}{', or one for each row' * (may_be_by_row and not role.pytree)}, not {value!r}."
        )
    ok = role.admits(value)
    if role.pytree or isinstance(checker, LossChecker):
        ok = ok | has_overflowed(value)
    if is_by_row:
        return
    checker.require(ok, value, name, _RULES[role.domain], "Correct that parameter.", Status.BAD_PARAMETER)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(parameter, coefficients, holding))
class Pytree(Nested):
    """Subclasses become frozen dataclasses and pytrees."""

    _pinned: ClassVar[tuple[str, ...]] = ()
    """The pinned parameters that were not traced when the model was made, and so are no leaves."""
    _constants: ClassVar[tuple[str, ...]] = ()
    """The fields that declare nothing and hold no array."""

    def roles(self) -> dict[str, Any]:
        """What each field is."""
        return field_roles(type(self))

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        static = [name for name, role in field_roles(cls).items() if role is Holds.STATIC]
        fields = [name for name in field_roles(cls) if name not in static]

        def flatten(model: Any) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(model)
            pinned = tuple((name, values[name].shape, tuple(values[name].ravel().tolist())) for name in model._pinned)
            constants = tuple((name, values[name]) for name in (*static, *model._constants))
            children = (name for name in fields if name not in model._pinned + model._constants)
            return [(jax.tree_util.GetAttrKey(name), values[name]) for name in children], (pinned, constants)

        def unflatten(fixed: tuple[Any, ...], children: Any) -> Any:
            model = object.__new__(cls)  # gradients and batches of parameters need not pass the checks
            pinned = {name: np.array(values, float).reshape(shape) for name, shape, values in fixed[0]}
            known = pinned | dict(fixed[1])
            vars(model).update(zip((name for name in fields if name not in known), children, strict=True), **known)
            vars(model).update(_pinned=tuple(pinned), _constants=tuple(name for name, _ in fixed[1][len(static) :]))
            return model

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)


class Leaf(NamedTuple):
    """One array of a model, or of a part of it."""

    owner: str
    """The path to that part."""
    name: str
    """Of its field."""
    within: str
    """The path to the array within the field, if that is a pytree."""
    shape: tuple[int, ...]
    position: int
    """Among the leaves of the whole."""
    role: Parameter

    @property
    def path(self) -> str:
        return ".".join(filter(None, [self.owner, self.name])) + self.within


def _declared(node: Any, prefix: tuple[Any, ...]) -> Iterator[tuple[str, str, str, Any, Parameter]]:
    name_of = jax.tree_util.keystr
    for path, value in jax.tree.leaves_with_path(node, lambda part: part is not node and isinstance(part, Pytree)):
        if isinstance(value, Pytree):
            yield from _declared(value, prefix + path)
        else:
            yield (
                name_of(prefix).lstrip("."),
                path[0].name,
                name_of(path[1:]),
                value,
                node.roles()[path[0].name],
            )


def leaves_of(models: Any) -> list[tuple[Leaf, AnyArray]]:
    """Of a model, or of a tuple of them, in the order of `jax.tree.leaves`."""
    return [
        (Leaf(owner, name, within, np.shape(value), position, role), value)
        for position, (owner, name, within, value, role) in enumerate(_declared(models, ()))
    ]


def with_leaves(models: Any, replacements: dict[int, AnyArray]) -> Any:
    """With the leaves at these positions replaced."""
    leaves, tree = jax.tree.flatten(models)
    return jax.tree.unflatten(tree, (dict(enumerate(leaves)) | replacements).values())
