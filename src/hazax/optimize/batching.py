"""Run many fits in batches that suit the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hazax._core.arrays import broadcasting
from hazax._core.compiling import as_one_program, by_platform
from hazax._core.control import map_items

_MOST_HOST_FITS = 300  # each spends about 6 ms in Python, or half of that if it starts from the fit before
_BYTES_PER_NUMBER = 40  # of a fit's workspace, for each entry of its design and 10 more columns


def fits_within(workspace_mib: float, n_columns: int, n_rows: int) -> int:
    """How many fits may run together."""
    return int(workspace_mib * 2**20) // (_BYTES_PER_NUMBER * (n_columns + 10) * (n_rows + 3 * n_columns))


def for_fits(n_fits: float, arguments: Any, are_warm: bool = False) -> Any:
    """`as_one_program`, for a job of so many fits."""
    suits_host = 0 < n_fits <= _MOST_HOST_FITS * (1 + are_warm)  # only a trace knows the shapes of no results
    return as_one_program(not suits_host, arguments)


def in_batches(fit_one: Callable[[Any], Any], size: int, items: Any) -> Any:
    """`vmap` over `size` items at a time."""
    count = len(jax.tree.leaves(items)[0])
    if min(size, count) <= 1:
        return map_items(fit_one, items)
    if size >= count:
        return jax.vmap(fit_one)(items)
    # A last, smaller batch would be compiled separately, so it is filled with repeats.
    size = -(-count // -(-count // size))
    filled = jax.tree.map(lambda values: jnp.concatenate([values, values[: -count % size]]), items)
    return jax.tree.map(lambda values: values[:count], lax.map(fit_one, filled, batch_size=size))


def with_batch_size(run: Callable[..., Any], most: int, *arguments: Any) -> Any:
    """`run(size, *arguments)`, for as many fits at a time as suit the device.

    That is one on a CPU, where a batch runs no faster, waits for its slowest fit, and takes longer to compile.
    """
    return by_platform(partial(run, 1), partial(run, most), *arguments)


def map_fits(fit_one: Callable[[Any], Any], items: Any, most: int) -> Any:
    """`vmap` over fits, at most `most` at a time."""
    return with_batch_size(partial(in_batches, fit_one), most, items)


def batched_under_vmap(solver: Callable[..., Any]) -> Callable[..., Any]:
    """`solver`, which is not differentiated, with a caller's `vmap` run through `map_fits`."""
    wrapped = jax.custom_batching.custom_vmap(solver)

    @wrapped.def_vmap
    @broadcasting
    def rule(count: int, is_batched: Any, *arguments: Any) -> tuple[Any, Any]:
        (leaves, tree), flags = jax.tree.flatten(arguments), jax.tree.leaves(is_batched)

        def fit_one(own: list[Any]) -> Any:
            remaining = iter(own)
            merged = [next(remaining) if flag else leaf for leaf, flag in zip(leaves, flags, strict=True)]
            return solver(*jax.tree.unflatten(tree, merged))

        results = map_fits(fit_one, [leaf for leaf, flag in zip(leaves, flags, strict=True) if flag], count)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped
