import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, sample

from hazax import CoxPH, cox, risk_sets
from hazax.interop.exchange import take_in

torch = pytest.importorskip("torch")
DATA = sample(0, n=20, p=2)
TIME, EVENT = torch.tensor(DATA.time), torch.tensor(DATA.event)


def test_tensors_cross_without_a_copy_or_a_loss_of_precision():
    X = torch.tensor(DATA.X)
    assert np.shares_memory(take_in(X), X.numpy())
    for view in (X, X.T.contiguous().T, X.repeat_interleave(2, dim=0)[1::2]):
        fit = cox.fit(view, risk_sets(TIME, EVENT))
        assert (fit.coef.dtype, fit.converged.dtype) == (torch.float64, torch.bool)
        assert_allclose(derivatives(DATA, fit.coef.numpy(), "breslow")[1], 0, atol=1e-7)


def test_an_estimator_answers_in_tensors_that_are_safe_to_write():
    X = torch.tensor(DATA.X, requires_grad=True)
    model = CoxPH().fit(X, TIME, EVENT, strata=torch.arange(20) % 2)
    curves, times = model.predict_survival(X, strata=torch.zeros(20))
    expected = curves.clone()
    for result in (model.coef_, model.bse_, curves, times, model.residuals(X, TIME, EVENT, strata=np.arange(20) % 2)):
        result.zero_()
    assert torch.equal(model.predict_survival(X, strata=torch.zeros(20))[0], expected)
    assert isinstance(model.predict(DATA.X), np.ndarray)


@pytest.mark.parametrize("ties", ["efron", "exact"])
def test_gradcheck_of_the_loss(ties):
    eta = torch.tensor(DATA.X[:, :1], requires_grad=True)
    assert torch.autograd.gradcheck(lambda eta: cox.loss(eta, TIME, EVENT, ties=ties), eta)
    assert torch.autograd.gradgradcheck(lambda eta: cox.loss(eta, TIME, EVENT, ties=ties), eta, fast_mode=True)


def test_gradcheck_of_the_fit():
    risk = risk_sets(TIME, EVENT)
    inputs = [torch.tensor(x, requires_grad=True) for x in (DATA.X, np.array(0.5), np.full(20, 1.5), np.zeros(20))]

    def fit(X, penalty, weights, offset):
        return cox.fit(X, risk, ties="efron", penalty=penalty, weights=weights, offset=offset, tol=1e-13)[:3]

    assert torch.autograd.gradcheck(fit, inputs, fast_mode=True)


def test_a_gradient_is_never_dropped_silently():
    risk, eta = risk_sets(TIME, EVENT), torch.tensor(DATA.X[:, 0], requires_grad=True)
    assert cox.fit(DATA.X, risk, offset=eta).coef.grad_fn is not None
    curves = cox.survival(cox.baseline(eta, risk), torch.zeros(1, dtype=torch.float64), [3])
    assert torch.autograd.grad(curves.sum(), eta)[0].any()
    with torch.no_grad():
        assert cox.loss(eta, TIME, EVENT).grad_fn is None
    assert cox.loss(eta * np.nan, TIME, EVENT).isnan()
    with pytest.raises(ValueError, match=r"eta must not be missing.*row 0 holds nan"):
        cox.log_likelihood(eta * np.nan, risk)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("function", ["loss", "log_likelihood", "fit"])
def test_what_changes_before_backward_does_not_change_the_gradient(function, create_graph):
    def gradient(change):
        eta, weights, time = torch.tensor(DATA.X[:, 0], requires_grad=True), torch.ones(20).double(), TIME.clone()
        X, risk = torch.tensor(DATA.X[:, 1:]).numpy(), risk_sets(time, EVENT)
        value = {
            "loss": lambda: cox.loss(eta, time, EVENT, weights=weights),
            "log_likelihood": lambda: cox.log_likelihood(eta, risk, weights=weights),
            "fit": lambda: cox.fit(X, risk, offset=eta, weights=weights).coef.sum(),
        }[function]()
        for values in (weights, time, X) if change else ():
            values[::2] = 3
        return torch.autograd.grad(value, eta, create_graph=create_graph)[0].detach()

    assert_allclose(gradient(True), gradient(False))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_loss_trains_a_network(dtype):
    layer = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.5)
    for _ in range(60):
        optimiser.zero_grad()
        cox.loss(layer(torch.tensor(DATA.X).float()).to(dtype), TIME, EVENT).backward()
        optimiser.step()
    assert_allclose(layer.weight.detach().double()[0], cox.fit(DATA.X, risk_sets(TIME, EVENT)).coef, atol=0.02)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_compiled_training_step_breaks_its_graph_at_the_loss():
    eta, time, event = torch.linspace(-1, 1, 8, requires_grad=True), torch.arange(8.0) % 5, torch.arange(8) % 3 > 0

    def step(eta):
        return 2 * cox.loss(eta.tanh(), time, event, ties="efron")

    (compiled,), (plain,) = (torch.autograd.grad(f(eta), eta) for f in (torch.compile(step, backend="aot_eager"), step))
    assert_allclose(compiled, plain, rtol=1e-6)
