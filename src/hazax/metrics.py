"""Measures of how well a model predicts."""

from typing import Any

from hazax.arrays import constant, is_traced
from hazax.checks import Checker, check_shape
from hazax.cox.rows import cast, checked_vector, checked_weights, unless_bad
from hazax.interop.adapter import adapted
from hazax.risk.api import outcome_columns
from hazax.risk.index import build
from hazax.risk.pairs import concordance


@adapted
def concordance_index(
    risk_score: Any,
    time: Any,
    event: Any,
    *,
    start: Any = None,
    strata: Any = None,
    subject_id: Any = None,
    weights: Any = None,
) -> Any:
    """Harrell's C, in O(n log n): the share of pairs in which the row that fails has the higher score.

    Each event is compared with the rows of its stratum at risk then, but not with tied events or rows of the same
    subject. A pair weighs wᵢwⱼ. Scores within 1e-12 of the largest centred score of each other count ½.

    Args:
        risk_score: (n,) higher means an earlier event.
        time, event, start, strata: as for `hazax.risk_sets`.
        subject_id: (n,) integer codes.
        weights: (n,) case weights.

    Returns:
        A scalar; 0.5 if no pair is comparable.
    """
    checker = Checker()
    time, event, start, strata = outcome_columns(time, event, start, strata)
    risk = build(time, event, start, strata, checker)
    weights = checked_weights(weights, len(time), risk_score, checker)
    risk_score = checked_vector("risk_score", risk_score, weights, checker)
    if subject_id is not None:
        subject_id = checker.codes("subject_id", check_shape("subject_id", subject_id, len(time)))
    risk_score, weights = constant((risk_score, weights))
    index = cast(concordance(risk_score, weights, risk, subject_id), weights.dtype)
    return unless_bad(checker.status, index) if is_traced(checker.status) else index
