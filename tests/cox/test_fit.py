import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, sample, subset

from hazax import Status, cox, risk_sets

TIES = ["breslow", "efron", "exact"]


@pytest.mark.parametrize("penalty", [0, 2.5])
def test_the_fit_solves_the_score_equation(penalty):
    for seed in range(8):
        data = sample(seed, start=True, strata=True, weights=True, offset=True)
        risk = risk_sets(data.time, data.event, data.start, data.strata)
        fit = cox.fit(data.X, risk, ties="efron", penalty=penalty, weights=data.weights, offset=data.offset)
        value, score, information = derivatives(data, fit.coef, "efron")
        inverse = np.linalg.inv(information + 2 * penalty * np.eye(3))
        assert fit.converged
        assert fit.kkt <= 1e-9
        assert_allclose(score, 2 * penalty * fit.coef, atol=1e-7)
        assert_allclose(fit.covariance, inverse @ information @ inverse, rtol=1e-9)
        assert_allclose(fit.log_likelihood, value, rtol=1e-12)


def test_the_status_says_why_a_fit_ended():
    data = sample(0)
    X, risk = data.X, risk_sets(data.time, data.event)
    assert cox.fit(X, risk, max_iter=1).status == Status.MAX_ITER
    assert cox.fit(X, risk, tol=1e-30).status in (Status.MAX_ITER, Status.LINE_SEARCH_FAILED)
    assert cox.fit(np.c_[X[:, :2], X[:, 0] - X[:, 1]], risk).status == Status.SINGULAR
    assert cox.fit(np.c_[X[:, :2], ~data.event], risk).status == Status.SEPARATION
    assert cox.fit(np.c_[X[:, :2], -data.time], risk, tol=1e-3).status == Status.SEPARATION
    assert cox.fit(X, risk_sets(data.time, np.zeros(40))).status == Status.NO_EVENTS
    assert cox.fit(X * 1e200, risk).status == Status.NOT_FINITE


@pytest.mark.parametrize("start", [5.0, 50.0, 1000.0])
def test_a_poor_start_reaches_the_same_maximum(start):
    data = sample(0)
    risk = risk_sets(data.time, data.event)
    fit = cox.fit(data.X, risk, init=[start, -start, start])
    assert fit.converged
    assert_allclose(fit.coef, cox.fit(data.X, risk).coef, atol=1e-8)


@pytest.mark.parametrize("outlier", [1e3, 1e6, -1e6])
def test_an_outlier_is_not_mistaken_for_separation(outlier):
    data = sample(3, tied=False)
    data.X[np.argmin(data.time), 0], data.event[np.argmin(data.time)] = outlier, True
    fit = cox.fit(data.X, risk_sets(data.time, data.event))
    assert fit.converged
    assert np.abs(derivatives(data, fit.coef, "breslow")[1] * np.sqrt(np.diag(fit.covariance))).max() < 1e-6


def test_folds_are_weights_and_a_bad_lane_spoils_no_other(x64):
    data = sample(1)
    folds = np.array([np.arange(40) % 3 != k for k in range(3)], float)
    folds[2, 0] = -1
    risk = risk_sets(data.time, data.event)
    fits = jax.vmap(lambda weights: cox.fit(data.X, risk, ties="efron", weights=weights))(folds)
    assert fits.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.BAD_WEIGHTS]
    assert np.isnan(fits.coef[2]).all()
    for lane in range(2):
        assert_allclose(derivatives(subset(data, folds[lane] > 0), np.array(fits.coef[lane]), "efron")[1], 0, atol=1e-7)


@pytest.mark.parametrize(("ties", "start"), [("breslow", False), ("efron", True), ("exact", False), ("exact", True)])
def test_derivatives_through_the_fit_match_finite_differences(x64, ties, start):
    data, rng = sample(2, n=30, p=2, start=start, offset=True), np.random.default_rng(0)
    risk = risk_sets(data.time, data.event, data.start)
    moves = rng.normal(size=(30, 2)), rng.normal(size=30), rng.uniform(size=30)

    def outputs(at):
        X, offset, weights = (x + t * move for x, t, move in zip((data.X, data.offset, 1), at[:3], moves, strict=True))
        weights = None if ties == "exact" else weights  # they have no slope
        fit = cox.fit(X, risk, ties=ties, penalty=0.5 + at[3], offset=offset, weights=weights, tol=1e-13)
        return jnp.sin(fit.coef).sum() + fit.covariance.sum() + fit.log_likelihood

    at, steps, direction = np.zeros(4), 1e-5 * np.eye(4), np.array([1, -1, 0.5, 2.0])
    along = jax.jit(lambda at: jax.jvp(jax.value_and_grad(outputs), (at,), (direction,)))
    differences = [jax.tree.map(lambda a, b: (a - b) / 2e-5, along(step)[0], along(-step)[0]) for step in steps]
    (_, gradient), (forward, second) = along(at)
    assert_allclose(gradient, [first for first, _ in differences], rtol=1e-6, atol=1e-8)
    assert_allclose(forward, gradient @ direction, rtol=1e-9)
    assert_allclose(second, direction @ np.array([second for _, second in differences]), rtol=1e-6, atol=1e-8)


def test_a_fit_that_did_not_converge_has_nan_derivatives():
    data = sample(0)
    risk = risk_sets(data.time, data.event)
    slope = jax.jit(jax.grad(lambda penalty, steps: cox.fit(data.X, risk, penalty=penalty, max_iter=steps).coef[0]))
    assert np.isnan(slope(1.0, 1))
    assert np.isfinite(slope(1.0, 100))


@pytest.mark.parametrize("ties", TIES)
def test_float32_under_scan_and_grad_traces_once(ties):
    batches = [sample(seed, n=200) for seed in range(4)]
    X, time, event = (np.stack([getattr(data, name) for data in batches]) for name in ("X", "time", "event"))
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def slopes(penalty, *batches):
        def one(_, batch):
            coef = lambda penalty: cox.fit(batch[0], risk_sets(*batch[1:]), ties=ties, penalty=penalty).coef[0]  # noqa: E731
            return None, jax.value_and_grad(coef)(penalty)

        return jax.lax.scan(one, None, batches)[1]

    slopes(2.0, X[::-1], time[::-1], event[::-1])
    coef, slope = slopes(1.0, X, time, event)
    assert coef.dtype == np.float32
    risk = risk_sets(time[0], event[0])
    below, at, above = (cox.fit(X[0], risk, ties=ties, penalty=value).coef[0] for value in (0.999, 1, 1.001))
    assert_allclose([coef[0], slope[0]], [at, (above - below) / 0.002], rtol=1e-4)
    assert np.isfinite(slope).all()


def test_float32_converges_on_many_rows():
    data = sample(0, n=50_000)
    X, risk = data.X * [1e3, 1, 1e-3] + [5e3, 0, 0], risk_sets(data.time, data.event)
    narrow, wide = (cox.fit(X.astype(dtype), risk, ties="efron") for dtype in (np.float32, np.float64))
    assert narrow.converged
    assert narrow.coef.dtype == np.float32
    assert np.abs((narrow.coef - wide.coef) / np.sqrt(np.diag(wide.covariance))).max() < 0.01


def test_a_screen_equals_separate_fits():
    data = sample(0, p=6)
    risk, common = risk_sets(data.time, data.event), data.X[:, :2]
    screen = cox.screen(np.c_[data.X[:, 2:], common.sum(axis=1)], risk, covariates=common, ties="efron")
    for j in range(4):
        fit = cox.fit(np.c_[common, data.X[:, 2 + j]], risk, ties="efron")
        assert_allclose([screen.coef[j], screen.standard_error[j] ** 2], [fit.coef[2], fit.covariance[2, 2]], 1e-6)
    assert screen.status[4] == Status.SINGULAR
    assert np.isnan(screen.coef[4])
