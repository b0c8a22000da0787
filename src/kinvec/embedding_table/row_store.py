"""Row management for an embedding table: id parsing, admission, expiry and LRU eviction."""

from collections.abc import Iterable

import numpy as np

from kinvec.data.dictionary import decode_keys
from kinvec.data.key_batches import (
    EMPTY_TEXT,
    compute_stable_hashes,
    normalize_column,
    pack_integer_keys,
    pack_text_keys,
)
from kinvec.data.key_index import KeyIndex
from kinvec.embedding_table.schema import TableSettings, get_candidate_views, get_header_views
from kinvec.errors import InputError
from kinvec.kernels.hash_index import KeyBatch
from kinvec.typing import BoolArray, Int32Array, IntArray, StrPath, UInt32Array

MIXED_SIGNS_MESSAGE = "A table cannot contain both negative ids and ids of 2**63 or more in `ids`."

_EXPIRY_SWEEPS_PER_PERIOD = 8  # a period is `expire_after` steps
_MAX_CANDIDATES_PER_ROW = 4  # relative to `max_rows`


class RowStore:
    """The records of a table's admitted ids, and the counts of the candidates for admission.

    Attributes:
        id_type: "text" or "integer", or "" until the first id is inserted.
        is_unsigned: Whether integer ids are interpreted as uint64.
        world_size: The number of ranks among which `max_rows` is divided.
    """

    def __init__(self, settings: TableSettings, scratch_directory: StrPath | None) -> None:
        self.settings = settings
        self.rows = KeyIndex(settings.record_words, scratch_directory)
        self.candidates = KeyIndex(2, scratch_directory)
        self.id_type = ""
        self.is_unsigned = False
        self.world_size = 1

    def parse_ids(self, ids: Iterable[object], is_training: bool) -> KeyBatch:
        """Return `ids` as a batch of the table's id type, with padding marked as missing.

        Integers are converted to strings for a table of text ids. If `is_training`, the batch may
        determine `id_type` and `is_unsigned`.
        """
        if isinstance(ids, KeyBatch):  # already parsed by the rank that sent it
            return ids
        ids = normalize_column(ids)
        integer_batch = None if self.id_type == "text" else pack_integer_keys(ids)
        if integer_batch is None and self.id_type == "integer":
            raise InputError(
                "The table's ids are integers, so `ids` must contain only integers; got a "
                f"{type(ids).__name__} with non-integer values."
            )
        keys, has_wraparound = integer_batch or (pack_text_keys(ids), False)
        if has_wraparound != self.is_unsigned and not keys.is_text:
            keys = self._resolve_signedness(keys, is_training)
        if self.settings.padding is not None and not keys.is_text:
            keys = _mark_missing(keys, keys.values == self.settings.padding)
        if is_training and not self.id_type and keys.key_count > keys.missing_mask.sum():
            self.id_type = "text" if keys.is_text else "integer"
        return keys

    def _resolve_signedness(self, keys: KeyBatch, is_training: bool) -> KeyBatch:
        """Return integer `keys` after reconciling their signedness with `is_unsigned`."""
        has_sign_bit = keys.values < 0
        if not has_sign_bit.any():
            return keys
        if not is_training:  # keys with the sign bit set would alias ids in the table
            return _mark_missing(keys, has_sign_bit)
        if self.is_unsigned or self.has_negative_ids():
            raise InputError(MIXED_SIGNS_MESSAGE)
        self.is_unsigned = True
        return keys

    def has_negative_ids(self) -> bool:
        """Return whether a row or candidate is negative. Valid only for signed integer ids."""
        return any(
            key_index.records[:, 0].min(initial=0) < 0 for key_index in (self.rows, self.candidates)
        )

    def admit_keys(
        self,
        keys: KeyBatch,
        step: int,
        thread_count: int,
        occurrence_counts: UInt32Array | None = None,
    ) -> Int32Array:
        """Count the occurrences of `keys`, and insert those that reach `admit_after`.

        Each element counts once, unless `occurrence_counts` is passed. Return the row of each key,
        or -1 if it is missing or not yet admitted.
        """
        admit_after = self.settings.admit_after
        rows = self.rows.find_rows(keys, admit_after == 1, None, thread_count)
        if admit_after == 1:
            return rows
        skip_mask = rows >= 0
        skip_mask[np.flatnonzero(keys.missing_mask)] = True
        if skip_mask.all():
            return rows
        # A string candidate is identified by its hash. A collision can only admit an id early.
        candidate_ids = compute_stable_hashes(keys).view(np.int64) if keys.is_text else keys.values
        candidate_keys = KeyBatch(candidate_ids, EMPTY_TEXT, skip_mask, False)
        candidate_rows = self.candidates.find_rows(candidate_keys, add=True)[~skip_mask]
        candidate_views = get_candidate_views(self.candidates)
        count_increments = (
            np.uint32(1) if occurrence_counts is None else occurrence_counts[~skip_mask]
        )
        np.add.at(candidate_views["counts"], candidate_rows, count_increments)
        candidate_views["stamps"][candidate_rows] = step
        is_admitted = candidate_views["counts"][candidate_rows] >= admit_after
        admitted_rows = candidate_rows[is_admitted]
        candidate_views["counts"][admitted_rows] = candidate_views["stamps"][admitted_rows] = 0
        skip_mask[~skip_mask] = ~is_admitted
        new_rows = self.rows.find_rows(keys._replace(missing_mask=skip_mask), add=True)
        return np.maximum(rows, new_rows)

    def enforce_limits(self, step: int, check_expiry: bool) -> None:
        """Evict rows above `max_rows`. With `check_expiry`, periodically delete expired rows."""
        max_age, max_rows = self.settings.expire_after, self.settings.max_rows
        if check_expiry and max_age and step % max(max_age // _EXPIRY_SWEEPS_PER_PERIOD, 1) == 0:
            self.expire_rows(step - max_age)
        if max_rows:
            shard_capacity = -(-max_rows // self.world_size)
            _evict_oldest_rows(self.rows, shard_capacity)
            candidate_capacity = max(_MAX_CANDIDATES_PER_ROW * shard_capacity, 1 << 16)
            _evict_oldest_rows(self.candidates, candidate_capacity)

    def expire_rows(self, cutoff_step: int) -> None:
        """Delete the rows and candidates that were last updated at or before `cutoff_step`."""
        for key_index in (self.rows, self.candidates):
            key_index.retain_rows(get_header_views(key_index)["stamps"] > cutoff_step)

    def get_keys(self) -> list[str] | IntArray:
        """Return the ids in row order."""
        if self.id_type == "text":
            return decode_keys(self.rows.text, self.rows.row_count)
        return self.rows.records[:, 0].astype(np.uint64 if self.is_unsigned else np.int64)


def _mark_missing(keys: KeyBatch, mask: BoolArray) -> KeyBatch:
    return keys._replace(missing_mask=keys.missing_mask | mask if len(keys.missing_mask) else mask)


def _evict_oldest_rows(key_index: KeyIndex, capacity: int) -> None:
    """Evict the least recently updated rows of `key_index` if it has more than `capacity`.

    Compaction takes linear time, so a large table evicts an extra 1/16 of `capacity`.
    """
    if key_index.row_count <= capacity:
        return
    last_steps = get_header_views(key_index)["stamps"]
    eviction_count = key_index.row_count - capacity + (capacity // 16 if capacity > 4096 else 0)
    cutoff_step = np.partition(last_steps, eviction_count)[eviction_count]
    keep_mask = last_steps >= cutoff_step
    tied_rows = np.flatnonzero(last_steps == cutoff_step)
    keep_mask[tied_rows[: eviction_count - np.count_nonzero(~keep_mask)]] = False
    key_index.retain_rows(keep_mask)
