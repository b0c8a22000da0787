"""Compiled exact search, which bounds scores with an int8-quantized copy of the matrix."""

import threading
from functools import partial

import numpy as np

from kinvec.kernels import quantized_top_k
from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.kernels.quantized_top_k import (
    QUERIES_PER_GROUP,
    ROWS_PER_PANEL,
    PanelMatrix,
    QueryBatch,
    search_panels,
)
from kinvec.kernels.simd_int8 import HAS_INT8_DOT_PRODUCT
from kinvec.parallel import run_in_parallel, run_jobs_in_order
from kinvec.search.top_k import ScoreAdjustments, TopKResult
from kinvec.typing import Array, BoolArray, FloatArray, Int32Array, Int64Array

_QUERY_BLOCK_BYTES = 1 << 15  # the size of the int8 queries that share one scan of the rows
_MIN_QUERY_BLOCK_SIZE = 64  # the lower bound on the block size limit, for any dimension
_MIN_BYTES_PER_THREAD = 1 << 23  # a shorter scan does not amortize starting a thread
_MIN_QUERIES_PER_THREAD = 16  # below this query count, threads partition the rows instead
_CENTROID_SAMPLE_SIZE = 4096  # rows
_MAX_DIM = 1 << 15  # int8 dot products of this length fit in int32
_ALLOW_ALL_MASK = np.zeros(0, np.bool_)


class Int8Index:
    """An exact top-k index over `matrix` that prunes rows with int8 upper bounds on scores.

    `scales` and `bias` must be finite, except that a bias of -inf excludes its row.
    """

    def __init__(self, matrix: Array, scales: FloatArray, bias: FloatArray) -> None:
        dim, sample_slice = (
            matrix.shape[1],
            slice(None, None, len(matrix) // _CENTROID_SAMPLE_SIZE + 1),
        )
        centroid = create_aligned_matrix(1, dim)[0]
        centroid[:dim] = (matrix[sample_slice] * scales[sample_slice, None]).mean(
            axis=0, dtype=np.float64
        )
        matrix, scales, bias = map(_to_read_only_view, (matrix, scales, bias))
        self._matrix = PanelMatrix(
            matrix.view(np.uint8), dim, scales, bias, centroid, *_allocate_panels(0, dim)
        )
        self.supports_quantization = HAS_INT8_DOT_PRODUCT and dim <= _MAX_DIM
        self._quantization_lock = threading.Lock()

    def quantize_rows(self, thread_count: int) -> None:
        """Build the int8 copy of the matrix with `thread_count` threads, unless it exists."""
        with self._quantization_lock:
            if len(self._matrix.panels) or not self.supports_quantization:
                return
            row_count, centroid = len(self._matrix.matrix_bytes), self._matrix.centroid
            panels, bound_terms = _allocate_panels(row_count, self._matrix.dim)
            matrix = self._matrix._replace(panels=panels, bound_terms=bound_terms)
            partition_offsets = [row_count * i // thread_count for i in range(thread_count + 1)]

            def quantize_range(start: int, stop: int) -> None:
                scratch_row, scratch_codes = centroid.copy(), centroid.view(np.int32).copy()
                quantized_top_k.quantize_rows(matrix, start, stop, scratch_row, scratch_codes)

            quantize_range(0, 0)  # compiles on this thread, which can receive KeyboardInterrupt
            run_in_parallel(
                lambda i: quantize_range(partition_offsets[i], partition_offsets[i + 1]),
                thread_count,
            )
            self._matrix = matrix

    def search_top_k(
        self,
        queries: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        allowed_mask: BoolArray | None,
        thread_count: int,
    ) -> TopKResult:
        """Return the exact top `k` rows in `allowed_mask` for `queries`, after `adjustments`.

        Up to `thread_count` threads partition the queries, or the rows if there are few queries.
        """
        if not len(self._matrix.panels):
            self.quantize_rows(thread_count)
        query_count, panels = len(queries), self._matrix.panels
        scanned_bytes = panels.nbytes * -(-query_count // QUERIES_PER_GROUP)
        thread_count = min(thread_count, scanned_bytes // _MIN_BYTES_PER_THREAD) or 1
        if thread_count > 1 and query_count < _MIN_QUERIES_PER_THREAD * thread_count:
            query_batches = [
                _create_query_batch(queries, k, adjustments, allowed_mask)
                for _ in range(thread_count)
            ]
            return self._search_row_partitions(query_batches).select_top_k(k)
        query_batch = _create_query_batch(queries, k, adjustments, allowed_mask)
        if thread_count == 1 and query_count <= _MIN_QUERY_BLOCK_SIZE:
            self._scan_panels(query_batch, 0, len(panels))
        else:
            self._search_query_blocks(query_batch, thread_count)
        return TopKResult(query_batch.heap_rows, query_batch.heap_scores)

    def _search_row_partitions(self, batches: list[QueryBatch]) -> TopKResult:
        """Scan one partition of the rows with each of `batches`, and concatenate their heaps."""
        panel_count, thread_count = len(self._matrix.panels), len(batches)
        partition_offsets = [panel_count * i // thread_count for i in range(thread_count + 1)]
        run_in_parallel(
            lambda i: self._scan_panels(batches[i], partition_offsets[i], partition_offsets[i + 1]),
            thread_count,
        )
        return TopKResult(
            np.hstack([batch.heap_rows for batch in batches]),
            np.hstack([batch.heap_scores for batch in batches]),
        )

    def _search_query_blocks(self, batch: QueryBatch, thread_count: int) -> None:
        """Scan all rows with `batch`, in cache-sized blocks that are balanced over the threads."""
        query_count, dim = batch.vectors.shape
        max_block_size = max(_QUERY_BLOCK_BYTES // dim, _MIN_QUERY_BLOCK_SIZE)
        blocks_per_thread = -(-query_count // (thread_count * max_block_size))
        block_size = -(-query_count // (thread_count * blocks_per_thread))
        block_size += -block_size % QUERIES_PER_GROUP
        block_starts, panel_count = range(0, query_count, block_size), len(self._matrix.panels)
        query_blocks = (
            _slice_query_batch(batch, start, start + block_size) for start in block_starts
        )
        jobs = (
            partial(self._scan_panels, query_block, 0, panel_count) for query_block in query_blocks
        )
        list(run_jobs_in_order(jobs, thread_count))

    def _scan_panels(self, batch: QueryBatch, start: int, stop: int) -> None:
        query_count = len(batch.vectors)
        query_codes = np.empty((query_count, len(self._matrix.centroid) // 4 + 1), np.int32)
        query_terms = np.empty((query_count, 4), np.float32)
        search_panels(self._matrix, batch, start, stop, query_codes, query_terms)

    def rerank_candidates(
        self,
        queries: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        allowed_mask: BoolArray | None,
        candidates: Int64Array,
        max_displaced: int,
    ) -> tuple[TopKResult, BoolArray]:
        """Return each query's exact top `k` of `candidates`, and a mask of sufficient results.

        A result is sufficient if `k` candidates are allowed and unadjusted, and at most
        `max_displaced` other candidates score above the k-th. `candidates` is overwritten.
        """
        query_batch = _create_query_batch(queries, k, adjustments, allowed_mask)
        is_sufficient = np.empty(len(queries), np.bool_)
        quantized_top_k.rerank_candidates(
            self._matrix, query_batch, candidates, max_displaced, is_sufficient
        )
        return TopKResult(query_batch.heap_rows, query_batch.heap_scores), is_sufficient


def _to_read_only_view(array: Array) -> Array:
    """Return a read-only view of `array`, so that kernels need only one type signature."""
    read_only_view = np.ascontiguousarray(array).view()
    read_only_view.flags.writeable = False
    return read_only_view


def _allocate_panels(row_count: int, dim: int) -> tuple[Int32Array, FloatArray]:
    """Return the `panels` and `bound_terms` of a `PanelMatrix` whose rows are all excluded."""
    panel_count, group_count = -(-row_count // ROWS_PER_PANEL), -(-dim // 4)
    bound_terms = create_aligned_matrix(3 * panel_count, ROWS_PER_PANEL)
    bound_terms = bound_terms.reshape(panel_count, 3, ROWS_PER_PANEL)
    bound_terms[:, 2] = -np.inf
    panels = create_aligned_matrix(panel_count * group_count, ROWS_PER_PANEL).view(np.int32)
    return panels.reshape(panel_count, group_count, ROWS_PER_PANEL), bound_terms


def _create_query_batch(
    queries: FloatArray, k: int, adjustments: ScoreAdjustments, allowed_mask: BoolArray | None
) -> QueryBatch:
    return QueryBatch(
        np.array(queries, np.float32, order="C"),
        *adjustments.sort_rows(),
        _ALLOW_ALL_MASK if allowed_mask is None else allowed_mask,
        np.empty((len(queries), k), np.float32),
        np.empty((len(queries), k), np.int32),
    )


def _slice_query_batch(batch: QueryBatch, start: int, stop: int) -> QueryBatch:
    return batch._replace(
        vectors=batch.vectors[start:stop],
        adjustment_offsets=batch.adjustment_offsets[start : stop + 1],
        heap_scores=batch.heap_scores[start:stop],
        heap_rows=batch.heap_rows[start:stop],
    )
