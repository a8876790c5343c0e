"""Residuals, robust covariance and the proportional-hazards test, as public pure functions."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hazax.arrays import AnyArray, changes, is_traced, namespace, on_host, placed, running_count
from hazax.checks import Checker, check_choice, check_shape
from hazax.cox.diagnostics import RESIDUALS, inverse_at, residuals_at, sandwich_at, trend_score
from hazax.cox.inputs import checked_model
from hazax.cox.ties import WORKSPACE_MIB
from hazax.cox.trends import time_trend
from hazax.indexing import outcome_columns, with_harmless_padding
from hazax.inference import chi_square_tail, quadratic_form
from hazax.inputs import unless_bad
from hazax.interop.adapter import adapted
from hazax.risk.building import build
from hazax.risk.index import RiskSets
from hazax.risk.units import Units, units_of
from hazax.sorting import sort_order


def _checked_units(cluster: AnyArray | None, n_rows: int, checker: Checker) -> Units:
    if cluster is None:
        return units_of(None, n_rows, n_rows)
    cluster = checker.codes("cluster", check_shape("cluster", cluster, n_rows))
    order = sort_order(cluster)
    ranks = running_count(changes(cluster[order]))
    return units_of(placed(ranks - 1, order, n_rows), ranks[-1], n_rows)


@partial(adapted, sharded=True)
def residuals(
    coef: Any,
    X: Any,
    risk: RiskSets,
    *,
    kind: str = "martingale",
    ties: str = "breslow",
    penalty: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Any:
    """Residuals at `coef`, in the caller's row order. The other arguments are those of `fit`.

    Args:
        kind: "martingale" or "deviance", of shape (n,); or "score", "dfbeta", "schoenfeld" or "scaled_schoenfeld",
            of shape (n, p). All are unweighted but dfbeta, which is weight × score residual × A⁻¹. Rows of weight 0
            get 0, and so do censored rows' Schoenfeld residuals.
    """
    check_choice("kind", kind, RESIDUALS)
    coef, rows, method, penalty, checker = checked_model(
        coef, X, risk, weights, offset, (ties, max_ties, workspace_mib), penalty
    )
    inverse = inverse_at(coef, rows, method, penalty) if kind in ("dfbeta", "scaled_schoenfeld") else None
    return unless_bad(checker.status, residuals_at(coef, rows, method, inverse, kind).T)


@partial(adapted, sharded=True)
def robust_covariance(
    coef: Any,
    X: Any,
    risk: RiskSets,
    *,
    cluster: Any = None,
    ties: str = "breslow",
    penalty: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> Any:
    """The (p, p) sandwich A⁻¹ B A⁻¹ at `coef`, B being the outer product of the weighted score residuals.

    Args:
        cluster: (n,) integer codes of the units by which residuals are summed; rows by default. The other arguments
            are those of `fit`.
    """
    coef, rows, method, penalty, checker = checked_model(
        coef, X, risk, weights, offset, (ties, max_ties, workspace_mib), penalty
    )
    units = _checked_units(cluster, risk.n_rows, checker)
    return unless_bad(checker.status, sandwich_at(coef, rows, method, inverse_at(coef, rows, method, penalty), units))


class PHTest(NamedTuple):
    """An entry for each term, and then the global test. A term that cannot be tested has NaN."""

    chisq: AnyArray
    df: AnyArray
    p: AnyArray


def trend_tests(score: AnyArray, variance: AnyArray, terms: Sequence[Sequence[int]]) -> PHTest:
    score, variance = (score, variance) if is_traced(score) else on_host((score, variance))
    groups = [np.asarray(term, int) for term in (*terms, range(len(score)))]
    chisq = namespace(score).stack([quadratic_form(score[term], variance[term][:, term]) for term in groups])
    df = np.array([len(term) for term in groups], np.int32)
    return PHTest(chisq, df, chi_square_tail(chisq, df))


@partial(adapted, static=("terms", "robust"), sharded=True)
def ph_test(
    coef: Any,
    X: Any,
    time: Any,
    event: Any,
    *,
    start: Any = None,
    strata: Any = None,
    transform: str = "km",
    terms: Sequence[Sequence[int]] | None = None,
    robust: bool = False,
    cluster: Any = None,
    ties: str = "breslow",
    penalty: Any = 0.0,
    weights: Any = None,
    offset: Any = None,
    max_ties: int | None = None,
    workspace_mib: float = WORKSPACE_MIB,
) -> PHTest:
    """Test proportional hazards as R's `cox.zph` does: the score test for adding x · g(t) to the fitted model.

    It takes the times themselves, since g is pooled over strata. The other arguments are those of `fit`.

    Args:
        transform: g; "km" (1 − the Kaplan-Meier curve just before t), "rank", "identity" or "log".
        terms: the column numbers of each term; every column alone by default.
        robust: use the sandwich variance, which sampling weights need. `cluster` implies it.
        cluster: (n,) integer codes of the independent units.
    """
    time, event, start, strata = with_harmless_padding(outcome_columns(time, event, start, strata), weights)
    risk = build(time, event, start, strata, Checker())
    coef, rows, method, penalty, checker = checked_model(
        coef, X, risk, weights, offset, (ties, max_ties, workspace_mib), penalty
    )
    trend = time_trend(transform, time, risk.event, start, rows.weights > 0, rows.weights.dtype, checker)
    units = _checked_units(cluster, risk.n_rows, checker) if robust or cluster is not None else None
    score, variance = unless_bad(checker.status, trend_score(coef, rows, method, penalty, trend, units))
    return trend_tests(score, variance, [[j] for j in range(len(coef))] if terms is None else terms)
