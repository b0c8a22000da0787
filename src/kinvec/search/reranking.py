"""Exact reranking of an approximate index's candidates, in NumPy."""

from collections.abc import Callable

import numpy as np

from kinvec.search.top_k import ScoreAdjustments, TopKResult
from kinvec.typing import BoolArray, FloatArray, Int64Array, IntArray

# Given queries and a 2-D array of row indices, returns the score of `rows[q, j]` for query q.
type RowScoreFunction = Callable[[FloatArray, IntArray], FloatArray]


def rerank_candidates(
    score_rows: RowScoreFunction,
    queries: FloatArray,
    k: int,
    adjustments: ScoreAdjustments,
    allowed_mask: BoolArray | None,
    candidates: Int64Array,
    max_displaced: int,
) -> tuple[TopKResult, BoolArray]:
    """Return each query's top `k` of its `candidates` and adjusted rows, and a sufficiency mask.

    A result is sufficient if `k` candidates are allowed and unadjusted, and at most `max_displaced`
    other candidates score above the k-th. A candidate of -1 is padding.
    """
    base_scores = score_rows(queries, candidates)
    base_scores[candidates < 0] = -np.inf
    candidate_pairs = (np.arange(len(candidates))[:, None] << 32) + candidates
    adjusted_pairs = (adjustments.get_query_indices() << 32) + adjustments.rows
    is_skipped = np.isin(candidate_pairs, adjusted_pairs)
    if allowed_mask is not None:
        is_skipped |= ~allowed_mask[candidates]
    scores = np.where(is_skipped, np.float32(-np.inf), base_scores)
    top_k = TopKResult(candidates, scores).select_top_k(k)
    kth_scores = top_k.scores[:, -1:]
    displaced_counts = (is_skipped & (base_scores > kth_scores)).sum(axis=1)
    is_sufficient = (kth_scores[:, 0] > -np.inf) & (displaced_counts <= max_displaced)
    if adjustments.deltas.max(initial=-np.inf) > -np.inf:
        top_k = _merge_adjusted_rows(top_k, score_rows, queries, adjustments, allowed_mask)
    return top_k, is_sufficient


def _merge_adjusted_rows(
    top_k: TopKResult,
    score_rows: RowScoreFunction,
    queries: FloatArray,
    adjustments: ScoreAdjustments,
    allowed_mask: BoolArray | None,
) -> TopKResult:
    """Merge each query's adjusted rows, at their adjusted scores, into `top_k`."""
    query_count, k = top_k.rows.shape
    all_pairs = (adjustments.get_query_indices() << 32) + adjustments.rows
    unique_pairs, pair_indices = np.unique(all_pairs, return_inverse=True)
    query_indices, rows = np.divmod(unique_pairs, 1 << 32)
    scores = score_rows(queries[query_indices], rows[:, None])[:, 0]
    scores += np.bincount(pair_indices, adjustments.deltas)
    if allowed_mask is not None:
        scores[~allowed_mask[rows]] = -np.inf
    query_indices = np.append(query_indices, np.arange(query_count).repeat(k))
    rows, scores = np.append(rows, top_k.rows), np.append(scores, top_k.scores)
    sort_order = np.lexsort((rows, -scores, query_indices))
    query_starts = query_indices[sort_order].searchsorted(np.arange(query_count))
    top_indices = sort_order[query_starts[:, None] + np.arange(k)]
    return TopKResult(rows[top_indices], scores[top_indices])
