"""Differentiate a minimum by the implicit function theorem.

The gradient g(x, θ) stays 0 as the arguments θ move, so H · dx = −∂g/∂θ · dθ, H being the Hessian. No solver is ever
differentiated, and a fit that failed has NaN derivatives.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

from hazax._core.arrays import broadcasting
from hazax._core.inputs import nan_if_failed
from hazax._core.lanes import moving_leaves
from hazax._core.numerics.linalg import dot, scaled_inverse
from hazax._core.roles import AnyArray


class Conditions(NamedTuple):
    """The derivatives of an objective. Each takes x and then the arguments, and closes over no array."""

    gradient: Callable[..., AnyArray]
    curvature: Callable[..., tuple[AnyArray, Any]]
    """The Hessian, and the `by_products` of a `Minimum`."""
    solve: Callable[..., AnyArray] | None = None
    """From a vector, x and the arguments, that vector divided by the Hessian, if there is a way without forming it."""


class Minimum(NamedTuple):
    """What a solver found. If it gives the Hessian's `inverse`, that is not computed again."""

    x: AnyArray
    inverse: AnyArray | None = None
    by_products: Any = None
    """Values at x that come with the inverse, and are wanted with their derivatives."""


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_minimum(conditions: Conditions, found: Minimum, status: AnyArray, arguments: tuple[Any, ...]) -> Minimum:
    """`found`, with the derivatives of a minimum in the `arguments`. Find it from `stop_gradient(arguments)`."""
    return found


@broadcasting
def _as_minimum_jvp(conditions: Conditions, primals: Any, tangents: Any) -> tuple[Minimum, Minimum]:
    _, status, arguments = primals
    found = as_minimum(conditions, *primals)  # through the rule again, which makes higher derivatives right
    moving, moves, rebuilt = moving_leaves(arguments, tangents[2])
    change = jax.jvp(lambda moved: conditions.gradient(found.x, *rebuilt(moved)), (moving,), (moves,))[1]
    if conditions.solve is not None:
        return found, nan_if_failed(status, Minimum(-conditions.solve(change, found.x, *arguments)))
    if found.inverse is None:
        hessian = conditions.curvature(found.x, *arguments)[0]
        return found, nan_if_failed(status, Minimum(-dot(scaled_inverse(hessian), change)))

    @jax.checkpoint  # most callers differentiate only x, and should not pay to linearise this
    def curvature(x: AnyArray, moved: Any) -> tuple[AnyArray, Any]:
        return conditions.curvature(x, *rebuilt(moved))

    d_x = -dot(found.inverse, change)
    d_hessian, d_by_products = jax.jvp(curvature, (found.x, moving), (d_x, moves))[1]
    d_inverse = -dot(dot(found.inverse, d_hessian), found.inverse)
    return found, nan_if_failed(status, Minimum(d_x, d_inverse, d_by_products))


as_minimum.defjvp(_as_minimum_jvp, symbolic_zeros=True)
