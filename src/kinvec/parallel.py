"""Thread counts, an interrupt-safe thread pool, and a shared limit on BLAS threads."""

import _thread
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

# The files that hold the CPU quota and its period, in cgroup v2 and v1.
_CPU_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])

type _JobQueue = SimpleQueue[Callable[[], None] | None]  # None is the shutdown sentinel


def count_available_cores() -> int:
    """Return the number of cores that this process's CPU affinity and cgroup quota allow."""
    get_affinity = getattr(os, "sched_getaffinity", None)
    core_count = len(get_affinity(0)) if get_affinity else os.cpu_count() or 1
    for file_names in _CPU_QUOTA_FILES:
        try:
            cpu_quota_text = " ".join(
                Path("/sys/fs/cgroup", file_name).read_text() for file_name in file_names
            )
            quota_microseconds, period_microseconds = map(int, cpu_quota_text.split())
        except (OSError, ValueError):  # this cgroup version is absent, or has no quota
            continue
        if quota_microseconds > 0:
            core_count = min(core_count, math.ceil(quota_microseconds / period_microseconds))
    return core_count


@cache
def get_search_thread_count() -> int:
    """Return the available core count, capped by OMP_NUM_THREADS as in BLAS and faiss."""
    thread_limit, core_count = os.environ.get("OMP_NUM_THREADS", ""), count_available_cores()
    return min(max(int(thread_limit), 1), core_count) if thread_limit.isdecimal() else core_count


class Job[Result]:
    """A function call and its future result. At most one thread may wait for the result."""

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function, self._is_done = function, False
        self._error: BaseException | None = None
        self._completion_lock = threading.Lock()  # held until the function returns or raises
        self._completion_lock.acquire()

    def run_function(self) -> None:
        """Call the function on the current thread, and store its result or exception."""
        try:
            self._result = self._function()
        except BaseException as error:
            self._error = error
        del self._function
        self._is_done = True
        self._completion_lock.release()

    def wait_until_done(self, timeout: float = -1) -> bool:
        """Return whether the job finished within `timeout` seconds; -1 waits indefinitely."""
        return self._is_done or self._completion_lock.acquire(timeout=timeout)

    def get_result(self) -> Result:
        """Wait for the job, then return its result or raise its exception."""
        self.wait_until_done()
        if self._error is not None:
            raise self._error
        return self._result


def start_daemon_thread(target: Callable[[], object]) -> threading.Thread:
    """Return a started daemon thread that runs `target`, safely under `KeyboardInterrupt`.

    An interrupt inside `Thread.start` can leave one of `threading`'s locks held, which blocks every
    later thread start, or be replaced by a `RuntimeError`. So `start` runs on a low-level thread,
    where Python never calls signal handlers.
    """
    thread = threading.Thread(target=target, daemon=True)
    start_job = Job(thread.start)
    _thread.start_new_thread(start_job.run_function, ())
    start_job.get_result()
    return thread


class ThreadPool:
    """A thread pool that is safe against `KeyboardInterrupt` at any point in the caller.

    With `concurrent.futures`, an interrupt can leave the caller holding a lock that the workers
    need, which deadlocks the process. These workers block only on an atomic `SimpleQueue`.
    """

    def __init__(self, thread_count: int) -> None:
        self._max_thread_count = thread_count
        self._job_queue: _JobQueue = SimpleQueue()
        self._workers: list[threading.Thread] = []
        # `close()` waits for the submitted jobs. It also runs at interpreter exit.
        self.close = weakref.finalize(self, _stop_workers, self._job_queue, self._workers)

    def submit_job[Result](self, function: Callable[[], Result]) -> Job[Result]:
        """Queue a call of `function`, and return its `Job`. Jobs start in submission order."""
        if len(self._workers) < self._max_thread_count:
            self._workers.append(start_daemon_thread(partial(_run_worker, self._job_queue)))
        job = Job(function)
        self._job_queue.put(job.run_function)
        return job


def _run_worker(job_queue: _JobQueue) -> None:
    while run_job := job_queue.get():
        run_job()
        del run_job  # releases the job's result, which may be large
    job_queue.put(None)  # passes the sentinel to the next worker


def _stop_workers(job_queue: _JobQueue, workers: list[threading.Thread]) -> None:
    job_queue.put(None)
    for worker in workers:
        if worker is not threading.current_thread():  # the finalizer may run on a worker
            worker.join()


def run_jobs_in_order[Result](
    functions: Iterable[Callable[[], Result]], thread_count: int
) -> Iterator[Result]:
    """Yield the results of `functions` in order, with a lookahead of `2 * thread_count` jobs."""
    if thread_count == 1:
        yield from (function() for function in functions)
        return
    with closing(ThreadPool(thread_count)) as pool:
        pending_jobs: deque[Job[Result]] = deque()
        for function in functions:
            pending_jobs.append(pool.submit_job(function))
            if len(pending_jobs) > 2 * thread_count:
                yield pending_jobs.popleft().get_result()
        yield from (job.get_result() for job in pending_jobs)


def run_in_parallel(function: Callable[[int], object], partition_count: int) -> None:
    """Call `function(i)` for each `i < partition_count`, on this thread and a persistent pool."""
    if partition_count == 1:
        function(0)
        return
    pool = _get_persistent_pool(os.getpid())
    jobs = [
        pool.submit_job(partial(function, partition_index))
        for partition_index in range(1, partition_count)
    ]
    try:
        function(0)
    finally:
        for job in jobs:
            job.get_result()


@cache
def _get_persistent_pool(process_id: int) -> ThreadPool:
    """Return the pool of `process_id`. A forked process does not inherit its parent's threads."""
    pool = ThreadPool(count_available_cores())
    pool.close.atexit = False  # the pool is idle between calls, and an exit handler may use it
    return pool


class _SharedBlasLimit:
    """Limits BLAS to one thread while at least one holder is registered.

    One worker thread makes every change. That serializes them without a lock that an interrupt
    could leak, and threadpoolctl ignores changes to OpenBLAS from a second thread.
    """

    def __init__(self) -> None:
        self._holders: set[object] = set()
        self._active_limit = ExitStack()
        self._pool = ThreadPool(1)
        self._pool.close.atexit = False  # an exit handler may still call BLAS
        # An empty job starts the worker before concurrent callers can race to start two.
        self._pool.submit_job(int).get_result()
        self.controller = _create_blas_controller()

    def acquire_limit(self, holder: object) -> None:
        """Register `holder`, and block until BLAS is limited to one thread."""
        self._pool.submit_job(partial(self._add_holder, holder)).get_result()

    def release_limit(self, holder: object) -> None:
        """Unregister `holder`, and restore the original BLAS limit if no holder remains."""
        self._pool.submit_job(partial(self._remove_holder, holder)).get_result()

    def _add_holder(self, holder: object) -> None:
        if not self._holders:
            self._active_limit.enter_context(self.controller.limit(limits=1))
        self._holders.add(holder)

    def _remove_holder(self, holder: object) -> None:
        self._holders.discard(holder)
        if not self._holders:
            self._active_limit.close()


_blas_limits_by_process_id: dict[int, _SharedBlasLimit] = {}


def _create_blas_controller() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _get_shared_blas_limit() -> _SharedBlasLimit:
    """Return this process's `_SharedBlasLimit`. `functools.cache` could race and create two."""
    process_id = os.getpid()
    if process_id not in _blas_limits_by_process_id:
        _blas_limits_by_process_id.setdefault(process_id, _SharedBlasLimit())
    return _blas_limits_by_process_id[process_id]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread while kinvec's threads call it. Blocks may nest and overlap."""
    shared_limit, holder = _get_shared_blas_limit(), object()
    try:
        shared_limit.acquire_limit(holder)
        # The limits of MKL and of OpenMP builds are thread-local, so the caller sets its own too.
        local_limit = shared_limit.controller.limit(limits=1)
        try:
            yield
        finally:
            local_limit.restore_original_limits()
    finally:
        shared_limit.release_limit(holder)
