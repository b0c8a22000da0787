"""Top-k selection, with per-query score adjustments that boost or exclude rows."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from kinvec.parallel import limit_blas_threads, run_jobs_in_order
from kinvec.typing import FloatArray, Int32Array, Int64Array, IntArray

# Returns the scores of a slice of the queries by a slice of the rows.
type BlockScoreFunction = Callable[[slice, slice], FloatArray]

_MAX_NUMPY_SCORES = 1 << 23  # NumPy ranks this many scores in less time than importing Numba takes
_SCORES_PER_BLOCK = 1 << 17  # fits in one core's cache
_BLOCK_WIDTH = 512  # rows
_EXCLUSION_DELTA = np.full(1, -np.inf, np.float32)


class ScoreAdjustments(NamedTuple):
    """Query q adds `deltas[i]` to the score of `rows[i]`, for i in `offsets[q]:offsets[q + 1]`."""

    offsets: Int64Array
    rows: Int32Array
    deltas: FloatArray

    @classmethod
    def from_excluded_rows(cls, row_lists: Sequence[Sequence[int]]) -> "ScoreAdjustments":
        """Return adjustments that exclude `row_lists[q]` from the hits of query q."""
        if len(row_lists) == 1:
            rows, offsets = np.array(row_lists[0], np.int32), [0, len(row_lists[0])]
        else:
            rows = np.array([row for row_list in row_lists for row in row_list], np.int32)
            offsets = [0, *accumulate(map(len, row_lists))]
        return cls(np.array(offsets, np.int64), rows, make_exclusion_deltas(len(rows)))

    @classmethod
    def create_empty(cls, query_count: int) -> "ScoreAdjustments":
        """Return empty adjustments for `query_count` queries."""
        offsets = np.zeros(query_count + 1, np.int64)
        return cls(offsets, np.zeros(0, np.int32), make_exclusion_deltas(0))

    def get_query_indices(self) -> Int64Array:
        """Return the index of the query of each adjustment."""
        return np.arange(len(self.offsets) - 1).repeat(self.offsets[1:] - self.offsets[:-1])

    def select_queries(self, query_indices: IntArray) -> "ScoreAdjustments":
        """Return the adjustments of `query_indices`, which must be in ascending order."""
        keep_mask = np.isin(self.get_query_indices(), query_indices, kind="table")
        adjustment_counts = self.offsets[query_indices + 1] - self.offsets[query_indices]
        offsets = np.append(0, adjustment_counts.cumsum())
        return ScoreAdjustments(offsets, self.rows[keep_mask], self.deltas[keep_mask])

    def slice_queries(self, query_slice: slice) -> "ScoreAdjustments":
        """Return the adjustments of the consecutive queries in `query_slice`."""
        offsets = self.offsets[query_slice.start : query_slice.stop + 1]
        adjustment_slice = slice(offsets[0], offsets[-1])
        return ScoreAdjustments(
            offsets - offsets[0], self.rows[adjustment_slice], self.deltas[adjustment_slice]
        )

    def sort_rows(self) -> "ScoreAdjustments":
        """Return a contiguous, writable copy in which each query's rows are in ascending order."""
        offsets, rows, deltas = self
        if len(rows) < 2:
            return ScoreAdjustments(offsets.copy(), rows.copy(), deltas.copy())
        sort_keys = rows if len(offsets) == 2 else (self.get_query_indices() << 32) + rows
        sort_order = sort_keys.argsort(kind="stable")
        return ScoreAdjustments(offsets.copy(), rows[sort_order], deltas[sort_order])


def make_exclusion_deltas(row_count: int) -> FloatArray:
    """Return `row_count` deltas of -inf, each of which excludes its row from the hits."""
    return _EXCLUSION_DELTA.repeat(row_count)


class TopKResult(NamedTuple):
    """Row indices and scores of shape (queries, k), by descending score and then ascending row.

    A score of -inf is padding.
    """

    rows: IntArray
    scores: FloatArray

    def select_top_k(self, k: int) -> "TopKResult":
        """Return the top `k` rows and scores of each query, sorted. `self` may be unsorted."""
        sort_order = np.lexsort((self.rows, -self.scores))[:, :k]
        top_indices = np.arange(len(self.rows))[:, None], sort_order
        return TopKResult(self.rows[top_indices], self.scores[top_indices])

    def get_first_query_hits(self) -> tuple[list[int], list[float]]:
        """Return the rows and scores of the first query, without padding."""
        rows, scores = self.rows.tolist()[0], self.scores.tolist()[0]
        while scores and not scores[-1] > -math.inf:
            del rows[-1], scores[-1]
        return rows, scores


def create_empty_result(query_count: int, k: int) -> TopKResult:
    """Return a result of shape (`query_count`, `k`) that contains only padding."""
    shape = query_count, k
    return TopKResult(np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32))


def rank_top_k(
    score_block: BlockScoreFunction,
    bias: FloatArray,
    adjustments: ScoreAdjustments,
    k: int,
    block_width: int | None,
    thread_count: int,
) -> TopKResult:
    """Return each query's top `k` rows by the sum of `score_block`, `bias` and `adjustments`.

    `block_width` is the number of rows per call of `score_block`; None selects a cache-sized block.
    """
    query_count, k = len(adjustments.offsets) - 1, min(k, len(bias))
    top_k = create_empty_result(query_count, k)
    max_numpy_scores = _MAX_NUMPY_SCORES >> 4 if "numba" in sys.modules else _MAX_NUMPY_SCORES
    if query_count == 1 or query_count * len(bias) <= max_numpy_scores:
        _rank_with_numpy(score_block, bias, adjustments, top_k)
        return top_k

    from kinvec.kernels.top_k import update_top_k

    if block_width:
        queries_per_block, rows_per_block = (
            max(8 * _SCORES_PER_BLOCK // block_width, 1),
            block_width,
        )
    else:
        queries_per_block, rows_per_block = _SCORES_PER_BLOCK // _BLOCK_WIDTH, _BLOCK_WIDTH
    bias, offsets = _require_writable(bias), _require_writable(adjustments.offsets)
    adjusted_rows, deltas = (
        _require_writable(adjustments.rows),
        _require_writable(adjustments.deltas),
    )
    all_heap_rows = cast("Int32Array", top_k.rows)

    def rank_query_block(start: int) -> None:
        query_slice = slice(start, start + queries_per_block)
        block_offsets = offsets[start : query_slice.stop + 1]
        heap_rows, heap_scores = all_heap_rows[query_slice], top_k.scores[query_slice]
        for first_row in range(0, len(bias), rows_per_block):
            scores = score_block(query_slice, slice(first_row, first_row + rows_per_block))
            update_top_k(
                scores,
                first_row,
                bias,
                block_offsets,
                adjusted_rows,
                deltas,
                heap_scores,
                heap_rows,
            )
        heap_rows[:], heap_scores[:] = TopKResult(heap_rows, heap_scores).select_top_k(k)

    jobs = (partial(rank_query_block, start) for start in range(0, query_count, queries_per_block))
    with limit_blas_threads():
        list(run_jobs_in_order(jobs, thread_count))
    return top_k


def _require_writable[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return `array` as contiguous and writable, so that the kernel has one signature."""
    return np.require(array, requirements=["C", "W"])


def _rank_with_numpy(
    score_block: BlockScoreFunction,
    bias: FloatArray,
    adjustments: ScoreAdjustments,
    output: TopKResult,
) -> None:
    all_scores, k = score_block(slice(0, None), slice(0, None)), output.rows.shape[1]
    np.add.at(all_scores, (adjustments.get_query_indices(), adjustments.rows), adjustments.deltas)
    all_scores += bias
    np.fmax(all_scores, -np.inf, out=all_scores)  # replaces NaN, which is not a hit
    for scores, top_rows, top_scores in zip(all_scores, *output, strict=True):
        candidate_rows = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
        top_rows[:] = candidate_rows[np.argsort(-scores[candidate_rows], kind="stable")[:k]]
        top_scores[:] = scores[top_rows]
