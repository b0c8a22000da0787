"""Differential tests: for the same matrix or corpus, the results equal gensim's."""

import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinvec
import kinvec.gensim

KEYS = ["a", "A", "b", "c", "Cc", "cC", "d", "é", "猫", "e", "f", "g", "h"]

key_strategy = st.sampled_from(KEYS)
key_list_strategy = st.lists(key_strategy, min_size=1, max_size=3, unique=True)
seed_strategy = st.integers(0, 999)
dimension_strategy = st.integers(8, 40)
word_strategy = st.sampled_from([*KEYS, "B", "unknown"])
evaluation_options_strategy = st.fixed_dictionaries(
    {
        "restrict_vocab": st.integers(11, 20),
        "case_insensitive": st.booleans(),
        "dummy4unknown": st.booleans(),
    }
)
corpus_strategy = st.lists(
    st.lists(st.sampled_from(["a", "b", "c", "猫", "of", "the"])), max_size=30
)
scoring_options_strategy = st.sampled_from(
    [{"threshold": 0.1}, {"threshold": 1.01}, {"scoring": "npmi", "threshold": 0.11}]
)


def create_vector_pair(gensim, seed, dimension):
    """Return kinvec's and gensim's `KeyedVectors`, in that order, with the same random vectors."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(len(KEYS), dimension)) * rng.uniform(0.1, 3, (len(KEYS), 1))
    models = [package.models.KeyedVectors(dimension) for package in (kinvec.gensim, gensim)]
    for model in models:
        model.add_vectors(KEYS, matrix.astype("f4"))
    return models


def assert_deeply_close(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_deeply_close([actual[name] for name in expected], list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list) == isinstance(expected, list)
        assert len(actual) == len(expected)
        for actual_element, expected_element in zip(actual, expected, strict=True):
            assert_deeply_close(actual_element, expected_element)
    elif isinstance(expected, str):
        assert actual == expected
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5)


def assert_calls_match(models, method_name, *args, **kwargs):
    assert_deeply_close(*(getattr(model, method_name)(*args, **kwargs) for model in models))


@given(
    seed_strategy,
    dimension_strategy,
    key_list_strategy,
    key_list_strategy,
    st.sampled_from([None, 0, 1, 4, 99]),
    st.none() | st.integers(1, 20),
)
def test_nearest_neighbor_queries_match_gensim(
    gensim, seed, dimension, positive, negative, topn, restrict_vocab
):
    models = create_vector_pair(gensim, seed, dimension)
    negative = [key for key in negative if key not in positive]
    vector = np.random.default_rng(seed + 1).normal(size=dimension).astype("f4")
    limit_options = {"topn": topn, "restrict_vocab": restrict_vocab}
    assert_calls_match(models, "most_similar", positive, negative, **limit_options)
    assert_calls_match(models, "most_similar", positive[0], **limit_options)
    weighted_positive = [(positive[0], -0.3), vector]
    weighted_negative = [(key, 2.0) for key in negative]
    assert_calls_match(
        models, "most_similar", weighted_positive, weighted_negative, **limit_options
    )
    assert_calls_match(models, "most_similar", positive, topn=topn, clip_start=3, clip_end=9)
    assert_calls_match(models, "similar_by_word", positive[0], **limit_options)
    assert_calls_match(models, "similar_by_vector", vector, **limit_options)
    assert_calls_match(models, "most_similar_cosmul", positive, negative, topn=topn)
    assert_calls_match(models, "most_similar_cosmul", [positive[0], vector / 20], topn=topn)


@given(
    seed_strategy,
    dimension_strategy,
    st.lists(key_strategy, min_size=3, unique=True),
    key_list_strategy,
    st.booleans(),
    st.booleans(),
)
def test_lookup_and_distance_queries_match_gensim(
    gensim, seed, dimension, keys, other_keys, pre_normalize, post_normalize
):
    models = create_vector_pair(gensim, seed, dimension)
    keys_with_unknown = [*keys, "unknown"]
    weights = np.linspace(-1, 2, len(keys_with_unknown))
    for method_name in ("similarity", "distance", "rank", "closer_than"):
        assert_calls_match(models, method_name, *keys[:2])
    for method_name in ("doesnt_match", "rank_by_centrality"):
        assert_calls_match(models, method_name, keys_with_unknown)
    assert_calls_match(models, "n_similarity", keys_with_unknown, other_keys)
    assert_calls_match(
        models, "get_mean_vector", keys_with_unknown, weights, pre_normalize, post_normalize
    )
    assert_calls_match(models, "get_vector", keys[0], norm=pre_normalize)
    assert_deeply_close(*(model[keys] for model in models))
    assert_calls_match(models, "get_normed_vectors")
    for candidate_keys in (other_keys, []):
        assert_calls_match(models, "distances", keys[0], candidate_keys)
    assert_calls_match(models, "most_similar_to_given", keys[0], other_keys)


@given(
    seed_strategy,
    st.lists(st.lists(word_strategy, min_size=4, max_size=4), min_size=2, max_size=30),
    evaluation_options_strategy,
)
def test_benchmark_evaluations_match_gensim(gensim, tmp_path_factory, seed, questions, options):
    models = create_vector_pair(gensim, seed, 8)
    questions_path = tmp_path_factory.getbasetemp() / "questions"
    lines = [
        " ".join(words) for words in questions if words[0].upper() not in map(str.upper, words[1:3])
    ]
    lines = [": one", "b c d e", *lines[::2], ": two", "e f c b", *lines[1::2]]
    questions_path.write_text("\n".join(lines), encoding="utf-8")
    assert_calls_match(models, "evaluate_word_analogies", str(questions_path), **options)

    pairs_path = tmp_path_factory.getbasetemp() / "pairs"
    random_pairs = dict.fromkeys(
        tuple(sorted(words[:2])) for words in questions if words[0].upper() != words[1].upper()
    )
    word_pairs = [("b", "c"), ("d", "e"), ("e", "f"), *random_pairs]
    lines = [
        f"{left_word}\t{right_word}\t{i * 7 % 5}"
        for i, (left_word, right_word) in enumerate(word_pairs)
    ]
    pairs_path.write_text("\n".join(["# a\tb\tmean", *lines]), encoding="utf-8")
    assert_calls_match(models, "evaluate_word_pairs", str(pairs_path), **options)


@given(
    st.lists(st.text(max_size=5), min_size=1, unique=True),
    seed_strategy,
    st.sampled_from(["text", "binary", "headerless"]),
    st.sampled_from(["vectors", "vectors.gz"]),
)
def test_gensim_reads_every_exported_format(
    gensim, tmp_path_factory, keys, seed, file_format, filename
):
    path = str(tmp_path_factory.getbasetemp() / filename)
    is_binary, has_header = file_format == "binary", file_format != "headerless"
    model = kinvec.Model(keys, np.random.default_rng(seed).normal(size=(len(keys), 3)))
    kinvec.gensim.KeyedVectors.from_model(model).save_word2vec_format(
        path, None, is_binary, None, has_header
    )
    actual = gensim.models.KeyedVectors.load_word2vec_format(
        path, binary=is_binary, no_header=not has_header
    )
    assert np.array_equal(actual.vectors, model.matrix)
    for expected_key, actual_key in zip(keys, actual.index_to_key, strict=True):
        if expected_key.isalnum():
            assert actual_key == expected_key


@pytest.mark.parametrize("binary", [False, True])
def test_round_trip_with_gensim_preserves_order_and_counts(gensim, tmp_path, binary):
    vectors_path, counts_path = str(tmp_path / "vectors"), str(tmp_path / "counts")
    loaded_contents = []
    for source_model, reader_package in zip(
        create_vector_pair(gensim, 0, 8), (gensim, kinvec.gensim), strict=True
    ):
        for i, key in enumerate(KEYS):
            source_model.set_vecattr(key, "count", i * 5 % 13)
        source_model.save_word2vec_format(vectors_path, counts_path, binary, prefix="*")
        model = reader_package.models.KeyedVectors.load_word2vec_format(
            vectors_path, binary=binary, limit=9
        )
        loaded_contents.append([model.index_to_key, model.vectors, model.expandos["count"]])
    assert_deeply_close(*loaded_contents)
    kinvec.gensim.KeyedVectors.from_model(kinvec.load(vectors_path)).save_word2vec_format(
        vectors_path
    )
    (tmp_path / "counts").write_text("*b 77\n")
    model = kinvec.gensim.KeyedVectors.load_word2vec_format(vectors_path, counts_path)
    assert model.get_vecattr("*b", "count") == 77


def test_native_fasttext_subword_vectors_match_gensim(gensim, data_directory):
    path = str(data_directory / "vectors/lee_fasttext_new.bin")
    actual = kinvec.gensim.fasttext.load_facebook_vectors(path)
    expected = gensim.models.fasttext.load_facebook_vectors(path)
    assert actual.index_to_key == expected.index_to_key
    model = kinvec.load(path)
    # gensim adds n-gram vectors to </s>, whereas fastText uses only its word vector.
    assert_deeply_close(model["</s>"], expected.vectors_vocab[expected.get_index("</s>")])
    words = [word for word in expected.index_to_key if word != "</s>"]
    words += ["governmnet", "naïve", "孙悟空", "😀x", "z"]
    assert_deeply_close(actual[words], expected[words])
    assert_calls_match([actual, expected], "most_similar", "governmnet")
    assert_deeply_close(np.array([model[word] for word in words]), expected[words])
    assert_deeply_close(list(model.similar("governmnet")), expected.most_similar("governmnet"))
    assert kinvec.gensim.fasttext.load_facebook_model(path).wv.index_to_key == model.keys


def test_predict_output_word_matches_gensim(gensim, topic_sentences):
    kinvec_model = kinvec.gensim.Word2Vec(topic_sentences, vector_size=16, epochs=1)
    gensim_model = gensim.models.Word2Vec(vector_size=16)
    gensim_model.wv.add_vectors(kinvec_model.wv.index_to_key, kinvec_model.wv.vectors)
    gensim_model.syn1neg = kinvec_model.syn1neg
    context_words = ["t1w1", "t2w2", "unknown"]
    assert_calls_match([kinvec_model, gensim_model], "predict_output_word", context_words, 3)


@given(corpus_strategy, corpus_strategy, st.integers(1, 3), scoring_options_strategy, st.booleans())
def test_phrases_match_gensim(
    gensim, initial_corpus, update_corpus, min_count, scoring_options, use_connectors
):
    connector_words = (
        kinvec.gensim.phrases.ENGLISH_CONNECTOR_WORDS if use_connectors else frozenset()
    )
    options = scoring_options | {"min_count": min_count, "connector_words": connector_words}
    actual, expected = models = [
        package.models.Phrases([["a", "b"], *initial_corpus], **options)
        for package in (kinvec.gensim, gensim)
    ]
    for model in models:
        model.add_vocab(update_corpus)
    assert actual.vocab == expected.vocab
    assert_calls_match(models, "export_phrases")
    assert_calls_match(models, "find_phrases", initial_corpus)
    assert list(actual.freeze()[update_corpus]) == [
        expected[sentence] for sentence in update_corpus
    ]


@given(st.text(st.sampled_from("aÉ_1 ²猫'İ\u0301") | st.characters(codec="utf-8")), st.booleans())
def test_simple_preprocess_matches_gensim(gensim, text, deacc):
    assert_calls_match([kinvec.gensim.utils, gensim.utils], "simple_preprocess", text, deacc, 2, 6)


def test_signature_defaults_match_gensim(gensim, gensim_subprocess):
    get_gensim_signature = gensim_subprocess.import_module("inspect").signature
    for class_name in ("Word2Vec", "Phrases"):
        actual = inspect.signature(getattr(kinvec.gensim.models, class_name)).parameters
        expected = get_gensim_signature(getattr(gensim.models, class_name)).parameters
        actual_defaults = [(name, parameter.default) for name, parameter in actual.items()]
        assert actual_defaults == [
            (name, parameter.default) for name, parameter in expected.items()
        ]
    expected_connectors = gensim.models.phrases.ENGLISH_CONNECTOR_WORDS
    assert expected_connectors == kinvec.gensim.phrases.ENGLISH_CONNECTOR_WORDS
