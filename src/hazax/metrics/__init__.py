"""Measures of how well a model predicts. They work under `jit`, and answer in the type of their first argument."""

from typing import Any

from hazax.metrics.accuracy import Calibration, brier_score, calibration, integrated_brier_score
from hazax.metrics.censoring import CensoringCurve, censoring_curve
from hazax.metrics.ranking import concordance_index, time_dependent_auc, uno_concordance

__all__ = [
    "Calibration",
    "CensoringCurve",
    "brier_score",
    "calibration",
    "censoring_curve",
    "concordance_index",
    "integrated_brier_score",
    "scorer",
    "time_dependent_auc",
    "uno_concordance",
]


def scorer(metric: str, times: Any = None) -> Any:
    """A scikit-learn `scoring=`, for a regression here or a pipeline that ends in one. Higher is better.

    Args:
        metric: "concordance", "uno_concordance", "time_dependent_auc" (its mean), or "brier_score" (minus its mean) or
            "integrated_brier_score" (minus it).
        times: where the last three are taken; for Uno's, its `tau`.
    """
    from hazax.estimators.scoring import Scorer  # this loads scikit-learn

    return Scorer(metric, times)
