"""Choose a penalty from the scores of folds."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from hazax._core.checks import Checker
from hazax._core.roles import AnyArray
from hazax.cox.design import CoxData
from hazax.cox.penalized import candidates
from hazax.cox.penalized.fold_scores import fold_scores
from hazax.cox.penalized.working_set import Sample
from hazax.data.assembly import in_index_order
from hazax.data.cohort import Cohort
from hazax.errors import CoxFitNumericalError
from hazax.estimators.penalized.folds import make_folds
from hazax.estimators.result import Selection
from hazax.interop.exchange import take_in

_SCORED = "scored"


def checked_grid(name: str, values: Any) -> np.ndarray:
    grid = np.array(take_in(values))
    if grid.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a list of numbers, not {values!r}.")
    Checker().grid(name, grid)
    return grid.astype(np.float64)


class CrossValidating(Protocol):
    cv: Any
    cv_score: str
    random_state: Any


class Folds(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    """The masks of the folds that can be scored."""
    status: np.ndarray
    """For every fold: "scored", or why not."""


def scorable_folds(owner: CrossValidating, cohort: Cohort, data: CoxData | Sample, sizes: AnyArray) -> Folds:
    """The folds that `owner`'s options ask for. `sizes` are those of the columns."""
    columns, _, weights, risk, method = data[:5]
    train, test = make_folds(owner.cv, cohort, owner.random_state, risk.n_rows)
    # The score is concave, and strictly so along a random direction unless it is constant.
    direction = np.random.default_rng(0).normal(size=(1, len(sizes))) / np.where(sizes > 0, sizes, 1)
    eta = np.asarray(in_index_order(candidates.predictors(direction, columns), risk))[0]
    eta = eta - np.median(eta[: cohort.n_rows])
    etas = eta / max(np.abs(eta[: cohort.n_rows]).max(), 1e-300) * np.array([[-3.0], [0.0], [3.0]])
    event = np.asarray(risk.event)

    def status(fold: tuple[np.ndarray, np.ndarray]) -> str:
        for side, rows in zip(("train", "test"), fold, strict=True):
            if not event[rows].any():
                return f"no events in {side}"
        scores = np.asarray(fold_scores(etas, 0 * eta, weights, risk.split_over(None), method, fold, owner.cv_score))
        noise = 1e-13 * (np.abs(scores).max() + float(weights.sum()))
        return _SCORED if abs(scores @ [1, -2, 1]) > noise else "score does not depend on the coefficients"

    statuses = np.array([status(fold) for fold in zip(train, test, strict=True)], object)
    if not (scored := statuses == _SCORED).any():
        remedy = ", or cv_score='difference', which suits small test sets" if owner.cv_score == "held_out" else ""
        raise ValueError(f"No fold can be scored: {'; '.join(sorted(set(statuses)))}. Use fewer folds{remedy}.")
    return Folds(train[scored], test[scored], statuses)


def choose_penalty(
    name: str,
    grid: np.ndarray,
    folds: Folds,
    scores: Any,
    converged: Any,
    refit: Callable[[float], Any],
    rule: str = "best",
    null_from: float = np.inf,
) -> Selection:
    """From the (scored folds, grid) scores. Penalties from `null_from` up all give the same model."""
    scores = np.where(converged & np.isfinite(scores), scores, np.nan)
    mean = scores.mean(axis=0)
    if np.isnan(mean).all():
        raise CoxFitNumericalError(
            f"Every one of the {name} failed to converge in some fold, so none can be chosen. Try larger ones or a "
            "higher max_iter, and look for unpenalised columns that separate the events."
        )
    error = scores.std(axis=0, ddof=1) / np.sqrt(len(scores)) if len(scores) > 1 else np.full_like(mean, np.nan)
    best = np.where(mean == np.nanmax(mean), grid, -1).argmax()
    chosen = np.where(mean >= mean[best] - error[best], grid, -1).argmax() if rule == "1se" else best

    usable, warning = grid[~np.isnan(mean)], None
    ends = {"smallest": usable.min() > 0, "largest": usable.max() < null_from}
    for (end, can_widen), value in zip(ends.items(), (usable.min(), usable.max()), strict=True):
        if can_widen and grid[best] == value and np.ptp(grid) > 0:
            warning = (
                f"The best score is at an end of the grid: {value:.4g} is the {end} of the {name} that converged, "
                f"and a better one may lie beyond. Pass a wider `{name}` to find out."
            )
    every_fold = np.full((len(folds.status), len(grid)), np.nan)
    every_fold[folds.status == _SCORED] = scores
    results = {name: grid, "fold_scores": every_fold, "mean_score": mean, "standard_error": error}
    results |= {"fold_status": folds.status, "converged": ~np.isnan(mean)}
    return Selection(float(grid[chosen]), float(mean[chosen]), results, warning, refit(float(grid[chosen])))


def unfitted_like(owner: BaseEstimator, kind: type[BaseEstimator], **chosen: Any) -> Any:
    """An estimator of that `kind`, with the `chosen` options and otherwise those of `owner`."""
    own = owner.get_params(deep=False)
    return kind(**{name: own[name] for name in kind().get_params() if name in own} | chosen)
