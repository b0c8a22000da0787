"""Recommendations for queries without a positive event: by attributes, or by popularity."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kinvec.data.feature_matrix import USER_FEATURES, FeatureMatrix
from kinvec.data.interactions import Histories
from kinvec.errors import InputError
from kinvec.metadata import ModelInfo
from kinvec.model.query_options import Conditions
from kinvec.recommend.retrieval import create_popularity_scorer, retrieve_top_items
from kinvec.recommend.scorers import Scorer
from kinvec.recommend.similar_users import SimilarUserScorer
from kinvec.search.top_k import TopKResult
from kinvec.storage.csr import check_csr_indices
from kinvec.typing import BoolArray, IntArray, NamedArrays

if TYPE_CHECKING:
    from kinvec.encoders.side_features import SideFeatureEncoder


class ColdStartRecommender:
    """Ranks items for new users, from a model's stored `arrays` and metadata."""

    def __init__(self, arrays: NamedArrays, info: ModelInfo, histories: Histories) -> None:
        self._arrays, self._info, self._histories = arrays, info, histories

    @cached_property
    def user_features(self) -> FeatureMatrix | None:
        """The features of the stored users, if the model has any."""
        return FeatureMatrix.from_arrays(self._arrays, USER_FEATURES)

    @cached_property
    def _encoder(self) -> "SideFeatureEncoder":
        from kinvec.encoders.side_features import SideFeatureEncoder

        if self.user_features is None:
            raise InputError(
                "`attributes` requires a model that stores `user_features`; got a model of kind "
                f"{self._info.get('kind')!r} trained without them."
            )
        feature_columns = self._info["data"]["feature_columns"][USER_FEATURES]
        return SideFeatureEncoder(feature_columns, self._arrays, USER_FEATURES)

    @cached_property
    def _popularity_scorer(self) -> Scorer:
        return create_popularity_scorer(self._arrays["popularity"])

    @cached_property
    def _similar_user_scorer(self) -> SimilarUserScorer:
        assert self.user_features is not None
        item_count = len(self._arrays["popularity"])
        check_csr_indices(self._histories.rows, self._histories.offsets, item_count)
        return SimilarUserScorer(self._histories, self.user_features, item_count)

    def encode_attributes(self, attributes: Conditions) -> tuple[FeatureMatrix, list[str]]:
        """Return the feature row of the parameter `attributes`, and its unknown values."""
        if isinstance(attributes, Mapping):
            return self._encoder.encode_attributes(attributes)
        values_by_name: dict[str, list[str]] = {}
        for entry in attributes if isinstance(attributes, list | tuple) else [attributes]:
            if not isinstance(entry, str) or "=" not in entry:
                raise InputError(
                    f"`attributes` must have the format COLUMN=VALUE; got {entry!r:.60}."
                )
            name, _, value = entry.partition("=")
            values_by_name.setdefault(name.strip(), []).append(value)
        return self._encoder.encode_attributes(values_by_name)

    def write_top_items(
        self,
        top_k: TopKResult,
        is_fallback: BoolArray,
        query_indices: IntArray,
        histories: Histories,
        features: FeatureMatrix | None,
        allowed_mask: BoolArray | None,
    ) -> None:
        """Overwrite the rows `query_indices` of `top_k` and `is_fallback`.

        `features` has a row for each of those queries. A query without features falls back to
        recent popularity, and a query with uninformative features to overall popularity.
        """
        for indices, scorer, is_personalized in self._group_queries(features, len(query_indices)):
            group_indices = query_indices[indices]
            group_histories = histories.select_sequences(group_indices)
            top_k.rows[group_indices], top_k.scores[group_indices] = retrieve_top_items(
                scorer,
                group_histories,
                scorer.embed_histories(group_histories),
                top_k.rows.shape[1],
                None,
                allowed_mask,
            )
            is_fallback[group_indices] = not is_personalized

    def _group_queries(
        self, features: FeatureMatrix | None, query_count: int
    ) -> Iterator[tuple[list[int], Scorer, bool]]:
        """Yield the queries with equal features, their scorer, and whether it uses the features."""
        if features is None:
            yield list(range(query_count)), self._popularity_scorer, False
            return
        indices_by_features: dict[bytes, list[int]] = {}
        for index, feature_slice in enumerate(map(slice, features.offsets, features.offsets[1:])):
            feature_key = (
                features.columns[feature_slice].tobytes()
                + features.weights[feature_slice].tobytes()
            )
            indices_by_features.setdefault(feature_key, []).append(index)
        if featureless_indices := indices_by_features.pop(b"", None):
            yield featureless_indices, self._popularity_scorer, False
        if not indices_by_features:
            return
        user_scorer, scorer_parameters = (
            self._similar_user_scorer,
            self._info["rule"].get("similar_users"),
        )
        if not scorer_parameters:
            indices = [index for group in indices_by_features.values() for index in group]
            yield indices, create_popularity_scorer(user_scorer.popularity), False
            return
        for indices in indices_by_features.values():
            similarities = user_scorer.compute_similarities(features.get_dense_row(indices[0]))
            [scores] = user_scorer.score_items(
                similarities, scorer_parameters[0], scorer_parameters[1:]
            )
            yield indices, create_popularity_scorer(scores), bool(np.any(similarities))
