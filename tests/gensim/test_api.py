"""The gensim-compatible API: tutorial usage, and the intended differences from gensim."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest

import kinvec
from kinvec.api.update.text import update_text
from kinvec.errors import InputError
from kinvec.gensim import FastText, KeyedVectors, Phrases, Word2Vec, word2vec
from kinvec.gensim.models.callbacks import CallbackAny2Vec
from kinvec.gensim.models.word2vec import LineSentence, PathLineSentences, Text8Corpus
from tests.support.paths import FIXTURE_DIRECTORY

FAST_SETTINGS = {"vector_size": 16, "workers": 1, "epochs": 2, "sample": 0}


@pytest.fixture(scope="module")
def baseline_model(topic_sentences):
    return Word2Vec(topic_sentences, **FAST_SETTINGS)


def test_tutorial_workflow_trains_queries_and_reloads(topic_sentences, write_file, tmp_path):
    for file_index in range(2):
        lines = map(" ".join, topic_sentences[file_index::2])
        write_file("\n".join(lines), f"segment/{file_index}.txt")
    sentences = word2vec.PathLineSentences(tmp_path / "segment")
    model = word2vec.Word2Vec(sentences, vector_size=100, window=3, min_count=1)
    assert (model.corpus_count, model.epochs, model.wv.vectors.shape) == (4000, 5, (200, 100))
    assert model.wv.similarity("t1w1", "t1w2") > model.wv.similarity("t1w1", "t2w2")
    neighbors = model.wv.most_similar(positive=["t1w1", "t2w1"], negative=["t1w2"])
    assert [key[:2] for key, _ in neighbors] == ["t2"] * 10
    assert model.predict_output_word(["t5w1", "t5w2", "unknown"])[0][0][:2] == "t5"
    assert model.predict_output_word(["unknown"]) is None
    model.save(tmp_path / "word2vec.model")
    reloaded_model = word2vec.Word2Vec.load(tmp_path / "word2vec.model")
    assert reloaded_model.wv.most_similar("t1w1") == model.wv.most_similar("t1w1")
    assert kinvec.load(tmp_path / "word2vec.model").keys == model.wv.index_to_key


def test_all_corpus_types_train_identical_vectors(topic_sentences, baseline_model, write_file):
    path = write_file("\r\n".join(map(" ".join, topic_sentences)))
    two_step_model, sentence_iterator = Word2Vec(**FAST_SETTINGS), iter(topic_sentences)
    two_step_model.build_vocab(sentence_iterator)
    assert two_step_model.train(sentence_iterator, total_examples=4000, epochs=2) == (
        96_000,
        96_000,
    )
    corpora = [
        iter(topic_sentences),
        LineSentence(path),
        LineSentence(io.BytesIO(path.read_bytes())),
        map(" ".join, topic_sentences),
    ]
    models = [Word2Vec(corpus, **FAST_SETTINGS) for corpus in corpora]
    for model in (*models, two_step_model, Word2Vec(corpus_file=path, **FAST_SETTINGS)):
        assert (model.corpus_count, model.corpus_total_words) == (4000, 48_000)
        assert np.array_equal(model.wv.vectors, baseline_model.wv.vectors)
    exhausted_iterator = corpora[0]
    with pytest.raises(InputError, match="no tokens"):
        models[0].train(exhausted_iterator)


def test_iteration_and_training_split_long_lines_identically(write_file):
    path = write_file("a b c d e\n\nf g\nh\n" * 9)
    assert list(LineSentence(path, 2, limit=3)) == [["a", "b"], ["c", "d"], ["e"], ["f", "g"]]
    assert list(Text8Corpus(path, 7))[:2] == [list("abcdefg"), list("habcdef")]
    sentences = PathLineSentences(path, max_sentence_length=2)
    file_model = Word2Vec(sentences, **FAST_SETTINGS)
    list_model = Word2Vec(list(sentences), **FAST_SETTINGS)
    assert file_model.corpus_count == list_model.corpus_count == 45
    assert np.array_equal(file_model.wv.vectors, list_model.wv.vectors)


@pytest.mark.parametrize(
    "overrides",
    [
        *({name: 1} for name in ("sg", "hs", "window", "negative", "epochs", "ns_exponent")),
        *({name: 0.002} for name in ("alpha", "min_alpha", "sample")),
        {"seed": 2},
        {"sample": 20},
        {"shrink_windows": False},
        {"min_count": 240},
        {"max_final_vocab": 100},
    ],
    ids=str,
)
def test_hyperparameter_affects_training_and_is_saved(
    topic_sentences, baseline_model, overrides, tmp_path
):
    model = Word2Vec(topic_sentences, **FAST_SETTINGS | overrides)
    assert not np.array_equal(model.wv.vectors, baseline_model.wv.vectors)
    model.save(tmp_path / "m")
    reloaded_model = Word2Vec.load(tmp_path / "m", mmap="r")
    assert model.train(topic_sentences[:500]) == reloaded_model.train(topic_sentences[:500])
    assert np.array_equal(reloaded_model.wv.vectors, model.wv.vectors)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cbow_mean", 0),
        ("max_vocab_size", 10),
        ("trim_rule", min),
        ("sorted_vocab", 0),
        ("null_word", 1),
        ("hashfxn", len),
        ("workers", -1),
        ("vector_size", 0),
        ("negative", 0),
    ],
)
def test_unsupported_value_error_names_parameter(name, value):
    with pytest.raises(InputError, match=name):
        Word2Vec(**{name: value})


def test_vectors_lockf_is_rejected(topic_sentences, baseline_model):
    model = copy.deepcopy(baseline_model)
    model.wv.vectors_lockf = np.zeros(200)
    with pytest.raises(InputError, match="vectors_lockf"):
        model.train(topic_sentences)


def test_callbacks_receive_current_vectors_and_cumulative_loss(topic_sentences):
    loss_values, vector_snapshots = [], []

    class RecordingCallback(CallbackAny2Vec):
        def on_epoch_begin(self, model):
            loss_values.append(model.get_latest_training_loss())
            vector_snapshots.append(model.wv["t0w0"].copy())

        on_train_end = on_epoch_begin

    model = Word2Vec(
        topic_sentences, compute_loss=True, callbacks=[RecordingCallback()], **FAST_SETTINGS
    )
    initial_loss, first_epoch_loss, total_loss = loss_values
    assert initial_loss == 0 < total_loss - first_epoch_loss < first_epoch_loss
    assert first_epoch_loss < 48_000 * 6 * np.log(2)
    equals_final_vector = [np.array_equal(model.wv["t0w0"], vector) for vector in vector_snapshots]
    assert equals_final_vector == [False, False, True]


@pytest.mark.parametrize(
    ("model_class", "overrides"), [(Word2Vec, {}), (Word2Vec, {"hs": 1}), (FastText, {})]
)
def test_vocabulary_updates_accumulate_counts(topic_sentences, model_class, overrides):
    model = model_class(topic_sentences, **FAST_SETTINGS, **overrides)
    initial_keys, initial_count = list(model.wv.index_to_key), model.wv.get_vecattr("t0w0", "count")
    sentences = [
        ["t0w0", "fresh", *(f"t0w{(i * stride) % 24 + 1}" for stride in (1, 5, 7))]
        for i in range(200)
    ]
    for _ in range(2):
        model.build_vocab(sentences, update=True)
        model.train(sentences, total_examples=model.corpus_count, epochs=model.epochs)
    assert model.wv.index_to_key == [*initial_keys, "fresh"]
    assert model.wv.get_vecattr("t0w0", "count") == initial_count + 400
    assert model.wv.get_vecattr("fresh", "count") == 400
    assert model.wv.most_similar("fresh")[0][0][:2] == "t0"
    assert len(update_text(model.to_model(), [[["newer", "t1w1"]] * 5])) == 202


def test_fasttext_embeds_out_of_vocabulary_words(topic_sentences, tmp_path):
    model = FastText(topic_sentences, sg=1, min_n=2, bucket=10_000, **FAST_SETTINGS)
    model.save(tmp_path / "m")
    keyed_vectors = FastText.load(tmp_path / "m").wv
    assert "t3w99" in keyed_vectors
    assert "t3w99" not in keyed_vectors.key_to_index
    assert keyed_vectors.most_similar("t3w99")[0][0][:2] == "t3"
    assert np.array_equal(model.to_model()["t3w99"], model.wv["t3w99"])
    assert "t3w99" not in FastText(topic_sentences[:99], max_n=0, **FAST_SETTINGS).wv


def test_fasttext_has_every_word2vec_parameter_and_default():
    actual = inspect.signature(FastText).parameters
    for name, expected in inspect.signature(Word2Vec).parameters.items():
        assert actual[name].default == expected.default


def test_fully_subsampled_corpus_warns_instead_of_failing(caplog):
    model = Word2Vec([["cat", "say", "meow"], ["dog", "say", "woof"]], min_count=1, sample=1e-9)
    assert model.train([["hello", "world"]], total_examples=1, epochs=1) == (0, 2)
    assert (len(model.wv), caplog.text.count("The vectors are unchanged")) == (5, 2)


def test_integer_tokens_are_keys_not_row_indices(tmp_path):
    Word2Vec([[100, 200, 300]] * 20, **FAST_SETTINGS).save(tmp_path / "m")
    keyed_vectors = Word2Vec.load(tmp_path / "m").wv
    assert {key for key, _ in keyed_vectors.most_similar(100)} == {200, 300}
    assert 1 not in keyed_vectors
    with pytest.raises(KeyError):
        keyed_vectors[1]


def test_long_sentence_is_not_truncated():
    sentences = [["a", "b"] * 10_000 + ["y", "z"] * 5]
    model = Word2Vec(**FAST_SETTINGS)
    model.build_vocab(sentences)
    initial_vector = model.wv["z"].copy()
    model.train(sentences)
    assert not np.array_equal(model.wv["z"], initial_vector)


def test_add_vectors_invalidates_query_cache(tmp_path):
    original_vectors = KeyedVectors(2)
    original_vectors.add_vectors(["a", "b", "zero"], [[1, 0], [0, 1], [0, 0]])
    original_vectors.set_vecattr("b", "tag", "noun")
    assert original_vectors.most_similar("a") == [("b", 0)]
    original_vectors.add_vectors(["b", "c", "c"], [[5, 5], [3, 4], [9, 9]])
    assert original_vectors.most_similar("a") == [("c", pytest.approx(0.6)), ("b", 0)]
    original_vectors["b"] = np.array([2, 0])
    original_vectors.save(tmp_path / "kv")
    copied_vectors = (
        KeyedVectors.load(tmp_path / "kv", "r"),
        pickle.loads(pickle.dumps(original_vectors)),
    )
    for keyed_vectors in (original_vectors, *copied_vectors):
        assert keyed_vectors.most_similar("a", topn=1) == [("b", 1)]
        assert keyed_vectors.most_similar("zero") == []
        assert keyed_vectors.get_vecattr("b", "tag") == "noun"
        keyed_vectors["a"] = [0, 1]
        assert keyed_vectors.most_similar("a")[0][0] == "c"


@pytest.mark.parametrize("model_class", [Word2Vec, KeyedVectors, Phrases])
def test_load_rejects_pickle_files(write_file, model_class):
    with pytest.raises(InputError, match="never unpickles"):
        model_class.load(write_file(pickle.dumps({})))


@pytest.mark.parametrize("token", ["word", "", 7, "a\x1fb"])
def test_batched_phrase_joining_matches_per_sentence_joining(topic_sentences, token):
    sentences = [*topic_sentences, [], ["new", token, "york"], *topic_sentences[:50]]
    for threshold in (0.5, 10**6):
        model = Phrases(topic_sentences, threshold=threshold, connector_words=["t0w0"])
        assert list(model[sentences]) == [model[sentence] for sentence in sentences]
        assert bool(model.phrasegrams) == (threshold < 1)


def test_saved_phrases_retain_counts(tmp_path):
    sentences = [["bank", "of", "america", f"w{i}", "new", "york"] for i in range(20)]
    initial_model = Phrases(sentences[:4], threshold=0.5, connector_words=["of"])
    assert initial_model[sentences[0]] == sentences[0]
    initial_model.save(tmp_path / "p")
    model = Phrases.load(tmp_path / "p")
    model.add_vocab(iter(sentences[4:]))
    assert model.vocab["bank_of_america"] == 20
    fixture_models = [
        Phrases.load(FIXTURE_DIRECTORY / f"format-1-{name}.kinvec")
        for name in ("phrases", "frozen")
    ]
    expected = ["bank_of_america", "w0", "new_york"]
    for phrase_model in (model, model.freeze(), copy.deepcopy(model), *fixture_models):
        assert phrase_model[sentences[0]] == expected
        assert list(phrase_model[iter(sentences[:1])]) == [expected]
    assert "new_york" in Word2Vec(model[sentences], **FAST_SETTINGS).wv
    model.threshold = 99
    assert model[sentences[0]] == sentences[0]
