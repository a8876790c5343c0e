import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample

from hazax import CoxPH, cox, risk_sets
from hazax.interop import devices, exchange
from hazax.interop.exchange import Home

DATA = sample(0, strata=True, start=True)


def test_results_come_back_in_the_type_precision_and_device_of_x():
    risk, second = risk_sets(DATA.time, DATA.event), jax.devices("cpu")[1]
    DATA.X.flags.writeable = False
    on_host = cox.fit(DATA.X, risk).coef
    assert (type(on_host), on_host.dtype, on_host.flags.writeable) == (np.ndarray, np.float64, True)
    on_second = cox.fit(jax.device_put(DATA.X, second), risk, offset=np.zeros(40)).coef
    assert (on_second.devices(), on_second.dtype) == ({second}, np.float32)
    assert_allclose(on_second, on_host, atol=1e-4)


def test_inside_a_transform_results_have_its_precision():
    risk, seen = risk_sets(DATA.time, DATA.event), []
    jax.jit(lambda: seen.append(cox.log_likelihood(DATA.X[:, 0], risk).dtype))()
    assert seen == [np.float32]


def test_an_estimator_keeps_float64_for_jax_input_with_x64_off():
    X = jnp.asarray(DATA.X)
    coef = pickle.loads(pickle.dumps(CoxPH().fit(X, DATA.time, DATA.event))).coef_
    assert isinstance(coef, jax.Array)
    assert_array_equal(coef, CoxPH().fit(np.asarray(X), DATA.time, DATA.event).coef_)


@pytest.mark.parametrize("device", ["cuda", "cuda:1", "torch"])
def test_a_missing_gpu_raises_and_names_the_extra(monkeypatch, device):
    monkeypatch.setattr(devices, "_gpus", list)
    with pytest.raises(RuntimeError, match="`cuda` extra"):
        CoxPH(device=device).fit(DATA.X, DATA.time, DATA.event)


def test_auto_follows_the_data_and_moves_only_large_jobs(monkeypatch):
    monkeypatch.setattr(devices, "_gpus", lambda: ["first", "second"])
    assert devices.choose_device("auto", Home("torch", "gpu", 1), 10) == "cuda:1"
    assert [devices.choose_device("auto", Home(), size) for size in (10, 10**9)] == ["cpu", "cuda:0"]


@pytest.mark.parametrize("ties", ["efron", "exact"])
def test_the_device_path_agrees_with_the_host_path(x64, monkeypatch, ties):
    """The second CPU device stands in for a GPU, so that checks, index and predictions all run through JAX."""
    arguments = {name: value for name, value in vars(DATA).items() if value is not None}
    arguments |= {"subject_id": np.arange(40) // 2, "sample_weight": 1.0 * (np.arange(40) > 0)}

    def analysis(arguments, device):
        model = CoxPH(ties=ties, device=device).fit(**arguments)
        rows = {"X": arguments["X"], "strata": arguments["strata"]}
        curves = (model.predict_survival_interval(**rows)[0], model.predict_restricted_mean(horizon=5, **rows))
        diagnostics = (model.residuals(**arguments, kind="score"), model.ph_test(**arguments).to_numpy())
        return model, [
            model.coef_,
            model.bse_,
            model.concordance_index_,
            model.score(**arguments),
            *curves,
            *diagnostics,
        ]

    expected, stand_in = analysis(arguments, "cpu")[1], jax.devices("cpu")[1]
    monkeypatch.setattr(devices, "_gpus", lambda: [stand_in])
    monkeypatch.setattr(exchange, "_is_on_host", lambda values: False)
    on_device = jax.device_put(arguments, stand_in)
    model, results = analysis(on_device, "cuda")
    for got, wanted in zip(results, expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-7, atol=1e-9)
    assert (model.effective_device_, model.full_host_transfer_performed_) == ("cuda:0", False)
    assert CoxPH(ties=ties, device="cpu").fit(**on_device).full_host_transfer_performed_
