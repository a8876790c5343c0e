"""The types of arrays, and the roles that an argument or a field declares in its annotation."""

import enum
import functools
import inspect
from collections.abc import Sequence
from typing import Annotated, Any, Protocol, TypeVar

import jax
import numpy as np

T = TypeVar("T")


class SupportsArray(Protocol):
    """A Torch or CuPy array, or a pandas or polars frame or column."""

    @property
    def shape(self) -> Any: ...


type ArrayLike = np.ndarray | jax.Array | SupportsArray | Sequence[Any] | float
"""What a caller may pass for an array."""
type AnyArray = Any
"""An array whose library only the call decides: NumPy or JAX inside hazax, and the caller's in a result."""


class Role(enum.Enum):
    STATIC = "is no array, and each of its values has a program of its own"
    LEADING = "decides the type and the device of the results, in place of the first argument"
    ORDINAL = "matters only by its order, so no result has a derivative in it"
    GRID = "has no entry for each row"
    SPLIT = "may stay split over devices, as the leading argument does"
    BY_ROW = "has the rows as its last axis, along which it is split over devices"
    BY_TIED_EVENT = "has an entry for each tied event, and is split along those"
    SHARED = "is whole on every device"


Static = Annotated[T, Role.STATIC]
Leading = Annotated[T, Role.LEADING]
Ordinal = Annotated[T, Role.ORDINAL]
Grid = Annotated[T, Role.GRID]
Split = Annotated[T, Role.SPLIT]
ByRow = Annotated[T, Role.BY_ROW]
ByTiedEvent = Annotated[T, Role.BY_TIED_EVENT]
Shared = Annotated[T, Role.SHARED]


@functools.cache
def roles_of(owner: Any) -> dict[str, Role]:
    """The roles that a function's arguments, or a class's fields, declare."""
    annotations = inspect.get_annotations(inspect.unwrap(owner)).items()
    return {name: hint.__metadata__[0] for name, hint in annotations if hasattr(hint, "__metadata__")}


def names_with(role: Role, owner: Any) -> tuple[str, ...]:
    return tuple(name for name, declared in roles_of(owner).items() if declared is role)
