"""The rows that a Cox model is asked to draw curves for, each with the baseline that it needs."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from hazax import cox
from hazax._core.arrays import namespace
from hazax._core.numerics.linalg import dot
from hazax._core.roles import AnyArray
from hazax.cox.flexible.own_baselines import own_baselines
from hazax.data.arguments import Covariates, PerRowLike
from hazax.data.assembly import centre_in_place
from hazax.data.columns import number_or_vector
from hazax.data.subjects import Subjects
from hazax.errors import CoxFitNumericalError
from hazax.estimators.result import CoxResult
from hazax.interop.devices import computing_on, move_to
from hazax.interop.exchange import Location

_STEPS_AT_ONCE = 1 << 20


def finite_scores(subjects: Subjects, coef: np.ndarray) -> AnyArray:
    with np.errstate(all="ignore"):
        eta = dot(coef, subjects.columns) + (0 if subjects.offset is None else subjects.offset)
    if not namespace(eta).isfinite(eta).all():
        raise CoxFitNumericalError("The linear predictor overflows float64. Look for extreme values in X.")
    return eta


class CurveRows(NamedTuple):
    """Rows to draw curves for, on the model's device."""

    baseline: cox.Baseline
    uncertainty: cox.Uncertainty | None
    columns: AnyArray
    eta: AnyArray
    strata: AnyArray | None
    chosen: slice | np.ndarray = slice(None)
    """Their positions among those that were asked about."""


class Request(NamedTuple):
    result: CoxResult
    rows: CurveRows
    answer: Callable[[Any], Any]

    def times(self, times: Any) -> AnyArray:
        return self.result.needed_curves.event_times if times is None else number_or_vector("times", times).reshape(-1)

    def compute(
        self, function: Callable[[CurveRows], Any], with_uncertainty: bool = False, at_once: bool = False
    ) -> Any:
        """`function` of all the rows. Under time-varying effects they have baselines of their own, a few at a time."""
        coding, coef, rows = self.result.recipe.coding, self.result.coef, self.rows
        if not coding.varies_with_time or not len(rows.eta):
            return function(rows)
        factors, uncertainty = coding.time_factors(rows.baseline.time), rows.uncertainty if with_uncertainty else None
        fixed, eta = factors.fixed(rows.columns.T).T, rows.eta - (coef - factors.fixed(coef)) @ rows.columns
        most = np.inf if at_once else _STEPS_AT_ONCE
        parts, order = [], []
        for own in own_baselines(rows.baseline, uncertainty, factors, coef, rows.columns, rows.strata, most):
            parts.append(
                function(
                    CurveRows(own.baseline, own.uncertainty, fixed[:, own.rows], eta[own.rows], own.strata, own.rows)
                )
            )
            order.append(own.rows)
        positions = np.argsort(np.concatenate(order))
        return parts[0] if at_once else jax.tree.map(lambda *pieces: np.concatenate(pieces)[positions], *parts)


@contextlib.contextmanager
def requested(result: CoxResult, X: Covariates, strata: PerRowLike, offset: PerRowLike) -> Iterator[Request]:
    curves = result.needed_curves
    with computing_on(result.effective_device):
        subjects = result.subjects(X, strata=strata, offset=offset)
        subjects = subjects._replace(columns=centre_in_place(result.centre, subjects.columns))
        baseline, eta = move_to(result.effective_device, curves.baseline), finite_scores(subjects, result.risk_coef)
        rows = CurveRows(baseline, curves.uncertainty, subjects.columns, eta, subjects.strata)
        yield Request(result, rows, partial(jax.tree.map, Location.of(X).receive))
