"""Arrays cross to and from a GPU's libraries whole, whatever their type and layout, and in step with their streams."""

import itertools
import weakref
from unittest import mock

import jax
import numpy as np
import pytest
import stand_in
from gpus import Place, fetched, only_real, only_stand_in
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample

from hazax import CoxPH, cox, risk_sets
from hazax._core.platforms import targeting
from hazax.interop.exchange import Location, take_in
from hazax.interop.machine import machine

DATA, COEF = sample(0, n=150), np.array([0.5, -0.2, 0.1])
OUTCOME = (DATA.time, DATA.event)
LAYOUTS = ("rows", "columns", "strided", "misaligned")


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_type_crosses_from_either_gpu_to_either(x64, library, layout):
    for dtype, origin, destination in itertools.product(["f8", "f4", "f2", "i8", "i1", "?"], [0, -1], [0, -1]):
        values, home = (np.arange(384).reshape(128, 3) % 7).astype(dtype), Place(library, destination).home
        with targeting(home.device()):
            taken = take_in(Place(library, origin, layout).put(values))
        assert taken.devices() == {home.device()}
        assert_array_equal(np.asarray(taken.ravel()), values.ravel(), strict=True)  # as a program reads it
        assert_array_equal(fetched(answer := home.receive(taken)), values, strict=True)
        assert Location.of(answer) == home


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_dense_input_is_shared_and_a_result_is_not(x64, library, layout):
    def address(array):
        return array.data_ptr() if library == "torch" else array.data.ptr

    X = Place(library, 0, layout).put(DATA.X)
    assert take_in(X).unsafe_buffer_pointer() == address(X)
    result = take_in(X) + 1
    assert address(Location.of(X).receive(result)) != result.unsafe_buffer_pointer()


def test_a_column_major_x_is_fitted_on_another_gpu():
    X, other = Place("cupy", -1, "columns").put(DATA.X), f"cuda:{Place('cupy').home.number}"
    model = CoxPH(device=other).fit(X, *OUTCOME)
    assert (model.effective_device_, Location.of(model.coef_)) == (other, Location.of(X))
    assert_allclose(fetched(model.coef_), CoxPH(device="cpu").fit(DATA.X, *OUTCOME).coef_)
    assert_allclose(fetched(model.predict_risk_score(X)), DATA.X @ fetched(model.coef_))


def test_arguments_on_another_gpu_follow_the_first():
    here, there, eta = Place("cupy"), Place("cupy", -1), DATA.X @ COEF
    risk, weights = risk_sets(*map(there.put, OUTCOME)), np.linspace(1, 2, 150)
    value = cox.log_likelihood(here.put(eta), risk, weights=there.put(weights))
    assert Location.of(value) == here.home
    assert_allclose(fetched(value), cox.log_likelihood(eta, risk_sets(*OUTCOME), weights=weights))
    model = CoxPH().fit(here.put(DATA.X), *map(there.put, OUTCOME))
    curves = model.predict_survival(there.put(DATA.X), there.put([2.0]))[0]
    assert Location.of(curves) == there.home
    assert_allclose(fetched(curves), CoxPH(device="cpu").fit(DATA.X, *OUTCOME).predict_survival(DATA.X, [2.0])[0])


def test_cupys_managed_memory_is_taken():
    cupy = pytest.importorskip("cupy")
    is_real = cupy is not stand_in.cupy
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed) if is_real else stand_in.RUNTIME.set("allocates", 13):
        coef = CoxPH().fit(*map(Place("cupy").put, (DATA.X, *OUTCOME))).coef_
    assert_allclose(fetched(coef), CoxPH(device="cpu").fit(DATA.X, *OUTCOME).coef_)


@only_stand_in
def test_queued_work_does_not_read_memory_that_jax_has_reused():
    X, risk = Place("cupy").put(DATA.X), risk_sets(*OUTCOME)
    product = X @ cox.score(COEF, X, risk)
    assert_allclose(fetched(product), DATA.X @ cox.score(COEF, DATA.X, risk))


@only_real
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_busy_stream_is_waited_for_on_the_way_in_and_out(x64, library):
    """The first round compiles, which would give the stream time to finish even if nothing waited for it."""
    place, cuda = Place(library), pytest.importorskip(library).cuda
    identity, ones = place.put(np.eye(4096)), Place("jax").put(np.ones(1000))

    def slow_one():
        power = identity
        for _ in range(40):
            power = power @ identity
        return power[0, 0]

    for scale in (2.0, 3.0, 4.0):
        with cuda.stream(cuda.Stream()) if library == "torch" else cuda.Stream(non_blocking=True):
            incoming = np.asarray(take_in(place.put(np.full(1000, scale)) * slow_one()) * ones)
            slow_one()
            outgoing = place.home.receive(ones * scale)
            jax.block_until_ready([ones * 0.0 for _ in range(50)])  # these reuse what JAX has let go
            assert_array_equal([incoming, fetched(outgoing)], scale)


def test_a_copy_that_jax_borrows_outlives_the_next_one():
    """JAX's work on the first may still be queued when the library looks for memory for the second."""
    copies, borrow = [], machine().borrow

    def noting(array, ordinal):
        assert all(copy() is not None for copy in copies)
        copies.append(weakref.ref(array))
        return borrow(array, ordinal)

    place = Place("torch", 0, "strided")
    with mock.patch.object(machine(), "borrow", noting):
        cox.loss(place.put(DATA.X[:, 0]).clone().requires_grad_(), *map(place.put, OUTCOME))
    assert len(copies) == 3


@pytest.mark.parametrize("library", ["torch", "cupy", "jax"])
def test_a_float32_transform_does_not_narrow_the_times_that_it_closes_over(library):
    time, eta = 1.7e9 + np.argsort(DATA.X[:, 1]), DATA.X[:, 0].astype(np.float32)
    outcome, expected = list(map(Place(library).put, (time, DATA.event))), cox.loss(eta, time, DATA.event)
    loss = jax.jit(lambda eta: cox.loss(eta, *outcome))
    assert_allclose(loss(eta), expected, rtol=1e-5)
    assert_allclose(jax.value_and_grad(lambda eta: cox.loss(eta, *outcome))(eta)[0], expected, rtol=1e-5)


def test_torch_gradients_on_either_gpu():
    torch, eta = pytest.importorskip("torch"), DATA.X @ COEF

    def gradients(put, put_rest):
        scores, outcome = put(eta[:, None]).requires_grad_(), list(map(put_rest, OUTCOME))
        (3 * cox.loss(scores, *outcome)).backward()
        return scores.grad, *torch.autograd.grad(cox.log_likelihood(scores, risk_sets(*outcome)), scores)

    expected = gradients(torch.tensor, torch.tensor)
    for got, wanted in zip(gradients(Place("torch", -1).put, Place("torch").put), expected, strict=True):
        assert_allclose(fetched(got), wanted, atol=1e-12)


@only_real
def test_jax_reserves_little_of_the_card():
    CoxPH().fit(Place("jax").put(DATA.X), *OUTCOME)
    memory = Place("jax").home.device().memory_stats()
    assert memory["pool_bytes"] < memory["bytes_limit"] / 2
