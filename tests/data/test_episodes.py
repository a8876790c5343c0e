import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from hazax import CoxPH, merge_changes, split_episodes

SUBJECTS = {"id": ["a", "b", "c"], "time": [10, 4, 6], "event": [1, 1, 0]}


def rows(frame, *names):
    return list(zip(*(frame[name].to_list() for name in names), strict=True))


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
def test_split_episodes(Frame):
    split = split_episodes(Frame(SUBJECTS), [7, 4, 0])
    assert isinstance(split, Frame)
    assert rows(split, "id", "start", "time", "event", "episode") == [
        ("a", 0, 4, 0, 2), ("a", 4, 7, 0, 3), ("a", 7, 10, 1, 4),
        ("b", 0, 4, 1, 2), ("c", 0, 4, 0, 2), ("c", 4, 6, 0, 3),
    ]  # fmt: skip


def test_splitting_changes_no_fit_even_at_cuts_within_rounding_of_a_time(frame):
    frame["time"] *= 0.1
    split = split_episodes(frame, [0.3, 0.1 + 0.2, 0.6, 1.25])
    whole = CoxPH(ties="efron").fit("Surv(time, event) ~ age + arm", data=frame)
    parts = CoxPH(ties="efron").fit("Surv(start, time, event) ~ age + arm", data=split)
    assert_allclose(parts.coef_, whole.coef_)
    assert_allclose(parts.concordance_index_, whole.concordance_index_)


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
def test_a_change_holds_only_after_its_time(Frame):
    changes = Frame(
        {
            "id": ["a", "b", "a", "c", "c"],
            "time": [5.0, 4.0, 2.0, -1.0, None],
            "drug": ["new", "new", None, "new", "new"],
            "level": [None, 9.0, 3.0, 2.0, 8.0],
        }
    )
    merged = merge_changes(Frame(SUBJECTS | {"level": [1.0] * 3}), changes, initial={"drug": "old"})
    assert rows(merged, "id", "start", "time", "event", "drug", "level") == [
        ("a", 0, 2, 0, "old", 1), ("a", 2, 5, 0, "old", 3), ("a", 5, 10, 1, "new", 3),
        ("b", 0, 4, 1, "old", 1), ("c", 0, 6, 0, "new", 2),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": ["a"], "time": [2], "x": [1]}, "before its first change"),
        ({"id": ["z"], "time": [2], "x": [1]}, "'z'"),
        ({"id": ["a", "a"], "time": [2, 2], "x": [1, 2]}, "two values"),
        ({"id": ["a"], "time": [2], "event": [1]}, "overwrite the outcome"),
        ({"id": ["a"], "time": [np.datetime64("2020-01-01")], "x": [1]}, "need a unit"),
    ],
)
def test_ambiguous_changes_are_refused(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        merge_changes(SUBJECTS, changes)


def test_merging_keeps_a_categoricals_order():
    data = pd.DataFrame(SUBJECTS | {"grade": pd.Categorical(["lo", "mid", "lo"], ["lo", "mid", "hi"])})
    merged = merge_changes(data, {"id": ["a"], "time": [2], "grade": ["hi"]})
    assert merged.grade.tolist() == ["lo", "hi", "mid", "lo"]
    assert merged.grade.cat.categories.tolist() == ["lo", "mid", "hi"]


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("states", [["well", "ill", "dead"], [0, 1, 2]])
def test_the_cause_and_the_move_stay_on_the_last_episode(Frame, states):
    data = Frame(SUBJECTS | {"event": [2, 1, 0], "origin": states[:1] * 3, "target": states[::-1]})
    well, ill, dead = states
    expected = [(0, well), (2, dead), (1, ill), (0, well), (0, well)]
    changes, names = (
        Frame({"id": ["a", "c"], "time": [5, 5], "x": [1, 1]}),
        {"from_state": "origin", "to_state": "target"},
    )
    assert rows(split_episodes(data, [5], **names), "event", "target") == expected
    assert rows(merge_changes(data, changes, initial={"x": 0}, **names), "event", "target") == expected
    blank = split_episodes(data, [5], to_state="target")["target"].to_list()
    assert [None if pd.isna(state) else state for state in blank] == [None, dead, ill, None, well]


def test_a_float32_time_on_a_cut_is_not_split():
    assert len(split_episodes(pd.DataFrame({"time": np.float32([0.3]), "event": [1]}), [0.3])) == 1
