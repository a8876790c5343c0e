"""How the parametric estimators answer `estimate`."""

import itertools
from collections.abc import Iterator

import numpy as np

from hazax._core.numerics.linalg import scaled_inverse
from hazax.data.cohort import Cohort
from hazax.data.subjects import Subjects
from hazax.estimators.parametric.plan import ParametricResult
from hazax.estimators.populations import Averaged, Predictor
from hazax.estimators.result import check_same_fit
from hazax.models.estimation.averages import average_prediction
from hazax.models.estimation.objective import Likelihood
from hazax.risk.units import units_of
from hazax.uncertainty.labels import Axis


def predictor_of(
    result: ParametricResult, likelihood: Likelihood, cohort: Cohort, method: str, at: Axis | None, payoffs: np.ndarray
) -> Predictor:
    """`method` is the model's. Each of `payoffs` multiplies the entries of its result for one row and time."""
    vector = result.centred_fit[0]
    curvature = likelihood.curvature(vector)
    check_same_fit(result, cohort, lambda: -curvature.value)
    inverse = scaled_inverse(curvature.hessian)
    scores = -likelihood.unit_scores(vector, units_of(None, 0, 0))[:, : cohort.n_rows]
    points = [()] if at is None else [(np.asarray(point, float),) for point in at.labels]

    def averages(subjects: Subjects, shares: np.ndarray) -> Iterator[Averaged]:
        centred = subjects._replace(columns=subjects.columns - result.centre[:, None])
        for point, payoff in itertools.product(points, payoffs):
            value, predictions, slopes = average_prediction(
                likelihood, vector, centred, shares, (method, point, payoff)
            )
            yield Averaged(value, predictions, slopes @ inverse @ scores)

    return Predictor(averages)
