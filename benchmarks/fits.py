"""A Cox fit with standard errors, by each package.

A contender takes the data and prepares a call. The call returns the numbers on which the packages must agree.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import Contender, Job
from workloads import Workload


def columns_of(data):
    covariates = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(data["X"].T)}
    return covariates | {name: values for name, values in data.items() if name != "X"}


def formula_for(data):
    terms = [f"x{j}" for j in range(data["X"].shape[1])]
    terms += [f"{name}({name})" for name in ("strata", "cluster") if name in data]
    return f"Surv({'start, ' * ('start' in data)}time, event) ~ {' + '.join(terms)}"


def estimator(data, ties, convert=lambda data: data):
    from hazax import CoxPH

    arguments = convert(data)

    def call():
        model = CoxPH(ties=ties).fit(**arguments)
        return [model.coef_, model.bse_]

    return call


def with_formula(library, data):
    return {"formula": formula_for(data), "data": __import__(library).DataFrame(columns_of(data))}


def with_torch(data):
    import torch

    return {name: torch.from_numpy(values) for name, values in data.items()}


INTERFACES = {
    "arrays": (dict, "hazax"),
    "formula, pandas": (partial(with_formula, "pandas"), "pandas"),
    "formula, polars": (partial(with_formula, "polars"), "polars"),
    "Torch": (with_torch, "torch"),
}
"""How each converts the data, and the package that it needs."""


def through(prepare, labels=INTERFACES, **options):
    """A contender for each interface, from a function that takes `convert`."""
    chosen = {label: INTERFACES[label] for label in labels}
    return {label: Contender(partial(prepare, convert=way, **options), needs) for label, (way, needs) in chosen.items()}


def on_two_devices(data, ties):
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    from hazax import shard_rows

    return estimator(data, ties, lambda data: shard_rows(**data))


def pure(data, ties):
    from hazax import cox, risk_sets

    def call():
        fit = cox.fit(
            data["X"], risk_sets(data["time"], data["event"], data.get("start"), data.get("strata")), ties=ties
        )
        return [fit.coef, np.sqrt(np.diag(fit.covariance))]

    return call


def rust_fit(data, ties):
    from survival.regression import coxph_fit

    options = {"entry": data.get("start"), "strata": data.get("strata"), "cluster": data.get("cluster")}
    return coxph_fit(data["time"], data["event"], data["X"], method=ties, **options)


def rust(data, ties):
    import survival.regression  # noqa: F401  (imports are not timed)

    def call():
        fit = rust_fit(data, ties)
        return [fit.coefficients, np.sqrt(np.diag(fit.var))]

    return call


def lifelines(data, ties):
    import pandas as pd
    from lifelines import CoxPHFitter

    frame = pd.DataFrame(columns_of(data))

    def call():
        model = CoxPHFitter().fit(frame, "time", "event")
        return [model.params_, model.standard_errors_]

    return call


R_PROGRAM = """
library(survival); names <- readLines("names"); since <- function(began) as.numeric(Sys.time() - began, units = "secs")
frame <- as.data.frame(matrix(readBin("data", "double", file.size("data") / 8), ncol = length(names)))
names(frame) <- names; invisible(coxph(Surv(time, status) ~ age, lung)); began <- Sys.time()
{script}
writeBin(as.double(c(seconds, answer)), "result")
"""


def run_r(script, data, unpack):
    """The `seconds` and the unpacked `answer` that a script sets, given the data as `frame`."""
    columns = columns_of(data)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.array(list(columns.values()), float).tofile(folder / "data")
        (folder / "names").write_text("\n".join([*columns, ""]))
        (folder / "program.R").write_text(R_PROGRAM.format(script=script))
        subprocess.run(["Rscript", "program.R"], cwd=folder, check=True, capture_output=True)
        result = np.fromfile(folder / "result")
    return {"seconds": result[0], "answer": unpack(result[1:])}


def r_survival(data, ties):
    script = f"""
    fit <- coxph({formula_for(data)}, frame, ties = "{ties}")
    seconds <- since(began); answer <- c(coef(fit), sqrt(diag(vcov(fit))))
    """
    return partial(run_r, script, data, lambda numbers: numbers.reshape(2, -1))


def fit_job(name, workload, ties="efron", interfaces=(), peers=("Rust", "R"), varied=False):
    contenders = {
        "CoxPH": Contender(partial(estimator, ties=ties)),
        "cox.fit": Contender(partial(pure, ties=ties)),
        **through(estimator, ties=ties),
        "2 CPU devices": Contender(partial(on_two_devices, ties=ties)),
        "Rust": Contender(partial(rust, ties=ties), "survival"),
        "lifelines": Contender(partial(lifelines, ties=ties), "lifelines"),
        "R": Contender(partial(r_survival, ties=ties), "Rscript"),
    }
    ours = {label: contenders[label] for label in ("CoxPH", *interfaces)}
    others = workload.relatives() if varied else ()
    return Job(name, workload, ours, {label: contenders[label] for label in peers}, others=others)


EVERY_WAY = {
    "interfaces": ("cox.fit", "formula, pandas", "formula, polars", "Torch"),
    "peers": ("Rust", "lifelines", "R"),
}
VARIED = {"peers": ("Rust",), "varied": True}
COUNTING = {"entry": True, "strata": 20}
JOBS = [
    fit_job("1e5 × 20, tied", Workload(10**5, 20), **VARIED),
    fit_job("1e6 × 20, tied", Workload(10**6, 20), **VARIED),
    fit_job("1e6 × 20, untied", Workload(10**6, 20, None), **VARIED),
    fit_job("1e5 × 20, (start, stop], 20 strata", Workload(10**5, 20, **COUNTING), **VARIED),
    fit_job("1e6 × 20, (start, stop], 20 strata", Workload(10**6, 20, **COUNTING), **VARIED),
    fit_job("1e6 × 20, (start, stop], 20 strata, untied", Workload(10**6, 20, None, **COUNTING), **VARIED),
    fit_job("exact, 20,000 sets of 5, 1 case", Workload(10**5, 10, set_size=5, cases=1), "exact", **VARIED),
    fit_job("exact, 20,000 sets of 5, 1 or 2 cases", Workload(10**5, 10, set_size=5, cases=2), "exact", **VARIED),
    fit_job("200 × 5", Workload(200, 5), **EVERY_WAY),
    fit_job("3,000 × 10", Workload(3000, 10), **EVERY_WAY),
    fit_job("1e5 × 20", Workload(10**5, 20), **EVERY_WAY),
    fit_job("1e6 × 20", Workload(10**6, 20), **EVERY_WAY),
    fit_job("1e7 × 20", Workload(10**7, 20), interfaces=("cox.fit", "2 CPU devices"), peers=("Rust", "lifelines")),
    fit_job("1e5 × 200", Workload(10**5, 200), peers=("Rust", "lifelines")),
    fit_job("2e5 × 20", Workload(200_000, 20)),
    fit_job("2e5 × 20, matched pairs", Workload(200_000, 20, set_size=2)),
    fit_job("2e5 × 20, untied", Workload(200_000, 20, None)),
    fit_job("2e5 × 20, matched pairs, untied", Workload(200_000, 20, None, set_size=2)),
    fit_job("1e5 × 20, 5,000 clusters", Workload(10**5, 20, clusters=5000), interfaces=("formula, pandas",)),
    fit_job("exact, 1e4 × 10, ties up to 90", Workload(10**4, 10, 7.5), "exact", ("cox.fit",)),
    # R overflows on ties this large, and no peer finishes the next two.
    fit_job("exact, 1e4 × 10, ties up to 1,800", Workload(10**4, 10, 200), "exact", peers=("Rust",)),
    fit_job("exact, 1e5 × 10, ties up to 10,000", Workload(10**5, 10, 100), "exact", peers=()),
    fit_job("exact, 1e5 × 10, ties up to 10,000, entry", Workload(10**5, 10, 100, entry=True), "exact", peers=()),
]
