import numpy as np
import pytest
from scipy.sparse import csr_array

from kinvec.search import sparse_index, top_k
from kinvec.search.cooccurrence import CooccurrenceIndex


@pytest.mark.parametrize(
    ("query_count", "max_numpy_scores"), [(5, 1 << 23), (300, 1 << 30), (300, 0)]
)
def test_sparse_search_matches_a_dense_product(monkeypatch, query_count, max_numpy_scores):
    monkeypatch.setattr(sparse_index, "_MIN_TILE_ROWS", 70)
    monkeypatch.setattr(top_k, "_MAX_NUMPY_SCORES", max_numpy_scores)
    rng, column_densities = np.random.default_rng(0), np.geomspace(0.5, 1e-3, 90) ** 1.5
    dense_matrix = rng.random((300, 90), np.float32) * (rng.random((300, 90)) < column_densities)
    matrix = sparse_index.normalize_sparse_rows(csr_array(dense_matrix))
    allowed_mask, excluded_rows = rng.random(300) < 0.5, [[row] for row in range(query_count)]

    index = sparse_index.SparseIndex(matrix)
    result = index.search_top_k(matrix[:query_count], 7, excluded_rows, allowed_mask)

    similarities = matrix.toarray() @ matrix.toarray().T
    scores = (similarities * allowed_mask * (1 - np.eye(300)))[:query_count]
    assert result.scores.clip(0) == pytest.approx(-np.sort(-scores)[:, :7], abs=1e-6)
    expected, is_hit = np.take_along_axis(scores, result.rows, axis=1), result.scores > 0
    assert result.scores[is_hit] == pytest.approx(expected[is_hit], abs=1e-6)


def test_cooccurrences_from_posting_lists_match_a_linear_scan():
    rng = np.random.default_rng(0)
    item_rows = rng.integers(30, size=400, dtype="i4")
    session_ids = np.arange(400, dtype="i4") // 7
    session_ids[::11] = -1
    scan_index = CooccurrenceIndex(item_rows, session_ids, 31, 294)
    posting_list_index = CooccurrenceIndex(item_rows, session_ids, 31, 294)
    posting_list_index._cumulative_cost = 2**40
    for row in range(31):
        assert posting_list_index.search_top_k(row, 5) == scan_index.search_top_k(row, 5)
