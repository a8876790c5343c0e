"""Every estimator on a GPU if there is one. Otherwise the second CPU device stands in, and the same code runs."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import hazax
from hazax.interop import devices, exchange

DATA = reference.sample(1, 150)
ARRAYS = {"X": DATA.X, "time": DATA.time, "event": DATA.event, "id": np.arange(150) // 5}
ARRAYS["cause"] = DATA.event * (1 + np.arange(150) % 2)
TIMES = np.array([2.0, 6.0])


def curves_of(estimator, **labels):
    def analysis(X, time, event, id, cause, device):
        model = estimator.set_params(device=device).fit(X, time, event, **dict.fromkeys(labels, id))
        return model.predict_survival(X, TIMES)[0]

    return analysis


def fine_gray(X, time, event, id, cause, device):
    return hazax.FineGray(device=device).fit(X, time, cause).bse_


def multistate(X, time, event, id, cause, device):
    return hazax.MultiStateCox(device=device).fit(X, time, cause).predict_state_probabilities(X, TIMES)[0]


def incidence(X, time, event, id, cause, device):
    model = hazax.AalenJohansen(device=device).fit(time, cause, id % 2, cluster=id)
    scale = hazax.logrank_test(time, event, id % 2, device=device).statistic
    return model.predict_cumulative_incidence_interval(TIMES)[0] * scale


ANALYSES = {
    "CoxPHCV": curves_of(hazax.CoxPHCV(n_penalties=8)),
    "PenalizedCoxPHCV": curves_of(hazax.PenalizedCoxPHCV(n_alphas=8, cv=2)),
    "AFTRegression": curves_of(hazax.AFTRegression(), cluster=True),
    "CoxFrailty": curves_of(hazax.CoxFrailty(variance=0.5), cluster=True),
    "FineGray": fine_gray,
    "MultiStateCox": multistate,
    "AalenJohansen": incidence,
}


@pytest.mark.parametrize("name", ANALYSES)
def test_a_device_agrees_with_the_host_and_keeps_the_result(x64, monkeypatch, name):
    expected = ANALYSES[name](**ARRAYS, device="cpu")
    if not devices._gpus():
        monkeypatch.setattr(devices, "_gpus", lambda: [jax.devices("cpu")[1]])
        monkeypatch.setattr(exchange, "_is_on_host", lambda values: False)
    result = ANALYSES[name](**jax.device_put(ARRAYS, devices._gpus()[0]), device="cuda")
    assert_allclose(result, expected, rtol=1e-6)
    assert result.devices() == {devices._gpus()[0]}
