"""The timed calls of `gensim_compat.py`. `package_name` is "gensim" or "kinvec.gensim".

Both environments import this module, so it imports neither package at the top level.
"""

import hashlib
from functools import cache
from importlib import import_module

import numpy as np
from harness import measure_seconds, time_call


@cache
def read_sentences(text_path):
    with text_path.open(encoding="utf-8") as file:
        return [line.split() for line in file]


def train_model(package_name, class_name, corpus_kind, text_path, settings):
    """Return the trained keys and vectors, and the training time in seconds."""
    models_module = import_module(package_name).models
    corpus_arguments = {
        "lists": {"sentences": read_sentences(text_path)},
        "LineSentence": {"sentences": models_module.word2vec.LineSentence(str(text_path))},
        "corpus_file": {"corpus_file": str(text_path)},
    }[corpus_kind]
    model, duration_seconds = time_call(
        getattr(models_module, class_name), **corpus_arguments, **settings
    )
    return model.wv.index_to_key, model.wv.vectors, duration_seconds


def join_phrases(package_name, text_path, connector_words):
    """Return three durations in seconds, the phrase count and a digest of each joined sentence.

    The durations are for fitting, for transforming the corpus, and for transforming each sentence.
    """
    phrases_class, sentences = import_module(package_name).models.Phrases, read_sentences(text_path)
    model, fit_seconds = time_call(
        lambda: phrases_class(sentences, connector_words=connector_words).freeze()
    )
    sentence_seconds = measure_seconds(lambda: [model[sentence] for sentence in sentences])
    joined_sentences, corpus_seconds = time_call(lambda: list(model[sentences]))
    sentence_digests = [
        hashlib.sha256(" ".join(sentence).encode()).digest() for sentence in joined_sentences
    ]
    return (fit_seconds, corpus_seconds, sentence_seconds), len(model.phrasegrams), sentence_digests


def time_query(package_name, key_count):
    """Return the median seconds of `most_similar` on random vectors."""
    matrix = np.random.default_rng(0).standard_normal((key_count, 100), np.float32)
    vectors = import_module(package_name).models.KeyedVectors(100)
    vectors.add_vectors([f"w{index}" for index in range(key_count)], matrix)
    return measure_seconds(lambda: vectors.most_similar("w7"), 200)
