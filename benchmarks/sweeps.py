"""Penalty paths and cross-validation beside glmnet, on the same grid and folds, each at its default tolerance.

An answer is the (alphas, columns) coefficients, standardised, and those alphas. After cross-validation there is one.
"""

import warnings
from functools import partial

import numpy as np
from fits import run_r, with_formula, with_torch
from harness import Contender, Job
from workloads import Workload

N_FOLDS = 5


def gradients(data, coefs):
    """Of Breslow's ℓ / n in the standardised columns, without any of the packages."""
    Z, day = (data["X"] - data["X"].mean(0)) / data["X"].std(0), np.unique(data["time"], return_inverse=True)[1]
    for coef in coefs:
        risk = np.exp(Z @ coef)
        hazard = np.cumsum(np.bincount(day, data["event"]) / np.cumsum(np.bincount(day, risk)[::-1])[::-1])
        yield (data["event"] - risk * hazard[day]) @ Z / len(Z)


def grid(data, ridge, lowest):
    n, p = data["X"].shape
    if ridge:
        return np.geomspace(1e3, 1e-5, 20)
    largest = np.abs(next(gradients(data, np.zeros((1, p))))).max()
    return largest * np.geomspace(1, lowest or (1e-4 if n > p else 1e-2), 100)


def violation(data, answer, ridge):
    coefs, alphas = answer[0], answer[1][:, None]
    slope = np.array(list(gradients(data, coefs)))
    if ridge:
        return np.abs(slope - alphas * coefs / data["X"].var(0)).max()
    return np.where(coefs == 0, np.abs(slope) - alphas, np.abs(slope - alphas * np.sign(coefs))).max()


def test_masks(data):
    return np.arange(len(data["time"])) % N_FOLDS == np.arange(N_FOLDS)[:, None]


def estimator(data, ridge, validate, lowest, convert=lambda data: data):
    from hazax import CoxPHCV, PenalizedCoxPH, PenalizedCoxPHCV

    warnings.filterwarnings("ignore", "The best score")
    alphas, arguments, spread, n = grid(data, ridge, lowest), convert(data), data["X"].std(0), len(data["time"])
    options = {"cv": [(~test, test) for test in test_masks(data)], "cv_score": "difference"}

    def call():
        if not validate:
            return [np.asarray(PenalizedCoxPH().path(**arguments, alphas=alphas).coefs) * spread, alphas]
        model = CoxPHCV(alphas * n / 2, **options) if ridge else PenalizedCoxPHCV(alphas=alphas, **options)
        coef = np.asarray(model.fit(**arguments).coef_)
        return [coef[None] * spread, [model.penalty_ * 2 / n if ridge else model.alpha_]]

    return call


def pure(data, ridge, validate, lowest):
    from hazax import cox, risk_sets

    alphas, spread, test, n = grid(data, ridge, lowest), data["X"].std(0), test_masks(data), len(data["time"])

    def call():
        risk = risk_sets(data["time"], data["event"])
        if not validate:
            return [cox.path(data["X"], risk, alphas).coefs * spread, alphas]
        scores = cox.cross_validate(data["X"], risk, ~test, test, alphas * n / 2, cv_score="difference").scores
        best = alphas[scores.mean(axis=0).argmax()]
        return [cox.fit(data["X"], risk, penalty=best * n / 2).coef[None] * spread, [best]]

    return call


GLMNET = """
library(glmnet); X <- as.matrix(frame[grep("^x", names(frame))]); y <- Surv(frame$time, frame$event)
alphas <- c({alphas}); folds <- (seq_len(nrow(X)) - 1) %% {n_folds} + 1
run <- function(X, y, ...) {function}(X, y, family = "cox", lambda = alphas, cox.ties = "breslow",
                                      alpha = 1 - {ridge}, standardize = !{ridge}, ...)
invisible(glmnet(X[1:50, 1:2], y[1:50], family = "cox", cox.ties = "breslow")); began <- Sys.time()
fit <- {call}; seconds <- since(began)
answer <- if (is.null(fit$lambda.min)) rbind(as.matrix(fit$beta), fit$lambda) else
  c(as.vector(coef(fit, "lambda.min")), fit$lambda.min)
"""


def glmnet(data, ridge, validate, lowest):
    script = GLMNET.format(
        alphas=", ".join(map(str, grid(data, ridge, lowest))),
        n_folds=N_FOLDS,
        function="cv.glmnet" if validate else "glmnet",
        ridge=int(ridge),
        call="run(X, y, foldid = folds)" if validate else "run(X, y)",
    )

    def unpack(numbers):
        table = numbers.reshape(-1, data["X"].shape[1] + 1)
        return [table[:, :-1] * data["X"].std(0), table[:, -1]]

    return partial(run_r, script, data, unpack)


def sweep_job(name, workload, ridge=False, validate=False, interfaces=(), lowest=None, varied=False):
    """`lowest` is the share of the largest alpha at which the grid ends, if not the usual one."""
    task = {"ridge": ridge, "validate": validate, "lowest": lowest}
    contenders = {
        "estimator": Contender(partial(estimator, **task)),
        "pure": Contender(partial(pure, **task)),
        "formula, pandas": Contender(partial(estimator, **task, convert=partial(with_formula, "pandas"))),
        "Torch": Contender(partial(estimator, **task, convert=with_torch), "torch"),
    }
    ours = {label: contenders[label] for label in ("estimator", *interfaces)}
    peers = {"glmnet": Contender(partial(glmnet, **task), "Rscript")}
    others = workload.relatives() if varied else ()
    # At its default tolerance glmnet is this far out on a nearly saturated fit.
    return Job(name, workload, ours, peers, agreement=0.5, violation=partial(violation, ridge=ridge), others=others)


EVERY_WAY = ("pure", "formula, pandas", "Torch")
JOBS = [
    sweep_job("lasso path to 5%, 5,000 × 500", Workload(5000, 500, signals=10), lowest=0.05, varied=True),
    sweep_job("ridge, 20,000 × 50, 5 folds × 20", Workload(20_000, 50), True, True, varied=True),
    sweep_job("lasso, 5,000 × 500, 5 folds × 100", Workload(5000, 500, signals=20), validate=True, varied=True),
    sweep_job("lasso path, 500 × 10,000", Workload(500, 10_000, signals=20), varied=True),
    sweep_job("ridge, 10,000 × 30, 5 folds × 20", Workload(10_000, 30, seed=3), True, True, EVERY_WAY),
    sweep_job("lasso path, 5,000 × 500", Workload(5000, 500, signals=20), interfaces=EVERY_WAY),
    sweep_job("lasso, 300 × 30, 5 folds × 100", Workload(300, 30, signals=5, seed=1), validate=True),
    sweep_job("lasso path, 1e5 × 200", Workload(10**5, 200, signals=40, seed=2)),
]
