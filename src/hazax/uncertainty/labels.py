"""What an estimate's axes and values mean."""

from typing import Any, NamedTuple

import numpy as np

from hazax._core.arrays import is_traced
from hazax._core.numerics.significance import normal_quantile
from hazax._core.printing import setting_text
from hazax._core.roles import AnyArray
from hazax.interop.exchange import Location
from hazax.uncertainty.scales import limits_on


class Axis(NamedTuple):
    name: str
    labels: tuple[Any, ...]
    splits_units: bool = False
    """Whether its entries are groups of the units."""
    variables: tuple[str, ...] | None = None
    """What its labels are values of, if that is not its name."""
    is_factor: bool = False
    """Whether its labels are a factor's levels, between which there is nothing, even if they are numbers."""

    def text(self, position: int) -> str:
        """An entry, for a legend."""
        return setting_text([self.name] if self.variables is None else self.variables, self.labels[position])


Axes = tuple[Axis | None, ...]
"""An entry for each axis of a value; `None` for one that has no labels."""


class Meaning(NamedTuple):
    """All of an estimate that is no array."""

    axes: Axes
    scale: str = "identity"
    """On which its intervals are symmetric by default."""
    shift: float = 0.0
    factor: float = 1.0
    """The value is `shift` + `factor` times the quantity that has that scale, as a percentage or 1 − p is."""
    is_contrast: bool = False
    """Whether that quantity is a difference, or on the log scale a ratio, of two estimates."""
    fingerprint: int | None = None
    """Of the units, if they are known."""
    location: Location | None = None
    """The caller's array type and device; `None` inside a transform."""
    has_units: bool = True
    """If not, it came from a covariance, and the columns of a square root of that stand in for the units."""
    quantity: str = ""
    """The name of what has that scale, if it has one."""

    @property
    def title(self) -> str:
        """Of the value."""
        forms = {(0, 1): "{}", (1, -1): "1 − {}", (0, 100): "{} (%)", (100, -100): "1 − {} (%)"}
        form = forms.get((self.shift, self.factor)) if self.quantity else None  # type: ignore[arg-type]
        return "estimate" if form is None else form.format(self.quantity)

    def contrasted(self, other: "Meaning", words: str) -> str:
        """The name of a contrast of two values of one quantity, such as "ratio of survival"."""
        return f"{words} {self.title}" if self.title == other.title != "estimate" else ""

    @property
    def has_groups(self) -> bool:
        return bool(self.axes and self.axes[0] and self.axes[0].splits_units)

    def afresh(self, axes: Axes, scale: str = "identity", is_contrast: bool = False) -> "Meaning":
        """For another quantity of the same units."""
        return self._replace(axes=axes, scale=scale, shift=0.0, factor=1.0, is_contrast=is_contrast, quantity="")

    def underlying(self, value: AnyArray, se: AnyArray) -> tuple[AnyArray, AnyArray]:
        return (value - self.shift) / self.factor, se / abs(self.factor)

    def limits(self, value: AnyArray, se: AnyArray, level: float, scale: str | None) -> tuple[AnyArray, AnyArray]:
        if scale is not None:
            return limits_on(scale, value, normal_quantile(level) * se)
        value, se = self.underlying(value, se)
        limits = limits_on(self.scale, value, normal_quantile(level) * se)[:: 1 if self.factor > 0 else -1]
        return self.shift + self.factor * limits[0], self.shift + self.factor * limits[1]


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
        return axis._replace(labels=labels, splits_units=axis.splits_units and len(set(labels)) == len(labels))

    pairs = zip(axes, parts, strict=True)
    return tuple(selected(axis, part) for axis, part in pairs if isinstance(part, slice) or np.ndim(part))


def shared_axes(operands: list[Axes], shape: tuple[int, ...]) -> Axes:
    """Of an elementwise result of `shape`: the labels on which all the operands that span an axis agree."""
    if len(set(operands)) == 1 and len(operands[0]) == len(shape):
        return tuple(
            axis if axis and len(axis.labels) == size else None for axis, size in zip(operands[0], shape, strict=True)
        )

    def shared(back: int) -> Axis | None:
        own = [axes[back] for axes in operands if len(axes) >= -back]
        known = {axis._replace(splits_units=False) for axis in own if axis and len(axis.labels) == shape[back]}
        return known.pop() if len(known) == 1 else None

    return tuple(map(shared, range(-len(shape), 0)))


def labelled_axes(axes: Axes, shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """Those without labels are numbered."""
    axes = (None,) * (len(shape) - len(axes)) + axes  # `vmap` adds axes in front
    return tuple(axis or Axis(f"axis {j}", tuple(range(shape[j]))) for j, axis in enumerate(axes))
