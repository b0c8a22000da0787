"""Nearest neighbors by the cosine similarity of side features."""

import numpy as np
from scipy.sparse import csr_array

from kinvec.search.sparse_index import SparseIndex
from kinvec.typing import IntArray

# The search is exact up to this many pairs. Beyond it, only the first candidates are searched.
_MAX_PAIR_COUNT = 4_000_000_000
_MIN_CANDIDATE_COUNT = 20_000


def find_feature_neighbors(
    features: csr_array, k: int, query_rows: IntArray, candidate_rows: IntArray
) -> csr_array:
    """Return the cosines of each of `query_rows` with its `k` nearest other `candidate_rows`.

    The result has the shape `(len(query_rows), features.shape[0])`. `candidate_rows` are in order
    of priority, such as by decreasing popularity, which also breaks ties.
    """
    shape = len(query_rows), features.shape[0]
    if not (len(query_rows) and len(candidate_rows) and features.nnz):
        return csr_array(shape, dtype=np.float32)
    candidate_rows = candidate_rows[: max(_MAX_PAIR_COUNT // len(query_rows), _MIN_CANDIDATE_COUNT)]
    candidate_indices = np.full(features.shape[0], -1)
    candidate_indices[candidate_rows] = np.arange(len(candidate_rows))
    own_indices = [[] if index < 0 else [index] for index in candidate_indices[query_rows].tolist()]
    top_k = SparseIndex(features[candidate_rows]).search_top_k(features[query_rows], k, own_indices)
    is_hit = top_k.scores > 0
    offsets = np.append(0, is_hit.sum(axis=1).cumsum())
    return csr_array((top_k.scores[is_hit], candidate_rows[top_k.rows[is_hit]], offsets), shape)
