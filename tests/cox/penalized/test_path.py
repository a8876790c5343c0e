import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scipy.sparse
from counting import compilations
from numpy.testing import assert_allclose

from hazax import Status, cox, risk_sets
from hazax.cox.penalized import set_sizes, working_set
from hazax.optimize import tableau

PENALTIES = ("l1", "l2", "elasticnet", "scad", "mcp")


def index(data):
    return risk_sets(data.time, data.event, data.start, data.strata)


def rescaled(data, seed=0):
    data.X = data.X * 10 ** np.random.default_rng(seed).uniform(-3, 3, data.X.shape[1])
    return data


def worst_violation(data, path, ties, penalty, **options):
    fits = zip(path.coefs, path.alphas, strict=True)
    return max(reference.kkt_violation(data, coef, ties, alpha, penalty, **options) for coef, alpha in fits)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("ties", ["breslow", "efron", "exact"])
def test_paths_are_stationary_by_an_independent_gradient(ties, penalty, standardize):
    data = rescaled(reference.sample(3, 60, 6, start=True, strata=True, weights=ties != "exact", offset=True))
    factor = np.array([1, 0, 2, 0.5, 1, 1])
    options = {"ties": ties, "penalty": penalty, "weights": data.weights, "offset": data.offset}
    path = cox.path(data.X, index(data), n_alphas=6, penalty_factor=factor, standardize=standardize, **options)
    assert path.converged.all()
    assert worst_violation(data, path, ties, penalty, factor=factor, standardize=standardize) < 1e-8
    if penalty != "l2":
        assert np.flatnonzero(path.coefs[0]).tolist() == [1]
        below = cox.path(
            data.X, index(data), path.alphas[:1] * 0.999, penalty_factor=factor, standardize=standardize, **options
        )
        assert np.count_nonzero(below.coefs) == 2


@pytest.mark.parametrize(("penalty", "l1_ratio"), [("l1", 1.0), ("elasticnet", 0.5)])
def test_paths_agree_with_coxnet(penalty, l1_ratio):
    linear_model = pytest.importorskip("sksurv.linear_model")
    data = rescaled(reference.sample(1, 200, 12))
    path, spread = cox.path(data.X, index(data), penalty=penalty, n_alphas=30), data.X.std(axis=0)
    peer = linear_model.CoxnetSurvivalAnalysis(l1_ratio=l1_ratio, alphas=path.alphas, tol=1e-20, max_iter=10**6)
    peer.fit(data.X / spread, np.rec.fromarrays([data.event, data.time]))
    assert_allclose(path.coefs[: len(peer.alphas_)] * spread, peer.coef_.T, atol=1e-6)


@pytest.mark.parametrize("penalty", ["l1", "l2", "elasticnet"])
@pytest.mark.parametrize("sparse", [False, True])
def test_far_more_columns_than_rows_are_all_checked(penalty, sparse):
    data = reference.sample(2, 70, 900)
    data.X[np.random.default_rng(0).random(data.X.shape) < 0.7] = 0
    data.X[:, 400:420] = data.X[:, :1]
    data, factor = rescaled(data), np.r_[1, 0, np.full(898, 1.0)]
    X = scipy.sparse.csc_matrix(data.X) if sparse else data.X
    path = cox.path(X, index(data), penalty=penalty, n_alphas=4, alpha_min_ratio=0.05, penalty_factor=factor)
    assert path.converged.all()
    assert worst_violation(data, path, "breslow", penalty, factor=factor) < 1e-8


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_concave_penalties_recover_a_sparse_truth_with_less_bias(penalty):
    rng, truth = np.random.default_rng(0), np.r_[1.0, -0.8, 0.9, np.zeros(27)]
    Z, unit = rng.normal(size=(800, 30)), 10 ** rng.uniform(-3, 3, 30)
    risk = risk_sets(rng.exponential(np.exp(-Z @ truth)), rng.random(800) < 0.85)
    concave, lasso = (cox.path(Z * unit, risk, [0.1], penalty=name).coefs[0] * unit for name in (penalty, "l1"))
    assert np.flatnonzero(concave).tolist() == [0, 1, 2]
    assert np.abs(concave - truth).max() < 0.12 < 0.2 < np.abs(lasso - truth).max()


def test_a_path_that_runs_to_infinity_is_reported():
    data = reference.sample(3, 60, 6, tied=False)
    data.X[:, 0] = -data.time
    path = cox.path(data.X, index(data), [5.0, 0.01, 0.001], penalty="mcp")
    assert path.converged.tolist() == [True, False, False]
    data.X[:, 0] = ~data.event
    path = cox.path(data.X, index(data), [5.0, 0.01], penalty_factor=[0, 1, 1, 1, 1, 1])
    assert (path.status == Status.SEPARATION).all()


def test_a_traced_path_equals_a_concrete_one_and_reports_a_full_working_set(x64):
    data = reference.sample(4, 50, 30)
    expected = cox.path(data.X, index(data), [0.02, 0.2, 0.1])

    def traced(X, alphas):
        return cox.path(X, index(data), alphas, max_active=15)

    spoilt = np.stack([data.X, data.X * np.nan])
    path = jax.jit(jax.vmap(traced, (0, None)))(spoilt, expected.alphas)
    assert path.status.tolist() == [[Status.TOO_MANY_ACTIVE, 0, 0], [Status.BAD_COVARIATES] * 3]
    assert_allclose(path.coefs[0, 1:], expected.coefs[1:], atol=1e-8)


def test_derivatives_match_finite_differences(x64):
    data = reference.sample(5, 50, 5, weights=True)
    direction = np.random.default_rng(0).normal(size=data.X.shape)

    def total(step):
        alphas, weights = jnp.array([0.1, 0.03]) * (1 + step), data.weights * jnp.exp(step * direction[:, 0])
        return cox.path(
            data.X + step * direction, index(data), alphas, penalty="elasticnet", weights=weights, tol=1e-13
        ).coefs.sum()

    assert_allclose(jax.jit(jax.grad(total))(0.0), (total(1e-5) - total(-1e-5)) / 2e-5, rtol=1e-6)


def test_float32_reaches_its_own_precision():
    data = reference.sample(1, 200, 12)
    single, double = (cox.path(data.X.astype(dtype), index(data), n_alphas=30) for dtype in (np.float32, np.float64))
    assert single.converged.all()
    assert single.coefs.dtype == np.float32
    assert_allclose(single.coefs, double.coefs, atol=1e-4)


def test_pivoting_solves_random_quadratic_problems_exactly(x64):
    @jax.jit
    def solve(hessian, x, gradient, threshold):
        return tableau.minimize_model(tableau.from_hessian(hessian, 0 * x), x, gradient, threshold, 0 * x, 0 * x)[1]

    for rng in map(np.random.default_rng, range(20)):
        root = rng.normal(size=(50, 60)) + 2 * rng.normal(size=60)
        hessian, x, gradient = root @ root.T / 60, rng.normal(size=50) * (rng.random(50) < 0.5), rng.normal(size=50)
        threshold = rng.uniform(0, 3, 50) * (rng.random(50) < 0.9)
        z = np.asarray(solve(hessian, x, gradient, threshold))
        at = gradient + hessian @ (z - x)
        assert np.where(z == 0, np.abs(at) - threshold, np.abs(at + threshold * np.sign(z))).max() < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l0"}, "penalty must be one of"),
        ({"l1_ratio": 0.5}, "l1_ratio has no meaning"),
        ({"penalty": "elasticnet", "l1_ratio": 1.5}, "l1_ratio must"),
        ({"penalty": "scad", "gamma": 2}, "gamma must"),
        ({"alphas": [0.1, -1]}, "alphas must"),
        ({"penalty_factor": [1, 1]}, "penalty_factor must"),
        ({"alpha_min_ratio": 2}, "alpha_min_ratio must"),
    ],
)
def test_bad_options_are_named(options, message):
    data = reference.sample(0)
    with pytest.raises(ValueError, match=message):
        cox.path(data.X, index(data), **options)


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_a_jump_to_where_the_gradient_underflows_is_not_convergence(penalty):
    rng = np.random.default_rng(7)
    X = (rng.random((80, 60)) < 0.1) * 1.0
    assert not cox.path(
        X, risk_sets(rng.exponential(np.exp(-X[:, 0])), rng.random(80) < 0.7), [0.05], penalty=penalty
    ).converged
    data = reference.sample(1, 120, 8, tied=False)
    data.X[:, 4] = ~data.event
    path = cox.path(data.X, index(data), penalty=penalty)
    assert not path.converged[-1]
    assert np.abs(path.coefs[path.converged]).max() < 20


def test_nearly_collinear_unpenalised_columns_are_not_separation():
    data = reference.sample(1, 120, 8)
    data.X[:, 0] = data.X[:, 1] + 1e-5 * data.X[:, 0]
    assert cox.path(data.X, index(data), n_alphas=5, penalty_factor=np.arange(8) > 1).converged.all()


def test_the_lasso_always_has_a_finite_solution():
    data = reference.sample(2, 60, 300, tied=False)
    assert cox.path((data.X > 1.8) * 1.0, index(data), alpha_min_ratio=1e-4).converged.all()


@pytest.mark.parametrize("standardize", [True, False])
def test_a_huge_constant_column_changes_nothing(standardize):
    data = reference.sample(1, 120, 8)
    data.X[:, 3] = 0
    expected = cox.path(data.X, index(data), standardize=standardize)
    data.X[:, 3] = 1.7e18
    assert_allclose(cox.path(data.X, index(data), standardize=standardize).coefs, expected.coefs, atol=1e-8)


def test_the_automatic_grid_refuses_a_derivative():
    data = reference.sample(0)
    with pytest.raises(TypeError, match="Pass `alphas`"):
        jax.grad(lambda X: cox.path(X, index(data)).coefs.sum())(data.X)


def test_a_sparse_fit_of_many_columns_compiles_no_solver():
    data = reference.sample(5, 400, 300, tied=False)
    risk = index(data)
    cox.fit(data.X[:, :2], risk)
    with compilations() as found:
        path = cox.path(data.X, risk, n_alphas=10, alpha_min_ratio=0.15)
    assert found == []
    assert np.count_nonzero(path.coefs[-1]) > 40
    assert worst_violation(data, path, "breslow", "l1") < 1e-8


def test_a_compiled_working_set_grows_past_what_was_expected(monkeypatch):
    monkeypatch.setattr(working_set, "expected_active", lambda *_: 0)
    monkeypatch.setattr(set_sizes, "_HOST_WORK", 1)
    data = reference.sample(5, 400, 100, tied=False)
    path = cox.path(data.X, index(data), n_alphas=30, alpha_min_ratio=0.01)
    assert np.count_nonzero(path.coefs[-1]) > 80
    assert worst_violation(data, path, "breslow", "l1") < 1e-8


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_a_concave_path_does_not_depend_on_a_working_set(monkeypatch, penalty):
    data = reference.sample(0, 150, 60, tied=False)
    data.X += data.X[:, :1]
    options = {"penalty": penalty, "n_alphas": 12, "alpha_min_ratio": 0.05}
    path = cox.path(data.X, index(data), **options)
    monkeypatch.setattr(set_sizes.Sizing, "size_for", lambda *_: set_sizes.SetSize(60, is_compiled=False))
    assert_allclose(path.coefs, cox.path(data.X, index(data), **options).coefs, atol=1e-8)
