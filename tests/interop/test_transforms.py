"""Under `torch.func`, `checkify`, `jax.export` and strict broadcasting, and beside scikit-survival."""

import io

import jax
import numpy as np
import pytest
import reference
from counting import compilations
from jax.experimental import checkify
from numpy.testing import assert_allclose
from sksurv import linear_model, metrics as their_metrics
from sksurv.util import Surv

import hazax
from hazax import cox, discrete, metrics, models

DATA = reference.sample(1, 60)
ETA, TIMES = DATA.X[:, 0], np.quantile(DATA.time, [0.2, 0.4, 0.6])
OUTCOME, RISK = (DATA.time, DATA.event), hazax.risk_sets(DATA.time, DATA.event)
Y = Surv.from_arrays(DATA.event, DATA.time)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_func_gives_jaxs_derivatives_and_maps(torch, x64):
    eta, time, event = map(torch.tensor, (ETA, *OUTCOME))

    def loss(eta):
        return cox.loss(eta, time, event, ties="efron")

    slope = -cox.score(np.zeros(60), np.eye(60), RISK, ties="efron", offset=ETA) / DATA.event.sum()
    bend = cox.information(np.zeros(60), np.eye(60), RISK, ties="efron", offset=ETA) / DATA.event.sum()
    assert_allclose(torch.func.grad(loss)(eta), slope, atol=1e-12)
    assert_allclose(torch.func.hessian(loss)(eta), bend, atol=1e-12)
    assert_allclose(torch.func.vmap(loss, 1)(torch.stack([eta, -eta], 1)), [loss(eta), loss(-eta)])
    with torch.autograd.forward_ad.dual_level():
        moved = torch.autograd.forward_ad.unpack_dual(loss(torch.autograd.forward_ad.make_dual(eta, eta)))
        assert_allclose(moved.tangent, slope @ ETA)
    indexed = torch.func.grad(lambda eta: cox.log_likelihood(eta, hazax.risk_sets(time, event), ties="efron"))
    assert_allclose(indexed(eta), -slope * DATA.event.sum(), atol=1e-12)


def test_torch_func_gives_a_gradient_for_each_row(torch):
    rate, time, event = torch.tensor([0.5, 2.0]), torch.tensor([1.0, 3.0]), torch.tensor([1, 0])

    def of_row(rate, time, event):
        logistic = discrete.hazard_loss(0 * rate[None, None] + rate - rate.detach(), time[None], event[None], [1.0])
        return (
            logistic
            + models.ProportionalHazards([], rate[None]).log_likelihood(models.Data(None, time[None], event[None]))[0]
        )

    assert_allclose(torch.func.vmap(torch.func.grad(of_row))(rate, time, event), [-0.5 + 1, 0.5 - 3], rtol=1e-6)
    with pytest.raises(TypeError, match=r"use hazax\.cox\.fit"):
        torch.func.grad(lambda X: hazax.CoxPH().fit(X, *OUTCOME).coef_[0])(torch.tensor(DATA.X))


def test_a_baseline_goes_into_a_checkpoint_and_into_a_file(torch, tmp_path):
    eta = torch.tensor(ETA, dtype=torch.float32)
    baseline = cox.baseline(eta, RISK)
    torch.save({"baseline": baseline._asdict()}, file := io.BytesIO())
    restored = cox.Baseline(**torch.load(io.BytesIO(file.getvalue()), weights_only=True)["baseline"])
    expected = cox.survival(baseline, eta, TIMES)
    assert torch.equal(cox.survival(restored, eta, TIMES), expected)
    for intervals, tolerance in [(True, 0), (False, 2e-4)]:
        hazax.save(baseline, tmp_path / "baseline", intervals=intervals)
        loaded = hazax.load(tmp_path / "baseline")
        assert_allclose(cox.survival(loaded, eta, TIMES), expected, rtol=0, atol=tolerance)
        assert np.array_equal(loaded.log_jump, baseline.log_jump) == intervals


def test_curves_export_with_a_symbolic_batch_size():
    baseline = cox.baseline(ETA, hazax.risk_sets(*OUTCOME, strata=np.arange(60) % 2))

    def curves(X):
        by_row = models.AFT([], "weibull", X[:, 0])
        return [
            cox.survival(baseline, X[:, 0], TIMES, (X[:, 1] > 0).astype(int)),
            cox.survival(baseline, X[:, 0], TIMES, (X[:, 1] > 0).astype(int), given=abs(X[:, 2])),
            cox.restricted_mean(baseline, X[:, 0], 2.0, (X[:, 1] > 0).astype(int)),
            discrete.survival(X, TIMES, TIMES),
            discrete.cumulative_incidence(X, TIMES, TIMES, kind="mass"),
            models.ProportionalHazards([0.1, 0.2, 0.3]).survival(TIMES, X),
            by_row.survival(TIMES),
        ]

    exported = jax.export.export(jax.jit(curves))(
        jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    )
    for got, wanted in zip(exported.call(DATA.X[:5].astype(np.float32)), curves(DATA.X[:5]), strict=True):
        assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda event: jax.value_and_grad(cox.loss)(ETA, DATA.time, event), 2.0 * DATA.event, "event must be 0 or 1"),
        (lambda eta: cox.loss(eta, *OUTCOME), ETA * np.inf, "eta must be finite"),
        (lambda times: metrics.brier_score(np.ones((60, 3)), *OUTCOME, times), 99 * TIMES, "within the follow-up"),
    ],
)
def test_checkify_says_why_a_result_is_nan(function, bad, message):
    checked = jax.jit(checkify.checkify(function))
    error, result = checked(bad)
    assert np.isnan(jax.tree.leaves(result)[0]).all()
    assert message in error.get()
    assert checked(np.ones_like(bad))[0].get() is None


@pytest.mark.parametrize(
    ("call", "pure"),
    [
        (lambda X: hazax.CoxPH().fit(X, *OUTCOME), "cox.fit"),
        (lambda _: hazax.PenalizedCoxPHCV().fit(DATA.X, *OUTCOME), "cox.cross_validate"),
        (lambda X: hazax.AFTRegression().fit(X, *OUTCOME), "models.fit"),
        (lambda X: hazax.KaplanMeier().fit(X[:, 0], DATA.event), "kaplan_meier"),
        (lambda X, model=hazax.CoxPH().fit(DATA.X, *OUTCOME): model.predict_survival(X), "cox.survival"),  # noqa: B008
    ],
)
def test_an_estimator_under_a_transform_names_the_pure_function(call, pure):
    with pytest.raises(TypeError, match=pure):
        jax.jit(call)(DATA.X)


def test_strict_broadcasting_changes_nothing(x64):
    def layer(X, weights):
        fit = cox.fit(X, RISK, ties="efron", weights=weights)
        curves = cox.survival(cox.baseline(X @ fit.coef, RISK), X @ fit.coef, TIMES)
        return metrics.brier_score(curves, *OUTCOME, TIMES).sum() + fit.covariance[0, 0]

    def answers():
        slope = jax.vmap(jax.grad(jax.jit(layer)), (None, 0))(DATA.X, np.ones((2, 60)))
        return slope, hazax.AFTRegression().fit(DATA.X, *OUTCOME).predict_quantile(DATA.X)

    with jax.numpy_rank_promotion("raise"):
        slope, medians = answers()
    moved = [layer(DATA.X + h * np.eye(60, 3), None) for h in (1e-5, -1e-5)]
    assert_allclose(np.trace(slope[0]), (moved[0] - moved[1]) / 2e-5, rtol=1e-5)
    assert_allclose(medians, hazax.AFTRegression().fit(DATA.X, *OUTCOME).predict_quantile(DATA.X))


def test_the_auc_of_a_score_for_each_time_is_one_program_of_one_size():
    times = np.linspace(TIMES[0], TIMES[-1], 12)
    scores = DATA.X[:, np.arange(12) % 3]
    auc = jax.jit(lambda scores, times: metrics.time_dependent_auc(scores, *OUTCOME, times))
    with compilations() as programs:
        found = np.asarray(auc(scores, times))
    assert len(programs) == 1
    assert auc.lower(scores, times).as_text().count("stablehlo.sort") == auc.lower(
        scores[:, :2], times[:2]
    ).as_text().count("stablehlo.sort")
    assert_allclose(
        found, [metrics.time_dependent_auc(scores[:, k], *OUTCOME, times[k])[0] for k in range(12)], rtol=1e-5
    )


@pytest.mark.parametrize(
    "metric", ["concordance", "uno_concordance", "time_dependent_auc", "integrated_brier_score", "curve_concordance"]
)
def test_our_scorers_take_scikit_survivals_models(metric):
    score = metrics.scorer(metric, None if "uno" in metric else TIMES)
    theirs, ours = linear_model.CoxPHSurvivalAnalysis().fit(DATA.X, Y), hazax.CoxPH().fit(DATA.X, Y)
    assert_allclose(score(theirs, DATA.X, Y), score(ours, DATA.X, Y), rtol=1e-6)


def test_a_model_that_predicts_a_time_is_scored_the_right_way_round():
    model = linear_model.IPCRidge().fit(DATA.X, Y)
    assert_allclose(metrics.scorer("concordance")(model, DATA.X, Y), model.score(DATA.X, Y))


@pytest.mark.parametrize("model", [hazax.CoxPH(), hazax.PenalizedCoxPH(), hazax.AFTRegression()], ids=repr)
def test_scikit_survivals_wrappers_take_ours(model):
    wrapped = their_metrics.as_integrated_brier_score_scorer(model, TIMES).fit(DATA.X, Y)
    fitted = wrapped.estimator_
    expected = their_metrics.integrated_brier_score(Y, Y, fitted.predict_survival(DATA.X, TIMES)[0], TIMES)
    assert_allclose(wrapped.score(DATA.X, Y), -expected)
    many = np.tile(DATA.X, (5, 1))
    curve, whole = (
        wrapped.predict_cumulative_hazard_function(many)[-1],
        fitted.predict_cumulative_hazard_function(many, True),
    )
    many[:] = 0
    assert_allclose([curve.x, curve.y], [fitted.unique_times_, whole[-1]])
