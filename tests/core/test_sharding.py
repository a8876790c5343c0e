import re

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec as P
from numpy.testing import assert_allclose

import hazax
from hazax import CoxPH, CoxPHCV, cox
from hazax._core.sharding import Shards
from hazax.risk.sharded import over_shards

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


@pytest.fixture
def mesh():
    return Mesh(np.array(jax.devices()), ("patients",))


def cohort(start, n=203):
    """Four shards of 51, 51, 51 and 50 rows. The second has no events, and the third has deleted rows."""
    data = reference.sample(3, n, 3, start=start, strata=True, weights=True, offset=True)
    data.event[51:102], data.weights[110:140], data.X[111] = False, 0, np.nan
    rows = {"X": data.X, "time": data.time, "event": data.event, "start": data.start, "strata": data.strata}
    return rows | {"sample_weight": data.weights, "offset": data.offset, "subject_id": np.arange(n) % 70}


def assert_same_model(ours, theirs):
    for name in ("coef_", "bse_", "log_likelihood_", "concordance_index_", "n_samples_", "n_events_", "score_test_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), **TIGHT, err_msg=name)
    new = {"X": np.eye(3), "strata": [-4, 2, 9], "offset": 0.0}
    assert_allclose(ours.predict_survival_interval(**new)[:2], theirs.predict_survival_interval(**new)[:2], **TIGHT)


@pytest.mark.parametrize(("ties", "start", "unit"), [("efron", True, "subject_id"), ("breslow", False, None)])
def test_sharded_rows_give_the_single_device_model(ties, start, unit):
    whole = {name: values for name, values in cohort(start).items() if name != "subject_id" or unit}
    rows = hazax.shard_rows(**whole)
    assert [shard.data.shape for shard in rows["X"].addressable_shards] == [(51, 3)] * 4
    one, many = (CoxPH(ties=ties).fit(**data) for data in (whole, rows))
    assert_same_model(many, one)
    assert (many.cov_type_, many.full_host_transfer_performed_) == ("hc0", False)
    assert_allclose(many.score(**rows), one.concordance_index_, **TIGHT)
    assert_allclose(many.ph_test(**rows), one.ph_test(**whole), rtol=1e-8)
    assert_allclose(many.residuals(**rows, kind="dfbeta")[:203], one.residuals(**whole, kind="dfbeta"), **TIGHT)


def test_all_devices_share_a_formula_fit_its_sweep_and_its_bootstrap(frame):
    data = {"formula": "Surv(time, event) ~ age + arm + strata(site) + cluster(id)", "data": frame}
    one, many = (CoxPHCV([1e3, 30, 1, 1e-3], cv=3, device=device).fit(**data) for device in ("cpu", "all"))
    assert_allclose(many.cv_results_["fold_scores"], one.cv_results_["fold_scores"], rtol=1e-8)
    assert_allclose(many.bse_, one.bse_, **TIGHT)
    assert_allclose(*(model.bootstrap(data=frame, n_resamples=10).coefs for model in (many, one)), rtol=1e-8)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_the_compiled_program_gathers_nothing(axis_type, x64):
    data, n = reference.sample(1, 72_000, 3, strata=True), 72_000
    split = NamedSharding(jax.make_mesh((4,), ("patients",), axis_types=(axis_type,)), P("patients"))
    X, time, cluster = *jax.device_put((data.X, data.time), split), np.arange(n) % 50

    def analyse(X, risk):
        coef = cox.fit(X, risk, ties="efron").coef
        robust = cox.robust_covariance(coef, X, risk, ties="efron", cluster=cluster)
        return coef, robust, cox.baseline(X @ coef, risk, ties="efron").log_cumulative_hazard

    risk = hazax.risk_sets(time, data.event, strata=data.strata)
    compiled = jax.jit(analyse).lower(X, risk).compile()
    exchanges = re.findall(r"= (.*?) (all-\w+|all-to-all|collective-permute)(?:-start)?\(", compiled.as_text())
    assert {kind for _, kind in exchanges} == {"all-reduce"}
    sizes = [np.prod(eval(shape)) for shapes, _ in exchanges for shape in re.findall(r"\[[\d,]*\]", shapes)]
    assert max(sizes) <= 3 * risk.n_slots < n / 20
    assert not re.search(rf"f64\[({n},3|3,{n})\]", compiled.as_text())
    expected = analyse(data.X, hazax.risk_sets(data.time, data.event, strata=data.strata))
    for ours, theirs in zip(compiled(X, risk), expected, strict=True):
        assert_allclose(ours, theirs, **TIGHT)


def test_a_sharded_fit_is_differentiable(mesh, x64):
    data = reference.sample(2, 40, 2)
    risk, X = hazax.risk_sets(data.time, data.event), jax.device_put(data.X, NamedSharding(mesh, P("patients")))
    slope = jax.grad(lambda X, penalty: cox.fit(X, risk, ties="efron", penalty=penalty).coef[0], (0, 1))
    for ours, theirs in zip(slope(X, 0.5), slope(data.X, 0.5), strict=True):
        assert_allclose(ours, theirs, **TIGHT)
    assert not slope(X, 0.5)[0].is_fully_replicated


def test_each_device_sweeps_its_own_penalties(mesh, x64):
    data, penalties = reference.sample(2, 40, 2), np.geomspace(0.1, 100, 8)
    test = np.arange(40) % 2 == np.arange(2)[:, None]
    arguments = (data.X, hazax.risk_sets(data.time, data.event), ~test, test)
    split = jax.device_put(penalties, NamedSharding(mesh, P("patients")))
    assert_allclose(*(cox.cross_validate(*arguments, grid).scores for grid in (split, penalties)), rtol=1e-8)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_mesh_that_the_caller_has_set_is_used(axis_type):
    data = reference.sample(2, 42, 2)
    whole = {"X": data.X, "time": data.time, "event": data.event}
    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"), axis_types=(axis_type,) * 2)):
        fits = [CoxPH(device="all").fit(**whole).bse_, CoxPH().fit(**hazax.shard_rows(**whole)).bse_]
    assert_allclose(fits, [CoxPH().fit(**whole).bse_] * 2, **TIGHT)


def test_what_cannot_be_sharded_is_gathered():
    data = reference.sample(2, 42, 2)
    whole = {"X": data.X, "time": data.time, "event": data.event}
    for model in (CoxPH(ties="exact"), hazax.AFTRegression()):
        assert_allclose(model.fit(**hazax.shard_rows(**whole)).coef_, model.fit(**whole).coef_, **TIGHT)


def test_bad_sharded_input_is_named():
    rows = cohort(False)
    rows["X"][160, 2] = np.inf
    with pytest.raises(ValueError, match=r"X column 2 .* row 160 holds inf"):
        CoxPH().fit(**hazax.shard_rows(**rows))
    with pytest.raises(TypeError, match="integers that mean the same"):
        hazax.shard_rows(strata=["a", "b"])
    with pytest.raises(TypeError, match="as sample_weight"):
        hazax.shard_rows(weights=[1.0])
    with pytest.raises(TypeError, match="no column names"):
        hazax.shard_rows(X=pd.DataFrame({"a": [1.0]}))


@pytest.mark.parametrize("has_start", [False, True])
def test_each_device_of_a_callers_shard_map_takes_the_loss_of_its_own_batch(mesh, has_start):
    data, split = reference.sample(8, n=100, start=has_start, strata=True), P("patients")
    rows = (data.X[:, 0], data.time, data.event, data.start, data.strata)

    def loss(eta, time, event, start, strata):
        return cox.loss(eta, time, event, start=start, strata=strata, ties="efron")

    each = jax.shard_map(lambda *rows: loss(*rows)[None], mesh=mesh, in_specs=split, out_specs=split)
    slopes = jax.jit(jax.grad(lambda *rows: each(*rows).sum()))(*rows)
    expected = jax.vmap(jax.grad(loss))(*jax.tree.map(lambda values: values.reshape(4, 25), rows))
    assert_allclose(slopes, expected.ravel(), atol=1e-6)


def test_an_array_that_does_not_say_how_it_is_split_is_refused():
    risk = hazax.risk_sets(np.arange(1, 9), np.ones(8)).split_over(Shards.over(jax.devices()))
    with pytest.raises(TypeError, match=r"values.*must be declared ByRow or Shared"):
        over_shards(lambda values, risk: risk.total(values.sum()))(np.ones(8), risk)
