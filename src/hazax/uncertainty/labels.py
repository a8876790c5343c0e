"""What an estimate's axes and values mean."""

from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import is_traced
from hazax.interop.exchange import Location


class Axis(NamedTuple):
    name: str
    labels: tuple[Any, ...]
    splits_units: bool = False
    """Whether its entries are groups of the units."""


Axes = tuple[Axis | None, ...]
"""An entry for each axis of a value; `None` for one that has no labels."""


class Meaning(NamedTuple):
    """All of an estimate that is no array."""

    axes: Axes
    scale: str = "identity"
    """On which its intervals are symmetric by default."""
    is_contrast: bool = False
    fingerprint: int | None = None
    """Of the units, if they are known."""
    location: Location | None = None
    """The caller's array type and device; `None` inside a transform."""


def indexed_axes(axes: Axes, shape: tuple[int, ...], index: Any) -> Axes:
    """The axes of a `value[index]` that has this `shape`. Labels follow integers, slices and one list."""
    parts = index if isinstance(index, tuple) else (index,)
    kinds = [type(part) if part is ... or isinstance(part, slice | int | np.integer) else list for part in parts]
    is_plain = list not in kinds or (kinds.count(list) == 1 and set(kinds) <= {list, slice, type(...)})
    if not is_plain or any(part is None or is_traced(part) or np.ndim(part) > 1 for part in parts):
        return (None,) * len(shape)
    gap = kinds.index(type(...)) if type(...) in kinds else len(parts)
    before, after = parts[:gap], parts[gap + 1 :]
    parts = (*before, *[slice(None)] * (len(axes) - len(before) - len(after)), *after)

    def selected(axis: Axis | None, part: Any) -> Axis | None:
        if axis is None:
            return None
        labels = tuple(axis.labels[j] for j in np.arange(len(axis.labels))[part])
        return axis if labels == axis.labels else Axis(axis.name, labels)

    pairs = zip(axes, parts, strict=True)
    return tuple(selected(axis, part) for axis, part in pairs if isinstance(part, slice) or np.ndim(part))


def shared_axes(operands: list[Axes], shape: tuple[int, ...]) -> Axes:
    """Of a result of `shape`: the labels on which all the operands that span an axis agree."""

    def shared(back: int) -> Axis | None:
        own = [axes[back] for axes in operands if len(axes) >= -back]
        known = {axis._replace(splits_units=False) for axis in own if axis and len(axis.labels) == shape[back]}
        return known.pop() if len(known) == 1 else None

    return tuple(map(shared, range(-len(shape), 0)))
