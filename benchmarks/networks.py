"""The discrete-time losses and Antolini's concordance beside pycox's, and sparse folds under `jit`."""

import warnings
from functools import partial

import numpy as np
from harness import Contender, Job
from workloads import Workload

N_BINS = 30
LOSSES = {"logistic hazard": None, "DeepHit": 0.0, "DeepHit with ranking": 1.0}


def binned_batch(data):
    """Times lie on the cuts, where the two packages' bins agree."""
    rng, cuts = np.random.default_rng(0), np.arange(1, N_BINS + 1, dtype=np.float32)
    bins = np.argsort(np.argsort(data["time"])) * N_BINS // len(data["time"])
    return rng.normal(-2, 1, (len(bins), N_BINS)).astype(np.float32), cuts[bins], data["event"].astype(bool), cuts


def our_loss(ranking):
    from hazax import discrete

    return discrete.hazard_loss if ranking is None else partial(discrete.mass_loss, ranking=ranking)


def pycox_loss(ranking):
    import torch
    from pycox.models import data, loss

    def of_batch(logits, bins, event):
        if ranking is None:
            return loss.nll_logistic_hazard(logits, bins, event)
        if not ranking:
            return loss.nll_pmf(logits, bins, event)
        pairs = torch.from_numpy(data.pair_rank_mat(bins.numpy(), event.numpy()))
        return loss.nll_pmf(logits, bins, event) + ranking * loss.rank_loss_deephit_single(
            logits, bins, event, pairs, 0.1
        )

    return of_batch


def from_jax(data, ranking):
    import jax

    step, batch = jax.jit(jax.value_and_grad(our_loss(ranking))), jax.device_put(binned_batch(data))
    return lambda: jax.block_until_ready(step(*batch))


def from_torch(data, ranking, is_ours):
    import torch

    logits, time, event, cuts = map(torch.tensor, binned_batch(data))
    logits.requires_grad_()
    loss, outcome = (our_loss, (time, event, cuts)) if is_ours else (pycox_loss, (time.long() - 1, event))
    loss = loss(ranking)

    def call():
        logits.grad = None
        (value := loss(logits, *outcome)).backward()
        return value.detach(), logits.grad

    return call


def antolini(data, is_ours):
    logits, time, event, cuts = binned_batch(data)
    survival = np.exp(-np.exp(logits.astype(float)).cumsum(axis=1) / 4)
    if is_ours:
        from hazax.metrics import curve_concordance

        return lambda: [curve_concordance(survival, time, event, cuts)]
    from pycox.evaluation.concordance import concordance_td

    return lambda: [concordance_td(time, event, survival.T, time.astype(int) - 1, "antolini")]


def lasso_folds(data, is_jitted):
    import jax

    import hazax

    jax.config.update("jax_enable_x64", True)
    risk, test = hazax.risk_sets(data["time"], data["event"]), np.arange(len(data["X"])) % 5 == np.arange(5)[:, None]
    alphas = np.geomspace(0.3, 0.02, 50)
    if is_jitted:
        folds = jax.jit(lambda X, risk: hazax.cox.cross_validate(X, risk, ~test, test, alphas, penalty="l1").scores)
        return lambda: [np.asarray(folds(data["X"], risk))]
    warnings.filterwarnings("ignore", "The best score is at an end")
    model = hazax.PenalizedCoxPHCV(alphas=alphas, cv=[(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in test])
    return lambda: [model.fit(**data).cv_results_["fold_scores"]]


JOBS = [
    *(
        Job(
            f"{name} and its gradient, {rows:,} rows",
            Workload(rows, 2, resolution=None),
            {
                "jax.jit": Contender(partial(from_jax, ranking=ranking)),
                "Torch": Contender(partial(from_torch, ranking=ranking, is_ours=True), "torch"),
            },
            {"pycox": Contender(partial(from_torch, ranking=ranking, is_ours=False), "pycox")},
            agreement=1e-3,  # float32
        )
        for name, ranking in LOSSES.items()
        for rows in (256, 4096)
    ),
    Job(
        "Antolini's concordance, 20,000 rows",
        Workload(20_000, 2, resolution=None),
        {"pure": Contender(partial(antolini, is_ours=True))},
        {"pycox": Contender(partial(antolini, is_ours=False), "pycox")},
    ),
    *(
        Job(
            f"lasso folds under jit, {rows:,} × {columns:,}",
            Workload(rows, columns),
            {"jax.jit": Contender(partial(lasso_folds, is_jitted=True))},
            {"the estimator": Contender(partial(lasso_folds, is_jitted=False))},
        )
        for rows, columns in [(1000, 30), (2000, 200), (300, 3000)]
    ),
]
