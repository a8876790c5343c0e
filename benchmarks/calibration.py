"""Simulate whether robust intervals cover, and whether the proportional-hazards test holds its level."""

import numpy as np
from scipy.special import expit, ndtr

from hazax import CoxPH

REPLICATES = 2000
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


def weighted_sample(rng, population=3000):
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


def replicate(seed):
    rng = np.random.default_rng(seed)
    (data, cluster), sample = clustered_periods(rng), weighted_sample(rng)
    intervals = [covers(CoxPH(ties="exact").fit(**data, cluster=labels)) for labels in (cluster, None)]
    tests = [CoxPH(cov_type=kind).fit(**sample).ph_test(**sample).loc["GLOBAL", "p"] for kind in ("auto", "nonrobust")]
    return [*intervals, *(p < 0.05 for p in tests)]


if __name__ == "__main__":
    shares = 100 * np.mean([replicate(seed) for seed in range(REPLICATES)], axis=0)
    print("| simulation | nominal | robust | model-based |\n| --- | --- | --- | --- |")
    print(f"| coverage under exact ties, 100 clusters of 5 | 95% | {shares[0]:.1f}% | {shares[1]:.1f}% |")
    print(f"| rejections by the PH test, sampling weights | 5% | {shares[2]:.1f}% | {shares[3]:.1f}% |")
