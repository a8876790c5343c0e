"""From logits to probabilities. Each softmax here has one more outcome, whose logit is 0."""

import numpy as np

from hazax._core.arrays import namespace, stop_gradient
from hazax._core.roles import AnyArray


def log_total(logits: AnyArray, axes: tuple[int, ...]) -> AnyArray:
    """log(1 + Σ exp(logits)), which keeps the `axes` with length 1."""
    xp = namespace(logits)
    top = stop_gradient(logits).max(axis=axes, keepdims=True, initial=0)
    return top + xp.log(xp.exp(logits - top).sum(axis=axes, keepdims=True) + xp.exp(-top))


def masses(logits: AnyArray) -> tuple[AnyArray, AnyArray]:
    """DeepHit's (rows, bins, causes) probabilities, and the (rows,) of surviving all the bins."""
    xp, total = namespace(logits), log_total(logits, (1, 2))
    return xp.exp(logits - total), xp.exp(-total[:, 0, 0])


def from_the_start(by_bin: AnyArray) -> AnyArray:
    """Running totals over the bins, after a first one of 0."""
    widths = [(0, 0), (1, 0), (0, 0)][: np.ndim(by_bin)]
    return namespace(by_bin).pad(by_bin.cumsum(axis=1), widths)
