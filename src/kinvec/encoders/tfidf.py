"""TF-IDF vectors, whose terms are words, word n-grams and the characters of Chinese words."""

import math
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.encoders.text_columns import WeightedTextColumns
from kinvec.metadata import EncoderSpec
from kinvec.search.sparse_index import normalize_sparse_rows
from kinvec.text.characters import HAN_CHARACTER
from kinvec.text.token_stream import decode_token_stream
from kinvec.text.tokenizer import Tokenizer, UserWord
from kinvec.typing import FloatArray, IntArray, NamedArrays

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from kinvec.encoders.term_counts import TermCounts

# Up to this many characters, pure Python is faster than the kernels and Polars.
_MAX_PYTHON_CHARACTERS = 10_000
_CHARACTER_COST_PER_TEXT = 50


def compute_idf(document_frequencies: IntArray, document_count: int) -> FloatArray:
    """Return the smoothed inverse document frequency of each term."""
    return np.asarray(1 + np.log((1 + document_count) / (1 + document_frequencies)), np.float32)


class TfidfVectorizer:
    """Vectorizes texts with the tokenization settings in `spec` and the vocabulary in `arrays`."""

    def __init__(self, spec: EncoderSpec, arrays: NamedArrays) -> None:
        self.spec, self._arrays = spec, arrays
        self._tokenizer = Tokenizer(UserWord(*entry) for entry in spec["user_words"])
        self._stopwords = set(spec["stopwords"])

    @cached_property
    def dictionary(self) -> Dictionary:
        """The fitted vocabulary of terms."""
        return Dictionary.from_arrays(self._arrays, "terms.")

    def count_terms(
        self, columns: WeightedTextColumns, min_count: int = 1, threads: int | None = None
    ) -> "TermCounts":
        """Return the frequencies of all terms in `columns`; see `TermCounter.count_terms`."""
        from kinvec.encoders.term_counts import TermCounter  # imports Numba and Polars

        return TermCounter(self.spec, self._tokenizer).count_terms(columns, min_count, threads)

    def vectorize_texts(self, columns: WeightedTextColumns) -> "csr_array":
        """Return the document-term matrix over the fitted vocabulary, after `apply_idf`."""
        texts, weight = columns[0]
        if len(columns) == 1 and weight == 1:
            character_cost = sum(len(text) + _CHARACTER_COST_PER_TEXT for text in texts)
            if character_cost <= _MAX_PYTHON_CHARACTERS:
                return self.apply_idf(self._count_short_texts(list(texts)))
        term_counts = self.count_terms(columns)
        return self.apply_idf(term_counts.counts @ self.dictionary.one_hot(term_counts.terms))

    def apply_idf(self, term_matrix: "csr_array") -> "csr_array":
        """Scale `term_matrix` in place by any fitted IDF weights, and L2-normalize its rows."""
        if "idf" not in self._arrays:
            return term_matrix
        term_matrix.data *= self._arrays["idf"][term_matrix.indices]
        return normalize_sparse_rows(term_matrix)

    def _count_short_texts(self, texts: list[str]) -> "csr_array":
        from scipy.sparse import csr_array

        frequencies, term_indices, offsets = [], [], [0]
        for count_by_term in map(self.extract_terms, texts):
            index_count_pairs = zip(
                self.dictionary.find_rows(list(count_by_term)), count_by_term.values(), strict=True
            )
            for term_index, occurrence_count in sorted(
                entry for entry in index_count_pairs if entry[0] is not None
            ):
                term_indices.append(term_index)
                frequencies.append(
                    1 + math.log(occurrence_count) if self.spec["tf"] == "log" else occurrence_count
                )
            offsets.append(len(term_indices))
        csr_arrays = (
            np.array(frequencies, np.float32),
            np.array(term_indices, np.int32),
            np.array(offsets, np.int32),
        )
        return csr_array(csr_arrays, (len(texts), len(self.dictionary)))

    def extract_terms(self, text: str) -> Counter[str]:
        """Return the count of each word, character and n-gram term in `text`."""
        segments = decode_token_stream(self._tokenizer.tokenize_to_stream(text + "\n"))
        words = [word for tokens, _ in segments for word in tokens if word not in self._stopwords]
        term_counts, window = Counter(words), list[str]()
        for word in words:
            characters = HAN_CHARACTER.findall(word) if self.spec["characters"] else []
            if len(word) > 1:
                term_counts.update(char for char in characters if char not in self._stopwords)
            window = [] if characters else [*window, word][-self.spec["ngrams"] :]
            term_counts.update(" ".join(window[start:]) for start in range(len(window) - 1))
        return term_counts
