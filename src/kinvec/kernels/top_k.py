"""Streaming top-k selection, with one min-heap per query."""

import numpy as np

from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.intrinsics import LANE_COUNT
from kinvec.kernels.memory import get_address
from kinvec.kernels.simd import compute_greater_mask, count_trailing_zeros, load_vector
from kinvec.kernels.value_types import Boolean, Integer, Scalar
from kinvec.typing import FloatArray, Int32Array, Int64Array


@jit_inline
def has_higher_rank(
    score: Scalar, row: Integer, other_score: Scalar, other_row: Integer
) -> Boolean:
    """Return whether `(score, row)` outranks `(other_score, other_row)`.

    Equal scores are ranked by ascending row index.
    """
    return (score > other_score) | ((score == other_score) & (row < other_row))


@jit_inline
def replace_heap_root(
    heap_scores: FloatArray, heap_rows: Int32Array, score: Scalar, row: Integer
) -> None:
    """Replace the lowest-ranked entry of the min-heap with `(score, row)`, and sift it down."""
    parent_index: Integer = 0
    while 2 * parent_index + 1 < len(heap_scores):
        child_index = 2 * parent_index + 1
        sibling_index = min(child_index + 1, len(heap_scores) - 1)
        child_index += has_higher_rank(
            heap_scores[child_index],
            heap_rows[child_index],
            heap_scores[sibling_index],
            heap_rows[sibling_index],
        )
        if not has_higher_rank(score, row, heap_scores[child_index], heap_rows[child_index]):
            break
        heap_scores[parent_index], heap_rows[parent_index] = (
            heap_scores[child_index],
            heap_rows[child_index],
        )
        parent_index = child_index
    heap_scores[parent_index], heap_rows[parent_index] = score, row


@jit_kernel
def update_top_k(
    score_block: FloatArray,
    first_row: int,
    bias: FloatArray,
    adjustment_offsets: Int64Array,
    adjusted_rows: Int32Array,
    adjustments: FloatArray,
    top_scores: FloatArray,
    top_rows: Int32Array,
) -> None:
    """Update each query's heap from `score_block + bias`, whose columns start at `first_row`.

    Query q first adds `adjustments[i]` to its score of `adjusted_rows[i]`, for each i in
    `adjustment_offsets[q]:adjustment_offsets[q + 1]`. The heaps `top_scores` must be initialized
    to -inf, and blocks must be passed in ascending row order.
    """
    column_count = score_block.shape[1]
    tail_start = column_count // LANE_COUNT * LANE_COUNT
    for query_index in range(len(score_block)):
        scores, heap_scores, heap_rows = (
            score_block[query_index],
            top_scores[query_index],
            top_rows[query_index],
        )
        for i in range(adjustment_offsets[query_index], adjustment_offsets[query_index + 1]):
            column = np.uint64(adjusted_rows[np.uint64(i)] - first_row)
            if column < np.uint64(column_count):
                scores[column] += adjustments[i]
        scores_address = get_address(scores, 0)
        bias_address = get_address(bias, first_row)
        threshold = heap_scores[0]
        for start in range(0, column_count, LANE_COUNT):
            if start < tail_start:
                lane_mask = compute_greater_mask(
                    load_vector(scores_address, 4 * start) + load_vector(bias_address, 4 * start),
                    threshold,
                )
            else:
                lane_mask = (1 << column_count - tail_start) - 1
            while lane_mask:
                j = start + count_trailing_zeros(np.uint64(lane_mask))
                lane_mask &= lane_mask - 1
                if scores[j] + bias[first_row + j] > threshold:
                    replace_heap_root(
                        heap_scores, heap_rows, scores[j] + bias[first_row + j], first_row + j
                    )
                    threshold = heap_scores[0]
