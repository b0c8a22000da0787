"""The inputs and the argument validation of `train_text`."""

from pathlib import Path

import numpy as np
import pytest

import kinvec
from kinvec.data import corpus
from kinvec.errors import InputError
from kinvec.text import chunking

FAST_OPTIONS = {"threads": 1, "epochs": 1, "min_count": 1, "dim": 8, "sample": 0}
SIMPLIFIED_TEXT = (
    "小猫喜欢吃鱼，小狗喜欢啃骨头。我们每天在公园里散步，看书。\nThe cat likes fish.\n" * 4
)
TRADITIONAL_TEXT = (
    "小貓喜歡吃魚，小狗喜歡啃骨頭。我們每天在公園裡散步，看書。\nThe cat likes fish.\n" * 4
)
LATIN_TEXT = "Le café est très près de l’hôtel.\nDie Straße ist schön – “naïve” señor.\n" * 4


def train_model(*sources, **options):
    return kinvec.train_text(*sources, **FAST_OPTIONS | options)


def assert_models_equal(actual, expected):
    assert actual.keys == expected.keys
    np.testing.assert_array_equal(actual.matrix, expected.matrix)


def count_words(*sources, **options):
    model = train_model(*sources, **options)
    return dict(zip(model.keys, model.dictionary.counts.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SIMPLIFIED_TEXT, encoding)
        for encoding in ("utf-8-sig", "gb18030", "utf-16", "utf-16-le", "utf-16-be")
    ]
    + [(TRADITIONAL_TEXT, "big5"), (LATIN_TEXT, "cp1252"), (LATIN_TEXT, "utf-16")],
    ids=lambda value: value[:9],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"], ids=repr)
def test_the_model_is_independent_of_encoding_and_line_endings(write_file, text, encoding, newline):
    path = write_file(text.replace("\n", newline).encode(encoding))
    assert_models_equal(train_model(path), train_model([text]))


@pytest.mark.parametrize("module_name", ["gzip", "bz2", "lzma", "compression.zstd"])
def test_compression_is_detected_from_the_file_content(write_file, module_name):
    compression_module = pytest.importorskip(module_name)
    compressed_bytes = compression_module.compress(SIMPLIFIED_TEXT.encode("gb18030"))
    assert count_words(write_file(compressed_bytes)) == count_words([SIMPLIFIED_TEXT])
    with pytest.raises(InputError, match="truncated or corrupt"):
        count_words(write_file(compressed_bytes[:-12]))


def test_each_file_of_a_directory_is_decoded_separately(write_file, tmp_path, caplog):
    write_file(SIMPLIFIED_TEXT.encode("gb18030").rstrip(), "b/one.txt")
    write_file(LATIN_TEXT.encode("cp1252"), "c[1].txt")
    write_file("hidden words", ".git/config")
    write_file(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4, "a.png")
    model = train_model(tmp_path)
    assert_models_equal(model, train_model([SIMPLIFIED_TEXT, LATIN_TEXT]))
    assert model.info["corpus"]["skipped_files"] == 1
    assert "a.png is not text" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_encoding_is_detected_after_a_long_ascii_prefix(write_file, encoding):
    path = write_file(("plain words here\n" * 200_000 + LATIN_TEXT).encode(encoding))
    assert count_words(path)["café"] == 4


def test_gb18030_is_detected_from_a_header_above_numeric_rows(write_file):
    path = write_file(("用户 商品 时间 数量\n" + "1 2 3 4\n" * 50_000).encode("gb18030"))
    assert "商品" in count_words(path)


def test_a_decoding_error_reports_the_line_number(write_file):
    path = write_file(SIMPLIFIED_TEXT.encode() * 20 + b"bad \xff byte\n")
    with pytest.raises(InputError, match=r"line 161: the byte 0xff .*`encoding`"):
        count_words(path)
    with pytest.raises(InputError, match="must be a text encoding"):
        count_words(path, encoding="klingon")


@pytest.mark.parametrize("pretokenized", [False, True])
def test_a_long_line_is_not_truncated(write_file, pretokenized):
    path = write_file("alpha beta gamma " * 100_000 + "last word")
    model = train_model(path, pretokenized=pretokenized)
    assert model.dictionary.counts.tolist() == [100_000] * 3 + [1, 1]
    assert model.info["corpus"]["lines"] == 1
    untrained_model = train_model(path, pretokenized=pretokenized, lr=1e-9)
    assert np.abs(model["word"] - untrained_model["word"]).max() > 1e-5


def test_a_word_above_the_length_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_WORD_LENGTH", 300_000)
    with pytest.raises(InputError, match="longer than the limit"):
        count_words(["x" * 900_000])


def test_a_memory_mapped_corpus_gives_the_same_model(topic_sentences, monkeypatch):
    expected = train_model(topic_sentences)
    monkeypatch.setattr(corpus, "MAX_IN_MEMORY_BYTES", 1000)
    assert_models_equal(train_model(topic_sentences), expected)


def test_iterables_of_strings_tokens_and_paths_are_accepted(write_file):
    expected = {"a": 2, "cat": 1, "dog": 1}
    lines = ["A cat", "a dog"]
    for source in (lines, iter(lines), np.array(lines), map(str.split, ["a cat", "a dog"])):
        assert count_words(source) == expected
    assert count_words([write_file("a cat", "1"), write_file("a dog", "2")]) == expected
    assert count_words(str(write_file("a cat", "1")), ["a dog", None, float("nan")]) == expected
    assert count_words([[7, "New York", None], (7, 8)]) == {"7": 2, "New York": 1, "8": 1}


def test_a_list_that_a_generator_mutates_is_copied():
    def generate_sentences():
        sentence = []
        for word in "xyz":
            sentence[:] = ["a", word]
            yield sentence

    assert count_words(generate_sentences()) == {"a": 3, "x": 1, "y": 1, "z": 1}


def test_queries_use_the_normalization_of_the_training_text():
    model = train_model(["ＮＢＡ比赛 Nba games"])
    assert model.keys[0] == "nba"
    assert model.similar("ＮＢＡ") == model.similar("NBA") == model.similar("nba")


def test_pretokenized_text_is_not_normalized(write_file):
    model = train_model(write_file("Apple apple ＡＢ a/b　，\n"), pretokenized=True)
    assert model.keys == ["Apple", "apple", "ＡＢ", "a/b", "，"]
    assert "APPLE" not in model


def test_dropped_tokens_are_counted(write_file):
    stopwords_path = write_file("The\r\n\r\nof\n", "stop.txt")
    model = kinvec.train_text(["the cat of the cat dog"], stopwords=stopwords_path, min_count=2)
    corpus_stats = model.info["corpus"]
    token_counts = [corpus_stats[f"tokens_{name}"] for name in ("read", "kept", "stopped", "rare")]
    assert (model.keys, token_counts) == (["cat"], [6, 2, 3, 1])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (["a b a a"], {"min_count": 5}, r"`min_count=5` removed all 2 words.* 3\..*=3` or less"),
        (["a b"], {"epochs": 0}, "`epochs` must be .* got 0"),
        (["a b"], {"threads": -1}, "`threads` must be .* got -1"),
        (["a b"], {"dim": 2.5}, "`dim` must be an integer"),
        (["a b"], {"lr": float("nan")}, "`lr` must be"),
        (["a b"], {"method": "glove"}, "one of skipgram, cbow"),
        (["a b"], {"negative": 0}, "without `hs=True`"),
        (["a b"], {"min_n": 2}, "no effect without `subwords=True`"),
        (["a b"], {"subwords": True, "min_n": 5, "max_n": 4}, "must not exceed .* `min_n=5`"),
        (["a b"], {"vectors": kinvec.Model(["x"], [[1]])}, "None of the 2 vocabulary words"),
        (["a b"], {"vectors": kinvec.Model(["a"], [[1]]), "dim": 2}, "`dim` must equal"),
        (["..."], {"phrases": True}, "no tokens"),
        (["a b"], {"stopwords": ["a", "b"]}, "stop words"),
        (["a", "b", "a"], {}, "No training pairs"),
        (["...", ""], {}, "no tokens"),
        ([], {}, "no tokens"),
        ([b"a b"], {}, "got bytes"),
        (42, {}, "got int"),
        ([__file__], {}, "these are file names"),
    ],
)
def test_invalid_input_raises_a_specific_error(source, options, message):
    with pytest.raises(InputError, match=message):
        kinvec.train_text(source, **options)


def test_an_unknown_keyword_argument_is_rejected():
    with pytest.raises(TypeError, match="vector_size"):
        kinvec.train_text(["a b"], vector_size=5)


def test_a_missing_file_is_detected_before_any_source_is_consumed():
    lines = iter(["a b"])
    with pytest.raises(FileNotFoundError):
        kinvec.train_text(lines, Path("absent.txt"))
    assert list(lines) == ["a b"]
