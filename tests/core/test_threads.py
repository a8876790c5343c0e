"""Long tables share their passes among threads, which must change no bit."""

import threading
import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from hazax import CoxPH, CoxPHCV
from hazax._core.numerics import linalg
from hazax._core.threads import _shared_out, at_once, borrowing_threads, side_by_side


@pytest.fixture
def threads():
    with threadpool_limits(3):
        yield


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_tasks_run_together_with_the_callers_settings(threads):
    meeting = threading.Barrier(3, timeout=20)

    def task(number):
        meeting.wait()
        return number, jax.enable_x64.value, np.geterr()["divide"]

    with jax.enable_x64(True), np.errstate(divide="raise"):
        assert side_by_side(task, range(3)) == [(number, True, "raise") for number in range(3)]
    assert blas_threads() == {3}


def test_blas_gets_its_threads_back_whichever_thread_ends_last(threads):
    begun, ended = threading.Event(), threading.Event()

    def ending_last():
        with borrowing_threads():
            begun.set()
            ended.wait(20)

    with borrowing_threads():
        (thread := threading.Thread(target=ending_last)).start()
        begun.wait(20)
    ended.set()
    thread.join()
    assert blas_threads() == {3}


def test_a_limit_on_blas_holds_for_hazax():
    with threadpool_limits(1):
        assert set(side_by_side(lambda _: threading.get_ident(), range(50))) == {threading.get_ident()}


def test_nested_calls_end(threads):
    table = side_by_side(lambda row: side_by_side(lambda column: row * column, range(9)), range(9))
    assert_array_equal(table, np.outer(range(9), range(9)))


def test_an_error_waits_for_the_tasks_that_have_begun(threads):
    begun, ended = threading.Event(), []

    def slow():
        begun.set()
        ended.append(threading.Event().wait(0.2))

    def failing():
        begun.wait(20)
        raise KeyError

    with pytest.raises(KeyError):
        at_once(slow, failing)
    assert ended


def test_the_first_tasks_error_comes_first(threads):
    failed = threading.Event()

    def first():
        failed.wait(20)
        raise KeyError

    def last():
        failed.set()
        raise ValueError

    with pytest.raises(KeyError):
        at_once(first, last)


def test_a_task_that_was_taken_back_is_let_go_while_the_helpers_are_busy(threads):
    meeting = threading.Barrier(3, timeout=20)

    def is_let_go(_):
        meeting.wait()
        values = np.zeros(3)
        reference = weakref.ref(values)
        at_once(values.sum, values.max)
        del values
        is_gone = reference() is None
        meeting.wait()
        return is_gone

    assert all(side_by_side(is_let_go, range(3)))


def test_products_in_parts_are_the_plain_ones(threads):
    rng = np.random.default_rng(0)
    columns, coef, values = rng.normal(size=(7, 300_001)), rng.normal(size=7), rng.normal(size=300_001)
    assert_allclose(linalg.combination(coef, columns), coef @ columns, atol=1e-13)
    assert_allclose(linalg.projection(columns, values), columns @ values, atol=1e-9)
    for weights in (values, abs(values)):
        assert_allclose(linalg.gram(columns, weights), (columns * weights) @ columns.T, atol=1e-7)


@pytest.mark.filterwarnings("ignore:The best score")
@pytest.mark.parametrize("model", [CoxPH(), CoxPHCV([1.0, 100.0], cv=2)], ids=["fit", "sweep"])
def test_the_number_of_threads_changes_no_bit(model):
    rng, n = np.random.default_rng(1), 60_000
    X = rng.normal(size=(n, 10))
    time, event = np.ceil(rng.exponential(300 * np.exp(-0.3 * X[:, 0]))), rng.random(n) < 0.7
    data = {"start": np.floor(time * rng.uniform(0, 0.9, n)), "strata": rng.integers(0, 3, n)}

    def answers(count):
        with threadpool_limits(count):
            model.fit(X, time, event, **data)
        return np.hstack([model.coef_, model.bse_, model.concordance_index_])

    assert_array_equal(answers(1), answers(3))


def test_no_task_runs_twice_if_a_thread_cannot_be_started():
    queued, runs = [], []

    class FullPool:
        def submit(self, *call):
            queued.append(call)
            raise RuntimeError("can't start new thread")

    def helper_wakes():
        function, *arguments = queued[0]
        function(*arguments)

    _shared_out([lambda: runs.append(0), helper_wakes], FullPool())
    assert runs == [0]
