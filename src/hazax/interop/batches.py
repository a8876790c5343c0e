"""Run a loss, with the checks of its input, as one program. A training loop pays for each call at every step."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import aligned_empty
from hazax._core.roles import AnyArray

_COPIED_FREELY = 1 << 16  # bytes, which XLA copies in less time than it takes to align them


def with_padding(rows: Any, size: int) -> Any:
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
