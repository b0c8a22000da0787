import itertools
import os
import sys
import threading
import time
from functools import partial

import pytest

from kinvec.parallel import run_in_parallel, run_jobs_in_order
from kinvec.training.loop import TrainingLoop


def test_results_are_ordered_and_the_lookahead_is_bounded():
    def run_job(index):
        started_indices.append(index)
        time.sleep(index % 3 / 1e3)
        return index

    started_indices = []
    jobs = (partial(run_job, index) for index in range(40))
    for index, result in enumerate(run_jobs_in_order(jobs, 3)):
        assert result == index
        assert len(started_indices) <= index + 7
    assert sorted(started_indices) == list(range(40))


def run_as_ordered_jobs(job):
    list(run_jobs_in_order([job] * 6, 2))


def run_as_partitions(job):
    run_in_parallel(lambda partition: partition and job(), 3)


def run_in_training_loop(job):
    with TrainingLoop(1, 1, 2, None) as loop:
        loop.run_in_threads([job] * 2)
        loop.run_in_threads([job] * 2)


JOB_RUNNERS = [run_as_ordered_jobs, run_as_partitions, run_in_training_loop]


@pytest.mark.parametrize("run_job", JOB_RUNNERS)
def test_a_job_exception_propagates_to_the_caller(run_job):
    with pytest.raises(ZeroDivisionError):
        run_job(lambda: 1 / 0)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("run_job", JOB_RUNNERS)
def test_keyboard_interrupt_at_any_point_causes_no_deadlock(run_job):
    """Python handles signals on entry to a function and on return from a built-in."""

    def run_with_interrupt(interrupt_index, interrupt_log):
        event_counter = itertools.count()

        def inject_interrupt(frame, event, _):
            if event in ("call", "c_return") and next(event_counter) == interrupt_index:
                interrupt_log.append(interrupt_index)
                raise KeyboardInterrupt

        sys.setprofile(inject_interrupt)
        try:
            run_job(partial(time.sleep, 1e-4))
        except BaseException as error:
            interrupt_log.append(error.__context__ or error)
        finally:
            sys.setprofile(None)

    for interrupt_index in itertools.count():
        interrupt_log = []  # the index of the injected interrupt, then any exception
        thread = threading.Thread(
            target=run_with_interrupt, args=(interrupt_index, interrupt_log), daemon=True
        )
        thread.start()
        thread.join(60)
        assert not thread.is_alive(), interrupt_index
        assert all(isinstance(error, KeyboardInterrupt) for error in interrupt_log[1:])
        if not interrupt_log:
            break
    assert interrupt_index > 10


SIGNAL_LOOP_SCRIPT = """
import faulthandler, random, signal, sys
from kinvec.parallel import run_jobs_in_order

def raise_interrupt(*_):
    global is_armed
    if is_armed:
        is_armed = False
        raise KeyboardInterrupt

faulthandler.dump_traceback_later(120, exit=True)
sys.unraisablehook = lambda _: None  # an interrupt inside a finalizer is discarded
signal.signal(signal.SIGALRM, raise_interrupt)
random.seed(0)
interrupt_count = 0
while interrupt_count < 4000:
    try:
        is_armed = True
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 2e-4))
        while is_armed:
            list(run_jobs_in_order([int] * 2, 2))
    except KeyboardInterrupt:
        interrupt_count += 1
print(list(run_jobs_in_order([int] * 2, 2)))
"""


@pytest.mark.skipif(os.name == "nt", reason="uses a POSIX interval timer")
def test_real_signals_raise_only_keyboard_interrupt_and_never_deadlock(run_python):
    """A timer's signal handler raises `KeyboardInterrupt` at random points of a pool's lifetime."""
    assert run_python("-c", SIGNAL_LOOP_SCRIPT) == (0, "[0, 0]\n", "")


def test_a_thread_start_failure_propagates_to_the_caller(monkeypatch):
    def fail_to_start(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    with pytest.raises(RuntimeError, match="can't start"):
        run_as_ordered_jobs(int)


def test_python_exits_with_unconsumed_results_and_after_a_fork(run_python):
    script_source = """
import os, time
from kinvec.parallel import run_in_parallel, run_jobs_in_order
results = run_jobs_in_order([lambda: time.sleep(0.01)] * 99, 2)
next(results), run_in_parallel(int, 2)
if hasattr(os, "fork") and os.fork():
    print(os.wait()[1])
run_in_parallel(int, 2)
"""
    assert run_python("-W", "ignore", "-c", script_source) in [(0, "0\n", ""), (0, "", "")]
