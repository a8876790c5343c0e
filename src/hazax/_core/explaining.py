"""Let `jax.experimental.checkify` say which rule traced input broke.

Its own `debug_check` is an effect, which adds 65 µs to every call of the caller's `jit`. This is the identity instead,
everywhere but under `checkify`.
"""

from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from hazax._core.internals import check_under_checkify
from hazax._core.roles import AnyArray

_rule = Primitive("hazax_rule")


def _unchanged(holds: Any, message: str) -> Any:
    return holds


_rule.def_impl(_unchanged)
_rule.def_abstract_eval(_unchanged)
mlir.register_lowering(_rule, lambda context, holds, message: [holds])
batching.defvectorized(_rule)
check_under_checkify(_rule)


def explained(holds: AnyArray, message: str) -> AnyArray:
    """The traced booleans `holds`. Under `checkify`, one that is false is an error with this message."""
    return _rule.bind(holds, message=message)
