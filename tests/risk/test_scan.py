import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, sample

from hazax import cox, risk_sets
from hazax._core.numerics import linalg
from hazax.risk import scan


@pytest.mark.parametrize("schedule", [scan.sequential, scan.parallel])
@pytest.mark.parametrize(("shape", "reverse"), [((1,), False), ((37,), True), ((300, 3), False), ((10_000,), True)])
def test_both_schedules_solve_the_recurrence(x64, schedule, shape, reverse):
    rng = np.random.default_rng(0)
    decay, values = rng.random(shape) * (rng.random(shape) > 0.05), rng.normal(size=shape)
    expected, total = np.empty(shape), 0
    for k in range(shape[0])[:: -1 if reverse else 1]:
        expected[k] = total = decay[k] * total + values[k]

    def solve(*items):
        identity = (jnp.ones(shape[1:]), jnp.zeros(shape[1:]))
        return schedule(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), identity, items, reverse)[1]

    assert_allclose(jax.jit(solve)(decay, values), expected, atol=1e-12)


@pytest.mark.parametrize(("ties", "start"), [("efron", True), ("exact", False)])
def test_the_accelerator_schedules_give_the_definition(monkeypatch, ties, start):
    for module in (scan, linalg):
        monkeypatch.setattr(module, "by_platform", lambda _, elsewhere, *arguments: elsewhere(*arguments))
    data = sample(1, n=23, start=start, strata=True)  # a size that no other test has compiled
    coef = np.array([0.3, -0.2, 150.0 * start])
    risk = risk_sets(data.time, data.event, data.start, data.strata)
    assert_allclose(cox.information(coef, data.X, risk, ties=ties), derivatives(data, coef, ties)[2], atol=1e-10)


def test_the_blocked_gram_matrix_counts_each_row_once(x64):
    rng = np.random.default_rng(0)
    columns, weights = rng.normal(size=(40, 20_001)), rng.normal(size=20_001)
    assert_allclose(linalg.gram(jnp.asarray(columns), jnp.asarray(weights)), columns * weights @ columns.T, atol=1e-9)
