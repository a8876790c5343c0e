"""What a fitted Cox model does next, beside the Rust package's on a model that it has fitted too."""

from functools import partial

import numpy as np
from fits import INTERFACES, rust_fit, through
from harness import Contender, Job
from workloads import Workload

TIMES = np.linspace(200, 2000, 10) + 0.5
CURVES = 1000  # rows that get a whole curve
RESAMPLES = 200


def ours(data, task, convert):
    from hazax import CoxPH

    arguments = convert(data)
    model, X = CoxPH(ties="efron").fit(**arguments), arguments.get("data", arguments.get("X"))
    return {
        "risk scores": lambda: [model.predict_risk_score(X)],
        "survival at 10 times": lambda: [model.predict_survival(X, TIMES)[0]],
        "1,000 curves with limits": lambda: [model.predict_survival_interval(X[:CURVES])[0][:, 50]],
        "1,000 medians": lambda: [np.nan_to_num(model.predict_quantile(X[:CURVES]))],
        "1,000 restricted means": lambda: [model.predict_restricted_mean(X[:CURVES], TIMES[-1])],
        "score": lambda: [model.score(**arguments)],
    }[task]


def rust(data, task):
    from survival import core

    fit, X = rust_fit(data, "efron"), data["X"]

    def curves(**options):
        (curve,) = fit.survfit(X[:CURVES], censor=False, **options)
        return curve

    def lower_limits():
        curve = curves()
        return lambda: [np.array(curve.surv[50]) * np.exp(-1.959964 * np.array(curve.std_err[50]))]

    def medians():
        curve = curves(se_fit=False)
        below = np.array(curve.surv) < 0.5
        return [np.array(curve.time)[below.argmax(0)] * below.any(0)]

    def areas():
        curve = curves(se_fit=False)
        return [curve.time[0] + np.diff(np.minimum(np.r_[curve.time, np.inf], TIMES[-1])) @ np.array(curve.surv)]

    def score():
        scores, outcome = core.CovariateMatrix(X @ fit.coefficients, len(X), 1), (data["time"], data["event"])
        return [core.concordancefit(core.SurvivalData(*outcome), scores, reverse=True, std_err=False).concordance]

    def risk_scores():
        scores = fit.predict("lp", X, reference="zero")
        return lambda: [scores.fit]

    return {
        "risk scores": risk_scores,
        "survival at 10 times": lambda: [fit.predict_survival_at(TIMES, X).T],
        "1,000 curves with limits": lower_limits,
        "1,000 medians": medians,
        "1,000 restricted means": areas,
        "score": score,
    }[task]


def bootstrap(data):
    from hazax import CoxPH

    model = CoxPH().fit(**data)
    return lambda: [model.bootstrap(**data, n_resamples=RESAMPLES).bse / model.bse_]


def rust_bootstrap(data):
    from survival.validation import bootstrap_cox_ci

    errors = np.sqrt(np.diag(rust_fit(data, "breslow").var))
    arguments = (data["time"], data["event"], data["X"])
    return lambda: [bootstrap_cox_ci(*arguments, n_bootstrap=RESAMPLES, seed=0).std_errors / errors]


def screen(data):
    from hazax import cox, risk_sets

    return lambda: [cox.screen(data["X"], risk_sets(data["time"], data["event"]), covariates=data["X"][:, :0]).coef]


def rust_screen(data):
    columns = np.ascontiguousarray(data["X"].T)[:, :, None]
    return lambda: [[rust_fit(data | {"X": column}, "breslow").coefficients[0] for column in columns]]


def derivatives(data):
    from hazax import cox, risk_sets

    X, coef = data["X"], 0.1 / data["X"].std(0)

    def call():
        risk = risk_sets(data["time"], data["event"])
        value, score = cox.log_likelihood(X @ coef, risk), cox.score(coef, X, risk)
        return [value, score, np.linalg.inv(cox.information(coef, X, risk))]

    return call


def rust_derivatives(data):
    from survival.regression import coxph_fit

    coef = 0.1 / data["X"].std(0)

    def call():
        fit = coxph_fit(data["time"], data["event"], data["X"], method="breslow", init=coef, iter_max=0)
        return [fit.loglik[0], fit.first, fit.var]

    return call


def task_job(task, size, workload, interfaces=("arrays",)):
    own = through(ours, interfaces, task=task)
    return Job(f"{task}, {size}", workload, own, {"Rust": Contender(partial(rust, task=task), "survival")})


def pair_job(name, workload, label, own, peer, **options):
    return Job(name, workload, {label: Contender(own)}, {"Rust": Contender(peer, "survival")}, **options)


LARGE, MEDIUM, SMALL = Workload(500_000, 15, seed=3), Workload(50_000, 15, seed=3), Workload(250, 6, seed=4)
JOBS = [
    task_job("risk scores", "500,000 × 15", LARGE, INTERFACES),
    task_job("survival at 10 times", "500,000 × 15", LARGE, INTERFACES),
    task_job("survival at 10 times", "250 × 6", SMALL),
    *(
        task_job(f"1,000 {what}", "50,000 × 15", MEDIUM)
        for what in ("curves with limits", "medians", "restricted means")
    ),
    task_job("score", "500,000 × 15", LARGE),
    pair_job("ℓ, score and information, 500,000 × 15", LARGE, "pure", derivatives, rust_derivatives),
    pair_job("200 resamples, 20,000 × 10", Workload(20_000, 10), "CoxPH", bootstrap, rust_bootstrap, agreement=0.3),
    pair_job("200 resamples, 250 × 6", SMALL, "CoxPH", bootstrap, rust_bootstrap, agreement=0.3),
    pair_job("screen, 20,000 × 500", Workload(20_000, 500, signals=10), "pure", screen, rust_screen),
]
