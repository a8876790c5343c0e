"""A new process that imports a package, fits a formula to 200 rows and prints the summary."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import pandas as pd
from fits import columns_of
from harness import Contender, Job
from workloads import Workload

PROGRAMS = {
    "hazax": """
import hazax
model = hazax.CoxPH(ties="efron").fit(formula="Surv(time, event) ~ x1 + x2 + x4 + C(x0) + arm", data=frame)
print(model.summary(), model.log_likelihood_, sep="\\n")
""",
    "lifelines": """
import lifelines
model = lifelines.CoxPHFitter().fit(frame, "time", "event", formula="x1 + x2 + x4 + C(x0) + arm")
model.print_summary()
print(model.log_likelihood_)
""",
}


def new_process(data, package, cached=False):
    table = pd.DataFrame(columns_of(data)).assign(arm=lambda frame: frame.x3.gt(0).map({True: "drug", False: "none"}))
    program = "import sys, pandas\nframe = pandas.read_csv(sys.stdin)" + PROGRAMS[package]

    folder = tempfile.TemporaryDirectory()

    def call():
        cache = {"JAX_COMPILATION_CACHE_DIR": folder.name, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        options = {"capture_output": True, "text": True, "check": True, "env": os.environ | (cache if cached else {})}
        began, command = time.perf_counter(), [sys.executable, "-c", program]
        output = subprocess.run(command, input=table.to_csv(), **options).stdout
        return {"seconds": time.perf_counter() - began, "answer": [json.loads(output.splitlines()[-1])]}

    return call


JOBS = [
    Job(
        "new process, 200 × 5",
        Workload(200, 5),
        {
            "formula, pandas": Contender(partial(new_process, package="hazax")),
            "with JAX's disk cache": Contender(partial(new_process, package="hazax", cached=True)),
        },
        {"lifelines": Contender(partial(new_process, package="lifelines"), "lifelines")},
    )
]
