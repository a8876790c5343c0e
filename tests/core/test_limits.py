import gc
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.extend
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import hazax
from hazax import CoxPH, CoxPHCV, PenalizedCoxPHCV, TooLargeError, cox
from hazax._core import compiling


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**30))


@pytest.mark.parametrize("term", ["C(id)", "name", "C(id % 400):C(id // 250)"])
def test_a_formula_of_100_000_dummies_is_refused(term, little_memory):
    ids = np.arange(100_000)
    frame = pd.DataFrame({"time": ids, "event": 1, "id": ids, "name": np.char.add("p", ids.astype(str))})
    with pytest.raises(TooLargeError, match=r"1[06]0,000 columns of 100,000 rows.* GiB.*strata\(\) or cluster\(\)"):
        CoxPH().fit(formula=f"Surv(time, event) ~ {term}", data=frame)


def test_a_dense_information_that_cannot_fit_is_refused(little_memory):
    X, time, event = np.random.default_rng(0).normal(size=(10, 20_000)), np.arange(1, 11), np.ones(10)
    risk = hazax.risk_sets(time, event)
    for job in [
        lambda: CoxPH().fit(X, time, event),
        lambda: cox.fit(X, risk),
        lambda: cox.information(0 * X[0], X, risk),
        lambda: hazax.AFTRegression().fit(X, time, event),
    ]:
        with pytest.raises(TooLargeError, match=r"20,00\d × 20,00\d .* GiB.*PenalizedCoxPH"):
            job()


def test_a_huge_prediction_is_refused(frame, little_memory):
    rows, times = np.zeros((200_000, 1)), np.arange(1.0, 5000)
    for model in (CoxPH(), hazax.AFTRegression(), hazax.MultiStateCox()):
        model.fit(frame[["age"]].to_numpy(), frame.time, frame.event)
        with pytest.raises(TooLargeError, match=r"200,000 rows at 4,999 times.*in batches"):
            model.predict_survival(rows, times)


@pytest.mark.parametrize(
    "job",
    [
        lambda n: hazax.AalenJohansen().fit(n, n % 5000),
        lambda n: hazax.KaplanMeier().fit(n, n > 0, n % 5000).predict_survival(),
        lambda n: hazax.PiecewiseExponentialRegression(n[50::60]).fit(np.c_[n % 7], n, n > 0),
        lambda n: CoxPHCV(cv=50_000).fit(np.c_[n % 7], n, n > 0),
        lambda n: hazax.PenalizedCoxPH().path(np.outer(n[:20] % 7, n), n[:20], n[:20] > 0, n_alphas=100_000),
        lambda n: hazax.split_episodes(pd.DataFrame({"time": n, "event": 1}), n[::2]),
    ],
)
def test_other_huge_jobs_are_refused(job, little_memory):
    with pytest.raises(TooLargeError, match="GiB"):
        job(np.arange(1, 100_001))


def test_more_rows_than_32_bits_can_number_are_refused():
    ones = np.broadcast_to(1.0, 2**31)
    with pytest.raises(TooLargeError, match="32 bits"):
        hazax.risk_sets(ones, ones)


@pytest.mark.parametrize(
    ("group", "file", "no_limit"),
    [
        ("0::/", "memory.max", "max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max", "max"),
        ("4:memory:/slurm/job_7", "memory/slurm/job_7/memory.limit_in_bytes", 2**63 - 4096),
        ("4:memory:/docker/not-mounted", "memory/memory.limit_in_bytes", 2**63 - 4096),
    ],
)
def test_a_container_or_job_limit_counts(tmp_path, monkeypatch, group, file, no_limit):
    (own := tmp_path / "cgroup").write_text(f"5:cpu,cpuacct:/\n{group}\n")
    (limit := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    limit.write_text(f"{2**29}\n")
    monkeypatch.setattr("hazax._core.memory._OWN_GROUPS", own)
    monkeypatch.setattr("hazax._core.memory._GROUPS", tmp_path)
    with pytest.raises(TooLargeError):
        hazax._core.memory.check_fits(2**29, "This needs", "")
    limit.write_text(f"{no_limit}\n")
    hazax._core.memory.check_fits(2**29, "This needs", "")


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("model", [CoxPHCV([1e3, 30, 1e-3], cv=3), PenalizedCoxPHCV(n_alphas=8, cv=3)], ids=type)
def test_ctrl_c_ends_a_sweep_and_leaves_it_unfitted(model, frame, monkeypatch, interruptible):
    data, threads = (frame[["age", "dose"]], frame.time, frame.event), threading.active_count()
    model.fit(*data)
    once = iter([lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)])
    monkeypatch.setattr("hazax.estimators.progress._Progress.update", lambda *_: next(once, lambda: None)())
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        _ = model.coef_
    assert threading.active_count() == threads


def test_threads_do_not_disturb_each_other(frame):
    def job(seed):
        rows = frame.sample(100, random_state=seed)
        model = CoxPH(ties=["efron", "breslow"][seed % 2], device=["cpu", "all"][seed % 3 == 0])
        model.fit(formula="Surv(time, event) ~ center(age) + arm", data=rows)
        assert jax.numpy.ones(1).dtype == np.float32
        return model.predict_survival(frame, [3])[0]

    with ThreadPoolExecutor(6) as threads:
        assert_array_equal(list(threads.map(job, range(24))), list(map(job, range(24))))


def live_programs():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


def test_200_fits_of_different_sizes_share_a_few_programs():
    data, before = reference.sample(0, 440, 2), live_programs()
    for n in range(240, 440):
        CoxPH().fit(data.X[:n], data.time[:n], data.event[:n])
    assert live_programs() - before <= 4


def test_programs_for_old_shapes_are_released():
    double, before = compiling.kernel(lambda values: 2 * values), live_programs()
    for n in range(2 * compiling._MOST_PROGRAMS):
        assert np.asarray(double(np.ones(n))).sum() == 2 * n
    assert live_programs() - before <= compiling._MOST_PROGRAMS


FORKS = """
import os, numpy as np, hazax
X, time, event = np.arange(9.0)[:, None] % 4, np.arange(1, 10), np.ones(9)
model, reader, writer = hazax.CoxPH().fit(X, time, event), *os.pipe()
if not os.fork():
    __import__("signal").alarm(60)
    try:
        said = f"{model.predict(X).shape} "
        hazax.AFTRegression().fit(X, time, event)
    except RuntimeError as error:
        os.write(writer, (said + str(error)).encode())
    os._exit(0)
os.close(writer)
print(os.read(reader, 999).decode())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_process_predicts_and_is_told_to_spawn_for_a_fit():
    printed = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("(9,) This process was forked")
    assert "spawn" in printed
