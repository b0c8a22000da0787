"""Item feature column weights, estimated from feature agreement between consecutive items."""

import numpy as np
from scipy.sparse import csr_array

from kinvec.data.interactions import Interactions
from kinvec.typing import Float64Array, IntArray

_MAX_PAIR_COUNT = 50_000
_MIN_PAIR_COUNT = 200
_PSEUDO_AGREEMENT = 5  # shrinks the weight of a column whose values rarely match
_MIN_WEIGHT = 0.2  # relative to the most predictive column


def sample_item_pairs(interactions: Interactions) -> IntArray:
    """Return a random sample of pairs of distinct items of one sequence, in shape (2, pairs).

    The second item is from the basket before the first item's, or else from the same basket.
    """
    rng, basket_ids = np.random.default_rng(0), interactions.basket_ids
    first_indices = rng.integers(len(interactions), size=min(len(interactions), _MAX_PAIR_COUNT))
    sequence_starts = interactions.histories.offsets[interactions.sequence_ids[first_indices]]
    context_ids = np.maximum(basket_ids[first_indices] - 1, basket_ids[sequence_starts])
    second_indices = rng.integers(
        basket_ids.searchsorted(context_ids), basket_ids.searchsorted(context_ids, "right")
    )
    item_pairs = interactions.item_rows[np.stack([first_indices, second_indices])]
    return np.asarray(item_pairs[:, item_pairs[0] != item_pairs[1]])


def compute_column_weights(
    matrix: csr_array, term_columns: IntArray, item_pairs: IntArray
) -> Float64Array:
    """Return a weight for each term, from the table column that `term_columns` assigns it.

    A column's squared weight is proportional to the fraction of its agreement between the rows of
    `item_pairs` that exceeds the agreement between shuffled pairs.
    """
    if item_pairs.shape[1] < _MIN_PAIR_COUNT or not matrix.nnz:
        return np.ones(len(term_columns))
    first_rows, second_rows = matrix[item_pairs[0]], matrix[item_pairs[1]]
    shuffled_rows = matrix[np.roll(item_pairs[1], 1)]
    observed_agreement, chance_agreement = (
        np.bincount(term_columns, first_rows.multiply(rows).sum(axis=0))
        for rows in (second_rows, shuffled_rows)
    )
    excess_fractions = (observed_agreement - chance_agreement).clip(0) / (
        observed_agreement + _PSEUDO_AGREEMENT
    )
    if not excess_fractions.any():
        return np.ones(len(term_columns))
    return np.asarray(
        np.sqrt(excess_fractions / excess_fractions.max()).clip(_MIN_WEIGHT)[term_columns]
    )
