"""The per-item arrays from which the ranking stage generates candidates and computes features."""

from typing import NamedTuple

import numpy as np

from kinvec.data.feature_matrix import ITEM_FEATURES, USER_FEATURES, FeatureMatrix
from kinvec.errors import create_corruption_error
from kinvec.kernels.ranking_types import CHANNEL_COUNT, ItemGraph, SparseRows
from kinvec.storage.csr import check_csr_indices
from kinvec.typing import Array, FloatArray, Int32Array, NamedArrays

STATISTIC_COUNT = 12  # see `compute_item_statistics`
# The value of each 8-bit code of the item graph: 0, and then a geometric series.
GRAPH_LEVELS = np.append(0, np.geomspace(1e-5, 4, 255)).astype(np.float32)
AUDIENCE_PREFIX = "ranker.audience"  # the only arrays that are derived from user attributes


class ItemData(NamedTuple):
    """Read-only views of a ranker's item arrays, whose indices are in range.

    Attributes:
        graph: The transition and co-occurrence statistics of item pairs.
        transitions: Each item's strongest edges in `graph`, which generate candidates.
        attribute_neighbors: Each item's nearest neighbors by attribute cosine.
        popular_rows: The recently most popular items, in descending order.
        statistics: The `STATISTIC_COUNT` features that depend only on the item.
        inverse_norms: The inverse L2 norm of each of the retriever's target vectors.
        cooccurrence_vectors: Low-rank factors of the co-occurrence matrix.
        current_time: The end of the training data, in Unix seconds; 0 without timestamps.
        item_attributes: The item features, if any.
        user_attributes: The user features, if any.
        audience: For each item, how its users' features differ from the mean user's.
        attribute_count: The larger column count of `item_attributes` and `user_attributes`.
    """

    graph: ItemGraph
    transitions: SparseRows
    attribute_neighbors: SparseRows
    popular_rows: Int32Array
    statistics: FloatArray
    inverse_norms: FloatArray
    cooccurrence_vectors: FloatArray
    current_time: float
    item_attributes: SparseRows | None
    user_attributes: SparseRows | None
    audience: SparseRows | None
    attribute_count: int


def create_item_data(
    arrays: NamedArrays, item_features: FeatureMatrix | None, user_features: FeatureMatrix | None
) -> ItemData:
    """Return the item data in `arrays`, or raise ModelFileError if an index is out of range."""
    item_count = len(arrays["ranker.statistics"])
    offsets, columns = _get_csr_indices(arrays, "ranker.graph", item_count)
    codes, popular_rows = arrays["ranker.graph.codes"], arrays["ranker.popular"]
    column_counts = codes.shape[1], arrays["ranker.statistics"].shape[1]
    if column_counts != (CHANNEL_COUNT, STATISTIC_COUNT):
        raise create_corruption_error(
            f"arrays 'ranker.graph.codes' and 'ranker.statistics' must have {CHANNEL_COUNT} and "
            f"{STATISTIC_COUNT} columns; got {column_counts}"
        )
    if popular_rows.view(np.uint32).max(initial=0) >= item_count:
        raise create_corruption_error(
            f"array 'ranker.popular' must have item rows from 0 to {item_count - 1:,}; got "
            f"{popular_rows.min():,} to {popular_rows.max():,}"
        )
    audience = None if user_features is None else load_audience(arrays, user_features.column_count)
    matrices = item_features, user_features
    return ItemData(
        ItemGraph(offsets, columns, make_read_only(codes), GRAPH_LEVELS),
        _get_sparse_rows(arrays, "ranker.transitions", item_count),
        _get_sparse_rows(arrays, "ranker.neighbors", item_count),
        make_read_only(popular_rows),
        make_read_only(arrays["ranker.statistics"]),
        make_read_only(arrays["ranker.scales"]),
        arrays["ranker.vectors"],
        float(arrays["ranker.time"][0]),
        _convert_features(item_features),
        _convert_features(user_features),
        audience,
        max((matrix.column_count for matrix in matrices if matrix is not None), default=0),
    )


def load_item_data(arrays: NamedArrays) -> ItemData:
    """Return the item data in a model's stored `arrays`."""
    item_features = FeatureMatrix.from_arrays(arrays, ITEM_FEATURES)
    return create_item_data(arrays, item_features, FeatureMatrix.from_arrays(arrays, USER_FEATURES))


def load_audience(arrays: NamedArrays, column_count: int) -> SparseRows | None:
    """Return the stored audience matrix over `column_count` user features, or None."""
    if f"{AUDIENCE_PREFIX}.offsets" not in arrays:
        return None
    return _get_sparse_rows(arrays, AUDIENCE_PREFIX, column_count)


def make_read_only(array: Array) -> Array:
    """Return a read-only view, so that a trained and a loaded model share each compiled kernel."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _get_csr_indices(arrays: NamedArrays, prefix: str, column_count: int) -> tuple[Array, Array]:
    offsets, columns = arrays[f"{prefix}.offsets"], arrays[f"{prefix}.columns"]
    check_csr_indices(columns, offsets, column_count)
    return make_read_only(offsets), make_read_only(columns)


def _get_sparse_rows(arrays: NamedArrays, prefix: str, column_count: int) -> SparseRows:
    offsets, columns = _get_csr_indices(arrays, prefix, column_count)
    return SparseRows(offsets, columns, make_read_only(arrays[f"{prefix}.weights"]))


def _convert_features(matrix: FeatureMatrix | None) -> SparseRows | None:
    if matrix is None:
        return None
    offsets, columns, weights, _ = matrix
    return SparseRows(make_read_only(offsets), make_read_only(columns), make_read_only(weights))
