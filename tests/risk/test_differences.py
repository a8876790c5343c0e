"""Long (start, stop] tables are summed by subtraction, but only where that keeps its digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import derivatives, predictor, sample

from hazax import cox, risk_sets
from hazax.cox.likelihood import PartialLikelihood


def long_table(seed, **options):
    data = sample(seed, n=3500, tied=False, start=True, weights=True, **options)
    data.time, data.start = np.ceil(data.time * 60), np.floor(data.start * 60)
    data.weights[::7] = 0
    return data


def is_subtracted(data, risk, coef):
    return PartialLikelihood(risk, data.weights, True).slopes(predictor(data, coef)).sums.risk.cover.subtracts


def check_against_the_definition(data, risk, coef):
    options = {"ties": "efron", "weights": data.weights}
    value, score, information = derivatives(data, coef, "efron")
    assert_allclose(cox.log_likelihood(predictor(data, coef), risk, **options), value, rtol=1e-12)
    assert_allclose(cox.score(coef, data.X, risk, **options), score, rtol=1e-10)
    assert_allclose(cox.information(coef, data.X, risk, **options), information, rtol=1e-9)


@pytest.mark.parametrize("strata", [False, True])
def test_ordinary_rows_are_subtracted(strata):
    data, coef = long_table(1, strata=strata), np.array([0.5, -0.3, 0.2])
    risk = risk_sets(data.time, data.event, data.start, data.strata)
    assert is_subtracted(data, risk, coef)
    check_against_the_definition(data, risk, coef)


@pytest.mark.parametrize("log_risk", [25, 100])
@pytest.mark.parametrize("stay", [(0, 1), (150, 160)], ids=["early", "late"])
def test_a_row_of_huge_risk_leaves_no_trace_once_it_has_gone(stay, log_risk):
    data, coef = long_table(2), np.array([1.0, -0.3, 0.2])
    data.start[1], data.time[1] = stay
    data.X[1, 0] = log_risk
    risk = risk_sets(data.time, data.event, data.start)
    assert not is_subtracted(data, risk, coef)
    check_against_the_definition(data, risk, coef)


def test_a_gap_with_nobody_at_risk():
    data, coef = long_table(3), np.array([0.5, -0.3, 0.2])
    data.start[:1500] += 10_000
    data.time[:1500] += 10_000
    check_against_the_definition(data, risk_sets(data.time, data.event, data.start), coef)
