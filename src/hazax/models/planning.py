"""Choose the censoring that a simulation should have."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hazax._core.arrays import namespace
from hazax._core.checks import Checker
from hazax._core.compiling import kernel
from hazax._core.inputs import nan_if_failed
from hazax._core.roles import AnyArray, ArrayLike, Leading, Static
from hazax.errors import Status
from hazax.interop.exchange import take_in
from hazax.models.base import Model
from hazax.models.by_row import check_rows, row_parameters
from hazax.models.distributions.censoring import ExponentialCensoring, UniformCensoring
from hazax.models.fields import with_leaves
from hazax.models.naming import by_name
from hazax.models.rules import check_model, checked_study
from hazax.models.sampling import Study, course_and_censoring, over_subjects

_DRAWS = 400_000  # the share's standard error is then below 0.001


@kernel
def _critical_scales(model: Model, X: Array, study: Study) -> Array:
    """For many subjects, the scale of censoring below which each is censored before its course ends."""

    def repeated(values: Array) -> Array:
        return jnp.tile(values, (-(-_DRAWS // len(X)), *(1,) * (values.ndim - 1)))

    model = with_leaves(model, {leaf.position: repeated(value) for leaf, value in row_parameters(model)})
    study = study._replace(max_time=repeated(jnp.broadcast_to(study.max_time, len(X))))
    return over_subjects(_scales_of_subjects, model, repeated(X), study)


def _scales_of_subjects(model: Model, X: Array, study: Study) -> Array:
    course, censored, _ = course_and_censoring(model, jax.random.key(0), X, study)
    ends = (course.end[-1] <= study.max_time) & (course.end[-1] < jnp.inf)
    ends = ends if course.unfinished is None else ends & ~course.unfinished
    return jnp.where(ends, jnp.where(ends, course.end[-1], 0) / censored, jnp.inf)


@by_name
def censoring_for(
    model: Model,
    share: ArrayLike,
    X: Leading[ArrayLike | None] = None,
    kind: Static[type] = UniformCensoring,
    *,
    max_time: ArrayLike = np.inf,
    dependence: ArrayLike = 0.0,
) -> AnyArray:
    """Find the censoring that leaves a given share of the subjects censored.

    It is a quantile of a large, fixed simulation, so the share is right to about 0.001. Those who are cured or reach
    `max_time` count as censored.

    Args:
        model: of the time to the event.
        share: between 0 and 1.
        X: (n, p) covariates like those of the subjects.
        kind: the class `UniformCensoring` or `ExponentialCensoring`.
        max_time, dependence: as for `Model.sample`.

    Returns:
        A model of that `kind`.

    Example:
        >>> from hazax import models
        >>> model = models.ProportionalHazards([0.5], rate=2.0)
        >>> print(models.censoring_for(model, 0.5, [[0.0]], models.ExponentialCensoring).mean.round(1))
        0.5
    """
    check_model("model", model)
    if kind not in (UniformCensoring, ExponentialCensoring):
        raise ValueError(f"kind must be the class UniformCensoring or ExponentialCensoring, not {kind!r}.")
    checker, unit = Checker(), kind(1.0)
    model, X = model.prepared(X, checker)
    check_rows(model, len(X), checker)
    study = checked_study(Study(unit, max_time, dependence, None, None), X, checker)
    scales = take_in(_critical_scales(model, X, study))
    wanted = take_in(share)
    xp, least = namespace(scales, wanted), (scales == np.inf).mean()
    rule, remedy = "must be below 1, and above the share that is censored anyway", "Raise it, or raise max_time."
    checker.require((wanted > least) & (wanted < 1), wanted, "share", rule, remedy, Status.BAD_PARAMETER)
    scale = nan_if_failed(checker.status, xp.quantile(scales, 1 - wanted, method="lower"))
    return jax.tree.map(lambda _: xp.asarray(scale), unit)
