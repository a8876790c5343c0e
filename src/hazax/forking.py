"""JAX's threads do not survive a fork, so a child of a process that has used JAX would wait for them for ever."""

import os

import psutil
from jax._src.xla_bridge import backends_are_initialized  # no public function tells this without starting them

# If hazax is first imported in the child, the fork shows in a backend that has no threads.
_is_stranded = backends_are_initialized() and psutil.Process().num_threads() == 1


def _after_fork() -> None:
    global _is_stranded
    _is_stranded = backends_are_initialized()


def check_not_forked() -> None:
    if _is_stranded:
        raise RuntimeError(
            "This process was forked from one that had used JAX, which cannot compute here. Start workers with "
            "multiprocessing.get_context('spawn'), or use joblib, whose default workers are not forked."
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
