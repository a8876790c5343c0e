"""Whole scripts, each timed in a new process with its imports."""

import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from fits import columns_of
from harness import Contender, Job
from workloads import Workload

SCRIPTS = Path(__file__).parent / "scripts"
COMMANDS = {"hazax": [sys.executable], "lifelines": [sys.executable], "R": ["Rscript"]}


def table_of(data):
    table = pd.DataFrame(columns_of(data))
    return table.assign(arm=table.x3.gt(0).map({True: "drug", False: "none"})).to_csv(index=False)


def run_script(name, package, table, terms, cache=None):
    """The script's last line holds the numbers on which the packages must agree."""
    (script,) = SCRIPTS.glob(f"{name}_in_{package}.*")
    caching = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"} if cache else {}
    options = {"capture_output": True, "text": True, "check": True, "env": os.environ | caching}
    began = time.perf_counter()
    output = subprocess.run([*COMMANDS[package], script, *terms], input=table, **options).stdout
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "answer": [[float(number)] for number in output.splitlines()[-1].split()]}


def new_process(data, name, package, terms):
    """pip keeps the bytecode of what it installs, but not of a checkout."""
    compileall.compile_dir(Path(importlib.util.find_spec("hazax").origin).parent, quiet=1)
    return partial(run_script, name, package, table_of(data), terms)


def with_disk_cache(data, name, terms, other_terms):
    """Every run starts from a cache that holds only what the script compiled for other terms and fewer rows."""
    folder, table = tempfile.TemporaryDirectory(), table_of(data)
    cache, filled = Path(folder.name, "cache"), Path(folder.name, "filled")
    fewer = {field: values[: len(values) * 9 // 10] for field, values in data.items()}
    run_script(name, "hazax", table_of(fewer), other_terms, str(cache))
    cache.rename(filled)

    def call(kept=folder):
        shutil.rmtree(cache, ignore_errors=True)
        shutil.copytree(filled, cache)
        return run_script(name, "hazax", table, terms, str(cache))

    return call


def script_job(title, workload, name, terms, other_terms, peers):
    plain = partial(new_process, name=name, terms=terms)
    ours = {
        "formula, pandas": Contender(partial(plain, package="hazax")),
        "with JAX's disk cache": Contender(partial(with_disk_cache, name=name, terms=terms, other_terms=other_terms)),
    }
    needs = {"lifelines": "lifelines", "R": "Rscript"}
    return Job(title, workload, ours, {peer: Contender(partial(plain, package=peer), needs[peer]) for peer in peers})


JOBS = [
    script_job(
        "new process, one fit, 200 × 5",
        Workload(200, 5),
        "fit",
        ["x1", "x2", "x4", "C(x0)", "arm"],
        ["x1", "arm"],
        ["lifelines"],
    ),
    script_job(
        "new process, an analysis, 2,982 × 10",
        Workload(2982, 10),
        "analysis",
        ["x1", "x2", "x4", "x5", "x7", "arm", "x8", "x9"],
        ["x8", "x7", "x5", "x4", "x2"],
        ["lifelines", "R"],
    ),
]
