import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats

from hazax import CoxPH, Status, models
from hazax.models import (
    AFT,
    CompetingRisks,
    MixtureCure,
    MultiState,
    PiecewiseExponential,
    ProportionalHazards as PH,
    SwitchingCovariate,
)
from hazax.models.data import Observed
from hazax.models.estimation.parameters import Layout

N = 20_000
X = np.random.default_rng(0).normal(size=(N, 2))
BETA, TIMES = np.array([0.5, -0.3]), np.array([0.05, 0.7, 1.5, 4.0])
UNIFORM = models.UniformCensoring(4.0)


def weibull(t, x):
    return np.exp(-0.4 * t**0.7 * np.exp(x @ BETA))


def piecewise(t, x):
    return np.exp(
        -(0.2 * np.minimum(t, 1) + 1.5 * np.clip(t - 1, 0, 1) + 0.6 * np.maximum(t - 2, 0)) * np.exp(x @ BETA)
    )


def scale(x):
    return np.exp(0.3 + x @ BETA)


WEIBULL, PIECES = PH(BETA, 0.4, 0.7), PiecewiseExponential(BETA, [1, 2], [0.2, 1.5, 0.6])
CLOSED_FORMS = {
    "weibull": (WEIBULL, weibull),
    "aft weibull": (AFT(BETA, "weibull", 0.3, 0.8), lambda t, x: stats.weibull_min.sf(t, 1.25, scale=scale(x))),
    "aft lognormal": (AFT(BETA, "lognormal", 0.3, 0.8), lambda t, x: stats.lognorm.sf(t, 0.8, scale=scale(x))),
    "aft loglogistic": (AFT(BETA, "loglogistic", 0.3, 0.8), lambda t, x: stats.fisk.sf(t, 1.25, scale=scale(x))),
    "piecewise": (PIECES, piecewise),
    "competing": (CompetingRisks([WEIBULL, PIECES]), lambda t, x: weibull(t, x) * piecewise(t, x)),
    "cure": (MixtureCure(WEIBULL, [1, 0], 0.5), lambda t, x: 1 - special.expit(0.5 + x[..., 0]) * (1 - weibull(t, x))),
    "cure of competing": (
        MixtureCure(CompetingRisks([WEIBULL, PIECES]), [], 1.0),
        lambda t, x: 1 - special.expit(1) * (1 - weibull(t, x) * piecewise(t, x)),
    ),
}
ILLNESS = MultiState({(0, 1): WEIBULL, (0, 2): PH([], 0.2, 1.5), (1, 2): PH([0, 0.6], 0.8, 2.0)})
CHAIN = MultiState({(1, 2): PH(BETA, 0.6), (2, 1): PH([], 0.9), (2, 5): PH([0, 0.4], 0.3)})


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_the_sampler_the_curves_and_the_likelihood_follow_the_closed_form(name):
    model, survival = CLOSED_FORMS[name]
    data = model.sample(1, X)
    left = survival(data.time, X)  # the cured are spread evenly over what is left
    assert stats.kstest(np.where(data.event, left, left * np.random.default_rng(1).random(N)), "uniform").pvalue > 0.01
    curves = survival(TIMES[:, None], X[:5]).T
    assert_allclose(model.survival(TIMES, X[:5]), curves, rtol=1e-10)
    density = (survival(TIMES[:, None] - 1e-6, X[:5]) - survival(TIMES[:, None] + 1e-6, X[:5])).T / 2e-6
    assert_allclose(model.hazard(TIMES, X[:5]), density / curves, rtol=1e-6)
    assert_allclose(model.survival(0, X[:5]), 1)
    if name != "competing":
        rows = models.Data(X[:4], TIMES, [1, 0, 1, 0], start=np.full(4, 0.01), weights=[1, 2, 1, 0])
        expected = np.log(np.where([1, 0, 1, 0], np.diag(density), np.diag(curves)) / survival(0.01, X[:4]))
        assert_allclose(model.log_likelihood(rows), expected * [1, 2, 1, 0], rtol=1e-6)


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_inversion_is_accurate_in_the_far_tails(name, x64):
    model, x = jax.tree.map(jnp.asarray, CLOSED_FORMS[name][0]), jnp.zeros((3, 2))
    totals = jnp.array([1e-18, 1e-9, 0.5 if "cure" in name else 45.0])
    assert_allclose(jax.jit(lambda: model.cumulative_at(model.time_at(totals, x), x))(), totals, rtol=1e-9)


def test_cumulative_incidence_matches_quadrature_and_the_sampler():
    model, x = CLOSED_FORMS["competing"][0], X[0]

    def density(t):
        return 0.28 * t**-0.3 * np.exp(x @ BETA) * weibull(t, x) * piecewise(t, x)

    incidence = model.cumulative_incidence([0, *TIMES, np.inf], x[None])[0]
    expected = [integrate.quad(density, 0, t, points=[1, 2], epsabs=1e-12)[0] for t in [*TIMES, 100]]
    assert_allclose(incidence[:, 0], [0, *expected], atol=1e-9)
    assert_allclose(incidence[1:-1].sum(axis=1), 1 - weibull(TIMES, x) * piecewise(TIMES, x), atol=1e-9)
    data = model.sample(0, np.tile(x, (N, 1)), max_time=1.5)
    assert stats.chisquare(np.bincount(data.event), N * np.r_[1 - incidence[3].sum(), incidence[3]]).pvalue > 0.01


def test_markov_probabilities_are_the_matrix_exponential_by_either_method(x64):
    a, b = 0.6 * np.exp(X[0] @ BETA), 0.3 * np.exp(0.4 * X[0, 1])
    times = np.r_[0, TIMES, 300]
    expected = linalg.expm(np.array([[-a, a, 0], [0.9, -0.9 - b, b], [0, 0, 0]]) * times[:, None, None])
    assert_allclose(CHAIN.transition_probabilities(times, X[:1])[0], expected, rtol=1e-10)
    traced = jax.jit(lambda model: model.transition_probabilities(times, X[:1]))(CHAIN)
    assert_allclose(traced[0], expected, atol=1e-8)


def test_semi_markov_probabilities_match_quadrature():
    x = X[0]

    def ill(s, t):
        stays = np.exp(-0.8 * np.exp(0.6 * x[1]) * (t - s) ** 2)
        return 0.28 * s**-0.3 * np.exp(x @ BETA) * weibull(s, x) * np.exp(-0.2 * s**1.5) * stays

    probabilities = ILLNESS.transition_probabilities(TIMES, x[None])[0]
    assert_allclose(
        probabilities[:, 0, 1], [integrate.quad(ill, 0, t, (t,), epsabs=1e-12)[0] for t in TIMES], atol=1e-8
    )
    assert_allclose(probabilities.sum(axis=-1), 1, atol=1e-8)


@pytest.mark.parametrize("model", [ILLNESS, CHAIN])
def test_multistate_samples_occupy_the_states_as_they_should(model):
    frame = model.sample(2, np.tile(X[0], (N, 1)), max_time=1.5).to_frame()
    counts = frame.groupby("subject_id").to_state.last().value_counts().sort_index()
    expected = model.transition_probabilities(1.5, X[:1])[0, 0, 0]
    assert stats.chisquare(counts, N * expected / expected.sum()).pvalue > 0.01


def test_rounding_loses_no_transition_and_too_many_are_refused():
    exact, rounded = (ILLNESS.sample(2, X, resolution=step).to_frame() for step in (None, 0.1))
    assert rounded.event.tolist() == exact.event.tolist()
    assert_allclose(rounded.time, np.round(rounded.time, 1))
    assert (rounded.time > rounded.start).all()
    assert (rounded.time - exact.time).between(0, 0.2).all()
    with pytest.raises(ValueError, match="max_transitions"):
        MultiState(CHAIN.transitions, max_transitions=2).sample(0, X)


def assert_recovers(truth, *arrays, **labels):
    model = CoxPH("efron").fit(*arrays, **labels)
    assert np.abs((model.coef_ - truth) / model.bse_).max() < 3


def test_coxph_recovers_causes_transitions_and_the_switch():
    data = CompetingRisks([WEIBULL, PH([0, 0.6])]).sample(3, X, UNIFORM)
    assert_recovers([0, 0.6], data.X, data.time, data.event == 2)
    ill = ILLNESS.sample(3, X, UNIFORM).to_frame().query("from_state == 1")
    assert_recovers([0, 0.6], ill[["x0", "x1"]], ill.time - ill.entered, ill.event == 3)
    for study in [{}, {"entry": models.ExponentialCensoring(0.5), "resolution": 0.01}]:
        data = SwitchingCovariate(WEIBULL, 0.7, PH([], 0.8), 0.6).sample(3, X, UNIFORM, **study)
        assert_recovers([*BETA, 0.7], data.X, data.time, data.event, start=data.start, sample_weight=data.weights)


def test_the_switch_has_its_margin_its_correlation_and_its_true_curve():
    skewed = np.exp(X)
    frame = SwitchingCovariate(PH([], 1e-9), 0.0, PH([], 0.8), -0.6).sample(4, skewed).to_frame()
    switch = frame.groupby("subject_id").time.first()
    assert stats.kstest(switch, stats.expon(scale=1.25).cdf).pvalue > 0.01
    assert_allclose(np.corrcoef(X[:, 0], stats.norm.isf(np.exp(-0.8 * switch)))[0, 1], -0.6, atol=0.02)
    model = SwitchingCovariate(PH([], 0.5), np.log(3), PH([], 0.8), 0.7)
    expected = np.exp(-1.3 * TIMES) + 0.8 / 0.2 * (np.exp(-1.3 * TIMES) - np.exp(-1.5 * TIMES))
    assert_allclose(model.survival(TIMES, X[:1])[0], expected, atol=1e-4)
    groups = (X[:4000, :1] > 0) * 1.0
    last = model.sample(4, groups).to_frame().groupby("subject_id").time.last()
    assert_allclose((last[groups[:, 0] == 1] > 1.5).mean(), model.survival(1.5, groups)[groups == 1][0], atol=0.03)
    rows = models.Data([[0, 0], [0, 1]], [1, 3], [0, 1], start=[0, 1])
    assert_allclose(model.log_likelihood(rows), [-0.5, np.log(1.5) - 3])


@pytest.mark.parametrize("model", [PH([]), CompetingRisks([PH([], 0.3), PH([], 0.7)])])
def test_dependent_censoring_has_a_gaussian_copula(model):
    time = model.sample(5, X, models.ExponentialCensoring(1.0), dependence=0.6).time
    z = stats.norm.isf(np.exp(-0.7))
    assert_allclose((time > 0.7).mean(), stats.multivariate_normal(cov=[[1, 0.6], [0.6, 1]]).cdf([-z, -z]), atol=0.01)


@pytest.mark.parametrize("kind", [models.UniformCensoring, models.ExponentialCensoring])
def test_censoring_is_solved_for_a_share(kind):
    censoring = models.censoring_for(WEIBULL, 0.4, X, kind, max_time=10)
    assert_allclose(1 - WEIBULL.sample(6, X, censoring, 10).event.mean(), 0.4, atol=0.01)
    with pytest.raises(ValueError, match="censored anyway"):
        models.censoring_for(WEIBULL, 0.01, X, kind, max_time=10)


def test_sampling_is_pure_in_its_key_under_jit_and_vmap():
    x, keys = X[:50].astype(np.float32), jax.vmap(jax.random.key)(jnp.arange(3))
    batch = jax.jit(jax.vmap(lambda key: ILLNESS.sample(key, x, UNIFORM)))(keys)
    for key in (2, keys[2], jax.random.PRNGKey(2)):
        assert_allclose(ILLNESS.sample(key, x, UNIFORM).time, batch.time[2], rtol=1e-5)
    assert not np.allclose(batch.time[0], batch.time[1])


@pytest.mark.parametrize(
    "model",
    [
        *(CLOSED_FORMS[name][0] for name in ("aft lognormal", "cure of competing")),
        ILLNESS,
        SwitchingCovariate(PIECES, 0.7, WEIBULL, 0.3),
    ],
)
def test_sampled_times_are_differentiable(model, x64):
    @jax.jit
    def total(step):
        moved = jax.tree.map(lambda values: values * (1 + step), (model, UNIFORM))
        return moved[0].sample(0, X[:50], moved[1], dependence=0.3 + step).time.sum()

    assert_allclose(jax.grad(total)(0.0), (total(1e-7) - total(-1e-7)) / 2e-7, rtol=1e-5)


@pytest.mark.parametrize("model", [*(CLOSED_FORMS[name][0] for name in list(CLOSED_FORMS)[:6]), ILLNESS])
def test_fits_recover_the_simulator_and_their_intervals_cover(model, x64):
    def replicate(key):
        return models.fit(model, model.sample(key, X[:600], UNIFORM, entry=models.UniformCensoring(0.3)))

    fits = jax.jit(jax.vmap(replicate))(jax.random.split(jax.random.key(0), 300))
    assert fits.converged.all()
    truth = Layout.of(model, (), 2).vector(model)
    errors = (fits.estimates - truth) / np.sqrt(np.diagonal(fits.covariance, axis1=1, axis2=2))
    assert_allclose((np.abs(errors) < 1.96).mean(), 0.95, atol=0.02)


def test_a_fit_is_differentiable_to_second_order(x64):
    data = WEIBULL.sample(0, X[:100], UNIFORM)

    def summary(step):
        moved = models.Data(
            data.X + step * X[100:200], data.time ** (1 + step), data.event, weights=jnp.exp(step * X[:100, 0])
        )
        fit = models.fit(AFT([0, 0], "loglogistic"), moved, tol=1e-13)
        return fit.model.sigma + fit.model.intercept + fit.covariance[0, 0]

    for function in (jax.jit(summary), jax.jit(jax.grad(summary))):
        assert_allclose(jax.grad(function)(0.0), (function(1e-5) - function(-1e-5)) / 2e-5, rtol=1e-6)


def test_traced_bad_parameters_give_nan():
    assert np.isnan(jax.jit(lambda rate: PH(BETA, 1.0, rate).survival(TIMES, X[:2]))(-1.0)).all()
    fit = jax.jit(lambda time: models.fit(WEIBULL, models.Data(X[:4], time, np.ones(4))))(-TIMES)
    assert fit.status == Status.BAD_TIME
    assert np.isnan(fit.model.beta).all()


def test_quadrature_follows_steep_hazards():
    steep, x = CompetingRisks([PH([], 0.1), PH([], 1, 10)]), np.zeros((1, 0))
    expected = integrate.quad(lambda t: 0.1 * np.exp(-0.1 * t - t**10), 0, 2, epsabs=1e-13)[0]
    assert_allclose(steep.cumulative_incidence([2, 10, 100, np.inf], x)[0, :, 0], expected, rtol=1e-8)
    assert_allclose(AFT([], "lognormal", 0, 0.01).restricted_mean(2.5, x), np.exp(0.01**2 / 2), rtol=1e-8)


def test_the_tails_of_a_markov_chain():
    chain, x = MultiState({(0, 1): PH([], 0.5), (0, 2): PH([], 0.2), (1, 2): PH([])}), np.zeros((1, 0))
    assert_allclose(chain.hazard([100, 200], x), 0.7)
    assert not chain.survival([1e9, np.inf], x).any()
    assert np.isnan(MultiState({(0, 1): PH([]), (1, 0): PH([])}).quantile(0.5, x))
    exact, rounded = (chain.sample(0, X, max_time=3, resolution=step).event for step in (None, 1))
    assert (exact == rounded).all()


def test_entry_at_zero_and_far_limits_do_not_overflow():
    truth = AFT(BETA, "weibull", -12.0, 0.01)
    data = truth.sample(0, X[:600])
    upper = np.r_[1e9, data.time[1:]]
    assert models.fit(truth, models.Data(data.X, data.time, data.event, data.start, upper=upper)).converged


def test_a_traced_model_takes_visits():
    visits = models.Data(X[:2], [1.0, 2.0], [1, 0], from_state=[1, 2], to_state=[5, 2], observed=[1, 1])
    assert_allclose(jax.jit(lambda model: model.log_likelihood(visits))(CHAIN), CHAIN.log_likelihood(visits), rtol=1e-5)


def test_torch_parameters_get_gradients():
    torch = pytest.importorskip("torch")
    rate = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    time = PH(BETA, rate).sample(0, torch.from_numpy(X[:50])).time
    time.sum().backward()
    assert_allclose(rate.grad, -time.detach().sum() / 0.4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PH(BETA, rate=0), "rate must be positive"),
        (lambda: PH(BETA, shape=-1), "shape must be positive"),
        (lambda: PH([np.nan]), "beta must be finite"),
        (lambda: AFT(BETA, "gamma"), "family must"),
        (lambda: AFT(BETA, "weibull", sigma=0), "sigma must"),
        (lambda: PiecewiseExponential(BETA, [2, 1], [1, 1, 1]), "breakpoints must increase"),
        (lambda: PiecewiseExponential(BETA, [1, 2], [1, 1]), "rates has 2 values"),
        (lambda: SwitchingCovariate(WEIBULL, 1, WEIBULL, 1.1), "correlation must"),
        (lambda: MultiState({(0, 0): WEIBULL}), "transitions must"),
        (lambda: CompetingRisks([]), "causes must"),
        (lambda: models.UniformCensoring(-1), "upper must"),
        (lambda: ILLNESS.sample(0, X[:, :1]), "beta of ProportionalHazards has 2 coefficients, but X has 1"),
        (lambda: WEIBULL.sample(0, X, UNIFORM, dependence=2), "dependence must"),
        (lambda: WEIBULL.sample(0, X, resolution=0), "resolution must"),
        (lambda: WEIBULL.survival(-1, X), "times must not be negative"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_switch_is_ranked_alike_on_the_host_and_under_jit(x64):
    model, tied = SwitchingCovariate(WEIBULL, 0.7, PH([], 0.8), 0.6), np.round(X[:200])
    traced = jax.jit(lambda X: model.sample(3, X, UNIFORM))(tied)
    assert_allclose(model.sample(3, tied, UNIFORM).time, traced.time, rtol=1e-12)
    censoring = models.censoring_for(model, 0.3, tied)
    rows = model.sample(0, np.tile(tied, (100, 1)), censoring)
    assert_allclose(rows.event.sum() / 20_000, 0.7, atol=0.012)


def test_no_optimiser_can_move_a_breakpoint():
    model, data = PiecewiseExponential([], [1.5], [0.1, 0.3]), models.Data(np.empty((2, 0)), [1, 2], [1, 1])
    assert jax.tree.map(lambda value: 0.9 * value, model).breakpoints == 1.5  # as weight decay does
    assert jax.grad(lambda point: PiecewiseExponential([], point, [0.1, 0.3]).log_likelihood(data).sum())(1.5) == 0
    curves = jax.vmap(lambda point: PiecewiseExponential([], point, [0.1, 0.3]).hazard(2, data.X))(jnp.array([1.0, 2]))
    assert_allclose(curves[:, 0, 0], [0.3, 0.1], rtol=1e-6)


def test_visits_and_paths_have_the_likelihood_and_curvature_of_the_matrix_exponential(x64):
    pairs, rng, n = [(0, 1), (0, 2), (1, 0), (1, 2)], np.random.default_rng(1), 12
    origin, target = np.array([(0, 0), (0, 1), (1, 0), (1, 2)] * 3).T
    observed = np.where(np.arange(n) < 4, Observed.PATH, np.where((target == 2) & (np.arange(n) > 7), 2, 1))
    time = rng.uniform(0.1, 9, n)
    data = models.Data(np.zeros((n, 0)), time, origin != target, from_state=origin, to_state=target, observed=observed)

    def ours(logs):
        model = MultiState({pair: PH(np.zeros(0), jnp.exp(log)) for pair, log in zip(pairs, logs, strict=True)})
        return model.log_likelihood(data).sum()

    def direct(logs):
        Q = np.zeros((3, 3))
        Q[*np.transpose(pairs)] = np.exp(logs)
        rates, Q = Q, Q - np.diag(Q.sum(axis=1))
        by_kind = {
            Observed.PATH: lambda a, b, t: np.exp(Q[a, a] * t) * (rates[a, b] if a != b else 1),
            Observed.VISITS: lambda a, b, t: linalg.expm(Q * t)[a, b],
            Observed.ARRIVAL: lambda a, b, t: linalg.expm(Q * t)[a] @ rates[:, b],
        }
        return sum(np.log(by_kind[kind](*row)) for kind, *row in zip(observed, origin, target, time, strict=True))

    logs, direction, step = rng.normal(size=4), rng.normal(size=4), 1e-3
    below, here, above = (direct(logs + side * step * direction) for side in (-1, 0, 1))
    (value, slope), (_, bend) = jax.jit(lambda: jax.jvp(jax.value_and_grad(ours), (logs,), (direction,)))()
    assert_allclose(value, here, rtol=1e-12)
    assert_allclose(slope @ direction, (above - below) / (2 * step), rtol=1e-5)
    assert_allclose(bend @ direction, (above - 2 * here + below) / step**2, rtol=1e-5)


def test_a_small_prediction_ranks_the_rows_as_a_traced_one_does(x64):
    model = MixtureCure(SwitchingCovariate(PH([0.0], 0.5), 2.0, PH([], 1.0), correlation=0.8), [], 1.0)
    times, rows = np.linspace(1, 2, 40), np.linspace(-1, 1, 50)[:, None]
    assert_allclose(model.survival(times, rows), jax.jit(lambda rows: model.survival(times, rows))(rows), rtol=1e-10)


@pytest.mark.parametrize("n_ignored", [0, 20])
def test_rows_that_do_not_count_cannot_overflow_a_tight_fit(n_ignored):
    time = np.exp(1.5 * X[:200, 0]) * np.random.default_rng(0).exponential(size=200) ** 0.003
    data = models.Data(X[:200, :1], time, time > 0, weights=np.arange(200) >= n_ignored)
    fit = models.fit(AFT([0.0], "weibull"), data)
    assert fit.converged
    assert_allclose(fit.model.beta, 1.5, atol=1e-3)


def test_an_absorbed_row_among_visits_may_last_for_ever():
    rows = {"from_state": [5, 1], "to_state": [5, 2], "observed": [Observed.PATH, Observed.VISITS]}
    assert CHAIN.log_likelihood(models.Data(X[:2], [np.inf, 1.0], [0, 1], **rows))[0] == 0
