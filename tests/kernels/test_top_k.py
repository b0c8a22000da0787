import numpy as np
import pytest

from kinvec.search import top_k
from tests.support.recommender_oracles import select_top_k


@pytest.mark.parametrize("max_numpy_scores", [0, 10**9])
@pytest.mark.parametrize("scores_all_rows", [False, True])
@pytest.mark.parametrize(
    ("query_count", "row_count", "k"), [(1, 1, 5), (600, 37, 37), (9, 2500, 10)]
)
def test_top_k_matches_a_stable_sort(
    monkeypatch, max_numpy_scores, scores_all_rows, query_count, row_count, k
):
    def compute_score_block(query_slice, row_slice):
        return scores[query_slice, row_slice].copy()

    monkeypatch.setattr(top_k, "_MAX_NUMPY_SCORES", max_numpy_scores)
    rng = np.random.default_rng(row_count)
    scores = rng.integers(20, size=(query_count, row_count)).astype(np.float32)
    bias = rng.choice(np.array([0, 1, -np.inf], np.float32), row_count)
    offsets = np.cumsum([0, *rng.integers(30, size=query_count)])
    adjusted_rows = rng.integers(row_count, size=offsets[-1], dtype=np.int32)
    score_deltas = rng.choice(np.array([3, -np.inf], np.float32), offsets[-1])
    score_adjustments = top_k.ScoreAdjustments(offsets, adjusted_rows, score_deltas)

    result = top_k.rank_top_k(compute_score_block, bias, score_adjustments, k, scores_all_rows, 2)

    actual = [rows[top_scores > -np.inf].tolist() for rows, top_scores in zip(*result, strict=True)]
    np.add.at(
        scores, (np.arange(query_count).repeat(np.diff(offsets)), adjusted_rows), score_deltas
    )
    assert actual == select_top_k(scores + bias, k)
