"""Each figure, from a fitted model to a PNG."""

import io
from functools import partial

import numpy as np
import pandas as pd
from analysis import TIMES, scores, with_causes
from fits import columns_of
from harness import Contender, Job
from workloads import Workload


def rendered(draw, answer=lambda: [1.0]):
    """The `answer` shows that the packages drew the same estimates."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")

    def call():
        draw()
        pyplot.gcf().savefig(io.BytesIO(), format="png", dpi=100)
        pyplot.close("all")
        return answer

    return call


def ours(data, figure):
    import hazax
    from hazax import metrics, plot

    time, event = data["time"], data["event"]
    if figure == "curves":
        curve = hazax.KaplanMeier().fit(time, event)
        return rendered(partial(plot.curves, curve), lambda: [curve.predict_survival(TIMES)[0][0]])
    if figure == "cumulative incidence":
        return rendered(partial(plot.cumulative_incidence, hazax.AalenJohansen().fit(time, with_causes(data)["event"])))
    if figure == "calibration":
        return rendered(partial(plot.calibration, metrics.calibration(scores(data)[1][:, 3], time, event, TIMES[3])))
    if figure == "path":
        return rendered(partial(plot.path, hazax.PenalizedCoxPH().path(**data)))
    if figure == "cross-validation":
        return rendered(partial(plot.cv, hazax.CoxPHCV(n_penalties=20).fit(**data)))
    model = hazax.CoxPH(ties="efron").fit(**data)
    draw = partial(plot.forest, model) if figure == "forest" else partial(plot.schoenfeld, model, **data)
    return rendered(draw, lambda: [model.coef_])


def by_lifelines(data, figure):
    from lifelines import CoxPHFitter, KaplanMeierFitter

    if figure == "curves":
        curve = KaplanMeierFitter().fit(data["time"], data["event"])
        return rendered(partial(curve.plot_survival_function, at_risk_counts=True), lambda: [curve.predict(TIMES)])
    model = CoxPHFitter().fit(pd.DataFrame(columns_of(data)), "time", "event")
    return rendered(partial(model.plot, hazard_ratios=True), lambda: [np.asarray(model.params_)])


FIGURES = ("curves", "forest", "cumulative incidence", "Schoenfeld", "calibration", "path", "cross-validation")
JOBS = [
    Job(
        f"plot {figure}, {workload.rows:,} × {workload.columns}",
        workload,
        {"PNG": Contender(partial(ours, figure=figure), "matplotlib")},
        {"lifelines": Contender(partial(by_lifelines, figure=figure), "lifelines")} if figure in FIGURES[:2] else {},
    )
    for workload in (Workload(200_000, 8, resolution=None, seed=11), Workload(350, 3, seed=10))
    for figure in FIGURES
]
