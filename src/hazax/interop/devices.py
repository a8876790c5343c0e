"""Where an estimator, or a pure function, computes."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from hazax._core.platforms import HOST, target, targeting
from hazax._core.roles import AnyArray
from hazax._core.sharding import Shards
from hazax.interop.exchange import CUDA_REMEDY, Location
from hazax.interop.machine import machine

# Numbers in X from which a GPU is expected to repay the transfer and its longer compilation.
_WORTH_A_GPU = 20_000_000
_BYTES_PER_NUMBER, _BYTES_PER_ROW = 40, 300  # that a fit holds on a GPU: copies of X, and the index and its sort


def _gpus() -> dict[str, Any]:
    return {f"cuda:{ordinal}": device for ordinal, device in sorted(machine().devices("gpu").items())}


def _suits_gpu(n_numbers: int, n_rows: int) -> bool:
    if n_numbers < _WORTH_A_GPU or not _gpus():
        return False
    return _BYTES_PER_NUMBER * n_numbers + _BYTES_PER_ROW * n_rows <= machine().free_bytes(next(iter(_gpus().values())))


def choose_device(option: Any, location: Location, n_numbers: int = 0, n_rows: int = 0) -> str:
    """The device for data that lives at `location`: "cpu" or "cuda:N". Of several, the first.

    The sizes are those of the work that a GPU would take over from the host.
    """
    if not isinstance(option, str) or not re.fullmatch(r"auto|all|cpu|torch|cuda(:\d+)?", option):
        raise ValueError(f"device must be 'auto', 'all', 'cpu', 'cuda', 'cuda:N' or 'torch', not {option!r}.")
    is_on_gpu = location.platform == "gpu"
    if option == "cpu" or (option == "auto" and not is_on_gpu and not _suits_gpu(n_numbers, n_rows)):
        return "cpu"
    if option == "all" and (_gpus() or not is_on_gpu):
        return next(iter(_gpus()), "cpu")
    own = f"cuda:{location.number}" if is_on_gpu and location.number is not None else next(iter(_gpus()), "cuda:0")
    name = f"cuda:{int(option.partition(':')[2])}" if ":" in option else own
    _target_named(name)
    return name


def device_on_this_machine(name: str) -> str:
    """The host takes the place of a GPU that a pickled model was fitted on, and that is not here."""
    return name if name == "cpu" or name in _gpus() else "cpu"


def shards_for(option: Any, X: Any) -> Shards | None:
    """The devices that share a job: those that X is split over, or with "all" this process's."""
    if option not in ("auto", "all"):
        return None
    if option == "auto":
        return Shards.of(X)
    return Shards.of(X) or Shards.over(list(machine().devices(machine().default_platform()).values()))


def device_names(option: Any, chosen: str) -> list[str]:
    """The devices for jobs that are independent. The CPU is one, since each job can use a core of it."""
    return list(_gpus()) if option == "all" and _gpus() else [chosen]


def current_device() -> str:
    """The name of this thread's target, for other threads to compute there too."""
    return next((name for name, device in _gpus().items() if device == target()), "cpu")


def _target_named(name: str) -> Any:
    if name == "cpu":
        return HOST
    if name not in (gpus := _gpus()):
        seen = f"only {', '.join(gpus)}" if gpus else "no CUDA GPU"
        raise RuntimeError(f"device {name!r} is not available: JAX sees {seen}. {CUDA_REMEDY}, or pass device='cpu'.")
    return gpus[name]


@contextlib.contextmanager
def computing_on(device: str) -> Iterator[None]:
    """float64 on `device`, for this thread only, whatever JAX's global settings say."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), targeting(_target_named(device)):
        yield


def target_for(leader: Location, others: Iterable[Location]) -> Any:
    """Where a pure function computes: on its leading argument's GPU, or else on another's, so that none is fetched."""
    if target() is HOST:  # an estimator's choice
        return HOST
    for location in (leader, *others):
        if location.platform != "cpu" and location.number is not None:
            return location.device()
    if leader.library == "numpy" or leader.number is None:
        return None  # it has no device of its own, so JAX's default holds
    return leader.device() if leader.number else HOST


def move_to(name: str, tree: Any) -> Any:
    """Every array of `tree` on the named device: NumPy for "cpu", JAX otherwise."""
    place = _target_named(name)

    def move(values: AnyArray) -> AnyArray:
        return np.asarray(values) if place is HOST else jax.device_put(values, place)

    return jax.tree.map(move, tree)
