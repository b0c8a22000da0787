"""A history has the same user vector and hits on every code path."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import kinvec
from kinvec.data.interactions import Histories
from kinvec.recommend.scorers import create_scorer
from kinvec.search.top_k import ScoreAdjustments
from tests.support.paths import FIXTURE_DIRECTORY


def create_random_histories(rng, item_count, history_lengths):
    event_ages = np.concatenate(
        [np.sort(rng.integers(5, size=length))[::-1] for length in history_lengths]
    )
    rows = rng.integers(item_count, size=sum(history_lengths))
    weights = rng.choice([0, 1, 4.5], sum(history_lengths))
    offsets = np.cumsum([0, *history_lengths])
    return Histories(offsets, rows.astype("i4"), event_ages.astype("i4"), weights.astype("f4"))


@given(st.integers(0, 999), st.integers(0, 30), st.booleans())
def test_fold_in_equals_the_solution_of_the_normal_equations(seed, history_length, is_implicit):
    rng = np.random.default_rng(seed)
    arrays = {"vectors": rng.normal(size=(40, 8)).astype("f4"), "bias": rng.random(40, "f4")}
    if is_implicit:
        arrays["gram"] = arrays["vectors"].T @ arrays["vectors"]
    spec = {"rule": "solving", "ridge": 0.5, "ridge_per_link": 0.1, "alpha": 3, "unit": 2}
    history = create_random_histories(rng, 40, [history_length])

    weight_sums = np.bincount(history.rows, history.weights, 40)
    rows = np.flatnonzero(weight_sums)
    if is_implicit:
        confidence = 3 * np.log2(1 + weight_sums[rows] / 2)
        targets = 1 + confidence
    else:
        confidence, rating_counts = 1, np.bincount(history.rows, history.weights > 0, 40)
        targets = weight_sums[rows] / rating_counts[rows] - arrays["bias"][rows]
    item_factors, regularization = arrays["vectors"][rows], (0.5 + 0.1 * len(rows)) * np.eye(8)
    system_matrix = (
        arrays.get("gram", 0) + regularization + (item_factors.T * confidence) @ item_factors
    )
    expected = np.linalg.solve(system_matrix, item_factors.T @ targets)

    actual = create_scorer(arrays, spec).embed_histories(history)[0]
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@given(st.integers(0, 999), st.sampled_from([{}, {"spread": 0.5, "length": 9}, {"once": True}]))
def test_a_weighted_sum_is_equal_for_one_history_and_a_batch(seed, spec):
    rng = np.random.default_rng(seed)
    arrays = {"vectors": rng.normal(size=(9, 4)).astype("f4"), "positions": rng.random(3, "f4")}
    scorer, hit_rows = create_scorer(arrays, spec | {"rule": "summing"}), np.arange(9)
    histories = create_random_histories(rng, 9, [0, 1, 5, 20])
    for sequence_id, user_vector in enumerate(scorer.embed_histories(histories)):
        history = histories.get_sequence(sequence_id)
        np.testing.assert_allclose(scorer.embed_histories(history)[0], user_vector, atol=1e-5)
        _, contributions = scorer.compute_contributions(history, hit_rows)
        expected_scores = arrays["vectors"] @ user_vector
        np.testing.assert_allclose(contributions.sum(axis=0), expected_scores, atol=1e-4)


@pytest.mark.parametrize("method", ["next-item", "als", "ease", "ratings", "two-tower", "graph"])
def test_the_declared_arrays_suffice_to_embed_a_history(method):
    recommender = kinvec.load(FIXTURE_DIRECTORY / f"format-1-{method}.kinvec").recommender
    scorer, histories = recommender.scorer, recommender.validate_histories()
    declared_arrays = scorer.get_stored_arrays()
    assert declared_arrays.keys() >= set(scorer.required_arrays)
    assert not any(name.startswith(("users.", "history.")) for name in declared_arrays)
    actual = create_scorer(declared_arrays, scorer.spec).embed_histories(histories)
    np.testing.assert_array_equal(actual, scorer.embed_histories(histories))


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("method", ["next-item", "als", "itemcf", "ratings"])
def test_a_single_query_equals_its_batch_result(clustered_interactions, method, repeats, tmp_path):
    kinvec.train_log(clustered_interactions, method=method).save(tmp_path / "m.kinvec")
    model, options = kinvec.load(tmp_path / "m.kinvec"), {"k": 300, "repeats": repeats}
    users, histories = ["u3", "nobody"], [["a1i1", ["a1i2", "unknown"], "a1i1"], ["unknown"]]
    for _ in range(2):  # with NumPy, and then with the kernels
        batch_results = model.recommend_many(users, **options)
        batch_results += model.recommend_many(histories=histories, **options)
        single_results = [model.recommend(user, **options) for user in users]
        single_results += [model.recommend(history=history, **options) for history in histories]
        for actual, expected in zip(single_results, batch_results, strict=True):
            assert dict(list(actual)) == pytest.approx(dict(list(expected)), abs=1e-4)
            assert (actual.ignored, actual.fallback) == (expected.ignored, expected.fallback)
        model.prepare()


def test_a_history_query_imports_no_heavy_library(clustered_interactions, run_python, tmp_path):
    model = kinvec.train_log(clustered_interactions, method="next-item", epochs=1)
    model.save(path := tmp_path / "m.kinvec")
    arguments = "recommend", path, "--history", "a1i1", "--explain"
    result = run_python("-X", "importtime", "-m", "kinvec", *arguments)
    assert result.stdout.count("\n") == 10
    for library in "scipy", "numba", "polars", "sklearn":
        assert library not in result.stderr


def test_item_to_item_scores_are_equal_before_and_after_warm_up():
    rng = np.random.default_rng(0)
    links = csr_array(rng.random((30, 30), "f4") * (rng.random((30, 30)) < 0.3))
    arrays = {
        "vectors": np.ones((30, 2), "f4"),
        "positions": rng.random(3, "f4"),
        "links.weights": links.data,
        "links.rows": links.indices,
        "links.offsets": links.indptr.astype("i8"),
    }
    scorer = create_scorer(arrays, {"rule": "linking", "once": True})
    histories = create_random_histories(rng, 30, [0, 1, 5, 20])
    expected = (scorer.compute_weight_matrix(histories) @ links).toarray()
    for _ in range(2):
        rows, scores = scorer.search_top_k(histories, None, 30, ScoreAdjustments.create_empty(4))
        np.testing.assert_allclose(scores, np.take_along_axis(expected, rows, 1), atol=1e-6)
        scorer.warm_up()
