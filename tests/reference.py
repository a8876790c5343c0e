"""Slow, direct definitions that share no code with hazax, and random data to try them on."""

import itertools
from types import SimpleNamespace

import numpy as np


def sample(seed, n=40, p=3, *, tied=True, start=False, strata=False, weights=False, offset=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    time = rng.exponential(np.exp(-0.5 * X[:, :1].sum(axis=1))) + 0.01
    time = np.ceil(time * 5) if tied else time
    entry = time * rng.uniform(0, 0.95, n)
    return SimpleNamespace(
        X=X,
        time=time,
        event=rng.random(n) < 0.7,
        start=(np.floor(entry) if tied else entry) if start else None,
        strata=rng.choice([-4, 2, 9], n) if strata else None,
        weights=rng.uniform(0.2, 3, n) * (rng.random(n) > 0.15) if weights else None,
        offset=rng.normal(size=n) if offset else None,
    )


def subset(data, rows):
    return SimpleNamespace(**{name: None if values is None else values[rows] for name, values in vars(data).items()})


def predictor(data, coef):
    return data.X @ coef + (0 if data.offset is None else data.offset)


def case_weights(data):
    return np.ones(len(data.time)) if data.weights is None else data.weights


def event_sets(data):
    """Yield (stratum, time, rows at risk, rows that fail) in order of stratum and time."""
    kept = case_weights(data) > 0
    strata = np.zeros(len(kept), int) if data.strata is None else data.strata
    start = np.full(len(kept), -1) if data.start is None else data.start
    for stratum, time in sorted(set(zip(strata[data.event & kept], data.time[data.event & kept], strict=True))):
        at_risk = kept & (strata == stratum) & (start < time) & (time <= data.time)
        yield stratum, time, np.flatnonzero(at_risk), np.flatnonzero(at_risk & data.event & (data.time == time))


def denominators(data, eta, ties):
    """Yield (stratum, time, rows at risk, rows that fail, the term's weight, each row's share, the log total)."""
    w = case_weights(data)
    for stratum, time, rows, dead in event_sets(data):
        top = eta[rows].max()
        for gone in np.arange(len(dead)) / len(dead) * (ties == "efron"):
            risks = w[rows] * np.exp(eta[rows] - top) * np.where(np.isin(rows, dead), 1 - gone, 1)
            yield stratum, time, rows, dead, w[dead].mean(), risks / risks.sum(), top + np.log(risks.sum())


def derivatives(data, coef, ties):
    """The log likelihood, the score and the information."""
    eta, w, X = predictor(data, coef), case_weights(data) * data.event, data.X
    value, score, information = w[w > 0] @ eta[w > 0], w[w > 0] @ X[w > 0], 0
    if ties == "exact":
        terms = [(1, *subset_distribution(X, eta, rows, len(dead))[1:]) for _, _, rows, dead in event_sets(data)]
    else:
        terms = [(m, X[rows], shares, log) for _, _, rows, _, m, shares, log in denominators(data, eta, ties)]
    for weight, points, shares, log_total in terms:
        mean = shares @ points
        value, score = value - weight * log_total, score - weight * mean
        information = information + weight * ((points - mean).T * shares) @ (points - mean)
    return value, score, information


def column_spread(data):
    w = case_weights(data)
    return np.sqrt(np.average((data.X - np.average(data.X, 0, w)) ** 2, 0, w))


def kkt_violation(data, coef, ties, alpha, penalty, factor=1.0, standardize=True):
    """The largest, for columns of unit variance. The elastic net is half lasso, and gamma is the usual one."""
    spread = column_spread(data)
    scale, level = spread if standardize else np.ones(len(coef)), alpha * factor
    gradient, size = derivatives(data, coef, ties)[1] / case_weights(data).sum() / scale, np.abs(coef) * scale
    slope = {
        "l1": level,
        "l2": level * size,
        "elasticnet": level * (1 + size) / 2,
        "scad": np.where(size <= level, level, np.maximum(3.7 * level - size, 0) / 2.7),
        "mcp": np.maximum(level - size / 3, 0),
    }[penalty]
    excess = np.where(coef == 0, np.abs(gradient) - slope, np.abs(gradient - slope * np.sign(coef)))
    return (excess * scale / spread).max()


def subset_distribution(X, eta, rows, size):
    """Every subset of `size` rows, its summed covariates, its probability, and the log of the normaliser."""
    subsets = np.array(list(itertools.combinations(rows, size)))
    logs = eta[subsets].sum(axis=1)
    log_total = np.logaddexp.reduce(logs)
    return subsets, X[subsets].sum(axis=1), np.exp(logs - log_total), log_total


def cumulative_hazard(data, eta, ties, times, stratum=0):
    terms = [(t, m * np.exp(-log)) for s, t, _, _, m, _, log in denominators(data, eta, ties) if s == stratum]
    return np.array([sum(jump for t, jump in terms if t <= time) for time in times])


def concordance(data, score, subject=None):
    w, agree, total = case_weights(data), 0.0, 0.0
    for _, _, rows, dead in event_sets(data):
        for i, j in itertools.product(dead, np.setdiff1d(rows, dead)):
            if subject is None or subject[i] != subject[j]:
                agree += w[i] * w[j] * (np.sign(score[i] - score[j]) + 1) / 2
                total += w[i] * w[j]
    return agree / total if total else 0.5
