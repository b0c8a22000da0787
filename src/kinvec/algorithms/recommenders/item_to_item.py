"""Shared functions of itemcf and ease, which score items with a sparse item-item matrix."""

from typing import TYPE_CHECKING

import numpy as np

from kinvec.algorithms.recommenders.fit_result import compute_recency_weights
from kinvec.algorithms.recommenders.method_spec import (
    DIM_RANGE,
    REGULARIZATION_RANGE,
    LinearRange,
    LogRange,
    SearchRange,
)
from kinvec.algorithms.recommenders.svd import decompose_interactions
from kinvec.data.interactions import Interactions
from kinvec.recommend.scorers import Scorer, create_scorer

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HEAD_ITEM_COUNT = 4_000
SEARCH_SPACE: dict[str, SearchRange] = {
    "dim": DIM_RANGE,
    "neighbours": LogRange(20, 2000),
    "reg": REGULARIZATION_RANGE,
    "recency": LinearRange(0, 2),
}

_MIN_HEAD_FRACTION = 0.85


def has_short_tail(interactions: Interactions) -> bool:
    """Return whether the inlier events of `interactions` are concentrated on few items.

    The `HEAD_ITEM_COUNT` most frequent items must have at least `_MIN_HEAD_FRACTION` of them.
    """
    item_counts = np.sort(interactions.inlier_item_counts)
    head_event_count = item_counts[-HEAD_ITEM_COUNT:].sum()
    return bool(head_event_count >= _MIN_HEAD_FRACTION * item_counts.sum() and len(item_counts) > 1)


def compute_default_dim(interactions: Interactions) -> int:
    """Return the default rank of the SVD embeddings: from 2 to 64."""
    return int(max(min(64, min(interactions.interaction_matrix.shape) // 4), 2))


def create_item_to_item_scorer(
    interactions: Interactions, neighbor_matrix: "csr_array", dim: int, recency: float, seed: int
) -> Scorer:
    """Return the scorer of `neighbor_matrix`, with SVD embeddings for `similar` and `users`."""
    singular_vectors, singular_values, _ = decompose_interactions(interactions, dim, seed)
    arrays = {
        "vectors": singular_vectors * singular_values,
        "positions": compute_recency_weights(interactions, recency),
        "links.weights": neighbor_matrix.data.astype(np.float32),
        "links.rows": neighbor_matrix.indices.astype(np.int32),
        "links.offsets": neighbor_matrix.indptr.astype(np.int64),
    }
    return create_scorer(arrays, {"rule": "linking", "once": True, "length": 1.0})
