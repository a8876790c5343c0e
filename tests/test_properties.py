"""What no unpenalised Cox fit may depend on, over tie methods, entry, strata, weights, offsets and clusters."""

import copy
import warnings

import numpy as np
import reference
from hypothesis import assume, given, settings, strategies as st
from numpy.testing import assert_allclose

from hazax import CoxPH

SEEDS, TIMES = st.integers(0, 2**32 - 1), np.array([0.7, 2.0, 4.5])
quick = settings(max_examples=30, derandomize=True, database=None, deadline=None)
# Exact ties compile anew for most data, so they get fewer turns.
TIES = st.sampled_from(["efron", "breslow", "efron", "breslow", "efron", "exact"])


@st.composite
def cohorts(draw):
    flags = {name: draw(st.booleans()) for name in ("tied", "start", "weights", "offset")}
    data = reference.sample(draw(SEEDS), draw(st.integers(25, 45)), 2, strata=True, **flags)
    data.strata = data.strata if draw(st.booleans()) else 0 * data.strata
    data.subject, data.cluster = np.arange(len(data.time)), None
    if draw(st.booleans()):
        data.cluster = data.subject % 9
    return data


def fitted(data, ties):
    if ties == "exact" and data.weights is not None:
        data.weights = np.sign(data.weights)
    labels = {"strata": data.strata, "subject_id": data.subject, "cluster": data.cluster}
    with warnings.catch_warnings(action="ignore"):  # separation, which the callers discard
        return CoxPH(ties=ties, tol=1e-11).fit(
            data.X, data.time, data.event, start=data.start, sample_weight=data.weights, offset=data.offset, **labels
        )


def assert_unchanged(ties, data, changed, times=TIMES, scale=1, shift=0):
    before = fitted(data, ties)
    assume(before.converged_)
    after, close = fitted(changed, ties), {"rtol": 1e-7, "atol": 1e-9}
    assert_allclose(after.coef_ * scale, before.coef_, **close)
    assert_allclose(after.bse_ * np.abs(scale), before.bse_, **close)
    for name in ("log_likelihood_", "concordance_index_", "n_events_", "score_test_"):
        assert_allclose(getattr(after, name), getattr(before, name), **close, err_msg=name)
    rows = {"strata": data.strata[reference.case_weights(data) > 0][0], "offset": 0.0}
    expected = before.predict_survival_interval(np.eye(2), TIMES, **rows)[:2]
    assert_allclose(after.predict_survival_interval(np.eye(2) * scale + shift, times, **rows)[:2], expected, **close)


@quick
@given(TIES, cohorts(), SEEDS)
def test_row_order(ties, data, seed):
    assert_unchanged(ties, data, reference.subset(data, np.random.default_rng(seed).permutation(len(data.time))))


@quick
@given(TIES, cohorts(), st.integers(1, 25), st.sampled_from([0.1, 0.5, 0.9]))
def test_splitting_rows(ties, data, count, share):
    n, split = len(data.time), reference.subset(data, np.r_[: len(data.time), :count])
    split.start = np.zeros(n + count) if data.start is None else split.start
    split.start[:count] = split.time[n:] = split.start[n:] + share * (split.time[n:] - split.start[n:])
    split.event[n:] = False
    assert_unchanged(ties, data, split)


@quick
@given(
    TIES, cohorts(), st.sampled_from([np.log1p, np.sqrt, np.square, lambda t: 86_400 * t + 1.7e9, lambda t: t / 365.25])
)
def test_increasing_transforms_of_time(ties, data, transform):
    changed = copy.copy(data)
    changed.time, changed.start = transform(data.time), None if data.start is None else transform(data.start)
    assert_unchanged(ties, data, changed, times=transform(TIMES))


@quick
@given(TIES, cohorts(), st.integers(-8, 8), st.sampled_from([-1, 1]), st.floats(-1e4, 1e4))
def test_the_units_and_origin_of_a_column(ties, data, power, sign, origin):
    changed, scale = copy.copy(data), np.array([sign * 10.0**power, 1])
    changed.X = data.X * scale + (shift := scale * [origin, 0])
    assert_unchanged(ties, data, changed, scale=scale, shift=shift)


@quick
@given(TIES, cohorts(), st.integers(1, 20), st.sampled_from([0, 1e300, np.nan]))
def test_rows_of_weight_zero(ties, data, count, junk):
    padded = reference.subset(data, np.r_[:count, : len(data.time)])
    padded.weights = np.r_[np.zeros(count), reference.case_weights(data)]
    padded.X[:count], padded.event[:count] = junk, True
    assert_unchanged(ties, data, padded)


@quick
@given(TIES, cohorts())
def test_the_definition(ties, data):
    assume(ties != "exact" or max(len(dead) for *_, dead in reference.event_sets(data)) <= 4)
    model = fitted(data, ties)
    assume(model.converged_)
    value, score, information = reference.derivatives(data, model.coef_, ties)
    assert_allclose(model.log_likelihood_, value, rtol=1e-10)
    assert_allclose(score, 0, atol=1e-8)
    if model.cov_type_ == "nonrobust":
        assert_allclose(model.covariance_, np.linalg.inv(information), rtol=1e-8)
    eta, stratum = reference.predictor(data, model.coef_), data.strata[reference.case_weights(data) > 0][0]
    assert_allclose(model.concordance_index_, reference.concordance(data, eta), rtol=1e-10)
    hazard = model.predict_cumulative_hazard(np.zeros((1, 2)), TIMES, stratum, offset=0.0)[0][0]
    assert_allclose(hazard, reference.cumulative_hazard(data, eta, ties, TIMES, stratum), rtol=1e-9)
