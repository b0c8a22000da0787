"""Every exact search path returns the same top-k as a full sort."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinvec
from kinvec.search import int8_index, vector_index
from kinvec.search.scalar_quantization import QuantizedMatrix
from kinvec.search.top_k import ScoreAdjustments
from kinvec.search.vector_index import VectorIndex


def compute_reference_scores(matrix, row_scales, bias, queries, score_adjustments, allowed_mask):
    scores = queries.astype(float) @ np.asarray(matrix, float).T * row_scales + bias
    np.add.at(
        scores,
        (score_adjustments.get_query_indices(), score_adjustments.rows),
        score_adjustments.deltas,
    )
    return np.where(allowed_mask & ~np.isnan(scores), scores, -np.inf)


@given(
    st.integers(1, 900),
    st.sampled_from([1, 3, 16, 37, 100]),
    st.sampled_from([1, 2, 5, 41]),
    st.sampled_from(["float32", "float16", "int8"]),
    st.sampled_from([1, 0.5, 0.01]),
    st.booleans(),
    st.integers(0, 999),
)
def test_int8_filter_returns_the_exact_top_k(
    row_count, dim, query_count, storage, allowed_fraction, has_bias, seed
):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(row_count, dim)) * rng.choice([1e-3, 1, 30], dim)
    matrix = ((matrix + rng.choice([0, 50])) * rng.choice([1e-9, 1, 1e9])).astype("f4")
    matrix = matrix if storage == "float32" else QuantizedMatrix.from_matrix(matrix, storage)
    row_scales = (rng.choice([np.nan, 0.2, 1, 1], row_count) / np.abs(matrix[:]).max()).astype("f4")
    bias = (rng.normal(size=row_count) * has_bias).astype("f4")
    queries, k = rng.normal(size=(query_count, dim)).astype("f4"), int(rng.choice([1, 4, 1000]))
    offsets = np.append(0, rng.integers(6, size=query_count).cumsum())
    score_deltas = rng.choice(np.array([-np.inf, 0.5, 3], "f4"), offsets[-1])
    adjusted_rows = rng.integers(row_count, size=offsets[-1], dtype="i4")
    score_adjustments = ScoreAdjustments(offsets, adjusted_rows, score_deltas)
    allowed_mask = rng.random(row_count) < allowed_fraction
    row_filter = allowed_mask if allowed_fraction < 1 else None
    scores = compute_reference_scores(
        matrix, row_scales, bias, queries, score_adjustments, allowed_mask
    )
    expected_scores = -np.sort(-scores)[:, :k]
    is_hit = expected_scores > -np.inf
    cold_index = VectorIndex(matrix, row_scales, bias if has_bias else None)
    warm_index = VectorIndex(matrix, row_scales, bias if has_bias else None)
    warm_index.warm_up()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(int8_index, "_MIN_BYTES_PER_THREAD", 1)
        monkeypatch.setattr(vector_index, "_MIN_ROWS_PER_HIT", 0)
        for index, thread_count in (cold_index, 1), (warm_index, 1), (warm_index, 2):
            result = index.search_top_k(
                queries, k, score_adjustments, row_filter, threads=thread_count
            )
            np.testing.assert_allclose(result.scores, expected_scores, atol=5e-5)
            row_scores = np.take_along_axis(scores, result.rows, axis=1)
            np.testing.assert_allclose(row_scores[is_hit], expected_scores[is_hit], atol=5e-5)
            for rows, hit_mask in zip(result.rows, is_hit, strict=True):
                assert len(set(rows[hit_mask])) == hit_mask.sum()


def test_neighbors_within_the_quantization_error_are_ranked_exactly():
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(4, 64))
    matrix = centroids[rng.integers(4, size=4000)] + 0.05 * rng.normal(size=(4000, 64))
    unit_vectors = matrix / np.linalg.norm(matrix, axis=1)[:, None]
    model = kinvec.Model(range(4000), matrix)
    model.vector_index.warm_up()
    for row, hits in enumerate(model.similar_many(range(50))):
        expected = -np.sort(-unit_vectors @ unit_vectors[row])[1:11]
        np.testing.assert_allclose(hits.scores, expected, atol=5e-7)


def test_ties_are_broken_by_row_index_on_both_search_paths():
    model = kinvec.Model(range(3000), np.tile([[1, 2, 3], [3, 2, 1]], (1500, 1)))
    cold_hits = model.similar(4, 5)
    model.vector_index.warm_up()
    assert cold_hits.keys == model.similar(4, 5).keys == ["0", "2", "6", "8", "10"]


def test_allow_and_deny_filter_the_neighbors(toy_model):
    assert toy_model.similar("king", allow=["apple", "queen"]).keys == ["queen", "apple"]
    assert toy_model.similar("king", 1, deny=["man"]).keys == ["queen"]
    assert "queen" not in toy_model.analogy(["king", "woman"], ["man"], deny=["queen"]).keys


def test_model_can_be_pickled_after_a_query(toy_model, tmp_path):
    toy_model.save(tmp_path / "m.kinvec")
    model = kinvec.load(tmp_path / "m.kinvec")
    model.vector_index.warm_up()
    hits = model.similar("king")
    assert pickle.loads(pickle.dumps(model)).similar("king").keys == hits.keys
