"""Seeded data for the benchmarks: correlated columns of mixed scale, a third of them binary."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Workload:
    rows: int
    columns: int
    resolution: float | None = 1.0
    """Times are rounded up to this many days, out of 3,600; `None` leaves them untied."""
    entry: bool = False
    strata: int = 0
    set_size: int = 0
    """Matched sets of this many rows, as strata."""
    cases: int = 0
    """If given, the sets have one time, and up to this many events each."""
    clusters: int = 0
    signals: int = 0
    """If given, only this many columns have an effect."""
    strength: float = 0.7
    """About the standard deviation of the true scores."""
    seed: int = 0

    def relatives(self):
        """Two more data sets of this size: one with a few weak effects, and one with many strong ones."""
        many = max(self.columns // 5, min(self.columns, 50))
        return (
            replace(self, signals=3, strength=0.4, seed=self.seed + 101),
            replace(self, signals=many, strength=1.4, seed=self.seed + 102),
        )

    def make(self) -> dict[str, np.ndarray]:
        """The arguments of `CoxPH.fit`."""
        rng, n, p = np.random.default_rng(self.seed), self.rows, self.columns
        X = rng.standard_normal((n, p))
        X *= 0.8
        X += 0.6 * rng.standard_normal((n, 1))
        X[:, ::3] = X[:, ::3] > 0.5
        signals = self.signals or p
        risk = np.exp(X[:, :signals] @ (rng.standard_normal(signals) * self.strength / np.sqrt(signals)))
        X *= 10 ** rng.uniform(-2, 2, p)
        latent, censored = rng.exponential(1200 / risk), rng.uniform(0, 3600, n)
        time = np.minimum(latent, censored)
        data = {"X": X, "time": time, "event": (latent <= censored).astype(np.int32)}
        if self.entry:
            data["start"] = time * rng.uniform(0, 0.9, n)
        if self.resolution:
            data["time"] = np.ceil(time / self.resolution) * self.resolution
            if self.entry:
                data["start"] = np.floor(data["start"] / self.resolution) * self.resolution
        if self.strata:
            data["strata"] = rng.integers(0, self.strata, n)
        if self.set_size:
            data["strata"] = np.arange(n) // self.set_size
        if self.cases:
            ranks = latent.reshape(-1, self.set_size).argsort(axis=1).argsort(axis=1)
            cases = rng.integers(1, self.cases + 1, (len(ranks), 1))
            data["time"], data["event"] = np.ones(n), (ranks < cases).ravel().astype(np.int32)
        if self.clusters:
            data["cluster"] = rng.integers(0, self.clusters, n)
        return data
