"""Incremental word2vec training extends the vocabulary and preserves the embedding space."""

import json

import numpy as np
import pytest

import kinvec
from kinvec.api.update.text import update_text
from kinvec.cli.summary import format_training_summary
from kinvec.errors import InputError, ModelFileError
from tests.support.paths import FIXTURE_DIRECTORY

FAST_OPTIONS = {"threads": 1, "epochs": 4, "dim": 16}


def compute_row_cosines(actual, expected):
    norm_products = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return np.vecdot(actual, expected) / norm_products


@pytest.fixture(
    scope="module", params=[{}, {"method": "cbow"}, {"hs": True}, {"subwords": True}], ids=str
)
def base_model(request, topic_sentences):
    return kinvec.train_text(topic_sentences, **FAST_OPTIONS | request.param)


@pytest.mark.parametrize("freeze", [False, True])
def test_an_update_adds_words_and_preserves_the_embedding_space(
    base_model, topic_sentences, tmp_path, freeze
):
    new_sentences = [
        [*sentence[:6], f"new{sentence[0][1]}", *sentence[6:]]
        for sentence in topic_sentences[:1500]
    ]
    new_sentences.append(["rare"])
    base_model.save(path := tmp_path / "base.kinvec")
    model = update_text(kinvec.load(path), [iter(new_sentences)], freeze=freeze, threads=2)
    assert model.keys[:200] == base_model.keys
    assert sorted(model.keys[200:]) == [f"new{topic}" for topic in range(8)]
    for topic in range(8):
        assert {key[:2] for key in model.similar(f"new{topic}", 5).keys} == {f"t{topic}"}
    assert compute_row_cosines(model.matrix[:200], base_model.matrix).min() > 0.95
    assert (model.matrix[:200].tobytes() == base_model.matrix.tobytes()) == freeze
    for name in base_model.arrays.keys() & {"outputs", "nodes"}:
        base_array = base_model.arrays[name]
        assert np.array_equal(model.arrays[name][: len(base_array)], base_array) == freeze
    assert f"Words added: 8. Frozen: {200 if freeze else 0}." in format_training_summary(model)

    twice_updated_model = update_text(model, [new_sentences[::-1]], epochs=1)
    assert twice_updated_model.dictionary.counts.sum() == 48_000 + 2 * 13 * 1500
    assert twice_updated_model.info["settings"]["lr"] == model.info["settings"]["lr"]
    assert twice_updated_model.info["updates"] == 2


def test_a_small_update_does_not_cause_catastrophic_forgetting(base_model):
    model = update_text(base_model, [[["t0w0", "t1w0", "t2w0"]] * 10], epochs=200, sample=0)
    assert 0.9 < compute_row_cosines(model.matrix, base_model.matrix).min() < 0.9999
    assert np.count_nonzero((model.matrix != base_model.matrix).any(axis=1)) == 3


def test_an_update_reuses_the_stored_tokenizer(write_file, caplog):
    options = {"stopwords": ["The"], "user_dict": ["A/B测试"], "min_count": 1}
    base_model = kinvec.train_text(["the A/B测试 ran"] * 9, **options, **FAST_OPTIONS)
    path = write_file("The a/b测试 Failed, the end".encode("gb18030"))
    model = update_text(base_model, [path], encoding="gbk")
    assert model.keys == ["a/b测试", "ran", "failed", "end"]
    assert model.dictionary.counts.tolist() == [10, 9, 1, 1]
    update_text(model, [["all these are strangers"]])
    assert "Only 0 of the 4 new tokens" in caplog.text


def test_an_unsupported_update_raises_a_specific_error(base_model, toy_model):
    for model, options, message in [
        (toy_model, {}, "lacks the training state .*output vectors, word counts.*`vectors`"),
        (base_model.select_first_keys(5), {}, "lacks the training state"),
        (base_model, {"dim": 17}, "cannot change `dim`"),
        (base_model, {"phrases": True}, "cannot change `phrases`"),
    ]:
        with pytest.raises(InputError, match=message):
            update_text(model, [[["t0w0", "t0w1"]]], **options)


def test_a_frozen_update_without_new_words_changes_only_the_counts(base_model):
    model = update_text(base_model, [[["t0w0", "t0w1"] * 200]], freeze=True)
    assert np.array_equal(model.matrix, base_model.matrix)
    assert model.dictionary.counts.sum() == base_model.dictionary.counts.sum() + 400


def test_a_format_1_model_with_every_feature_loads_and_updates():
    model = kinvec.load(FIXTURE_DIRECTORY / "format-1-words.kinvec")
    expected_neighbors = json.loads((FIXTURE_DIRECTORY / "format-1-words.json").read_text())
    for query, expected_keys in expected_neighbors.items():
        assert model.similar(query, 2).keys == expected_keys
    assert update_text(model, [["red plum in New York"] * 9]).keys[len(model) :] == ["plum"]
    corrupt_model = model.copy_with(arrays=model.arrays | {"tree": np.abs(model.arrays["tree"])})
    with pytest.raises(ModelFileError, match="tree"):
        update_text(corrupt_model, [["red pear"]])
