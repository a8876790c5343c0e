from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, predictor, sample, subset
from scipy.special import logsumexp, softmax

from hazax import cox, risk_sets

COEF = np.array([0.4, -0.3, 0.2])


def index(data):
    return risk_sets(data.time, data.event, data.start, data.strata)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
@pytest.mark.parametrize(("start", "strata"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_value_score_and_information_match_the_definition(ties, start, strata):
    for seed in range(12):
        data = sample(seed, tied=seed % 3, start=start, strata=strata, weights=seed % 2, offset=True)
        data.offset *= 10.0 ** (seed % 4)  # up to a spread of thousands
        value, score, information = derivatives(data, COEF, ties)
        risk, options = index(data), {"ties": ties, "weights": data.weights}
        assert_allclose(cox.log_likelihood(predictor(data, COEF), risk, **options), value, rtol=1e-12)
        assert_allclose(cox.score(COEF, data.X, risk, offset=data.offset, **options), score, atol=1e-10)
        assert_allclose(cox.information(COEF, data.X, risk, offset=data.offset, **options), information, atol=1e-10)


@pytest.mark.parametrize("start", [False, True])
@pytest.mark.parametrize("ties", ["breslow", "efron", "exact"])
def test_score_and_information_are_the_gradient_and_hessian(x64, ties, start):
    data = sample(0, start=start, strata=True)
    risk = index(data)

    def value(coef):
        return cox.log_likelihood(data.X @ coef, risk, ties=ties)

    assert_allclose(cox.score(COEF, data.X, risk, ties=ties), jax.jit(jax.grad(value))(COEF), atol=1e-10)
    assert_allclose(cox.information(COEF, data.X, risk, ties=ties), -jax.jit(jax.hessian(value))(COEF), atol=1e-10)


class TestClosedForms(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_two_tied_events_among_three(self):
        a, b, c = risks = np.array([2.0, 3.0, 5.0])
        total = a + b + c
        denominators = {"breslow": total**2, "efron": total * (total - (a + b) / 2), "exact": a * b + a * c + b * c}
        for ties, denominator in denominators.items():
            loss = self.variant(lambda eta, time, ties=ties: cox.loss(eta, time, np.array([1, 1, 0]), ties=ties))
            assert_allclose(loss(np.log(risks), np.ones(3)), -np.log(a * b / denominator) / 2, rtol=1e-5)


def test_whole_weights_are_repeated_rows_under_breslow():
    data, counts = sample(3, start=True), np.arange(40) % 3
    repeated = subset(data, np.repeat(np.arange(40), counts))
    weighted = cox.log_likelihood(data.X @ COEF, index(data), weights=counts)
    assert_allclose(weighted, cox.log_likelihood(repeated.X @ COEF, index(repeated)), rtol=1e-13)


def test_a_column_of_scores_is_a_vector_but_nothing_is_broadcast():
    risk = risk_sets([1, 2, 3], [1, 1, 0])
    assert cox.log_likelihood(np.ones((3, 1)), risk) == cox.log_likelihood(np.ones(3), risk)
    for shape in [(1,), (1, 3), (3, 2), ()]:
        with pytest.raises(ValueError, match="eta"):
            cox.log_likelihood(np.ones(shape), risk)


@pytest.mark.parametrize("ties", ["breslow", "efron", "exact"])
class TestLoss:
    @pytest.fixture
    def loss(self, ties):
        def loss(eta, time, event, weights):
            return cox.loss(eta, time, event, ties=ties, weights=weights)

        return jax.jit(jax.value_and_grad(loss))

    def test_order_extremes_and_empty_batches(self, loss):
        data, ones = sample(4), np.ones(40)
        eta, order = data.X[:, 0], np.random.default_rng(0).permutation(40)
        value, gradient = loss(eta, data.time, data.event, ones)
        shuffled = loss(eta[order], data.time[order], data.event[order], ones)
        chex.assert_trees_all_close(shuffled, (value, gradient[order]), atol=1e-6)
        chex.assert_tree_all_finite(loss(1e4 * np.sign(eta), data.time, data.event, ones))
        for event, weights in [(data.event & False, ones), (data.event, 0 * ones)]:
            chex.assert_trees_all_equal(loss(eta, data.time, event, weights), (jnp.float32(0), jnp.zeros(40)))

    @pytest.mark.parametrize("junk", [np.nan, np.inf, -7.0, 1e30])
    def test_padding_may_hold_anything(self, loss, ties, junk):
        data, kept = sample(4), np.arange(40) % 4 > 0
        dirty = [np.where(kept, values, junk) for values in (data.X[:, 0], data.time, data.event)]
        value, gradient = loss(*dirty, kept * 1.0)
        rest = subset(data, kept)
        expected = -derivatives(rest, np.array([1, 0, 0]), ties)[0] / rest.event.sum()
        assert_allclose([value, cox.loss(*dirty, ties=ties, weights=kept)], expected, rtol=1e-5)
        assert np.isfinite(gradient).all()
        assert not gradient[~kept].any()


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_accumulates_in_float32(dtype):
    data = sample(5, n=3000)
    eta = jnp.asarray(3 * data.X[:, 0], dtype)
    value, gradient = jax.value_and_grad(cox.loss)(eta, data.time, data.event)
    assert (value.dtype, gradient.dtype) == (np.float32, dtype)
    assert_allclose(value, cox.loss(np.asarray(eta, np.float64), data.time, data.event), rtol=1e-5)


def test_lanes_of_any_spread_share_a_vmap(x64):
    data = sample(2)
    risk, etas = risk_sets(data.time, data.event), np.outer([1, 1e4, 0.1], data.X[:, 0])
    values, slopes = jax.vmap(jax.value_and_grad(lambda eta: cox.log_likelihood(eta, risk)))(etas)
    for eta, value, slope in zip(etas, values, slopes, strict=True):
        sets = [(i, data.time >= data.time[i]) for i in np.flatnonzero(data.event)]
        assert_allclose(value, sum(eta[i] - logsumexp(eta[rows]) for i, rows in sets), rtol=1e-12)
        assert_allclose(slope, data.event - sum(softmax(np.where(rows, eta, -np.inf)) for _, rows in sets), atol=1e-12)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_events_that_are_alone_at_risk_have_no_gradient_at_all(ties):
    etas, time = np.float32(np.linspace(-9, 9, 150).reshape(50, 3)), np.arange(1, 4)
    for event, options in [([0, 0, 1], {}), ([1, 1, 1], {"weights": [0, 0.3, 0]}), ([1, 1, 1], {"strata": time})]:
        assert not jax.vmap(jax.grad(partial(cox.loss, time=time, event=event, ties=ties, **options)))(etas).any()
    with pytest.warns(UserWarning, match="batch of one row"):
        assert not jax.vmap(jax.grad(partial(cox.loss, time=[1], event=[1], ties=ties)))(etas[:, :1]).any()


def test_one_huge_score_does_not_hide_the_other_events():
    loss = partial(cox.loss, time=[1, 2, 3], event=[1, 1, 1])
    eta = np.float32([1e8, 0, 0])
    assert_allclose(loss(eta), np.log(2) / 3, rtol=1e-6)
    assert_allclose(jax.grad(loss)(eta), [0, -1 / 6, 1 / 6], atol=1e-7)
    assert loss(np.float32([-3e38, 3e38, 0])) == np.inf
