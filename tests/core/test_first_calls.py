"""Fits on host data share a few programs, and run the same solver as a traced fit."""

import jax
import numpy as np
import pytest
import reference
from counting import compilations
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import hazax
from hazax import CoxPH, cox


def cohort(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, np.ceil(rng.exponential(300 * np.exp(-0.3 * X[:, 0]))), rng.random(rows) < 0.7


def test_the_count_sees_a_new_program():
    with compilations() as found:
        jax.jit(lambda values: values + 1)(np.ones(3))
    assert len(found) == 1


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_other_columns_and_subgroups_compile_nothing(ties):
    data = cohort(3000, 10)
    CoxPH(ties=ties).fit(*data).ph_test(*data)
    shapes = [(3000, columns) for columns in range(1, 16)] + [(rows, 4) for rows in (2100, 1000, 450, 100)]
    with compilations() as found:
        for seed, (rows, columns) in enumerate(shapes):
            X, time, event = data = cohort(rows, columns, seed)
            model = CoxPH(ties=ties).fit(*data)
            model.ph_test(*data)
            model.residuals(*data, kind="martingale")
            model.predict_survival(X[:5], [100])
            CoxPH(ties=ties).fit(*data, strata=X[:, 0] > 0)
            cox.fit(X, hazax.risk_sets(time, event), ties=ties)
    assert found == []


def test_parametric_fits_and_predictions_of_other_shapes_compile_nothing():
    hazax.AFTRegression().fit(*cohort(3000, 10)).predict_survival(np.zeros((1, 10)), [100])
    with compilations() as found:
        for rows, columns in [(2900, 3), (100, 1), (9000, 2)]:
            X, *outcome = cohort(rows, columns)
            hazax.AFTRegression().fit(X, *outcome).predict_survival(X[: 7 * columns])
    assert found == []


@pytest.mark.parametrize("rows", [7000, 60_000])
def test_a_parametric_fit_in_blocks_has_the_closed_form(rows):
    X, time, event = cohort(rows, 1)
    arm, weights = X[:, 0] > 0, 1.0 + np.arange(rows) % 3
    model = hazax.PiecewiseExponentialRegression([]).fit(arm[:, None], time, event, sample_weight=weights)
    events, exposure = (np.bincount(arm, weights * values) for values in (event, time))
    residuals = weights * (event - time * (events / exposure)[arm * 1])
    assert_allclose(model.coef_, np.diff(np.log(events / exposure)))
    assert_allclose(model.bse_**2, np.sum(np.bincount(arm, residuals**2) / events**2))


def test_exact_ties_of_other_small_tables_compile_nothing():
    CoxPH(ties="exact").fit(*cohort(300, 2))
    with compilations() as found:
        for rows in (250, 120):
            CoxPH(ties="exact").fit(*cohort(rows, 2, rows))
    assert found == []


def test_curves_tests_and_metrics_of_a_short_table_compile_nothing():
    X, time, event = cohort(777, 1)
    with compilations() as found:
        hazax.KaplanMeier().fit(time, event)
        hazax.NelsonAalen().fit(time, event)
        hazax.AalenJohansen().fit(time, event * (1 + (X[:, 0] > 0)))
        hazax.logrank_test(time, event, X[:, 0] > 0)
        hazax.metrics.concordance_index(X[:, 0], time, event)
    assert found == []


def test_torch_batches_of_other_lengths_compile_nothing():
    torch = pytest.importorskip("torch")

    def slope(rows):
        X, time, event = map(torch.from_numpy, cohort(rows, 1, rows))
        eta = X[:, 0].requires_grad_()
        cox.loss(eta, time, event, ties="efron").backward()
        return eta.grad

    slope(256)
    with compilations() as found:
        assert [len(slope(rows)) for rows in (255, 200, 37)] == [255, 200, 37]
    assert found == []


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_the_host_loop_takes_the_steps_of_the_program(ties, x64):
    data = reference.sample(3, 200, 3)
    risk = hazax.risk_sets(data.time, data.event, data.start, data.strata)
    on_host = cox.fit(data.X, risk, ties=ties)
    traced = jax.jit(lambda X: cox.fit(X, risk, ties=ties))(data.X)
    assert on_host.n_iter == traced.n_iter
    assert_allclose(on_host.coef, traced.coef, rtol=1e-10)
    assert_allclose(on_host.covariance, traced.covariance, rtol=1e-10)


@pytest.mark.parametrize("model", [CoxPH(), hazax.AFTRegression(), hazax.FineGray()], ids=type)
def test_a_single_fit_shows_its_progress_and_stops_at_ctrl_c(model, monkeypatch):
    data, steps = cohort(300, 3), []
    monkeypatch.setattr("hazax.estimators.progress._Progress.update", lambda _, step: steps.append(step))
    model.fit(*data)
    assert len(steps) > 1
    assert all(0 <= step <= 1 for step in steps)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hazax.estimators.progress._Progress.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        _ = model.coef_
