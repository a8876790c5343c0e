"""Simulate whether robust intervals cover, and whether the proportional-hazards test holds its level."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from hazax import CoxPH, metrics

REPLICATES = 6000
STUDIES = 2000
TRUE_COEF = 0.5


def clustered_periods(rng, n_clusters=100, size=5):
    """A discrete-time logistic model, for which the exact likelihood is the true one.

    Each cluster shares its covariate, and a Gaussian copula ties its members' times without changing their margins.
    """
    cluster = np.repeat(np.arange(n_clusters), size)
    x = rng.normal(size=n_clusters)[cluster]
    uniform = ndtr(np.sqrt(0.6) * rng.normal(size=n_clusters)[cluster] + np.sqrt(0.4) * rng.normal(size=len(x)))
    period = np.ceil(np.log(uniform) / np.log1p(-expit(-2 + TRUE_COEF * x)))
    return {"X": x[:, None], "time": np.minimum(period, 8), "event": period <= 8}, cluster


def weighted_sample(rng, population):
    """Proportional hazards hold. Half the events and a tenth of the others are sampled, and weighted to make up."""
    X = rng.normal(size=(population, 2))
    latent, censored = rng.exponential(2 * np.exp(-TRUE_COEF * X[:, 0])), rng.uniform(0, 1.5, population)
    event = latent <= censored
    chance = np.where(event, 0.5, 0.1)
    kept = rng.random(population) < chance
    data = {"X": X, "time": np.minimum(latent, censored), "event": event, "sample_weight": 1 / chance}
    return {name: values[kept] for name, values in data.items()}


def covers(model):
    low, high = model.conf_int_[0]
    return low <= TRUE_COEF <= high


def coverage(rng):
    data, cluster = clustered_periods(rng)
    return [covers(CoxPH(ties="exact").fit(**data, cluster=labels)) for labels in (cluster, None)]


def rejections(rng, population):
    sample = weighted_sample(rng, population)
    models = (CoxPH(cov_type=kind).fit(**sample) for kind in ("auto", "nonrobust"))
    return [model.ph_test(**sample).loc["GLOBAL", "p"] < 0.05 for model in models]


def confounded_study(rng, n):
    """Sicker subjects are treated more often. Also gives the true hazards under each treatment, and two scores."""
    severity, noise = rng.normal(size=(2, n))
    treated = rng.random(n) < expit(severity)
    hazards = np.exp(0.7 * severity - TRUE_COEF * np.array([[0], [1]]))
    latent, censored = rng.exponential(1 / np.where(treated, *hazards[::-1])), rng.uniform(0, 3, n)
    data = {"X": np.c_[treated, severity], "time": np.minimum(latent, censored), "event": latent <= censored}
    return data, hazards, [severity, severity + noise]


@cache
def true_differences():
    """Of the risks at time 1, and of the two scores' concordances, from four million subjects."""
    data, hazards, scores = confounded_study(np.random.default_rng(REPLICATES), 4_000_000)
    good, noisy = (metrics.concordance_index(score, data["time"], data["event"]) for score in scores)
    return np.mean(np.exp(-hazards[0]) - np.exp(-hazards[1])), good - noisy


def differences_cover(rng):
    data, _, scores = confounded_study(rng, 500)
    risk = 1 - CoxPH().fit(**data).estimate("survival", **data, times=1, by={0: [0, 1]})
    good, noisy = (metrics.estimate(metrics.concordance_index, score, data["time"], data["event"]) for score in scores)
    intervals = (risk[1, 0] - risk[0, 0]).interval(), (good - noisy).interval()
    return [low <= truth <= high for (low, high), truth in zip(intervals, true_differences(), strict=True)]


def splines_hold(rng):
    """The coverage along a curve, and the rejections of a straight line with given df and by REML."""
    frame = pd.DataFrame(rng.uniform(0, 3, (600, 3)), columns=["bent", "a", "b"]).assign(event=rng.random(600) < 0.8)
    frame["time"] = rng.exponential(np.exp(-np.sin(2 * frame.bent) - frame.a / 2 + frame.b / 2))
    model = CoxPH().fit("Surv(time, event) ~ pspline(bent) + pspline(a, df=4) + pspline(b)", frame)
    lower, upper = model.effect("bent", grid := np.linspace(0.1, 2.9, 14), reference=1.5).interval()
    truth = np.sin(2 * grid) - np.sin(3)
    return [np.mean((lower <= truth) & (truth <= upper)), *(model.splines_["p"].iloc[1:] < 0.05)]


if __name__ == "__main__":
    print("| simulation | nominal | robust | model-based |\n| --- | --- | --- | --- |")
    for name, nominal, replicate in [
        ("coverage under exact ties, 100 clusters of 5", 95, coverage),
        ("PH test rejections, about 650 weighted rows", 5, partial(rejections, population=3000)),
        ("PH test rejections, about 4,500 weighted rows", 5, partial(rejections, population=20_000)),
    ]:
        robust, plain = 100 * np.mean([replicate(np.random.default_rng(seed)) for seed in range(REPLICATES)], axis=0)
        print(f"| {name} | {nominal}% | {robust:.1f}% | {plain:.1f}% |", flush=True)
    shares = 100 * np.mean([differences_cover(np.random.default_rng(seed)) for seed in range(STUDIES)], axis=0)
    for name, share in zip(["a standardised risk difference", "a difference of C-indexes"], shares, strict=True):
        print(f"| coverage of {name}, 500 rows | 95% | {share:.1f}% | – |")
    shares = 100 * np.mean([splines_hold(np.random.default_rng(seed)) for seed in range(STUDIES // 2)], axis=0)
    names = ["coverage along a spline, 600 rows", "rejections of a straight line, 4 df", "the same, by REML"]
    for name, nominal, share in zip(names, (95, 5, 5), shares, strict=True):
        print(f"| {name} | {nominal}% | – | {share:.1f}% |")
