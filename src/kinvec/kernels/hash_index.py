"""An exact open-addressing hash index from 64-bit integer or text keys to rows.

A slot holds the upper 32 bits of a key's hash, and its row plus one. The first word of a row's
record is the integer key, or the offset of the text key in an arena. Each text in the arena is
terminated by 0xFF, which never occurs in UTF-8. Keys are processed in blocks, so that their cache
misses overlap.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinvec.kernels.compiler import jit_inline, jit_kernel
from kinvec.kernels.memory import get_address, load_uint64, prefetch_for_read, store_uint64
from kinvec.kernels.sampling import draw_integer, generate_bits
from kinvec.kernels.value_types import Integer
from kinvec.typing import BoolArray, Int32Array, Int64Array, UInt8Array, UInt64Array

KEY_BLOCK_SIZE = 64
_TEXT_TERMINATOR = 0xFF
_ROW_MASK = np.uint64(0xFFFFFFFF)


class KeyBatch(NamedTuple):
    """The integer keys `values`, or if `is_text` the keys `text_bytes[values[i]:values[i + 1]]`."""

    values: Int64Array
    text_bytes: UInt8Array
    missing_mask: BoolArray  # empty if no key is missing
    is_text: bool

    @property
    def key_count(self) -> int:
        """The number of keys, including missing ones."""
        return len(self.values) - 1 if self.is_text else len(self.values)


@jit_inline
def _read_word(text_bytes: UInt8Array, offset: int, end: int) -> np.uint64:
    """Return up to 8 bytes of `text_bytes[offset:end]` as a zero-padded little-endian uint64."""
    if offset + 8 <= len(text_bytes):
        half_shift = np.uint64(4 * min(max(offset + 8 - end, 0), 8))  # a shift by 64 is undefined
        return load_uint64(get_address(text_bytes, 0), offset) & (
            ~np.uint64(0) >> half_shift >> half_shift
        )
    word = np.uint64(0)
    for i in range(min(end, len(text_bytes)) - offset):
        word |= np.uint64(text_bytes[offset + i]) << np.uint64(8 * i)
    return word


@jit_inline
def _hash_text(text_bytes: UInt8Array, start: int, end: int, salt: int) -> np.uint64:
    """Hash `text_bytes[start:end]` with chained SplitMix64, 16 bytes per iteration."""
    hash_value, offset = np.uint64(salt) + np.uint64(end - start), start
    while True:
        hash_value = generate_bits(
            generate_bits(hash_value, _read_word(text_bytes, offset, end)),
            _read_word(text_bytes, offset + 8, end),
        )
        offset += 16
        if offset >= end:
            return hash_value


@jit_inline
def hash_key(keys: KeyBatch, index: int, salt: int) -> np.uint64:
    """Return a 64-bit hash that depends only on the key at `index` and on `salt`."""
    if keys.is_text:
        return _hash_text(
            keys.text_bytes, keys.values[np.uint64(index)], keys.values[np.uint64(index + 1)], salt
        )
    return generate_bits(salt, keys.values[np.uint64(index)])


@jit_inline
def _is_key_equal(keys: KeyBatch, index: Integer, stored_key: int, arena: UInt8Array) -> bool:
    """Compare the key at `index` with `stored_key`, which for a text is an offset in `arena`."""
    start: int = keys.values[np.uint64(index)]
    if not keys.is_text:
        return stored_key == start
    end, offset = keys.values[np.uint64(index + 1)], 0
    stored_end = stored_key + end - start
    differing_bits: Integer = np.uint64(
        arena[np.uint64(min(stored_end, len(arena) - 1))] ^ _TEXT_TERMINATOR
    )
    while True:
        differing_bits |= _read_word(arena, stored_key + offset, stored_end) ^ _read_word(
            keys.text_bytes, start + offset, end
        )
        differing_bits |= _read_word(arena, stored_key + offset + 8, stored_end) ^ _read_word(
            keys.text_bytes, start + offset + 8, end
        )
        offset += 16
        if start + offset >= end:
            is_equal: bool = differing_bits == 0
            return is_equal


@jit_inline
def _probe_slots(slots: UInt64Array, slot_index: np.uint64, hash_value: np.uint64) -> np.uint64:
    """Return the first slot index from `slot_index` that is empty or matches `hash_value`."""
    while (slots[slot_index] != 0) & ((slots[slot_index] ^ hash_value) > _ROW_MASK):
        slot_index = (slot_index + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot_index


@jit_inline
def _get_row_or_zero(slot_value: np.uint64) -> np.uint64:
    return max(slot_value & _ROW_MASK, np.uint64(1)) - np.uint64(1)


@jit_kernel
def hash_keys(keys: KeyBatch, salt: int, out: UInt64Array) -> None:
    """Write the hashes of `keys` to `out`. For salt 0 they are stable across hosts and releases."""
    for i in range(len(out)):
        out[i] = hash_key(keys, i, salt)


@jit_kernel
def find_rows(
    slots: UInt64Array,
    records: Int64Array,
    arena: UInt8Array,
    keys: KeyBatch,
    hashes: UInt64Array,
    rows: Int32Array,
    start: int,
    stop: int,
    row_count: int,
    arena_size: int,
    capacity: int,
) -> tuple[int, int, int]:
    """Write the row of each key in `start:stop` to `rows`, or -1 if it has none.

    If `capacity` is nonzero, unknown keys are inserted, and the function returns early when the
    next block could exceed `capacity` rows. Returns the updated `(start, row_count, arena_size)`.
    """
    while start < stop and (capacity == 0 or row_count + KEY_BLOCK_SIZE <= capacity):
        block_indices = range(np.uint64(start), np.uint64(min(start + KEY_BLOCK_SIZE, stop)))
        for i in block_indices:
            prefetch_for_read(get_address(slots, draw_integer(hashes[i], len(slots))), 0)
        for i in block_indices:
            slot_index = _probe_slots(slots, draw_integer(hashes[i], len(slots)), hashes[i])
            rows[i] = slot_index
            prefetch_for_read(get_address(records, _get_row_or_zero(slots[slot_index])), 0)
        if keys.is_text:
            for i in block_indices:
                text_offset = records[_get_row_or_zero(slots[np.uint32(rows[i])]), 0]
                prefetch_for_read(get_address(arena, 0), text_offset)
        for i in block_indices:
            slot_index, row = np.uint64(np.uint32(rows[i])), np.int64(-1)
            while not (len(keys.missing_mask) and keys.missing_mask[i]):
                slot_index = _probe_slots(slots, slot_index, hashes[i])
                row = np.int64(slots[slot_index] & _ROW_MASK) - 1
                if row < 0 and capacity:
                    row, row_count = np.int64(row_count), row_count + 1
                    slots[slot_index] = hashes[i] & ~_ROW_MASK | np.uint64(row_count)
                    records[row, 0] = arena_size if keys.is_text else keys.values[i]
                    if keys.is_text:
                        end = keys.values[i + np.uint64(1)]
                        arena_size = _append_text(
                            keys.text_bytes, keys.values[i], end, arena, arena_size
                        )
                    break
                if row < 0 or _is_key_equal(keys, np.int64(i), records[np.uint64(row), 0], arena):
                    break
                slot_index = (slot_index + np.uint64(1)) & np.uint64(len(slots) - 1)
            rows[i] = row
        start = min(start + KEY_BLOCK_SIZE, stop)
    return start, row_count, arena_size


@jit_inline
def _append_text(
    text_bytes: UInt8Array, start: int, end: int, arena: UInt8Array, offset: int
) -> int:
    """Copy the bytes `start:end` and a terminator to `arena[offset:]`; return the end offset.

    The two ranges may overlap if the destination does not start after the source.
    """
    copied_bytes = 0
    while start + copied_bytes + 8 <= end:
        store_uint64(
            get_address(arena, offset + copied_bytes),
            0,
            load_uint64(get_address(text_bytes, start + copied_bytes), 0),
        )
        copied_bytes += 8
    for i in range(copied_bytes, end - start):
        arena[np.uint64(offset + i)] = text_bytes[np.uint64(start + i)]
    arena[offset + end - start] = _TEXT_TERMINATOR
    return offset + end - start + 1


@jit_inline
def _get_text_end(records: Int64Array, row: int, arena_size: int) -> int:
    """Return the offset of the terminator of the key of `row`. The arena is in row order."""
    return (records[row + 1, 0] if row + 1 < len(records) else arena_size) - 1


@jit_inline
def _insert_entry(slots: UInt64Array, slot_value: np.uint64) -> None:
    slot_index = draw_integer(slot_value, len(slots))
    while slots[slot_index]:
        slot_index = (slot_index + np.uint64(1)) & np.uint64(len(slots) - 1)
    slots[slot_index] = slot_value


@jit_kernel
def insert_records(
    slots: UInt64Array,
    salt: int,
    records: Int64Array,
    arena: UInt8Array,
    arena_size: int,
    scratch_hashes: UInt64Array,
) -> None:
    """Index `records` in the empty `slots`. Keys are unique, and text if `arena_size > 0`."""
    hashes = scratch_hashes[0]
    for start in range(0, len(records), KEY_BLOCK_SIZE):
        block_size = min(KEY_BLOCK_SIZE, len(records) - start)
        for j in range(block_size):
            key = records[start + j, 0]
            if arena_size:
                hashes[j] = _hash_text(
                    arena, key, _get_text_end(records, start + j, arena_size), salt
                )
            else:
                hashes[j] = generate_bits(salt, key)
            prefetch_for_read(get_address(slots, draw_integer(hashes[j], len(slots))), 0)
        for j in range(block_size):
            _insert_entry(slots, hashes[j] & ~_ROW_MASK | np.uint64(start + j + 1))


@jit_kernel
def rehash_slots(old_slots: UInt64Array, slots: UInt64Array) -> None:
    """Move the entries of `old_slots` into the larger, empty `slots`, overwriting `old_slots`.

    Both tables are ordered by hash, so this is faster than `insert_records`.
    """
    entry_count = 0
    for slot_value in old_slots:
        old_slots[np.uint64(entry_count)] = slot_value
        entry_count += slot_value != 0
    for slot_value in old_slots[:entry_count]:
        _insert_entry(slots, slot_value)


@jit_kernel
def copy_records(
    records: Int64Array,
    arena: UInt8Array,
    arena_size: int,
    rows: NDArray[np.intp],
    new_records: Int64Array,
    new_arena: UInt8Array,
) -> int:
    """Copy `records[rows]` and their text keys, and return the bytes used in `new_arena`.

    If `rows` is ascending, the destination arrays may be the source arrays.
    """
    offset = 0
    for new_row, row in enumerate(rows):
        prefetch_for_read(get_address(records, rows[min(new_row + 16, len(rows) - 1)]), 0)
        prefetch_for_read(
            get_address(arena, 0),
            records[rows[min(new_row + 8, len(rows) - 1)], 0] if arena_size else 0,
        )
        key, end = records[row, 0], _get_text_end(records, row, arena_size)
        for column in range(records.shape[1]):
            new_records[np.uint64(new_row), column] = records[np.uint64(row), column]
        if arena_size:
            new_records[new_row, 0], offset = (
                offset,
                _append_text(arena, key, end, new_arena, offset),
            )
    return offset


@jit_kernel
def count_rows(rows: Int32Array, row_counts: Int64Array) -> None:
    """Increment `row_counts[row + 1]` for each of `rows`, without `np.bincount`'s copy to int64."""
    for row in rows:
        row_counts[np.uint32(row + 1)] += 1


@jit_kernel
def remap_rows(rows: Int32Array, row_mapping: Int32Array) -> None:
    """Replace each of `rows` in place with `row_mapping[row + 1]`."""
    for i, row in enumerate(rows):
        rows[i] = row_mapping[np.uint32(row + 1)]
