import gc
import io
import os
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

os.environ["MPLBACKEND"] = "agg"
# The suite is mostly compilation, which these halve. The reference cases and the notebooks use XLA's defaults.
on_one_core = " --xla_cpu_parallel_codegen_split_count=1"  # each worker has one
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + on_one_core)
# Further devices show whether results return to the caller's, and take shards.
jax.config.update("jax_num_cpu_devices", 4)
threadpoolctl.threadpool_limits(1)  # idle BLAS threads spin on the other workers' cores
gc.set_threshold(50_000)  # tracing makes many objects, few of which are garbage


@pytest.fixture(autouse=True, scope="session")
def _share_compiled_programs(tmp_path_factory, worker_id):
    """Each program is then compiled once a run, not once for each worker and each time that the caches are cleared."""
    own = tmp_path_factory.getbasetemp()
    jax.config.update("jax_compilation_cache_dir", str((own if worker_id == "master" else own.parent) / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture
def x64():
    """Tests run with JAX's default, x64 off, unless they ask for this."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(7), 120
    age = rng.normal(60, 9, n)
    return pd.DataFrame(
        {
            "id": np.arange(n) // 3,
            "age": age,
            "dose": rng.exponential(size=n),
            "arm": rng.choice(["placebo", "low", "high"], n),
            "site": rng.choice(["north", "south"], n),
            "w": rng.uniform(0.5, 2, n),
            "time": np.ceil(10 * rng.exponential(np.exp(-0.05 * (age - 60)))),
            "event": rng.binomial(1, 0.75, n),
        }
    )


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each holds memory maps, of which Linux allows a process only so many."""
    yield
    with open("/proc/self/maps") if sys.platform == "linux" else io.StringIO() as maps:
        if sum(1 for _ in maps) > 20_000:
            jax.clear_caches()
