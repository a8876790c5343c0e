"""A model's free parameters as one unconstrained vector: all the coefficients, and then the others."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax._core.arrays import is_float, namespace
from hazax._core.numerics.linalg import combination, dot
from hazax._core.roles import AnyArray
from hazax.models.base import Model
from hazax.models.fields import Leaf, Parameter, field_roles, leaves_of


def _names_of_others(model: Model) -> set[str]:
    """Of the parameters that are no coefficients, pinned ones too."""
    roles = field_roles(type(model)).items()
    own = {name for name, role in roles if isinstance(role, Parameter) and not role.is_coefficients}
    return own.union(*map(_names_of_others, model.parts()))


def free_leaves(model: Model, fixed: tuple[str, ...]) -> list[tuple[Leaf, AnyArray]]:
    for name in set(fixed) - _names_of_others(model):
        raise ValueError(f"fixed names {name!r}, which is not a parameter of the model other than a coefficient.")
    movable = ((leaf, value) for leaf, value in leaves_of(model) if leaf.name not in fixed and not leaf.role.pinned)
    return [(leaf, value) for leaf, value in movable if not leaf.role.pytree or is_float(value)]


class Layout(NamedTuple):
    """Parameters appear without their constraints: positive ones as logarithms."""

    coefficients: tuple[Leaf, ...]
    others: tuple[Leaf, ...]

    @classmethod
    def of(cls, model: Model, fixed: tuple[str, ...], n_columns: int) -> "Layout":
        free = [leaf for leaf, _ in free_leaves(model, fixed)]
        coefficients = tuple(leaf for leaf in free if leaf.role.is_coefficients and leaf.shape == (n_columns,))
        return cls(coefficients, tuple(leaf for leaf in free if not leaf.role.is_coefficients))

    def stratified(self, count: int) -> "Layout":
        """With a scale, or rates, for each of `count` strata. `model` then takes the stratum."""
        others = (leaf._replace(shape=(count, *leaf.shape)) if leaf.role.by_stratum else leaf for leaf in self.others)
        return self._replace(others=tuple(others))

    @property
    def n_coefficients(self) -> int:
        return sum(leaf.shape[0] for leaf in self.coefficients)

    def _spans(self) -> dict[Leaf, slice]:
        leaves = self.coefficients + self.others
        edges = itertools.accumulate((math.prod(leaf.shape) for leaf in leaves), initial=0)
        return {leaf: slice(*span) for leaf, span in zip(leaves, itertools.pairwise(edges), strict=True)}

    def names(self) -> tuple[str, ...]:
        def name(leaf: Leaf, j: int) -> str:
            return leaf.role.unconstrained_name(leaf.path + (f"[{j}]" if leaf.shape else ""))

        return tuple(name(leaf, j) for leaf in self._spans() for j in range(math.prod(leaf.shape)))

    def vector(self, model: Model) -> AnyArray:
        values, xp = jax.tree.leaves(model), namespace(model)
        parts = ((leaf, xp.broadcast_to(values[leaf.position], leaf.shape).ravel()) for leaf in self._spans())
        return xp.concatenate([leaf.role.unconstrained(part) for leaf, part in parts])

    def model(self, template: Model, vector: AnyArray, stratum: AnyArray = None) -> Any:
        values, tree = jax.tree.flatten(template)
        for leaf, span in self._spans().items():
            value = leaf.role.constrained(vector[span]).reshape(leaf.shape)
            values[leaf.position] = value[stratum, ...] if leaf.role.by_stratum and stratum is not None else value
        return jax.tree.unflatten(tree, values)

    def split(self, vector: AnyArray, columns: AnyArray, offset: AnyArray | None) -> tuple[AnyArray, AnyArray]:
        """The (predictors, rows) of (columns, rows), and the other parameters."""
        etas = combination(vector[: self.n_coefficients].reshape(len(self.coefficients), len(columns)), columns)
        return etas if offset is None else etas + self.takes_offset()[:, None] * offset, vector[self.n_coefficients :]

    def part(self, vector: np.ndarray, name: str) -> np.ndarray:
        """The first parameter of that name."""
        for leaf, span in self._spans().items():
            if leaf.name == name:
                return leaf.role.constrained(vector[span]).reshape(leaf.shape)[()]
        raise AttributeError(f"This family has no free parameter {name!r}.")

    def of_predictors(self, template: Model, others: AnyArray, stratum: AnyArray = None) -> Any:
        """The model whose covariates are the linear predictors themselves, one for each vector of coefficients."""
        vector = namespace(others).pad(others, (self.n_coefficients, 0))
        selectors = np.eye(len(self.coefficients), dtype=others.dtype)
        return self.with_coefficients(self.model(template, vector, stratum), selectors)

    def with_coefficients(self, model: Model, vectors: AnyArray) -> Any:
        values, tree = jax.tree.flatten(model)
        for leaf, vector in zip(self.coefficients, vectors, strict=True):
            values[leaf.position] = vector
        return jax.tree.unflatten(tree, values)

    def _levels(self) -> list[Leaf | None]:
        """For each vector of coefficients, the free parameter that acts as its intercept."""
        intercepts = {(leaf.owner, leaf.role.intercept_of): leaf for leaf in self.others}
        return [intercepts.get((own.owner, own.name)) for own in self.coefficients]

    @property
    def can_centre(self) -> bool:
        return None not in self._levels()

    def takes_offset(self) -> np.ndarray:
        """Per linear predictor: those of hazards and times do, and that of a cured fraction does not."""
        return np.array([leaf.role.takes_offset for leaf in self.coefficients], bool)

    def uncentring(self, centre: AnyArray) -> AnyArray:
        """The matrix from the vector for X − centre to the vector for X."""
        spans, xp = self._spans(), namespace(centre)
        identity = np.eye(len(self.names()), dtype=centre.dtype)
        matrix = xp.asarray(identity)
        for own, level in zip(self.coefficients, self._levels(), strict=True):
            if level is not None:
                matrix = matrix - xp.outer(identity[spans[level]].sum(axis=0), dot(centre, identity[spans[own]]))
        return matrix
