"""Estimates with their standard errors."""

from functools import partial

import numpy as np
import pandas as pd
from analysis import scores
from fits import columns_of, formula_for, run_r
from harness import Contender, Job
from workloads import Workload

TIMES = np.array([300.5, 600.5, 900.5, 1200.5, 1500.5])


def with_arm(data):
    """The first column is binary. This makes it 0 or 1."""
    return data | {"X": np.c_[data["X"][:, 0] > 0, data["X"][:, 1:]]}


def standardised(data, interface):
    """The fit is not timed."""
    import hazax

    data = with_arm(data)
    if interface == "formula, pandas":
        data = {"formula": formula_for(data), "data": pd.DataFrame(columns_of(data))}
    if interface == "Torch":
        import torch

        data = {name: torch.from_numpy(values) for name, values in data.items()}
    model = hazax.CoxPH().fit(**data)
    return lambda: [model.estimate("survival", **data, times=TIMES, by={"x0": [0, 1]}).value]


def by_jackknife(data):
    """The statistic as a user would write it. It includes the fit."""
    import jax
    import jax.numpy as jnp

    import hazax
    from hazax import cox

    jax.config.update("jax_enable_x64", True)
    X, risk = with_arm(data)["X"], hazax.risk_sets(data["time"], data["event"])

    @jax.jit
    def estimate(X, risk):
        def curves(weights):
            coef = cox.fit(X, risk, weights=weights).coef
            baseline = cox.baseline(X @ coef, risk, weights=weights)
            each = [cox.survival(baseline, X.at[:, 0].set(arm) @ coef, TIMES) for arm in (0, 1)]
            return weights @ jnp.stack(each) / weights.sum()

        return hazax.jackknife(curves, jnp.ones(len(X)))

    return lambda: [jax.block_until_ready(estimate(X, risk)).value]


def r_ate(data):
    data = with_arm(data)
    script = f"""
    suppressMessages(library(riskRegression))
    frame$x0 <- factor(frame$x0)
    fit <- coxph({formula_for(data)}, frame, ties = "breslow", x = TRUE, y = TRUE)
    began <- Sys.time()
    effect <- ate(fit, data = frame, treatment = "x0", times = c({", ".join(map(str, TIMES))}), verbose = FALSE)
    seconds <- since(began); answer <- with(effect$meanRisk, 1 - estimate[order(treatment, time)])
    """
    return partial(run_r, script, data, lambda numbers: [numbers.reshape(2, -1)])


def index_with_error(data):
    from hazax import metrics

    score = scores(data)[0]

    def call():
        found = metrics.estimate(metrics.concordance_index, score, data["time"], data["event"])
        return [found.value, found.se]

    return call


def rust_index(data):
    from survival import core

    score = scores(data)[0]

    def call():
        outcome, matrix = core.SurvivalData(data["time"], data["event"]), core.CovariateMatrix(score, len(score), 1)
        fit = core.concordancefit(outcome, matrix, reverse=True)
        return [np.ravel(fit.concordance)[0], np.ravel(fit.var)[0] ** 0.5]

    return call


def r_index(data):
    script = """
    fit <- concordance(Surv(time, event) ~ x1, frame, reverse = TRUE)
    seconds <- since(began); answer <- c(coef(fit), sqrt(vcov(fit)))
    """
    return partial(run_r, script, data, list)


def mean_with_error(data):
    import hazax

    rows = data["time"], data["event"], data["X"][:, 0] > 0

    def call():
        found = hazax.KaplanMeier().fit(*rows).estimate("restricted_mean", *rows, times=TIMES[-1])
        return [found.value[:, 0]]

    return call


def r_mean(data):
    script = f"""
    table <- summary(survfit(Surv(time, event) ~ I(x0 > 0), frame), rmean = {TIMES[-1]})$table
    seconds <- since(began); answer <- table[, "rmean"]
    """
    return partial(run_r, script, data, lambda numbers: [numbers])


def standardised_job(name, rows, has_peer):
    ours = {way: Contender(partial(standardised, interface=way)) for way in ("arrays", "formula, pandas", "Torch")}
    peers = {"R ate": Contender(r_ate, "Rscript")} if has_peer else {}
    ours["jackknife, with the fit"] = Contender(by_jackknife)
    return Job(f"standardised curves with errors, {name} × 10", Workload(rows, 10), ours, peers)


SIZES = {"3,000": 3000, "1e5": 100_000, "1e6": 1_000_000}
INDEX_PEERS = {"Rust": Contender(rust_index, "survival"), "R": Contender(r_index, "Rscript")}
JOBS = [standardised_job(name, rows, rows < 1e6) for name, rows in SIZES.items()]
for name in ("3,000", "1e6"):
    workload = Workload(SIZES[name], 2)
    JOBS.append(Job(f"C-index with its error, {name}", workload, {"arrays": Contender(index_with_error)}, INDEX_PEERS))
    ours, peers = {"arrays": Contender(mean_with_error)}, {"R": Contender(r_mean, "Rscript")}
    JOBS.append(Job(f"restricted means with errors, {name}", workload, ours, peers))
