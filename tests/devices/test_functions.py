"""Every pure function and metric gives the host's answer from a GPU, and lowers cleanly for CUDA."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import reference
from gpus import Place, fetched
from numpy.testing import assert_allclose

import hazax
from hazax import cox, discrete, metrics, models, nonparametric
from hazax._core.platforms import HOST, targeting
from hazax.interop.exchange import Location

SAMPLE, COEF, ROWS = reference.sample(2, 60, start=True, strata=True), np.array([0.5, -0.2, 0.1]), np.arange(60)
TIMES, ETA = np.array([2.0, 5.0]), SAMPLE.X @ COEF
ARRAYS = {name: values for name, values in vars(SAMPLE).items() if values is not None}
ARRAYS |= {"coef": COEF, "eta": ETA, "times": TIMES, "weights": 1.0 + ROWS % 3, "id": ROWS // 3}
ARRAYS |= {"curves": np.exp(-0.2 * np.outer(np.exp(ETA), TIMES)), "grid": np.array([0.1, 0.02])}
ARRAYS |= {"train": np.eye(2)[:, ROWS % 2] > 0, "test": np.eye(2)[::-1, ROWS % 2] > 0, "edges": np.array([0.0, 2, 5])}
ARRAYS |= {"cause": SAMPLE.event * (1 + ROWS % 2), "arm": ROWS % 3}
WEIBULL = models.ProportionalHazards(COEF, 0.2, 1.3)
CHAIN = models.MultiState({pair: models.ProportionalHazards(COEF, 0.2) for pair in [(0, 1), (1, 0), (1, 2)]})


def index(d):
    return hazax.risk_sets(d.time, d.event)


def likelihood(d):
    risk = hazax.risk_sets(d.time, d.event, d.start, d.strata)
    derivatives = [function(d.coef, d.X, risk, ties="efron") for function in (cox.score, cox.information)]
    loss = cox.loss(d.eta, d.time, d.event, ties="efron", weights=d.weights)
    return [cox.log_likelihood(d.eta, risk), *derivatives, loss]


def exact(d):
    return cox.loss(d.eta, d.time, d.event, ties="exact")


def fit(d):
    return cox.fit(d.X, index(d), ties="efron", weights=d.weights)[:4]


def inference(d):
    residuals, covariance = (
        cox.residuals(d.coef, d.X, index(d)),
        cox.robust_covariance(d.coef, d.X, index(d), cluster=d.id),
    )
    return [residuals, covariance, cox.ph_test(d.coef, d.X, d.time, d.event)]


def curves(d):
    baseline, uncertainty = cox.baseline_with_uncertainty(d.eta, d.X, index(d))
    return [
        cox.survival(cox.baseline(d.eta, index(d)), d.eta, d.times),
        cox.cumulative_hazard(baseline, d.eta, d.times),
        cox.history_survival(baseline, d.eta[:2], d.edges[:2], d.edges[1:], d.times),
        cox.quantile(baseline, d.eta, 0.3),
        cox.restricted_mean(baseline, d.eta, 5.0),
        cox.survival_interval(baseline, uncertainty, np.eye(3, dtype=np.float32) / 50, d.X, d.eta, d.times),
    ]


def sweep(d):
    return cox.cross_validate(d.X, index(d), d.train, d.test, d.grid)[:3]


def path(d):
    return cox.path(d.X, index(d), d.grid)[:3]


def screen(d):
    return cox.screen(d.X, index(d))[:4]


def measures(d):
    outcome = (d.time, d.event)
    return [
        metrics.concordance_index(d.eta, *outcome, start=d.start, strata=d.strata, subject_id=d.id),
        metrics.uno_concordance(d.eta, *outcome, censoring=metrics.censoring_curve(*outcome)),
        metrics.time_dependent_auc(d.eta, *outcome, d.times),
        metrics.brier_score(d.curves, *outcome, d.times),
        metrics.integrated_brier_score(d.curves, *outcome, d.times),
        metrics.calibration(d.curves[:, 0], *outcome, 2.0, n_bins=3),
    ]


def without_a_model(d):
    by_stratum = hazax.risk_sets(d.time, d.event, strata=d.arm)
    return [
        nonparametric.kaplan_meier(by_stratum, d.times, weights=d.weights, n_strata=3),
        nonparametric.aalen_johansen(index(d), d.cause, 2, d.times, weights=d.weights),
        nonparametric.logrank(index(d), d.arm, 3, weights=d.weights),
    ]


def in_bins(d):
    cuts = discrete.cut_points(d.time, d.event, 3)
    return [
        discrete.hazard_loss(d.X, d.time, d.event, cuts, start=d.start, weights=d.weights),
        discrete.mass_loss(d.X, d.time, d.event, cuts, ranking=0.5),
        discrete.cumulative_incidence(d.X, cuts, d.times),
        metrics.curve_concordance(discrete.survival(d.X, cuts, d.times), d.time, d.event, d.times),
    ]


def sparse_folds(d):
    return cox.cross_validate(d.X, index(d), d.train, d.test, d.grid, penalty="l1")[:3]


def parametric(d):
    data = models.Data(d.X, d.time, d.event)
    fitted = models.fit(WEIBULL, data)
    return [fitted.estimates, fitted.covariance, WEIBULL.log_likelihood(data), WEIBULL.quantile(0.5, d.X)]


def simulation(d):
    sample = WEIBULL.sample(0, d.X, models.UniformCensoring(9.0))
    return [sample.time, sample.event, CHAIN.transition_probabilities(d.times, d.X)]


CASES = [
    (likelihood, Place("torch", -1, "columns"), np.float64),
    (exact, Place("cupy"), np.float32),
    (fit, Place("cupy", 0, "strided"), np.float32),
    (inference, Place("jax"), np.float64),
    (curves, Place("cupy", 0, "misaligned"), np.float64),
    (sweep, Place("torch"), np.float64),
    (path, Place("cupy", 0, "columns"), np.float64),
    (sparse_folds, Place("cupy", 0, "columns"), np.float64),
    (in_bins, Place("torch"), np.float64),
    (screen, Place("jax"), np.float64),
    (measures, Place("torch", 0, "strided"), np.float64),
    (without_a_model, Place("cupy"), np.float64),
    (parametric, Place("cupy", -1), np.float64),
    (simulation, Place("torch"), np.float32),
]


def in_precision(dtype):
    return {name: values.astype(dtype) if values.dtype.kind == "f" else values for name, values in ARRAYS.items()}


@pytest.mark.parametrize(("analysis", "place", "dtype"), CASES, ids=lambda part: getattr(part, "__name__", str(part)))
def test_a_gpu_gives_the_hosts_answers_in_the_callers_type(analysis, place, dtype):
    with targeting(HOST):
        expected = analysis(SimpleNamespace(**in_precision(dtype)))
    found = analysis(SimpleNamespace(**jax.tree.map(place.put, in_precision(dtype))))
    tolerance = 1e-7 if dtype == np.float64 else 1e-4
    for got, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (Location.of(got), fetched(got).dtype) == (place.home, wanted.dtype)
        assert_allclose(fetched(got), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("analysis", [case[0] for case in CASES], ids=lambda analysis: analysis.__name__)
def test_a_program_for_cuda_has_no_callback_and_rounds_no_factor(analysis):
    traced = jax.jit(lambda arrays: analysis(SimpleNamespace(**arrays))).trace(in_precision(np.float32))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in program
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*xf32>", program)
    assert [product for product in products if "HIGHEST" not in product] == []
    assert products or analysis not in (fit, sweep, path)
