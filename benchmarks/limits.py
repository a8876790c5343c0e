"""Memory over 200 fits that each compile a program, and how long Ctrl-C takes to stop a sweep or a fit."""

import os
import signal
import threading
import time

import jax.numpy as jnp
import psutil
from workloads import Workload

import hazax


def memory_over_fits():
    """On JAX arrays, since fits on host data share their programs."""
    for index in range(201):
        data = Workload(100 + 7 * index, 2 + index % 9, seed=index).make()
        hazax.cox.fit(jnp.asarray(data["X"]), hazax.risk_sets(data["time"], data["event"]))
        if index % 50 == 0:
            print(f"after {index + 1} shapes: {psutil.Process().memory_info().rss / 2**20:,.0f} MiB")


def time_to_stop(model, workload, after=15):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    data, timer = workload.make(), threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    began = time.perf_counter()
    timer.start()
    try:
        model.fit(**data)
    except KeyboardInterrupt:
        print(f"{model!r} on {workload.rows:,} × {workload.columns:,}: {time.perf_counter() - began - after:.1f} s")
    else:
        timer.cancel()
        print(f"{model!r} ended before Ctrl-C")


if __name__ == "__main__":
    time_to_stop(hazax.CoxPHCV(), Workload(400_000, 50))
    time_to_stop(hazax.PenalizedCoxPHCV(), Workload(200_000, 200))
    time_to_stop(hazax.PenalizedCoxPHCV(), Workload(2000, 5000, signals=500))
    time_to_stop(hazax.CoxPH(ties="exact"), Workload(400_000, 10, 100))
    memory_over_fits()
