"""Hashing of character n-grams into buckets, bit-compatible with fastText."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinvec.metadata import SubwordSpec
from kinvec.typing import Int64Array, UInt32Array

MAX_NGRAM_LENGTH = 32  # characters
MAX_HASHED_WORD_LENGTH = 1_000  # characters; longer words are truncated
_END_OF_SENTENCE_TOKEN = "</s>"  # has no n-grams in fastText
_WORDS_PER_BLOCK = 1 << 14
_FNV_OFFSET_BASIS, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)


class SubwordHasher(NamedTuple):
    """Hashes the n-grams of lengths `min_n` to `max_n` into `buckets` buckets with FNV-1a."""

    min_n: int
    max_n: int
    buckets: int

    def to_info(self) -> SubwordSpec:
        """Return `min_n`, `max_n` and `buckets` as the `info["subwords"]` entry of a model file."""
        return {"min_n": self.min_n, "max_n": self.max_n, "buckets": self.buckets}

    def compute_buckets(self, words: Sequence[str]) -> tuple[Int64Array, Int64Array]:
        """Return `(offsets, buckets)`, where word i has `buckets[offsets[i]:offsets[i + 1]]`."""
        block_results = [
            self._hash_ngrams(words[start_index : start_index + _WORDS_PER_BLOCK])
            for start_index in range(0, len(words) or 1, _WORDS_PER_BLOCK)
        ]
        ngram_counts, ngram_hashes = map(np.concatenate, zip(*block_results, strict=True))
        return np.append(0, ngram_counts.cumsum()), ngram_hashes.astype(np.int64) % self.buckets

    def _hash_ngrams(self, words: Sequence[str]) -> tuple[Int64Array, UInt32Array]:
        """Return the n-gram count of each of `words`, and the concatenated n-gram hashes."""
        padded_words = [
            "" if word == _END_OF_SENTENCE_TOKEN else f"<{word[:MAX_HASHED_WORD_LENGTH]}>"
            for word in words
        ]
        utf8_bytes = np.frombuffer("".join(padded_words).encode(errors="surrogatepass"), np.int8)
        character_offsets = np.flatnonzero(utf8_bytes >= -64)  # skips continuation bytes
        character_widths = np.diff(character_offsets, append=len(utf8_bytes))
        sign_extended_bytes = utf8_bytes.astype(np.uint32)  # as in fastText
        word_lengths = np.fromiter(map(len, padded_words), np.intp, len(padded_words))
        word_indices = np.repeat(np.arange(len(padded_words)), word_lengths)
        character_count = len(word_indices)
        suffix_lengths = word_lengths.cumsum()[word_indices] - np.arange(character_count)

        # hashes[i, n] is the hash of the n + 1 characters that start at character i.
        hashes = np.zeros((character_count, max(self.max_n, 1)), np.uint32)
        hash_states = np.full(character_count, _FNV_OFFSET_BASIS)
        for n in range(min(self.max_n, character_count)):
            hash_states = hash_states[: character_count - n]
            for byte_index in range(character_widths.max()):
                input_bytes = sign_extended_bytes.take(
                    character_offsets[n:] + byte_index, mode="clip"
                )
                next_states = (hash_states ^ input_bytes) * _FNV_PRIME
                hash_states = np.where(character_widths[n:] > byte_index, next_states, hash_states)
            hashes[: len(hash_states), n] = hash_states

        ngram_lengths = np.arange(1, hashes.shape[1] + 1)
        max_lengths = np.minimum(suffix_lengths, self.max_n)[:, None]
        is_ngram = (ngram_lengths >= self.min_n) & (ngram_lengths <= max_lengths)
        # The boundary markers < and > are not unigrams.
        is_ngram[:, 0] &= (suffix_lengths > 1) & (suffix_lengths < word_lengths[word_indices])
        ngram_counts = np.bincount(word_indices[is_ngram.nonzero()[0]], minlength=len(words))
        return ngram_counts, hashes[is_ngram]
