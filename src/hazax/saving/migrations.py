"""Read the older formats. A field that a later format added takes its default."""

import contextlib
from collections.abc import Callable
from typing import Any

import pandas as pd

from hazax.data.columns import tidied, tidy_label
from hazax.data.formula.expressions import with_tidy_labels

Fields = dict[str, Any]

# Formats 1 and 2 called records by these names.
_TAGS_BEFORE_3 = {
    "CoxResult": "cox_fit",
    "FineGrayResult": "fine_gray_fit",
    "FrailtyResult": "frailty_fit",
    "MultiStateResult": "multi_state_fit",
    "ParametricResult": "parametric_fit",
    "CurveResult": "curve_fit",
    "Setting": "data",
    "Recipe": "reading",
    "Coding": "covariates",
    "Learnt": "term_state",
    "SurvivalFormula": "formula",
    "Aliases": "column_aliases",
    "Expression": "expression",
    "Moves": "states",
    "Transition": "transition",
    "Convergence": "convergence",
    "Inference": "inference",
    "ChiSquareTest": "chi_square",
    "CovarianceChoice": "covariance_kind",
    "Selection": "cross_validation",
    "Curves": "cox_curves",
    "Baseline": "baseline_hazard",
    "Uncertainty": "baseline_uncertainty",
    "FollowUp": "follow_up",
    "Steps": "step_times",
    "Curve": "step_values",
    "AFT": "aft",
    "MixtureCure": "mixture_cure",
    "MultiState": "multi_state",
    "PiecewiseExponential": "piecewise_exponential",
    "ProportionalHazards": "proportional_hazards",
}


def in_format_3(item: Fields) -> Fields:
    """One JSON object of format 1 or 2, whose own parts are converted already."""
    if len(item) != 1 or (tag := _TAGS_BEFORE_3.get(next(iter(item)))) is None:
        return item
    (fields,) = item.values()
    if tag == "data":
        del fields["home"], fields["effective_device"]
    elif tag == "covariates":
        fields["state"] = fields.pop("learnt")
    elif tag == "parametric_fit":  # the layout follows from the template, and only a Markov fit fixed anything
        del fields["layout"]
        fields["fixed"] = {"tuple": ["shape"] if "multi_state" in fields["template"] else []}
    elif tag == "curve_fit" and fields["causes"]:
        fields["states"] = {"state_curves": {"labels": [0, *fields["causes"]], "entries": None}}
    return {tag: fields}


def _tidy_code(code: str) -> str:
    with contextlib.suppress(SyntaxError):
        return with_tidy_labels(code)
    return code


def _tidy_index(labels: pd.Index) -> pd.Index:
    columns = [tidied(pd.Series(labels.get_level_values(level))) for level in range(labels.nlevels)]
    return pd.MultiIndex.from_arrays(columns) if labels.nlevels > 1 else pd.Index(columns[0])


def _tidy_term_state(fields: Fields) -> Fields:
    def tidy(state: Fields) -> Fields:
        return state | ({"categories": list(map(tidy_label, state["categories"]))} if "categories" in state else {})

    return {
        "transforms": {_tidy_code(code): state for code, state in fields["transforms"].items()},
        "encoders": {_tidy_code(code): (kind, tidy(state)) for code, (kind, state) in fields["encoders"].items()},
    }


# Format 1 kept the outer spaces of labels, and started curves in the first state that has a way out.
_FROM_1: dict[str, Callable[[Fields], Fields]] = {
    "expression": lambda fields: {"code": _tidy_code(fields["code"])},
    "term_state": _tidy_term_state,
    "reading": lambda fields: {} if fields["strata"] is None else {"strata": _tidy_index(fields["strata"])},
    "states": lambda fields: {"states": list(map(tidy_label, fields["states"])), "starts": [min(fields["pairs"])[0]]},
}


def upgraded(version: int, name: str, fields: Fields) -> Fields:
    """The fields of the record called `name`, as today's format has them."""
    if version < 5 and name == "follow_up" and fields["entries"] is not None and len(fields["entries"]):
        return fields | {"begin": fields["entries"][0]}
    return fields | _FROM_1[name](fields) if version == 1 and name in _FROM_1 else fields
