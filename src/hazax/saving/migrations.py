"""Bring the fields of a record in an older file up to date, before the record is built."""

import contextlib
from collections.abc import Callable
from typing import Any

import pandas as pd

from hazax.data.columns import tidied, tidy_label
from hazax.data.expressions import with_tidy_labels

Fields = dict[str, Any]


def _tidy_code(code: str) -> str:
    with contextlib.suppress(SyntaxError):
        return with_tidy_labels(code)
    return code


def _tidy_index(labels: pd.Index) -> pd.Index:
    columns = [tidied(pd.Series(labels.get_level_values(level))) for level in range(labels.nlevels)]
    return pd.MultiIndex.from_arrays(columns) if labels.nlevels > 1 else pd.Index(columns[0])


def _tidy_learnt(fields: Fields) -> Fields:
    def tidy(state: Fields) -> Fields:
        return state | ({"categories": list(map(tidy_label, state["categories"]))} if "categories" in state else {})

    return {
        "transforms": {_tidy_code(code): state for code, state in fields["transforms"].items()},
        "encoders": {_tidy_code(code): (kind, tidy(state)) for code, (kind, state) in fields["encoders"].items()},
    }


def _without_breakpoints(fields: Fields) -> Fields:
    """They were a leaf of the pytree, before the rates."""
    return {"position": fields["position"] - 1} if fields["name"] == "rates" else {}


# Format 1 kept the outer spaces of labels, and started curves in the first state that has a way out.
_FROM_1: dict[str, Callable[[Fields], Fields]] = {
    "Expression": lambda fields: {"code": _tidy_code(fields["code"])},
    "Learnt": _tidy_learnt,
    "Recipe": lambda fields: {} if fields["strata"] is None else {"strata": _tidy_index(fields["strata"])},
    "Moves": lambda fields: {"states": list(map(tidy_label, fields["states"])), "starts": [min(fields["pairs"])[0]]},
    "Leaf": _without_breakpoints,
}


def upgraded(version: int, name: str, fields: Fields) -> Fields:
    """The fields of the record called `name`, as today's format has them."""
    return fields | _FROM_1[name](fields) if version == 1 and name in _FROM_1 else fields
