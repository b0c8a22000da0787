"""Projections from term vectors to dense embeddings: LSA, LDA and averaged word vectors."""

import numpy as np
from scipy.sparse import csr_array

from kinvec.algorithms.recommenders.svd import compute_truncated_svd
from kinvec.data.dictionary import Dictionary
from kinvec.errors import InputError
from kinvec.search.norms import normalize_rows
from kinvec.typing import FloatArray

MAX_TERMS = 100_000  # the maximum row count of a projection matrix

_MAX_DESCRIBED_TOPICS = 100
_TERMS_PER_TOPIC = 8


def fit_lsa_projection(term_matrix: csr_array, dim: int, seed: int = 1) -> FloatArray:
    """Return the top `dim` right singular vectors, each with its largest entry made positive."""
    singular_vectors = compute_truncated_svd(term_matrix, dim, seed)[0]
    largest_entries = singular_vectors[np.abs(singular_vectors).argmax(axis=0), np.arange(dim)]
    return np.asarray(singular_vectors * np.sign(largest_entries))


def fit_lda_projection(term_counts: csr_array, topic_count: int, seed: int) -> FloatArray:
    """Fit LDA, and return the term-topic matrix that `infer_topic_mixtures` takes."""
    from sklearn.decomposition import LatentDirichletAllocation

    item_count = term_counts.shape[0]
    estimator = LatentDirichletAllocation(
        topic_count,
        learning_method="online" if item_count > 5_000 else "batch",
        batch_size=1024,
        max_iter=int(np.clip(50_000 // item_count, 1, 30)),
        random_state=seed % 2**32,
    )
    return np.ascontiguousarray(estimator.fit(term_counts).exp_dirichlet_component_.T, np.float32)


def fit_word_average(term_matrix: csr_array, word_vectors: FloatArray) -> dict[str, FloatArray]:
    """Return the encoder arrays for a centered, TF-IDF-weighted mean of unit `word_vectors`."""
    if not term_matrix.nnz:
        raise InputError(
            f"None of the {len(word_vectors):,} words in `vectors` occurs in the catalog's text; "
            "expected at least 1."
        )
    projection = normalize_rows(word_vectors)
    embeddings = normalize_rows(term_matrix @ projection)
    mean_embedding = embeddings.sum(axis=0) / np.float32(len(embeddings) + 2)
    return {"projection": projection, "centre": mean_embedding}


def find_top_topic_terms(projection: FloatArray, vocabulary: Dictionary) -> dict[str, list[str]]:
    """Return the highest-weighted terms by topic number, with single characters ranked last."""
    terms_by_topic = {}
    for topic_number, weights in enumerate(projection.T[:_MAX_DESCRIBED_TOPICS], 1):
        top_rows = np.argsort(-weights, kind="stable")[: 12 * _TERMS_PER_TOPIC]
        terms = vocabulary.get_keys(top_rows[weights[top_rows] > 0].tolist())
        terms.sort(key=lambda term: len(term) == 1)
        terms_by_topic[str(topic_number)] = terms[:_TERMS_PER_TOPIC]
    return terms_by_topic
