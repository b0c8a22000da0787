"""A growable, collision-free hash index from keys to rows of fixed-size records."""

import secrets
from collections.abc import Iterable
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kinvec.data.key_batches import normalize_column, pack_text_keys
from kinvec.errors import InputError
from kinvec.kernels.hash_index import (
    KEY_BLOCK_SIZE,
    KeyBatch,
    copy_records,
    find_rows,
    hash_keys,
    insert_records,
    rehash_slots,
)
from kinvec.parallel import count_available_cores, run_in_parallel, run_jobs_in_order
from kinvec.storage.growable_buffer import GrowableBuffer
from kinvec.typing import (
    BoolArray,
    Int32Array,
    Int64Array,
    StrPath,
    UInt8Array,
    UInt64Array,
)

MAX_ROWS = 2**31 - 1 - KEY_BLOCK_SIZE

_KEYS_PER_CHUNK = 1 << 17
_LARGE_SLOT_COUNT = 1 << 26  # from this slot count, memory use takes priority over speed


def _get_max_load_factor(slot_count: int) -> float:
    """Return the maximum load factor of a hash table with `slot_count` slots.

    Small tables are kept sparse, because collisions cause branch mispredictions.
    """
    if slot_count < 1 << 21:
        return 0.25
    return 0.5 if slot_count < _LARGE_SLOT_COUNT else 0.75


class KeyIndex:
    """Assigns rows to keys in insertion order.

    Each row has a record of `record_words` 64-bit words. Word 0 holds the integer key, or the
    offset of the string key in `text`. The other words are zero-initialized, for the caller's use.
    With a `scratch_directory`, records and strings are memory-mapped from a temporary file there.
    """

    def __init__(self, record_words: int = 1, scratch_directory: StrPath | None = None) -> None:
        self.row_count = 0
        self.text_size = 0  # in bytes
        self.compaction_count = 0  # each compaction renumbers the rows
        self._words_per_record = record_words
        self._record_buffer = GrowableBuffer(scratch_directory)
        self._text_buffer = GrowableBuffer(scratch_directory)
        self._salt = secrets.randbits(63)  # prevents hash flooding
        self._slots: UInt64Array
        self.reserve_capacity(KEY_BLOCK_SIZE, 1)
        self.rebuild_slots()

    @classmethod
    def from_packed_keys(cls, text_bytes: UInt8Array, offsets: Int64Array) -> Self:
        """Return an index of the distinct keys in `text_bytes`, which `offsets` delimits."""
        key_index = cls()
        key_index.reserve_capacity(len(offsets), len(text_bytes))
        key_index.row_count, key_index.text_size = len(offsets) - 1, len(text_bytes)
        key_index.records[:, 0], key_index.text[:] = offsets[:-1], text_bytes
        key_index.rebuild_slots()
        return key_index

    @property
    def records(self) -> Int64Array:
        """A view of the records. It must be released before the index grows."""
        return self._allocated_records[: self.row_count]

    @property
    def text(self) -> UInt8Array:
        """A view of the 0xff-terminated keys. It must be released before the index grows."""
        return self._text_buffer.byte_array[: self.text_size]

    @property
    def nbytes(self) -> int:
        """The total size of the records, strings and hash slots, in bytes."""
        return self.records.nbytes + self.text_size + self._slots.nbytes

    def compute_hashes(self, keys: KeyBatch) -> UInt64Array:
        """Return the salted hashes of `keys` for `find_rows`. This method is thread-safe."""
        key_hashes = np.empty(keys.key_count, np.uint64)
        hash_keys(keys, self._salt, key_hashes)
        return key_hashes

    def find_rows(
        self,
        keys: KeyBatch,
        add: bool = False,
        hashes: UInt64Array | None = None,
        thread_count: int = 1,
    ) -> Int32Array:
        """Return the row of each of `keys`, or -1 for a missing or unknown key.

        If `add` is true, unknown keys are inserted. `hashes` is `compute_hashes(keys)`, if known.
        """
        key_hashes = self.compute_hashes(keys) if hashes is None else hashes
        key_count = len(key_hashes)
        rows = np.empty(key_count, np.int32)
        if thread_count == 1:
            process_range = self._insert_range if add else self._look_up_range
            process_range(keys, key_hashes, rows, 0, key_count)
            return rows
        partition_offsets = [key_count * i // thread_count for i in range(thread_count + 1)]
        run_in_parallel(
            lambda i: self._look_up_range(
                keys, key_hashes, rows, partition_offsets[i], partition_offsets[i + 1]
            ),
            thread_count,
        )
        if add and rows.min() < 0:
            # Insertion is serial. Known keys are masked as missing, so the kernel skips them.
            skip_mask = rows >= 0
            if len(keys.missing_mask):
                skip_mask |= keys.missing_mask
            new_keys = keys._replace(missing_mask=skip_mask)
            np.maximum(rows, self.find_rows(new_keys, True, key_hashes * ~skip_mask), out=rows)
        return rows

    def find_text_rows(self, values: Iterable[object], add: bool = False) -> Int32Array:
        """Return the row of each of `values` as a string key, or -1 if it is missing or unknown.

        If `add` is true, unknown keys are inserted. Worker threads pack and hash the chunks.
        """
        column = normalize_column(values)
        rows = np.empty(len(column), np.int32)

        def look_up_chunk(start: int) -> Int32Array:
            return self.find_rows(pack_text_keys(column[start : start + _KEYS_PER_CHUNK]))

        def hash_chunk(start: int) -> tuple[KeyBatch, UInt64Array]:
            keys = pack_text_keys(column[start : start + _KEYS_PER_CHUNK])
            return keys, self.compute_hashes(keys)

        chunk_starts = range(0, max(len(column), 1), _KEYS_PER_CHUNK)
        thread_count = count_available_cores() if len(chunk_starts) > 1 else 1
        chunk_results: Iterable[Int32Array]
        if add:  # only the calling thread inserts
            hashed_batches = run_jobs_in_order(
                (partial(hash_chunk, i) for i in chunk_starts), thread_count
            )
            chunk_results = (self.find_rows(keys, True, hashes) for keys, hashes in hashed_batches)
        else:
            chunk_results = run_jobs_in_order(
                (partial(look_up_chunk, i) for i in chunk_starts), thread_count
            )
        for start, chunk_rows in zip(chunk_starts, chunk_results, strict=True):
            rows[start : start + _KEYS_PER_CHUNK] = chunk_rows
        return rows

    def _look_up_range(
        self, keys: KeyBatch, hashes: UInt64Array, rows: Int32Array, start: int, stop: int
    ) -> None:
        records, text_bytes = self._allocated_records, self._text_buffer.byte_array
        find_rows(self._slots, records, text_bytes, keys, hashes, rows, start, stop, 0, 0, 0)

    def _insert_range(
        self, keys: KeyBatch, hashes: UInt64Array, rows: Int32Array, start: int, stop: int
    ) -> None:
        if keys.is_text:
            text_capacity = self.text_size + len(keys.text_bytes) + stop
            self.reserve_capacity(self.row_count + stop, text_capacity)
        elif self.row_count + stop > len(self._allocated_records):
            self.reserve_capacity(self.row_count + stop, self.text_size)
        while True:
            slot_count = len(self._slots)
            row_capacity = min(int(slot_count * _get_max_load_factor(slot_count)), MAX_ROWS)
            start, self.row_count, self.text_size = find_rows(
                self._slots,
                self._allocated_records,
                self._text_buffer.byte_array,
                keys,
                hashes,
                rows,
                start,
                stop,
                self.row_count,
                self.text_size,
                row_capacity,
            )
            if start == stop:
                return
            if row_capacity == MAX_ROWS:
                raise InputError(
                    f"The number of distinct keys exceeds the limit of {MAX_ROWS:,}; "
                    f"{stop - start:,} keys of the batch were not inserted."
                )
            if slot_count < _LARGE_SLOT_COUNT:
                old_slots, self._slots = self._slots, np.zeros(2 * slot_count, np.uint64)
                rehash_slots(old_slots, self._slots)
            else:
                self.rebuild_slots()

    def reserve_capacity(self, row_capacity: int, text_capacity: int) -> None:
        """Grow the buffers to at least `row_capacity` records and `text_capacity` string bytes."""
        self._text_buffer.reserve_bytes(text_capacity)
        record_size = 8 * self._words_per_record
        if record_size * row_capacity > len(self._record_buffer.byte_array):
            # Release the view, so that the buffer can be remapped.
            self._allocated_records = np.zeros((0, self._words_per_record), np.int64)
            try:
                self._record_buffer.reserve_bytes(record_size * row_capacity)
            finally:
                record_bytes = self._record_buffer.byte_array
                whole_record_bytes = record_bytes[: len(record_bytes) // record_size * record_size]
                self._allocated_records = whole_record_bytes.view(np.int64).reshape(
                    -1, self._words_per_record
                )

    def rebuild_slots(self, row_capacity: int = 0) -> None:
        """Rebuild the hash slots from the records, sized for at least `row_capacity` rows."""
        row_capacity = max(row_capacity, self.row_count + KEY_BLOCK_SIZE)
        slot_count = 8 * KEY_BLOCK_SIZE
        while slot_count * _get_max_load_factor(slot_count) < row_capacity:
            slot_count *= 2
        # Zero pages are allocated lazily, so the old and new slots are never both resident.
        self._slots = np.zeros(slot_count, np.uint64)
        scratch_hashes = np.empty((1, KEY_BLOCK_SIZE), np.uint64)
        text_bytes = self._text_buffer.byte_array
        insert_records(
            self._slots, self._salt, self.records, text_bytes, self.text_size, scratch_hashes
        )

    def retain_rows(self, keep_mask: BoolArray) -> None:
        """Delete the rows where `keep_mask` is false, and compact the records in place."""
        retained_rows = np.flatnonzero(keep_mask)
        if len(retained_rows) == self.row_count:
            return
        records, text_bytes = self.records, self._text_buffer.byte_array
        self.compaction_count += 1
        self.row_count, self.text_size = (
            len(retained_rows),
            copy_records(records, text_bytes, self.text_size, retained_rows, records, text_bytes),
        )
        records[len(retained_rows) :] = 0
        self.rebuild_slots(len(records))

    def pack_keys(self, rows: NDArray[np.intp]) -> tuple[UInt8Array, Int64Array]:
        """Return the 0xff-terminated keys of `rows`, and their offsets. Needs `record_words=1`."""
        text_bytes = np.empty(self.text_size, np.uint8)
        offsets = np.empty((len(rows) + 1, 1), np.int64)
        offsets[-1] = copy_records(
            self.records, self._text_buffer.byte_array, self.text_size, rows, offsets, text_bytes
        )
        return text_bytes[: offsets[-1, 0]], offsets[:, 0]
