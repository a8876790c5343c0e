"""The discrete-time losses and curves, against their definitions written as loops."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from counting import compilations
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from hazax import cox, discrete, metrics

CUTS = np.array([1.0, 2.0, 4.0, 5.0])


def batch(causes=None, n=23):
    """Whole times fall on the cuts, between them and beyond the last."""
    rng = np.random.default_rng(3)
    logits = rng.normal(size=(n, len(CUTS), causes or 1))
    time, event = rng.integers(0, 8, n).astype(float), rng.integers(0, (causes or 1) + 1, n)
    return logits if causes else logits[..., 0], time, event, rng.uniform(0.5, 2, n)


def outcome_of_row(time, event):
    """The bins that the row survived, and the (bin, cause) of its event or `None`."""
    if event and time <= CUTS[-1]:
        own = next(k for k, cut in enumerate(CUTS) if time <= cut)
        return list(range(own)), (own, event - 1)
    return [k for k, cut in enumerate(CUTS) if cut <= time], None


def hazard_definition(logits, time, event, weights, start):
    odds, total = np.exp(logits.reshape(len(time), len(CUTS), -1)), 0
    for row, t, e, w, s in zip(odds, time, event, weights, start, strict=True):
        survived, failure = outcome_of_row(t, e)
        total += w * sum(np.log(1 + row[k].sum()) for k in survived if CUTS[k] > s)
        total -= w * np.log(row[failure] / (1 + row[failure[0]].sum())) if failure else 0
    return total / weights.sum()


def mass_definition(logits, time, event, weights, ranking, sigma):
    odds = np.exp(logits.reshape(len(time), len(CUTS), -1))
    mass, shares = odds / (1 + odds.sum(axis=(1, 2), keepdims=True)), weights / weights.sum()
    outcomes, incidence, total = list(map(outcome_of_row, time, event)), mass.cumsum(axis=1), 0
    for i, (survived, failure) in enumerate(outcomes):
        total -= shares[i] * np.log(mass[i][failure] if failure else 1 - mass[i, survived].sum())
        for j, (others, _) in enumerate(outcomes if failure else []):
            if failure[0] in others:
                total += ranking * shares[i] * shares[j] * np.exp((incidence[j] - incidence[i])[failure] / sigma)
    return total


def assert_is_definition(loss, definition, logits):
    assert_allclose(loss(logits), definition(logits), rtol=1e-12)
    value, slope = jax.jit(jax.value_and_grad(loss))(logits)
    assert_allclose(value, definition(logits), rtol=1e-12)
    for direction in np.random.default_rng(0).normal(size=(3, *logits.shape)):
        difference = (definition(logits + 1e-6 * direction) - definition(logits - 1e-6 * direction)) / 2e-6
        assert_allclose(np.vdot(slope, direction), difference, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("causes", "enters_late"), [(None, False), (3, True)])
def test_the_hazard_loss_is_its_definition(x64, causes, enters_late):
    logits, time, event, weights = batch(causes)
    time += enters_late
    start = np.floor(time / 2) if enters_late else None
    loss = partial(discrete.hazard_loss, time=time, event=event, cuts=CUTS, start=start, weights=weights)
    entry = start if enters_late else -np.ones(len(time))
    assert_is_definition(loss, lambda logits: hazard_definition(logits, time, event, weights, entry), logits)


@pytest.mark.parametrize(("causes", "ranking"), [(None, 0), (None, 0.7), (2, 0.7)])
def test_deephits_loss_is_its_definition(x64, causes, ranking):
    logits, time, event, weights = batch(causes)
    loss = partial(discrete.mass_loss, time=time, event=event, cuts=CUTS, ranking=ranking, sigma=0.3, weights=weights)
    assert_is_definition(loss, lambda logits: mass_definition(logits, time, event, weights, ranking, 0.3), logits)


def test_a_row_split_anywhere_has_the_same_likelihood():
    logits = batch()[0][:1]
    for split in (0.5, 2.0, 3.0, 4.2):
        halves = discrete.hazard_loss(logits[[0, 0]], [split, 4.5], [0, 1], CUTS, start=[0, split])
        assert_allclose(2 * halves, discrete.hazard_loss(logits, [4.5], [1], CUTS))


@pytest.mark.parametrize("loss", [discrete.hazard_loss, partial(discrete.mass_loss, ranking=1.0)])
def test_padding_overflow_and_extreme_logits(loss):
    logits, time, event, weights = batch(2)
    expected = loss(logits[1:], time[1:], event[1:], CUTS, weights=weights[1:])
    logits[0], time[0], event[0], weights[0] = np.nan, -1, 9, 0
    step = jax.jit(jax.value_and_grad(lambda logits, weights: loss(logits, time, event, CUTS, weights=weights)))
    value, slope = step(logits, weights)
    assert_allclose(value, expected, rtol=1e-5)
    assert np.isfinite(slope).all()
    assert all(np.isfinite(part).all() for part in step(1e4 * logits, weights))
    logits[1, -1, 0] = -np.inf
    assert np.isnan([step(logits, weights)[0], loss(logits, time, event, CUTS, weights=weights)]).all()


def test_a_time_within_rounding_of_a_cut_is_on_it():
    logits, exact = np.zeros((2, 2)), 3 * np.log(2) / 2
    for time in (np.array([0.1 + 0.2, 0.7 - 0.1]), np.float32([0.3, 0.6])):
        assert_allclose(discrete.hazard_loss(logits, time, [1, 0], [0.3, 0.6]), exact)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros((2, 3))}, "a bin for each of the 2 cuts"),
        ({"event": [2, 0]}, "event must be 0 or 1"),
        ({"logits": np.zeros((2, 2, 2)), "event": [3, 0]}, "from 1 to 2"),
        ({"cuts": [2, 1]}, "cuts must be .* increasing"),
        ({"time": [1, -1]}, "time must not be negative"),
        ({"time": [1], "event": [1]}, "logits has length 2"),
        ({"start": [0, 2]}, "start must come before"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        discrete.hazard_loss(**{"logits": np.zeros((2, 2)), "time": [1, 2], "event": [1, 0], "cuts": [1, 2]} | change)


@pytest.mark.parametrize(("kind", "loss"), [("hazard", discrete.hazard_loss), ("mass", discrete.mass_loss)])
def test_curves_are_the_probabilities_that_the_loss_scores(kind, loss):
    logits, times = batch(2)[0][:1], np.array([0.5, 1, 2, 3, 4, 5, 9])
    survival, incidence = (
        read(logits, CUTS, times, kind=kind)[0] for read in (discrete.survival, discrete.cumulative_incidence)
    )
    assert survival[0] == 1
    assert_allclose(survival, [np.exp(-loss(logits, [time], [0], CUTS)) for time in times])
    assert_allclose(incidence[4] - incidence[3], [np.exp(-loss(logits, [3], [cause], CUTS)) for cause in (1, 2)])
    assert_allclose(survival + incidence.sum(axis=1), 1)


def test_cuts_are_quantiles_and_stay_apart_under_ties():
    time, event = np.random.default_rng(0).exponential(size=101), np.arange(101) % 3
    expected = np.quantile(time[event > 0], np.arange(1, 8) / 7)
    assert_allclose(discrete.cut_points(time, event, 7), expected)
    assert_allclose(jax.jit(partial(discrete.cut_points, n_bins=7))(time, event), expected, rtol=1e-6)
    for tied in (1, 5):
        assert_array_equal(np.diff(discrete.cut_points([tied] * 50 + [1, 2, 3, 4, 5], [1] * 55, 4)) > 0, True)
    with pytest.raises(ValueError, match="distinct event times must be at least n_bins=3"):
        discrete.cut_points([1, 1, 2, 3], [1, 1, 1, 0], 3)


@pytest.mark.parametrize(("kind", "loss"), [("hazard", discrete.hazard_loss), ("mass", discrete.mass_loss)])
def test_a_network_recovers_curves_that_cross(x64, kind, loss):
    rng, cuts = np.random.default_rng(1), np.arange(1, 7) / 4
    x = rng.uniform(-1, 1, 30_000)
    latent, censored = rng.exponential(size=len(x)) ** np.exp(-0.7 * x), rng.choice([*cuts, 9, 9], len(x))
    time, event = np.minimum(latent, censored), latent <= censored

    def network(weights, x):
        hidden = jnp.tanh(x[:, None] * weights[:3] + weights[3:6])
        return hidden @ weights[6:24].reshape(3, 6) + weights[24:]

    step = jax.jit(jax.value_and_grad(lambda weights: loss(network(weights, x), time, event, cuts)))
    weights = minimize(step, rng.normal(size=30) / 2, jac=True, method="L-BFGS-B", options={"maxiter": 80}).x
    grid = np.array([-0.7, 0, 0.7])
    curves = discrete.survival(network(weights, grid), cuts, cuts, kind=kind)
    assert_allclose(curves, np.exp(-(cuts ** np.exp(0.7 * grid)[:, None])), atol=0.025)


@pytest.mark.parametrize("name", ["cox", "hazard", "mass"])
def test_torch_batches_of_twenty_lengths_compile_at_most_twice(name):
    torch = pytest.importorskip("torch")
    logits, time, event, _ = batch(n=900)
    function = {
        "cox": lambda logits, *outcome: cox.loss(logits[:, :1], *outcome, ties="efron"),
        "hazard": partial(discrete.hazard_loss, cuts=CUTS),
        "mass": partial(discrete.mass_loss, cuts=CUTS, ranking=0.5),
    }[name]
    with compilations() as programs:
        for n in range(7, 900, 45):
            tensor = torch.tensor(logits[:n], requires_grad=True)
            value = function(tensor, torch.tensor(time[:n]), torch.tensor(event[:n]))
            value.backward()
    assert len(programs) <= 2
    with jax.enable_x64(True):
        expected = jax.jit(jax.value_and_grad(lambda logits: function(logits, time[:n], event[:n])))(logits[:n])
    assert_allclose(value.item(), expected[0], rtol=1e-12)
    assert_allclose(tensor.grad, expected[1], atol=1e-14)
    with pytest.raises(ValueError, match="row 2 holds -1"):
        function(tensor[:3], torch.tensor([1, 1, -1]), torch.tensor([1, 1, 1]))
    assert function(tensor[:3] * np.inf, torch.tensor([1, 2, 3]), torch.tensor([1, 1, 1])).isnan()


def test_antolinis_concordance_is_its_definition(x64):
    _, time, event, weights = batch(n=60)
    times = np.array([4.0, 1.5, 2.0, 6.0])
    survival = np.random.default_rng(0).integers(0, 9, (60, 4)) / 8

    def at(row, t):
        return survival[row, np.where(times <= t, times, -1).argmax()] if t >= times.min() else 1

    pairs = [(i, j) for i in np.flatnonzero(event) for j in range(60) if (time[j], -event[j]) > (time[i], -1)]
    credit = [(1 + np.sign(at(j, time[i]) - at(i, time[i]))) / 2 for i, j in pairs]
    expected = np.average(credit, weights=[weights[i] * weights[j] for i, j in pairs])
    for function in (metrics.curve_concordance, jax.jit(metrics.curve_concordance)):
        assert_allclose(function(survival, time, event, times, weights=weights), expected, rtol=1e-12)
    assert_allclose(metrics.curve_concordance(survival**20, time, event, times, weights=weights), expected)
    estimate = metrics.estimate("curve_concordance", survival, time, event, times, weights=weights)
    moved = [
        metrics.curve_concordance(survival, time, event, times, weights=weights * (1 + h * np.eye(60)[5]))
        for h in (1e-6, -1e-6)
    ]
    assert_allclose(estimate.influence[5], (moved[0] - moved[1]) / 2e-6, rtol=1e-5)


def test_traced_whole_times_are_compared_exactly():
    times = 1_700_000_000 + np.array([1, 3, 5, 7])
    curves = jax.jit(lambda traced: discrete.survival(np.zeros((1, 4)), 1.0 * times, traced))(times)
    assert_allclose(curves, [[0.5, 0.25, 0.125, 0.0625]], rtol=1e-6)
