"""Counts of bigrams: two adjacent words, optionally separated by connector words such as "of".

A bigram is a 64-bit key, with the id of the first word in the high 32 bits and a suffix id in the
low 32 bits. A suffix is the second word, or a connector followed by another suffix. Suffixes that
start with a connector have ids from 2**31.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kinvec.data.key_batches import EMPTY_MISSING_MASK, EMPTY_TEXT
from kinvec.data.key_index import KeyIndex
from kinvec.kernels.hash_index import KeyBatch
from kinvec.typing import Float64Array, Int32Array, Int64Array, NamedArrays, UInt8Array

WORD, CONNECTOR, BARRIER = range(3)  # token roles; no bigram contains or spans a barrier
MAX_BIGRAMS = 40_000_000

_MAX_CONNECTORS_PER_BIGRAM = 30
_CONNECTOR_SUFFIX_FLAG = 1 << 31
_SUFFIX_MASK = (1 << 32) - 1


class BigramCounter:
    """Counts bigrams, pruning the least frequent when there are more than `max_size`."""

    def __init__(self, max_size: int = MAX_BIGRAMS) -> None:
        self._max_size, self._pruning_threshold = max_size, 1
        self._suffix_index = KeyIndex()
        self._bigram_index = KeyIndex(record_words=2)  # each record is a key and its count

    def __len__(self) -> int:
        return self._bigram_index.row_count

    def find_bigrams(
        self, token_ids: Int32Array, sequence_ends: Int64Array, roles: UInt8Array
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], Int64Array]:
        """Return the left position, right position and key of each bigram within a sequence.

        `roles` has the role of each element of `token_ids`.
        """
        positions = np.flatnonzero(roles != CONNECTOR)
        is_word = roles[positions] == WORD
        is_within_limit = np.diff(positions) <= _MAX_CONNECTORS_PER_BIGRAM + 1
        starts_bigram = np.append(is_word[:-1] & is_word[1:] & is_within_limit, False)
        starts_bigram[positions.searchsorted(sequence_ends) - 1] = False
        left_positions, right_positions = (
            positions[:-1][starts_bigram[:-1]],
            positions[1:][starts_bigram[:-1]],
        )
        # Prepend the connectors to the suffixes, from right to left.
        suffix_ids, connector_distance = token_ids[right_positions].astype(np.int64), 1
        pending_indices = np.flatnonzero(right_positions - left_positions > 1)
        while len(pending_indices):
            connector_ids = token_ids[right_positions[pending_indices] - connector_distance].astype(
                np.int64
            )
            suffix_keys = connector_ids << 32 | suffix_ids[pending_indices]
            suffix_ids[pending_indices] = _find_key_rows(self._suffix_index, suffix_keys, add=True)
            suffix_ids[pending_indices] += _CONNECTOR_SUFFIX_FLAG
            connector_distance += 1
            bigram_spans = right_positions[pending_indices] - left_positions[pending_indices]
            pending_indices = pending_indices[bigram_spans > connector_distance]
        return (
            left_positions,
            right_positions,
            token_ids[left_positions].astype(np.int64) << 32 | suffix_ids,
        )

    def add_counts(self, keys: Int64Array, counts: int | Int64Array = 1) -> None:
        """Increment the count of each of `keys` by `counts`."""
        bigram_index = self._bigram_index
        rows = _find_key_rows(bigram_index, keys, add=True)
        np.add.at(bigram_index.records.ravel(), 2 * rows.astype(np.intp) + 1, counts)
        while bigram_index.row_count > self._max_size:
            self._pruning_threshold += 1
            bigram_index.retain_rows(bigram_index.records[:, 1] >= self._pruning_threshold)

    def find_rows(self, keys: Int64Array) -> Int32Array:
        """Return the row of each of `keys` in insertion order, or -1 if it has no count."""
        return _find_key_rows(self._bigram_index, keys, add=False)

    def get_counts(self, min_count: int = 1) -> tuple[Int64Array, Int64Array]:
        """Return the keys and counts of bigrams with count >= `min_count`, in insertion order."""
        records = self._bigram_index.records
        bigram_keys, bigram_counts = records[records[:, 1] >= min_count].T
        return bigram_keys, bigram_counts

    def split_keys(self, keys: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Return the token ids of the first and last word of each of `keys`."""
        suffix_ids = keys & _SUFFIX_MASK
        while len(connector_indices := np.flatnonzero(suffix_ids >= _CONNECTOR_SUFFIX_FLAG)):
            suffix_rows = suffix_ids[connector_indices] - _CONNECTOR_SUFFIX_FLAG
            suffix_ids[connector_indices] = self._suffix_keys[suffix_rows] & _SUFFIX_MASK
        return keys >> 32, suffix_ids

    def decode_keys(self, keys: Int64Array, tokens: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the words of each of `keys`, where `tokens` maps token ids to strings."""
        suffix_keys, phrases = self._suffix_keys, []
        for key in keys.tolist():
            words = [tokens[key >> 32]]
            while key & _CONNECTOR_SUFFIX_FLAG:
                key = int(suffix_keys[(key & _SUFFIX_MASK) - _CONNECTOR_SUFFIX_FLAG])
                words.append(tokens[key >> 32])
            phrases.append((*words, tokens[key & _SUFFIX_MASK]))
        return phrases

    def to_arrays(self) -> dict[str, Int64Array]:
        """Serialize the counter as named arrays."""
        keys, counts = self.get_counts()
        return {"pairs.keys": keys, "pairs.counts": counts, "pairs.links": self._suffix_keys.copy()}

    def load_arrays(self, arrays: NamedArrays) -> None:
        """Load `arrays`, the result of `to_arrays`, into this counter, which must be empty."""
        self.add_counts(arrays["pairs.keys"], arrays["pairs.counts"])
        _find_key_rows(self._suffix_index, arrays["pairs.links"], add=True)

    @property
    def _suffix_keys(self) -> Int64Array:
        """For each suffix that starts with a connector, `connector_id << 32 | next_suffix_id`."""
        return self._suffix_index.records[:, 0]


def _find_key_rows(key_index: KeyIndex, keys: Int64Array, add: bool) -> Int32Array:
    key_batch = KeyBatch(np.array(keys, np.int64), EMPTY_TEXT, EMPTY_MISSING_MASK, False)
    return key_index.find_rows(key_batch, add)


def compute_npmi(
    bigram_counts: Int64Array, left_counts: Int64Array, right_counts: Int64Array, token_count: int
) -> Float64Array:
    """Return the normalized pointwise mutual information (Bouma 2009) of each bigram.

    It is 0 for independent words, and 1 for words that always co-occur.
    """
    joint_probabilities = bigram_counts / token_count
    independent_probabilities = left_counts / token_count * (right_counts / token_count)
    pmi = np.log(joint_probabilities / independent_probabilities)
    return np.asarray(pmi / -np.log(joint_probabilities))
