"""The loss in a training step, many small fits under one `vmap`, and a gradient through a fit."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from fits import rust_fit
from harness import Contender, Job
from workloads import Workload


def batch_of(data):
    scores = data["X"][:, 0] / data["X"][:, 0].std()
    return scores.astype(np.float32), data["time"].astype(np.float32), data["event"].astype(bool)


def normalised(gradient):
    """The packages may scale their losses differently, so only the direction is compared."""
    return [np.asarray(gradient) / np.abs(np.asarray(gradient)).max()]


def loss_from_jax(data):
    import jax

    from hazax import cox

    step, batch = jax.jit(jax.value_and_grad(partial(cox.loss, ties="efron"))), jax.device_put(batch_of(data))
    return lambda: normalised(step(*batch)[1])


def loss_from_torch(data, library):
    import torch

    eta, time, event = map(torch.tensor, batch_of(data))
    eta.requires_grad_()
    if library == "hazax":
        from hazax import cox

        loss = partial(cox.loss, eta, time, event, ties="efron")
    else:
        torch.jit.script = lambda function: (
            function
        )  # Torch has dropped it, and torchsurv 0.2 decorates its checks with it
        from torchsurv.loss.cox import neg_partial_log_likelihood

        warnings.filterwarnings("ignore", "Ties in")
        loss = partial(neg_partial_log_likelihood, eta, event, time, ties_method="efron")

    def call():
        eta.grad = None
        loss().backward()
        return normalised(eta.grad)

    return call


@dataclass(frozen=True)
class Many(Workload):
    count: int = 1500

    def make(self):
        sets = [Workload.make(replace(self, seed=self.seed * self.count + index)) for index in range(self.count)]
        return {name: np.stack([data[name] for data in sets]) for name in sets[0]}


def vmapped_fits(data):
    import jax

    from hazax import cox, risk_sets

    jax.config.update("jax_enable_x64", True)
    fits = jax.jit(jax.vmap(lambda X, time, event: cox.fit(X, risk_sets(time, event), ties="efron")))
    arguments = jax.device_put((data["X"], data["time"], data["event"]))
    return lambda: [np.asarray(fits(*arguments).coef)]


def looped_rust_fits(data):
    sets = [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]
    return lambda: [[rust_fit(one, "efron").coefficients for one in sets]]


def fit_as_a_layer(data, with_gradient):
    import jax

    from hazax import cox, risk_sets

    jax.config.update("jax_enable_x64", True)
    risk, X = risk_sets(data["time"], data["event"]), jax.device_put(data["X"])

    def size(X, penalty, risk):
        return (cox.fit(X, risk, ties="efron", penalty=penalty).coef ** 2).sum()

    step = jax.jit(jax.value_and_grad(size, (0, 1)) if with_gradient else size)
    return lambda: jax.tree.leaves(jax.block_until_ready(step(X, 1.0, risk)))[:1]


JOBS = [
    *(
        Job(
            f"loss and gradient, {rows:,} rows",
            Workload(rows, 2, resolution=None),
            {
                "jax.jit": Contender(loss_from_jax),
                "Torch": Contender(partial(loss_from_torch, library="hazax"), "torch"),
            },
            {"torchsurv": Contender(partial(loss_from_torch, library="torchsurv"), "torchsurv")},
            agreement=1e-3,  # float32
        )
        for rows in (256, 4096, 65536)
    ),
    Job(
        "1,500 data sets of 400 × 3",
        Many(400, 3),
        {"jax.vmap": Contender(vmapped_fits)},
        {"Rust": Contender(looped_rust_fits, "survival")},
        others=Many(400, 3).relatives(),
    ),
    Job(
        "gradient in X and penalty, 1e5 × 20",
        Workload(10**5, 20),
        {"jax.grad": Contender(partial(fit_as_a_layer, with_gradient=True))},
        {"the fit alone": Contender(partial(fit_as_a_layer, with_gradient=False))},
    ),
]
