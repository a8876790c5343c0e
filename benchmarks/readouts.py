"""The pure counterparts of a Cox model's diagnostics, its tests, and what the other fitted models predict."""

from functools import partial

import numpy as np
import pandas as pd
from analysis import with_causes
from diagnostics import digest
from fits import INTERFACES, columns_of, rust_fit, through
from harness import Contender, Job
from others import CUTS, with_cure
from predictions import CURVES, TIMES
from workloads import Workload


def pure(data, task, convert):
    from hazax import CoxPH, cox, risk_sets

    given = convert(data)
    coef, X, outcome = CoxPH(ties="efron").fit(**given).coef_, given["X"], (given["time"], given["event"])
    risk, eta = risk_sets(*outcome), X @ coef

    def baseline():
        return [cox.cumulative_hazard(cox.baseline(eta, risk_sets(*outcome), ties="efron"), 0 * eta[:1], TIMES)[0]]

    return {
        "baseline": baseline,
        "score residuals": lambda: digest(np.asarray(cox.residuals(coef, X, risk, kind="score", ties="efron"))),
        "robust covariance": lambda: [np.diag(cox.robust_covariance(coef, X, risk, ties="efron"))],
        "PH test": lambda: [cox.ph_test(coef, X, *outcome, ties="efron").chisq[-1]],
    }[task]


def pure_by_rust(data, task):
    from survival.regression import cox_zph, coxph_fit

    fit = rust_fit(data, "efron")
    scores = (data["X"] @ fit.coefficients)[:, None]

    def baseline():
        """For given scores, it takes a fit of no steps."""
        fixed = coxph_fit(data["time"], data["event"], scores, method="efron", init=[1.0], iter_max=0)
        (curve,) = fixed.survfit(0 * scores[:1], censor=False, se_fit=False)
        return lambda: [np.ravel(curve.cumhaz)[np.searchsorted(curve.time, TIMES) - 1]]

    return {
        "baseline": baseline,
        "score residuals": lambda: digest(fit.score_residuals()),
        "robust covariance": lambda: [np.square(fit.dfbeta()).sum(axis=0)],
        "PH test": lambda: [cox_zph(fit).global_test.chisq],
    }[task]


def tests(data, task, convert):
    from hazax import CoxPH, compare

    arguments = convert(data)
    model, X = CoxPH(ties="efron").fit(**arguments), arguments.get("data", arguments.get("X"))
    null = CoxPH(ties="efron").fit(**data | {"X": data["X"][:, :0]})
    origin = 0 * X[:1]
    return {
        "contrasts": lambda: [model.contrast(X, origin)["se"]],
        "summary and tests": lambda: (str(model.summary()), model.term_tests(), [compare(null, model).statistic])[-1],
    }[task]


def contrasts_by_rust(data):
    fit = rust_fit(data, "efron")

    def call():
        scores = fit.predict("lp", data["X"], se_fit=True, reference="zero")
        return lambda: [scores.se_fit]

    return call


def summary_by_lifelines(data):
    from lifelines import CoxPHFitter

    model = CoxPHFitter().fit(pd.DataFrame(columns_of(data)), "time", "event")
    return lambda: (model.summary.to_string(), [model.log_likelihood_ratio_test().test_statistic])[-1]


def predictions(data, task, convert):
    import hazax

    estimator, outcome, method, *asked = {
        "AFT medians": (hazax.AFTRegression("weibull"), dict, "quantile"),
        "AFT survival": (hazax.AFTRegression("weibull"), dict, "survival", TIMES),
        "AFT limits": (hazax.AFTRegression("weibull"), dict, "survival_interval", TIMES),
        "AFT restricted means": (hazax.AFTRegression("weibull"), dict, "restricted_mean", TIMES[-1]),
        "piecewise survival": (hazax.PiecewiseExponentialRegression(CUTS), dict, "survival", TIMES),
        "cure survival": (hazax.MixtureCureRegression(), with_cure, "survival", TIMES),
        "lasso survival": (hazax.PenalizedCoxPH(), dict, "survival", TIMES),
        "Fine-Gray incidence": (hazax.FineGray(), with_causes, "cumulative_incidence", TIMES),
        "1,000 cause-specific incidences": (hazax.MultiStateCox(), with_causes, "cumulative_incidence", TIMES),
    }[task]
    arguments = convert(outcome(data))
    predict, X = getattr(estimator.fit(**arguments), f"predict_{method}"), arguments.get("data", arguments.get("X"))
    X = X[:CURVES] if task.startswith("1,000") else X
    return lambda: [result[0] if isinstance(result := predict(X, *asked), tuple) else result]


def aft_by_rust(data, task):
    from survival.regression import SurvregData, SurvregDistribution, survreg_fit

    design = np.c_[data["X"], np.ones(len(data["X"]))]
    fit = survreg_fit(SurvregData(data["time"], data["event"], design), SurvregDistribution("weibull"))

    def medians():
        result = fit.predict(design, "quantile", p=[0.5])
        return lambda: [np.ravel(result.fit)]

    def survival():
        scale = np.ravel(fit.predict(design, "response").fit)
        return [np.exp(-((TIMES / scale[:, None]) ** (1 / fit.scale[0])))]

    return {"AFT medians": medians, "AFT survival": survival}[task]


def jobs(size, workload, is_large):
    def job(task, own, interfaces, **peers):
        own = through(own, interfaces if is_large else ["arrays"], task=task)
        needs = {"Rust": "survival", "lifelines": "lifelines"}
        return Job(f"{task}, {size}", workload, own, {name: Contender(peers[name], needs[name]) for name in peers})

    for task in ("baseline", "score residuals", "robust covariance", "PH test"):
        yield job(task, pure, ["arrays", "Torch"], Rust=partial(pure_by_rust, task=task))
    yield job("contrasts", tests, ["arrays", "formula, pandas"], Rust=contrasts_by_rust)
    yield job("summary and tests", tests, ["arrays"], lifelines=summary_by_lifelines)
    for task in ("AFT medians", "AFT survival"):
        yield job(task, predictions, INTERFACES, Rust=partial(aft_by_rust, task=task))
    for task in ("AFT limits", "AFT restricted means", "piecewise survival", "cure survival", "lasso survival"):
        yield job(task, predictions, ["arrays"])
    for task in ("Fine-Gray incidence", "1,000 cause-specific incidences"):
        yield job(task, predictions, ["arrays"])


JOBS = [*jobs("400,000 × 9", Workload(400_000, 9, seed=9), True), *jobs("350 × 3", Workload(350, 3, seed=10), False)]
