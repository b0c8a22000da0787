"""The recommendation pipeline of a model trained on interactions or a graph."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.data.interactions import Histories
from kinvec.errors import InputError, create_corruption_error
from kinvec.io.readers.interactions.event_codes import find_event_code
from kinvec.io.tabular.durations import parse_duration
from kinvec.metadata import ModelInfo
from kinvec.model.history import parse_history, select_reasons
from kinvec.model.hits import Hits, RankedBatch
from kinvec.model.key_resolver import KeyResolver
from kinvec.model.query_options import History, Key, QueryOptions, create_content_option_error
from kinvec.recommend.pipeline import recommend_top_items
from kinvec.recommend.queries import Queries
from kinvec.recommend.scorers import create_scorer
from kinvec.search.approximate_index import load_approximate_index
from kinvec.search.cooccurrence import CooccurrenceIndex
from kinvec.search.top_k import ScoreAdjustments, TopKResult, make_exclusion_deltas
from kinvec.search.vector_index import VectorIndex
from kinvec.typing import BoolArray, FloatArray, NamedArrays

if TYPE_CHECKING:
    from kinvec.model.cold_start import ColdStartRecommender
    from kinvec.recommend.ranking.ranker import Ranker

_VALIDATION_CALL_COST = 1 << 12  # the fixed overhead of validating a batch, in events
_NO_BASKETS_MESSAGE = "`together` requires baskets, but this model's user data was removed."


class Recommender:
    """Ranks items for stored users and new histories, with a popularity fallback at cold start.

    The first stored histories are those of the users; the others are anonymous sessions.
    """

    def __init__(self, item_resolver: KeyResolver, arrays: NamedArrays, info: ModelInfo) -> None:
        self._item_resolver, self._arrays, self._info = item_resolver, arrays, info
        user_ids = Dictionary.from_arrays(arrays, "users.")
        self.user_resolver = KeyResolver(user_ids, {}, {"kind": "users"})
        self.user_vectors: FloatArray = arrays["users.vectors"]
        self.scorer = create_scorer(arrays, info["rule"])
        self.scorer.approximate_index = load_approximate_index(arrays, info, "recommend")
        self._spec = self.scorer.spec
        self._histories = Histories.from_arrays(arrays, self._spec["clock"])
        offsets = self._histories.offsets
        covers_all_events = offsets[0] == 0 and offsets[-1] == len(self._histories.rows)
        if not covers_all_events or (offsets[1:] < offsets[:-1]).any():
            raise create_corruption_error(
                "array 'history.offsets' must be non-decreasing from 0 to "
                f"{len(self._histories.rows):,}; got {offsets[0]:,} to {offsets[-1]:,} with "
                f"{np.count_nonzero(offsets[1:] < offsets[:-1]):,} decreases"
            )
        self._is_fully_validated = False
        self._validation_cost = 0
        self._cooccurrence_indexes: dict[int | None, CooccurrenceIndex] = {}

    @property
    def vector_index(self) -> VectorIndex | None:
        """The index that user vectors search; None for an item-to-item scorer."""
        return None if self.scorer.scores_all_items else self.scorer.vector_index

    @cached_property
    def _has_bias_hits(self) -> bool:
        """Whether an item unrelated to the history is scored by its popularity bias alone."""
        return self.scorer.scores_all_items and self.ranker is None

    @cached_property
    def ranker(self) -> "Ranker | None":
        """The second stage, whose arrays are checked on first use; None if the model has none."""
        if "ranker.trees.features" not in self._arrays:
            return None
        from kinvec.recommend.ranking.ranker import Ranker  # not needed by other models

        return Ranker.from_arrays(self._arrays, self.scorer)

    @cached_property
    def _cold_start(self) -> "ColdStartRecommender":
        from kinvec.model.cold_start import ColdStartRecommender  # not needed by most queries

        return ColdStartRecommender(self._arrays, self._info, self._histories)

    def _get_cooccurrence_index(self, event: str | None) -> CooccurrenceIndex:
        """Return the index of the events of the type `event`, or of all events if it is None."""
        event_code = None
        if event is not None:
            event_names = self._info["data"].get("inferred", {}).get("event_names", [])
            event_code = find_event_code(event_names, event, "event")
        if event_code not in self._cooccurrence_indexes:
            histories = self.validate_histories()
            if not len(histories.rows):
                raise InputError(_NO_BASKETS_MESSAGE)
            session_ids = self._arrays["history.visits"]
            if event_code is not None:
                session_ids = np.where(histories.types == event_code, session_ids, np.int32(-1))
            first_anonymous_event = histories.offsets[len(self.user_vectors)]
            self._cooccurrence_indexes[event_code] = CooccurrenceIndex(
                histories.rows, session_ids, len(self.scorer.bias), first_anonymous_event
            )
        return self._cooccurrence_indexes[event_code]

    def validate_histories(self) -> Histories:
        """Return all stored histories, or raise ModelFileError if they are corrupt."""
        histories = self._validate_events(self._histories)
        session_ids = self._arrays["history.visits"]
        if session_ids.min(initial=0) < -1 or session_ids.max(initial=-1) >= len(session_ids):
            raise create_corruption_error(
                "array 'history.visits' must have session ids from -1 to "
                f"{len(session_ids) - 1:,}; got {session_ids.min():,} to {session_ids.max():,}"
            )
        return histories

    def _validate_events(self, batch: Histories) -> Histories:
        """Return `batch`, a subset of the stored histories, after checking its value ranges.

        Once the cumulative cost reaches that of a full scan, all histories are checked, and later
        calls check nothing.
        """
        if not self._is_fully_validated:
            self._validation_cost += _VALIDATION_CALL_COST + len(batch.rows)
            is_full_scan = self._validation_cost >= len(self._histories.rows)
            _, rows, ages, weights, *_ = self._histories if is_full_scan else batch
            has_valid_rows = rows.view(np.uint32).max(initial=0) < len(self.scorer.bias)
            if not (has_valid_rows and ages.min(initial=0) >= 0 and np.isfinite(weights).all()):
                raise create_corruption_error(
                    f"a history must have item rows from 0 to {len(self.scorer.bias) - 1:,}, "
                    "non-negative ages and finite weights; got item rows from "
                    f"{rows.min(initial=0):,} to {rows.max(initial=0):,}, minimum age "
                    f"{ages.min(initial=0):,} and {np.count_nonzero(~np.isfinite(weights)):,} NaN "
                    "or infinite weights"
                )
            self._is_fully_validated = is_full_scan
        return batch

    def sample_queries(self, count: int) -> tuple[FloatArray, ScoreAdjustments]:
        """Return the nonzero vectors of up to `count` random histories, and their exclusions."""
        user_count = len(self.user_vectors)
        rng = np.random.default_rng(1)
        sequence_ids = rng.permutation(user_count or self._histories.sequence_count)[:count]
        histories = self._validate_events(self._histories.select_sequences(sequence_ids))
        if user_count:
            vectors = self.user_vectors[sequence_ids]
        else:
            vectors = self.scorer.embed_histories(histories)
        score_deltas = make_exclusion_deltas(len(histories.rows))
        exclusions = ScoreAdjustments(histories.offsets, histories.rows, score_deltas)
        nonzero_indices = np.flatnonzero(vectors.any(axis=1))
        return vectors[nonzero_indices], exclusions.select_queries(nonzero_indices)

    def recommend_for_users(
        self, users: Sequence[Key], k: int, options: QueryOptions
    ) -> list[Hits]:
        """Return the top `k` items for each of `users`."""
        if not len(self.user_vectors):
            raise InputError("This model has no users. Pass `history` instead of `user`.")
        if len(users) == 1:
            row = self.user_resolver.dictionary.find_id_row(users[0])
            if row is not None:
                history = self._validate_events(self._histories.get_sequence(row))
                query = Queries(history, self.user_vectors[row : row + 1], np.array([row]))
                return self._recommend_items(query, [[]], k, options)
        queries = self._look_up_users(users)
        unknown_keys: list[list[str]] = [[] for _ in users]
        for index in np.flatnonzero(queries.user_rows < 0).tolist():
            unknown_keys[index].append(str(users[index]))
        return self._recommend_items(queries, unknown_keys, k, options)

    def rank_for_users(self, users: Sequence[Key], k: int, options: QueryOptions) -> RankedBatch:
        """Return the result of `recommend_for_users` as arrays."""
        queries = self._look_up_users(users)
        unknown_indices = np.flatnonzero(queries.user_rows < 0).tolist()
        allowed_mask = self._build_allowed_mask(options)
        top_k = self._rank_items(queries, k, allowed_mask, options)
        is_fallback = self._apply_fallback(top_k, queries, allowed_mask)
        return RankedBatch(top_k, [str(users[index]) for index in unknown_indices], is_fallback)

    def recommend_for_histories(
        self, histories: Iterable[History], k: int, options: QueryOptions
    ) -> list[Hits]:
        """Return the top `k` items for each of `histories`."""
        offsets, unknown_keys = [0], []
        rows: list[int] = []
        ages: list[int] = []
        for history in histories:
            baskets, ignored_keys = parse_history(history, self._item_resolver.find_row)
            # As in the training data, a basket is a non-empty set of items.
            baskets = [sorted(set(basket)) for basket in baskets if basket]
            for position, basket in enumerate(baskets, 1):
                rows += basket
                ages += [len(baskets) - position] * len(basket)
            offsets.append(len(rows))
            unknown_keys.append(ignored_keys)
        batch = Histories(
            np.array(offsets, np.int64),
            np.array(rows, np.int32),
            np.array(ages if self._spec["ordered"] else [0] * len(rows), np.int32),
            np.array([self._spec.get("unit", 1)] * len(rows), np.float32),
        )
        user_rows = np.full(batch.sequence_count, -1)
        queries = Queries(batch, self.scorer.embed_histories(batch), user_rows)
        return self._recommend_items(queries, unknown_keys, k, options)

    def find_cooccurring_items(
        self, row: int, k: int, allowed_mask: BoolArray | None, event: str | None
    ) -> Hits:
        """Return the `k` items that share the most baskets, by weight, with the item at `row`."""
        cooccurrence_index = self._get_cooccurrence_index(event)
        rows, scores, basket_counts = cooccurrence_index.search_top_k(row, k, allowed_mask)
        return self._item_resolver.build_hits(rows, scores, counts=basket_counts)

    def predict_rating(self, user: Key, row: int) -> float:
        """Return the rating of `user` for the item at `row`, clipped to the rating scale."""
        if "scale" not in self._spec:
            raise InputError(
                "`predict` requires a model with `method='ratings'`; got one with the scorer "
                f"{self._spec['rule']!r} and no rating scale."
            )
        user_vector = self.user_vectors[self.user_resolver.require_row(user)]
        rating = user_vector @ self.scorer.target_vectors[row] + self.scorer.bias[row]
        min_rating, max_rating = self._spec["scale"]
        return float(np.clip(rating, min_rating, max_rating))

    def _look_up_users(self, users: Sequence[Key]) -> Queries:
        """Return each user's history, vector and row, which is -1 for an unknown user."""
        user_ids = self.user_resolver.dictionary
        if len(users) > len(user_ids) // 20:
            list(user_ids)  # decodes all keys, which makes each lookup faster
        optional_rows = user_ids.find_rows(users)
        for index in [index for index, row in enumerate(optional_rows) if row is None]:
            optional_rows[index] = user_ids.find_id_row(users[index])
        rows = np.array([-1 if row is None else row for row in optional_rows], np.int64)
        histories = self._validate_events(self._histories.select_sequences(rows))
        vectors = self.user_vectors[rows]
        vectors[rows < 0] = 0
        return Queries(histories, vectors, rows)

    def _recommend_items(
        self,
        queries: Queries,
        unknown_keys: list[list[str]],
        k: int,
        options: QueryOptions,
    ) -> list[Hits]:
        """Return the top `k` hits of each query, with the cold-start fallback and any reasons."""
        query_features = None
        if options.attributes is not None:
            query_features, unknown_values = self._cold_start.encode_attributes(options.attributes)
            unknown_keys = [keys + unknown_values for keys in unknown_keys]
        allowed_mask = self._build_allowed_mask(options)
        top_k = self._rank_items(queries, k, allowed_mask, options)
        histories = queries.histories
        is_simple_query = len(unknown_keys) == 1 and not (options.explain or self._has_bias_hits)
        if is_simple_query and np.count_nonzero(histories.weights > 0):  # no fallback is possible
            rows, scores = top_k.get_first_query_hits()
            fallback_flags = [False] * len(rows)
            return [self._item_resolver.build_hits(rows, scores, unknown_keys[0], fallback_flags)]
        is_fallback = self._apply_fallback(top_k, queries, allowed_mask, query_features)
        reasons = self._explain_hits(histories, top_k, options) if options.explain else None
        return self._build_batch_hits(top_k, is_fallback, unknown_keys, reasons)

    def _build_allowed_mask(self, options: QueryOptions) -> BoolArray | None:
        """Return the mask of the items that pass `allow`, `deny` and `active`; None if all do."""
        if options.where is not None:
            raise create_content_option_error("where")
        allowed_mask = self._item_resolver.build_filter_mask(options.allow, options.deny)
        if options.active is None:
            return allowed_mask
        if "idle" not in self._arrays:
            raise InputError(
                "`active` requires a model trained on interactions with timestamps; got "
                f"`active={options.active!r}` for a model without them."
            )
        max_idle_time = parse_duration(options.active, "active", self._spec["clock"])
        is_active = self._arrays["idle"] <= max_idle_time
        return is_active if allowed_mask is None else is_active & allowed_mask

    def _get_repeat_weight(self, options: QueryOptions) -> float | None:
        """Return the weight of repeat frequencies, or None if a history's items are excluded."""
        allows_repeats = self._spec["repeats"] if options.repeats is None else options.repeats
        return self._spec.get("habit", 0.0) if allows_repeats else None

    def _rank_items(
        self,
        queries: Queries,
        k: int,
        allowed_mask: BoolArray | None,
        options: QueryOptions,
    ) -> TopKResult:
        top_k = recommend_top_items(
            self.scorer,
            self.ranker,
            queries,
            k,
            self._get_repeat_weight(options),
            allowed_mask,
            exact=options.exact,
            device=options.device,
        )
        if "scale" in self._spec:
            scores, (min_rating, max_rating) = top_k.scores, self._spec["scale"]
            np.clip(scores, min_rating, max_rating, out=scores, where=scores > -np.inf)
        return top_k

    def _apply_fallback(
        self,
        top_k: TopKResult,
        queries: Queries,
        allowed_mask: BoolArray | None,
        query_features: FeatureMatrix | None = None,
    ) -> BoolArray:
        """Write the hits of cold-start queries to `top_k`; return the fallback flags.

        The single row of `query_features` replaces the stored features of the queries' users.
        """
        histories, vectors, user_rows = queries
        is_cold_start = ~(vectors.any(axis=1) & self._spec.get("featured", False))
        is_cold_start[histories.compute_sequence_ids()[histories.weights > 0]] = False
        is_bias_only = top_k.scores == self.scorer.bias[top_k.rows]
        is_fallback: BoolArray = is_bias_only & self._has_bias_hits
        if len(cold_start_indices := np.flatnonzero(is_cold_start)):
            features = None
            if query_features is not None:
                features = query_features.select_rows(np.zeros_like(cold_start_indices))
            elif stored_features := self._cold_start.user_features:
                features = stored_features.select_rows(user_rows[cold_start_indices])
            self._cold_start.write_top_items(
                top_k, is_fallback, cold_start_indices, histories, features, allowed_mask
            )
        return is_fallback

    def _explain_hits(
        self, histories: Histories, top_k: TopKResult, options: QueryOptions
    ) -> list[list[list[str]]]:
        """Return the `reasons` of each query."""
        repeat_weight, item_keys = self._get_repeat_weight(options), self._item_resolver.dictionary
        reasons = []
        for query_index, (rows, scores) in enumerate(zip(*top_k, strict=True)):
            hit_rows, history = rows[scores > -np.inf], histories.get_sequence(query_index)
            history_rows, contributions = self.scorer.compute_contributions(history, hit_rows)
            if self.ranker is not None:
                contributions = self.ranker.add_link_strengths(
                    history_rows, hit_rows, contributions
                )
            if (
                repeat_weight or self.ranker is not None
            ):  # rank a repeated item first among its reasons
                contributions[history_rows[:, None] == hit_rows] = np.inf
            reasons.append(select_reasons(item_keys, history_rows, contributions, has_bias=True))
        return reasons

    def _build_batch_hits(
        self,
        top_k: TopKResult,
        is_fallback: BoolArray,
        unknown_keys: list[list[str]],
        reasons: list[list[list[str]]] | None,
    ) -> list[Hits]:
        """Return one `Hits` per query, with one key and label lookup for the whole batch."""
        is_hit = top_k.scores > -np.inf
        all_hits = self._item_resolver.build_hits(
            top_k.rows[is_hit].tolist(), top_k.scores[is_hit].tolist()
        )
        fallback_flags = is_fallback[is_hit].tolist()
        offsets = [0, *is_hit.sum(axis=1).cumsum().tolist()]
        return [
            Hits(
                all_hits.keys[start:stop],
                all_hits.scores[start:stop],
                unknown_keys[query_index],
                None if all_hits.labels is None else all_hits.labels[start:stop],
                fallback_flags[start:stop],
                None if reasons is None else reasons[query_index],
            )
            for query_index, (start, stop) in enumerate(pairwise(offsets))
        ]
