"""Cumulative incidences from a Cox model for each cause, beside R's `survfit`. The fit is not timed."""

from functools import partial

import numpy as np
from analysis import TIMES
from fits import formula_for, run_r, through
from harness import Contender, Job
from workloads import Workload

N_PREDICTED = 4


def with_causes(data, count):
    return data | {"event": data["event"] * (1 + np.arange(len(data["time"]), dtype=np.int32) % count)}


def ours(data, n_causes, convert):
    from hazax import MultiStateCox

    arguments = convert(with_causes(data, n_causes))
    model, rows = MultiStateCox().fit(**arguments), arguments.get("data", arguments.get("X"))[:N_PREDICTED]
    return lambda: [model.predict_cumulative_incidence(rows, TIMES)[0]]


def in_r(data, n_causes):
    script = f"""
    frame$event <- factor(frame$event); frame$id <- seq_len(nrow(frame))
    fit <- coxph({formula_for(data)}, frame, id = id, ties = "breslow", robust = FALSE)
    began <- Sys.time(); curves <- survfit(fit, head(frame, {N_PREDICTED}), se.fit = FALSE); seconds <- since(began)
    answer <- aperm(curves$pstate[findInterval(c({", ".join(map(str, TIMES))}), curves$time), , -1], c(3, 1, 2))
    """
    shape = (N_PREDICTED, len(TIMES), n_causes)
    return partial(run_r, script, with_causes(data, n_causes), lambda numbers: [numbers.reshape(shape)])


def incidence_job(name, workload, n_causes):
    own, peer = through(ours, n_causes=n_causes), Contender(partial(in_r, n_causes=n_causes), "Rscript")
    return Job(f"{N_PREDICTED} incidences of {n_causes} causes, {name}", workload, own, {"R": peer})


JOBS = [
    incidence_job("500 × 2", Workload(500, 2), 2),
    *(incidence_job("1e5 × 2, untied", Workload(10**5, 2, None), count) for count in (2, 20)),
]
