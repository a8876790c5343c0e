"""Fits from Torch and CuPy arrays on a CUDA GPU, beside statgpu's. Without a GPU there are no jobs."""

import shutil
from functools import partial

import numpy as np
from harness import Contender, Job
from workloads import Workload


def on_gpu(data, library):
    module = __import__(library)
    options = {"device": "cuda"} if library == "torch" else {}
    return {name: module.asarray(values, **options) for name, values in data.items()}


def ours(data, library):
    from hazax import CoxPH

    arguments = on_gpu(data, library)
    return lambda: [CoxPH().fit(**arguments).coef_.tolist()]


def statgpu(data):
    from statgpu.survival import CoxPH

    arguments = on_gpu(data, "cupy")
    return lambda: [np.array(CoxPH(device="cuda").fit(**arguments).coef_.tolist())]


OURS = {name: Contender(partial(ours, library=name.lower()), name.lower()) for name in ("Torch", "CuPy")}
JOBS = [
    Job("GPU, 1e5 × 20", Workload(10**5, 20), OURS, {"statgpu": Contender(statgpu, "statgpu")}),
    Job("GPU, 1e6 × 20", Workload(10**6, 20), OURS, {}),
    Job("GPU, 1e6 × 20, (start, stop], 20 strata", Workload(10**6, 20, entry=True, strata=20), OURS, {}),
    Job("GPU, 1e7 × 20", Workload(10**7, 20), OURS, {}),
]
if not shutil.which("nvidia-smi"):
    JOBS = []
