"""These need a CUDA GPU, and skip without one."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, sample

from hazax import CoxPH, cox, risk_sets
from hazax.interop.exchange import take_in

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX sees no GPU")]
DATA = sample(0, n=300, start=True, strata=True)
ARGUMENTS = {name: value for name, value in vars(DATA).items() if value is not None}


class Library:
    def __init__(self, name):
        self.module, self.is_torch = pytest.importorskip(name), name == "torch"
        if self.is_torch and not self.module.cuda.is_available():
            pytest.skip("Torch has no CUDA")

    def put(self, values):
        return self.module.tensor(values, device="cuda") if self.is_torch else self.module.asarray(values)

    def get(self, values):
        return values.detach().cpu().numpy() if self.is_torch else values.get()

    def address(self, values):
        return values.data_ptr() if self.is_torch else values.data.ptr

    def other_stream(self):
        cuda = self.module.cuda
        return cuda.stream(cuda.Stream()) if self.is_torch else cuda.Stream(non_blocking=True)


@pytest.fixture(params=["torch", "cupy"])
def library(request):
    return Library(request.param)


def test_dense_arrays_are_shared(x64, library):
    X = library.put(DATA.X)
    assert take_in(X).unsafe_buffer_pointer() == library.address(X)


@pytest.mark.parametrize("layout", ["transposed", "strided", "misaligned"])
def test_views_give_the_same_fit(library, layout):
    X = {
        "transposed": lambda: library.put(DATA.X.T.copy()).T,
        "strided": lambda: library.put(DATA.X.repeat(2, axis=0))[::2],
        "misaligned": lambda: library.put(np.append(0, DATA.X))[1:].reshape(DATA.X.shape),
    }[layout]()
    risk = risk_sets(*(library.put(ARGUMENTS[name]) for name in ("time", "event", "start", "strata")))
    assert_allclose(derivatives(DATA, library.get(cox.fit(X, risk, ties="efron").coef), "efron")[1], 0, atol=1e-6)


def test_work_queued_on_another_stream_is_waited_for(library):
    expected = cox.loss(DATA.X[:, 0], DATA.time, DATA.event)
    with library.other_stream():
        slow, eta = library.put(np.eye(4096)), library.put(DATA.X[:, 0])
        for _ in range(30):
            slow = slow @ slow
        assert_allclose(library.get(cox.loss(eta * slow[0, 0], DATA.time, DATA.event)), expected)


@pytest.mark.parametrize("ties", ["efron", "exact"])
def test_an_estimator_stays_on_the_device(library, ties):
    on_device = {name: library.put(values) for name, values in ARGUMENTS.items()}
    model, host = CoxPH(ties=ties).fit(**on_device), CoxPH(ties=ties, device="cpu").fit(**ARGUMENTS)
    assert (model.effective_device_, model.full_host_transfer_performed_) == ("cuda:0", False)
    assert_allclose(library.get(model.bse_), host.bse_)
    assert_allclose(model.concordance_index_, host.concordance_index_)
    curves = model.predict_survival(on_device["X"], strata=on_device["strata"])[0]
    assert_allclose(library.get(curves), host.predict_survival(DATA.X, strata=DATA.strata)[0], atol=1e-8)
    assert CoxPH(ties=ties, device="cpu").fit(**on_device).full_host_transfer_performed_


def test_torch_gradients_on_the_device_and_a_card_left_mostly_free():
    library = Library("torch")
    eta = library.put(DATA.X[:, 0]).requires_grad_()
    check = library.module.autograd.gradcheck
    assert check(lambda eta: cox.loss(eta, DATA.time, DATA.event), eta, fast_mode=True, nondet_tol=1e-12)
    free, total = library.module.cuda.mem_get_info()
    assert free > total / 2
