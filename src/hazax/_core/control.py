"""Loops and branches that are Python's on NumPy values, and `lax`'s otherwise, so that a solver is written once."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax

from hazax._core.arrays import namespace
from hazax._core.compiling import is_host
from hazax._core.roles import AnyArray
from hazax._core.threads import side_by_side

_watcher: contextvars.ContextVar[Callable[[float], Any] | None] = contextvars.ContextVar("watcher", default=None)


def while_loop[State](unfinished: Callable[[State], AnyArray], step: Callable[[State], State], state: State) -> State:
    if not is_host(state):
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def fori_loop[State](count: AnyArray, step: Callable[[AnyArray, State], State], state: State) -> State:
    if not is_host(count, state):
        return lax.fori_loop(0, count, step, state)
    return functools.reduce(lambda state, index: step(index, state), range(count), state)


def _unstacked(items: Any) -> Iterator[Any]:
    leaves, tree = jax.tree.flatten(items)
    return (jax.tree.unflatten(tree, item) for item in zip(*leaves, strict=True))


def stacked(results: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


def scan[State](step: Callable[[State, Any], tuple[State, Any]], state: State, items: Any) -> tuple[State, Any]:
    """On the host there must be at least one item."""
    if not is_host(state, items):
        return lax.scan(step, state, items)
    results = []
    for item in _unstacked(items):
        state, result = step(state, item)
        results.append(result)
    return state, stacked(results)


def map_items(function: Callable[[Any], Any], items: Any, in_threads: bool = False) -> Any:
    """`function` of each item along the first axis, stacked. Only the host has threads."""
    if not is_host(items):
        return lax.map(function, items)
    return stacked(side_by_side(function, _unstacked(items), in_threads))


def cond(condition: AnyArray, if_true: Callable[..., Any], if_false: Callable[..., Any], *arguments: Any) -> Any:
    if namespace(condition) is not np:
        return lax.cond(condition, if_true, if_false, *arguments)
    return (if_true if condition else if_false)(*arguments)


def tree_where(condition: AnyArray, if_true: Any, if_false: Any) -> Any:
    """Both are computed already. `condition` is a scalar."""
    if namespace(condition) is np:
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: jax.numpy.where(condition, a, b), if_true, if_false)


def first_true(choices: dict[Any, AnyArray], otherwise: AnyArray) -> AnyArray:
    """The first key whose scalar condition holds, as int32."""
    if namespace(list(choices.values()), otherwise) is np:
        return np.int32(next((key for key, holds in choices.items() if holds), otherwise))
    return jax.numpy.select(list(choices.values()), list(choices), otherwise).astype(np.int32)


def checkpointed(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.checkpoint`, which has nothing to do on the host."""
    return lambda *arguments: (function if is_host(arguments) else jax.checkpoint(function, **options))(*arguments)


@contextlib.contextmanager
def watched_by(watcher: Callable[[float], Any]) -> Iterator[None]:
    """Within the block, a solver on the host tells `watcher` what share of its way it has come."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(share: Callable[[], AnyArray], state: Any) -> None:
    if (watcher := _watcher.get()) is not None and is_host(state):
        watcher(float(share()))
