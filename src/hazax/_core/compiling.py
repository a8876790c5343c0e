"""What is compiled, and how: by platform, in pieces that many fits share, and only so many programs at a time.

People fit most models once, and a program takes longer to compile than a table of 100,000 rows takes to fit. So on host
data a `stepwise` function runs as Python, and compiles only the `row_kernel`s that it calls. Those know the rows but
not the columns, so few programs serve every model. Traced or device data makes the same text one program.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import THIN, is_spread, namespace, on_host
from hazax._core.internals import QUICK_COMPILATION, check_not_forked, inside_transform
from hazax._core.platforms import HOST, Platforms, default_is_cpu, platforms, target, targeting
from hazax._core.roles import Role, names_with
from hazax._core.threads import borrowing_threads

# A fit's program holds megabytes and hundreds of memory maps, and Linux ends a process that has 65,530 maps.
_MOST_PROGRAMS = 96
SHORT = 3200
"""Up to this many rows, the call of a kernel costs about as much as its work."""
_SMALL = 16 * 2 * SHORT  # numbers in one array


def by_platform(on_cpu: Callable[..., Any], elsewhere: Callable[..., Any], *arguments: Any) -> Any:
    """Choose between two schedules of one computation."""
    return on_cpu(*arguments) if is_host(arguments) else platforms().by_platform(on_cpu, elsewhere, *arguments)


@jax.custom_batching.custom_vmap
def in_every_lane(flag: jax.Array) -> jax.Array:
    """`flag`; under `vmap`, whether it holds in all the lanes, so that a `cond` on it still runs only one branch."""
    return flag


@in_every_lane.def_vmap
def _over_lanes(count: int, is_batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_every_lane(flags.all()), False


def is_host(*trees: Any) -> bool:
    """Whether this is NumPy data, outside any transform, with no accelerator to send it to."""
    return not inside_transform() and namespace(*trees) is np and (target() is HOST or default_is_cpu())


def is_on_one_device(*trees: Any) -> bool:
    """Whether there are JAX arrays, outside any transform, and none is spread over devices."""
    return namespace(*trees) is not np and not inside_transform() and not any(map(is_spread, jax.tree.leaves(trees)))


def as_one_program(is_worth_it: bool, arguments: Any) -> Any:
    """Host `arguments` as JAX arrays, which makes a `stepwise` function of them one program, if that `is_worth_it`.

    It is when the function's loops would spend longer in Python than the 3 s that a solver takes to compile. That is
    judged from the call alone, never from earlier ones, so that equal calls give equal bits.
    """
    return jax.tree.map(jax.numpy.asarray, arguments) if is_worth_it and is_host(arguments) else arguments


def _shapes(tree: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(leaf.shape for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _program(function: Callable[..., Any], takes_options: bool, shapes: Any, _: Platforms) -> Any:
    """JAX keeps a program for as long as its function lives, so each set of shapes gets a function of its own."""
    own = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
    is_small = takes_options and all(
        max(shape, default=0) <= 2 * SHORT and math.prod(shape) <= _SMALL for shape in shapes
    )
    options = QUICK_COMPILATION if is_small else None
    return jax.jit(own, static_argnames=names_with(Role.STATIC, function), compiler_options=options)


def _run(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    check_not_forked()
    takes_options = not inside_transform() and default_is_cpu()  # a nested jit may not have its own
    return _program(function, takes_options, _shapes((args, kwargs)), platforms())(*args, **kwargs)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, in which `Static` arguments are static. It forgets the programs that have gone unused for longest."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _run(function, args, kwargs)

    return call


def stepwise(function: Callable[..., Any], up_to: float = math.inf) -> Callable[..., Any]:
    """A `kernel` whose text also runs on NumPy. It does, on host data whose longest axis is `up_to` this."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_host(args, kwargs):
            return _run(function, args, kwargs)
        shapes = _shapes((args, kwargs))
        if (longest := max((max(shape, default=0) for shape in shapes), default=0)) > up_to:
            return on_host(_run(function, args, kwargs))
        is_thin = longest > SHORT and all(math.prod(shape) <= THIN * longest for shape in shapes)
        # As in a program, what overflows is masked or sets a status.
        with np.errstate(all="ignore"), borrowing_threads(is_thin):
            return function(*args, **kwargs)

    return call


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function that is one program on a device, where each of its operations would be compiled on its own."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _run(function, args, kwargs) if is_on_one_device(args, kwargs) else function(*args, **kwargs)

    return call


def row_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A pass over the rows. On host data it is a program of its own, which answers in NumPy."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_host(args, kwargs):
            return function(*args, **kwargs)
        # Each way to name the default device would compile it again.
        with contextlib.nullcontext() if target() is HOST else targeting(HOST):
            return on_host(_run(function, args, kwargs))

    return call
