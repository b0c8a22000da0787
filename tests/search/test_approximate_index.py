"""Approximate search and quantized storage, through `kinvec.index`."""

import json

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError, ModelFileError
from kinvec.search.top_k import ScoreAdjustments
from kinvec.search.vector_index import VectorIndex


@pytest.fixture(scope="module")
def exact_model():
    """A model of 40 clusters, in which key i belongs to cluster i % 40."""
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(40, 21))
    return kinvec.Model(range(6000), centroids[np.arange(6000) % 40] + rng.normal(size=(6000, 21)))


@pytest.fixture(scope="module")
def indexed_model(exact_model):
    return kinvec.index(exact_model, 0.9)


@pytest.fixture(scope="module")
def indexed_recommender():
    rng, users = np.random.default_rng(0), np.arange(30_000) // 15
    items = (users % 40) * 30 + rng.integers(60, size=len(users))
    return kinvec.index(kinvec.train_log({"user": users, "item": items}, method="bpr", dim=16))


def compute_recall(actual_results, expected_results):
    assert list(map(len, actual_results)) == list(map(len, expected_results))
    hit_pairs = zip(actual_results, expected_results, strict=True)
    return np.mean(
        [len({*actual.keys} & {*expected.keys}) / len(expected) for actual, expected in hit_pairs]
    )


@pytest.mark.slow
def test_the_reported_recall_is_accurate_and_reaches_the_target(
    exact_model, indexed_model, tmp_path
):
    indexed_model.save(tmp_path / "m.kinvec")
    model, keys = kinvec.load(tmp_path / "m.kinvec"), exact_model.keys[:1000]
    reported_recall = model.info["index"]["similar"]["recall"]
    expected = exact_model.similar_many(keys)
    assert 0.9 <= reported_recall < 0.99
    actual_recall = compute_recall(model.similar_many(keys, exact=False), expected)
    assert actual_recall == pytest.approx(reported_recall, abs=0.02)
    assert compute_recall(model.similar_many(keys, exact=True), expected) == 1
    key, score = model.similar(5, exact=False)[0]
    assert score == pytest.approx(exact_model.similarity(5, key), abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 1},
        {"k": 30},
        {"k": 500},
        {"allow": range(0, 6000, 3)},
        {"allow": range(0, 6000, 101)},
        {"allow": range(7, 6000, 40)},  # one cluster, far from most queries
        {"deny": [key for key in range(6000) if key % 40 < 5]},  # the clusters of the queries
    ],
    ids=lambda options: str(options)[:40],
)
def test_recall_holds_for_any_k_and_filter(exact_model, indexed_model, options):
    keys = [key for key in range(3200) if key % 40 < 5]
    actual = indexed_model.similar_many(keys, exact=False, **options)
    assert compute_recall(actual, exact_model.similar_many(keys, **options)) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [False, True])
def test_recommendations_reach_the_recall_and_exclude_history_items(indexed_recommender, repeats):
    model, users = indexed_recommender, indexed_recommender.users.keys[:500]
    actual = model.recommend_many(users, exact=False, repeats=repeats)
    expected = model.recommend_many(users, exact=True, repeats=repeats)
    assert compute_recall(actual, expected) >= 0.95
    assert model.info["index"]["recommend"]["recall"] >= 0.95
    if not repeats:
        eligible_keys = model.recommend(users[0], 2000, exact=True).keys
        assert set(actual[0].keys) <= set(eligible_keys) != set(model.keys)


def test_kernel_reranking_equals_numpy_reranking(indexed_model):
    rng, matrix = np.random.default_rng(1), indexed_model.matrix
    approximate_index = indexed_model.vector_index.approximate_index
    numpy_index, kernel_index = (
        VectorIndex(matrix, indexed_model.inverse_norms, None, approximate_index) for _ in range(2)
    )
    kernel_index.warm_up()
    for row in range(40):
        query, adjustment_count = matrix[[row]], row % 9
        top_k = numpy_index.search_top_k(query, 20, ScoreAdjustments.create_empty(1), exact=True)
        score_deltas = rng.choice(np.array([-np.inf, 0.4], "f4"), adjustment_count)
        adjusted_rows = rng.choice(top_k.rows[0], adjustment_count)
        score_adjustments = ScoreAdjustments(
            np.array([0, adjustment_count]), adjusted_rows, score_deltas
        )
        arguments = query, 5, score_adjustments, rng.random(6000) < 0.8, False
        numpy_index._cumulative_cost = 0
        expected = numpy_index.search_top_k(*arguments).rows.tolist()
        assert kernel_index.search_top_k(*arguments).rows.tolist() == expected
    assert numpy_index._int8_index is None


def test_a_derived_model_does_not_inherit_the_index(indexed_model):
    for model in indexed_model.select_first_keys(3000), kinvec.index(indexed_model, None):
        assert "index" not in model.info
        with pytest.raises(InputError, match="no index"):
            model.similar(1, exact=False)


@pytest.mark.parametrize(
    ("array_name", "corrupt_array"),
    [
        ("centres", lambda centroids: centroids * np.nan),
        ("codebook", lambda codebook: codebook[1:]),
        ("offsets", lambda offsets: np.r_[0, 2**62, offsets[2:]]),
        ("rows", lambda rows: rows + 1),
        ("rows", lambda rows: rows - 1),
        ("blocks", lambda blocks: blocks[:-1]),
    ],
)
def test_a_corrupt_index_is_rejected_before_faiss_reads_it(
    indexed_model, tmp_path, array_name, corrupt_array
):
    stored_name, arrays = f"index.similar.{array_name}", dict(indexed_model.arrays)
    arrays[stored_name] = corrupt_array(arrays[stored_name])
    indexed_model.copy_with(arrays=arrays).save(path := tmp_path / "m.kinvec")
    with pytest.raises(ModelFileError, match="kinvec index"):
        kinvec.load(path).similar(1, exact=False)
    assert "index" not in kinvec.index(kinvec.load(path), None).info


def test_duplicate_and_zero_vectors_can_be_indexed():
    matrix = np.repeat(np.random.default_rng(0).normal(size=(5, 3)), 300, axis=0)
    matrix[::7] = 0
    model = kinvec.index(kinvec.Model(range(1500), matrix))
    assert model.similar(1, exact=False).scores == pytest.approx([1] * 10)
    assert not model.similar(0, exact=False)


@pytest.mark.parametrize(
    ("storage", "max_size_ratio", "min_recall"), [("float16", 0.7, 0.995), ("int8", 0.55, 0.96)]
)
def test_quantization_reduces_the_file_size_and_reports_its_recall(
    exact_model, tmp_path, storage, max_size_ratio, min_recall
):
    matrix = np.hstack([exact_model.matrix, exact_model.matrix[::-1], exact_model.matrix**2])
    model = kinvec.Model(exact_model.keys, matrix)
    model.save(float32_path := tmp_path / "a.kinvec")
    kinvec.index(model, None, storage).save(quantized_path := tmp_path / "b.kinvec")
    quantized_model, keys = kinvec.load(quantized_path), model.keys[:500]
    assert quantized_path.stat().st_size < max_size_ratio * float32_path.stat().st_size
    recall = compute_recall(quantized_model.similar_many(keys), model.similar_many(keys))
    assert min_recall < recall == pytest.approx(quantized_model.info["storage"]["recall"], abs=0.01)
    np.testing.assert_allclose(quantized_model.matrix, matrix, atol=np.abs(matrix).max() / 250)
    np.testing.assert_array_equal(quantized_model[3], quantized_model.matrix[3])


@pytest.mark.parametrize("method", ["next-item", "als", "ease", "ratings"])
def test_an_int8_recommender_approximates_the_float32_scores(
    clustered_interactions, tmp_path, method
):
    options = {"rating": "rating"} if method == "ratings" else {}
    model = kinvec.train_log(clustered_interactions, method=method, **options)
    kinvec.index(model, storage="int8").save(tmp_path / "m.kinvec")
    quantized_model = kinvec.load(tmp_path / "m.kinvec")
    for query in {"user": "u3"}, {"history": ["a1i1", "a1i2"], "explain": True}:
        expected = pytest.approx(model.recommend(**query).scores, rel=0.03, abs=0.03)
        assert quantized_model.recommend(**query).scores == expected
    expected = pytest.approx(model.users.similar("u3", 1).scores, abs=0.02)
    assert quantized_model.users.similar("u3", 1).scores == expected


@pytest.mark.slow
def test_the_index_command_reports_recall_and_never_quantizes_in_place(
    exact_model, run_cli, tmp_path
):
    exact_model.save(path := tmp_path / "m.kinvec")
    original_bytes = path.read_bytes()
    for output_arguments in [], ["-o", path]:
        assert run_cli("index", path, "--storage", "int8", *output_arguments).exit_code == 1
    assert "0.999" in run_cli("index", path, "--recall", "95").stderr
    assert path.read_bytes() == original_bytes
    assert run_cli("index", path, "--recall", "0.8").stdout.startswith("similar: recall@10 0.8")
    np.testing.assert_array_equal(kinvec.load(path).matrix, exact_model.matrix)
    cli_result = json.loads(run_cli("similar", path, "5", "--no-exact", "--json").stdout)
    assert cli_result == kinvec.load(path).similar(5, exact=False).to_dict()
    assert "No index" in run_cli("index", path, "--exact").stdout
    assert path.read_bytes() == original_bytes


def test_splitting_a_batch_to_limit_memory_keeps_its_hits(indexed_model, monkeypatch):
    indexed_model.vector_index.warm_up()
    expected = indexed_model.similar_many(range(50), exact=False)
    monkeypatch.setattr("kinvec.search.approximate_index._MAX_BYTES_PER_THREAD", 1)
    assert compute_recall(indexed_model.similar_many(range(50), exact=False), expected) > 0.99
