"""Differentiate sparse solutions by the implicit function theorem, with their zeros held fixed."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax.cox.fitting import derivatives_at
from hazax.cox.working_set import Sample
from hazax.inputs import unless_bad
from hazax.lanes import gated
from hazax.linalg import dot
from hazax.optimize.penalties import Penalty
from hazax.risk.sums import add_up


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_solutions(size: int, coefs: Array, converged: Array, sample: Sample, penalty: Penalty, alphas: Array) -> Array:
    """`coefs`, with the derivatives that keep the nonzero ones, at most `size`, stationary."""
    return coefs


@as_solutions.defjvp
def _as_solutions_jvp(size: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    coefs = as_solutions(size, *primals)

    def move(coef: Array, converged: Array, alpha: Array, moves: tuple[Any, ...]) -> tuple[None, Array]:
        chosen = jnp.argsort(coef == 0)[:size]
        x, is_active = coef[chosen], coef[chosen] != 0

        def imbalance(sample: Sample, penalty: Penalty, alpha: Array) -> tuple[Array, Array]:
            rows, total = sample.rows(chosen), sample.weights.sum()
            at = derivatives_at(x, rows, sample.method)
            pull = penalty.smooth(coef, alpha)[1] + penalty.threshold(alpha) * jnp.sign(coef)
            return pull[chosen] - dot(rows.columns, at.residuals) / total, at.information / total

        _, change, hessian = jax.jvp(imbalance, (*primals[2:4], alpha), moves, has_aux=True)
        hessian += jnp.diag((primals[3].ridge(alpha) - primals[3].concavity(coef, alpha))[chosen])
        hessian = jnp.where(is_active & is_active[:, None], hessian, jnp.eye(len(x), dtype=x.dtype))
        step = -jnp.linalg.solve(hessian, jnp.where(is_active, change, 0))
        return None, unless_bad(~converged, add_up(step, chosen, len(coef)))

    @jax.checkpoint
    def gated_move(item: tuple[Array, Array, Array, Array]) -> Array:
        return gated(partial(move, *item[:3]), (*tangents[2:4], item[3]), item[:3])[1]

    return coefs, lax.map(gated_move, (coefs, primals[1], primals[4], tangents[4]))
