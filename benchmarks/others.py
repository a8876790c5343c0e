"""The remaining estimators and tools, each beside the fastest package that does its job."""

import io
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from analysis import TIMES, scores, with_causes
from fits import INTERFACES, columns_of, formula_for, run_r, rust_fit, through
from harness import Contender, Job
from workloads import Workload

CUTS = [400.5, 1200.5]


def with_cure(data):
    """Three rows in ten never fail."""
    rng, n = np.random.default_rng(0), len(data["time"])
    cured = rng.random(n) < 0.3
    time = np.where(cured, rng.uniform(1, 8000, n), np.minimum(1000 * rng.weibull(1.5, n), 1e9) + 1)
    return {"X": data["X"] / data["X"].std(0), "time": time, "event": (~cured).astype(np.int32)}


def changes_for(data):
    rng, n = np.random.default_rng(0), len(data["time"])
    return {
        "id": np.arange(n).repeat(2),
        "day": np.sort(rng.uniform(0, 2000, (n, 2))).ravel(),
        "dose": rng.random(2 * n),
    }


def ours(data, task, convert):
    from hazax import (  # imports are not timed
        AalenJohansen,
        MixtureCureRegression,
        MultiStateCox,
        NelsonAalen,
        PiecewiseExponentialRegression,
        merge_changes,
        metrics,
        split_episodes,
    )

    arguments = convert({"cause-specific Cox": with_causes, "mixture cure": with_cure}.get(task, dict)(data))
    time, event, causes, survival = data["time"], data["event"], with_causes(data)["event"], scores(data)[1]
    frame = pd.DataFrame(columns_of(data)).assign(id=np.arange(len(time)))
    changes = pd.DataFrame(changes_for(data))
    return {
        "Nelson-Aalen": lambda: [NelsonAalen().fit(time, event).predict_cumulative_hazard(TIMES)[0][0]],
        "Aalen-Johansen": lambda: [AalenJohansen().fit(time, causes).predict_cumulative_incidence(TIMES)[0][0]],
        "cause-specific Cox": lambda: [MultiStateCox().fit(**arguments).coef_],
        "piecewise exponential": lambda: [PiecewiseExponentialRegression(CUTS).fit(**arguments).coef_],
        "mixture cure": lambda: [MixtureCureRegression().fit(**arguments).log_likelihood_],
        "integrated Brier": lambda: [metrics.integrated_brier_score(survival, time, event, TIMES)],
        "calibration": lambda: [metrics.calibration(survival[:, 3], time, event, TIMES[3]).predicted],
        "split episodes": lambda: [split_episodes(frame, CUTS)["start"]],
        "merge changes": lambda: [merge_changes(frame, changes, at="day", initial={"dose": 0.0})["dose"]],
    }[task]


def rust(data, task):
    from survival import data_prep, regression, surv_analysis, validation

    time, event, causes, survival = data["time"], data["event"], with_causes(data)["event"], scores(data)[1]
    failure, cure, frame = np.ascontiguousarray(1 - survival.T), with_cure(data), pd.DataFrame(columns_of(data))

    def read(fit, name, columns=()):
        return lambda: [np.array(getattr(fit, name))[np.searchsorted(fit.time, TIMES, "right") - 1][..., *columns]]

    def split():
        rows = data_prep.survsplit(time, event.astype(float), CUTS)
        return [frame.iloc[np.array(rows.row)].assign(start=rows.start, time=rows.end, event=rows.status)["start"]]

    def mixture():
        design, config = np.c_[np.ones(len(time)), cure["X"]].ravel(), regression.MixtureCureConfig()
        return [regression.mixture_cure_model(cure["time"], cure["event"], design, design, config).log_likelihood]

    def by_cause(cause):
        return rust_fit(data | {"event": (causes == cause).astype(np.int32)}, "breslow").coefficients

    return {
        "Nelson-Aalen": lambda: read(surv_analysis.nelson_aalen(time, event), "cumulative_hazard"),
        "Aalen-Johansen": lambda: read(surv_analysis.survfitaj(time, causes, ["a", "b"]), "pstate", [[1, 2]]),
        "cause-specific Cox": lambda: [[by_cause(1), by_cause(2)]],
        "mixture cure": mixture,
        "integrated Brier": lambda: [
            np.trapezoid(validation.brier(time, event, TIMES, failure).brier, TIMES) / np.ptp(TIMES)
        ],
        "calibration": lambda: [
            validation.one_calibration(time, event, survival[:, 3], TIMES[3], 10).predicted_survival
        ],
        "split episodes": split,
    }[task]


R_SCRIPTS = {
    "piecewise exponential": """
        rows <- survSplit(Surv(time, event) ~ ., frame, cut = c({cuts}), episode = "piece")
        fit <- glm(update({formula}, event ~ . + factor(piece) + offset(log(time - tstart))), poisson, rows)
        seconds <- since(began); answer <- coef(fit)[grep("^x", names(coef(fit)))]
    """,
    "merge changes": """
        frame$id <- seq_len(nrow(frame)); changes <- with(frame, data.frame(
          id = rep(id, each = 2), day = c(rbind(day0, day1)), dose = c(rbind(dose0, dose1))))
        frame <- frame[!grepl("^d", names(frame))]; began <- Sys.time()
        rows <- tmerge(tmerge(frame, frame, id, died = event(time, event)), changes, id, dose = tdc(day, dose, 0))
        seconds <- since(began); answer <- rows$dose
    """,
}


def r_survival(data, task):
    script = R_SCRIPTS[task].format(cuts=", ".join(map(str, CUTS)), formula=formula_for(data))
    changes = changes_for(data) if task == "merge changes" else {}
    wide = {f"{name}{j}": changes[name][j::2] for name in ("day", "dose") if changes for j in range(2)}
    return partial(run_r, script, data | wide, lambda numbers: [numbers])


def save_and_load(data):
    import hazax

    model, folder = hazax.CoxPH(ties="efron").fit(**data), tempfile.TemporaryDirectory()

    def call():
        hazax.save(model, path := Path(folder.name) / "model.hazax")
        return [hazax.load(path).coef_]

    return call


def pickle_and_unpickle(data):
    from lifelines import CoxPHFitter

    model = CoxPHFitter().fit(pd.DataFrame(columns_of(data)), "time", "event")
    return lambda: [pickle.load(io.BytesIO(pickle.dumps(model))).params_]


def task_job(
    task,
    size,
    workload,
    interfaces=("arrays",),
):
    own = through(ours, interfaces, task=task)
    label, peer, needs = ("R", r_survival, "Rscript") if task in R_SCRIPTS else ("Rust", rust, "survival")
    job = Job(f"{task}, {size}", workload, own, {label: Contender(partial(peer, task=task), needs)}, 2e-3)
    if task == "mixture cure":  # the Rust package's EM stops short of the maximum, so the likelihoods are compared
        return job._replace(agreement=np.inf, violation=lambda _, answer: -answer[0], violation_name="−ℓ")
    return job


FITS = ("cause-specific Cox", "piecewise exponential", "mixture cure")
TOOLS = ("Nelson-Aalen", "Aalen-Johansen", "integrated Brier", "calibration", "split episodes", "merge changes")
JOBS = [
    *(task_job(task, "100,000 × 12", Workload(10**5, 12, seed=5), INTERFACES) for task in FITS),
    *(task_job(task, "300 × 4", Workload(300, 4, seed=6)) for task in FITS),
    *(task_job(task, "300,000", Workload(300_000, 4, seed=7)) for task in TOOLS),
    *(task_job(task, "300", Workload(300, 4, seed=8)) for task in TOOLS),
    Job(
        "save and load, 1e5 × 20",
        Workload(10**5, 20),
        {"CoxPH": Contender(save_and_load)},
        {"lifelines, pickled in memory": Contender(pickle_and_unpickle, "lifelines")},
    ),
]
