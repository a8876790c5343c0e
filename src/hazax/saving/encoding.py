"""Between objects and JSON. Anything but a JSON scalar or a list is `{kind: content}`; arrays are kept beside it."""

import datetime
import decimal
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import model_selection

from hazax.errors import Status
from hazax.estimators.base import is_fitted, with_result
from hazax.interop.exchange import to_host
from hazax.saving.schema import ESTIMATORS, RECORDS


class NotSaved(NamedTuple):
    """Stands for an option that only pickle could have kept, such as a generator. Set it again before a refit."""

    type_name: str


class _Kind(NamedTuple):
    classes: Any
    take_apart: Callable[[Any], Any]
    put_together: Callable[[Any], Any]


def _object_array(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))


def _index_values(index: pd.Index) -> Any:
    is_plain = isinstance(index.dtype, np.dtype) and index.dtype != object
    return index.to_numpy() if is_plain else index.tolist()


# The first that matches is used.
_KINDS = {
    "Status": _Kind(Status, int, Status),
    "NotSaved": _Kind(NotSaved, list, NotSaved._make),
    "float": _Kind(float, lambda value: repr(float(value)), float),
    "tuple": _Kind(tuple, list, tuple),
    "range": _Kind(range, lambda steps: [steps.start, steps.stop, steps.step], lambda parts: range(*parts)),
    "set": _Kind(set | frozenset, lambda items: sorted(items, key=repr), frozenset),
    "dict": _Kind(dict, lambda mapping: list(map(list, mapping.items())), dict),
    "objects": _Kind(np.ndarray, np.ndarray.tolist, _object_array),
    "MultiIndex": _Kind(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda parts: pd.MultiIndex(*parts[:2], names=parts[2]),
    ),
    "Index": _Kind(
        pd.Index,
        lambda index: [_index_values(index), index.name],
        lambda parts: pd.Index(parts[0], name=parts[1], tupleize_cols=False),
    ),
    "Series": _Kind(pd.Series, lambda series: [series.tolist(), series.index], lambda parts: pd.Series(*parts)),
    "Interval": _Kind(pd.Interval, lambda span: [span.left, span.right, span.closed], lambda args: pd.Interval(*args)),
    "Period": _Kind(pd.Period, lambda period: [str(period), period.freqstr], lambda parts: pd.Period(*parts)),
    "Timestamp": _Kind(datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "Timedelta": _Kind(datetime.timedelta, lambda span: pd.Timedelta(span).isoformat(), pd.Timedelta),
    "date": _Kind(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "Decimal": _Kind(decimal.Decimal, str, decimal.Decimal),
    "bytes": _Kind(bytes, bytes.hex, bytes.fromhex),
}
_TAGS = {record.built_as: tag for tag, record in RECORDS.items()}
_SPLITTERS = {name: kind for name, kind in vars(model_selection).items() if name.endswith(("Fold", "Split", "Out"))}


class Encoder:
    """`revise` may swap each record for another, before it is written."""

    def __init__(self, revise: Callable[[Any], Any]):
        self.arrays: dict[str, np.ndarray] = {}
        self._revise = revise

    def encode(self, value: Any) -> Any:
        name = type(value).__name__
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return list(map(self.encode, value))
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return self.encode(value.item())
        if tag := _TAGS.get(type(value)):
            value = self._revise(value)
            return {tag: {key: self.encode(getattr(value, at)) for key, at in RECORDS[tag].attributes.items()}}
        if ESTIMATORS.get(name) is type(value):
            options = {key: self._option(part) for key, part in value.get_params(deep=False).items()}
            return {name: {"options": options, "fitted": self.encode(value._result) if is_fitted(value) else None}}
        if hasattr(value, "__dlpack__") and (array := to_host(value)).dtype != object:
            self.arrays[key := f"array{len(self.arrays)}"] = array
            return {"array": key}
        for name, kind in _KINDS.items():
            if isinstance(value, kind.classes):
                return {name: self.encode(kind.take_apart(value))}
        raise TypeError(f"A {type(value).__name__} cannot be saved. Use numbers, text or dates as labels and names.")

    def _option(self, value: Any) -> Any:
        name = type(value).__name__
        try:
            if _SPLITTERS.get(name) is not type(value):
                return self.encode(value)
            names = inspect.signature(type(value)).parameters
            return {"splitter": [name, self.encode({key: getattr(value, key) for key in names})]}
        except (TypeError, AttributeError):
            return self.encode(NotSaved(name))


def decode(item: Any, arrays: Any, upgrade: Callable[[str, Any], Any], inspect_record: Callable[[Any], None]) -> Any:
    """Builds only what the schema lists. Each record's fields pass through `upgrade`, and then it is inspected.

    Nothing grows far beyond the document: an array is read once, and a range stands only where it stays a range.
    """
    unread = set(arrays)

    def built(item: Any, is_expanded: bool = False) -> Any:
        if not isinstance(item, dict):
            return [built(part, is_expanded) for part in item] if isinstance(item, list) else item
        ((name, content),) = item.items()
        if name in RECORDS:
            fields = {key: built(part, is_expanded=True) for key, part in content.items()}
            built_as, attributes, on_loading = RECORDS[name]
            record = built_as(**{attributes[key]: part for key, part in upgrade(name, fields).items()}, **on_loading)
            inspect_record(record)
            return record
        if name in ESTIMATORS:
            estimator = ESTIMATORS[name](**{key: built(part) for key, part in content["options"].items()})
            return estimator if content["fitted"] is None else with_result(estimator, built(content["fitted"]))
        if name == "splitter":
            return _SPLITTERS[content[0]](**built(content[1]))
        if name == "array":
            unread.remove(content)
            return arrays[content]
        if not isinstance(content, list | str) and name != "Status":
            raise ValueError(f"a {name} must be made from a list or from text")
        if name == "range" and is_expanded:
            raise ValueError("a range stands outside the options")
        return _KINDS[name].put_together(built(content, is_expanded or name != "tuple"))

    return built(item)
