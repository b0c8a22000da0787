"""The contract of skip-gram and CBOW, on a corpus with planted topics."""

import math

import numpy as np
import pytest

import kinvec
from kinvec.algorithms.word2vec.config import WORD2VEC_PARAMETERS
from kinvec.errors import DivergedError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=WORD2VEC_PARAMETERS["method"].choices)
def train_model(request, topic_sentences):
    def train_with_method(sentences=topic_sentences, **options):
        return kinvec.train_text(sentences, method=request.param, **options)

    return train_with_method


def compute_neighbor_purity(model):
    results = zip(model.keys, model.similar_many(model.keys, k=10), strict=True)
    return np.mean([neighbor[:2] == key[:2] for key, hits in results for neighbor in hits.keys])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"threads": 2},
        {"threads": 5},
        {"dim": 7},
        {"dim": 300},
        {"window": 1},
        {"window": 100},
        {"negative": 1},
        {"negative": 17},
        {"sample": 0, "threads": 2},
        {"exponent": -0.5},
        {"hs": True, "threads": 2},
        {"hs": True, "negative": 3},
        {"subwords": True, "threads": 2},
        {"subwords": True, "hs": True, "buckets": 500},
        {"phrases": True},
    ],
    ids=str,
)
def test_training_recovers_the_topics_and_records_its_hyperparameters(train_model, options):
    model = train_model(**options)
    assert compute_neighbor_purity(model) > 0.97
    assert options.items() <= model.info["settings"].items()
    assert model.matrix.shape == (200, model.info["settings"]["dim"])


def test_single_threaded_training_is_determined_by_the_seed(train_model):
    expected = train_model(threads=1).matrix
    assert np.array_equal(train_model(threads=1).matrix, expected)
    assert not np.array_equal(train_model(threads=1, seed=2).matrix, expected)


def test_the_mean_loss_decreases(train_model):
    loss_values = train_model(epochs=4, negative=5, sample=0).info["loss"]
    assert len(loss_values) == 4
    assert 0 < loss_values[-1] < loss_values[0] < 6 * math.log(2)
    initial_loss = train_model(epochs=1, negative=5, lr=1e-9).info["loss"][0]
    assert initial_loss == pytest.approx(4.14, abs=0.03)


def test_progress_is_reported_for_reading_and_for_every_epoch(train_model):
    progress_reports = []
    model = train_model(epochs=3, progress=progress_reports.append)
    assert progress_reports[0].total is None
    assert progress_reports[-1].done == progress_reports[-1].total == 3 * 48_000
    assert [report.loss for report in progress_reports if report.loss is not None] == model.info[
        "loss"
    ]


@pytest.mark.parametrize("lr", [50, 1e6])
def test_an_excessive_learning_rate_raises_diverged_error(train_model, lr):
    with pytest.raises(DivergedError, match="lower `lr`"):
        train_model(lr=lr)


def test_a_two_sentence_corpus_is_trainable(train_model):
    model = train_model(["The cat sat on the mat.", "The dog sat on the log."])
    assert set(model) == {"the", "cat", "sat", "on", "mat", "dog", "log"}
    assert model.info["loss"][-1] < model.info["loss"][0]


@pytest.mark.parametrize("options", [{}, {"hs": True}, {"subwords": True}], ids=str)
@pytest.mark.parametrize("threads", [1, 2])
def test_training_is_stable_on_a_six_word_vocabulary(train_model, threads, options):
    rng = np.random.default_rng(0)
    sentences = [list(rng.choice(list(topic), 40)) for topic in ["abc", "xyz"] * 1500]
    model = train_model(sentences, threads=threads, **options)
    assert set(model.similar("a", k=2).keys) == {"b", "c"}
