"""Ordinary set-ups: one GPU of several, no CUDA plugin, no CPU backend, and no GPU at all."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import stand_in
from gpus import Place, fetched, only_stand_in
from numpy.testing import assert_allclose
from reference import sample
from stand_in import StandIn, installed

import hazax
from hazax import CoxPH, cox
from hazax.interop.exchange import Location

pytestmark = only_stand_in
SAMPLE = sample(0, n=150)
DATA = (SAMPLE.X, SAMPLE.time, SAMPLE.event)


@pytest.fixture
def expected():
    return CoxPH(device="cpu").fit(*DATA).coef_


def test_a_process_that_sees_only_its_own_gpu(expected):
    with installed(StandIn(ordinals=[1])):
        for device in ("auto", "cuda", "cuda:1"):
            model = CoxPH(device=device).fit(*map(Place("cupy").put, DATA))
            assert model.effective_device_ == "cuda:1"
            assert_allclose(fetched(model.coef_), expected)
        with pytest.raises(RuntimeError, match="'cuda:0' is not available: JAX sees only cuda:1"):
            CoxPH(device="cuda:0").fit(*DATA)


def test_small_fits_without_a_cpu_backend(expected, tmp_path):
    cause = SAMPLE.event * (1 + np.arange(150) % 2)

    def answers():
        model = CoxPH().fit(*DATA)
        hazax.save(model, tmp_path / "model")
        assert model.effective_device_ == "cpu"
        return [
            model.coef_,
            model.ph_test(*DATA),
            hazax.load(tmp_path / "model").predict_survival(SAMPLE.X, [2])[0],
            hazax.KaplanMeier().fit(*DATA[1:]).predict_survival([2])[0],
            hazax.AFTRegression().fit(*DATA).predict_quantile(SAMPLE.X),
            hazax.PenalizedCoxPH().fit(*DATA).coef_,
            hazax.MultiStateCox().fit(*DATA[:2], cause).predict_survival(SAMPLE.X, [2])[0],
        ]

    with_cpu = answers()
    with installed(StandIn(has_cpu=False)):
        for got, wanted in zip(answers(), with_cpu, strict=True):
            assert_allclose(got, wanted, rtol=1e-9)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_without_the_cuda_plugin_the_host_serves_or_the_extra_is_named(expected, library):
    data, home = list(map(Place(library, -1, "columns").put, DATA)), Place(library, -1).home
    with installed(StandIn(ordinals=[])):
        model = CoxPH(device="cpu").fit(*data)
        assert (model.full_host_transfer_performed_, Location.of(model.coef_)) == (True, home)
        assert_allclose(fetched(model.coef_), expected)
        assert_allclose(fetched(model.predict_risk_score(data[0])), SAMPLE.X @ expected)
        curve, aft = hazax.KaplanMeier(device="cpu").fit(*data[1:]), hazax.AFTRegression(device="cpu").fit(*data)
        assert Location.of(curve.predict_survival(curve.event_times_)[0]) == home
        assert Location.of(aft.predict_survival_interval(data[0], [2])[0]) == home
        assert hazax.plot.curves(curve).lines
        y = np.column_stack(DATA[1:])
        assert -0.25 < hazax.metrics.scorer("brier_score", [2])(model, data[0], y) < 0
        for call in (CoxPH().fit, lambda X, *outcome: cox.loss(X[:, 0], *outcome)):
            with pytest.raises(RuntimeError, match="`cuda` extra"):
                call(*data)
        for device in ("cuda", "cuda:1", "torch"):
            with pytest.raises(RuntimeError, match="`cuda` extra"):
                CoxPH(device=device).fit(*DATA)


@pytest.mark.parametrize(("library", "afterwards"), [("torch", "torch"), ("cupy", "numpy"), ("jax", "jax")])
def test_a_pickled_model_works_without_its_gpu(expected, library, afterwards):
    pickled = pickle.dumps(CoxPH().fit(*map(Place(library).put, DATA)))
    assert Location.of(pickle.loads(pickled).coef_) == Place(library).home
    with installed(StandIn(ordinals=[])), stand_in.RUNTIME.set("n_gpus", 0):
        model = pickle.loads(pickled)
        assert (model.effective_device_, Location.of(model.coef_)) == ("cpu", Location(afterwards))
        assert_allclose(fetched(model.coef_), expected)
        assert_allclose(model.predict_risk_score(SAMPLE.X), SAMPLE.X @ expected)
        assert model.ph_test(*DATA).shape == (4, 3)


def test_auto_moves_only_large_parallel_jobs_that_fit(monkeypatch):
    assert CoxPH().fit(*DATA).effective_device_ == "cpu"
    monkeypatch.setattr("hazax.interop.devices._WORTH_A_GPU", SAMPLE.X.size)
    assert CoxPH().fit(*DATA).effective_device_ == "cuda:1"
    for X in (SAMPLE.X, scipy.sparse.csr_array(SAMPLE.X)):
        assert hazax.PenalizedCoxPH().fit(X, *DATA[1:]).effective_device_ == "cpu"
    with installed(StandIn(memory=2 * SAMPLE.X.nbytes)):
        assert CoxPH().fit(*DATA).effective_device_ == "cpu"
