"""Token sequences as flat arrays, encoded in a single pass and spilled to disk when large."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kinvec.data.dictionary import Dictionary, select_frequent
from kinvec.data.fingerprints import EMPTY_HASHES, HashArray, hash_strings
from kinvec.errors import InputError, NoWordsError
from kinvec.kernels.interning import Interner
from kinvec.text.token_stream import encode_token_lists
from kinvec.typing import Array, Int32Array, Int64Array, NamedArrays

MAX_IN_MEMORY_BYTES = 32 << 20  # a larger array is spilled to the temporary directory
_BLOCK_SIZE = 1 << 16  # tokens

type TokenBlock = tuple[Int32Array, Int64Array]  # token ids, and the end offset of each sequence


class RareCounts(NamedTuple):
    """The counts of tokens below `min_count`, keyed by hash so that a model omits their text."""

    hashes: HashArray = EMPTY_HASHES
    counts: Int32Array = np.zeros(0, np.int32)

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        """Return the `RareCounts` stored in `arrays`, or an empty instance if absent."""
        if "rare.hashes" not in arrays:
            return cls()
        return cls(arrays["rare.hashes"], arrays["rare.counts"])

    def to_arrays(self) -> dict[str, Array]:
        """Return `hashes` and `counts` under their stored array names."""
        return {"rare.hashes": self.hashes, "rare.counts": self.counts}

    def add_counts(
        self, hashes: HashArray, counts: Int64Array, min_count: int
    ) -> tuple[Int64Array, Self]:
        """Return the total count of each of `hashes`, and all totals still below `min_count`."""
        unique_hashes, inverse_indices = np.unique(
            np.append(hashes, self.hashes), return_inverse=True
        )
        total_counts = np.bincount(inverse_indices, np.append(counts, self.counts)).astype(np.int64)
        new_indices = inverse_indices[: len(hashes)]
        is_rare = np.ones(len(total_counts), np.bool_)
        is_rare[new_indices] = total_counts[new_indices] < min_count
        rare_counts = type(self)(unique_hashes[is_rare], total_counts[is_rare].astype(np.int32))
        return total_counts[new_indices], rare_counts


@dataclass(frozen=True)
class Corpus:
    """Encoded sequences: sequence i is `indices[offsets[i]:offsets[i + 1]]`.

    Index 0 marks a dropped token. In an incremental update, `counts` and `rare_counts` include the
    previous training data.
    """

    dictionary: Dictionary
    indices: Int32Array
    offsets: Int64Array
    counts: Int64Array  # the frequency of each row of `dictionary`
    stopword_token_count: int = 0  # tokens dropped as stop words
    rare_token_count: int = 0  # tokens dropped by `min_count`
    rare_key_count: int = 0  # distinct keys dropped by `min_count`
    rare_counts: RareCounts | None = None

    def count_occurrences(self) -> Int64Array:
        """Return the frequency of each dictionary row in `indices` alone."""
        index_counts = np.zeros(len(self.counts) + 1, np.int64)
        block_size = max(16 * _BLOCK_SIZE, len(index_counts))
        for block_start in range(0, len(self.indices), block_size):
            index_counts += np.bincount(
                self.indices[block_start : block_start + block_size], minlength=len(index_counts)
            )
        return index_counts[1:]


class SpooledArray[Scalar: np.generic]:
    """An append-only array that spills to a temporary file above `MAX_IN_MEMORY_BYTES`."""

    def __init__(self, dtype: type[Scalar]) -> None:
        self._dtype = dtype
        self.file = tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BYTES)  # noqa: SIM115

    def append(self, values: NDArray[Scalar]) -> None:
        """Append `values`, which must be contiguous and have the array's dtype."""
        try:
            self.file.write(values.data)
        except OSError as error:
            raise InputError(
                f"Cannot write the encoded corpus to the temporary directory: {error.strerror}. "
                "It requires 4 bytes per token; set TMPDIR to a directory with enough free space."
            ) from error

    def to_array(self) -> NDArray[Scalar]:
        """Return all values as a writable array, which stays valid after `file` is closed."""
        if self.file.tell() > MAX_IN_MEMORY_BYTES:
            self.file.flush()
            return np.asarray(np.memmap(self.file, self._dtype, "r+"))
        self.file.seek(0)
        return np.frombuffer(bytearray(self.file.read()), self._dtype)


class CorpusBuilder:
    """Encodes a token stream chunk by chunk, in memory proportional to the vocabulary size."""

    def __init__(self) -> None:
        self.interner = Interner()
        self._reset_buffers()

    def _reset_buffers(self) -> None:
        self.token_count = 0
        self._token_ids, self._offsets = SpooledArray(np.int32), SpooledArray(np.int64)
        self._last_offset = -1
        self._append_offsets(np.zeros(1, np.int64))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._token_ids.file.close()
        self._offsets.file.close()

    def add_stream(self, stream: bytes) -> None:
        """Append `stream`, a chunk of a token stream that ends at a token boundary."""
        self._append_block(*self.interner.intern_tokens(stream))

    def intern_sequences(self, sequences: Sequence[Sequence[str]]) -> TokenBlock:
        """Return the token ids of `sequences`, without counting or appending them."""
        token_ids, sequence_ends = self.interner.intern_tokens(encode_token_lists(sequences))
        np.subtract.at(self.interner.counts, token_ids, 1)
        return token_ids, sequence_ends

    def iter_blocks(self) -> Iterator[TokenBlock]:
        """Iterate over the appended tokens in blocks, split at sequence ends where possible."""
        return _split_into_blocks(self._token_ids.to_array(), self._offsets.to_array())

    def replace_blocks(self, blocks: Iterable[TokenBlock]) -> None:
        """Replace the appended tokens with `blocks`, which may lazily consume `iter_blocks()`."""
        with self._token_ids.file, self._offsets.file:
            self._reset_buffers()
            self.interner.counts[:] = 0
            for token_ids, sequence_ends in blocks:
                np.add.at(self.interner.counts, token_ids, 1)
                self._append_block(token_ids, sequence_ends)

    def _append_block(self, token_ids: Int32Array, sequence_ends: Int64Array) -> None:
        self._token_ids.append(token_ids)
        self._append_offsets(sequence_ends + self.token_count)
        self.token_count += len(token_ids)

    def _append_offsets(self, offsets: Int64Array) -> None:
        """Append the sequence boundaries `offsets`, except those that create an empty sequence."""
        new_offsets = offsets[np.diff(offsets, prepend=self._last_offset) > 0]
        if len(new_offsets):
            self._offsets.append(new_offsets)
            self._last_offset = int(new_offsets[-1])

    def build_corpus(
        self,
        min_count: int,
        stopwords: Collection[str] = (),
        known_keys: Dictionary | None = None,
        rare_counts: RareCounts | None = None,
    ) -> Corpus:
        """Drop `stopwords` and tokens below `min_count`, and index the rest by frequency.

        `known_keys` keep their indices regardless of frequency, and their previous counts are
        added. `rare_counts` count toward `min_count`, and the corpus holds their updated values.
        """
        if not self.token_count:
            raise NoWordsError("The input corpus contains no tokens; at least 1 is required.")
        self._append_offsets(np.array([self.token_count], np.int64))
        stopword_ids = self.intern_sequences([list(stopwords)])[0]
        known_ids = self.intern_sequences([list(known_keys or ())])[0]
        token_counts = self.interner.counts.copy()
        token_counts[np.setdiff1d(stopword_ids, known_ids)] = 0
        if not token_counts.any():
            raise InputError(
                f"All {self.token_count:,} tokens are stop words. Remove entries from `stopwords`."
            )
        new_key_counts = token_counts.copy()
        new_key_counts[known_ids] = 0
        if rare_counts is not None:
            rare_counts = self._merge_rare_counts(new_key_counts, rare_counts, min_count)
        if known_keys:  # an update may add no key, which `select_frequent` would reject
            new_key_counts[new_key_counts < min_count] = 0
        new_ids = select_frequent(new_key_counts, min_count, "words")
        vocabulary_ids = np.concatenate([known_ids, new_ids], dtype=np.intp)
        token_indices = self._remap_token_ids(vocabulary_ids)
        retained_counts = token_counts[vocabulary_ids]
        total_counts = np.maximum(token_counts, new_key_counts)[vocabulary_ids]
        if known_keys and known_keys.counts is not None:
            total_counts[: len(known_keys)] += known_keys.counts
        return Corpus(
            Dictionary(self.interner.get_tokens(vocabulary_ids), total_counts),
            token_indices,
            self._offsets.to_array(),
            total_counts,
            stopword_token_count=self.token_count - int(token_counts.sum()),
            rare_token_count=int(token_counts.sum() - retained_counts.sum()),
            rare_key_count=int(np.count_nonzero(token_counts) - np.count_nonzero(retained_counts)),
            rare_counts=rare_counts,
        )

    def _merge_rare_counts(
        self, counts: Int64Array, rare_counts: RareCounts, min_count: int
    ) -> RareCounts:
        """Add `rare_counts` to `counts` in place, and return the totals below `min_count`."""
        has_previous_counts = len(rare_counts.hashes) > 0
        token_ids = np.flatnonzero((counts > 0) & ((counts < min_count) | has_previous_counts))
        id_blocks = np.array_split(token_ids, len(token_ids) // _BLOCK_SIZE + 1)
        token_hashes = hash_strings(chain.from_iterable(map(self.interner.get_tokens, id_blocks)))
        counts[token_ids], rare_counts = rare_counts.add_counts(
            token_hashes, counts[token_ids], min_count
        )
        return rare_counts

    def _remap_token_ids(self, vocabulary_ids: NDArray[np.intp]) -> Int32Array:
        """Return the tokens with `vocabulary_ids[i]` mapped to index i + 1, and other ids to 0."""
        index_by_id = np.zeros(len(self.interner.counts), np.int32)
        index_by_id[vocabulary_ids] = np.arange(1, len(vocabulary_ids) + 1)
        token_indices = self._token_ids.to_array()
        for block_start in range(0, len(token_indices), _BLOCK_SIZE):
            block_slice = slice(block_start, block_start + _BLOCK_SIZE)
            token_indices[block_slice] = index_by_id.take(token_indices[block_slice])
        return token_indices


def _split_into_blocks(token_ids: Int32Array, offsets: Int64Array) -> Iterator[TokenBlock]:
    start = 0
    while start < len(token_ids):
        stop = min(start + 4 * _BLOCK_SIZE, len(token_ids))
        sequence_ends = offsets[slice(*offsets.searchsorted([start, stop], "right"))]
        if len(sequence_ends):
            stop = int(sequence_ends[-1])
        yield token_ids[start:stop], sequence_ends - start
        start = stop
