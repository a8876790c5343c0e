import pickle

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample

from hazax import CoxPH, cox, risk_sets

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
