"""Routing of a batch's distinct keys to their owner ranks, and of the associated rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from kinvec.data.key_index import KeyIndex
from kinvec.distributed.process_group import Message, ProcessGroup
from kinvec.embedding_table.shard_files import compute_owner_ranks, to_key_batch
from kinvec.kernels.hash_index import KeyBatch
from kinvec.typing import FloatArray, Int32Array


class KeyPartition(NamedTuple):
    """The distinct keys of a batch, grouped by owner rank."""

    inverse_indices: Int32Array  # each id's index in the distinct keys; missing ids are last
    key_counts: list[int]  # the number of distinct keys that each rank owns
    messages: list[Message]  # for each rank: integer keys, and 0xff-terminated string keys


def partition_keys(keys: KeyBatch, world_size: int) -> KeyPartition:
    """Deduplicate `keys` and group them by owner rank, each group in order of first occurrence."""
    key_index = KeyIndex()
    key_index.rebuild_slots(keys.key_count // 2)
    rows = key_index.find_rows(keys, add=True)
    owner_ranks = np.empty(key_index.row_count + 1, np.uint16)
    owner_ranks[rows] = compute_owner_ranks(keys, world_size)
    owner_ranks[-1] = world_size  # row -1, for missing keys, sorts last
    rank_order = np.argsort(owner_ranks, kind="stable")
    inverse_order = np.empty(len(rank_order), np.int32)
    inverse_order[rank_order] = np.arange(len(rank_order), dtype=np.int32)
    rank_offsets = owner_ranks[rank_order].searchsorted(np.arange(world_size + 1, dtype=np.uint16))
    ids, split_indices = key_index.records[rank_order[:-1], 0], rank_offsets[1:-1]
    messages: list[Message]
    if keys.is_text:
        text_bytes, key_offsets = key_index.pack_keys(rank_order[:-1])
        messages = [(ids[:0], chunk) for chunk in np.split(text_bytes, key_offsets[split_indices])]
    else:
        messages = [(chunk, key_index.text) for chunk in np.split(ids, split_indices)]
    return KeyPartition(inverse_order[rows], np.diff(rank_offsets).tolist(), messages)


class KeyExchange:
    """The communication pattern that results from an all-to-all of `KeyPartition.messages`.

    Attributes:
        keys: The keys that this rank owns, received from all ranks.
        inverse_indices: The index of each local id among the distinct local keys.
        distinct_count: The number of distinct local keys.
    """

    def __init__(
        self,
        process_group: ProcessGroup,
        partition: KeyPartition,
        received_messages: Sequence[Message],
        is_text: bool,
    ) -> None:
        self._process_group = process_group
        self._send_counts = partition.key_counts
        self._receive_counts = [
            len(message[0]) + int(np.count_nonzero(message[1] == 0xFF))
            for message in received_messages
        ]
        ids = np.concatenate([message[0] for message in received_messages])
        text_bytes = np.concatenate([message[1] for message in received_messages])
        self.keys = to_key_batch(ids, text_bytes, is_text)
        self.inverse_indices = partition.inverse_indices
        self.distinct_count = sum(self._send_counts)

    def send_to_owners[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Send a row of `values` for each distinct local key, and return one for each of `keys`."""
        return self._process_group.all_to_all_rows(
            values[: self.distinct_count], self._send_counts, self._receive_counts
        )

    def receive_from_owners[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Send a row of `values` for each of `keys`, and return one for each distinct local key.

        A final row of zeros is appended for missing ids.
        """
        return self._process_group.all_to_all_rows(
            values, self._receive_counts, self._send_counts, padding_rows=1
        )

    def build_pooling_matrix(
        self, offsets: ArrayLike | None = None, weights: FloatArray | None = None
    ) -> csr_array:
        """Return the matrix that maps the result of `receive_from_owners` to one row per local id.

        With `offsets`, it maps to one row per bag, pooled with `weights`.
        """
        id_count = len(self.inverse_indices)
        row_offsets = np.arange(id_count + 1) if offsets is None else np.append(offsets, id_count)
        values = np.ones(id_count, np.float32) if weights is None else weights
        shape = len(row_offsets) - 1, self.distinct_count + 1
        return csr_array((values, self.inverse_indices, row_offsets.astype(np.int32)), shape)
