"""Event weighting for the recommender methods whose objective is otherwise unweighted.

A method that samples its training examples draws them in proportion to their weights. Matrix
entries and the events of a query get the square root, so that a Gram matrix is linear in a weight.
"""

from typing import TYPE_CHECKING

import numpy as np

from kinvec.data.interactions import Interactions, find_run_starts
from kinvec.recommend.scorers import ItemToItemScorer, Scorer, WeightedSumScorer, create_scorer
from kinvec.typing import FloatArray, Int64Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_MEAN_REPEAT_COUNT = 3  # bounds the cost of an epoch
_PSEUDO_TARGET_COUNT = 2


def sample_repeat_counts(weights: FloatArray, seed: int) -> Int64Array:
    """Return counts proportional to `weights`, with a mean of at most `_MAX_MEAN_REPEAT_COUNT`."""
    cumulative_weights = np.cumsum(weights, dtype=np.float64)
    max_scale = _MAX_MEAN_REPEAT_COUNT * len(weights) / cumulative_weights[-1]
    cumulative_weights *= min(1 / float(weights.min()), max_scale)
    cumulative_weights += np.random.default_rng(seed).random()  # systematic resampling
    return np.asarray(np.diff(cumulative_weights.astype(np.int64), prepend=0), np.int64)


def compute_pair_weights(interactions: Interactions) -> FloatArray | None:
    """Return the largest event weight of each nonzero of `interactions.interaction_matrix`."""
    event_weights = interactions.event_weights
    if event_weights is None:
        return None
    pair_ids = interactions.sequence_ids * np.int64(len(interactions.items))
    pair_ids += interactions.item_rows
    pair_order = pair_ids.argsort()
    pair_starts = np.flatnonzero(find_run_starts(pair_ids[pair_order]))
    return np.asarray(np.maximum.reduceat(event_weights[pair_order], pair_starts))


def create_preference_matrix(interactions: Interactions) -> "csr_array":
    """Return the sequence-by-item matrix with entries 1, or the square root of the pair weight."""
    matrix = interactions.interaction_matrix.copy()
    pair_weights = compute_pair_weights(interactions)
    matrix.data[:] = 1 if pair_weights is None else np.sqrt(pair_weights / pair_weights.mean())
    return matrix


def compute_target_propensities(interactions: Interactions) -> FloatArray:
    """Return the smoothed fraction of each item's events that are targets, relative to the mean."""
    is_target, item_count = interactions.is_target, len(interactions.items)
    assert is_target is not None
    target_counts = np.bincount(interactions.item_rows[is_target], minlength=item_count)
    mean_rate = (target_counts.sum() + 1) / (len(interactions) + 1)
    pseudo_count = _PSEUDO_TARGET_COUNT / mean_rate
    smoothed_counts = target_counts / mean_rate + pseudo_count
    return np.asarray(smoothed_counts / (interactions.item_counts + pseudo_count), np.float32)


def apply_event_types(scorer: Scorer, interactions: Interactions) -> Scorer:
    """Return `scorer` with a factor for each event type, unless it uses event weights directly.

    With a target event, an item-to-item score is also scaled by the item's conversion rate.
    """
    if interactions.is_target is not None and isinstance(scorer, ItemToItemScorer):
        scorer = scorer.scale_item_scores(compute_target_propensities(interactions))
    type_weights = interactions.relative_type_weights
    if type_weights is None or not isinstance(scorer, WeightedSumScorer):
        return scorer
    type_factors = np.sqrt(type_weights).tolist()
    return create_scorer(scorer.arrays, {**scorer.spec, "type_factors": type_factors})
