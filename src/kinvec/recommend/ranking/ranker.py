"""The ranker, which scores the candidates of each query and returns the top k."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

from kinvec.kernels import ranking_loops
from kinvec.kernels.ranking_types import SparseRows
from kinvec.parallel import get_search_thread_count, limit_blas_threads, run_jobs_in_order
from kinvec.recommend.queries import Queries
from kinvec.recommend.ranking.features import (
    FEATURE_COUNT,
    MAX_CANDIDATES,
    RETRIEVED_COUNT,
    FeatureExtractor,
    QueryBatch,
)
from kinvec.recommend.ranking.item_data import load_item_data
from kinvec.recommend.ranking.trees import TreeEnsemble
from kinvec.recommend.scorers import Scorer
from kinvec.search.top_k import TopKResult
from kinvec.typing import BoolArray, FloatArray, IntArray, NamedArrays

# A block's features fit in the L2 cache. The count is odd, so that they map to different sets.
QUERIES_PER_BLOCK = 15
# Boosting starts from these logits, so without trees the order is that of the candidates.
PRIOR_SCORES = (-0.8 * np.log(np.arange(MAX_CANDIDATES) + 2)).astype(np.float32)

_MAX_INTERPRETED_QUERIES = 4  # which take less time than loading Numba
_KERNEL_MODULE = "kinvec.kernels.ranking"


class Ranker:
    """Reorders the union of the candidate sources with boosted trees.

    A score is the softmax probability that the item is the next one, given that a candidate is.
    """

    retrieved_count = RETRIEVED_COUNT

    def __init__(self, extractor: FeatureExtractor, trees: TreeEnsemble) -> None:
        self._extractor, self.trees = extractor, trees
        self._query_count = 0

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, scorer: Scorer) -> "Ranker":
        """Return the ranker in a model's `arrays`, or raise ModelFileError if it is corrupt."""
        extractor = FeatureExtractor(load_item_data(arrays), scorer)
        return cls(extractor, TreeEnsemble.from_arrays(arrays, FEATURE_COUNT))

    def warm_up(self) -> None:
        """Make the next query load the compiled kernels."""
        self._query_count += _MAX_INTERPRETED_QUERIES

    def rank_items(
        self,
        queries: Queries,
        retrieved: TopKResult,
        k: int,
        repeats: bool,
        allowed_mask: BoolArray | None,
        threads: int | None = None,
    ) -> TopKResult:
        """Return the top `k` items of each of `queries`; see `QueryBatch` for the arguments.

        `retrieved` must have `k` items, if that many are eligible. Those that are not candidates
        follow the candidates, in their retrieval order.
        """
        batch = QueryBatch(*queries, retrieved, repeats, allowed_mask)
        query_count = batch.histories.sequence_count
        self._query_count += query_count
        k = min(k, batch.retrieved.rows.shape[1])
        if not query_count:
            return batch.retrieved.select_top_k(k)
        if query_count <= QUERIES_PER_BLOCK:
            return self._rank_block(batch, k)
        jobs = (
            partial(self._rank_block, batch.slice_queries(start, start + QUERIES_PER_BLOCK), k)
            for start in range(0, query_count, QUERIES_PER_BLOCK)
        )
        with limit_blas_threads():
            rows, scores = zip(
                *run_jobs_in_order(jobs, threads or get_search_thread_count()), strict=True
            )
        return TopKResult(np.vstack(rows), np.vstack(scores))

    def _rank_block(self, batch: QueryBatch, k: int) -> TopKResult:
        logits = PRIOR_SCORES[None].repeat(len(batch.user_rows), axis=0)
        shape = len(logits), k if k <= RETRIEVED_COUNT else MAX_CANDIDATES
        rows, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
        if kernels := self._get_kernels():
            candidates, features = self._extractor.extract_features(batch, kernels)
            node_values = np.empty((self.trees.leaf_values.shape[1], MAX_CANDIDATES), np.float32)
            kernels.add_tree_scores(*self.trees, features, candidates.counts, node_values, logits)
            kernels.select_top_candidates(candidates, logits, rows, scores)
        else:
            with np.errstate(all="ignore"):  # as in compiled code
                candidates, features = self._extractor.extract_features(batch, ranking_loops)
                self.trees.add_scores(features, logits)
                ranking_loops.select_top_candidates(candidates, logits, rows, scores)
        top_k = TopKResult(rows, scores)
        return top_k if k <= RETRIEVED_COUNT else _append_retrieved_items(top_k, batch.retrieved, k)

    def _get_kernels(self) -> ModuleType | None:
        """Return the compiled loops, or None until the queries amortize loading them."""
        if _KERNEL_MODULE in sys.modules or self._query_count > _MAX_INTERPRETED_QUERIES:
            return import_module(_KERNEL_MODULE)
        return None

    def add_link_strengths(
        self, history_rows: IntArray, hit_rows: IntArray, contributions: FloatArray
    ) -> FloatArray:
        """Return the retriever's `contributions` plus those of transitions and attributes.

        Each term has a row per history item and a column per hit, and is scaled for each hit.
        """
        data, total = self._extractor.item_data, _scale_columns(contributions)
        for matrix in (data.transitions, data.attribute_neighbors):
            total += _scale_columns(_select_entries(matrix, history_rows, hit_rows))
        return total


def _scale_columns(matrix: FloatArray) -> FloatArray:
    """Return `matrix` with each nonzero column scaled to a maximum absolute value of 1."""
    return np.asarray(matrix / np.abs(matrix).max(axis=0, initial=1e-30), np.float32)


def _select_entries(matrix: SparseRows, rows: IntArray, columns: IntArray) -> FloatArray:
    """Return the dense submatrix of `rows` by `columns`."""
    entries = np.zeros((len(rows), len(columns)), np.float32)
    for i, row in enumerate(rows.tolist()):
        span = slice(matrix.offsets[row], matrix.offsets[row + 1])
        entries[i] = matrix.values[span] @ (matrix.columns[span, None] == columns)
    return entries


def _append_retrieved_items(ranked: TopKResult, retrieved: TopKResult, k: int) -> TopKResult:
    """Return the top `k` of `ranked`, and then of the other `retrieved` items with lower scores."""
    is_candidate = ranked.scores > -np.inf
    query_offsets = np.arange(len(ranked.rows), dtype=np.int64)[:, None] << 32
    candidate_keys = (query_offsets + ranked.rows)[is_candidate]
    is_new = ~np.isin(query_offsets + retrieved.rows, candidate_keys) & (retrieved.scores > -np.inf)
    min_scores = ranked.scores.min(axis=1, keepdims=True, where=is_candidate, initial=1)
    tail_scores = min_scores / np.arange(2, 2 + is_new.shape[1], dtype=np.float32)
    tail_scores[~is_new] = -np.inf
    rows, scores = np.hstack([ranked.rows, retrieved.rows]), np.hstack([ranked.scores, tail_scores])
    order = np.argsort(scores == -np.inf, axis=1, kind="stable")[:, :k]
    return TopKResult(np.take_along_axis(rows, order, 1), np.take_along_axis(scores, order, 1))
