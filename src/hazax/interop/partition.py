"""Make sharded arrays from the rows that each process holds."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hazax._core.checks import check_length
from hazax._core.roles import ArrayLike
from hazax._core.sharding import mesh_of
from hazax.interop.exchange import take_in


def _own_rows(arguments: dict[str, Any]) -> dict[str, np.ndarray]:
    for name in (name for name, values in arguments.items() if hasattr(values, "columns")):
        raise TypeError(f"{name} is a frame, but sharded arrays have no column names. Pass frame[names].to_numpy().")
    if "weights" in arguments:  # the padding would keep them
        raise TypeError("Pass weights as sample_weight, which comes back with 0 for the padding.")
    arrays = {name: np.asarray(take_in(values)) for name, values in sorted(arguments.items()) if values is not None}
    if not arrays:
        raise ValueError("There is nothing to shard. Pass X, time and event by name.")
    for name, values in arrays.items():
        if values.dtype.kind not in "biuf" or not values.ndim:
            raise TypeError(
                f"{name} must hold numbers, one row after another, but has dtype {values.dtype}. Devices hold no "
                "text, so give labels as integers that mean the same in every process."
            )
        check_length(name, values, len(next(iter(arrays.values()))))
    return arrays


def _counts(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Every process's number of rows. They would wait for ever, or mix up bytes, if their arguments differed."""
    from jax.experimental import multihost_utils

    form = ", ".join(f"{name} {values.dtype}{list(values.shape[1:]) or ''}" for name, values in arrays.items())
    own = np.frombuffer(form.encode().ljust(1024)[:1024], np.uint8)
    counts, forms = multihost_utils.process_allgather((np.int64(len(arrays["sample_weight"])), own))
    for process in np.flatnonzero((forms != own).any(axis=1)):
        raise ValueError(
            f"This process has {form}, but process {process} has {forms[process].tobytes().decode().strip()}. "
            "Give every process the same arguments, columns and dtypes."
        )
    return counts


def _piece(name: str, values: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """Padding is censored and has weight 0. It repeats a row, so that it brings no new time or label."""
    if not len(values):
        values = np.full((1, *values.shape[1:]), name == "time", values.dtype)
    piece = values[np.pad(rows, (0, size - len(rows)))]
    if name in ("event", "sample_weight"):
        piece[len(rows) :] = 0
    return piece


def shard_rows(mesh: Mesh | None = None, **arguments: ArrayLike) -> dict[str, jax.Array]:
    """Deal this process's rows out to its devices, as part of arrays that span all the processes.

    Every process calls it, each with its own rows, of which it may have any number. JAX needs shards of one size, so
    shorter ones are filled with rows of weight 0.

    Args:
        mesh: the devices to split the rows over; by default, those of `jax.set_mesh`, or else all.
        arguments: arrays of numbers, named as `CoxPH.fit` names them.

    Returns:
        The same arguments and `sample_weight`, ready for `CoxPH().fit(**rows)`.

    Example:
        >>> import hazax
        >>> rows = hazax.shard_rows(X=[[1.0], [0.0], [1.0]], time=[1, 2, 3], event=[1, 1, 0])
        >>> print(sorted(rows))
        ['X', 'event', 'sample_weight', 'time']
    """
    mesh = mesh_of(jax.devices()) if mesh is None else mesh
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    per_process = np.bincount([device.process_index for device in mesh.devices.flat], minlength=jax.process_count())
    if not per_process.all():
        raise ValueError("mesh must have a device of every process. Leave it out to use all the devices.")
    with jax.enable_x64(True):
        arrays = _own_rows(arguments)
        n_rows = len(next(iter(arrays.values())))
        arrays["sample_weight"] = arrays.pop("sample_weight", np.ones(n_rows)).astype(np.float64)
        size = max(int(np.max(-(-_counts(arrays) // per_process))), 1)
        shares = np.split(np.arange(n_rows), size * np.arange(1, len(mesh.local_devices)))

        def sharded(name: str, values: np.ndarray) -> jax.Array:
            pieces = [
                jax.device_put(_piece(name, values, rows, size), device)
                for rows, device in zip(shares, mesh.local_devices, strict=True)
            ]
            return jax.make_array_from_single_device_arrays((size * mesh.size, *values.shape[1:]), sharding, pieces)

        return {name: sharded(name, values) for name, values in arrays.items()}
