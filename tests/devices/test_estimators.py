"""Every estimator and method gives the host's answer from a GPU, and gives it where the caller's X is."""

import pickle
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from gpus import Place, fetched
from numpy.testing import assert_allclose

import hazax
from hazax.interop.exchange import Location

SAMPLE, ROWS = reference.sample(1, 150, start=True, strata=True, weights=True, offset=True), np.arange(150)
CAUSE = SAMPLE.event * (1 + ROWS % 2)
ARRAYS = vars(SAMPLE) | {"id": ROWS // 5, "arm": ROWS % 2, "cause": CAUSE, "origin": 0 * ROWS, "other": SAMPLE.X[::-1]}
ARRAYS |= {"times": np.array([2.0, 6.0]), "edges": np.array([0.0, 2.0, 5.0]), "ones": np.ones(150)}


def curves(model, d, **rows):
    return [
        model.coef_,
        model.predict(d.X),
        model.predict_risk_score(d.X),
        model.predict_survival(d.X, d.times, **rows),
        model.predict_cumulative_hazard(d.X, d.times, **rows),
        model.predict_quantile(d.X, 0.3, **rows),
        model.predict_restricted_mean(d.X, 5.0, **rows),
    ]


def coxph(d, device):
    data = {"start": d.start, "strata": d.strata, "subject_id": d.id, "sample_weight": d.weights, "offset": d.offset}
    model, rows = hazax.CoxPH("efron", device=device).fit(d.X, d.time, d.event, **data), {"strata": d.strata}
    rows["offset"] = d.offset
    return model, [
        *curves(model, d, **rows),
        model.bse_,
        model.concordance_index_,
        model.score(d.X, d.time, d.event, **data),
        model.predict_survival_interval(d.X, d.times, **rows),
        model.predict_survival(d.X, d.times, **rows, given=d.ones),
        model.predict_survival_history(d.X[:2], d.edges[:2], d.edges[1:], d.times, strata=2, offset=0.0),
        model.contrast(d.X, d.other),
        model.summary().table,
    ]


def diagnostics(d, device):
    model = hazax.CoxPH(device=device).fit(*(data := (d.X, d.time, d.event)))
    residuals = [model.residuals(*data, kind=kind) for kind in ("deviance", "dfbeta", "scaled_schoenfeld")]
    return model, [*residuals, model.event_times(*data), model.ph_test(*data)]


def refits(d, device):
    model = hazax.CoxPH(device=device).fit(*(data := (d.X, d.time, d.event)))
    return model, [model.bootstrap(*data, n_resamples=6)[:4], model.screen(d.other, *data).drop(columns="status")]


def exact(d, device):
    model = hazax.CoxPH("exact", device=device).fit(d.X, d.time, d.event, strata=d.id)
    return model, [model.coef_, model.bse_]


def ridge(d, device):
    model = hazax.CoxPHCV(n_penalties=4, cv=2, device=device).fit(d.X, d.time, d.event)
    return model, [model.coef_, model.penalty_]


def lasso(d, device):
    model = hazax.PenalizedCoxPHCV(n_alphas=6, cv=2, device=device).fit(*(data := (d.X, d.time, d.event)))
    single = hazax.PenalizedCoxPH(device=device)
    return model, [model.alpha_, single.path(*data, n_alphas=6), single.fit(*data).predict_survival(d.X, d.times)]


def aft(d, device):
    model = hazax.AFTRegression(device=device).fit(d.X, d.time, d.event, cluster=d.id)
    limits, hazard = model.predict_survival_interval(d.X, d.times), model.predict_hazard(d.X, d.times)
    return model, [*curves(model, d), model.bse_, limits, hazard, model.score(d.X, d.time, d.event)]


def gompertz(d, device):
    model = hazax.ParametricPH("gompertz", device=device).fit(d.X, d.time, d.event)
    effect, residuals = model.effect(0, d.times), model.residuals(d.X, d.time, d.event)
    return model, [model.predict_survival(d.X, d.times, given=d.ones), effect.se, residuals]


def cure(d, device):
    model = hazax.MixtureCureRegression(device=device).fit(d.X[:, :1], d.time, d.event)
    return model, [model.coef_, model.predict_cure_probability(d.X[:, :1])]


def piecewise(d, device):
    model = hazax.PiecewiseExponentialRegression([3], device=device).fit(d.X, d.time, d.event, strata=d.arm)
    return model, [model.coef_, model.predict_survival(d.X, d.times, d.arm)]


def markov(d, device):
    model = hazax.MarkovRegression(device=device).fit(d.X, d.time, d.event, from_state=d.origin, to_state=d.cause)
    return model, [model.coef_, model.rates_, model.predict_transition_probabilities(d.X, d.times)]


def frailty(d, device):
    model = hazax.CoxFrailty(variance=0.5, device=device).fit(d.X, d.time, d.event, cluster=d.id)
    return model, [model.coef_, model.bse_, model.log_frailties_]


def fine_gray(d, device):
    model = hazax.FineGray(device=device).fit(*(data := (d.X, d.time, d.cause)))
    return model, [model.bse_, model.predict_cumulative_incidence(d.X, d.times), model.score(*data)]


def multistate(d, device):
    model = hazax.MultiStateCox(device=device).fit(*(data := (d.X, d.time, d.cause)))
    states = model.predict_state_probabilities(d.X, d.times)
    return model, [model.coef_, states, model.predict_risk_score(d.X), model.score(*data)]


def product_limits(d, device):
    model = hazax.KaplanMeier(device=device).fit(d.time, d.event, d.arm)
    hazard = hazax.NelsonAalen(device=device).fit(d.time, d.event, d.arm).predict_cumulative_hazard(d.times)
    incidence = hazax.AalenJohansen(device=device).fit(d.time, d.cause, d.arm, cluster=d.id)
    return model, [
        model.predict_survival_interval(d.times),
        model.predict_quantile(),
        model.predict_restricted_mean(5),
        model.at_risk(d.times),
        hazard,
        incidence.predict_cumulative_incidence_interval(d.times),
        hazax.logrank_test(d.time, d.event, d.arm, device=device).statistic,
    ]


def estimates(d, device):
    model = hazax.CoxPH(device=device).fit(*(data := (d.X, d.time, d.event)))
    states = hazax.AalenJohansen(device=device).fit(d.time, d.cause)
    found = [
        model.estimate("survival", *data, times=d.times, by={0: [0, 1]}),
        states.estimate("incidence", d.time, d.cause, times=d.times),
        hazax.metrics.estimate("concordance_index", d.offset, d.time, d.event, cluster=d.id),
    ]
    tests = hazax.gray_test(d.time, d.cause, d.arm), hazax.logrank_test(d.time, d.event, d.arm, cluster=d.id)
    return model, [[(one.value, one.se) for one in found], [test.statistic for test in tests]]


# Each GPU compiles its own programs, so the analyses take turns at the libraries, layouts and precisions.
CASES = [
    (coxph, Place("cupy", -1, "columns"), np.float64),
    (diagnostics, Place("torch", 0, "strided"), np.float32),
    (refits, Place("cupy", 0, "misaligned"), np.float64),
    (exact, Place("jax"), np.float64),
    (ridge, Place("jax"), np.float32),
    (lasso, Place("cupy", 0, "strided"), np.float64),
    (aft, Place("torch", -1, "columns"), np.float64),
    (gompertz, Place("cupy"), np.float64),
    (cure, Place("cupy"), np.float32),
    (piecewise, Place("jax"), np.float64),
    (markov, Place("torch", 0, "misaligned"), np.float64),
    (frailty, Place("cupy"), np.float64),
    (fine_gray, Place("torch"), np.float64),
    (multistate, Place("cupy", 0, "columns"), np.float64),
    (estimates, Place("torch"), np.float64),
    (product_limits, Place("torch", -1), np.float32),
]


@pytest.mark.parametrize(("analysis", "place", "dtype"), CASES, ids=lambda part: getattr(part, "__name__", str(part)))
def test_a_gpu_gives_the_hosts_answers_in_the_callers_type(analysis, place, dtype):
    arrays = {name: values.astype(dtype) if values.dtype.kind == "f" else values for name, values in ARRAYS.items()}
    expected = analysis(SimpleNamespace(**arrays), "cpu")[1]
    model, found = analysis(SimpleNamespace(**jax.tree.map(place.put, arrays)), "auto")
    assert model.effective_device_ == f"cuda:{place.home.number}"
    assert not getattr(model, "full_host_transfer_performed_", False)
    assert b"jax._src" not in pickle.dumps(model)
    for got, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if isinstance(wanted, np.ndarray):
            assert Location.of(got) == place.home
            assert fetched(got).dtype == wanted.dtype
        assert_allclose(got if isinstance(got, pd.DataFrame) else fetched(got), wanted, rtol=1e-6, atol=1e-9)


def test_firths_fit_brings_a_gpus_rows_to_the_host_and_says_so():
    rows = SAMPLE.X, SAMPLE.time, SAMPLE.event
    model = hazax.CoxPH(firth=True).fit(*map(Place("cupy").put, rows))
    assert model.full_host_transfer_performed_
    assert_allclose(fetched(model.conf_int_), hazax.CoxPH(firth=True).fit(*rows).conf_int_)
    with pytest.raises(ValueError, match="on the host"):
        hazax.CoxPH(firth=True, device="cuda").fit(*rows)


def test_all_gpus_share_the_folds_of_a_lasso():
    models = (hazax.PenalizedCoxPHCV(n_alphas=6, cv=2, device=device) for device in ("cpu", "all"))
    one, many = (model.fit(SAMPLE.X, SAMPLE.time, SAMPLE.event).cv_results_["fold_scores"] for model in models)
    assert_allclose(many, one, rtol=1e-8)
