"""Conversion of held-out queries to the training examples of a ranker."""

from collections.abc import Generator
from functools import partial
from typing import NamedTuple

import numpy as np

import kinvec.kernels.ranking as kernels
from kinvec.algorithms.ranker.boosting import RankingExamples
from kinvec.algorithms.ranker.folds import HeldOutQueries
from kinvec.data.interactions import Histories
from kinvec.parallel import run_jobs_in_order
from kinvec.recommend.queries import Queries
from kinvec.recommend.ranking.features import (
    MAX_CANDIDATES,
    RETRIEVED_COUNT,
    FeatureExtractor,
    QueryBatch,
)
from kinvec.recommend.ranking.ranker import PRIOR_SCORES, QUERIES_PER_BLOCK
from kinvec.recommend.retrieval import retrieve_top_items
from kinvec.recommend.scorers import Scorer
from kinvec.typing import BoolArray

_QUERIES_PER_JOB = 256
# A query with `history` has no user, times, event types or weights. Some jobs omit them likewise.
_ANONYMOUS_JOB_INTERVAL = 4
# The sampling probability of a negative by retrieval rank; top-ranked ones are hard negatives.
_SAMPLING_PROBABILITIES = np.clip(4 / np.arange(1, MAX_CANDIDATES + 1), 0.1, 1).astype(np.float32)


class FoldRetriever(NamedTuple):
    """The retrieval stage of a fold, trained without the fold's target events."""

    scorer: Scorer
    extractor: FeatureExtractor
    repeat_weight: float | None  # None excludes a history's own items
    user_count: int
    allowed_mask: BoolArray | None  # the items that can be candidates; None if all can

    def create_queries(self, held_out: HeldOutQueries, is_anonymous: bool = False) -> Queries:
        """Return `held_out` as `Queries`; with `is_anonymous`, without user rows or weights."""
        histories = held_out.build_histories()
        if is_anonymous:
            weights = np.full(len(histories.rows), self.scorer.spec.get("unit", 1), np.float32)
            histories = Histories(histories.offsets, histories.rows, histories.ages, weights)
        has_user = (held_out.sequence_ids < self.user_count) & (not is_anonymous)
        user_rows = np.where(has_user, held_out.sequence_ids, -1)
        return Queries(histories, self.scorer.embed_histories(histories), user_rows)


def generate_examples(
    retriever: FoldRetriever, held_out_queries: HeldOutQueries, seed: int, threads: int
) -> Generator[RankingExamples]:
    """Yield the examples of the `held_out_queries` queries that have a target among their
    candidates.
    """
    query_indices = np.arange(len(held_out_queries.stops))
    jobs = (
        partial(
            _create_examples,
            retriever,
            held_out_queries.select_queries(query_indices[start : start + _QUERIES_PER_JOB]),
            (job_index + 1) % _ANONYMOUS_JOB_INTERVAL == 0,
            np.random.default_rng([seed, job_index]),
        )
        for job_index, start in enumerate(query_indices[::_QUERIES_PER_JOB].tolist())
    )
    yield from run_jobs_in_order(jobs, threads)


def _create_examples(
    retriever: FoldRetriever,
    held_out_queries: HeldOutQueries,
    is_anonymous: bool,
    rng: np.random.Generator,
) -> RankingExamples:
    queries, repeat_weight = (
        retriever.create_queries(held_out_queries, is_anonymous),
        retriever.repeat_weight,
    )
    retrieved_items = retrieve_top_items(
        retriever.scorer,
        queries.histories,
        queries.user_vectors,
        RETRIEVED_COUNT,
        repeat_weight,
        retriever.allowed_mask,
        threads=1,
    )
    batch = QueryBatch(*queries, retrieved_items, repeat_weight is not None, retriever.allowed_mask)
    example_blocks = []
    query_indices = np.arange(len(held_out_queries.stops))
    for start in range(0, len(query_indices), QUERIES_PER_BLOCK):
        stop = start + QUERIES_PER_BLOCK
        candidates, features = retriever.extractor.extract_features(
            batch.slice_queries(start, stop), kernels
        )
        is_candidate = np.arange(MAX_CANDIDATES) < candidates.counts[:, None]
        block_queries = held_out_queries.select_queries(query_indices[start:stop])
        is_target = block_queries.find_targets(candidates.rows) & is_candidate
        target_counts = is_target.sum(axis=1, keepdims=True, dtype=np.float32)
        sampling_probabilities = np.minimum(_SAMPLING_PROBABILITIES * np.sqrt(target_counts), 1)
        is_sampled = is_target | (
            is_candidate & (rng.random(is_target.shape) < sampling_probabilities)
        )
        initial_scores = PRIOR_SCORES[is_sampled.nonzero()[1]] - np.log(
            sampling_probabilities[is_sampled]
        )
        group_sizes = is_sampled.sum(axis=1)
        example_blocks.append(
            RankingExamples(
                features[:, is_sampled].T,
                is_target[is_sampled],
                initial_scores,
                group_sizes[group_sizes > 0],
            )
        )
    return RankingExamples.concatenate(example_blocks)
