import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import cumulative_hazard, sample

from hazax import TooLargeError, cox, risk_sets

TIMES = np.array([7, 0, 1, 2.5, 3, 1000])
ETA, STRATA = np.array([0.2, -1, 0.5, 0]), np.array([9, -4, 2, 9])


@pytest.fixture
def fitted():
    data = sample(0, start=True, strata=True, weights=True)
    data.event &= data.strata != 2
    risk = risk_sets(data.time, data.event, data.start, data.strata)
    return data, cox.baseline(data.X[:, 0], risk, ties="efron", weights=data.weights)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_curves_follow_the_definition(x64, fitted, wrap):
    data, baseline = fitted
    hazard = np.exp(ETA)[:, None] * [cumulative_hazard(data, data.X[:, 0], "efron", TIMES, s) for s in STRATA]
    curves = wrap(cox.survival)(baseline, ETA, TIMES, STRATA)
    assert_allclose(curves, np.exp(-hazard), rtol=1e-12)
    assert_array_equal(curves[2], 1)

    given = TIMES[[2, 3, 1, 4]]
    conditional = np.minimum(curves / np.asarray(curves)[range(4), [2, 3, 1, 4]][:, None], 1)
    assert_allclose(wrap(cox.survival)(baseline, ETA, TIMES, STRATA, given=given), conditional, rtol=1e-12)

    days = np.arange(60.0)
    daily = cox.survival(baseline, ETA, days, STRATA)
    assert_allclose(wrap(cox.restricted_mean)(baseline, ETA, 6.5, STRATA), daily[:, :7] @ [1, 1, 1, 1, 1, 1, 0.5])
    medians = [days[curve < 0.5][0] if curve[-1] < 0.5 else np.nan for curve in daily]
    assert_array_equal(wrap(cox.quantile)(baseline, ETA, 0.5, STRATA), medians)


def test_a_history_adds_up_its_episodes_even_where_early_hazard_dwarfs_late():
    data = sample(1, start=True)
    late = data.time > 3
    data.start = np.where(late, np.maximum(data.start, 3), data.start)
    baseline = cox.baseline(200.0 * late, risk_sets(data.time, data.event, data.start))
    expected = np.exp(-cumulative_hazard(data, np.zeros(40), "breslow", TIMES))
    assert_allclose(cox.history_survival(baseline, [200.0, 0], [3, 0], [1e4, 3], TIMES), expected, rtol=1e-10)
    with pytest.raises(ValueError, match="another episode"):
        cox.history_survival(baseline, [0, 0], [0, 2], [3, 5], TIMES)


def test_curves_are_differentiable_in_the_training_scores(x64):
    data = sample(2)
    risk = risk_sets(data.time, data.event)

    def curve(scale):
        return cox.survival(cox.baseline(scale * data.X[:, 0], risk, ties="efron"), ETA, TIMES).sum()

    assert_allclose(jax.grad(curve)(0.5), (curve(0.5 + 1e-6) - curve(0.5 - 1e-6)) / 2e-6, rtol=1e-6)


def test_strata_must_be_known(fitted):
    with pytest.raises(ValueError, match="stratified"):
        cox.survival(fitted[1], ETA, TIMES)
    with pytest.raises(ValueError, match="row 1 holds 5"):
        cox.survival(fitted[1], ETA, TIMES, [9, 5, 2, 2])
    curves = jax.jit(lambda strata: cox.survival(fitted[1], ETA, TIMES, strata))(np.array([9, 5, 2, 2]))
    assert np.isnan(curves).all(axis=1).tolist() == [False, True, False, False]


def test_a_result_too_large_for_memory_is_refused(fitted):
    with pytest.raises(TooLargeError, match="fewer `times`"):
        cox.survival(fitted[1], np.zeros(10**6), np.arange(10**6), np.full(10**6, 9))


def test_the_default_quantile_is_the_median():
    """The cumulative hazard is 1/4, 7/12 and 13/12 at the three events, and the median is where it passes log 2."""
    baseline = cox.baseline(np.zeros(4), risk_sets([1, 2, 3, 4], [1, 1, 1, 0]))
    assert cox.quantile(baseline, [0.0]).tolist() == [3]
