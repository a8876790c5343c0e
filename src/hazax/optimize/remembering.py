"""Spare a run of host solves the evaluations at which one ends and the next begins."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hazax.optimize.newton import Problem


def remembering[Result](function: Callable[[np.ndarray], Result]) -> Callable[[np.ndarray], Result]:
    """`function`, which does not evaluate the same point twice running."""
    latest: dict[bytes, Result] = {}

    def call(x: np.ndarray) -> Result:
        if (key := x.tobytes()) not in latest:
            latest.clear()
            latest[key] = function(x)
        return latest[key]

    return call


def with_memory(problem: Problem) -> Problem:
    remembered = remembering(lambda x: problem.curvature(x, None))

    def curvature(x: np.ndarray, _: Any) -> Any:
        return remembered(x)

    return problem._replace(curvature=curvature)
