"""The result of training a recommender, and the computations that several methods share."""

from typing import NamedTuple

import numpy as np

from kinvec.data.interactions import Histories, Interactions
from kinvec.metadata import Settings
from kinvec.recommend.scorers import Scorer
from kinvec.typing import FloatArray

_EMBEDDING_BATCH_SIZE = 1 << 16
_RECENCY_AGE_COUNT = 64


class FitResult(NamedTuple):
    """A trained recommender.

    Attributes:
        scorer: The item parameters, which embed a history and score items.
        settings: The resolved settings, including data-dependent defaults.
        losses: The mean training loss of each epoch; empty for a closed-form method.
        user_vectors: A trained vector per sequence, or None if `scorer` computes them.
    """

    scorer: Scorer
    settings: Settings
    losses: list[float]
    user_vectors: FloatArray | None = None


def embed_in_batches(scorer: Scorer, histories: Histories, sequence_count: int) -> FloatArray:
    """Return the user vectors of the first `sequence_count` sequences of `histories`."""
    user_vectors = np.zeros((sequence_count, scorer.item_vectors.shape[1]), np.float32)
    for start in range(0, sequence_count, _EMBEDDING_BATCH_SIZE):
        batch_ids = np.arange(start, min(start + _EMBEDDING_BATCH_SIZE, sequence_count))
        user_vectors[batch_ids] = scorer.embed_histories(histories.select_sequences(batch_ids))
    return user_vectors


def compute_recency_weights(interactions: Interactions, exponent: float) -> FloatArray:
    """Return `(age + 1) ** -exponent` for each basket age; `[1.0]` for non-sequential data."""
    age_count = _RECENCY_AGE_COUNT if interactions.is_sequential else 1
    return np.arange(1, 1 + age_count, dtype=np.float32) ** -np.float32(exponent)


def compute_mean_norm(vectors: FloatArray) -> float:
    """Return the mean L2 norm of the rows of `vectors`."""
    return float(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).mean())


def round_to_two_digits(value: float) -> float:
    """Return `value` rounded to two significant digits, for a readable recorded setting."""
    return float(f"{value:.2g}")
