"""Benchmarks of identical API calls in gensim and `kinvec.gensim`, on English Wikipedia."""

import importlib

import gensim_workloads
import numpy as np
from gensim_workloads import read_sentences
from harness import THREAD_COUNT, import_in_gensim_process, print_row, run_benchmarks, time_call
from word2vec import evaluate_english, write_wikipedia

import kinvec
import kinvec.gensim

METHODS = {"skip-gram": 1, "CBOW": 0}


def get_workloads():
    """Return the `gensim_workloads` module, or its subprocess proxy, by package name."""
    return {
        "gensim": import_in_gensim_process("gensim_workloads"),
        "kinvec.gensim": gensim_workloads,
    }


def compare_training(class_name, corpus_kind, method_name, **settings):
    settings |= {"sg": METHODS[method_name], "workers": THREAD_COUNT}
    getattr(kinvec.gensim, class_name)(
        read_sentences(write_wikipedia())[:200], **settings
    )  # JIT warm-up
    for package_name, workload_module in get_workloads().items():
        overrides = {}
        if (package_name, corpus_kind) == ("kinvec.gensim", "corpus_file"):
            # With corpus_file, each gensim thread decays the learning rate by its own words only.
            overrides["min_alpha"] = 0.025 * (1 - 1 / THREAD_COUNT)
        keys, matrix, duration_seconds = workload_module.train_model(
            package_name, class_name, corpus_kind, write_wikipedia(), settings | overrides
        )
        print_row(
            package_name,
            method_name,
            corpus_kind,
            f"{duration_seconds:.1f} s",
            *evaluate_english(kinvec.Model(keys, matrix)),
        )


def time_list_corpus():
    """Time Word2Vec on token lists; print analogy accuracy and WS353 and SimLex correlations."""
    for method_name in METHODS:
        compare_training("Word2Vec", "lists", method_name)


def time_line_corpus():
    """Time and evaluate two epochs of Word2Vec on a LineSentence corpus."""
    for method_name in METHODS:
        compare_training("Word2Vec", "LineSentence", method_name, epochs=2)


def time_hierarchical_softmax():
    """Time and evaluate two epochs of Word2Vec with hierarchical softmax."""
    for method_name in METHODS:
        compare_training("Word2Vec", "lists", method_name, hs=1, negative=0, epochs=2)


def time_subwords():
    """Time and evaluate one epoch of FastText with gensim's defaults."""
    for method_name in METHODS:
        compare_training("FastText", "corpus_file", method_name, epochs=1)
    compare_training("FastText", "lists", "CBOW", epochs=1)


def time_native_fasttext():
    """Time and evaluate one epoch of the `fasttext` package, which must be installed separately."""
    fasttext = importlib.import_module("fasttext")
    settings = {"lr": 0.025, "t": 1e-3, "epoch": 1, "thread": THREAD_COUNT, "verbose": 0}
    for method_name in METHODS:
        method = method_name.replace("-", "").lower()
        model, duration_seconds = time_call(
            lambda model_name=method: fasttext.train_unsupervised(
                str(write_wikipedia()), model=model_name, **settings
            )
        )
        vectors = kinvec.Model(model.words, np.array([model[word] for word in model.words]))
        print_row("fastText", method_name, f"{duration_seconds:.1f} s", *evaluate_english(vectors))


def time_phrases():
    """Time fitting Phrases, transforming the corpus, and transforming single sentences."""
    kinvec.gensim.Phrases(
        read_sentences(write_wikipedia())[:2000], connector_words=["of"]
    )  # JIT warm-up
    for connector_words in (frozenset(), kinvec.gensim.models.phrases.ENGLISH_CONNECTOR_WORDS):
        digests_by_package = []
        for package_name, workload_module in get_workloads().items():
            phase_durations, phrase_count, sentence_digests = workload_module.join_phrases(
                package_name, write_wikipedia(), connector_words
            )
            digests_by_package.append(sentence_digests)
            formatted_durations = (
                f"{duration_seconds:.1f} s" for duration_seconds in phase_durations
            )
            print_row(
                package_name,
                f"{len(connector_words)} connectors",
                *formatted_durations,
                f"{phrase_count} phrases",
            )
        print_row(
            "sentences that differ",
            sum(expected != actual for expected, actual in zip(*digests_by_package, strict=True)),
        )


def time_queries():
    """Time `most_similar` on 400,000 random vectors of 100 dimensions."""
    for package_name, workload_module in get_workloads().items():
        print_row(
            package_name, f"{1000 * workload_module.time_query(package_name, 400_000):.2f} ms"
        )


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        [
            time_list_corpus,
            time_line_corpus,
            time_hierarchical_softmax,
            time_subwords,
            time_native_fasttext,
            time_phrases,
            time_queries,
        ],
    )
