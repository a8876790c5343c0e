"""What hazax takes from JAX and Torch beyond their documented interfaces still behaves as it did."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from numpy.testing import assert_array_equal

from hazax._core import internals


def test_a_transform_shows_even_where_nothing_is_traced():
    seen = []

    def noting(x):
        seen.append(internals.inside_transform())
        return x

    for transform in (lambda function: function, jax.jit, jax.grad):
        transform(noting)(1.0)
    jax.vmap(noting)(jnp.ones(2))
    assert seen == [False, True, True, True]


def test_a_tracer_has_a_value_under_grad_and_none_under_jit():
    seen = []
    for transform in (jax.grad, jax.jit):
        transform(lambda x: seen.append(internals.value_behind(x)) or x)(2.0)
    assert seen == [2.0, None]


def test_a_batching_rule_can_spread_an_operand_over_the_lanes():
    def rule(axis, operands, dimensions):
        return internals.with_lanes_first(operands[1], dimensions[1], axis), 0

    second = Primitive("second")
    internals.batch_in_every_vmap(second, rule)
    assert_array_equal(jax.vmap(lambda lane: second.bind(lane, jnp.arange(2)))(jnp.ones(3)), [[0, 1]] * 3)


def test_the_compiler_knows_the_quick_options_and_its_start_shows():
    assert jax.jit(jnp.sum, compiler_options=internals.QUICK_COMPILATION)(np.ones(3)) == 3
    assert internals.backends_are_initialized()


def test_a_torch_transform_shows():
    torch, seen = pytest.importorskip("torch"), []
    for transform in (lambda function: function, torch.func.grad, torch.func.vmap):
        transform(lambda x: seen.append(internals.inside_torch_transform()) or x.sum())(torch.ones(2))
    assert seen == [False, True, True]
