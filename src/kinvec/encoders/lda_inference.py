"""Inference of a text's topic mixture under a fitted LDA model."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma

from kinvec.typing import FloatArray

_ITERATION_COUNT = 30
_BATCH_SIZE = 512  # texts


def infer_topic_mixtures(term_counts: csr_array, exp_log_beta: FloatArray) -> FloatArray:
    """Return the square roots of the topic proportions, so that cosine compares distributions.

    `exp_log_beta` is exp(E[log p(term | topic)]), with shape (terms, topics). This is the
    variational E-step (Hoffman, Blei and Bach 2010), with a Dirichlet prior of 1 / topic count.
    """
    topic_count = exp_log_beta.shape[1]
    dirichlet_prior = np.float32(1 / topic_count)
    topic_mixtures = np.zeros((term_counts.shape[0], topic_count), np.float32)
    for batch_start in range(0, len(topic_mixtures), _BATCH_SIZE):
        batch_counts = term_counts[batch_start : batch_start + _BATCH_SIZE]
        entry_rows = np.repeat(np.arange(batch_counts.shape[0]), np.diff(batch_counts.indptr))
        entry_betas = exp_log_beta[batch_counts.indices]
        topic_counts = np.ones((batch_counts.shape[0], topic_count), np.float32)
        for _ in range(_ITERATION_COUNT):
            exp_log_theta = np.exp(digamma(topic_counts + dirichlet_prior))
            normalizers = np.einsum("ij,ij->i", exp_log_theta[entry_rows], entry_betas)
            count_ratios = batch_counts.data / (normalizers + np.float32(1e-30))
            ratio_matrix = csr_array(
                (count_ratios, batch_counts.indices, batch_counts.indptr), batch_counts.shape
            )
            topic_counts = exp_log_theta * (ratio_matrix @ exp_log_beta)
        count_sums = topic_counts.sum(axis=1, keepdims=True).clip(1e-30)
        topic_mixtures[batch_start : batch_start + _BATCH_SIZE] = np.sqrt(topic_counts / count_sums)
    return topic_mixtures
