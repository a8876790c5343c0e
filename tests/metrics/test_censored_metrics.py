import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hazax import CoxPH, KaplanMeier, metrics

DATA, TRAINING = (reference.sample(seed, 200, tied=False) for seed in (0, 1))
SCORE, TIMES = DATA.X[:, 0].round(1), np.array([0.2, 0.5, 1.2])
SURVIVAL, OUTCOME = np.exp(-np.exp(SCORE / 2)[:, None] * TIMES), (DATA.time, DATA.event)


def all_metrics(score, survival, time, event, **options):
    return [
        metrics.uno_concordance(score, time, event, tau=1.2, **options),
        metrics.brier_score(survival, time, event, TIMES, **options),
        metrics.integrated_brier_score(survival, time, event, TIMES, **options),
        metrics.time_dependent_auc(score, time, event, TIMES, **options),
        metrics.time_dependent_auc(-survival, time, event, TIMES, **options),
    ]


@pytest.mark.parametrize("source", ["own", "curve", "estimator"])
def test_metrics_agree_with_scikit_survival(source):
    peer, known = pytest.importorskip("sksurv.metrics"), DATA if source == "own" else TRAINING
    train, test = (np.rec.fromarrays([data.event, data.time]) for data in (known, DATA))
    test["f1"] = np.minimum(test["f1"], train["f1"].max())  # it refuses later times, even beyond the horizon
    censoring = {
        "own": None,
        "curve": metrics.censoring_curve(known.time, known.event),
        "estimator": KaplanMeier().fit(known.time, ~known.event),
    }[source]
    test["f0"] &= test["f1"] < 2
    expected = [
        peer.concordance_index_ipcw(train, test, SCORE, 1.2)[0],
        peer.brier_score(train, test, SURVIVAL, TIMES)[1],
        peer.integrated_brier_score(train, test, SURVIVAL, TIMES),
        *[peer.cumulative_dynamic_auc(train, test, SCORE, TIMES)[0]] * 2,
    ]
    assert_allclose(
        np.hstack(all_metrics(SCORE, SURVIVAL, *OUTCOME, censoring=censoring)), np.hstack(expected), rtol=1e-9
    )


def test_metrics_work_under_jit_and_weights_count_rows():
    counts, time = np.arange(200) % 3, np.ceil(DATA.time * 8) / 8
    expected = np.hstack(all_metrics(*(np.repeat(x, counts, axis=0) for x in (SCORE, SURVIVAL, time, DATA.event))))
    for function in (all_metrics, jax.jit(all_metrics)):
        assert_allclose(np.hstack(function(SCORE, SURVIVAL, time, DATA.event, weights=counts)), expected, rtol=1e-5)


def test_calibration_is_a_curve_in_each_bin():
    bins = np.argsort(np.argsort(-DATA.X[:, 0])) // 50
    survival, curves = np.exp(-np.exp(DATA.X[:, 0])), KaplanMeier().fit(*OUTCOME, bins)
    expected = [
        np.bincount(bins, survival) / 50,
        curves.predict_survival(0.5)[0],
        *curves.predict_survival_interval(0.5)[:2],
        [50] * 4,
    ]
    for function in (metrics.calibration, jax.jit(metrics.calibration, static_argnames="n_bins")):
        assert_allclose(function(survival, *OUTCOME, 0.5, n_bins=4)[:5], list(map(np.ravel, expected)), rtol=1e-5)
    assert metrics.calibration(np.full(200, 0.5), *OUTCOME, 0.5, n_bins=3).count.tolist() == [200, 0, 0]


def test_times_that_cannot_be_scored_say_so():
    with pytest.raises(ValueError, match="within the follow-up"):
        metrics.brier_score(SURVIVAL, *OUTCOME, [0.2, 0.5, 1e3])
    with pytest.raises(ValueError, match="censoring weight is not zero"):
        metrics.uno_concordance(SCORE, *OUTCOME, censoring=metrics.censoring_curve([0.1, 0.2], [1, 0]))
    with pytest.raises(ValueError, match="its own follow-up"):
        metrics.brier_score(SURVIVAL, *OUTCOME, TIMES, censoring=KaplanMeier().fit([0.1, 0.6], [1, 0]))
    with pytest.raises(ValueError, match="an event by then"):
        metrics.time_dependent_auc(SCORE, *OUTCOME, 0.0)
    with pytest.raises(ValueError, match="not risk scores"):
        metrics.brier_score(SCORE, *OUTCOME, 0.5)
    assert np.isnan(jax.jit(metrics.brier_score)(SURVIVAL, *OUTCOME, TIMES * 1e3)).all()


def test_times_that_differ_by_rounding_are_one_time():
    def results(first):
        outcome, score = ([first, 0.3, 1, 2], [1, 1, 1, 0]), [0, 3, 1, 0.5]
        curve, model = KaplanMeier().fit(*outcome), CoxPH().fit(np.c_[score], *outcome)
        scores = (metrics.uno_concordance(score, *outcome, tau=0.3), metrics.time_dependent_auc(score, *outcome, 0.3))
        curves = (
            curve.at_risk(0.1 + 0.2),
            curve.predict_survival(0.3 - 1e-16)[0],
            model.predict_survival([[0]], 0.3 - 1e-16)[0],
        )
        return np.hstack([*scores, metrics.brier_score([0.1, 0.1, 0.9, 0.9], *outcome, 0.3), *map(np.ravel, curves)])

    assert_allclose(results(0.1 + 0.2), results(0.3))
    assert_allclose(results(0.3)[2:5], [0.01, 4, 0.5])
    assert results(0.3)[5] < 0.9
    assert_allclose(KaplanMeier().fit(np.float32([0.1, 0.2]), [1, 1]).predict_survival([0.1, 0.2])[0], [[0.5, 0]])


def test_labels_need_not_be_numbers():
    codes = np.arange(200) % 2
    labels = np.array(["north", "south"])[codes]
    assert metrics.concordance_index(SCORE, *OUTCOME, strata=labels) == metrics.concordance_index(
        SCORE, *OUTCOME, strata=codes
    )


def test_scorers_judge_a_pipeline():
    y, fold = np.column_stack(OUTCOME), [(np.arange(100), np.arange(100, 200))]
    model, rest = CoxPH().fit(DATA.X[:100], y[:100]), (DATA.time[100:], DATA.event[100:])
    expected = {
        "uno_concordance": (1.2, metrics.uno_concordance(model.predict(DATA.X[100:]), *rest, tau=1.2)),
        "integrated_brier_score": (
            TIMES,
            -metrics.integrated_brier_score(model.predict_survival(DATA.X[100:], TIMES)[0], *rest, TIMES),
        ),
        "time_dependent_auc": (TIMES, metrics.time_dependent_auc(model.predict(DATA.X[100:]), *rest, TIMES).mean()),
    }
    for name, (times, value) in expected.items():
        pipeline = make_pipeline(StandardScaler(), CoxPH())
        assert_allclose(cross_val_score(pipeline, DATA.X, y, cv=fold, scoring=metrics.scorer(name, times)), value)


def test_the_horizon_may_be_where_follow_up_is_cut_off():
    # G is 2/3 from time 2, so the two who are still followed at 3 weigh 3/2 each.
    expected = (0.2**2 + 1.5 * 0.3**2 + 1.5 * 0.1**2) / 4
    assert_allclose(metrics.brier_score([0.2, 0.5, 0.7, 0.9], [1, 2, 3, 3], [1, 0, 0, 0], 3), expected)
    assert_allclose(metrics.brier_score([-2e-7, 1 + 2e-7], [1, 2], [1, 0], 2), 0, atol=1e-12)


@pytest.mark.parametrize("weights", [None, 1 + np.arange(200) % 3 / 2])
def test_a_curve_of_the_censorings_lets_tied_events_come_first(weights):
    time = np.ceil(DATA.time * 5) / 5
    censoring = KaplanMeier().fit(time, ~DATA.event, sample_weight=weights)
    found = (all_metrics(SCORE, SURVIVAL, time, DATA.event, weights=weights, censoring=G) for G in (censoring, None))
    assert_allclose(*map(np.hstack, found), rtol=1e-10)


def test_rows_of_weight_0_may_hold_anything():
    def padded(values):
        return np.concatenate([values, np.full((2, *values.shape[1:]), np.nan), np.full((1, *values.shape[1:]), -7)])

    def scores(score, survival, time, event, weights=None):
        index = metrics.concordance_index(score, time, event, weights=weights)
        return jax.numpy.hstack([index, *all_metrics(score, survival, time, event, weights=weights)])

    arguments, weights = (SCORE, SURVIVAL, *OUTCOME), np.arange(203) < 200
    for function in (scores, jax.jit(scores)):
        assert_allclose(function(*map(padded, arguments), weights), scores(*arguments), rtol=1e-5)


def test_a_time_beyond_follow_up_spoils_only_its_own_score():
    times = np.array([0.2, 1e3, 1.2])
    for metric, prediction in [(metrics.brier_score, SURVIVAL), (metrics.time_dependent_auc, -SURVIVAL)]:
        expected = metric(prediction, *OUTCOME, TIMES) * [1, np.nan, 1]
        assert_allclose(jax.jit(metric)(prediction, *OUTCOME, times), expected, rtol=1e-5)
    slope = jax.jit(jax.grad(lambda power, times: metrics.brier_score(SURVIVAL**power, *OUTCOME, times)[0]))
    assert_allclose(slope(1.0, times), slope(1.0, TIMES))
