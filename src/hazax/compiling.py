"""How kernels are compiled: by platform, quickly where the data is small, and only so many at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from hazax.arrays import inside_transform
from hazax.forking import check_not_forked

# A fit's program holds megabytes and hundreds of memory maps, and Linux ends a process that has 65,530 maps.
_MOST_PROGRAMS = 96
# On arrays within this length and size, optimising the code would save under a millisecond a call.
_SHORT, _SMALL = 900, 10_000
_UNOPTIMISED: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_parallel_codegen_split_count": 2,
    "xla_disable_hlo_passes": "simplify-while-loops,while-loop-constant-sinking,while-loop-invariant-code-motion,"
    "reshape-mover,cpu-parallel-task-assigner",
}
if jax.__version_info__ < (0, 11):
    _UNOPTIMISED["xla_cpu_use_fusion_emitters"] = False


def by_platform(on_cpu: Callable[..., Any], elsewhere: Callable[..., Any], *arguments: Any) -> Any:
    """Choose between two schedules of one computation."""
    if jax.default_backend() == "cpu":  # no accelerator exists, so spare tracing its branch
        return on_cpu(*arguments)
    return lax.platform_dependent(*arguments, cpu=on_cpu, default=elsewhere)


@jax.custom_batching.custom_vmap
def in_every_lane(flag: jax.Array) -> jax.Array:
    """`flag`; under `vmap`, whether it holds in all the lanes, so that a `cond` on it still runs only one branch."""
    return flag


@in_every_lane.def_vmap
def _over_lanes(count: int, is_batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_every_lane(flags.all()), False


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _program(function: Callable[..., Any], static: tuple[str, ...], quickly: bool, shapes: Any) -> Any:
    """JAX keeps a program for as long as its function lives, so each set of shapes gets a function of its own."""
    own = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
    return jax.jit(own, static_argnames=static, compiler_options=_UNOPTIMISED if quickly else None)


def kernel(function: Callable[..., Any], static: tuple[str, ...] = (), hot: bool = False) -> Callable[..., Any]:
    """`jax.jit`, which forgets the programs that have gone unused for longest.

    A `hot` kernel runs for long or very often even on small data, so its code is always optimised.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        check_not_forked()
        arrays = [leaf for leaf in jax.tree.leaves((args, kwargs)) if hasattr(leaf, "dtype")]
        shapes = tuple(array.shape for array in arrays)
        is_small = all(math.prod(shape) <= _SMALL and max(shape, default=0) <= _SHORT for shape in set(shapes))
        quickly = is_small and not hot and not inside_transform() and jax.default_backend() == "cpu"
        return _program(function, static, quickly, shapes)(*args, **kwargs)

    call.static = static  # type: ignore[attr-defined]
    return call
