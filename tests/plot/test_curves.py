import numpy as np
import pandas as pd
import pytest
from drawn import legend_of, off_the_canvas, risk_table
from matplotlib import pyplot
from numpy.testing import assert_allclose

import hazax
from hazax import AalenJohansen, CoxPH, KaplanMeier, MarkovRegression, MultiStateCox, NelsonAalen, plot

SIX = [1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 1, 0]
STEPS = np.array([1, 5 / 6, 4 / 6, 3 / 6, 1 / 4, 1 / 4])


@pytest.mark.parametrize(
    ("quantity", "heights"), [("survival", STEPS), ("failure", 1 - STEPS), ("cumulative_hazard", -np.log(STEPS))]
)
def test_a_curve_has_its_steps_its_censoring_marks_and_its_median(quantity, heights):
    ax = plot.curves(KaplanMeier().fit(*SIX), quantity=quantity, level=None, median=True)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[[0, 1, 2, 3, 5, 6], heights], atol=1e-12)
    marks, _, drop = ax.collections
    assert_allclose(marks.get_offsets(), [[4, heights[3]], [6, heights[5]]])
    assert_allclose(drop.get_segments(), [[[4, 0], [4, heights[3]]]])


def test_recurrent_events_show_their_mean_number_and_mark_only_the_end_of_follow_up():
    rows = {"start": [0, 2, 3, 0, 1], "subject_id": [1, 1, 1, 2, 2]}
    ax = plot.curves(
        NelsonAalen().fit([2, 3, 6, 1, 4], [1, 1, 0, 0, 1], **rows), quantity="cumulative_hazard", level=None
    )
    assert_allclose(ax.lines[0].get_xydata(), [[0, 0], [2, 0.5], [3, 1], [4, 1.5], [6, 1.5]], atol=1e-12)
    assert_allclose(ax.collections[0].get_offsets(), [[6, 1.5]])


def test_groups_and_rows_are_named_by_their_variables(frame):
    frame = frame.assign(sex=1.0 + frame.id % 2, arm=pd.Categorical(frame.arm, ["placebo", "low", "high"]))
    assert legend_of(plot.curves(KaplanMeier().fit("Surv(time, event) ~ C(sex)", frame))) == ["sex = 1", "sex = 2"]
    assert legend_of(plot.curves(KaplanMeier().fit(frame.time, frame.event, frame.sex)))[0] == "sex = 1"
    assert legend_of(plot.curves(KaplanMeier().fit(frame.time, frame.event, frame.sex.to_numpy())))[0] == "group = 1"
    crossed = KaplanMeier().fit("Surv(time, event) ~ arm + sex", frame)
    assert crossed.group_names_[::2] == [f"arm = {arm}, sex = 1" for arm in ("placebo", "low", "high")]
    model = CoxPH().fit("Surv(time, event) ~ age + arm + strata(site)", frame)
    rows = {"age": [60, 60], "arm": ["low", "high"], "site": ["north", "south"]}
    assert legend_of(plot.curves(model, rows)) == ["arm = low, site = north", "arm = high, site = south"]


def test_a_second_curve_keeps_the_first_and_widens_the_limits():
    ax = plot.curves(KaplanMeier().fit(*SIX), quantity="failure", labels=["short"], ticks=[0, 4])
    plot.curves(KaplanMeier().fit([10, 20], [1, 1]), quantity="failure", labels=["long"], ax=ax)
    plot.curves(KaplanMeier().fit([1, 2], [0, 0]), quantity="failure", labels=["none"], ax=ax)
    assert legend_of(ax) == ["short", "long", "none"]
    assert len({line.get_color() for line in ax.lines}) == 3
    assert ax.get_xlim() == (0, 20)
    assert ax.get_ylim()[1] >= 1
    assert risk_table(ax) == {"short": {0: 6, 4: 3}, "long": {0: 2, 4: 2}, "none": {0: 2, 4: 0}}


def test_the_numbers_at_risk_follow_the_limits():
    ax = plot.curves(KaplanMeier().fit(np.arange(1, 101), np.ones(100)))
    ax.set_xlim(0, 16)
    ax.figure.canvas.draw()
    counts = risk_table(ax)["all"]
    assert len(counts) > 3
    assert counts == {time: min(101 - time, 100) for time in ax.get_xticks() if time <= 16}
    ax.set_xticks([3, 7])
    ax.figure.canvas.draw()
    assert risk_table(ax) == {"all": {3: 98, 7: 94}}


def test_panels_that_share_their_limits_all_stay_in_view():
    left, right = pyplot.subplots(1, 2, sharex=True, sharey=True)[1]
    plot.curves(KaplanMeier().fit([10, 20], [1, 1]), quantity="failure", ax=left)
    plot.curves(KaplanMeier().fit([1, 2, 3], [1, 0, 0]), quantity="failure", level=None, ax=right)
    assert left.get_xlim() == (0, 20)
    assert left.get_ylim()[1] >= 1


def test_a_landmark_has_everyone_at_risk():
    model = KaplanMeier().fit([6, 7, 8], [1, 1, 0], start=[5, 5, 5])
    assert risk_table(plot.curves(model, ticks=[5, 7])) == {"all": {5: 3, 7: 2}}
    assert model.table([4, 5]).survival.isna().tolist() == [True, False]


def test_times_say_how_far_to_draw_and_a_stratum_stops_at_its_last_event(frame):
    frame = frame[(frame.site == "north") | (frame.time < 9)]
    model, rows = (
        CoxPH().fit("Surv(time, event) ~ age + strata(site)", frame),
        {"age": [60, 60], "site": ["north", "south"]},
    )
    ends = frame[frame.event == 1].groupby("site").time.max().tolist()
    assert [line.get_xdata()[-1] for line in plot.curves(model, rows).lines] == ends
    ax = plot.curves(model, rows, times=[1, 15], median=True, level=None)
    assert ax.get_xlim() == (0, 15)
    assert_allclose([line[0, 0] for line in ax.collections[1].get_segments()], model.predict_quantile(rows))


def test_with_delayed_entry_a_curve_starts_where_someone_is_at_risk(frame):
    frame = frame.assign(exit=frame.age + frame.time)
    formula = "Surv(age, exit, event) ~ "
    ax = plot.curves(KaplanMeier().fit(formula + "site", frame))
    assert [line.get_xdata()[0] for line in ax.lines] == frame.groupby("site").age.min().tolist()
    assert ax.get_xlim()[0] == frame.age.min()
    assert plot.curves(CoxPH().fit(formula + "dose", frame), frame[:1]).get_xlim()[0] == frame.age.min()


def test_a_test_heads_the_legend(frame):
    test = hazax.logrank_test("Surv(time, event) ~ site", frame)
    ax = plot.curves(KaplanMeier().fit("Surv(time, event) ~ site", frame), test=test)
    name, shown = ax.get_legend().get_title().get_text().split(", p = ")
    assert (name, float(shown)) == ("Log-rank test", pytest.approx(test.pvalue, abs=0.005))
    with pytest.raises(TypeError, match="logrank_test"):
        plot.curves(KaplanMeier().fit(*SIX), test=True)


def test_a_loaded_curve_is_drawn_without_what_its_file_left_out(tmp_path):
    hazax.save(KaplanMeier().fit(*SIX), tmp_path / "curve")
    ax = plot.curves(hazax.load(tmp_path / "curve"), level=None)
    assert_allclose(ax.lines[0].get_ydata(), STEPS)
    assert (len(ax.texts), len(ax.collections)) == (0, 0)


def test_an_incidence_has_its_steps_and_its_numbers_at_risk():
    model = AalenJohansen().fit(SIX[0], [1, 2, 2, 1, 1, 0])
    ax = plot.cumulative_incidence(model, cause=2, ticks=[0, 3], censoring=True, level=None)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[range(7), np.array([0, 0, 1, 2, 2, 2, 2]) / 6])
    assert_allclose(ax.collections[0].get_offsets(), [[6, 2 / 6]])
    assert risk_table(ax) == {"all": {0: 6, 3: 4}}


def test_state_probabilities_are_stacked(frame):
    frame = frame.assign(cause=frame.event * (1 + frame.id % 2), origin=0)
    formula, states = "Surv(time, cause) ~ ", {"from_state": "origin", "to_state": "cause"}
    for model, rows in [
        (AalenJohansen().fit(formula + "1", frame), ()),
        (MultiStateCox().fit(formula + "age", frame), (frame[:1],)),
        (MarkovRegression().fit("Surv(time, event) ~ age", frame, **states), (frame[:1],)),
    ]:
        ax = plot.state_probabilities(model, *rows, times=[2, 5, 9])
        (expected,), _ = model.predict_state_probabilities(*rows, times=[5])
        assert legend_of(ax) == ["state 0", "state 1", "state 2"]
        middles = np.cumsum(expected[0, ::-1]) - expected[0, ::-1] / 2
        for area, top, middle in zip(ax.collections, np.cumsum(expected[0, ::-1]), middles, strict=True):
            assert area.get_paths()[0].contains_point((5.01, middle))
            assert np.isclose(area.get_paths()[0].vertices, [5, top]).all(axis=1).any()


@pytest.mark.parametrize("grid", [None, (1, 1), (2, 2)])
def test_nothing_is_off_the_canvas(frame, grid):
    frame = frame.assign(arm=frame.arm + " dose, by mouth", cause=frame.event * (1 + frame.id % 2))
    curves, causes = (
        KaplanMeier().fit("Surv(time, event) ~ arm", frame),
        AalenJohansen().fit("Surv(time, cause) ~ site", frame),
    )
    model = CoxPH().fit("Surv(time, event) ~ arm + age", frame)
    for draw in [
        lambda ax: plot.curves(curves, ax=ax),
        lambda ax: plot.cumulative_incidence(causes, ax=ax),
        lambda ax: plot.state_probabilities(causes, group="north", ax=ax),
        lambda ax: plot.forest(model, ax=ax),
        lambda ax: plot.subgroups(hazax.subgroups(model, "age", "site", data=frame), ax=ax),
        lambda ax: plot.estimate(curves.estimate("survival", frame, times=[5]), ax=ax),
    ]:
        if grid is None:
            figure = draw(None).figure
        else:
            figure, panels = pyplot.subplots(*grid, squeeze=False, figsize=(6.4 * grid[1], 4.8 * grid[0]))
            for ax in panels.diagonal():
                draw(ax)
        assert off_the_canvas(figure) == []
