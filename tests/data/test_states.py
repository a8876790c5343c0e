"""Multi-state models follow the subjects in the data, and guess nothing about them."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import hazax
from hazax import AalenJohansen, CoxPH, FineGray, MarkovRegression, MultiStateCox, models

PH, X = models.ProportionalHazards, np.random.default_rng(0).normal(size=(100, 1))
FORMULA, ROW = "Surv(start, time, event) ~ x0", {"x0": 0.0}
ROLES = {role: role for role in ("from_state", "to_state", "subject_id")}
ILLNESS = {(0, 1): PH([0.5], 0.5), (0, 2): PH([0.0], 0.1), (1, 2): PH([-0.4], 0.6)}


def stays(transitions, names=(0, 1, 2), **options):
    frame = models.MultiState(transitions, **options).sample(0, X, max_time=4).to_frame()
    return frame.assign(**{role: np.array(names)[frame[role]] for role in ("from_state", "to_state")})


@pytest.fixture(scope="module")
def relapsing():
    return stays(ILLNESS | {(1, 0): PH([0.0], 0.4)})


@pytest.mark.parametrize("names", [("well", "ill", "dead"), (3, 2, 1)])
@pytest.mark.parametrize("subjects", ["subject_id", None])
def test_curves_start_where_the_subjects_did(relapsing, names, subjects):
    renamed = relapsing.assign(**{role: np.array(names)[relapsing[role]] for role in ("from_state", "to_state")})
    roles = ROLES | {"subject_id": subjects}
    curves = (MultiStateCox().fit(FORMULA, rows, **roles).predict_survival(ROW, 2)[0] for rows in (renamed, relapsing))
    assert_allclose(*curves)
    model, generator = MarkovRegression().fit(FORMULA, renamed, **roles), np.zeros((3, 3))
    for (source, target), rate in zip(model.transitions_, model.rates_, strict=True):
        generator[names.index(source), [names.index(target), names.index(source)]] += [rate, -rate]
    alive = 1 - expm(2 * generator)[:, 2]
    assert_allclose([model.predict_survival(ROW, 2)[0].item(), model.model_.survival(2, [[0.0]]).item()], alive[0])
    assert_allclose(model.predict_survival(ROW, 2, from_state=names[1])[0], alive[1])
    drawn = model.model_.sample(0, X[:5], max_time=1).to_frame()
    assert set(drawn.from_state[drawn.start == 0]) == {3 if 3 in names else model.states_.index("well")}


def test_several_starts_need_an_obvious_origin_or_from_state(relapsing, tmp_path):
    def from_both(transitions):
        ill = stays(transitions, initial=1)
        return pd.concat([stays(transitions), ill.assign(subject_id=ill.subject_id + 100)])

    for model in (MultiStateCox(), MarkovRegression()):
        model.fit(FORMULA, from_both(ILLNESS), **ROLES)
        assert model.predict_survival(ROW, 2)[0] == model.predict_survival(ROW, 2, from_state=0)[0]
        hazax.save(model.fit(FORMULA, from_both(ILLNESS | {(1, 0): PH([0.0], 0.4)}), **ROLES), tmp_path / "model")
        with pytest.raises(ValueError, match=r"began in several states, \[0, 1\].*from_state"):
            hazax.load(tmp_path / "model").predict_survival(ROW, 2)
    with pytest.raises(ValueError, match="began in several states"):
        model.model_.survival(2, [[0.0]])
    chosen = dataclasses.replace(model.model_, initial=1)
    assert_allclose(chosen.survival(2, [[0.0]]), model.predict_survival(ROW, 2, from_state=1)[0])


def test_several_events_move_a_subject_through_its_states():
    rows = stays(ILLNESS).sample(frac=1, random_state=0)
    given = MultiStateCox().fit(FORMULA, rows, **ROLES)
    rows = hazax.split_episodes(rows.assign(event=rows.to_state * (rows.event > 0)), [1, 2.5], start="start")
    followed = MultiStateCox().fit(FORMULA, rows, subject_id="subject_id")
    assert followed.transitions_ == list(ILLNESS)
    assert_allclose(*(model.predict_state_probabilities(ROW, [1, 3])[0] for model in (followed, given)))
    with pytest.raises(ValueError, match="must be 0 in all but a subject's last row"):
        hazax.FineGray().fit(FORMULA, rows, subject_id="subject_id")
    assert (
        AalenJohansen().fit("Surv(start, time, event) ~ 1", rows, subject_id="subject_id").causes_ == followed.causes_
    )
    with pytest.raises(ValueError, match="must not repeat the state"):
        followed.fit(FORMULA, rows.assign(event=rows.event > 0), subject_id="subject_id")
    with pytest.raises(ValueError, match="may hide a move"):
        followed.fit(FORMULA, rows.assign(x0=rows.x0.mask(rows.index % 9 == 0)), subject_id="subject_id")


@pytest.mark.parametrize("model", [MultiStateCox(), MarkovRegression(), FineGray(), AalenJohansen()], ids=type)
def test_a_subject_is_in_one_stay_at_a_time(model, relapsing):
    roles = ROLES if hasattr(type(model), "states_") else {"subject_id": "subject_id"}
    with pytest.raises(ValueError, match="must not overlap"):
        model.fit("Surv(time, event) ~ 1", relapsing, **roles)


def test_a_stay_begins_in_the_state_that_the_last_one_reached(relapsing):
    unmoved = hazax.split_episodes(relapsing, [2], start="start")
    with pytest.raises(ValueError, match="must be the to_state of the subject's row"):
        MultiStateCox().fit("Surv(start, time, from_state != to_state) ~ x0", unmoved, **ROLES)
    split = hazax.split_episodes(relapsing, [2], start="start", to_state="to_state")
    assert_allclose(*(MultiStateCox().fit(FORMULA, rows, **ROLES).coef_ for rows in (split, relapsing)))


def test_a_transition_finds_its_own_rows(relapsing):
    is_own = relapsing.from_state == 1
    own = relapsing[is_own].assign(event=relapsing.to_state == 2)
    part = MultiStateCox(cov_type="nonrobust").fit(FORMULA, relapsing, **ROLES).estimators_[1, 2]
    alone = CoxPH().fit(FORMULA, own, subject_id="subject_id")
    for rows in (relapsing, own):
        assert_allclose(part.ph_test(data=rows), alone.ph_test(data=own))
        assert_allclose(part.score(data=rows), alone.concordance_index_)
        assert_allclose(part.residuals(data=rows, kind="schoenfeld"), alone.residuals(data=own, kind="schoenfeld"))
    residuals = part.residuals(data=relapsing)
    assert_allclose(residuals[is_own], alone.residuals(data=own))
    assert not residuals[~is_own].any()


def test_a_cause_finds_its_own_events(frame):
    cause = frame.event * (1 + frame.id % 2)
    part = MultiStateCox().fit(frame[["age"]], frame.time, cause).estimators_[0, 2]
    expected = CoxPH().fit(frame[["age"]], frame.time, cause == 2).residuals(frame, frame.time, cause == 2)
    for event in (cause, cause == 2):
        assert_allclose(part.residuals(frame, frame.time, event), expected)


def test_a_default_file_keeps_the_probabilities_of_later_states(relapsing, tmp_path):
    hazax.save(model := MultiStateCox().fit(FORMULA, relapsing, **ROLES), tmp_path / "model")
    loaded, rows = hazax.load(tmp_path / "model"), {"x0": np.linspace(-3, 3, 7)}
    found, expected = (one.predict_state_probabilities(rows)[0] for one in (loaded, model))
    assert 1e-5 < abs(found - expected).max() < 2e-4


def test_one_early_row_does_not_choose_the_start():
    rows = stays(ILLNESS)
    rows = rows.assign(start=rows.start + 50, time=rows.time + 50)
    early = rows[:1].assign(subject_id=-1, start=0, time=1, event=0, from_state=1, to_state=1)
    model = MultiStateCox().fit(FORMULA, pd.concat([rows, early]), **ROLES)
    assert_allclose(model.predict_state_probabilities(ROW, 0)[0].ravel(), [1, 0, 0])


def test_a_start_needs_a_row_for_each_transition(frame):
    causes = frame.event * (1 + frame.index % 2)
    with pytest.raises(ValueError, match=r"shape \(2, 2\) of coef_"):
        hazax.MultiStateCox().fit(frame[["age", "dose"]], frame.time, causes, init_coef=[0, 0])
