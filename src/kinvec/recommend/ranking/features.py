"""Candidate generation and ranker features, which training and queries both compute here.

Stored trees refer to features by index, so a change to them requires a new format version.
"""

from itertools import accumulate
from types import ModuleType
from typing import NamedTuple

import numpy as np

from kinvec.data.interactions import Histories
from kinvec.kernels.ranking_types import (
    CHANNEL_COUNT,
    PROFILE_COUNT,
    SIMILARITY_LENGTH,
    Candidates,
    EventBatch,
    Profiles,
)
from kinvec.recommend.ranking.item_data import STATISTIC_COUNT, ItemData, make_read_only
from kinvec.recommend.scorers import Scorer
from kinvec.search.top_k import TopKResult
from kinvec.typing import BoolArray, FloatArray, Int32Array, IntArray, UInt64Array

RETRIEVED_COUNT = 40
# The new candidates from the user's own items, transitions, attributes and popular items.
_SOURCE_QUOTAS = np.array([56, 28, 16, 4], np.int32)
MAX_CANDIDATES = RETRIEVED_COUNT + int(_SOURCE_QUOTAS.sum())  # a multiple of 16, for SIMD

_PROFILE_LENGTH = 100  # events
_AGES = np.arange(128)
_AGE_WEIGHTS = np.stack(
    [_AGES == 0, _AGES == 1, 0.7**_AGES * (_AGES < 12), 0.97**_AGES], axis=1
).astype(np.float32)
_NO_FILTER = np.zeros(0, np.bool_)

_GROUP_SIZES = {
    "retrieval": 7,
    "graph": PROFILE_COUNT * CHANNEL_COUNT + 1,
    "embedding": 7,
    "cooccurrence": 7,
    "item": 2 * STATISTIC_COUNT + 1,
    "history": 18,
    "attribute": PROFILE_COUNT,
    "audience": PROFILE_COUNT,
}
FEATURE_COUNT = sum(_GROUP_SIZES.values())
FEATURE_GROUPS = {
    name: slice(stop - size, stop)
    for (name, size), stop in zip(
        _GROUP_SIZES.items(), accumulate(_GROUP_SIZES.values()), strict=True
    )
}


class QueryBatch(NamedTuple):
    """The input of the ranking stage.

    Attributes:
        histories: The history of each query.
        user_vectors: The retriever's embedding of each history.
        user_rows: The row of each query's user; -1 if it has none.
        retrieved: The retriever's top items: at least `RETRIEVED_COUNT`, or all.
        repeats: Whether the items of a history's target events are eligible.
        allowed_mask: The eligible items; None if all are.
    """

    histories: Histories
    user_vectors: FloatArray
    user_rows: IntArray
    retrieved: TopKResult
    repeats: bool
    allowed_mask: BoolArray | None = None

    def slice_queries(self, start: int, stop: int) -> "QueryBatch":
        """Return the queries from index `start` to `stop`."""
        offsets = self.histories.offsets[start : stop + 1]
        histories = self.histories.gather_events(offsets - offsets[0], slice(*offsets[[0, -1]]))
        retrieved = TopKResult(self.retrieved.rows[start:stop], self.retrieved.scores[start:stop])
        return self._replace(
            histories=histories,
            user_vectors=self.user_vectors[start:stop],
            user_rows=self.user_rows[start:stop],
            retrieved=retrieved,
        )


class _Scratch(NamedTuple):
    slots: Int32Array
    item_scores: FloatArray
    attribute_sums: FloatArray
    candidate_scales: FloatArray
    edges: UInt64Array


class FeatureExtractor:
    """Selects the candidates of queries and computes their features. Threads can share one."""

    def __init__(self, item_data: ItemData, scorer: Scorer) -> None:
        self.item_data, self._scorer = item_data, scorer
        self._type_weights = np.array(scorer.spec.get("type_factors") or [1], np.float32)
        self._unit_scales = make_read_only(np.ones(len(item_data.statistics), np.float32))
        self._bias = make_read_only(scorer.bias)
        self._idle_scratch: list[_Scratch] = []

    def extract_features(
        self, batch: QueryBatch, loops: ModuleType
    ) -> tuple[Candidates, FloatArray]:
        """Return the candidates, and their features by feature, query and candidate.

        `loops` is `kernels.ranking_loops`, or its compiled form `kernels.ranking`.
        """
        data, query_count = self.item_data, batch.histories.sequence_count
        scratch = self._acquire_scratch()
        events = _create_event_batch(batch.histories, batch.repeats)
        profiles = _allocate_profiles(query_count, _PROFILE_LENGTH)
        loops.build_profiles(events, _AGE_WEIGHTS, self._type_weights, profiles)
        candidates = Candidates(
            np.zeros(query_count, np.int32), np.zeros((query_count, MAX_CANDIDATES), np.int32)
        )
        retrieved_scores = np.array(batch.retrieved.scores[:, :RETRIEVED_COUNT], np.float32)
        loops.select_candidates(
            np.array(batch.retrieved.rows[:, :RETRIEVED_COUNT], np.int32),
            retrieved_scores,
            events,
            profiles,
            data.transitions,
            data.attribute_neighbors,
            data.popular_rows,
            _SOURCE_QUOTAS,
            _NO_FILTER if batch.allowed_mask is None else batch.allowed_mask,
            scratch.slots,
            scratch.item_scores,
            candidates,
        )
        features = np.zeros((FEATURE_COUNT, query_count, MAX_CANDIDATES), np.float32)
        out = {name: features[span] for name, span in FEATURE_GROUPS.items()}
        rows = candidates.rows[:, : max(candidates.counts.tolist())]
        recent_rows = profiles.rows[:, : min(max(profiles.counts.tolist()), SIMILARITY_LENGTH)]
        vectors, scales = self._scorer.target_vectors, scratch.candidate_scales
        probes = np.concatenate([_take_rows(vectors, recent_rows), batch.user_vectors[:, None]], 1)
        products = probes @ _take_rows(vectors, rows).mT
        loops.write_retrieval_features(
            retrieved_scores, products, self._bias, candidates, out["retrieval"]
        )
        loops.write_similarity_features(
            products, data.inverse_norms, profiles, candidates, scales, out["embedding"]
        )
        vectors = data.cooccurrence_vectors
        products = vectors.take(recent_rows, axis=0) @ vectors.take(rows, axis=0).mT
        loops.write_similarity_features(
            products, self._unit_scales, profiles, candidates, scales, out["cooccurrence"]
        )
        loops.write_graph_features(
            data.graph, profiles, candidates, scratch.slots, scratch.edges, out["graph"]
        )
        loops.write_item_features(data.statistics, profiles, candidates, out["item"])
        loops.write_history_features(
            events, data.current_time, candidates, scratch.slots, out["history"]
        )
        sums = scratch.attribute_sums
        if (attributes := data.item_attributes) is not None:
            loops.write_attribute_features(
                attributes, profiles, attributes, candidates, sums, out["attribute"]
            )
        if data.user_attributes is not None and data.audience is not None:
            users = _create_user_profiles(batch.user_rows)
            loops.write_attribute_features(
                data.user_attributes, users, data.audience, candidates, sums, out["audience"]
            )
        self._idle_scratch.append(scratch)  # not after an exception, which may leave it nonzero
        return candidates, features

    def _acquire_scratch(self) -> _Scratch:
        try:
            return self._idle_scratch.pop()
        except IndexError:
            item_count = len(self.item_data.statistics)
            return _Scratch(
                np.zeros(item_count, np.int32),
                np.zeros(item_count, np.float32),
                np.zeros((self.item_data.attribute_count, PROFILE_COUNT), np.float32),
                np.zeros(MAX_CANDIDATES, np.float32),
                np.zeros(MAX_CANDIDATES + 1, np.uint64),
            )


def _take_rows(matrix: FloatArray, rows: IntArray) -> FloatArray:
    """Return `matrix[rows]`. `take` is faster, but a quantized matrix lacks it."""
    return matrix.take(rows, axis=0) if isinstance(matrix, np.ndarray) else matrix[rows]


def _allocate_profiles(query_count: int, length: int) -> Profiles:
    return Profiles(
        np.zeros(query_count, np.int32),
        np.zeros((query_count, length), np.int32),
        np.zeros((query_count, length, PROFILE_COUNT), np.float32),
    )


def _create_user_profiles(user_rows: IntArray) -> Profiles:
    """Return profiles whose only row is the query's user, which has a weight in the first."""
    profiles = _allocate_profiles(len(user_rows), 1)
    profiles.counts[:], profiles.rows[:, 0] = user_rows >= 0, user_rows
    profiles.weights[:, 0, 0] = 1
    return profiles


def _create_event_batch(histories: Histories, repeats: bool) -> EventBatch:
    """Return `histories` as writable copies, so that each kernel has one signature."""
    event_count = len(histories.rows)
    return EventBatch(
        histories.offsets.copy(),
        histories.rows.copy(),
        histories.ages.copy(),
        histories.weights.copy(),
        np.zeros(event_count, np.uint8) if histories.types is None else histories.types.copy(),
        np.full(event_count, np.nan) if histories.times is None else histories.times.copy(),
        histories.is_excluded(repeats),
    )
