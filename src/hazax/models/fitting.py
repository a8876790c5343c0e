"""Fit any model by maximum likelihood, and differentiate the fit by the implicit function theorem."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import zero_from_primal

from hazax.arrays import AnyArray, namespace, padded_columns
from hazax.checks import Checker
from hazax.compiling import is_host, stepwise
from hazax.errors import Status
from hazax.inputs import unless_bad
from hazax.linalg import dot, with_unit_diagonal
from hazax.models.base import Model
from hazax.models.data import Data, checked_data
from hazax.models.likelihood import Likelihood, solve
from hazax.models.naming import by_name
from hazax.models.parameters import Layout
from hazax.models.rules import check_model, in_precision
from hazax.models.switching import SwitchingCovariate
from hazax.optimize.controls import Controls, checked_controls


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """The result of `models.fit`. The last four arrays are as in `cox.Fit`."""

    model: Any
    estimates: Any
    """The free parameters in the order of `names`: coefficients first, and positive ones as logarithms."""
    covariance: Any
    """Of `estimates`: the inverse of the observed information."""
    log_likelihood: Any
    converged: Any
    status: Any
    n_iter: Any
    kkt: Any
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})


def _inverse(information: AnyArray) -> AnyArray:
    scaled, unit = with_unit_diagonal(information)
    try:
        return namespace(scaled).linalg.inv(scaled) / unit / unit[:, None]
    except np.linalg.LinAlgError:  # JAX gives what is not finite
        return np.full_like(scaled, np.nan)


def _solution(likelihood: Likelihood, controls: Controls) -> tuple[AnyArray, ...]:
    solution = solve(likelihood, controls)
    return solution.final.x, solution.status, solution.n_iter, solution.kkt


_maximum = jax.custom_jvp(_solution)


@_maximum.defjvp
def _maximum_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    vector, *facts = best = _maximum(*primals)
    change = jax.jvp(lambda likelihood: likelihood.value_and_gradient(vector)[1], primals[:1], tangents[:1])[1]
    move = -dot(_inverse(primals[0].curvature(vector).hessian), change)
    return best, (unless_bad(facts[0], move), *map(zero_from_primal, facts))


@stepwise
def _fit(likelihood: Likelihood, controls: Controls, input_status: AnyArray) -> Fit:
    layout, matrix = likelihood.layout, likelihood.layout.uncentring(likelihood.centre)
    init = dot(layout.uncentring(-likelihood.centre), controls.init)
    vector, status, n_iter, kkt = (_solution if is_host(likelihood, controls) else _maximum)(
        likelihood, Controls(init, controls.tol, controls.max_iter * (input_status == 0))
    )
    status = namespace(status).where(input_status == 0, status, input_status).astype(np.int32)
    at, estimates = likelihood.curvature(vector), dot(matrix, vector)
    model, covariance = layout.model(likelihood.template, estimates), dot(dot(matrix, _inverse(at.hessian)), matrix.T)
    result = Fit(
        model, estimates, covariance, -at.value, status == Status.CONVERGED, status, n_iter, kkt, layout.names()
    )
    return unless_bad(status >= Status.NO_EVENTS, result)


def _has_switch(model: Model) -> bool:
    return isinstance(model, SwitchingCovariate) or any(map(_has_switch, model.parts()))


@partial(by_name, static=("fixed",))
def fit(model: Model, data: Data, *, fixed: Any = (), tol: Any = 1e-9, max_iter: Any = 200) -> Fit:
    """Maximise the likelihood over the parameters of `model`, starting from their values there.

    Args:
        fixed: the names of parameters to leave as they are, such as ["shape"] for exponential hazards. Breakpoints
            always are, and so are shapes when the data has visits.
        tol, max_iter: as for `cox.fit`.

    Returns:
        A `Fit`, differentiable in the data. One that fails does not raise: read its `converged` and `status`.

    >>> from hazax.models import ProportionalHazards
    >>> data = Data([[], [], []], time=[1, 3, 4], event=[1, 1, 0])
    >>> print(fit(ProportionalHazards([]), data, fixed=["shape"]).model.rate.round(4))
    0.25
    """
    check_model("model", model)
    if _has_switch(model):
        raise TypeError("The switch is a column of its sample, so fit CoxPH, or the model that it switches, to that.")
    checker, fixed = Checker(), (fixed,) if isinstance(fixed, str) else tuple(fixed)
    data = checked_data(data, checker)
    model.check_outcome(data, checker)
    if data.observed is not None and any("shape" in name for name in Layout.of(model, (), 0).names()):
        fixed += ("shape",)
    model, layout = in_precision(model, data.X.dtype), Layout.of(model, fixed, data.X.shape[1])
    if data.offset is not None and not layout.takes_offset().any():
        raise ValueError("An offset is added to a linear predictor, but the model has no `beta`.")
    likelihood = Likelihood.of(layout, model, padded_columns(data.X, len(data.X), len(data.X), data.X.dtype), data)
    return _fit(likelihood, checked_controls(layout.vector(model), tol, max_iter), checker.status)
