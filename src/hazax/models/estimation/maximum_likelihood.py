"""Fit any model by maximum likelihood, and differentiate the fit by the implicit function theorem."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np

from hazax._core.arrays import namespace, padded_columns, stop_gradient
from hazax._core.checks import Checker
from hazax._core.compiling import is_host, stepwise
from hazax._core.inputs import nan_if_failed
from hazax._core.numerics.linalg import dot, scaled_inverse
from hazax._core.roles import AnyArray, ArrayLike, Leading, Static
from hazax.errors import Status
from hazax.models.base import Model
from hazax.models.by_row import row_parameters
from hazax.models.data import Data, checked_data
from hazax.models.estimation.objective import Likelihood, solve
from hazax.models.estimation.parameters import Layout
from hazax.models.naming import by_name
from hazax.models.rules import check_model, in_precision
from hazax.models.switching import SwitchingCovariate
from hazax.optimize.controls import Controls, checked_controls
from hazax.optimize.implicit import Conditions, Minimum, as_minimum


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """The result of `models.fit`. The last four arrays are as in `cox.Fit`.

    Example:
        >>> from hazax import models
        >>> data = models.Data([[], [], []], time=[1, 3, 4], event=[1, 1, 0])
        >>> result = models.fit(models.ProportionalHazards([]), data, fixed=["shape"])
        >>> print(result.names)
        ('log(rate)',)
    """

    model: Any
    """The model, with the fitted parameters."""
    estimates: AnyArray
    """The free parameters in the order of `names`: coefficients first, and positive ones as logarithms."""
    covariance: AnyArray
    """Of `estimates`: the inverse of the observed information."""
    log_likelihood: AnyArray
    """At the estimates."""
    converged: AnyArray
    status: AnyArray
    n_iter: AnyArray
    kkt: AnyArray
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})


_CONDITIONS = Conditions(
    gradient=lambda vector, likelihood: likelihood.value_and_gradient(vector)[1],
    curvature=lambda vector, likelihood: (likelihood.curvature(vector).hessian, None),
)


@stepwise
def _fit(likelihood: Likelihood, controls: Controls, input_status: AnyArray) -> Fit:
    layout, matrix = likelihood.layout, likelihood.layout.uncentring(likelihood.centre)
    init = dot(layout.uncentring(-likelihood.centre), controls.init)
    controls = Controls(init, controls.tol, controls.max_iter * (input_status == 0))
    solution = solve(*stop_gradient((likelihood, controls)))
    vector, status, n_iter, kkt = solution.final.x, solution.status, solution.n_iter, solution.kkt
    if not is_host(likelihood, controls):
        vector = as_minimum(_CONDITIONS, Minimum(vector), status, (likelihood,)).x
    status = Checker(status=input_status).overriding(status)
    at, estimates = likelihood.curvature(vector), dot(matrix, vector)
    model, covariance = (
        layout.model(likelihood.template, estimates),
        dot(dot(matrix, scaled_inverse(at.hessian)), matrix.T),
    )
    status = namespace(status, model).where((status == 0) & ~model.is_proper(), np.int32(Status.BAD_PARAMETER), status)
    result = Fit(
        model, estimates, covariance, -at.value, status == Status.CONVERGED, status, n_iter, kkt, layout.names()
    )
    return nan_if_failed(status >= Status.NO_EVENTS, result)


def _has_switch(model: Model) -> bool:
    return isinstance(model, SwitchingCovariate) or any(map(_has_switch, model.parts()))


@partial(by_name, may_fail=True)
def fit(
    model: Model, data: Leading[Data], *, fixed: Static[Any] = (), tol: ArrayLike = 1e-9, max_iter: ArrayLike = 200
) -> Fit:
    """Maximise the likelihood over the parameters of `model`, starting from their values there.

    Args:
        model: has the starting values.
        data: the rows.
        fixed: the names of parameters to leave as they are, such as ["shape"] for exponential hazards. Breakpoints
            always are, and so are shapes when the data has visits.
        tol, max_iter: as for `cox.fit`.

    Returns:
        A `Fit`, differentiable in the data. One that fails does not raise: read its `converged` and `status`.

    Example:
        >>> from hazax import models
        >>> data = models.Data([[], [], []], time=[1, 3, 4], event=[1, 1, 0])
        >>> result = models.fit(models.ProportionalHazards([]), data, fixed=["shape"])
        >>> print(result.model.rate.round(4))
        0.25
    """
    check_model("model", model)
    if _has_switch(model):
        raise TypeError("The switch is a column of its sample, so fit CoxPH, or the model that it switches, to that.")
    if row_parameters(model):
        raise ValueError(
            "The model has parameters for each row, which leaves nothing to fit. Give one for all the rows."
        )
    checker, fixed = Checker(), (fixed,) if isinstance(fixed, str) else tuple(fixed)
    data = checked_data(data, checker, model)
    model.check_outcome(data, checker)
    if data.observed is not None and any("shape" in name for name in Layout.of(model, (), 0).names()):
        fixed += ("shape",)
    model, layout = in_precision(model, data.X.dtype), Layout.of(model, fixed, data.X.shape[1])
    if layout.coefficients and any(leaf.role.pytree and leaf.shape for leaf in layout.others):
        raise TypeError(
            "fit reads X either through a model's coefficients or through its other arrays, but this has both. "
            "Declare no coefficients, or the other arrays as vectors, or train it through models.unconstrained."
        )
    if data.offset is not None and not layout.takes_offset().any():
        raise ValueError("An offset is added to a linear predictor, but the model has no `beta`.")
    likelihood = Likelihood.of(layout, model, padded_columns(data.X, len(data.X), len(data.X), data.X.dtype), data)
    return _fit(likelihood, checked_controls(layout.vector(model), tol, max_iter), checker.status)
