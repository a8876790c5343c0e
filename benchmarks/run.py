"""Time hazax beside whichever peers are installed, and print a Markdown table."""

import argparse
import re
import sys

import analysis
import diagnostics
import estimates
import figures
import fits
import flexible
import gpu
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
    "GPU": gpu,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the workloads whose 'section: name' matches")
    parser.add_argument("--skip", nargs="*", default=[], help="peers or interfaces to leave out, such as R")
    options, agreed = parser.parse_args(), []
    for title, module in SECTIONS.items():
        if jobs := [job for job in module.JOBS if re.search(options.pattern, f"{title}: {job.name}")]:
            print(f"\n## {title}\n\n{harness.HEADER}")
            agreed += [harness.run(job, options.skip) for job in jobs]
    sys.exit(0 if all(agreed) else "The answers disagree.")
