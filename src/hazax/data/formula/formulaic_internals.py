"""All that hazax takes from formulaic beyond its documented interface. `test_internals.py` fails if any changes."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.parser.types import Factor, Term
from formulaic.utils.stateful_transforms import stateful_eval

Encoders = dict[str, tuple[str, dict[str, Any]]]
"""Each factor's kind, and its levels if it has any."""


def parsed_in_order(code: str, dot: list[str]) -> Any:
    """A formula with its terms as they were written. A dot stands for the columns `dot`."""
    return Formula(code, _ordering="none", _context={"__formulaic_variables_available__": dot})


def evaluated(code: str, names: Mapping[str, Any], transforms: dict[str, Any]) -> Any:
    """The plain value of an expression, in which calls such as `ns` read and fill `transforms`."""
    values = stateful_eval(code, names, None, transforms, None)
    return getattr(values, "__wrapped__", values)


def coded_columns(
    terms: list[list[str]],
    frame: pd.DataFrame,
    context: Mapping[str, Any],
    transforms: dict[str, Any],
    encoders: Encoders,
) -> tuple[list[list[tuple[str, pd.Series]]], dict[str, Any], Encoders]:
    """The (name, values) of each term's columns beside an intercept, and the state of the coding afterwards."""
    products = [
        Term([Factor(code, eval_method="lookup" if code in frame else "python") for code in term]) for term in terms
    ]
    formula = Formula([Term([Factor("1", eval_method="literal")]), *products])
    known = {code: (Factor.Kind(kind), dict(state)) for code, (kind, state) in encoders.items()}
    spec = ModelSpec(
        formula, na_action="ignore", output="pandas", transform_state=dict(transforms), encoder_state=known
    )
    matrix = spec.get_model_matrix(frame, context=context)
    columns, spec = list(matrix.__wrapped__.items()), matrix.model_spec
    encoders = {
        code: (kind.value, {key: part for key, part in state.items() if key != "contrasts"})
        for code, (kind, state) in spec.encoder_state.items()
    }
    return [[columns[j] for j in spec.term_indices[term]] for term in products], spec.transform_state, encoders
