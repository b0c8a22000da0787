"""Parameter inference and score calibration for cold-start items (features but no events)."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from kinvec.algorithms.side_features.neighbors import find_feature_neighbors
from kinvec.algorithms.sparse_products import multiply_top_k
from kinvec.data.interactions import Interactions
from kinvec.recommend.retrieval import retrieve_top_items
from kinvec.recommend.scorers import ItemToItemScorer, Scorer, create_scorer
from kinvec.search.norms import normalize_rows
from kinvec.typing import Array, BoolArray, FloatArray, IntArray

_NEIGHBOR_COUNT = 50
_SIMILARITY_EXPONENT = 4
_LINK_COUNT = 100  # to and from each cold-start item, under an item-to-item scorer
_MAX_COLD_START_FRACTION = 0.1  # of all top-10 recommendations
_CALIBRATION_SEQUENCE_COUNT = 2_000


def infer_cold_start_items(
    scorer: Scorer, interactions: Interactions, has_own_vectors: bool, frozen_count: int
) -> Scorer:
    """Return `scorer` with each cold-start vector set to the mean of its feature neighbors.

    With `has_own_vectors`, that mean is averaged with the vector that the method computed. The
    vectors of the first `frozen_count` items do not change.
    """
    assert interactions.item_features is not None
    item_counts = interactions.item_counts
    cold_rows = np.flatnonzero(item_counts == 0)
    warm_rows = np.argsort(-item_counts, kind="stable")[: len(item_counts) - len(cold_rows)]
    neighbor_weights = find_feature_neighbors(
        interactions.item_features, _NEIGHBOR_COUNT, cold_rows, warm_rows
    )
    neighbor_weights.data **= _SIMILARITY_EXPONENT
    neighbor_weights.data /= neighbor_weights.sum(axis=1).repeat(np.diff(neighbor_weights.indptr))
    arrays, is_mutable = dict(scorer.arrays), cold_rows >= frozen_count
    for name in arrays.keys() & {"vectors", "targets"}:
        vectors = arrays[name] = arrays[name].copy()
        # Averaging shortens a vector, so it is rescaled to the neighbors' mean norm.
        mean_norms = neighbor_weights @ np.linalg.norm(vectors, axis=1, keepdims=True)
        unit_vectors = normalize_rows(neighbor_weights @ vectors)
        if has_own_vectors:
            unit_vectors = normalize_rows(unit_vectors + normalize_rows(vectors[cold_rows]))
        vectors[cold_rows[is_mutable]] = (unit_vectors * mean_norms)[is_mutable]
    arrays["bias"] = scorer.bias.copy()
    arrays["bias"][cold_rows] = neighbor_weights @ scorer.bias
    if isinstance(scorer, ItemToItemScorer):
        arrays |= _link_cold_start_items(scorer.neighbor_matrix, neighbor_weights, cold_rows)
    return create_scorer(arrays, scorer.spec)


def _link_cold_start_items(
    links: csr_array, neighbor_weights: csr_array, cold_rows: IntArray
) -> dict[str, Array]:
    """Return the CSR arrays of `links`, plus neighbor-averaged entries for `cold_rows`."""
    row_selector = eye_array(links.shape[0], dtype=np.float32, format="csr")[cold_rows].T
    outgoing_links, incoming_links = (
        row_selector @ multiply_top_k(neighbor_weights, matrix, _LINK_COUNT, threads=1)
        for matrix in (links, links.T)
    )
    links = csr_array(links + outgoing_links + incoming_links.T)
    return {
        "links.weights": links.data.astype(np.float32),
        "links.rows": links.indices.astype(np.int32),
        "links.offsets": links.indptr.astype(np.int64),
    }


def calibrate_cold_start_scores(
    scorer: Scorer, interactions: Interactions, user_vectors: FloatArray | None
) -> Scorer:
    """Return `scorer` calibrated so that cold-start items get a proportional top-10 share.

    Uncalibrated cold-start scores are comparable to each other, but not to warm item scores.
    """
    has_events, bias = interactions.item_counts > 0, scorer.bias.copy()
    is_cold_start = ~has_events & scorer.item_vectors.any(axis=1)
    # An item with neither events nor a neighbor ranks last, if the scores have a known range.
    bias[~has_events & ~is_cold_start] = bias.min() - 2 * scorer.spec.get("length", 0)
    # Without a fixed query norm, the scale of the scores varies, so no offset suits all queries.
    if is_cold_start.any() and "length" in scorer.spec:
        score_offset = _find_score_offset(scorer, interactions, user_vectors, is_cold_start)
        if isinstance(scorer, ItemToItemScorer):  # a bias would promote items without a link
            score_factors = np.where(is_cold_start, np.exp(score_offset), 1).astype(np.float32)
            scorer = scorer.scale_item_scores(score_factors)
        else:
            bias[is_cold_start] += score_offset
    return create_scorer({**scorer.arrays, "bias": bias}, scorer.spec)


def _find_score_offset(
    scorer: Scorer,
    interactions: Interactions,
    user_vectors: FloatArray | None,
    is_cold_start: BoolArray,
) -> float:
    """Return the offset of the cold-start scores, or of their logarithms if item-to-item."""
    active_ids = np.flatnonzero(np.diff(interactions.histories.offsets))
    sequence_ids = np.random.default_rng(0).permutation(active_ids)[:_CALIBRATION_SEQUENCE_COUNT]
    histories = interactions.histories.select_sequences(sequence_ids)
    query_vectors = (
        scorer.embed_histories(histories) if user_vectors is None else user_vectors[sequence_ids]
    )
    warm_scores, cold_scores = (
        retrieve_top_items(scorer, histories, query_vectors, 10, None, mask).scores
        for mask in (interactions.item_counts > 0, is_cold_start)
    )
    k = min(warm_scores.shape[1], cold_scores.shape[1])
    # To enter the list, the n-th best cold-start item must outscore its n-th worst warm item.
    with np.errstate(invalid="ignore", divide="ignore"):
        if isinstance(scorer, ItemToItemScorer):
            warm_scores, cold_scores = np.log(warm_scores), np.log(cold_scores)
        score_gaps = warm_scores[:, ::-1][:, :k] - cold_scores[:, :k]
    is_finite = np.isfinite(score_gaps)
    if not is_finite.any():
        return 0.0
    gap_count = int(min(is_cold_start.mean(), _MAX_COLD_START_FRACTION) * warm_scores.size)
    finite_gaps = np.sort(score_gaps[is_finite])
    # With few cold-start items, the offset must not put each of them into every related list.
    return float(finite_gaps[min(gap_count, len(finite_gaps) // 2)])
