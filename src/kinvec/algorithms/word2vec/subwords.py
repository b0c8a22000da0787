"""The character n-gram embeddings of fastText. Only hash buckets that a word uses have a row."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from kinvec.kernels.aligned_matrix import create_aligned_matrix
from kinvec.text.subwords import SubwordHasher
from kinvec.typing import Array, Float64Array, FloatArray, NamedArrays


class SubwordEmbeddings:
    """The n-gram vectors of `words`, whose embeddings average a word vector and its n-gram vectors.

    The n-grams of word i are `vectors[ngram_rows[word_offsets[i]:word_offsets[i + 1]]]`. The first
    `pretrained_count` rows are initialized from `initial_arrays`, a previous model's stored arrays.
    Those rows, and then the new ones, are sorted by descending sum of `word_weights`.
    """

    def __init__(
        self,
        words: Sequence[str],
        word_weights: Float64Array,
        hasher: SubwordHasher,
        dim: int,
        initial_arrays: NamedArrays,
    ) -> None:
        self._dim = dim
        self._initial_buckets = initial_arrays.get("subwords.buckets", np.zeros(0, np.int64))
        self._initial_vectors = initial_arrays.get(
            "subwords.vectors", np.zeros((0, dim), np.float32)
        )
        self.word_offsets, ngram_buckets = hasher.compute_buckets(words)
        self._ngram_counts = np.diff(self.word_offsets)

        buckets, bucket_indices = np.unique(ngram_buckets, return_inverse=True)
        is_pretrained = np.isin(buckets, self._initial_buckets)
        bucket_weights = np.bincount(bucket_indices, word_weights.repeat(self._ngram_counts))
        row_order = np.lexsort((-bucket_weights, ~is_pretrained))
        self.pretrained_count, self._buckets = int(is_pretrained.sum()), buckets[row_order]
        self.ngram_rows = np.argsort(row_order).astype(np.int32)[bucket_indices]

        self.vectors = create_aligned_matrix(max(len(buckets), 1), dim)
        initial_rows = self._initial_buckets.searchsorted(self._buckets[: self.pretrained_count])
        self.vectors[: self.pretrained_count, :dim] = self._initial_vectors[initial_rows]
        self._incidence_matrix = csr_array(
            (np.ones(len(bucket_indices), np.float32), self.ngram_rows, self.word_offsets),
            (len(words), len(self.vectors)),
        )

    def sum_over_words(self, word_values: Float64Array) -> Float64Array:
        """Return, for each n-gram row, the sum of `word_values` over the words that contain it."""
        return np.asarray(word_values @ self._incidence_matrix)

    def decompose_word_vectors(self, input_vectors: FloatArray, initialized_count: int) -> None:
        """Invert `compose_word_vectors` in place for the first `initialized_count` words.

        The embedding of each later word starts at about the mean of its n-gram vectors.
        """
        input_vectors *= (self._ngram_counts + 1).astype(np.float32)[:, None]
        if self.pretrained_count:
            ngram_sums = self._incidence_matrix[:initialized_count] @ self.vectors
            input_vectors[:initialized_count] -= ngram_sums

    def compose_word_vectors(self, input_vectors: FloatArray) -> FloatArray:
        """Return the mean of each word's row in `input_vectors` and its n-gram vectors."""
        embeddings: FloatArray = self._incidence_matrix @ self.vectors
        embeddings += input_vectors
        embeddings /= (self._ngram_counts + 1).astype(np.float32)[:, None]
        return embeddings

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to store: the sorted initial and new buckets, and their vectors."""
        new_buckets = self._buckets[self.pretrained_count :]
        buckets = np.sort(np.concatenate([self._initial_buckets, new_buckets]))
        vectors = np.empty((len(buckets), self._dim), np.float32)
        vectors[buckets.searchsorted(self._initial_buckets)] = self._initial_vectors
        trained_vectors = self.vectors[: len(self._buckets), : self._dim]
        vectors[buckets.searchsorted(self._buckets)] = trained_vectors
        return {"subwords.buckets": buckets, "subwords.vectors": vectors}
