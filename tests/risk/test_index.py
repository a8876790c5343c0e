import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, predictor, sample

from hazax import Status, cox, risk_sets
from hazax.risk.sizes import row_capacity

ETA = np.array([0.3, -0.5, 0.9, 0.1])


def likelihood(time, start=None):
    return cox.log_likelihood(ETA, risk_sets(time, [1, 1, 1, 0], start))


@pytest.mark.parametrize(
    ("time", "ranks"),
    [
        ([0.1 + 0.2, 0.3, 1, 2], [1, 1, 2, 3]),
        ([1, 1 + 5e-11, 3, 4], [1, 1, 2, 3]),
        ([1, 1 + 5e-10, 3, 4], [1, 2, 3, 4]),
        (1.7e12 + np.arange(4.0), [1, 2, 3, 4]),
        (1e-300 * np.arange(4.0), [1, 2, 3, 4]),
        (2**60 + np.arange(4), [1, 2, 3, 4]),
    ],
)
def test_times_that_differ_only_by_rounding_are_one(time, ranks):
    assert likelihood(time) == likelihood(ranks)


def test_a_start_within_rounding_of_an_event_time_is_not_at_risk():
    assert likelihood([0.1 + 0.2, 1, 2, 3], [0, 0.3, 0, 0]) == likelihood([1, 2, 3, 4], [0, 1, 0, 0])
    with pytest.raises(ValueError, match=r"start must come before.*row 0"):
        likelihood([0.1 + 0.2, 1, 2, 3], [0.3, 0, 0, 0])


@pytest.mark.parametrize("longest", [0.002, 0.3, 1.0])
def test_intervals_of_every_length_cover_their_slots(longest):
    data = sample(2, n=2500, tied=False, strata=True)
    data.start = data.time * (1 - longest * np.random.default_rng(0).uniform(0.01, 1, 2500))
    coef, risk = np.array([0.5, 0, 60]), risk_sets(data.time, data.event, data.start, data.strata)
    value = cox.log_likelihood(predictor(data, coef), risk)
    assert_allclose(value, derivatives(data, coef, "breslow")[0], rtol=1e-12)


@pytest.mark.parametrize("start", [False, True])
def test_a_traced_index_gives_the_definition(x64, start):
    @jax.jit
    def traced(eta, *outcome):
        return cox.log_likelihood(eta, risk_sets(*outcome), ties="efron")

    for seed in range(10):
        data, coef = sample(seed, tied=seed % 2, start=start, strata=True), np.ones(3)
        value = traced(predictor(data, coef), data.time, data.event, data.start, data.strata)
        assert_allclose(value, derivatives(data, coef, "efron")[0], rtol=1e-12)


def test_float32_timestamps_are_bad_input_when_traced_but_exact_when_closed_over():
    stamps, event, X = 1.7e9 + np.arange(4.0), np.array([1, 1, 1, 0]), ETA[:, None]
    assert jax.jit(lambda time: cox.fit(X, risk_sets(time, event)))(stamps).status == Status.BAD_TIME
    closed_over = jax.jit(lambda event: cox.log_likelihood(ETA, risk_sets(stamps, event)))(event)
    assert_allclose(closed_over, likelihood([1, 2, 3, 4]), rtol=1e-6)


def test_similar_sizes_usually_share_a_capacity():
    sizes = np.geomspace(100, 1e8, 500).astype(int)
    assert all(n <= row_capacity(n) <= max(1.46 * n, 320) for n in sizes)
    assert np.mean([row_capacity(n) == row_capacity(int(1.05 * n)) for n in sizes]) > 0.8


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint8])
def test_counted_times_give_the_index_of_sorted_ones(dtype):
    rng = np.random.default_rng(0)
    time, event, strata = rng.integers(200, 256, 300), rng.random(300) < 0.6, rng.choice([-(2**31), 0, 2**31 - 1], 300)
    for labels in (None, strata, strata.clip(-1, 1)):
        counted = risk_sets(time.astype(dtype), event, (time - 1 - time % 9).astype(dtype), labels)
        ordered = risk_sets(time + 0.5, event, time - 0.5 - time % 9, labels)
        np.testing.assert_array_equal([counted.first, counted.end], [ordered.first, ordered.end])
        np.testing.assert_array_equal(counted.slot_time + 0.5, ordered.slot_time)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_unsigned_times_keep_their_order_under_jit(dtype):
    time = np.array([1, np.iinfo(dtype).max // 2 + 9, 5, np.iinfo(dtype).max], dtype)
    assert_allclose(jax.jit(likelihood)(time), likelihood([1, 3, 2, 4]), rtol=1e-6)


def test_an_integer_start_is_not_narrowed_beside_a_float32_stop(x64):
    time, start = np.float32([2**25, 2**25 + 8, 2**25 + 16, 2**25 + 32]), np.array([0, 2**25 - 1, 0, 0])
    assert_allclose(jax.jit(likelihood)(time, start), likelihood([1, 2, 3, 4]))
