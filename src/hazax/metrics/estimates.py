"""A metric with its standard error."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hazax._core.arrays import is_traced
from hazax._core.checks import check_choice
from hazax._core.roles import AnyArray, ArrayLike
from hazax.interop.exchange import to_host
from hazax.metrics.accuracy import brier_score, integrated_brier_score
from hazax.metrics.auc import time_dependent_auc
from hazax.metrics.ranking import concordance_index, curve_concordance, uno_concordance
from hazax.uncertainty.estimate import Estimate
from hazax.uncertainty.labels import Axis
from hazax.uncertainty.slopes import jackknife_of

_TITLES: dict[Callable[..., AnyArray], str] = {
    concordance_index: "Harrell's C",
    uno_concordance: "Uno's C",
    curve_concordance: "Antolini's C",
    time_dependent_auc: "AUC",
    brier_score: "Brier score",
    integrated_brier_score: "integrated Brier score",
}
_METRICS = {one.__name__: one for one in _TITLES}


def estimate(
    metric: Callable[..., AnyArray] | str,
    prediction: ArrayLike,
    time: ArrayLike,
    event: ArrayLike,
    *arguments: Any,
    cluster: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    **options: Any,
) -> Estimate:
    """Compute a metric with its standard error, from the infinitesimal jackknife.

    The error allows for the metric's estimated censoring weights, and takes the predictions as fixed. Subtract the
    estimates of two models on the same rows to compare them.

    Args:
        metric: a function of this module that takes `weights`, its name, or your own function of that form.
        prediction, time, event, arguments, options: the metric's arguments. A curve passed as `censoring` is fixed.
        cluster: (n,) labels of the independent units. By default those are the metric's `subject_id`, or else rows.
        weights: (n,) sampling weights.

    Returns:
        An `Estimate`, in the shape of the metric's result and the array type of `prediction`.

    Example:
        >>> from hazax import metrics
        >>> outcome = [1, 2, 3, 4], [1, 1, 1, 0]
        >>> index = metrics.estimate(metrics.concordance_index, [3.0, 1.0, 2.0, 0.0], *outcome)
        >>> print(index.value.round(3), index.se.round(3))
        0.833 0.167
    """
    if isinstance(metric, str):
        check_choice("metric", metric, _METRICS)
    function = _METRICS[metric] if isinstance(metric, str) else metric
    try:
        given = inspect.signature(function).bind(prediction, time, event, *arguments, weights=None, **options).arguments
    except TypeError as error:
        raise TypeError(f"metric must take these arguments and `weights`, as {list(_METRICS)} do: {error}.") from error

    def statistic(weights: AnyArray) -> AnyArray:
        return function(prediction, time, event, *arguments, weights=weights, **options)

    meaning: dict[str, Any] = {}
    if function in _METRICS.values():
        meaning = {"scale": "logit", "quantity": _TITLES[function]}
    if function in (time_dependent_auc, brier_score) and not is_traced(given["times"]):
        meaning["axes"] = (Axis("time", tuple(np.ravel(to_host(given["times"])).tolist())),)
    units = options.get("subject_id") if cluster is None else cluster
    weights = np.ones(np.shape(time)[:1]) if weights is None else weights
    return jackknife_of(statistic, weights, units, prediction, time, **meaning)
