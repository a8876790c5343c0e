"""The arguments of a call as one flat list of arrays, whatever records they came in."""

import abc
from typing import Any, NamedTuple, Self

import jax

from hazax._core.arrays import is_key, is_sparse
from hazax._core.roles import AnyArray
from hazax._core.sharding import Shards


class Opaque(abc.ABC):
    """A pytree that a pure function takes and gives whole, without turning its arrays into the caller's type."""

    @property
    @abc.abstractmethod
    def anchor(self) -> AnyArray:
        """One of its arrays, which shows where they all are."""

    @abc.abstractmethod
    def split_over(self, shards: Shards | None) -> Self: ...


class Nested:
    """A pytree whose lists and tuples hold further parts. Anywhere else they are arrays, as a user means them."""


def is_opaque(value: Any) -> bool:
    return isinstance(value, Opaque) or is_sparse(value) or is_key(value)


def _is_leaf(value: Any) -> bool:
    return type(value) in (list, tuple) or is_opaque(value)


class FlatArguments(NamedTuple):
    names: list[str]
    """For each leaf, the argument that has it."""
    leaves: list[Any]
    structures: dict[str, Any]
    """For each argument, its pytree structure, or `None` if it is one array."""

    @classmethod
    def of(cls, given: dict[str, Any]) -> "FlatArguments":
        names, leaves, structures = [], [], dict[str, Any]()
        for name, value in given.items():
            if hasattr(value, "__dlpack__"):
                own, structures[name] = [value], None
            else:
                own, structures[name] = jax.tree.flatten(value, is_opaque if isinstance(value, Nested) else _is_leaf)
            names += [name] * len(own)
            leaves += own
        return cls(names, leaves, structures)

    def rebuilt(self, leaves: list[Any]) -> dict[str, Any]:
        """The arguments, with these leaves in place of theirs."""
        remaining = iter(leaves)
        return {
            name: next(remaining) if tree is None else tree.unflatten([next(remaining) for _ in range(tree.num_leaves)])
            for name, tree in self.structures.items()
        }
