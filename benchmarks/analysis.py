"""Curves, the log-rank test, metrics, Fine-Gray and frailty."""

from functools import partial

import numpy as np
from fits import INTERFACES, formula_for, run_r, through, with_torch
from harness import Contender, Job
from workloads import Workload

TIMES = np.linspace(200, 2000, 10) + 0.5  # off the whole days, where the packages' conventions differ


def groups(data):
    return np.arange(len(data["time"]), dtype=np.int32) % 3


def scores(data):
    score = data["X"][:, 1] / data["X"][:, 1].std()
    return score, np.exp(-np.exp(score / 3)[:, None] * TIMES / 1200)


def ours(data, task, convert=lambda data: data):
    from hazax import KaplanMeier, logrank_test, metrics

    parts = convert(data | dict(zip(["score", "survival"], scores(data), strict=True)) | {"group": groups(data)})
    time, event, score, survival, group = (parts[name] for name in ("time", "event", "score", "survival", "group"))
    return {
        "Kaplan-Meier": lambda: [KaplanMeier().fit(time, event).predict_survival(TIMES)[0][0]],
        "log-rank": lambda: [logrank_test(time, event, group).statistic],
        "Harrell": lambda: [metrics.concordance_index(score, time, event)],
        "Uno": lambda: [metrics.uno_concordance(score, time, event, tau=TIMES[-1])],
        "Brier": lambda: [metrics.brier_score(survival, time, event, TIMES)],
        "AUC": lambda: [metrics.time_dependent_auc(score, time, event, TIMES)],
    }[task]


def rust(data, task):
    from survival import core, surv_analysis, validation

    time, event, group, (score, survival) = data["time"], data["event"], groups(data), scores(data)
    failure = np.ascontiguousarray(1 - survival.T)

    def curve():
        fit = surv_analysis.survfitkm(time, event)
        return lambda: [np.array(fit.surv)[np.searchsorted(fit.time, TIMES, "right") - 1]]

    def concordance(**options):
        matrix = core.CovariateMatrix(score, len(score), 1)
        return core.concordancefit(
            core.SurvivalData(time, event), matrix, reverse=True, std_err=False, **options
        ).concordance

    return {
        "Kaplan-Meier": curve,
        "log-rank": lambda: [surv_analysis.survdiff(time, event, group).chisq],
        "Harrell": concordance,
        "Uno": partial(concordance, timewt="n/G2", ymax=TIMES[-1]),
        "Brier": lambda: [validation.brier(time, event, TIMES, failure).brier],
        "AUC": lambda: [validation.cumulative_dynamic_auc(time, event, score, TIMES).auc],
    }[task]


def lifelines(data, task):
    from lifelines import KaplanMeierFitter
    from lifelines.statistics import multivariate_logrank_test

    time, event, group = data["time"], data["event"], groups(data)
    return {
        "Kaplan-Meier": lambda: [KaplanMeierFitter().fit(time, event).predict(TIMES)],
        "log-rank": lambda: [multivariate_logrank_test(time, group, event).test_statistic],
    }[task]


def sksurv(data, task):
    from sksurv import metrics, nonparametric

    y, (score, survival) = np.rec.fromarrays([data["event"] == 1, data["time"]]), scores(data)

    def curve():
        times, values, _ = nonparametric.kaplan_meier_estimator(y.f0, y.f1, conf_type="log-log")
        return [values[np.searchsorted(times, TIMES, "right") - 1]]

    return {
        "Kaplan-Meier": curve,
        "Brier": lambda: [metrics.brier_score(y, y, survival, TIMES)[1]],
        "AUC": lambda: [metrics.cumulative_dynamic_auc(y, y, score, TIMES)[0]],
    }[task]


PEERS = {"Rust": (rust, "survival"), "lifelines": (lifelines, "lifelines"), "scikit-survival": (sksurv, "sksurv")}
TASKS = {
    "Kaplan-Meier": ["Rust", "lifelines", "scikit-survival"],
    "log-rank": ["Rust", "lifelines"],
    "Harrell": ["Rust"],
    "Uno": ["Rust"],
    "Brier": ["Rust", "scikit-survival"],
    "AUC": ["Rust", "scikit-survival"],
}


def task_job(task, size, workload, torch=False):
    own = {"arrays": Contender(partial(ours, task=task))}
    own |= {"Torch": Contender(partial(ours, task=task, convert=with_torch), "torch")} if torch else {}
    peers = {label: Contender(partial(PEERS[label][0], task=task), PEERS[label][1]) for label in TASKS[task]}
    return Job(f"{task}, {size}", workload, own, peers, agreement=2e-3)  # they weigh tied censorings differently


def with_causes(data):
    return data | {"event": data["event"] * (1 + (np.arange(len(data["time"])) % 3 == 0)).astype(np.int32)}


def with_frailty(data):
    cluster = np.arange(len(data["time"])) // 10
    frailty = np.random.default_rng(0).gamma(2, 0.5, cluster[-1] + 1)[cluster]
    return data | {"time": np.ceil(data["time"] / frailty), "cluster": cluster}


def fine_gray(data, convert=lambda data: data):
    from hazax import FineGray

    arguments = convert(with_causes(data))
    return lambda: [FineGray().fit(**arguments).coef_]


def rust_fine_gray(data):
    from survival.regression import finegray_regression

    data = with_causes(data)
    return lambda: [finegray_regression(data["time"], data["event"], data["X"], 1).coefficients]


def crr(data):
    script = """
    fit <- cmprsk::crr(frame$time, frame$event, frame[grep("^x", names(frame))], variance = FALSE)
    seconds <- since(began); answer <- fit$coef
    """
    return partial(run_r, script, with_causes(data), lambda numbers: [numbers])


def frailty(data, distribution, convert):
    from hazax import CoxFrailty

    arguments = convert(with_frailty(data))

    def call():
        model = CoxFrailty(distribution, "efron").fit(**arguments)
        return [model.coef_, model.frailty_variance_]

    return call


def r_frailty(data, distribution):
    script = f"""
    fit <- coxph({formula_for(data)} + frailty(cluster, "{distribution}"), frame)
    seconds <- since(began); answer <- c(coef(fit), fit$history[[1]]$theta)
    """
    return partial(run_r, script, with_frailty(data), lambda numbers: [numbers[:-1], numbers[-1]])


JOBS = [
    *(task_job(task, "1e6", Workload(10**6, 2), torch=task in ("Kaplan-Meier", "Brier")) for task in TASKS),
    *(task_job(task, "1e6, untied", Workload(10**6, 2, None, seed=1)) for task in ("Kaplan-Meier", "log-rank", "Uno")),
    *(task_job(task, "700", Workload(700, 2, None, seed=2)) for task in ("Kaplan-Meier", "Brier")),
    Job(
        "Fine-Gray, 20,000 × 10",
        Workload(20_000, 10),
        through(fine_gray),
        {"Rust": Contender(rust_fine_gray, "survival")},
        agreement=2e-3,
    ),
    Job(
        "Fine-Gray, 400 × 4",
        Workload(400, 4, seed=3),
        through(fine_gray, ["arrays"]),
        {"Rust": Contender(rust_fine_gray, "survival"), "R, no errors": Contender(crr, "Rscript")},
        agreement=2e-2,
    ),
    Job("Fine-Gray, 1e6 × 10", Workload(10**6, 10), {"FineGray": Contender(fine_gray)}, {}),
    *(
        Job(
            f"{ours_name} frailty, {count:,} clusters of 10, 5 columns",
            Workload(10 * count, 5),
            through(
                frailty, INTERFACES if ours_name == "gamma" and count > 150 else ["arrays"], distribution=ours_name
            ),
            {"R": Contender(partial(r_frailty, distribution=r_name), "Rscript")},
            agreement=0.1,  # R ends its search for the variance early
        )
        for ours_name, r_name, count in [
            ("gamma", "gamma", 10_000),
            ("lognormal", "gaussian", 10_000),
            ("gamma", "gamma", 150),
        ]
    ),
]
