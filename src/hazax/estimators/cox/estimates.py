"""How the Cox estimators answer `estimate`."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hazax._core.arrays import segment_max
from hazax._core.numerics.linalg import dot
from hazax.cox.design import CoxData
from hazax.cox.extensions.averages import Average, Process, average_at_time
from hazax.cox.extensions.weight_slopes import HazardFit
from hazax.cox.readout import estimate_at
from hazax.data.assembly import assembled
from hazax.data.cohort import Cohort
from hazax.data.states import Moves
from hazax.data.subjects import Subjects
from hazax.estimators.populations import Averaged, Predictor, Question, case_weights
from hazax.estimators.quantities import AREAS, check_followed, state_payoffs
from hazax.estimators.result import CoxResult, check_same_fit, other_rows_error
from hazax.uncertainty.labels import Axis

_ROUNDED_IN_FILES = 1e-3  # a default file moves a log hazard by half of this

type Averages = Callable[[np.ndarray, np.ndarray, np.ndarray], Iterator[Average]]
"""From the subjects' (fits, subjects) linear predictors, strata and shares, each value in turn."""


def check_same_curves(result: CoxResult, cohort: Cohort, data: CoxData) -> None:
    """Times in another unit, or a shifted column, leave the likelihood as it was, but show in the baseline."""
    kept = result.needed_curves.baseline
    log_likelihood, (centre, _, hazard) = estimate_at(result.coef, data)
    check_same_fit(result, cohort, lambda: log_likelihood)
    assert hazard is not None
    times, logs = (values[: len(kept.time)] for values in (data.risk.slot_time, hazard.log_cumulative_hazard))
    logs = logs + result.coef @ (result.centre - centre)
    is_same = len(times) == len(kept.time) and np.allclose(times, kept.time, rtol=1e-7, atol=0)
    if not is_same or not np.allclose(logs, kept.log_cumulative_hazard, rtol=1e-9, atol=_ROUNDED_IN_FILES):
        raise other_rows_error(result.setting.n_samples, cohort.n_rows)


def hazard_fit(result: CoxResult, cohort: Cohort, positions: np.ndarray) -> HazardFit:
    result.check_can_refit("estimate")
    if result.ties == "exact":
        raise ValueError("Exact ties take only weights of 0 and 1, so have no slope in them. Refit with ties='efron'.")
    data = assembled(cohort, "cpu").cox_data(result.tie_options, cohort.checker)
    check_same_curves(result, cohort, data)
    return HazardFit(result.coef, data, result.quadratic_penalty, positions)


def _check_strata_followed(times: Axis, cohort: Cohort, strata: np.ndarray) -> None:
    values, labels = cohort.values, cohort.recipe.strata
    if values.strata is None or labels is None:
        return check_followed(times, values.time.max(), "the data", cohort)
    ends = segment_max(values.time, values.strata, len(labels))
    shortest = strata[ends[strata].argmin()]
    check_followed(times, ends[shortest], f"stratum {labels.tolist()[shortest]!r}", cohort)


def _averaged(
    fits: list[HazardFit], averages: Averages, cohort: Cohort, times: Axis, subjects: Subjects, shares: np.ndarray
) -> Iterator[Averaged]:
    strata = np.zeros(len(shares), np.int32) if subjects.strata is None else subjects.strata
    _check_strata_followed(times, cohort, strata)
    designs, weights = [fit.centred(subjects.columns, strata) for fit in fits], case_weights(cohort)
    etas = np.stack([dot(fit.coef, design) for fit, design in zip(fits, designs, strict=True)])
    etas += 0 if subjects.offset is None else subjects.offset
    for average in averages(etas, strata, shares):
        slopes = np.zeros(cohort.n_rows)
        for fit, design, by_jump, by_eta in zip(fits, designs, average.by_jump, average.by_eta, strict=True):
            own = slice(None) if len(fit.positions) == cohort.n_rows else fit.positions
            slopes[own] += fit.weight_slopes(by_jump, dot(design, by_eta))
        yield Averaged(average.value, average.predictions, weights * slopes)


def _along_paths(process: Process, question: Question, payoffs: np.ndarray) -> Averages:
    assert question.at is not None
    items, is_area = list(itertools.product(question.at.labels, payoffs)), question.quantity in AREAS
    return lambda etas, strata, shares: (process.average(etas, strata, shares, *item, is_area) for item in items)


def single_hazard_predictor(self: Any, cohort: Cohort, question: Question) -> Predictor:
    (fit,), times = self._hazard_fits(cohort), question.at
    assert times is not None

    def at_times(etas: np.ndarray, strata: np.ndarray, shares: np.ndarray) -> Iterator[Average]:
        return (average_at_time(fit, etas[0], strata, shares, time, question.quantity) for time in times.labels)

    alive = np.array([1.0, 0.0])
    averages = _along_paths(Process([fit], ((0, 1),), alive), question, alive[None])
    return Predictor(partial(_averaged, [fit], averages if question.quantity in AREAS else at_times, cohort, times))


def multi_state_predictor(fits: list[HazardFit], moves: Moves, cohort: Cohort, question: Question) -> Predictor:
    assert question.at is not None
    start = np.eye(len(moves.states))[moves.start(question.initial_state, "initial_state")]
    payoffs, states = state_payoffs(question.quantity, moves.states, moves.absorbing)
    averages = _along_paths(Process(fits, tuple(moves.pairs), start), question, payoffs)
    return Predictor(partial(_averaged, fits, averages, cohort, question.at), states)
