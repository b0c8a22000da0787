"""`VectorIndex`: top-k search over dense rows, dispatched to the fastest implementation."""

import sys
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from kinvec.devices import check_device, check_free_memory
from kinvec.errors import InputError
from kinvec.parallel import get_search_thread_count
from kinvec.search.approximate_index import ApproximateIndex
from kinvec.search.reranking import rerank_candidates
from kinvec.search.scalar_quantization import QuantizedMatrix
from kinvec.search.top_k import ScoreAdjustments, TopKResult, create_empty_result, rank_top_k
from kinvec.typing import Array, BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from kinvec.search.cuda import CudaIndex
    from kinvec.search.int8_index import Int8Index

# The unit of cost is one matrix element read by a single query.
_CALL_COST = 1 << 17
_BATCHED_QUERY_COST_FACTOR = 1 / 32  # the relative cost of each additional query of a batch
_WARM_UP_THRESHOLD = 1 << 25  # the cumulative cost that predicts a stream of queries
_NUMBA_IMPORT_COST = 1 << 31
_QUANTIZATION_COST_FACTOR = 8  # building the int8 copy costs this many queries

_MIN_BATCH_SIZE = 16
_MIN_ROWS_PER_HIT = 200  # below this ratio, BLAS is faster than int8 pruning for a batch
_SELECTIVE_FILTER_RATIO = 64  # below 1 allowed row in this many, only allowed rows are scanned
_DEQUANTIZATION_BLOCK_ROWS = 1 << 14


class VectorIndex:
    """Scores a row as `scale * (row . query) + bias`. A scale of NaN excludes the row.

    The first queries use NumPy, so that a one-off query starts quickly. Later ones use an
    `Int8Index`. Both are exact; only `approximate_index` is not.
    """

    def __init__(
        self,
        matrix: Array | QuantizedMatrix,
        scales: FloatArray | None = None,
        bias: FloatArray | None = None,
        approximate_index: ApproximateIndex | None = None,
    ) -> None:
        if isinstance(matrix, QuantizedMatrix):
            scales = matrix.row_scales if scales is None else matrix.row_scales * scales
            matrix = matrix.codes
        self.matrix, self.approximate_index = matrix, approximate_index
        self._scales, self._bias = scales, bias
        self.has_bias = bias is not None
        self._cumulative_cost = 0.0
        self._int8_index: Int8Index | None = None
        self._cuda_indexes: dict[str, CudaIndex] = {}

    def __reduce__(self) -> tuple[type["VectorIndex"], tuple[object, ...]]:
        return VectorIndex, (self.matrix, self._scales, self._bias, self.approximate_index)

    @cached_property
    def scales(self) -> FloatArray:
        """The scale of each row; 0 for an excluded row."""
        if self._scales is None:
            return np.ones(len(self.matrix), np.float32)
        return np.nan_to_num(self._scales)

    @cached_property
    def bias(self) -> FloatArray:
        """The bias of each row; -inf for an excluded row."""
        bias = np.zeros(len(self.matrix), np.float32) if self._bias is None else self._bias
        is_excluded = self._scales is not None and np.isnan(self._scales)
        return np.where(is_excluded, np.float32(-np.inf), bias)

    def warm_up(self) -> None:
        """Load the kernels and build the indexes eagerly, to reduce later query latency."""
        self._cumulative_cost = _WARM_UP_THRESHOLD
        query = self.matrix[:1].astype(np.float32)
        for exact in (None, True):
            self.search_top_k(query, 1, ScoreAdjustments.create_empty(1), exact=exact)

    def search_top_k(
        self,
        queries: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        allowed_mask: BoolArray | None = None,
        exact: bool | None = None,
        threads: int | None = None,
        device: str | None = None,
    ) -> TopKResult:
        """Return each query's top `k` of the rows in `allowed_mask`, after `adjustments`.

        If `exact` is None, the approximate index is used if it was measured to be faster. A CUDA
        `device` always searches exactly.
        """
        k, thread_count = min(k, len(self.matrix)), threads or get_search_thread_count()
        approximate_index = self.approximate_index
        if exact is False and approximate_index is None:
            raise InputError(
                "`exact=False` requires an approximate index, but the model has no index for this "
                "query. Build one with `kinvec index`."
            )
        if not len(queries):
            return create_empty_result(0, k)
        if device is not None and device != "cpu":
            check_device(device, "`exact=False`" if exact is False else None)
            cuda_index = self._get_cuda_index(device, len(queries))
            return cuda_index.search_top_k(queries, k, adjustments, self._mask_bias(allowed_mask))
        if approximate_index is None or (
            not approximate_index.is_faster if exact is None else exact
        ):
            return self._search_exact(queries, k, adjustments, allowed_mask, thread_count)
        min_depth: float = k
        if allowed_mask is not None:
            min_depth = k * len(allowed_mask) / (int(np.count_nonzero(allowed_mask)) or 1)
        return self._search_approximate(
            queries, k, adjustments, allowed_mask, thread_count, min_depth
        )

    def search_nearest(
        self,
        unit_queries: FloatArray,
        k: int,
        excluded_rows: Sequence[Sequence[int]],
        allowed_mask: BoolArray | None,
        exact: bool | None,
        device: str | None = None,
    ) -> TopKResult:
        """Return the top `k` rows for the L2-normalized `unit_queries`.

        Query q omits `excluded_rows[q]`. A zero query has no hits.
        """
        if np.count_nonzero(unit_queries) == unit_queries.size or unit_queries.any(axis=1).all():
            exclusions = ScoreAdjustments.from_excluded_rows(excluded_rows)
            return self.search_top_k(unit_queries, k, exclusions, allowed_mask, exact, None, device)
        is_nonzero = np.asarray(unit_queries.any(axis=1))
        excluded_rows = list(compress(excluded_rows, is_nonzero))
        nonzero_top_k = self.search_nearest(
            unit_queries[is_nonzero], k, excluded_rows, allowed_mask, exact, device
        )
        top_k = create_empty_result(len(unit_queries), nonzero_top_k.rows.shape[1])
        top_k.rows[is_nonzero], top_k.scores[is_nonzero] = nonzero_top_k
        return top_k

    def score_rows(self, queries: FloatArray, rows: IntArray) -> FloatArray:
        """Return the score of `rows[q, j]` for `queries[q]`, in the shape of `rows`."""
        scores = np.matmul(self.matrix.take(rows, axis=0), queries[:, :, None])[:, :, 0]
        if self._scales is not None:
            scores *= self._scales.take(rows)
        return np.asarray(scores if self._bias is None else scores + self._bias.take(rows))

    def _mask_bias(self, allowed_mask: BoolArray | None) -> FloatArray:
        if allowed_mask is None:
            return self.bias
        return np.where(allowed_mask, self.bias, np.float32(-np.inf))

    def _get_cuda_index(self, device: str, query_count: int) -> "CudaIndex":
        if device not in self._cuda_indexes:
            row_count, dim = self.matrix.shape
            matrix_bytes = 8 * row_count * (dim + 128)  # padded float32 and float16, and the upload
            workspace_bytes = min(64 * query_count * row_count, 1 << 32)  # bounds and candidates
            description = f"searching {row_count:,} vectors with dim={dim}"
            check_free_memory(device, matrix_bytes + workspace_bytes, description)
            from kinvec.search.cuda import CudaIndex

            self._cuda_indexes[device] = CudaIndex(self.matrix, self.scales, device)
        return self._cuda_indexes[device]

    def _search_approximate(
        self,
        queries: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        allowed_mask: BoolArray | None,
        thread_count: int,
        min_depth: float,
    ) -> TopKResult:
        """Return the top `k` for `queries` at the first level with a depth above `min_depth`.

        Queries with insufficient candidates are retried at the next level, and finally exactly.
        """
        approximate_index = self.approximate_index
        assert approximate_index is not None
        level = next(
            (level for level in approximate_index.levels if level.search_depth > min_depth), None
        )
        if level is None:
            return self._search_exact(queries, k, adjustments, allowed_mask, thread_count)
        search_depth, probe_count, candidate_count = level
        query_count = len(queries)
        int8_index = self._int8_index or self._create_int8_index_if_amortized(query_count)
        is_compiled_batch = int8_index is not None and query_count >= _MIN_BATCH_SIZE
        centroid_index = self._centroid_index if is_compiled_batch else None

        def search_batch(
            batch: FloatArray, batch_adjustments: ScoreAdjustments
        ) -> tuple[TopKResult, BoolArray]:
            nearest_lists = None
            if centroid_index is not None:  # centroid search is over half of faiss's run time
                no_adjustments = ScoreAdjustments.create_empty(len(batch))
                nearest_lists = centroid_index.search_top_k(
                    approximate_index.pad_queries(batch), probe_count, no_adjustments, threads=1
                )
            candidate_rows = approximate_index.find_candidates(
                batch, probe_count, candidate_count, nearest_lists
            )
            rerank_arguments = (
                batch,
                k,
                batch_adjustments,
                allowed_mask,
                candidate_rows,
                search_depth - k,
            )
            if int8_index is None:
                return rerank_candidates(self.score_rows, *rerank_arguments)
            return int8_index.rerank_candidates(*rerank_arguments)

        if query_count == 1:
            top_k, is_sufficient = search_batch(queries, adjustments)
        else:
            batch_results = approximate_index.map_query_batches(
                lambda query_slice: search_batch(
                    queries[query_slice], adjustments.slice_queries(query_slice)
                ),
                query_count,
                probe_count,
                candidate_count,
                thread_count,
            )
            top_k = TopKResult(
                np.vstack([batch_top_k.rows for batch_top_k, _ in batch_results]),
                np.vstack([batch_top_k.scores for batch_top_k, _ in batch_results]),
            )
            is_sufficient = np.concatenate(
                [sufficiency_mask for _, sufficiency_mask in batch_results]
            )
        if np.count_nonzero(is_sufficient) < query_count:
            retry_indices = np.flatnonzero(~is_sufficient)
            retry_adjustments = adjustments.select_queries(retry_indices)
            top_k.rows[retry_indices], top_k.scores[retry_indices] = self._search_approximate(
                queries[retry_indices],
                k,
                retry_adjustments,
                allowed_mask,
                thread_count,
                search_depth,
            )
        return top_k

    @cached_property
    def _centroid_index(self) -> "VectorIndex":
        assert self.approximate_index is not None
        centroids, bias = self.approximate_index.get_centroid_scoring()
        centroid_index = VectorIndex(centroids, None, bias)
        centroid_index.warm_up()
        return centroid_index

    def _search_exact(
        self,
        queries: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        allowed_mask: BoolArray | None,
        thread_count: int,
    ) -> TopKResult:
        if allowed_mask is not None:
            allowed_count = np.count_nonzero(allowed_mask)
            if allowed_count * _SELECTIVE_FILTER_RATIO < len(allowed_mask):
                allowed_rows = np.flatnonzero(allowed_mask)
                return self._search_subset(allowed_rows, queries, k, adjustments, thread_count)
        if len(queries) < _MIN_BATCH_SIZE or k * _MIN_ROWS_PER_HIT <= len(self.matrix):
            int8_index = self._int8_index or self._create_int8_index_if_amortized(len(queries))
            if int8_index and int8_index.supports_quantization:
                return int8_index.search_top_k(queries, k, adjustments, allowed_mask, thread_count)

        def score_block(query_slice: slice, row_slice: slice) -> FloatArray:
            matrix = self.matrix[row_slice]
            is_quantized = matrix.dtype != np.float32
            chunk_count = len(matrix) // _DEQUANTIZATION_BLOCK_ROWS + 1 if is_quantized else 1
            row_chunks = np.array_split(matrix, chunk_count)
            chunk_scores = [queries[query_slice] @ chunk.T for chunk in row_chunks]
            scores = np.hstack(chunk_scores) if chunk_count > 1 else chunk_scores[0]
            if self._scales is not None:
                scores *= self.scales[row_slice]
            return np.asarray(scores)

        bias = self._mask_bias(allowed_mask)
        return rank_top_k(score_block, bias, adjustments, k, None, thread_count)

    def _create_int8_index_if_amortized(self, query_count: int) -> "Int8Index | None":
        """Return an `Int8Index` if past queries or `query_count` amortize its cost, else None."""
        element_count, previous_cost = self.matrix.size, self._cumulative_cost
        batch_cost = _CALL_COST + element_count * (
            1 + _BATCHED_QUERY_COST_FACTOR * (query_count - 1)
        )
        self._cumulative_cost += batch_cost
        load_cost = _WARM_UP_THRESHOLD if "numba" in sys.modules else _NUMBA_IMPORT_COST
        startup_cost = _QUANTIZATION_COST_FACTOR * element_count + load_cost
        if previous_cost >= _WARM_UP_THRESHOLD or batch_cost >= startup_cost:
            from kinvec.search.int8_index import Int8Index

            self._int8_index = Int8Index(self.matrix, self.scales, self.bias)
        return self._int8_index

    def _search_subset(
        self,
        rows: IntArray,
        queries: FloatArray,
        k: int,
        adjustments: ScoreAdjustments,
        thread_count: int,
    ) -> TopKResult:
        """Return the top `k` of only the sorted `rows` for each of `queries`."""
        top_k = create_empty_result(len(queries), k)
        if not len(rows):
            return top_k
        local_rows = rows.searchsorted(adjustments.rows).clip(max=len(rows) - 1).astype(np.int32)
        deltas = np.where(rows[local_rows] == adjustments.rows, adjustments.deltas, np.float32(0))
        local_adjustments = ScoreAdjustments(adjustments.offsets, local_rows, deltas)
        subset_index = VectorIndex(self.matrix[rows], self.scales[rows], self.bias[rows])
        local_top_k = subset_index.search_top_k(queries, k, local_adjustments, threads=thread_count)
        hit_count = local_top_k.rows.shape[1]
        top_k.rows[:, :hit_count] = rows[local_top_k.rows]
        top_k.scores[:, :hit_count] = local_top_k.scores
        return top_k
