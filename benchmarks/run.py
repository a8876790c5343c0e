"""Time hazax beside whichever peers are installed, and print a Markdown table."""

import argparse
import re
import sys

import analysis
import diagnostics
import fits
import gpu
import harness
import parametric
import sweeps
import training

JOBS = [*fits.JOBS, *diagnostics.JOBS, *training.JOBS, *sweeps.JOBS, *parametric.JOBS, *analysis.JOBS, *gpu.JOBS]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the workloads whose name matches this regex")
    parser.add_argument("--skip", nargs="*", default=[], help="peers or interfaces to leave out, such as R")
    options = parser.parse_args()
    print(harness.HEADER)
    agreed = [harness.run(job, options.skip) for job in JOBS if re.search(options.pattern, job.name)]
    sys.exit(0 if all(agreed) else "The answers disagree.")
