"""Dynamic batching: concurrent single queries are executed in one vectorized call."""

import asyncio
import time
from collections.abc import Callable, Sequence

_MAX_INLINE_SECONDS = 0.005  # the maximum time for which a batch may block the event loop
_PEAK_DECAY = 0.98  # the factor by which the recorded peak CPU time decays per batch
_MAX_BATCH_SIZE = 256


class RequestBatcher[Query, Result]:
    """Batches the queries that arrive while the previous batch runs, so it adds no delay.

    With `allow_inline`, batches run on the event loop while their measured CPU time is short,
    which avoids a thread handoff.
    """

    def __init__(
        self, execute_batch: Callable[[list[Query]], Sequence[Result]], allow_inline: bool
    ) -> None:
        self._execute_batch, self._allow_inline = execute_batch, allow_inline
        self._queue: list[tuple[Query, asyncio.Future[Result | Exception]]] = []
        self._drain_task: asyncio.Task[None] | None = None
        self._peak_seconds = _MAX_INLINE_SECONDS  # a decaying maximum of the CPU time per batch

    def submit_query(self, query: Query) -> asyncio.Future[Result | Exception]:
        """Enqueue `query`. The future's value is its result, or the exception of its batch."""
        loop = asyncio.get_running_loop()
        self._queue.append((query, future := loop.create_future()))
        self._drain_task = self._drain_task or loop.create_task(self._drain_queue())
        return future

    async def _drain_queue(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:_MAX_BATCH_SIZE], self._queue[_MAX_BATCH_SIZE:]
            results = await self._run_batch([query for query, _ in batch])
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
        self._drain_task = None

    async def _run_batch(self, queries: list[Query]) -> Sequence[Result | Exception]:
        try:
            if self._allow_inline and self._peak_seconds < _MAX_INLINE_SECONDS:
                return self._execute_and_time(queries)
            return await asyncio.to_thread(self._execute_and_time, queries)
        except Exception as error:
            return [error] * len(queries)

    def _execute_and_time(self, queries: list[Query]) -> Sequence[Result]:
        start_time = time.thread_time()
        results = self._execute_batch(queries)
        self._peak_seconds = max(time.thread_time() - start_time, _PEAK_DECAY * self._peak_seconds)
        return results
