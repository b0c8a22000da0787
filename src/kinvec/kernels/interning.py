"""Interning and counting the tokens of a byte stream, without creating Python strings.

The stream is UTF-8, in which byte 0x1F terminates a token and 0x1E terminates a sequence. Tokens
are read and stored as 64-bit words, and the last word of a token is padded with 0x1F.
"""

import secrets

import numpy as np
from numpy.typing import NDArray

from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.memory import get_address, load_uint64
from kinvec.kernels.sampling import generate_bits
from kinvec.kernels.simd import count_trailing_zeros
from kinvec.kernels.value_types import Address, Integer
from kinvec.typing import Int32Array, Int64Array, UInt8Array, UInt64Array

_SEQUENCE_TERMINATOR, _TOKEN_TERMINATOR = 0x1E, 0x1F
_ONE_PER_BYTE = 0x0101010101010101
_PADDING_WORD = np.uint64(_ONE_PER_BYTE * _TOKEN_TERMINATOR)
_LOW_BITS, _HIGH_BITS = np.uint64(_ONE_PER_BYTE), np.uint64(_ONE_PER_BYTE * 0x80)


@jit_inline
def _read_word(base_address: Address, offset: int) -> tuple[np.uint64, int]:
    """Return the padded word at `base + offset`, and its number of bytes before a terminator."""
    word = load_uint64(base_address, offset)
    xor_word = (word | _LOW_BITS) ^ _PADDING_WORD  # either terminator becomes a zero byte
    byte_count = count_trailing_zeros((xor_word - _LOW_BITS) & ~xor_word & _HIGH_BITS) >> 3
    if byte_count == 8:
        return word, 8
    byte_mask = (np.uint64(1) << np.uint64(8 * byte_count)) - np.uint64(1)
    return word & byte_mask | _PADDING_WORD & ~byte_mask, byte_count


@jit_inline
def _get_initial_slot(slots: UInt64Array, tag: np.uint64, salt: int) -> np.uint64:
    return generate_bits(salt, tag) & np.uint64(len(slots) - 1)


@jit_inline
def _are_words_equal(words: UInt64Array, start_a: int, start_b: int, word_count: int) -> bool:
    k = 0
    while k < word_count and words[start_a + k] == words[start_b + k]:
        k += 1
    return k == word_count


@jit_kernel
def _scan_stream(
    stream: UInt8Array,
    offset: int,
    stop: int,
    slots: UInt64Array,
    salt: int,
    words: UInt64Array,
    word_offsets: Int64Array,
    counts: Int64Array,
    vocabulary_size: int,
    token_ids: Int32Array,
    token_count: int,
    sequence_ends: Int64Array,
    sequence_count: int,
) -> tuple[int, int, int, int]:
    """Intern the tokens of `stream[offset:stop]`, stopping early if `counts` is full.

    Returns the updated `(offset, vocabulary_size, token_count, sequence_count)`.

    A slot holds a tag and a token id plus one. The tag of a one-word token is that word. The tag of
    a longer token is a hash whose first byte is a terminator, so the two cannot collide.
    """
    base_address = get_address(stream, 0)
    while offset < stop and vocabulary_size < len(counts):
        tag, byte_count = _read_word(base_address, offset)
        if byte_count == 0:
            sequence_ends[sequence_count] = token_count
            sequence_count += stream[offset] == _SEQUENCE_TERMINATOR
            offset += 1
            continue
        token_start, word_count = word_offsets[vocabulary_size], 1
        words[token_start] = tag
        offset += byte_count
        if byte_count == 8:
            while byte_count == 8:
                word, byte_count = _read_word(base_address, offset)
                words[token_start + word_count] = word
                tag = generate_bits(tag ^ np.uint64(salt), word)
                word_count += 1
                offset += byte_count
            tag = tag << np.uint64(8) | np.uint64(_SEQUENCE_TERMINATOR)
        slot_index = _get_initial_slot(slots, tag, salt)
        while True:
            token_id: Integer = np.int64(slots[slot_index, 1]) - 1
            if slots[slot_index, 0] == tag and (
                word_count == 1
                or _are_words_equal(words, word_offsets[token_id], token_start, word_count)
            ):
                break
            if token_id < 0:
                token_id = vocabulary_size
                vocabulary_size += 1
                word_offsets[vocabulary_size] = token_start + word_count
                slots[slot_index, 0], slots[slot_index, 1] = tag, vocabulary_size
                break
            slot_index = (slot_index + np.uint64(1)) & np.uint64(len(slots) - 1)
        counts[np.uint64(token_id)] += 1
        token_ids[np.uint64(token_count)] = token_id
        token_count += 1
        offset += stream[np.uint64(offset)] == _TOKEN_TERMINATOR
    return offset, vocabulary_size, token_count, sequence_count


@jit_kernel
def _rehash_slots(old_slots: UInt64Array, slots: UInt64Array, salt: int) -> None:
    for i in range(len(old_slots)):
        if old_slots[i, 1]:
            slot_index = _get_initial_slot(slots, old_slots[i, 0], salt)
            while slots[slot_index, 1]:
                slot_index = (slot_index + np.uint64(1)) & np.uint64(len(slots) - 1)
            slots[slot_index, 0], slots[slot_index, 1] = old_slots[i, 0], old_slots[i, 1]


def _ensure_capacity[Element: np.generic](
    array: NDArray[Element], capacity: int
) -> NDArray[Element]:
    """Return `array`, or a zero-extended copy if it has fewer than `capacity` elements."""
    if len(array) >= capacity:
        return array
    resized_array = np.zeros(max(capacity, 2 * len(array)), array.dtype)
    resized_array[: len(array)] = array
    return resized_array


class Interner:
    """Assigns consecutive ids to tokens in order of first occurrence, and counts occurrences."""

    def __init__(self) -> None:
        self._salt = secrets.randbits(63)  # prevents hash flooding
        self._slots = np.zeros((0, 2), np.uint64)
        self._words: UInt64Array = np.zeros(0, np.uint64)
        self._word_offsets: Int64Array = np.zeros(1, np.int64)
        self._counts: Int64Array = np.zeros(0, np.int64)
        self._vocabulary_size = 0

    @property
    def counts(self) -> Int64Array:
        """The number of occurrences of each token id."""
        return self._counts[: self._vocabulary_size]

    def intern_tokens(self, stream: bytes) -> tuple[Int32Array, Int64Array]:
        """Return the token ids of `stream`, and the end offset of each sequence in those ids."""
        padded_stream = np.frombuffer(stream + bytes([_TOKEN_TERMINATOR]) * 8, np.uint8)
        max_tokens = len(padded_stream) // 2
        token_ids = np.empty(max_tokens, np.int32)
        sequence_ends = np.empty(len(padded_stream), np.int64)
        used_word_count = self._word_offsets[self._vocabulary_size]
        self._words = _ensure_capacity(self._words, used_word_count + max_tokens)
        offset = token_count = sequence_count = 0
        while offset < len(stream):
            if self._vocabulary_size == len(self._counts):
                self._grow_table()
            offset, self._vocabulary_size, token_count, sequence_count = _scan_stream(
                padded_stream,
                offset,
                len(stream),
                self._slots,
                self._salt,
                self._words,
                self._word_offsets,
                self._counts,
                self._vocabulary_size,
                token_ids,
                token_count,
                sequence_ends,
                sequence_count,
            )
        return token_ids[:token_count], sequence_ends[:sequence_count]

    def get_tokens(self, token_ids: NDArray[np.intp]) -> list[str]:
        """Return the strings of `token_ids`."""
        start_offsets = self._word_offsets[token_ids]
        word_counts = self._word_offsets[token_ids + 1] - start_offsets
        output_starts = word_counts.cumsum() - word_counts
        word_indices = np.arange(word_counts.sum()) + np.repeat(
            start_offsets - output_starts, word_counts
        )
        padded_text = self._words[word_indices].tobytes().decode()
        return list(filter(None, padded_text.split(chr(_TOKEN_TERMINATOR))))

    def _grow_table(self) -> None:
        capacity = max(2 * self._vocabulary_size, 1024)
        self._counts = _ensure_capacity(self._counts, capacity)
        self._word_offsets = _ensure_capacity(self._word_offsets, capacity + 1)
        old_slots, self._slots = self._slots, np.zeros((2 * capacity, 2), np.uint64)
        _rehash_slots(old_slots, self._slots, self._salt)
