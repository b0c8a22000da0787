"""Subword embeddings, fastText files, phrase detection and pretrained initialization."""

import gzip
import struct
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinvec
from kinvec.api.update.text import update_text
from kinvec.cli.summary import format_training_summary
from kinvec.data import corpus
from kinvec.data.bigram_counts import WORD, BigramCounter
from kinvec.data.phrases import join_phrases
from kinvec.errors import InputError
from kinvec.text.phrases import PhraseJoiner, join_phrase
from kinvec.text.subwords import SubwordHasher
from kinvec.text.token_stream import encode_token_lists
from tests.support import oracles

FAST_OPTIONS = {"threads": 1, "epochs": 4, "dim": 16}


@given(st.lists(st.text("aé猫😀<", max_size=7), max_size=5), st.integers(1, 4), st.integers(0, 4))
def test_ngram_hashing_matches_fasttext(words, min_n, length_range):
    max_n = min_n + length_range
    offsets, buckets = SubwordHasher(min_n, max_n, 1009).compute_buckets(words)
    actual = [buckets[start:stop].tolist() for start, stop in pairwise(offsets)]
    assert actual == [oracles.compute_ngram_buckets(word, min_n, max_n, 1009) for word in words]


def test_an_out_of_vocabulary_word_is_embedded_from_its_ngrams(topic_sentences, tmp_path, run_cli):
    path = tmp_path / "m.kinvec"
    kinvec.train_text(map(" ".join, topic_sentences), subwords=True, **FAST_OPTIONS).save(path)
    for limit in (None, 150):
        model = kinvec.load(path, limit=limit)
        assert "t3w99" not in model
        assert {key[:2] for key in model.similar("T3w99").keys} == {"t3"}
        assert model.similarity("t3w99", "t3w98") > model.similarity("t3w99", "t4w99")
        assert model.analogy(["t3w99", "t4w98"], "t3w97").keys[0][:2] == "t4"
        with pytest.raises(kinvec.UnknownKeyError):
            model["zebra"]
    assert run_cli("similar", path, "t3w99", "-k", 1).stdout.count("t3w") == 1


def encode_fasttext_file(words, matrix, min_n=2, max_n=3, version=12, is_quantized=False):
    bucket_count = len(matrix) - len(words)
    header_fields = matrix.shape[1], 5, 5, 1, 5, 1, 2, 2, bucket_count, min_n, max_n, 100
    return b"".join(
        [
            struct.pack("<14id", 793712314, version, *header_fields, 1e-4),
            struct.pack("<3i2q", len(words), len(words), 0, 99, -1),
            *(word.encode() + struct.pack("<xqx", 9 - row) for row, word in enumerate(words)),
            struct.pack("<?2q", is_quantized, *matrix.shape),
            matrix.astype("<f4").tobytes(),
        ]
    )


INPUT_MATRIX = np.random.default_rng(0).normal(size=(53, 4))
FASTTEXT_BYTES = encode_fasttext_file(["the", "小猫", "été"], INPUT_MATRIX)


@pytest.mark.parametrize(("compress_bytes", "limit"), [(bytes, None), (gzip.compress, 2)])
def test_a_fasttext_binary_file_loads_with_its_subwords(write_file, compress_bytes, limit):
    model = kinvec.load(write_file(compress_bytes(FASTTEXT_BYTES)), limit=limit)
    assert model.keys == ["the", "小猫", "été"][:limit]
    assert model.dictionary.counts.tolist() == [9, 8, 7][:limit]
    for word, word_rows in [("小猫", [1]), ("小狗", [])]:
        ngram_rows = [3 + bucket for bucket in oracles.compute_ngram_buckets(word, 2, 3, 50)]
        expected = INPUT_MATRIX[word_rows + ngram_rows].mean(axis=0)
        np.testing.assert_allclose(model[word], expected, atol=1e-6)
    path = write_file(encode_fasttext_file(["a", "b"], INPUT_MATRIX[:2], max_n=0))
    np.testing.assert_allclose(kinvec.load(path).matrix, INPUT_MATRIX[:2], atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FASTTEXT_BYTES[:-3], "truncated"),
        (FASTTEXT_BYTES[:100], "truncated"),
        (FASTTEXT_BYTES[:8] + struct.pack("<i", 2**30) + FASTTEXT_BYTES[12:], "declares"),
        (
            FASTTEXT_BYTES[:40] + struct.pack("<i", 2**30) + FASTTEXT_BYTES[44:],
            "shape in the header",
        ),
        (encode_fasttext_file(["a"], INPUT_MATRIX, version=13), "format version 13"),
        (encode_fasttext_file(["a"], INPUT_MATRIX, is_quantized=True), "quantized"),
        (encode_fasttext_file(["a"], INPUT_MATRIX * np.inf), "input matrix must be finite"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_an_invalid_fasttext_file_raises_a_specific_error(write_file, content, message):
    with pytest.raises(InputError, match=message):
        kinvec.load(write_file(content))


WORD_STRATEGY = st.sampled_from(["a", "b", "猫", "狗"])
PHRASE_STRATEGY = st.builds(
    lambda first_word, connectors, last_word: (first_word, *connectors, last_word),
    WORD_STRATEGY,
    st.lists(st.just("of"), max_size=2),
    WORD_STRATEGY,
)


@given(
    st.lists(st.lists(WORD_STRATEGY | st.just("of"), min_size=1), min_size=1),
    st.sets(PHRASE_STRATEGY, min_size=1),
)
def test_phrase_joining_on_a_corpus_matches_the_sentence_joiner(sentences, phrases):
    with corpus.CorpusBuilder() as corpus_builder:
        corpus_builder.add_stream(encode_token_lists(sentences))
        join_phrases(corpus_builder, sorted(phrases))
        joined_corpus = corpus_builder.build_corpus(1)
    encoded_sentences = np.split(joined_corpus.indices, joined_corpus.offsets[1:-1])
    actual = list(map(joined_corpus.dictionary.decode, encoded_sentences))
    phrase_joiner = PhraseJoiner({words: join_phrase(words) for words in phrases})
    assert actual == list(map(phrase_joiner.join_phrases, sentences))
    assert joined_corpus.counts.tolist() == joined_corpus.count_occurrences().tolist()


def test_the_rarest_bigrams_are_pruned_at_the_size_limit():
    bigram_counter = BigramCounter(max_size=3)
    token_ids = np.array([0, 1] * 5 + list(range(2, 9)), np.int32)
    bigrams = bigram_counter.find_bigrams(token_ids, np.array([17]), np.full(17, WORD, np.uint8))
    bigram_counter.add_counts(bigrams[2])
    keys, bigram_counts = bigram_counter.get_counts()
    assert (bigram_counter.decode_keys(keys, "ab"), bigram_counts.tolist()) == (
        [("a", "b"), ("b", "a")],
        [5, 4],
    )


@pytest.fixture(scope="module")
def collocation_lines(topic_sentences):
    collocations = [
        "New York",
        "Bank of America",
        "New York Stock",
        "张郃",
        "salt, pepper",
        "it is",
    ]
    return [
        " ".join([*sentence[:6], collocations[index % 6], *sentence[6:]])
        for index, sentence in enumerate(topic_sentences[:1500])
    ]


def test_phrases_are_detected_stored_and_applied_to_queries(
    collocation_lines, tmp_path, monkeypatch
):
    assert "张郃" not in next(kinvec.segment(["张郃"]))
    monkeypatch.setattr(corpus, "MAX_IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(corpus, "_BLOCK_SIZE", 500)
    kinvec.train_text(collocation_lines, phrases=True, **FAST_OPTIONS).save(tmp_path / "m.kinvec")
    model = kinvec.load(tmp_path / "m.kinvec")
    assert set(model.phrases) == {"new_york", "new_york_stock", "bank_of_america", "张郃"}
    assert model.info["corpus"]["tokens_read"] == model.dictionary.counts.sum() == 1500 * 12 + 2000
    assert model.similar("New  York") == model.similar("new-york") == model.similar("new_york")
    tokens = model.segment("张郃 in New York Stock; new, York")
    assert tokens == ["张郃", "in", "new_york_stock", "new", "york"]
    assert "Phrases among the words: 4." in format_training_summary(model)

    updated_model = update_text(model, [["The Bank of America, and new, york"] * 7])
    assert updated_model.dictionary.counts[model.keys.index("bank_of_america")] == 250 + 7
    assert updated_model.keys[len(model) :] == ["the", "and", "new", "york"]
    assert updated_model.phrases == model.phrases


@pytest.mark.parametrize("subwords_flag", ["--no-subwords", "--subwords"])
def test_training_is_initialized_from_pretrained_vectors(
    topic_sentences, tmp_path, run_cli, write_file, subwords_flag
):
    base_model = kinvec.train_text(topic_sentences, **FAST_OPTIONS)
    pretrained_keys = [key for key in base_model if key != "t0w0"]
    expected = np.array([base_model[key] for key in pretrained_keys])
    vectors_path, model_path = tmp_path / "start.vec", tmp_path / "m.kinvec"
    kinvec.export(kinvec.Model(map(str.upper, pretrained_keys), expected), vectors_path)
    text_path = write_file("\n".join(map(" ".join, topic_sentences[:400])))
    result = run_cli(
        "train", "text", text_path, "-o", model_path, "--vectors", vectors_path, subwords_flag
    )
    assert "from --vectors: 199." in result.stderr
    model = kinvec.load(model_path)
    actual = np.array([model[key] for key in pretrained_keys])
    norm_products = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    assert (np.vecdot(actual, expected) / norm_products).min() > 0.9
    assert {key[:2] for key in model.similar("t0w0").keys} == {"t0"}
