"""Exact top-k search with an int8 filter.

Rows and queries are quantized to 8 bits, and the norms of their quantization errors are recorded.
The int8 dot product plus the largest possible contribution of those errors is an upper bound on a
score. A row is scored exactly only if its bound exceeds the query's current k-th score, so the
result equals that of an exhaustive search.
"""

from typing import NamedTuple

import numpy as np

from kinvec.kernels.compiler import jit_inline, jit_kernel, jit_subroutine
from kinvec.kernels.intrinsics import LANE_COUNT
from kinvec.kernels.memory import CACHE_LINE_BYTES, get_address, prefetch_for_read
from kinvec.kernels.simd import (
    REGISTER_BYTES,
    compute_greater_mask,
    count_trailing_zeros,
    fma,
    load_float16,
    load_masked,
    load_vector,
    load_vectors,
    round_lanes,
    select_if_greater,
    splat_scalar,
    store_vector,
    sum_lanes,
)
from kinvec.kernels.simd_int8 import (
    MAX_QUERY_CODE,
    accumulate_int8_products,
    convert_to_float32,
    find_max_lane,
    initialize_accumulators,
    load_int8,
    store_int8,
)
from kinvec.kernels.top_k import has_higher_rank, replace_heap_root
from kinvec.kernels.value_types import Address, FloatVector, FloatVectors, Integer, Scalar
from kinvec.typing import BoolArray, FloatArray, Int32Array, Int64Array, UInt8Array

ROWS_PER_PANEL = 4 * LANE_COUNT  # rows whose codes are interleaved in groups of four bytes
QUERIES_PER_GROUP = 4 if LANE_COUNT == 16 else 2  # queries whose accumulators fit in registers

_PREFETCH_CANDIDATES = 12
_PREFETCH_BYTES = 4096
# Quantization error relative to a row's norm. The bound is valid for any value, and is tightest
# for a typical quantization error.
_TYPICAL_RELATIVE_ERROR = 0.007
_FLOAT32_TOLERANCE = 1e-5  # exceeds the relative rounding error of float32 arithmetic
# The columns of `query_terms`: the quantization scale, the factor of the error bound, the dot
# product with the centroid, and the current k-th score minus that product.
_SCALE_COLUMN, _ERROR_FACTOR_COLUMN, _CENTROID_SCORE_COLUMN, _THRESHOLD_COLUMN = range(4)


class PanelMatrix(NamedTuple):
    """A matrix with int8 codes in panels. A row's score is `scale * (row . query) + bias`."""

    matrix_bytes: UInt8Array  # a byte view of a float32, float16 or int8 matrix
    dim: int
    scales: FloatArray
    bias: FloatArray
    centroid: FloatArray  # padded; subtracted from each scaled row before quantization
    panels: Int32Array  # (panel, group of four columns, row)
    bound_terms: FloatArray  # (panel, 3, row): the quantization scale, error factor and bias


@jit_inline
def _load_columns(matrix: PanelMatrix, row: Integer, column: int) -> FloatVector:
    """Return the elements of `row` from `column` as a zero-padded float32 vector."""
    itemsize = matrix.matrix_bytes.shape[1] // matrix.dim
    address = get_address(matrix.matrix_bytes, row) + column * itemsize
    remaining_columns = matrix.dim - column
    if itemsize == 4:
        return load_masked(address, remaining_columns)
    return (
        load_float16(address, remaining_columns)
        if itemsize == 2
        else load_int8(address, remaining_columns)
    )


@jit_inline
def _quantize_vector(
    values: Address, dim: int, max_code: float, zero_point: float, out: Address
) -> tuple[Scalar, float, float, float]:
    """Quantize the `dim` floats at `values` to 8-bit codes at `out`.

    The largest magnitude maps to `max_code`, and `zero_point` is added to each code. Returns the
    quantization step size, the sum of the codes, and the L2 norms of the vector and of its error.
    """
    max_magnitudes = squared_sums = squared_errors = code_sums = splat_scalar(0.0)
    for column in range(0, dim, LANE_COUNT):
        x = load_masked(values + 4 * column, dim - column)
        x = select_if_greater(x, 0.0, x, x * -1.0)
        max_magnitudes = select_if_greater(x, max_magnitudes, x, max_magnitudes)
    step_size = max(find_max_lane(max_magnitudes) / np.float32(max_code), np.float32(1e-37))
    for column in range(0, dim, LANE_COUNT):
        x = load_masked(values + 4 * column, dim - column) / step_size
        codes = round_lanes(x)
        store_int8(out + column, codes + zero_point)
        squared_sums = fma(x, x, squared_sums)
        squared_errors = fma(x - codes, x - codes, squared_errors)
        code_sums = code_sums + codes
    return (
        step_size,
        sum_lanes(code_sums),
        step_size * np.sqrt(sum_lanes(squared_sums)),
        step_size * np.sqrt(sum_lanes(squared_errors)),
    )


@jit_kernel
def quantize_rows(
    matrix: PanelMatrix, start: int, stop: int, scratch_row: FloatArray, codes: Int32Array
) -> None:
    """Fill `matrix.panels` and `matrix.bound_terms` for the rows `start:stop`.

    `scratch_row` and `codes` are scratch buffers with the length of `matrix.centroid`.
    """
    centroid_address, centered_row = get_address(matrix.centroid, 0), get_address(scratch_row, 0)
    centroid_norm = _quantize_vector(
        centroid_address, matrix.dim, 127.0, 0.0, get_address(codes, 0)
    )[2]
    for row in range(start, stop):
        for column in range(0, matrix.dim, LANE_COUNT):
            centered_values = _load_columns(matrix, row, column) * matrix.scales[row] - load_vector(
                centroid_address, 4 * column
            )
            store_vector(centered_row, 4 * column, centered_values)
        step_size, _, norm, error_norm = _quantize_vector(
            centered_row, matrix.dim, 127.0, 128.0, get_address(codes, 0)
        )
        panel_index, panel_row = row // ROWS_PER_PANEL, row % ROWS_PER_PANEL
        for group_index in range(matrix.panels.shape[1]):
            matrix.panels[panel_index, group_index, panel_row] = codes[group_index]
        error_factor = max(
            norm + error_norm,
            (error_norm + _FLOAT32_TOLERANCE * (norm + centroid_norm)) / _TYPICAL_RELATIVE_ERROR,
        )
        bias = matrix.bias[row] * (1 + _FLOAT32_TOLERANCE * np.sign(matrix.bias[row]))
        bound_terms = matrix.bound_terms[panel_index]
        bound_terms[0, panel_row], bound_terms[1, panel_row], bound_terms[2, panel_row] = (
            step_size,
            error_factor,
            bias,
        )


class QueryBatch(NamedTuple):
    """Query vectors, their score adjustments in CSR form with sorted rows, and their heaps."""

    vectors: FloatArray
    adjustment_offsets: Int64Array
    adjusted_rows: Int32Array
    adjustments: FloatArray
    allowed_mask: BoolArray  # one flag per row; empty if every row is allowed
    heap_scores: FloatArray  # (query, k)
    heap_rows: Int32Array


@jit_inline
def _compute_score(
    matrix: PanelMatrix, query_address: Address, row: Integer, adjustment: Scalar
) -> float:
    partial_sums = splat_scalar(0.0)
    for column in range(0, matrix.dim, LANE_COUNT):
        partial_sums = fma(
            _load_columns(matrix, row, column),
            load_masked(query_address + 4 * column, matrix.dim - column),
            partial_sums,
        )
    score: float = sum_lanes(partial_sums) * matrix.scales[row] + adjustment + matrix.bias[row]
    return score


@jit_subroutine
def _update_heap(queries: QueryBatch, query_index: int, row: Integer, score: float) -> None:
    if has_higher_rank(
        score, row, queries.heap_scores[query_index, 0], queries.heap_rows[query_index, 0]
    ):
        replace_heap_root(
            queries.heap_scores[query_index], queries.heap_rows[query_index], score, row
        )


@jit_inline
def _is_row_allowed(queries: QueryBatch, row: Integer) -> bool:
    return len(queries.allowed_mask) == 0 or queries.allowed_mask[row]


@jit_inline
def _is_allowed_and_unadjusted(queries: QueryBatch, query_index: int, row: int) -> bool:
    """Return whether `row` is allowed and has no score adjustment for query `query_index`."""
    low, high = queries.adjustment_offsets[query_index], queries.adjustment_offsets[query_index + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if queries.adjusted_rows[middle] <= row else (low, middle)
    return (low == high or queries.adjusted_rows[low] != row) and _is_row_allowed(queries, row)


@jit_subroutine
def _finalize_heap(
    matrix: PanelMatrix, queries: QueryBatch, query_index: int, start: int, stop: int
) -> None:
    """Score the adjusted rows of query `query_index` in `start:stop`, then heapsort its results."""
    adjustment, last_index = np.float32(0), queries.adjustment_offsets[query_index + 1] - 1
    for i in range(queries.adjustment_offsets[query_index], last_index + 1):
        row, adjustment = np.int64(queries.adjusted_rows[i]), adjustment + queries.adjustments[i]
        if i == last_index or queries.adjusted_rows[i + 1] != row:
            if start <= row < stop and adjustment > -np.inf and _is_row_allowed(queries, row):
                _update_heap(
                    queries,
                    query_index,
                    row,
                    _compute_score(
                        matrix, get_address(queries.vectors, query_index), row, adjustment
                    ),
                )
            adjustment = np.float32(0)
    heap_scores, heap_rows = queries.heap_scores[query_index], queries.heap_rows[query_index]
    for end in range(len(heap_scores) - 1, 0, -1):
        score, row = heap_scores[end], np.int64(heap_rows[end])
        heap_scores[end], heap_rows[end] = heap_scores[0], heap_rows[0]
        replace_heap_root(heap_scores[:end], heap_rows[:end], score, row)


@jit_kernel
def rerank_candidates(
    matrix: PanelMatrix,
    queries: QueryBatch,
    candidates: Int64Array,
    max_displaced: int,
    is_sufficient: BoolArray,
) -> None:
    """Write each query's sorted top-k of its `candidates` and its adjusted rows to its heap.

    `is_sufficient[q]` is set if the allowed, unadjusted candidates fill the heap, and at most
    `max_displaced` other candidates score above its minimum. `candidates` is overwritten.
    """
    row_count = len(matrix.matrix_bytes)
    row_bytes = matrix.matrix_bytes.shape[1]
    candidate_count = candidates.shape[1]
    for query_index in range(len(candidates)):
        query_address, candidate_rows, skipped_count = (
            get_address(queries.vectors, query_index),
            candidates[query_index],
            0,
        )
        queries.heap_scores[query_index], queries.heap_rows[query_index] = -np.inf, 0
        for i in range(-_PREFETCH_CANDIDATES, candidate_count):
            prefetch_index = candidate_rows[min(i + _PREFETCH_CANDIDATES, candidate_count - 1)]
            if prefetch_index >= 0 and prefetch_index < row_count:
                prefetch_for_read(
                    (
                        get_address(matrix.scales, prefetch_index),
                        get_address(matrix.bias, prefetch_index),
                    ),
                    0,
                )
                for offset in range(0, row_bytes + CACHE_LINE_BYTES - 1, CACHE_LINE_BYTES):
                    prefetch_for_read(get_address(matrix.matrix_bytes, prefetch_index), offset)
            if i >= 0 and candidate_rows[i] >= 0 and candidate_rows[i] < row_count:
                if _is_allowed_and_unadjusted(queries, query_index, candidate_rows[i]):
                    _update_heap(
                        queries,
                        query_index,
                        candidate_rows[i],
                        _compute_score(matrix, query_address, candidate_rows[i], np.float32(0)),
                    )
                else:
                    candidate_rows[skipped_count], skipped_count = (
                        candidate_rows[i],
                        skipped_count + 1,
                    )
        threshold, displaced_count = queries.heap_scores[query_index, 0], 0
        for i in range(skipped_count):
            displaced_count += (
                _compute_score(matrix, query_address, candidate_rows[i], np.float32(0)) > threshold
            )
        is_sufficient[query_index] = threshold > -np.inf and displaced_count <= max_displaced
        _finalize_heap(matrix, queries, query_index, 0, row_count)


@jit_subroutine
def _score_candidates(
    matrix: PanelMatrix,
    queries: QueryBatch,
    query_index: int,
    first_row: int,
    row_mask: int,
    query_terms: FloatArray,
) -> None:
    """Score row `first_row + i` exactly for each bit i of `row_mask`, and update the threshold."""
    while row_mask:
        row = first_row + count_trailing_zeros(np.uint64(row_mask))
        row_mask &= row_mask - 1
        if _is_allowed_and_unadjusted(queries, query_index, row):
            _update_heap(
                queries,
                query_index,
                row,
                _compute_score(
                    matrix, get_address(queries.vectors, query_index), row, np.float32(0)
                ),
            )
    query_terms[_THRESHOLD_COLUMN] = (
        queries.heap_scores[query_index, 0] - query_terms[_CENTROID_SCORE_COLUMN]
    )


@jit_inline
def _quantize_query(
    matrix: PanelMatrix, query: FloatArray, codes: Int32Array, terms: FloatArray
) -> None:
    """Fill `codes` and `terms` for `query`. `codes[-1]` cancels the zero point of the rows."""
    step_size, code_sum, norm, error_norm = _quantize_vector(
        get_address(query, 0), matrix.dim, float(MAX_QUERY_CODE), 0.0, get_address(codes, 0)
    )
    codes[-1], centroid_score = -128 * np.int32(code_sum), 0.0
    for i in range(matrix.dim):
        centroid_score += np.float64(query[i]) * matrix.centroid[i]
    terms[_SCALE_COLUMN], terms[_ERROR_FACTOR_COLUMN] = (
        step_size,
        _TYPICAL_RELATIVE_ERROR * norm + error_norm,
    )
    terms[_CENTROID_SCORE_COLUMN], terms[_THRESHOLD_COLUMN] = centroid_score, -np.inf


@jit_inline
def _compute_candidate_mask(
    dot_products: FloatVector, row_terms: Address, query_terms: FloatArray
) -> int:
    """Return a bitmask of the lanes whose upper bound exceeds the threshold in `query_terms`."""
    error_and_bias = fma(
        load_vector(row_terms, 4 * ROWS_PER_PANEL),
        query_terms[_ERROR_FACTOR_COLUMN],
        load_vector(row_terms, 8 * ROWS_PER_PANEL),
    )
    return compute_greater_mask(
        fma(
            convert_to_float32(dot_products) * load_vector(row_terms, 0),
            query_terms[_SCALE_COLUMN],
            error_and_bias,
        ),
        query_terms[_THRESHOLD_COLUMN],
    )


@jit_inline
def _filter_panel(
    matrix: PanelMatrix,
    queries: QueryBatch,
    query_index: int,
    panel_index: int,
    dot_products: FloatVectors,
    query_terms: FloatArray,
) -> None:
    """Bound one panel's scores from its int8 dot products, and score the candidates exactly."""
    row_terms, current_query_terms = (
        get_address(matrix.bound_terms, panel_index),
        query_terms[np.uint64(query_index)],
    )
    row_mask = (
        _compute_candidate_mask(dot_products[0], row_terms, current_query_terms)
        | _compute_candidate_mask(dot_products[1], row_terms + REGISTER_BYTES, current_query_terms)
        << LANE_COUNT
    )
    row_mask |= (
        _compute_candidate_mask(
            dot_products[2], row_terms + 2 * REGISTER_BYTES, current_query_terms
        )
        << 2 * LANE_COUNT
    )
    row_mask |= (
        _compute_candidate_mask(
            dot_products[3], row_terms + 3 * REGISTER_BYTES, current_query_terms
        )
        << 3 * LANE_COUNT
    )
    if row_mask:
        _score_candidates(
            matrix,
            queries,
            query_index,
            panel_index * ROWS_PER_PANEL,
            row_mask,
            current_query_terms,
        )


@jit_kernel
def search_panels(
    matrix: PanelMatrix,
    queries: QueryBatch,
    start: int,
    stop: int,
    query_codes: Int32Array,
    query_terms: FloatArray,
) -> None:
    """Write each query's sorted top-k over the panels `start:stop` to its heap.

    `query_codes` and `query_terms` are scratch buffers with one row per query, for its int8 codes
    and one more int32, and for four floats.
    """
    query_count, code_bytes = len(queries.vectors), 4 * matrix.panels.shape[1]
    query_stride = query_codes.strides[0]
    tail_start = query_count // QUERIES_PER_GROUP * QUERIES_PER_GROUP
    for query_index in range(query_count):
        queries.heap_scores[query_index], queries.heap_rows[query_index] = -np.inf, 0
        _quantize_query(
            matrix, queries.vectors[query_index], query_codes[query_index], query_terms[query_index]
        )
    for panel_index in range(start, stop):
        panel_address = get_address(matrix.panels, panel_index)
        panel_addresses = (
            panel_address,
            panel_address + REGISTER_BYTES,
            panel_address + 2 * REGISTER_BYTES,
            panel_address + 3 * REGISTER_BYTES,
        )
        for query_index in range(0, tail_start, QUERIES_PER_GROUP):
            query_a = get_address(query_codes, query_index)
            query_b, query_c = (
                query_a + query_stride,
                query_a + query_stride * (QUERIES_PER_GROUP - 2),
            )
            sums_a = initialize_accumulators(panel_addresses, query_a, query_stride - 4)
            sums_b = initialize_accumulators(panel_addresses, query_b, query_stride - 4)
            sums_c = initialize_accumulators(panel_addresses, query_c, query_stride - 4)
            sums_d = initialize_accumulators(
                panel_addresses, query_c + query_stride, query_stride - 4
            )
            for offset in range(0, code_bytes, 4):
                row_codes = load_vectors(panel_addresses, offset * ROWS_PER_PANEL)
                sums_a = accumulate_int8_products(sums_a, row_codes, query_a, offset)
                sums_b = accumulate_int8_products(sums_b, row_codes, query_b, offset)
                if QUERIES_PER_GROUP == 4:
                    sums_c = accumulate_int8_products(sums_c, row_codes, query_c, offset)
                    sums_d = accumulate_int8_products(
                        sums_d, row_codes, query_c + query_stride, offset
                    )
            _filter_panel(matrix, queries, query_index, panel_index, sums_a, query_terms)
            _filter_panel(matrix, queries, query_index + 1, panel_index, sums_b, query_terms)
            if QUERIES_PER_GROUP == 4:
                _filter_panel(matrix, queries, query_index + 2, panel_index, sums_c, query_terms)
                _filter_panel(matrix, queries, query_index + 3, panel_index, sums_d, query_terms)
        for query_index in range(tail_start, query_count):
            query_a = get_address(query_codes, query_index)
            sums_a = initialize_accumulators(panel_addresses, query_a, query_stride - 4)
            for offset in range(0, code_bytes, 4):
                prefetch_for_read(panel_addresses, offset * ROWS_PER_PANEL + _PREFETCH_BYTES)
                sums_a = accumulate_int8_products(
                    sums_a, load_vectors(panel_addresses, offset * ROWS_PER_PANEL), query_a, offset
                )
            _filter_panel(matrix, queries, query_index, panel_index, sums_a, query_terms)
    for query_index in range(query_count):
        _finalize_heap(
            matrix,
            queries,
            query_index,
            start * ROWS_PER_PANEL,
            min(stop * ROWS_PER_PANEL, len(matrix.matrix_bytes)),
        )
