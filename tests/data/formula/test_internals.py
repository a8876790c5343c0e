"""What hazax takes from formulaic beyond its documented interface still behaves as it did."""

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from hazax.data.formula.formulaic_internals import coded_columns, evaluated, parsed_in_order


def test_terms_keep_their_order_and_a_dot_is_expanded():
    assert list(map(str, parsed_in_order("y ~ a:b + .", ["c", "d"]).rhs)) == ["1", "a:b", "c", "d"]


def test_the_state_of_a_coding_treats_new_rows_alike():
    frame, terms = pd.DataFrame({"x": [1.0, 3.0, 5.0], "g": pd.Categorical(["a", "b", "c"])}), [["center(x)"], ["g"]]
    _, transforms, encoders = coded_columns(terms, frame, {}, {}, {})
    assert encoders["g"] == ("categorical", {"categories": ["a", "b", "c"]})
    new = pd.DataFrame({"x": [10.0], "g": pd.Categorical(["c"])})
    columns = coded_columns(terms, new, {}, transforms, encoders)[0]
    found = [[(name, values[0]) for name, values in term] for term in columns]
    assert found == [[("center(x)", 7)], [("g[T.b]", 0), ("g[T.c]", 1)]]
    values = evaluated("center(x)", {**TRANSFORMS, "x": np.array([10.0])}, transforms)
    assert (type(values), values.tolist()) == (np.ndarray, [7])
