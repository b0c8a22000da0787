"""Lookup and similarity queries on a model of user-supplied vectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinvec import Dictionary, Hits, Model, UnknownKeyError
from kinvec.errors import InputError
from kinvec.search import top_k
from tests.support.oracles import find_nearest_rows


def test_a_model_is_a_read_only_mapping(toy_model):
    assert (len(toy_model), toy_model.keys[1]) == (6, "queen")
    assert ("king" in toy_model, 0 in toy_model) == (True, False)
    assert toy_model["queen"].tolist() == toy_model.matrix[1].tolist() == [1, 1, 0, 0]
    with pytest.raises(ValueError, match="read-only"):
        toy_model["queen"][0] = 5


def test_similar_excludes_the_query_and_zero_vectors(toy_model):
    hits = toy_model.similar("king", k=100)
    assert hits.keys == ["man", "queen", "apple", "woman"]
    assert list(hits)[1] == hits[1] == ("queen", pytest.approx(0.5))
    assert toy_model.similar("nothing") == toy_model.similar(vector=[0, 0, 0, 0]) == Hits()
    assert toy_model.similarity("nothing", "king") == 0


def test_similarity_analogy_odd_one_out_and_vector_queries(toy_model):
    assert toy_model.similarity("king", "man") == pytest.approx(0.5**0.5)
    assert toy_model.analogy(["king", "woman"], ["man"]).keys == ["queen", "apple"]
    assert toy_model.analogy("king", "king") == Hits()
    assert toy_model.odd_one_out(["king", "apple", "queen", "man"]).keys[0] == "apple"
    assert list(toy_model.similar(vector=[0, 9, 0, 0], k=1)) == [("woman", 1)]


def test_batch_queries_report_unknown_keys(toy_model):
    expected = [Hits(ignored=["kng"]), toy_model.similar("man", k=2)]
    assert toy_model.similar_many(["kng", "man"], k=2) == expected
    assert toy_model.similarity_many([("man", "man"), ("man", "x")]) == [1, None]
    assert toy_model.analogy_many([(["king", "x"], ["y"])]) == [Hits(ignored=["x", "y"])]
    assert toy_model.similar_many([]) == []


def test_an_unknown_key_error_suggests_similar_keys(toy_model):
    with pytest.raises(UnknownKeyError, match=r"'Quen' is not in the model.*'queen'"):
        toy_model.similar("Quen")


def test_an_integer_is_a_key_and_not_a_row_index():
    model = Model([100, 200, "007"], np.eye(3))
    assert model[100].tolist() == model["100"].tolist() == [1, 0, 0]
    for key in (1, 7):
        with pytest.raises(KeyError):
            model.similar(key)


@pytest.mark.parametrize(
    "run_invalid_call",
    [
        lambda model: model.similar("king", k=0),
        lambda model: model.similar(),
        lambda model: model.similar(vector=[1, 2]),
        lambda model: model.similar(vector=[1, 2, 3, np.nan]),
        lambda model: model.similar_many("king"),
        lambda model: model.analogy([]),
        lambda model: model.odd_one_out(["king", "king", "man"]),
        lambda model: Model(["a", "a"], np.eye(2)),
        lambda model: Model(["a"], np.eye(2)),
        lambda model: Model(["a"], [[1e39]]),
    ],
)
def test_invalid_arguments_are_rejected(toy_model, run_invalid_call):
    with pytest.raises(InputError):
        run_invalid_call(toy_model)


@pytest.mark.parametrize(
    ("run_query", "message"),
    [
        (lambda model: model.similar(text="king"), "`text` requires a content model"),
        (lambda model: model.similar(image="a.jpg"), "`image` requires a content model"),
        (lambda model: model.similar("king", crop=[0, 0, 1, 1]), "`crop` requires a content"),
        (lambda model: model.analogy("king", where="a=b"), "`where` requires a content model"),
        (lambda model: model.embed_texts(["king"]), "`embed_texts` requires a content model"),
        (lambda model: model.embed_images(["a.jpg"]), "`embed_images` requires a content model"),
        (lambda model: model.terms, "`terms` requires a catalog model"),
        (lambda model: model.segment("king"), "`segment` requires a text model"),
        (lambda model: model.similar("king", vector=[1]), "got `key` and `vector`"),
    ],
)
def test_an_unsupported_query_names_its_requirement(toy_model, run_query, message):
    with pytest.raises(InputError, match=message):
        run_query(toy_model)


@given(st.integers(1, 700), st.integers(1, 40), st.integers(0, 99))
def test_blocked_search_equals_a_full_sort(row_count, k, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(row_count, 6)) * rng.choice([0, 1e-3, 1, 1e9], (row_count, 1))
    matrix = matrix.astype("f4")
    model, query_rows = Model(range(row_count), matrix), rng.integers(row_count, size=7).tolist()
    with pytest.MonkeyPatch.context() as scoped_monkeypatch:
        scoped_monkeypatch.setattr(top_k, "_MAX_NUMPY_SCORES", 0)
        scoped_monkeypatch.setattr(top_k, "_BLOCK_WIDTH", 48)
        results = model.similar_many(query_rows, k)
    for row, hits in zip(query_rows, results, strict=True):
        expected_rows, expected_scores = [], []
        if matrix[row].any():
            expected_rows, expected_scores = find_nearest_rows(matrix, matrix[row], k, [row])
        assert set(hits.keys) == set(map(str, expected_rows))
        np.testing.assert_allclose(hits.scores, expected_scores, atol=1e-5)


def test_ties_are_broken_by_row_order():
    assert Model(range(2000), np.ones((2000, 2))).similar(1, k=3).keys == ["0", "2", "3"]


def test_dictionary_indices_start_at_one():
    country_dictionary = Dictionary.fit(["fr", "cn", None, "cn", float("nan"), 7, "7", "NA"])
    assert list(country_dictionary) == ["cn", "7", "fr", "NA"]
    assert country_dictionary.counts.tolist() == [2, 2, 1, 1]
    assert country_dictionary.encode(["cn", 7, "xx", None]).tolist() == [1, 2, 0, 0]
    assert country_dictionary.decode([3, 0]) == ["fr", None]
    assert list(Dictionary.fit(iter("aab"), min_count=2)) == ["a"]
    with pytest.raises(InputError):
        country_dictionary.decode([5])


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_cosine_similarity_is_scale_invariant(scale):
    model = Model(["a", "b", "c"], np.array([[3, 4], [4, 3], [0, 0]]) * scale)
    assert [model.similarity("a", key) for key in "abc"] == pytest.approx([1, 0.96, 0])
    assert model.similar(vector=model["a"]).scores == pytest.approx([1, 0.96])


def test_only_integral_floats_are_normalized_to_integers():
    assert Model(["web2.0", "1.0"], np.eye(2)).get_canonical_keys() == ["web2.0", "1.0"]
    assert Model(["-7.0", "1.0"], np.eye(2)).get_canonical_keys() == ["-7", "1"]
    id_dictionary = Dictionary(["-7.0", "8", "web2.0", "v1"])
    assert list(map(id_dictionary.find_id_row, [-7, "8.0", "web2", "v1.0"])) == [0, 1, None, None]
