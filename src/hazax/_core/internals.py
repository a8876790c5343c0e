"""What hazax takes from JAX and Torch beyond their documented interfaces. `test_internals.py` fails if any changes."""

import os
import sys
from typing import Any

import jax
import jax.extend
import psutil
from jax._src import checkify
from jax._src.xla_bridge import backends_are_initialized  # no public function tells this without starting them
from jax.interpreters import batching

QUICK_COMPILATION: dict[str, Any] = {"xla_backend_optimization_level": 1}
"""These compile in two thirds of the time, to code that is up to twice as slow, which only small data hides."""


def inside_transform() -> bool:
    """Whether the caller is under `jit`, `grad`, `vmap` or the like, even if no argument is traced."""
    return type(jax.extend.core.find_top_trace(())).__name__ != "EvalTrace"


def inside_torch_transform() -> bool:
    """Whether the caller is under `torch.func.grad`, `vmap` or the like, where no tensor's memory can be read."""
    return "torch" in sys.modules and sys.modules["torch"]._C._are_functorch_transforms_active()


def value_behind(tracer: Any) -> Any:
    """The value that a tracer carries, as under `grad` outside `jit`, or else `None`."""
    return tracer.to_concrete_value()


def batch_in_every_vmap(primitive: Any, rule: Any) -> None:
    """Register a batching rule that is given the mapped axis, and runs even if no operand is mapped."""
    batching.fancy_primitive_batchers[primitive] = rule


def with_lanes_first(operand: Any, dimension: int | None, axis: Any) -> Any:
    """Within such a rule, `operand` with the mapped axis first. It is repeated if it has none."""
    return batching.bdim_at_front(operand, dimension, axis.size, axis.explicit_mesh_axis)


def check_under_checkify(primitive: Any) -> None:
    """Have `checkify` report the `message` of this identity on booleans, if one is false."""

    def rule(context: Any, error: Any, enabled: Any, holds: Any, message: str) -> tuple[Any, Any]:
        if checkify.FailedCheckError not in enabled:
            return error, holds
        failure = checkify.FailedCheckError(checkify.get_traceback(), message.replace("{", "{{").replace("}", "}}"))
        return checkify.assert_func(context, error, ~jax.numpy.all(holds), failure), holds

    checkify.error_checks[primitive] = rule


# If hazax is first imported in a child process, the fork shows in a backend that has no threads.
_is_stranded = backends_are_initialized() and psutil.Process().num_threads() == 1


def _after_fork() -> None:
    global _is_stranded
    _is_stranded = backends_are_initialized()


def check_not_forked() -> None:
    """JAX's threads do not survive a fork, so the child of a process that has used JAX would wait for ever."""
    if _is_stranded:
        raise RuntimeError(
            "This process was forked from one that had used JAX, which cannot compute here. Start workers with "
            "multiprocessing.get_context('spawn'), or use joblib, whose default workers are not forked."
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
