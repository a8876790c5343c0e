"""What a GPU is asked to compile, to wait for and to hold."""

import jax
import numpy as np
import pytest
import stand_in
from counting import compilations, fetches
from gpus import Place, fetched, only_stand_in
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample

from hazax import CoxPH, cox, risk_sets


def arguments(n, place, **options):
    data = vars(sample(n, n, 4, **options))
    return {name: place.put(values) for name, values in data.items() if values is not None}


@pytest.mark.parametrize(
    ("library", "has_start", "n"), [("cupy", False, 500), ("torch", True, 700), ("jax", False, 900)]
)
def test_a_fit_compiles_ten_programs_and_another_length_none(library, has_start, n):
    """Each case has a size that no other test has compiled. JAX itself cannot pad or sample without compiling."""
    first, second = (arguments(rows, Place(library), start=has_start) for rows in (n, n + 21))
    with compilations() as found:
        CoxPH("efron").fit(**first)
    assert 5 <= len(found) <= 10, found
    with compilations() as found:
        CoxPH("efron").fit(**second)
    assert len(found) == (2 if library == "jax" else 0), found


@only_stand_in
@pytest.mark.parametrize("with_gradient", [False, True])
def test_the_loss_fetches_one_number(with_gradient):
    data = arguments(200, Place("torch"), start=True, strata=True, weights=True)
    eta, n_waits = data.pop("X")[:, :1].clone().requires_grad_(with_gradient), stand_in.RUNTIME.n_waits
    with fetches() as sizes:
        loss = cox.loss(eta, **data, ties="efron")
        if with_gradient:
            loss.backward()
    assert sizes == [1]
    assert stand_in.RUNTIME.n_waits == n_waits + 1  # for the copy of the result


@pytest.mark.parametrize("has_start", [False, True])
def test_an_index_has_the_hosts_slots_and_its_rows_stay(has_start):
    data = sample(0, 30_000, start=has_start, strata=True)
    outcome = (data.time, data.event, data.start, data.strata)
    expected, on_gpu = risk_sets(*outcome), jax.tree.map(Place("jax").put, outcome)
    with fetches() as sizes:
        risk = risk_sets(*on_gpu)
    assert set(sizes) == {1}
    assert risk.n_slots == expected.n_slots < 30_000 / 4
    for name in ("first", "end", "stratum", "labels"):
        assert_array_equal(getattr(risk, name), getattr(expected, name))
    assert jax.tree.map(np.shape, (risk.ties, risk.cover.lookup)) == jax.tree.map(
        np.shape, (expected.ties, expected.cover.lookup)
    )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("time", -1, "time must not be negative, but row 0 holds -1.0\\."),
        ("event", 2, "event must be 0 or 1, or boolean, but row 0 holds 2.0\\."),
        ("X", np.nan, "X column 0 must not be missing or infinite, but row 0 holds nan\\."),
    ],
)
def test_bad_input_on_a_gpu_is_named_as_on_the_host(name, value, message):
    data = {name: np.array(values, float) for name, values in vars(sample(0, 150)).items() if values is not None}
    data[name][0] = value
    data = jax.tree.map(Place("cupy").put, data)
    with pytest.raises(ValueError, match=message):
        CoxPH().fit(**data)
    if name != "X":
        with pytest.raises(ValueError, match=message):
            cox.loss(data["X"][:, 0], data["time"], data["event"])


def test_large_float32_times_are_no_fault_outside_a_transform():
    data = sample(0, 150)
    batch = (data.X[:, 0], (data.time * 2**25).astype(np.float32), data.event)
    assert_allclose(fetched(cox.loss(*map(Place("cupy").put, batch))), cox.loss(*batch))
