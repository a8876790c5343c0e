"""Simulate whether robust intervals cover, and whether the proportional-hazards test holds its level."""

from functools import partial

import numpy as np
from scipy.special import expit, ndtr

from hazax import CoxPH

REPLICATES = 6000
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


if __name__ == "__main__":
    print("| simulation | nominal | robust | model-based |\n| --- | --- | --- | --- |")
    for name, nominal, replicate in [
        ("coverage under exact ties, 100 clusters of 5", 95, coverage),
        ("PH test rejections, about 650 weighted rows", 5, partial(rejections, population=3000)),
        ("PH test rejections, about 4,500 weighted rows", 5, partial(rejections, population=20_000)),
    ]:
        robust, plain = 100 * np.mean([replicate(np.random.default_rng(seed)) for seed in range(REPLICATES)], axis=0)
        print(f"| {name} | {nominal}% | {robust:.1f}% | {plain:.1f}% |", flush=True)
