"""An elementary symmetric polynomial of any degree in O(rows), as a contour integral.

Let row i fail independently with probability πᵢ = logistic(etaᵢ + tilt). Then for any tilt
    log e_d = Σ softplus(etaᵢ + tilt) − d · tilt + log P(exactly d rows fail).
With the tilt at which about d rows fail, that probability is near its mode, so its Fourier inversion does not cancel,
and the characteristic function dies away within a few nodes of θ = 0.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from hazax._core.arrays import broadcasting

_NODES = 20  # on each side of θ = 0; those left out add less than 1e-12
_MOST_TILT_STEPS = 100


def _probabilities(logits: Array, present: Array) -> tuple[Array, Array]:
    """Of failing and of surviving, each to full relative precision."""
    return jnp.where(present, jax.nn.sigmoid(logits), 0), jnp.where(present, jax.nn.sigmoid(-logits), 1)


def _tilt(eta: Array, present: Array, degrees: Array) -> tuple[Array, Array]:
    """Roughly solve Σπ = d − ¼, which has a root even when every row fails. Also returns the count's variance."""
    target, size = degrees - 0.25, jnp.maximum(present.sum(-1).astype(eta.dtype), 1)
    reach = jnp.abs(jnp.where(present, eta, 0)).max(-1) + jnp.log(8 * size)

    def improve(state: Any) -> Any:
        steps, _, tilt, low, high, _ = state
        fail, survive = _probabilities(eta + tilt[:, None], present)
        excess, variance = fail.sum(-1) - target, jnp.sum(fail * survive, -1)
        done = (jnp.abs(excess) < 0.1 + 0.1 * jnp.sqrt(variance)) | (degrees == 0) | jnp.isnan(excess)
        low, high = jnp.where(excess < 0, tilt, low), jnp.where(excess > 0, tilt, high)
        newton = tilt - excess / variance
        better = jnp.where((low < newton) & (newton < high) & (steps % 4 < 3), newton, (low + high) / 2)
        return steps + 1, done.all(), jnp.where(done, tilt, better), low, high, variance

    guess = jnp.log(jnp.maximum(target, 1) / (size - target)) - jnp.where(present, eta, 0).sum(-1) / size
    start = (jnp.int32(0), jnp.array(False), jnp.clip(guess, -reach, reach), -reach, reach, size)
    state = lax.while_loop(lambda state: (state[0] < _MOST_TILT_STEPS) & ~state[1], improve, start)
    return state[2], state[5]


@jax.custom_jvp
def _log_characteristic(fail: Array, angle: Array) -> tuple[Array, Array]:
    """The real and imaginary parts of Σ log(1 − π + π e^iθ). One product is much cheaper than a log for each row."""
    rotation = lax.complex(-2 * jnp.sin(angle / 2) ** 2, jnp.sin(angle))[:, None]
    product = jnp.prod(1 + fail * rotation, axis=-1)
    return jnp.log(jnp.maximum(jnp.abs(product), jnp.finfo(fail.dtype).tiny)), jnp.angle(product)


@_log_characteristic.defjvp
@broadcasting
def _log_characteristic_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    fail, angle = primals
    dip, sine = 2 * jnp.sin(angle / 2)[:, None] ** 2, jnp.sin(angle)[:, None]
    move = tangents[0] / (1 - 2 * dip * fail * (1 - fail))
    return _log_characteristic(*primals), (jnp.sum(move * (dip * (2 * fail - 1)), -1), jnp.sum(move * sine, -1))


def log_symmetric_sums(
    eta: Array, window: Callable[[Array, Any], tuple[Array, Array]], chunks: Any, degrees: Array
) -> Array:
    """log e_d of exp(eta) over arbitrary sets of rows.

    Args:
        eta: per row.
        window: from `eta` and one chunk, the (batch, rows) scores and whether each is in its set.
        chunks: a pytree with leading axes (chunks, batch).
        degrees: (chunks, batch). A degree of 0 is padding; its result is 0, and a chunk of them costs nothing.
    """
    chunks = (chunks, degrees := degrees.astype(eta.dtype))

    def by_chunk(function: Callable[..., Any], *extra: Array) -> Any:
        def one(items: Any) -> Any:
            (chunk, sizes), *rest = items

            def run() -> Any:
                return function(*window(eta, chunk), sizes, *rest)

            return lax.cond(sizes.any(), run, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(run)))

        # Reverse mode keeps nothing of a chunk, so the workspace does not grow with their number.
        return lax.map(jax.checkpoint(one, prevent_cse=False), (chunks, *extra))

    def integrand(scores: Array, present: Array, sizes: Array, tilt: Array, angles: Array) -> tuple[Array, ...]:
        logits = scores + tilt[:, None]
        fail = _probabilities(logits, present)[0]
        at_node = jax.checkpoint(lambda angle: _log_characteristic(fail, angle), prevent_cse=False)
        return jnp.where(present, jax.nn.softplus(logits), 0).sum(-1), *lax.map(at_node, angles)

    tilt, variance = by_chunk(lambda scores, present, sizes: _tilt(lax.stop_gradient(scores), present, sizes))
    n_nodes = jnp.maximum(2 * _NODES + 1, jnp.ceil(9 * jnp.sqrt(variance) + 8))
    angles = 2 * jnp.pi * jnp.arange(1, _NODES + 1, dtype=eta.dtype)[:, None] / n_nodes[:, None]
    normaliser, modulus, phase = by_chunk(integrand, tilt, angles)
    probability = (1 + 2 * jnp.sum(jnp.exp(modulus) * jnp.cos(phase - degrees[:, None] * angles), axis=1)) / n_nodes
    used = degrees > 0
    return jnp.where(used, normaliser - degrees * tilt + jnp.log(jnp.where(used, probability, 1)), 0)
