import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

from hazax import Status
from hazax.estimators.convergence import verdict
from hazax.optimize.newton import Curvature, Problem, minimize


def test_a_failed_line_search_moves_nothing_and_is_not_convergence(x64):
    start = jnp.zeros(2)

    def value_and_gradient(x):
        """A parabola whose value is not a number anywhere but at the start."""
        return jnp.where((x == start).all(), jnp.sum((x - 1) ** 2), jnp.nan), 2 * (x - 1)

    def curvature(x, nothing):
        return Curvature(*value_and_gradient(x), 2 * jnp.eye(2), jnp.zeros(2)), nothing

    problem = Problem(value_and_gradient, curvature, jnp.ones(()), jnp.ones(2), jnp.zeros(()))
    solution, _ = minimize(problem, start, np.float64(1e-9), np.int32(100), None)
    assert (solution.status, solution.n_iter) == (Status.LINE_SEARCH_FAILED, 0)
    assert_array_equal(solution.final.x, start)
    report = verdict(solution, ["a", "b"], stratified=False)
    assert (report.converged, report.termination_reason) == (False, "line_search_failed")
    assert "line search finds no better point" in report.warning
