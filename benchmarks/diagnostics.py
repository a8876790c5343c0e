"""Residuals and the proportional-hazards test, beside the Rust package's on a model that it has already fitted."""

from functools import partial

import numpy as np
from fits import rust_fit
from harness import Contender, Job
from workloads import Workload

RUST_METHODS = {
    "martingale": "martingale_residuals",
    "deviance": "deviance_residuals",
    "score": "score_residuals",
    "dfbeta": "dfbeta",
    "schoenfeld": "schoenfeld_residuals",
    "scaled_schoenfeld": "scaled_schoenfeld_residuals",
}


def digest(values):
    """The packages order their rows differently."""
    return [np.sqrt(np.mean(np.square(values), axis=0))]


def ours(data, kind):
    from hazax import CoxPH

    model = CoxPH(ties="efron").fit(**data)
    if kind == "ph_test":
        return lambda: [model.ph_test(**data)["chisq"].iloc[-1]]
    return lambda: digest(model.residuals(kind=kind, **data))


def rust(data, kind):
    from survival.regression import cox_zph

    fit = rust_fit(data, "efron")
    if kind == "ph_test":
        return lambda: [cox_zph(fit).global_test.chisq]

    def call():
        values = getattr(fit, RUST_METHODS[kind])()
        return digest(getattr(values, "residuals", values))

    return call


JOBS = [
    Job(
        f"{kind}, 1e6 × 20",
        Workload(10**6, 20),
        {"CoxPH": Contender(partial(ours, kind=kind))},
        {"Rust": Contender(partial(rust, kind=kind), "survival")},
    )
    for kind in (*RUST_METHODS, "ph_test")
]
