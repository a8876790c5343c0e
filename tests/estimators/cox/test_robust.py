import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import derivatives, sample, subset

from hazax import CoxPH
from hazax.estimators.cox.bootstrap import Sampler

FORMULA = "Surv(time, event) ~ age + arm"
ROWS = np.arange(120)


@pytest.mark.parametrize(
    ("arguments", "chosen", "why"),
    [
        ({}, "nonrobust", "model-based"),
        ({"sample_weight": ROWS % 4 > 0, "subject_id": ROWS}, "nonrobust", "model-based"),
        ({"sample_weight": "w"}, "hc0", "120 rows), as there are weights"),
        ({"subject_id": "id"}, "hc0", "40 subjects), as some subjects have several events"),
        ({"cluster": "id", "subject_id": ROWS}, "cluster", "40 clusters"),
    ],
)
def test_auto_chooses_and_says_why(frame, arguments, chosen, why):
    model = CoxPH().fit(FORMULA, data=frame, **arguments)
    assert model.cov_type_ == chosen
    assert why in str(model.summary())


@pytest.mark.parametrize(
    ("options", "arguments", "error", "message"),
    [
        ({}, {"sample_weight": "w", "start": np.zeros(120)}, ValueError, "subject_id or cluster"),
        ({}, {"sample_weight": "w", "strata": "id"}, ValueError, "small strata"),
        ({}, {"cluster": np.zeros(120)}, RuntimeError, "at least 2"),
        ({"cov_type": "hc1"}, {"subject_id": ROWS % 3}, RuntimeError, "at least 4"),
        ({"cov_type": "hc0"}, {"cluster": "id"}, ValueError, "would ignore"),
        ({"cov_type": "cluster"}, {}, ValueError, "needs labels"),
        ({"ties": "exact"}, {"sample_weight": "w"}, ValueError, "0 or 1 under exact ties"),
    ],
)
def test_guards(frame, options, arguments, error, message):
    with pytest.raises(error, match=message):
        CoxPH(**options).fit(FORMULA, data=frame, **arguments)


def test_a_variance_that_is_zero_but_for_rounding_raises(frame):
    with pytest.raises(RuntimeError, match="not positive"):
        CoxPH().fit(FORMULA, data=frame.iloc[np.tile(ROWS, 2)], cluster=np.repeat([0, 1], 120))  # two copies


def test_too_few_clusters_keep_the_errors_but_lose_the_wald_test(frame):
    model = CoxPH().fit(FORMULA, data=frame, cluster=ROWS % 3)
    assert (model.bse_ > 0).all()
    assert (model.wald_test_, model.wald_test_available_) == (None, False)
    assert "3 clusters" in model.wald_test_failure_reason_


def test_hc1_counts_subjects(frame):
    hc0, hc1 = (CoxPH(cov_type=kind).fit(FORMULA, data=frame, subject_id="id") for kind in ("hc0", "hc1"))
    sums = hc0.residuals(data=frame, kind="dfbeta").reshape(40, 3, 3).sum(axis=1)
    assert_allclose(hc0.covariance_, sums.T @ sums)
    assert_allclose(hc1.covariance_, hc0.covariance_ * 40 / 37)


@pytest.mark.parametrize(("ties", "start"), [("efron", True), ("exact", False)])
def test_each_bootstrap_fit_is_the_fit_to_its_repeated_rows(ties, start):
    data = sample(0, n=60, start=start)
    data.strata = np.arange(60) // 4  # each is a cluster, so one drawn twice must count as two strata
    arguments = {name: value for name, value in vars(data).items() if value is not None} | {"cluster": data.strata}
    model = CoxPH(ties=ties, penalty=0.3).fit(**arguments)
    result = model.bootstrap(**arguments, n_resamples=5, random_state=3)
    random = np.random.default_rng(3)
    for coef in result.coefs:
        resample = subset(data, (4 * random.integers(15, size=15)[:, None] + np.arange(4)).ravel())
        resample.strata = data.strata
        assert_allclose(derivatives(resample, coef, ties)[1], 0.6 * coef, atol=1e-7)
    assert_allclose(result.conf_int.T, np.quantile(result.coefs, [0.025, 0.975], axis=0))


def test_bootstrap_errors_are_near_the_sandwich_for_the_same_units():
    data = subset(sample(1, n=150), np.repeat(np.arange(150), 2))
    arguments = {"X": data.X, "time": data.time, "event": data.event, "subject_id": np.arange(300) // 2}
    model = CoxPH().fit(**arguments)
    assert_allclose(model.bootstrap(**arguments, n_resamples=400).bse, model.bse_, rtol=0.15)
    assert_allclose(model.bootstrap(**arguments, n_resamples=400, unit="row").bse, model.bse_ / 2**0.5, rtol=0.15)


def test_units_of_unequal_size_are_drawn_whole():
    units = np.array([2, 0, 2, 1, 2, 0])
    for picks in Sampler(units, None, 0).batch(20)[0]:
        counts = np.bincount(picks[picks >= 0], minlength=6)
        assert_array_equal(counts, counts[[1, 3, 0]][units])
        assert counts[[1, 3, 0]].sum() == 3


def test_a_screen_adds_each_candidate_to_the_model(frame):
    frame.loc[5, "age"] = np.nan
    base = CoxPH().fit(FORMULA, data=frame, cluster="id")
    table = base.screen(frame[["dose", "w"]].assign(flat=1), data=frame)
    for name in ("dose", "w"):
        full = CoxPH().fit(f"{FORMULA} + {name}", data=frame, cluster="id")
        assert_allclose(
            table.loc[name, ["coef", "se", "p"]].tolist(),
            full.summary().table.loc[name, ["coef", "se(coef)", "p"]],
            1e-6,
        )
    assert table.loc["flat", "status"] == "singular"


def test_a_screen_of_no_candidates_is_empty(frame):
    X = frame[["age", "dose"]].to_numpy()
    assert CoxPH().fit(X, frame.time, frame.event).screen(X[:, :0], X, frame.time, frame.event).empty
