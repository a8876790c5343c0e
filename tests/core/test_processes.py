"""Two real processes on loopback. This file is also the program that each of them runs."""

import json
import socket
import subprocess
import sys

import jax
import numpy as np
from numpy.testing import assert_allclose


def registry():
    """The second process has the last 47 rows, none of them an event. Strata and clusters span both."""
    rng, n = np.random.default_rng(5), 300
    X = rng.normal(size=(n, 3))
    time = np.ceil(20 * rng.exponential(np.exp(-0.5 * X[:, 0])))
    outcome = {"time": time, "start": np.floor(time * rng.uniform(0, 0.9, n)), "event": np.arange(n) % 4 > 0}
    outcome["event"][253:] = False
    return {"X": X, **outcome, "strata": rng.integers(3, size=n), "cluster": rng.integers(40, size=n)}


def results(rows):
    from hazax import CoxPH

    model = CoxPH(ties="efron").fit(**rows)
    curves = model.predict_survival(np.eye(3), [5, 20], strata=[0, 1, 2])[0]
    return [np.asarray(part).tolist() for part in (model.coef_, model.bse_, model.concordance_index_, curves)]


def test_two_processes_match_one_device():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, __file__, address, rank], stdout=subprocess.PIPE) for rank in "01"]
    try:
        outputs = [worker.communicate(timeout=240)[0].decode() for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert [worker.returncode for worker in workers] == [0, 0]
    for output in outputs:
        answers, refusal = json.loads(output.splitlines()[-1])
        for ours, theirs in zip(answers, results(registry()), strict=True):
            assert_allclose(ours, theirs, rtol=1e-10)
        assert "the same arguments, columns and dtypes" in refusal


if __name__ == "__main__":
    address, rank = sys.argv[1], int(sys.argv[2])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    import hazax

    own = {name: np.split(values, [253])[rank] for name, values in registry().items()}
    answers = results(hazax.shard_rows(**own))
    try:
        hazax.shard_rows(time=own["time"].astype([int, float][rank]))
    except ValueError as error:
        print(json.dumps([answers, str(error)]))
    jax.distributed.shutdown()
