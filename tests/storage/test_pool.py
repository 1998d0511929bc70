import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import pytest

from tokenmill.storage import pool


@pytest.fixture
def gate():
    yield (event := threading.Event())
    event.set()


def block_the_hints(gate):
    started = threading.Barrier(pool.HINT_THREADS + 1)
    for _ in range(pool.HINT_THREADS):
        pool.hint(lambda: (started.wait(10), gate.wait(10)))
    started.wait(10)


def test_calls_run_side_by_side_and_results_keep_their_order():
    together = threading.Barrier(20)
    assert pool.each(lambda n: (together.wait(10), n)[1], range(20)) == list(range(20))


def test_nesting_deeper_than_the_threads_does_not_deadlock():
    def total(depth):
        return sum(pool.each(total, [depth - 1] * 6)) if depth else 1

    assert total(4) == 6**4


def test_a_failure_cancels_the_rest_and_is_the_one_raised():
    cancel, started = threading.Event(), []

    def call(number):
        started.append(number)
        if number == 2:
            raise KeyError(number)
        assert cancel.wait(10)
        raise CancelledError

    with pytest.raises(KeyError):
        pool.each(call, range(100), 3, cancel)
    assert sorted(started) == [0, 1, 2]


def test_needed_work_does_not_queue_behind_hints(gate):
    block_the_hints(gate)
    ran = threading.Event()
    waiting = pool.hint(int)
    pool.submit(ran.set)
    assert ran.wait(5) and not waiting.done()


def test_a_waiting_hint_is_shared_cancelled_or_run_by_whoever_needs_it(gate):
    block_the_hints(gate)
    first, unwanted = pool.hint(threading.get_ident, "key"), pool.hint(pytest.fail)
    assert pool.hint(pytest.fail, "key") is first
    assert first.result() == threading.get_ident()
    assert unwanted.cancel()
    with pytest.raises(CancelledError):
        unwanted.result()


def test_a_forked_child_runs_again_what_was_running(gate):
    parent, started = os.getpid(), threading.Event()
    task = pool.submit(lambda: os.getpid() != parent or (started.set(), gate.wait(10)))
    assert started.wait(5) and not task.cancel()

    def child():
        assert task.result() is True
        assert pool.each(abs, [-1, -2]) == [1, 2]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(10)
    assert process.exitcode == 0


def test_a_task_that_has_ended_is_not_running_while_a_second_waiter_wakes():
    task = pool.Call(lambda: 7)
    task.result()
    with task._lock():
        assert task.cancel()
    assert task.result() == 7


def test_running_work_does_not_delay_an_exit():
    code = "import time; from tokenmill.storage import pool; pool.submit(lambda: time.sleep(600))"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_a_lazy_map_keeps_its_order_and_takes_few_items_ahead():
    items = iter(range(100))
    results = pool.ahead(str, items, 4)
    assert [next(results) for _ in range(3)] == ["0", "1", "2"]
    assert next(items) == 3 + 4
