"""The item graph: transition and co-occurrence statistics of a bounded number of item pairs."""

import numpy as np
from scipy.sparse import csr_array, diags_array, sparray

from kinvec.algorithms.recommenders.svd import compute_truncated_svd
from kinvec.algorithms.sparse_products import multiply_top_k, prune_rows
from kinvec.data.feature_matrix import FeatureMatrix
from kinvec.data.interactions import Interactions, compute_run_offsets
from kinvec.kernels.ranking_types import CHANNEL_COUNT
from kinvec.recommend.ranking.item_data import GRAPH_LEVELS
from kinvec.search.norms import normalize_rows
from kinvec.typing import Array, BoolArray

_MAX_EVENTS = 4_000_000  # a larger log contributes its latest sequences
_MAX_EDGES = 12_000_000
_MIN_NEIGHBORS, _MAX_NEIGHBORS = 16, 128
_TRANSITION_NEIGHBORS = 32  # the neighbor count for candidate generation
_SECOND_HOP_NEIGHBORS = 32
# Larger baskets and longer histories are subsampled, since their pair count is quadratic.
_MAX_BASKET_SIZE, _MAX_HISTORY_LENGTH = 40, 300
_WINDOW_BASKET_COUNT = 10
_COUNT_SMOOTHING = 5
_COOCCURRENCE_DIM = 32
_STRENGTH_WEIGHTS = 0.5, 0.25, 1, 0.5, 1, 1  # per-channel weights of the edge pruning score


def build_graph_arrays(interactions: Interactions, seed: int, threads: int) -> dict[str, Array]:
    """Return the stored item graph, its top-weighted edges, and the co-occurrence embeddings.

    The channels are the probabilities of the direct successor and predecessor, the normalized
    counts in a forward and a backward window, the co-occurrence in a history, and two-hop paths.
    """
    interactions = interactions.mask_events(_select_latest_sequences(interactions))
    item_count, rng = len(interactions.items), np.random.default_rng(seed)
    active_count = max(int(np.count_nonzero(interactions.item_counts)), 1)
    neighbor_count = int(np.clip(_MAX_EDGES // active_count, _MIN_NEIGHBORS, _MAX_NEIGHBORS))

    def link_items(left_matrix: sparray, right_matrix: sparray) -> csr_array:
        return _remove_diagonal(
            multiply_top_k(left_matrix, right_matrix, neighbor_count + 1, threads)
        )

    basket_offsets = compute_run_offsets(interactions.basket_ids)
    basket_matrix = _create_group_matrix(interactions, basket_offsets, _MAX_BASKET_SIZE, rng)
    basket_matrix = _create_diagonal(np.diff(basket_matrix.indptr).clip(1) ** -0.5) @ basket_matrix
    history_matrix = _create_group_matrix(
        interactions, interactions.histories.offsets, _MAX_HISTORY_LENGTH, rng
    ).sign()
    history_matrix = (
        _create_diagonal((np.diff(history_matrix.indptr) + 5.0) ** -0.25) @ history_matrix
    )
    item_scales = _create_diagonal((interactions.item_counts + _COUNT_SMOOTHING) ** -0.5)
    scaled_baskets, scaled_histories = basket_matrix @ item_scales, history_matrix @ item_scales
    source_baskets = _create_diagonal(1 / (interactions.item_counts + 1)) @ basket_matrix.T
    sequence_ids = interactions.sequence_ids[basket_offsets[:-1]]
    next_basket_matrix, window_matrix = (
        _create_shift_matrix(sequence_ids, 1),
        _create_shift_matrix(sequence_ids, _WINDOW_BASKET_COUNT),
    )
    forward_links = link_items(scaled_baskets.T, window_matrix @ scaled_baskets)
    backward_links = link_items(scaled_baskets.T, window_matrix.T @ scaled_baskets)
    cooccurrence = link_items(scaled_histories.T, scaled_histories)
    hop_count = min(_SECOND_HOP_NEIGHBORS, neighbor_count)
    first_hop = prune_rows(forward_links + 0.5 * backward_links + cooccurrence, hop_count, threads)
    channels = [
        link_items(source_baskets, next_basket_matrix @ basket_matrix),
        link_items(source_baskets, next_basket_matrix.T @ basket_matrix),
        forward_links,
        backward_links,
        cooccurrence,
        link_items(first_hop, first_hop),
    ]
    edge_scores = csr_array((item_count, item_count), dtype=np.float32)
    for weight, channel in zip(_STRENGTH_WEIGHTS, channels, strict=True):
        edge_scores += channel * np.float32(weight * item_count / (channel.sum() or 1))
    edges = prune_rows(edge_scores, neighbor_count, threads)
    transitions = prune_rows(edges, min(_TRANSITION_NEIGHBORS, neighbor_count // 2), threads)
    vectors, singular_values = compute_truncated_svd(cooccurrence, _COOCCURRENCE_DIM, seed)
    return {
        "ranker.graph.offsets": edges.indptr.astype(np.int64),
        "ranker.graph.columns": edges.indices.astype(np.int32),
        "ranker.graph.codes": _quantize_channels(edges, channels),
        **FeatureMatrix.from_sparse(transitions).to_arrays("ranker.transitions"),
        "ranker.vectors": normalize_rows(vectors * np.sqrt(singular_values)),
    }


def _select_latest_sequences(interactions: Interactions) -> BoolArray:
    """Return a Boolean mask of up to about `_MAX_EVENTS` events, excluding outlier sequences."""
    offsets = interactions.histories.offsets
    event_counts = np.diff(offsets) * ~interactions.is_outlier_sequence
    if event_counts.sum() <= _MAX_EVENTS:
        return interactions.is_inlier_event
    sequence_order = np.random.default_rng(0).permutation(len(event_counts))
    if interactions.has_timestamps and interactions.times is not None:
        sequence_order = np.argsort(-interactions.times[offsets[1:] - 1], kind="stable")
    is_selected = np.zeros(len(sequence_order), np.bool_)
    is_selected[sequence_order] = (
        event_counts[sequence_order].cumsum() - event_counts[sequence_order] < _MAX_EVENTS
    )
    return np.asarray(is_selected[interactions.sequence_ids] & interactions.is_inlier_event)


def _create_group_matrix(
    interactions: Interactions, offsets: Array, max_size: int, rng: np.random.Generator
) -> csr_array:
    """Return the item counts of the events between `offsets`, sampled to about `max_size`."""
    group_sizes = np.diff(offsets)
    is_sampled = rng.random(len(interactions)) * group_sizes.repeat(group_sizes) < max_size
    matrix = csr_array(
        (is_sampled.astype(np.float32), interactions.item_rows, offsets.astype(np.int32)),
        (len(group_sizes), len(interactions.items)),
        copy=True,
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _create_diagonal(values: Array) -> csr_array:
    return diags_array(values.astype(np.float32), format="csr")


def _create_shift_matrix(sequence_ids: Array, window: int) -> csr_array:
    """Return a matrix with weight 1/d for same-sequence baskets at lag d <= `window`."""
    distances = range(min(window + 1, len(sequence_ids)))
    diagonals = [np.zeros(len(sequence_ids), np.float32)]
    diagonals += [(sequence_ids[d:] == sequence_ids[:-d]) / np.float32(d) for d in distances[1:]]
    return diags_array(diagonals, offsets=distances, format="csr", dtype=np.float32)


def _remove_diagonal(matrix: csr_array) -> csr_array:
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    matrix.data[matrix.indices == rows] = 0
    matrix.eliminate_zeros()
    return matrix


def _quantize_channels(edges: csr_array, channels: list[csr_array]) -> Array:
    """Return the index in `GRAPH_LEVELS` of the value of each of `edges` in each channel."""
    rows = np.arange(edges.shape[0], dtype=np.int32).repeat(np.diff(edges.indptr))
    quantized_codes = np.zeros((edges.nnz, CHANNEL_COUNT), np.uint8)
    if edges.nnz:
        for channel_index, channel in enumerate(channels):
            quantized_codes[:, channel_index] = GRAPH_LEVELS[:-1].searchsorted(
                channel[rows, edges.indices]
            )
    return quantized_codes
