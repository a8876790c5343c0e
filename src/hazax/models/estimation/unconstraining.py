"""A model's parameters on scales that an optimiser or a sampler can move freely."""

from collections.abc import Callable, Collection
from typing import Any

from hazax._core.roles import AnyArray, Static
from hazax.interop.adapter import adapted
from hazax.models.base import Model
from hazax.models.estimation.parameters import free_leaves
from hazax.models.fields import with_leaves
from hazax.models.rules import check_model


@adapted
def _free_values(model: Model, fixed: Static[tuple[str, ...]]) -> Any:
    return {leaf.path: leaf.role.unconstrained(value).copy() for leaf, value in free_leaves(model, fixed) if value.size}


@adapted
def _rebuilt(parameters: Any, model: Model, fixed: Static[tuple[str, ...]]) -> Any:
    leaves = {leaf.path: leaf for leaf, value in free_leaves(model, fixed) if value.size}
    if not isinstance(parameters, dict) or parameters.keys() != leaves.keys():
        raise ValueError(f"parameters must be a dictionary with the keys {list(leaves)}, as unconstrained gave it.")
    return with_leaves(model, {leaf.position: leaf.role.constrained(parameters[path]) for path, leaf in leaves.items()})


def unconstrained(model: Model, fixed: Collection[str] = ()) -> tuple[dict[str, AnyArray], Callable[[Any], Any]]:
    """Split a model into real parameters without constraints, and a function that makes a model of them again.

    Positive parameters become their logarithms, and correlations their inverse hyperbolic tangents. Breakpoints, knots
    and arrays of integers stay as they are. Every other array is a parameter, so keep a network's running statistics
    out of the model. A prior is on these scales: no Jacobian is added.

    Args:
        model: any model, with the starting values.
        fixed: the names of further parameters to leave as they are, as for `fit`.

    Returns:
        A dictionary of arrays, keyed by their paths in the model, and the differentiable function `rebuild` of it.

    Example:
        >>> from hazax import models
        >>> parameters, rebuild = models.unconstrained(models.ProportionalHazards([0.5], rate=2.0), fixed=["shape"])
        >>> print(sorted(parameters), parameters["rate"].round(4))
        ['beta', 'rate'] 0.6931
        >>> print(rebuild(parameters | {"rate": 0.0}).rate)
        1.0
    """
    check_model("model", model)
    names = (fixed,) if isinstance(fixed, str) else tuple(fixed)
    return _free_values(model, names), lambda parameters: _rebuilt(parameters, model, names)
