"""Time hazax beside whichever peers are installed, and print a Markdown table."""

import argparse
import importlib.metadata
import os
import platform
import re
import sys

import analysis
import diagnostics
import estimates
import figures
import fits
import flexible
import gpu
import guides
import harness
import multistate
import networks
import others
import parametric
import predictions
import readouts
import startup
import sweeps
import training

SECTIONS = {
    "Start-up": startup,
    "Cox fits": fits,
    "Flexible effects and families": flexible,
    "Diagnostics": diagnostics,
    "Predictions and refits": predictions,
    "Training and transforms": training,
    "Networks": networks,
    "Penalties": sweeps,
    "Simulation and parametric fits": parametric,
    "Curves, metrics, Fine-Gray and frailty": analysis,
    "Multi-state predictions": multistate,
    "Estimates with errors": estimates,
    "Other estimators and tools": others,
    "Pure diagnostics, tests and other predictions": readouts,
    "Figures": figures,
    "Guides": guides,
    "GPU": gpu,
}
PACKAGES = ("jax", "numpy", "survival", "lifelines", "scikit-survival", "torch", "torchsurv", "pycox", "gen_surv")


def preamble():
    installed = {one.name.lower(): one.version for one in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        "# All the benchmarks\n\n"
        "`benchmarks/run.py` writes this file, and [the manual](../docs/benchmarks.md) gives the method.\n\n"
        f"It ran on {os.cpu_count()} cores ({platform.machine()}), with Python {platform.python_version()}, {versions}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the workloads whose 'section: name' matches")
    parser.add_argument("--skip", nargs="*", default=[], help="peers or interfaces to leave out, such as R")
    options, agreed = parser.parse_args(), []
    print(preamble())
    for title, module in SECTIONS.items():
        if jobs := [job for job in module.JOBS if re.search(options.pattern, f"{title}: {job.name}")]:
            print(f"\n## {title}\n\n{harness.HEADER}")
            agreed += [harness.run(job, options.skip) for job in jobs]
    sys.exit(0 if all(agreed) else "The answers disagree.")
