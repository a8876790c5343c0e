"""Where an estimator computes."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hazax.arrays import AnyArray
from hazax.interop.exchange import Home
from hazax.sharding import Shards

# Numbers in X from which a GPU is expected to repay the transfer and its longer compilation.
_WORTH_A_GPU = 20_000_000


def _gpus() -> list[Any]:
    try:
        return jax.local_devices(backend="gpu")
    except RuntimeError:
        return []


def choose_device(option: Any, home: Home, size: int) -> str:
    """The device for a job of `size` numbers that live at `home`: "cpu" or "cuda:N". Of several, the first."""
    if not isinstance(option, str) or not re.fullmatch(r"auto|all|cpu|torch|cuda(:\d+)?", option):
        raise ValueError(f"device must be 'auto', 'all', 'cpu', 'cuda', 'cuda:N' or 'torch', not {option!r}.")
    on_gpu = home.platform == "gpu"
    if option == "all":
        return "cuda:0" if _gpus() else "cpu"
    if option == "cpu" or (option == "auto" and not on_gpu and (size < _WORTH_A_GPU or not _gpus())):
        return "cpu"
    name = option if ":" in option else f"cuda:{(on_gpu and home.number) or 0}"
    jax_device(name)
    return name


def shards_for(option: Any, X: Any) -> Shards | None:
    """The devices that share a job: those that X is split over, or with "all" this process's."""
    if option not in ("auto", "all"):
        return None
    return Shards.of(X) or (Shards.over(jax.local_devices()) if option == "all" else None)


def device_names(option: Any, chosen: str) -> list[str]:
    """The devices for jobs that are independent. The CPU is one, since each job can use a core of it."""
    return [f"cuda:{number}" for number in range(len(_gpus()))] if option == "all" and _gpus() else [chosen]


def jax_device(name: str) -> Any:
    if name == "cpu":
        return jax.local_devices(backend="cpu")[0]
    gpus, number = _gpus(), int(name.partition(":")[2])
    if number >= len(gpus):
        raise RuntimeError(
            f"device {name!r} is not available: JAX sees {len(gpus)} CUDA GPUs. "
            "Install hazax with its `cuda` extra (pip install '.[cuda]' in a clone), or pass device='cpu'."
        )
    return gpus[number]


@contextlib.contextmanager
def computing_on(device: str) -> Iterator[None]:
    """float64 on `device`, for this thread only, whatever JAX's global settings say."""
    with jax.enable_x64(True), jax.default_device(jax_device(device)):
        yield


def move_to(name: str, tree: Any) -> Any:
    """Every array of `tree` on the named device: NumPy for "cpu", JAX otherwise."""

    def move(values: AnyArray) -> AnyArray:
        return np.asarray(values) if name == "cpu" else jax.device_put(values, jax_device(name))

    return jax.tree.map(move, tree)
