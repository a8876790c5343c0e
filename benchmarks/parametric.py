"""Sampling beside gen_surv, and parametric fits beside survreg, the Rust package, lifelines and msm."""

from functools import partial

import numpy as np
from fits import columns_of, formula_for, run_r, with_formula, with_torch
from harness import Contender, Job
from workloads import Workload

UPPER, BETA = 3.0, [0.5, -0.3]


def simulators():
    """For each model: ours, the law of its covariates, and gen_surv's function and arguments for the same."""
    from hazax import models

    PH, ill = models.ProportionalHazards, [(1, 2), (1, 3), (2, 3)]
    effects, rates, shapes, uniform = [0.3, -0.2, 0.1], [0.4, 0.2, 0.6], [1.0, 1.2, 1.5], {"covariate_range": 1.0}
    shaped = {"beta": BETA, "shape": 2.0, "scale": 1.0}
    return {
        "proportional hazards": (PH([0.5]), "uniform", "cphm", {"beta": 0.5} | uniform),
        "log-normal": (models.AFT(BETA, "lognormal", 0, 0.8), "normal", "aft_log_normal", {"beta": BETA, "sigma": 0.8}),
        "Weibull": (PH(BETA, 1, 2), "normal", "aft_weibull", shaped),
        "log-logistic": (models.AFT(np.divide(BETA, -2), "loglogistic", 0, 0.5), "normal", "aft_log_logistic", shaped),
        "piecewise": (
            models.PiecewiseExponential(BETA, [0.5, 1], rates),
            "normal",
            "piecewise_exponential",
            {"breakpoints": [0.5, 1], "hazard_rates": rates, "betas": BETA},
        ),
        "competing risks": (
            models.CompetingRisks([PH(BETA, 0.4), PH(BETA[::-1], 0.2)]),
            "normal",
            "competing_risks",
            {"baseline_hazards": [0.4, 0.2], "betas": [BETA, BETA[::-1]]},
        ),
        "mixture cure": (
            models.MixtureCure(PH(BETA, 0.5), [0, 0], np.log(0.7 / 0.3)),
            "normal",
            "mixture_cure",
            {"cure_fraction": 0.3, "betas_survival": BETA, "betas_cure": [0, 0]},
        ),
        "Markov illness-death": (
            models.MultiState({pair: PH([b], rate) for pair, b, rate in zip(ill, effects, rates, strict=True)}),
            "uniform",
            "thmm",
            {"beta": effects, "rate": rates} | uniform,
        ),
        "Weibull illness-death": (
            models.MultiState({pair: PH([b], *law) for pair, b, *law in zip(ill, effects, rates, shapes, strict=True)}),
            "uniform",
            "cmm",
            {"beta": effects, "rate": np.ravel([rates, shapes], "F").tolist()} | uniform,
        ),
        "switching covariate": (
            models.SwitchingCovariate(PH([0.5], 0.5), -0.3, PH([]), 0.3),
            "exponential",
            "tdcm",
            {"dist": "exponential", "corr": 0.3, "dist_par": [1.0, 1.0], "beta": BETA, "lam": 0.5},
        ),
    }


def our_sample(data, name):
    """X is an argument of ours, so it is drawn beforehand. The answer is the mean follow-up."""
    from hazax import models

    (model, law, *_), n = simulators()[name], len(data["X"])
    X = getattr(np.random.default_rng(0), law)(size=(n, 2 if law == "normal" else 1))

    def call():
        rows = model.sample(0, X, models.UniformCensoring(UPPER))
        return lambda: [(rows.time - rows.start) @ rows.weights / n]

    return call


def their_sample(data, name):
    import gen_surv

    (*_, function, options), n = simulators()[name], len(data["X"])

    def call():
        frame = getattr(gen_surv, f"gen_{function}")(n=n, model_cens="uniform", cens_par=UPPER, seed=0, **options)
        times = frame["stop" if "stop" in frame else "time"]
        return lambda: [(times.groupby(frame["id"]).max() if "id" in frame else times).mean()]

    return call


def aft(data, family, convert=lambda data: data):
    from hazax import AFTRegression

    arguments = convert(data)

    def call():
        model = AFTRegression(family).fit(**arguments)
        return [model.coef_, model.bse_]

    return call


def pure_aft(data, family):
    from hazax import models

    p = data["X"].shape[1]

    def call():
        fit = models.fit(models.AFT(np.zeros(p), family, np.log(data["time"]).mean()), models.Data(**data))
        return [fit.model.beta, np.sqrt(np.diag(fit.covariance))[:p]]

    return call


def rust_aft(data, family):
    from survival.regression import SurvregData, SurvregDistribution, survreg_fit

    design, p = np.c_[data["X"], np.ones(len(data["X"]))], data["X"].shape[1]

    def call():
        fit = survreg_fit(SurvregData(data["time"], data["event"], design), SurvregDistribution(family))
        return [fit.coefficients[:p], np.sqrt(np.diag(fit.variance_matrix))[:p]]

    return call


def lifelines_aft(data, family):
    import lifelines
    import pandas as pd

    name = {"weibull": "Weibull", "lognormal": "LogNormal", "loglogistic": "LogLogistic"}[family]
    frame, names = pd.DataFrame(columns_of(data)), [f"x{j}" for j in range(data["X"].shape[1])]

    def call():
        model = getattr(lifelines, f"{name}AFTFitter")().fit(frame, "time", "event")
        return [values[model._primary_parameter_name][names] for values in (model.params_, model.standard_errors_)]

    return call


def survreg(data, family):
    script = f"""
    fit <- survreg({formula_for(data)}, frame, dist = "{family}"); seconds <- since(began)
    answer <- c(coef(fit)[-1], sqrt(diag(vcov(fit)))[names(coef(fit))[-1]])
    """
    return partial(run_r, script, data, lambda numbers: numbers.reshape(2, -1))


def aft_job(workload, name, family, interfaces=(), peers=("Rust", "R")):
    contenders = {
        "AFTRegression": Contender(partial(aft, family=family)),
        "models.fit": Contender(partial(pure_aft, family=family)),
        "formula, pandas": Contender(partial(aft, family=family, convert=partial(with_formula, "pandas"))),
        "Torch": Contender(partial(aft, family=family, convert=with_torch), "torch"),
        "Rust": Contender(partial(rust_aft, family=family), "survival"),
        "lifelines": Contender(partial(lifelines_aft, family=family), "lifelines"),
        "R": Contender(partial(survreg, family=family), "Rscript"),
    }
    ours, peers = ({label: contenders[label] for label in side} for side in (("AFTRegression", *interfaces), peers))
    return Job(f"AFT, {family}, {name}", workload, ours, peers, agreement=1e-3)


def visits(data):
    """Six visits of each subject to a chain with recovery and death."""
    from scipy.linalg import expm

    rng, X = np.random.default_rng(0), data["X"] / data["X"].std(0)
    rates = np.array([[0, 0.3, 0.05], [0.2, 0, 0.15], [0, 0, 0]]) * np.exp(0.2 * X.sum(1))[:, None, None]
    rates -= np.eye(3) * rates.sum(2, keepdims=True)
    gaps, states = rng.uniform(0.5, 1.5, (6, len(X))), [np.zeros(len(X), int)]
    for gap in gaps[1:]:
        chances = expm(rates * gap[:, None, None])[np.arange(len(X)), states[-1]].cumsum(1)
        states.append((rng.random((len(X), 1)) > chances[:, :2]).sum(1))
    rows = {"time": gaps.cumsum(0).T.ravel(), "event": np.ravel(states, "F") + 1}
    return rows | {"X": X.repeat(6, 0), "subject_id": np.arange(len(X)).repeat(6)}


def markov(data):
    from hazax import MarkovRegression

    arguments = visits(data)
    return lambda: [MarkovRegression([(1, 2), (1, 3), (2, 1), (2, 3)]).fit(**arguments).coef_.T.ravel()]


def msm(data):
    script = """
    library(msm); began <- Sys.time(); q <- rbind(c(0, 1, 1), c(1, 0, 1), 0)
    fit <- msm(event ~ time, subject_id, frame, qmatrix = q, gen.inits = TRUE, covariates = ~ x0 + x1,
               control = list(fnscale = nrow(frame), reltol = 1e-12))
    seconds <- since(began); answer <- fit$estimates[-(1:4)]
    """
    return partial(run_r, script, visits(data), lambda numbers: [numbers])


EVERY_WAY = {"interfaces": ("models.fit", "formula, pandas", "Torch"), "peers": ("Rust", "lifelines", "R")}
JOBS = [
    *(
        Job(
            f"sample 1e5, {name}",
            Workload(10**5, 1),
            {"sample": Contender(partial(our_sample, name=name))},
            {"gen_surv": Contender(partial(their_sample, name=name), "gen_surv")},
            agreement=0.03,  # the random streams differ
        )
        for name in simulators()
    ),
    aft_job(Workload(10**5, 20), "1e5 × 20", "weibull", **EVERY_WAY),
    aft_job(Workload(10**5, 20), "1e5 × 20", "lognormal"),
    aft_job(Workload(10**5, 20), "1e5 × 20", "loglogistic"),
    aft_job(Workload(400, 6, seed=1), "400 × 6", "weibull"),
    aft_job(Workload(700_000, 12, None, seed=2), "700,000 × 12", "weibull", peers=["Rust"]),
    Job(
        "Markov, 3,000 × 6 visits",
        Workload(3000, 2),
        {"MarkovRegression": Contender(markov)},
        {"msm": Contender(msm, "Rscript")},
        1e-3,
    ),
]
