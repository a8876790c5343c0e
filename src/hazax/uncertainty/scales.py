"""The scales on which an interval can be symmetric."""

import numpy as np

from hazax._core.arrays import namespace
from hazax._core.checks import check_choice
from hazax._core.roles import AnyArray

SCALES = ("identity", "log", "log-log", "logit")


def limits_on(scale: str, value: AnyArray, margin: AnyArray) -> tuple[AnyArray, AnyArray]:
    """value ± `margin`, carried to `scale` by the delta method and back. They are NaN outside the scale's range."""
    check_choice("scale", scale, SCALES)
    xp = namespace(value, margin)

    def limit(move: AnyArray) -> AnyArray:
        if scale == "identity":
            return value + move
        if scale == "log":
            return xp.where(value > 0, value * xp.exp(move / value), np.nan)
        if scale == "log-log":
            inside = value ** xp.exp(move / (value * xp.log(value)))
        else:
            inside = value / (value + (1 - value) * xp.exp(-move / (value * (1 - value))))
        return xp.where((value > 0) & (value < 1), inside, np.nan)

    # An estimate that cannot vary, such as a curve before its first event, is its own limits.
    is_certain = margin <= 100 * np.finfo(value.dtype).eps * abs(value)
    with np.errstate(all="ignore"):
        return xp.where(is_certain, value, limit(-margin)), xp.where(is_certain, value, limit(margin))
