"""Run a loss, with the checks of its input, as one program. A training loop pays for each call at every step."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import aligned_empty
from hazax._core.checks import check_shape
from hazax._core.roles import AnyArray

_COPIED_FREELY = 1 << 16  # bytes, which XLA copies in less time than it takes to align them


def _with_padding(rows: Any, size: int) -> Any:
    """A tree of host arrays, each with rows of zeros appended up to `size`."""

    def extended(values: np.ndarray) -> np.ndarray:
        result = (aligned_empty if values.nbytes > _COPIED_FREELY else np.empty)(
            (size, *values.shape[1:]), values.dtype
        )
        result[: len(values)], result[len(values) :] = values, 0
        return result

    return jax.tree.map(extended, rows)


def if_valid(program: Callable[..., tuple[Any, AnyArray]], *arguments: Any) -> Any:
    """The result of a `program` that also gives a status, or `None` if the input broke a rule.

    The caller then makes the checks one by one, to name the row.
    """
    result, status = program(*arguments)
    return None if np.asarray(status) else result


def padded_with_slope(program: Callable[..., Any], rows: tuple[Any, Any, Any], size: int, *others: Any) -> Any:
    """`if_valid`, for a loss and its gradient on the host. Batches that are padded to one `size` share a program.

    `rows` are the network's outputs, the outcome, and the weights or `None`.
    """
    outputs, outcome, weights = rows
    weights = np.ones(len(outputs), outputs.dtype) if weights is None else check_shape("weights", weights, len(outputs))
    found = if_valid(program, *_with_padding((outputs, outcome, weights), size), *others)
    return None if found is None else (np.asarray(found[0]), np.asarray(found[1])[: len(outputs)])
