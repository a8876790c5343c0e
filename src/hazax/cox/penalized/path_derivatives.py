"""Give sparse solutions their derivatives, with their zeros held fixed."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax._core.lanes import isolated
from hazax.cox.derivatives import derivatives_at, score_at
from hazax.cox.penalized.working_set import Sample
from hazax.optimize.implicit import Conditions, Minimum, as_minimum
from hazax.optimize.penalties import Penalty


def _gradient(x: Array, sample: Sample, penalty: Penalty, alpha: Array, chosen: Array) -> Array:
    pull = penalty.smooth(x, alpha)[1] + penalty.threshold(alpha) * jnp.sign(x)
    return jnp.where(x != 0, pull - score_at(x, sample.cox_data(chosen)) / sample.weights.sum(), 0)


def _curvature(x: Array, sample: Sample, penalty: Penalty, alpha: Array, chosen: Array) -> tuple[Array, None]:
    hessian = derivatives_at(x, sample.cox_data(chosen)).information / sample.weights.sum()
    hessian += jnp.diag(penalty.ridge(alpha) - penalty.concavity(x, alpha))
    return jnp.where((x != 0) & (x != 0)[:, None], hessian, jnp.eye(len(x), dtype=x.dtype)), None


def as_solutions(size: int, coefs: Array, status: Array, sample: Sample, penalty: Penalty, alphas: Array) -> Array:
    """`coefs`, with the derivatives that keep the nonzero ones, at most `size`, stationary."""

    def at_alpha(sample: Sample, penalty: Penalty, coef: Array, status: Array, alpha: Array) -> Array:
        chosen = jnp.argsort(coef == 0)[:size]
        arguments = (sample, penalty.of_columns(chosen), alpha, chosen)
        return coef.at[chosen].set(
            as_minimum(Conditions(_gradient, _curvature), Minimum(coef[chosen]), status, arguments).x
        )

    return lax.map(jax.checkpoint(lambda item: isolated(at_alpha, sample, penalty, *item)), (coefs, status, alphas))
