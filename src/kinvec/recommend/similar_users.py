"""Item scores for a user without events: popularity among the users with similar attributes.

The scores are computed from the stored histories and features at query time, so deleting a user
also removes that user's contribution to every aggregate.
"""

from collections.abc import Sequence

import numpy as np

from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.data.interactions import Histories, find_run_starts
from kinvec.typing import BoolArray, Float64Array, FloatArray

_MAX_SAMPLE_EVENT_COUNT = 200_000  # bounds the cost of a query


class SimilarUserScorer:
    """Scores items by popularity among similar users, with shrinkage to global popularity.

    Attributes:
        popularity: Each item's fraction of all target events.
        features: The features of a sample of the users that have features and events.
        sample_ids, item_rows: The distinct pairs of a user's index in the sample and an item.
    """

    def __init__(self, histories: Histories, features: FeatureMatrix, item_count: int) -> None:
        item_counts = np.bincount(histories.rows[_get_target_mask(histories)], minlength=item_count)
        self.popularity: Float64Array = item_counts / max(int(item_counts.sum()), 1)
        event_counts = np.diff(histories.offsets)[: len(features.offsets) - 1]
        user_rows = np.flatnonzero((event_counts > 0) & (np.diff(features.offsets) > 0))
        sample_stride = int(event_counts[user_rows].sum()) // _MAX_SAMPLE_EVENT_COUNT + 1
        user_rows = user_rows[sample_stride // 2 :: sample_stride]
        sampled_histories = histories.select_sequences(user_rows)
        pair_ids = (
            sampled_histories.compute_sequence_ids() * np.int64(item_count) + sampled_histories.rows
        )
        pair_ids = np.sort(pair_ids[_get_target_mask(sampled_histories)])
        self.sample_ids, self.item_rows = np.divmod(pair_ids[find_run_starts(pair_ids)], item_count)
        self.features = features.select_rows(user_rows)
        self._feature_row_ids = self.features.compute_row_ids()
        self._has_targets = np.bincount(self.sample_ids, minlength=len(user_rows)) > 0

    def compute_similarities(self, query: FloatArray) -> Float64Array:
        """Return the non-negative cosine of the feature vector `query` with each sampled user."""
        feature_products = self.features.weights * query[self.features.columns]
        cosines = np.bincount(self._feature_row_ids, feature_products, len(self._has_targets))
        return np.asarray(cosines.clip(0) * self._has_targets, np.float64)

    def score_items(
        self, similarities: Float64Array, exponent: float, shrinkages: Sequence[float]
    ) -> list[Float64Array]:
        """Return item scores for each of `shrinkages`, or `popularity` if no user is similar.

        A user's weight is their similarity to the power `exponent`. The similar users get half of
        the total weight when their effective sample size equals the shrinkage.
        """
        user_weights = similarities**exponent
        if not user_weights.any():
            return [self.popularity] * len(shrinkages)
        user_weights /= user_weights.max()
        weighted_item_counts = np.bincount(
            self.item_rows, user_weights[self.sample_ids], len(self.popularity)
        )
        popularity_deviations = weighted_item_counts / weighted_item_counts.sum() - self.popularity
        sample_size = user_weights.sum() ** 2 / (user_weights @ user_weights)
        return [
            self.popularity + sample_size / (sample_size + shrinkage) * popularity_deviations
            for shrinkage in shrinkages
        ]


def _get_target_mask(histories: Histories) -> BoolArray:
    is_positive = histories.weights > 0
    return is_positive if histories.is_target is None else is_positive & histories.is_target
