"""Building an approximate index, and tuning it on the model's own vectors to a target recall.

The index is an inverted file of 4-bit product quantization codes. It only generates candidates, so
it needs no copy of the vectors.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np

from kinvec.metadata import ApproximateIndexSpec
from kinvec.parallel import get_search_thread_count
from kinvec.search.approximate_index import ApproximateIndex, SearchLevel
from kinvec.search.product_quantization import ProductQuantizer
from kinvec.search.top_k import ScoreAdjustments, TopKResult
from kinvec.search.vector_index import VectorIndex
from kinvec.typing import FloatArray, Int32Array, Int64Array, IntArray

RECALL_K = 10  # the index is tuned for recall at this k
SAMPLE_QUERY_COUNT = 3_000
MIN_INDEXED_ROWS = 1_000

_SEARCH_DEPTHS = (RECALL_K + 1, 4 * RECALL_K + 1, 16 * RECALL_K + 1)
_TIMED_QUERY_COUNT = 200
_TIMED_SINGLE_QUERY_COUNT = 30
_TIMING_REPETITIONS = 3
_MISS_BUDGET_FRACTION = 0.8  # the fraction of 1 - recall that tuning allows; the rest is a margin
# Fractions of the false negatives allowed for list probing; the rest are due to quantization.
_PROBE_MISS_FRACTIONS = (0.85, 0.6, 0.3, 0.1)
_MAX_CANDIDATES_PER_DEPTH = 24
_CODE_CONFIGS = ((2, False), (1, False), (1, True))  # subvector dimension, and residual encoding
_MIN_SPEEDUP = 1.5  # the speedup over exact search above which the index is the default


class QuerySample(NamedTuple):
    """Representative query vectors, and the rows that each excludes."""

    queries: FloatArray
    adjustments: ScoreAdjustments

    def slice_queries(self, start: int, stop: int) -> "QuerySample":
        """Return the queries from `start` up to `stop`."""
        query_slice = slice(start, stop)
        return QuerySample(self.queries[query_slice], self.adjustments.slice_queries(query_slice))


class _TimedLevel(NamedTuple):
    duration_seconds: float  # infinite if no parameters reach the target recall
    level: SearchLevel


def build_approximate_index(
    vector_index: VectorIndex, sample: QuerySample, recall: float, by_cosine: bool
) -> ApproximateIndex:
    """Return the fastest index that reaches `recall`, using a 2:1 tune/test split of `sample`."""
    split_index = len(sample.queries) * 2 // 3
    tuning_queries = sample.queries[: split_index or None]
    test_sample = sample.slice_queries(split_index, len(sample.queries))
    row_count, dim = vector_index.matrix.shape
    has_bias = vector_index.has_bias
    bias_scale = float(np.linalg.norm(tuning_queries, axis=1).mean()) if has_bias else 0.0
    eligible_rows = np.flatnonzero(vector_index.bias > -np.inf)
    tuning_recall = 1 - _MISS_BUDGET_FRACTION * (1 - recall)

    def get_padded_vectors(rows: IntArray) -> FloatArray:
        vectors = np.zeros((len(rows), (dim + has_bias + 1) // 2 * 2), np.float32)
        vectors[:, :dim] = vector_index.matrix[rows] * vector_index.scales[rows, None]
        if has_bias:
            vectors[:, dim] = vector_index.bias[rows] / bias_scale
        return vectors

    list_count = int(min(len(eligible_rows) ** 0.5, len(eligible_rows) / 40))
    quantizer = ProductQuantizer(get_padded_vectors, eligible_rows, list_count)
    vector_index.warm_up()
    no_adjustments = ScoreAdjustments.create_empty(len(tuning_queries))
    ground_truth = vector_index.search_top_k(
        tuning_queries, _SEARCH_DEPTHS[-1] + 1, no_adjustments, exact=True
    )

    def evaluate_code_config(subvector_dim: int, residual: bool) -> tuple[_TimedLevel, _LevelTuner]:
        untuned_spec: ApproximateIndexSpec = {
            "lists": len(quantizer.centroids),
            "lift": bias_scale,
            "by_cosine": by_cosine,
            "faster": True,
            "residual": residual,
            "levels": [],
        }
        inverted_file = quantizer.build_inverted_file(subvector_dim, residual)
        approximate_index = ApproximateIndex(inverted_file, untuned_spec, row_count)
        list_ids = quantizer.list_assignments
        tuner = _LevelTuner(
            approximate_index, vector_index, tuning_queries, ground_truth, list_ids, tuning_recall
        )
        return tuner.tune_level(_SEARCH_DEPTHS[0]), tuner

    trials = starmap(evaluate_code_config, _CODE_CONFIGS)
    first_level, tuner = min(trials, key=lambda trial: trial[0])
    timed_levels = [first_level, *map(tuner.tune_level, _SEARCH_DEPTHS[1:])]
    spec, inverted_file = tuner.index.spec.copy(), tuner.index.inverted_file
    spec["levels"] = [
        level[:] for duration_seconds, level in timed_levels if duration_seconds < np.inf
    ]
    vector_index.approximate_index = ApproximateIndex(inverted_file, spec, row_count)
    spec = spec | _measure_index(vector_index, test_sample) | {"wanted": recall}
    return ApproximateIndex(inverted_file, spec, row_count)


@dataclass
class _LevelTuner:
    """Searches for the probe and candidate counts of one index."""

    index: ApproximateIndex
    vector_index: VectorIndex
    queries: FloatArray
    ground_truth: TopKResult
    list_assignments: Int32Array
    target_recall: float

    def tune_level(self, search_depth: int) -> _TimedLevel:
        """Return the fastest level with the target recall on the ranks ending at `search_depth`."""
        rank_slice, true_scores = (
            slice(search_depth - RECALL_K, search_depth),
            self.ground_truth.scores,
        )
        target_rows = self.ground_truth.rows[:, rank_slice]
        # A row that ties with the first row after `search_depth` is not required for recall.
        is_tied = np.isclose(
            true_scores[:, rank_slice], true_scores[:, search_depth, None], 1e-6, 0
        )
        if is_tied.all():
            return _TimedLevel(0.0, SearchLevel(search_depth, 1, 2 * search_depth))
        list_ranks = self._rank_lists(target_rows)[~is_tied]
        quantiles = 1 - np.array(_PROBE_MISS_FRACTIONS) * (1 - self.target_recall)
        probe_counts = np.quantile(list_ranks, quantiles, method="higher")
        best_level = _TimedLevel(np.inf, SearchLevel(search_depth, 0, 0))
        for probe_count in sorted(set(probe_counts.tolist())):
            candidate_rows = self._find_candidates(
                probe_count, _MAX_CANDIDATES_PER_DEPTH * search_depth
            )
            target_ranks = np.stack(
                [_find_ranks(candidate_rows, rows) for rows in target_rows.T], axis=1
            )
            candidate_count = int(
                np.quantile(target_ranks[~is_tied], self.target_recall, method="higher")
            )
            if candidate_count > candidate_rows.shape[1]:
                continue
            level = SearchLevel(search_depth, probe_count, max(candidate_count, search_depth))
            timed_level = _TimedLevel(self._time_level(level), level)
            if timed_level > best_level:
                break
            best_level = timed_level
        return best_level

    def _rank_lists(self, target_rows: IntArray) -> Int64Array:
        """Return the 1-based probe rank of the inverted list of each of `target_rows`."""
        faiss_index, padded_queries = self.index.faiss_index, self.index.pad_queries(self.queries)
        _, list_order = faiss_index.quantizer.search(padded_queries, faiss_index.nlist)
        target_lists = self.list_assignments[target_rows]
        list_ranks: Int64Array = list_order.argsort(axis=1) + 1
        return np.take_along_axis(list_ranks, target_lists, axis=1)

    def _find_candidates(self, probe_count: int, candidate_count: int) -> Int64Array:
        def search_batch(batch: slice) -> Int64Array:
            return self.index.find_candidates(self.queries[batch], probe_count, candidate_count)

        candidate_batches = self.index.map_query_batches(
            search_batch, len(self.queries), probe_count, candidate_count, get_search_thread_count()
        )
        return np.vstack(candidate_batches)

    def _time_level(self, level: SearchLevel) -> float:
        """Return the duration in seconds of a top-1 query batch with the parameters `level`."""
        queries = self.queries[:_TIMED_QUERY_COUNT]
        no_adjustments = ScoreAdjustments.create_empty(len(queries))
        self.index.levels = [level._replace(search_depth=2)]
        self.vector_index.approximate_index = self.index
        return _measure_min_duration(
            lambda: self.vector_index.search_top_k(queries, 1, no_adjustments)
        )


def _find_ranks(candidates: Int64Array, target_rows: IntArray) -> Int64Array:
    """Return the 1-based rank of each of `target_rows` in its query's `candidates`.

    The rank of an absent row is the candidate count plus 1.
    """
    is_target, absent_rank = candidates == target_rows[:, None], candidates.shape[1] + 1
    return np.asarray(np.where(is_target.any(axis=1), is_target.argmax(axis=1) + 1, absent_rank))


def _measure_min_duration(function: Callable[[], object]) -> float:
    """Return the minimum duration of `function` over several calls, in seconds."""
    durations = []
    for _ in range(_TIMING_REPETITIONS):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def compute_recall(
    rows: IntArray, vector_index: VectorIndex, sample: QuerySample, kth_scores: FloatArray
) -> float:
    """Return the fraction of `rows` whose exact score reaches their query's true k-th score."""
    thresholds = kth_scores - 1e-6 * np.abs(kth_scores).clip(1, 1e30)
    return float(np.mean(vector_index.score_rows(sample.queries, rows) >= thresholds[:, None]))


def _measure_index(vector_index: VectorIndex, test_sample: QuerySample) -> ApproximateIndexSpec:
    """Return the recall and speedups on `test_sample`, which was not used for tuning."""

    def search_sample(sample: QuerySample, exact: bool) -> TopKResult:
        return vector_index.search_top_k(sample.queries, RECALL_K, sample.adjustments, exact=exact)

    def measure_speedup(samples: list[QuerySample]) -> float:
        exact_seconds = _measure_min_duration(
            lambda: [search_sample(sample, True) for sample in samples]
        )
        index_seconds = _measure_min_duration(
            lambda: [search_sample(sample, False) for sample in samples]
        )
        return round(exact_seconds / index_seconds, 2)

    query_count = len(test_sample.queries)
    single_queries = [
        test_sample.slice_queries(i, i + 1)
        for i in range(min(query_count, _TIMED_SINGLE_QUERY_COUNT))
    ]
    single_speedup, batch_speedup = measure_speedup(single_queries), measure_speedup([test_sample])
    approximate_rows = search_sample(test_sample, False).rows
    kth_scores = search_sample(test_sample, True).scores[:, -1]
    return {
        "recall": compute_recall(approximate_rows, vector_index, test_sample, kth_scores),
        "queries": query_count,
        "speedup": single_speedup,
        "batch_speedup": batch_speedup,
        "faster": single_speedup * batch_speedup > _MIN_SPEEDUP**2,
    }
