"""An estimate as a long frame."""

import numpy as np
import pandas as pd

from hazax._core.numerics.significance import z_test
from hazax.uncertainty.labels import Meaning, labelled_axes


def long_frame(value: np.ndarray, se: np.ndarray, meaning: Meaning, level: float, scale: str | None) -> pd.DataFrame:
    """A row for each value."""
    columns = [
        pd.Series([axis.labels[j] for j in positions.ravel()], name=axis.name)
        for axis, positions in zip(labelled_axes(meaning.axes, value.shape), np.indices(value.shape), strict=True)
    ]
    value, se = value.ravel(), se.ravel()
    lower, upper = meaning.limits(value, se, level, scale)
    numbers = {"estimate": value, "se": se, "lower": lower, "upper": upper}
    if meaning.is_contrast:
        value, se = meaning.underlying(value, se)
        with np.errstate(all="ignore"):
            distance, error = (np.log(value), se / value) if meaning.scale == "log" else (value, se)
        numbers["p"] = np.where(np.isfinite(distance + error), z_test(distance, error)[1], np.nan)
    return pd.concat([*columns, pd.DataFrame(numbers)], axis=1)
