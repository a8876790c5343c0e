"""Start a long fit where a sample of its rows ends. That takes up to a third off its time, and compiles no more."""

import dataclasses

import jax
import numpy as np

from hazax._core.compiling import is_host
from hazax.errors import Status
from hazax.models.estimation.objective import Likelihood, solve
from hazax.models.estimation.rows import LONG_BLOCK
from hazax.optimize.controls import checked_controls
from hazax.optimize.newton import Solution

_FEWEST_ROWS = 3 * LONG_BLOCK
_TOL, _MOST_STEPS = 1e-4, 50


def _pilot_start(likelihood: Likelihood, start: np.ndarray) -> np.ndarray:
    """The sample's solution, or else `start`. If all the rows are separated so is the sample, which then has none."""
    if not is_host(likelihood) or np.count_nonzero(likelihood.data.weights) < _FEWEST_ROWS:
        return start
    kept = np.flatnonzero(likelihood.data.weights)
    rows = kept[np.linspace(0, len(kept) - 1, LONG_BLOCK).astype(int)]
    data, strata = jax.tree.map(lambda values: values[rows], (likelihood.data, likelihood.strata))
    sample = dataclasses.replace(likelihood, columns=likelihood.columns.take(rows, axis=1), data=data, strata=strata)
    solution = solve(sample, checked_controls(start, _TOL, _MOST_STEPS))
    return solution.final.x if solution.status == Status.CONVERGED else start


def solve_with_pilot(likelihood: Likelihood, start: np.ndarray, tol: float, max_iter: int) -> Solution:
    """A row that the sample missed can overflow at the sample's solution. The fit then begins again, from `start`."""
    warm = _pilot_start(likelihood, start)
    solution = solve(likelihood, checked_controls(warm, tol, max_iter))
    if warm is start or solution.status == Status.CONVERGED:
        return solution
    return solve(likelihood, checked_controls(start, tol, max_iter))
