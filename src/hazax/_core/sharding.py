"""Arrays that are split over devices, which may belong to several processes."""

import dataclasses
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hazax._core.arrays import concrete_value, is_spread
from hazax._core.compiling import kernel
from hazax._core.internals import inside_transform
from hazax._core.memory import check_fits
from hazax._core.roles import AnyArray, Static

# Devices that were handed two threads' programs in different orders would wait for each other for ever.
_LAUNCH = threading.RLock()


def mesh_of(devices: Any) -> Mesh:
    """A mesh of `devices`, unless the caller has set one, in which case JAX runs on no other."""
    ambient = jax.sharding.get_mesh()
    return Mesh(np.array(devices), ("rows",)) if ambient.empty else ambient


@dataclasses.dataclass(frozen=True)
class Shards:
    """The axes of a mesh along which something is split."""

    mesh: Any
    axes: tuple[str, ...]

    @classmethod
    def of(cls, values: Any) -> "Shards | None":
        """How the first axis of `values` is split. Under `jit` only a mesh with explicit axes shows that."""
        values = concrete_value(values)
        if not isinstance(values, jax.Array):
            return None
        sharding = jax.typeof(values).sharding if isinstance(values, jax.core.Tracer) else values.sharding
        if not isinstance(sharding, NamedSharding) or not len(sharding.spec):
            return None
        shards = cls(sharding.mesh, tuple(jax.tree.leaves(sharding.spec[0])))
        return shards if shards.count > 1 else None

    @classmethod
    def over(cls, devices: Any) -> "Shards | None":
        mesh = mesh_of(devices)
        return cls(mesh, tuple(mesh.axis_names)) if mesh.size > 1 else None

    @property
    def count(self) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    def spec(self, axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, self.axes)

    def place(self, values: AnyArray, axis: int | None) -> AnyArray:
        """`values` split along `axis`, or whole on every device. Each process must pass the same."""
        sharding = NamedSharding(self.mesh, self.spec(axis))
        if inside_transform():
            return jax.sharding.reshard(values, sharding) if self.mesh.are_all_axes_explicit else values
        if is_spread(values):
            return jax.device_put(values, sharding)
        values = np.asarray(values)
        return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)

    def map(
        self, function: Callable[..., Any], leaves: list[Any], axes: list[int | None], results: Any, apart: bool = False
    ) -> Any:
        """`function(*leaves)` on each device, with the leaves split along their `axes`.

        `results` gives the axes of the result in the same way, as a prefix of its tree. Programs are reused by the
        equality of `function`. Devices that work `apart` exchange nothing, so their loops need not agree.
        """
        specs = jax.tree.map(self.spec, (tuple(axes), results), is_leaf=lambda axis: axis is None)
        placed = list(map(self.place, leaves, axes))
        with _LAUNCH:
            return _mapped(function, self.mesh, specs, apart, placed)


@dataclasses.dataclass(frozen=True)
class Call:
    """A call that takes its arrays as a flat list, and the rest as `options`."""

    function: Callable[..., Any]
    tree: Any
    options: tuple[tuple[str, Any], ...]

    def __call__(self, *leaves: AnyArray) -> Any:
        return self.function(**jax.tree.unflatten(self.tree, leaves), **dict(self.options))


def share_out(
    function: Callable[..., Any],
    shards: Shards | None,
    split: dict[str, Any],
    whole: dict[str, Any],
    axis: int = 0,
    **options: Any,
) -> Any:
    """`function` of all these arguments, each device taking a share of the independent items of those that are `split`.

    The items lie along the first axis of those, and along `axis` of the results.
    """
    if shards is None:
        return function(**split, **whole, **options)
    count = len(jax.tree.leaves(split)[0])
    filled = jax.tree.map(lambda values: values[np.minimum(np.arange(count + -count % shards.count), count - 1)], split)
    items, tree = jax.tree.flatten_with_path(filled | whole)
    leaves, axes = [leaf for _, leaf in items], [0 if path[0].key in split else None for path, _ in items]
    results = shards.map(Call(function, tree, tuple(options.items())), leaves, axes, axis, apart=True)
    return jax.tree.map(
        lambda values: values if count == values.shape[axis] else collected(values).take(range(count), axis), results
    )


@kernel
def _mapped(function: Static[Any], mesh: Static[Any], specs: Static[Any], apart: Static[bool], leaves: Any) -> Any:
    return jax.shard_map(function, mesh=mesh, in_specs=specs[0], out_specs=specs[1], check_vma=not apart)(*leaves)


def collected(values: jax.Array) -> np.ndarray:
    """The whole of a split array, on the host. If it spans processes, they must all ask for it."""
    remedy = "Only Breslow and Efron fits keep X sharded. Use one of those, or fewer rows."
    check_fits(2 * values.nbytes, f"Gathering a sharded array of shape {values.shape} needs", remedy)
    if values.is_fully_addressable or values.is_fully_replicated:
        return np.asarray(values)
    from jax.experimental import multihost_utils

    with jax.enable_x64(True):
        return multihost_utils.process_allgather(values, tiled=True)
