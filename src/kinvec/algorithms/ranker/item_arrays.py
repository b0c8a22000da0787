"""Building the item arrays of a ranker from training events; see `recommend.ranking.item_data`."""

import numpy as np
from scipy.sparse import csr_array

from kinvec.algorithms.ranker.item_graph import build_graph_arrays
from kinvec.algorithms.side_features.neighbors import find_feature_neighbors
from kinvec.algorithms.sparse_products import multiply_top_k
from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.data.interactions import Interactions
from kinvec.recommend.ranking.item_data import AUDIENCE_PREFIX
from kinvec.recommend.scorers import Scorer
from kinvec.search.norms import compute_inverse_norms
from kinvec.typing import Array, Float64Array, FloatArray

_POPULAR_COUNT = 256
_ATTRIBUTE_NEIGHBORS = 20
_AUDIENCE_ATTRIBUTES = 32
_PSEUDO_COUNT = 3  # the weight of the global mean in an item's smoothed mean
_AUDIENCE_PSEUDO_COUNT = 10
_DAY_SECONDS = 86_400
# The half-lives of recent popularity, as the latest fractions of the events.
_RECENCY_FRACTIONS = 0.02, 0.1


def build_item_arrays(
    interactions: Interactions,
    scorer: Scorer,
    seed: int,
    threads: int,
    attribute_neighbors: csr_array | None = None,
) -> dict[str, Array]:
    """Return the stored arrays of a ranker except its trees, for `scorer` and its training events.

    `attribute_neighbors` is the result of `find_attribute_neighbors`, if it is precomputed.
    """
    if attribute_neighbors is None:
        attribute_neighbors = find_attribute_neighbors(interactions)
    popular_rows = np.argsort(-interactions.count_recent_events(), kind="stable")[:_POPULAR_COUNT]
    arrays = {
        **build_graph_arrays(interactions, seed, threads),
        **FeatureMatrix.from_sparse(attribute_neighbors).to_arrays("ranker.neighbors"),
        "ranker.popular": popular_rows.astype(np.int32),
        "ranker.statistics": compute_item_statistics(interactions, scorer),
        "ranker.scales": np.nan_to_num(compute_inverse_norms(scorer.target_vectors)),
        "ranker.time": np.array([interactions.last_time if interactions.has_timestamps else 0.0]),
    }
    if interactions.user_features is not None:
        mean_user_features = _compute_audience(interactions, interactions.user_features, threads)
        arrays |= FeatureMatrix.from_sparse(mean_user_features).to_arrays(AUDIENCE_PREFIX)
    return arrays


def find_attribute_neighbors(interactions: Interactions) -> csr_array:
    """Return each item's nearest neighbors by attributes; ties are broken by popularity."""
    item_count = len(interactions.items)
    if interactions.item_features is None:
        return csr_array((item_count, item_count), dtype=np.float32)
    popularity_order = np.argsort(-interactions.item_counts, kind="stable")
    return find_feature_neighbors(
        interactions.item_features, _ATTRIBUTE_NEIGHBORS, np.arange(item_count), popularity_order
    )


def compute_item_statistics(interactions: Interactions, scorer: Scorer) -> FloatArray:
    """Return the query-independent item features, normalized for the size of `interactions`."""
    inlier_events = interactions
    if interactions.is_outlier_sequence.any():
        inlier_events = interactions.mask_events(interactions.is_inlier_event)
    histories, item_counts = inlier_events.histories, inlier_events.item_counts

    def compute_means(values: Array) -> Float64Array:
        item_sums = np.bincount(inlier_events.item_rows, values, len(item_counts))
        return np.asarray(
            (item_sums + _PSEUDO_COUNT * values.mean()) / (item_counts + _PSEUDO_COUNT)
        )

    def compute_log_lifts(values: Array) -> Float64Array:
        return np.asarray(np.log((compute_means(values) + 1e-9) / (values.mean() + 1e-9)))

    sequence_lengths = np.diff(histories.offsets)
    basket_counts = histories.ages[histories.offsets[inlier_events.sequence_ids]] + np.float32(1)
    recency_weights = [(histories.ages == 0).astype(np.float32), np.float32(0.7) ** histories.ages]
    idle_days = ages_in_days = np.zeros(len(item_counts))
    if inlier_events.has_timestamps and inlier_events.times is not None:
        valid_times = np.where(
            inlier_events.times <= inlier_events.max_valid_time, inlier_events.times, -np.inf
        )
        elapsed_days = ((inlier_events.last_time - valid_times) / _DAY_SECONDS).clip(0, 1e6)
        half_lives = np.quantile(elapsed_days, _RECENCY_FRACTIONS).clip(1e-6)
        recency_weights = [0.5 ** (elapsed_days / half_life) for half_life in half_lives]
        idle_days, ages_in_days = np.full(len(item_counts), 1e6), np.zeros(len(item_counts))
        np.minimum.at(idle_days, inlier_events.item_rows, elapsed_days)
        np.maximum.at(ages_in_days, inlier_events.item_rows, elapsed_days)
        ages_in_days /= max(elapsed_days.max(), 1e-6)
    user_counts = np.bincount(inlier_events.interaction_matrix.indices, minlength=len(item_counts))
    feature_columns = [
        np.log((item_counts + 0.5) / item_counts[item_counts > 0].mean()),
        *map(compute_log_lifts, recency_weights),
        compute_means((histories.ages + 0.5) / basket_counts),
        compute_means(np.log(sequence_lengths[inlier_events.sequence_ids], dtype=np.float32)),
        (item_counts - user_counts) / (item_counts + _PSEUDO_COUNT),
        np.log1p(idle_days),
        ages_in_days,
        compute_log_lifts(
            inlier_events.weights if inlier_events.is_target is None else inlier_events.is_target
        ),
        scorer.arrays.get("loyalty", np.zeros(len(item_counts))),
        scorer.bias,
        np.linalg.norm(scorer.item_vectors, axis=1),
    ]
    return np.stack(feature_columns, axis=1, dtype=np.float32)


def _compute_audience(interactions: Interactions, features: csr_array, threads: int) -> csr_array:
    """Return the smoothed mean of the user `features` for each item, minus the global mean."""
    matrix = interactions.interaction_matrix[: features.shape[0]].sign()
    mean_user_features = multiply_top_k(matrix.T, features, _AUDIENCE_ATTRIBUTES, threads)
    mean_features = matrix.sum(axis=1) @ features / max(matrix.nnz, 1)
    user_counts = matrix.sum(axis=0).repeat(np.diff(mean_user_features.indptr))
    centered_sums = (
        mean_user_features.data - user_counts * mean_features[mean_user_features.indices]
    )
    mean_user_features.data[:] = centered_sums / (user_counts + _AUDIENCE_PSEUDO_COUNT)
    return mean_user_features
