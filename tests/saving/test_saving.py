import datetime
import inspect
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import catalogue
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import hazax
from hazax import CoxPH, KaplanMeier, ModelFileError
from hazax.saving.schema import ESTIMATORS, RECORDS, VERSION


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.hazax"


def reloaded(model, path, **options):
    hazax.save(model, path, **options)
    return hazax.load(path)


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays["hazax"] = np.frombuffer(change(arrays["hazax"].tobytes().decode()).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)


def attributes(model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith(("_", "estimator", "model"))]
    values = {name: getattr(model, name) for name in names}
    return {name: value.to_dict() if name == "splines_" else value for name, value in values.items()}


def test_the_catalogue_has_every_estimator():
    public = {name for name in hazax.__all__ if hasattr(getattr(hazax, name), "get_params")}
    assert public == set(catalogue.RECIPES) == set(ESTIMATORS)


@pytest.mark.parametrize("name", catalogue.RECIPES)
def test_every_estimator_survives_a_file_a_pickle_and_a_clone(name, path):
    model = catalogue.fit(name)
    loaded = reloaded(model, path, intervals=True)
    for copy in (loaded, pickle.loads(pickle.dumps(model)), catalogue.fit(name, clone(loaded))):
        assert_equal(catalogue.answers(copy), catalogue.answers(model))
        assert_equal(attributes(copy), attributes(model))
        assert (repr(copy), repr(copy.summary())) == (repr(model), repr(model.summary()))
    assert repr(reloaded(model, path).summary()) == repr(model.summary())


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_files_of_every_format_still_open(version, tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / f"format-{version}.zip") as archive:
        archive.extractall(tmp_path)
    files = list(tmp_path.glob("*.hazax"))
    assert len(files) >= 14
    for file in files:
        found = catalogue.answers(model := hazax.load(file))
        if version < 3 and isinstance(model, hazax.AalenJohansen):  # these files came with a summary of any event
            assert_allclose(found["summary"][:, 2], model.predict_cumulative_incidence([1e9])[0].ravel())
            found["summary"] = hazax.KaplanMeier.summary(model).table.to_numpy(float)
        with np.load(file.with_suffix(".npz")) as expected:
            for name, values in expected.items():
                assert_allclose(found[name], values, rtol=1e-10, err_msg=f"{file.stem}: {name}")


def numbers_in(path):
    with np.load(path) as archive:
        return [archive[name] for name in archive if name != "hazax"]


def test_a_default_file_reveals_no_row(path):
    """The last row at risk is its risk set's mean, so the means give it away."""
    rng = np.random.default_rng(0)
    X, time = rng.normal(size=(60, 3)), np.arange(60.0)
    model = CoxPH().fit(X, time, np.ones(60))

    def reveals_last_row():
        return any(np.isclose(a, X[-1, 0] - X[:, 0].mean(), atol=1e-12, rtol=0).any() for a in numbers_in(path))

    hazax.save(model, path, intervals=True)
    assert reveals_last_row()
    loaded = reloaded(model, path)
    assert not reveals_last_row()
    assert_allclose(loaded.predict_survival(X)[0], model.predict_survival(X)[0], rtol=0, atol=2e-4)
    with pytest.raises(RuntimeError, match="intervals=True"):
        loaded.predict_survival_interval(X)


@pytest.mark.filterwarnings("ignore:The best score")
@pytest.mark.parametrize(
    "model",
    [CoxPH(), hazax.PenalizedCoxPH(alpha=1e-4), hazax.CoxPHCV([0.1]), hazax.FineGray(), hazax.MultiStateCox()],
    ids=type,
)
def test_the_steps_of_a_default_file_give_away_no_scores(model, path):
    """The drop in 1 / step from one event to the next is the risk of the row that failed."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250, 2))
    time = rng.exponential(np.exp(-X[:, 0]))
    scores = model.fit(X, time, np.ones(250)).predict_risk_score(X).ravel()[np.argsort(time)]

    def failed(model, rows):
        if hasattr(model, "predict_survival"):
            return 1 - model.predict_survival(rows, np.sort(time))[0]
        return model.predict_cumulative_incidence(rows, np.sort(time))[0]

    def n_revealed(model):
        with np.errstate(all="ignore"):
            steps = np.diff(-np.log1p(-failed(model, [[0, 0]])[0]), prepend=0)
            return np.sum(abs(np.log(-np.diff(1 / steps)) - scores[:-1]) < 1e-4)

    assert n_revealed(reloaded(model, path, intervals=True)) > 230
    loaded = reloaded(model, path)
    assert n_revealed(loaded) <= 2
    assert_allclose(failed(loaded, 2 * X), failed(model, 2 * X), rtol=0, atol=2e-4)


def test_a_file_that_would_unpack_to_far_more_is_refused(path):
    hazax.save(KaplanMeier().fit([1, 2], [1, 0]), path)
    whole = path.read_bytes()
    for bomb in ('{"tuple": {"range": [0, 1000000000, 1]}}', '[{"array": "array0"}, {"array": "array0"}]'):
        rewrite(path, lambda text, bomb=bomb: text.replace('"log"', bomb))
        with pytest.raises(ModelFileError, match="damaged"):
            hazax.load(path)
        path.write_bytes(whole)
    with np.load(path) as archive:
        arrays = dict(archive) | {"array0": np.zeros(2**24)}
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    with pytest.raises(ModelFileError, match="would unpack to 128 MiB"):
        hazax.load(path)


@pytest.mark.parametrize("p", [15, 300])
def test_a_default_file_has_no_basis_of_the_rows_and_no_censoring_times(p, path):
    rng = np.random.default_rng(0)
    X, time, event = rng.normal(size=(12, p)), rng.exponential(size=12), np.arange(12) % 2
    model = CoxPH(penalty=3.0).fit(X, time, event)
    loaded = reloaded(model, path)
    assert all(array.ndim == 1 for array in numbers_in(path))
    assert_array_equal(loaded.bse_, model.bse_)
    with pytest.raises(RuntimeError, match="intervals=True"):
        _ = loaded.covariance_
    curve = reloaded(KaplanMeier().fit(time, event), path)
    assert not np.isin(time[event == 0], np.concatenate(numbers_in(path))).any()
    assert not hazax.plot.curves(curve).texts
    with pytest.raises(RuntimeError, match="intervals=True"):
        curve.at_risk([1])


@pytest.mark.parametrize(
    "term",
    [
        "bs(age, df=4) + poly(dose, 2)",
        "cr(age, df=3, constraints='center') + scale(dose)",
        "pd.cut(age, [0, 60, 200]) + I((dose - dose.mean()) ** 2) + I(arm.isin(['low']))",
        "abs(age - 60) + I(arm.map({'low': 1, 'high': 3, 'placebo': 0})) + I(site.str.startswith('n'))",
        "C(arm, contr.sum) + age:strata(site)",
    ],
)
def test_transforms_keep_what_they_learnt(term, frame, path):
    model = CoxPH(compute_cindex=False).fit(formula=f"Surv(time, event == 1) ~ {term}", data=frame)
    expected = model.predict_risk_score(frame)[:3]
    assert_allclose(reloaded(model, path).predict_risk_score(frame.iloc[:3]), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "labels",
    [
        [2**62, 2**62 + 1],
        [True, False],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
        pd.to_datetime(["2020-01-01", "2021-01-01"]).tz_localize("Europe/Oslo"),
        pd.period_range("2020", periods=2, freq="Y"),
        pd.cut([1, 5], [0, 2, np.inf]),
        pd.array(["z", "a"], "string"),
    ],
)
def test_labels_of_any_type_still_find_their_stratum(labels, frame, path):
    strata = pd.Series(labels).iloc[np.arange(len(frame)) % 2].reset_index(drop=True)
    model = CoxPH().fit(frame[["age"]], frame.time, frame.event, strata=strata)
    loaded = reloaded(model, path, intervals=True)
    assert_equal(*(one.predict_survival(frame, strata=strata) for one in (loaded, model)))


@pytest.mark.parametrize(
    "code",
    [
        "__import__('pathlib').Path(MARK).touch()",
        "_hx2_.to_csv(MARK)",
        "np.save(MARK, _hx2_)",
        "pd.read_pickle(MARK)",
        "_hx2_.agg('to_csv', 0, MARK)",
        "(lambda: 1)()",
        "I.__globals__",
        "center(_hx2_, '\"')",
        "I('`')",
        "(center or 0)(_hx2_, '\"')",
        "I(center)(_hx2_, '\"')",
    ],
)
def test_unknown_code_in_a_file_needs_trust(code, frame, path):
    hazax.save(CoxPH().fit(formula="Surv(time, event) ~ np.log(age)", data=frame), path)
    code = code.replace("MARK", repr(str(mark := path.with_name("ran.npy"))))
    rewrite(path, lambda text: text.replace('"np.log(_hx2_)"', json.dumps(code)))
    with pytest.raises(ModelFileError, match="trusted=True"):
        hazax.load(path)
    assert not mark.exists()


def test_a_trusted_file_may_have_any_formula(frame, path):
    model = CoxPH().fit(formula="Surv(time, event) ~ np.arccosh(age)", data=frame)
    with pytest.warns(UserWarning, match="will need trusted=True"):
        hazax.save(model, path)
    with pytest.raises(ModelFileError, match=r"np.arccosh\(age\)"):
        hazax.load(path)
    assert_array_equal(hazax.load(path, trusted=True).predict(frame), model.predict(frame))


def test_damaged_foreign_and_newer_files_are_refused(path):
    hazax.save(KaplanMeier().fit([1.5, 2, 3], [1, 0, 1]), path)
    whole = path.read_bytes()
    rewrite(path, lambda text: text.replace(f'"version": {VERSION}', f'"version": {VERSION + 1}'))
    with pytest.raises(ModelFileError, match="newer hazax"):
        hazax.load(path)
    flipped = whole.replace(np.float64(1.5).tobytes(), np.float64(1.25).tobytes())
    for content in (b"", whole[: len(whole) // 2], whole[:-1], flipped, pickle.dumps(CoxPH()), b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="not a hazax model file, or is truncated"):
            hazax.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    hazax.save(model := KaplanMeier().fit([1, 2], [1, 0]), path)
    path.chmod(0o600)
    hazax.save(model, path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        hazax.save(KaplanMeier(), path)

    def full_disk(_):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        hazax.save(KaplanMeier().fit([3, 4, 5], [1, 1, 0]), path)
    assert (path.read_bytes(), list(path.parent.iterdir()), path.stat().st_mode & 0o777) == (before, [path], 0o600)


def test_a_model_fitted_with_torch_loads_without_it(frame, path):
    torch = pytest.importorskip("torch")
    model = CoxPH().fit(*(torch.tensor(frame[name].to_numpy()) for name in (["age", "dose"], "time", "event")))
    hazax.save(model, path)
    program = f"import sys, hazax; print(hazax.load({str(path)!r}).coef_.tolist(), 'torch' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == f"{model.coef_.tolist()} False"


@pytest.mark.parametrize("tag", RECORDS)
def test_the_schema_covers_every_field_of_what_it_builds(tag):
    built_as, attributes, on_loading = RECORDS[tag]
    assert {*attributes.values(), *on_loading} == set(inspect.signature(built_as).parameters)
