"""`limit_blas_threads` restores the BLAS thread count, also when its contexts overlap."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from kinvec import parallel
from kinvec.parallel import limit_blas_threads


@pytest.fixture
def get_thread_counts(monkeypatch):
    """Return a function that lists each BLAS library's thread count in the calling thread."""
    monkeypatch.setattr(parallel, "_blas_limits_by_process_id", {})
    blas_controller = parallel._create_blas_controller()

    def get_thread_counts():
        return [library_info["num_threads"] for library_info in blas_controller.info()]

    if max(get_thread_counts(), default=1) == 1:
        pytest.skip("needs a BLAS library that uses several threads")
    return get_thread_counts


def test_overlapping_blocks_keep_the_limit_until_the_last_one_restores_it(get_thread_counts):
    first_block, second_block = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:

        def get_counts_by_thread():
            pools = first_thread, second_thread
            return [pool.submit(get_thread_counts).result() for pool in pools]

        original_counts = get_counts_by_thread()
        first_thread.submit(lambda: first_block.enter_context(limit_blas_threads())).result()
        second_thread.submit(lambda: second_block.enter_context(limit_blas_threads())).result()
        first_thread.submit(first_block.close).result()
        assert set(get_counts_by_thread()[1]) == {1}
        second_thread.submit(second_block.close).result()
        assert get_counts_by_thread() == original_counts


def test_concurrent_first_calls_restore_the_thread_count(get_thread_counts):
    original_counts, barrier = get_thread_counts(), threading.Barrier(8)

    def collect_limited_counts(_):
        barrier.wait(60)
        thread_counts = set()
        for _ in range(30):
            with limit_blas_threads():
                thread_counts.update(get_thread_counts())
        return thread_counts

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(collect_limited_counts, range(8))) == [{1}] * 8
    assert get_thread_counts() == original_counts


def test_an_exception_in_nested_blocks_restores_the_thread_count(get_thread_counts):
    original_counts = get_thread_counts()
    with pytest.raises(KeyboardInterrupt), limit_blas_threads():
        with limit_blas_threads():
            pass
        assert set(get_thread_counts()) == {1}
        raise KeyboardInterrupt
    assert get_thread_counts() == original_counts


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_the_limit_works_after_a_fork_and_in_an_exit_handler(run_python):
    script_source = """
import atexit, os, numpy, threadpoolctl
from kinvec.parallel import limit_blas_threads

def print_limit():
    with limit_blas_threads():
        print({library["num_threads"] for library in threadpoolctl.threadpool_info()}, flush=True)

atexit.register(print_limit)
print_limit()
if os.fork():
    os.wait()
else:
    print_limit()
"""
    assert run_python("-W", "ignore", "-c", script_source) == (0, "{1}\n" * 4, "")
