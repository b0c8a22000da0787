"""Distributed interactions: all ranks parse the files, and rank 0 scatters the sequences.

Rank 0 concatenates the parsed columns, because a history may span all files and the model stores
every history. The dataset therefore equals the one that a single process would read.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from kinvec.cluster.frame_serialization import deserialize_frame, serialize_frame
from kinvec.cluster.input_sharding import list_input_files
from kinvec.data.dictionary import Dictionary
from kinvec.data.interactions import Interactions, compute_run_ids, find_run_starts
from kinvec.distributed.process_group import Message, ProcessGroup, encode_json
from kinvec.errors import InputError
from kinvec.io.readers.column_mapping import create_column_name_predicate
from kinvec.io.readers.conditions import parse_conditions
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.readers.interactions.schema_inference import infer_interaction_roles
from kinvec.io.tabular.delimited import LINE_NUMBER_COLUMN
from kinvec.io.tabular.input_table import InputTable, open_tables, translate_polars_errors
from kinvec.io.tabular.partitions import list_partitioned_files
from kinvec.io.tabular.sources import DatabaseQuery, TableSource, to_database_query
from kinvec.typing import FloatArray, Int64Array, StrPath

# The dtypes of the sequence ids, item rows, weights, basket ids, session ids and event types in a
# message.
_EVENT_DTYPES = (np.int32, np.int32, np.float32, np.int32, np.int32, np.uint8)


class _RemoteTable(InputTable):
    """A table whose sample rows and required columns another rank parsed into `message`."""

    def __init__(self, message: Message) -> None:
        metadata, sample_rows, profile_rows, parsed_columns = message
        name, has_header = json.loads(metadata.tobytes())
        super().__init__(name, iter([deserialize_frame(sample_rows)]), has_header)
        self.profile_rows = deserialize_frame(profile_rows)
        self._parsed_columns = deserialize_frame(parsed_columns)

    def read_parts(self, columns: Mapping[str, str]) -> Iterator[tuple[str, pl.DataFrame]]:
        frame, self._parsed_columns = self._parsed_columns, self._parsed_columns.clear()
        expressions = [
            pl.col(str(self.all_columns.index(column))).alias(alias)
            for alias, column in columns.items()
        ]
        yield self.name, frame.select(*expressions, LINE_NUMBER_COLUMN)


def parse_files_in_parallel(
    process_group: ProcessGroup,
    paths: Sequence[StrPath | DatabaseQuery],
    options: InteractionReadOptions,
) -> list[TableSource]:
    """Parse the files under `paths` round-robin, and return the sources for rank 0 to read.

    Rank 0 itself reads a database, and partitioned files, whose column roles depend on all of them.
    """
    if any(map(to_database_query, paths)):
        return list(paths)
    local_paths = cast(Sequence[StrPath], paths)
    list_input_files(process_group, local_paths)  # checks that all ranks have the same files
    files = [file for path in local_paths for file in list_partitioned_files(path)]
    file_paths = [file.path for file in files if file.is_explicit or Path(file.path).stat().st_size]
    if len(file_paths) < 2 or options.sequences or any(file.partition_values for file in files):
        return list(paths)
    rank, world_size = process_group.rank, process_group.world_size
    tables: list[TableSource] = []
    for start in range(0, len(file_paths), world_size):
        path_batch = file_paths[start : start + world_size]
        local_path = path_batch[rank] if rank < len(path_batch) else None
        message = process_group.run_with_heartbeat(partial(_parse_file, local_path, options))
        messages = process_group.gather_messages("the parsed files", message)[: len(path_batch)]
        tables += process_group.run_with_heartbeat(partial(_deserialize_tables, messages))
    return tables


@translate_polars_errors()
def _parse_file(path: StrPath | None, options: InteractionReadOptions) -> Message:
    """Return the message for `_RemoteTable`, or a placeholder if this rank has no `path`."""
    if path is None:
        return [encode_json(None)] * 4
    is_column_name = create_column_name_predicate(*options.get_role_columns().values())
    table = next(open_tables([path], options.encoding, is_column_name))
    required_columns = set(infer_interaction_roles(table, options, False).values())
    for condition in parse_conditions(options.where):
        required_columns.add(table.resolve_column(condition.column, "where"))
    frame = table.read_columns(
        {str(table.all_columns.index(column)): column for column in required_columns}
    )
    metadata = encode_json([table.name, table.has_header])
    return metadata, *map(serialize_frame, (table.sample_rows, table.profile_rows, frame))


def _deserialize_tables(messages: list[Message]) -> list[_RemoteTable]:
    return [_RemoteTable(message) for message in messages]


@dataclass(frozen=True)
class _InteractionShard(Interactions):
    """The events of one rank's sequences, with the global statistics that a trainer requires."""

    global_item_counts: Int64Array = field(kw_only=True)
    is_globally_sequential: bool = field(kw_only=True)
    global_type_weights: FloatArray = field(kw_only=True)  # empty for uniform event weights

    @property
    def item_counts(self) -> Int64Array:
        return self.global_item_counts

    @property
    def is_sequential(self) -> bool:
        return self.is_globally_sequential

    @property
    def relative_type_weights(self) -> FloatArray | None:
        return self.global_type_weights if len(self.global_type_weights) else None


def scatter_interactions(
    process_group: ProcessGroup, interactions: Interactions | None
) -> Interactions:
    """Return this rank's shard of the `interactions` on rank 0. The other ranks pass None."""
    items, item_counts, is_sequential, type_weights = _broadcast_items(process_group, interactions)

    def select_events(rank: int) -> Message | None:
        if interactions is None:
            return None
        return _select_rank_events(interactions, rank, process_group.world_size)

    empty_message = [np.zeros(0, dtype) for dtype in _EVENT_DTYPES]
    for rank in range(process_group.world_size):
        events = process_group.run_on_rank_zero(partial(select_events, rank))
        message = process_group.send_message("the event scatter", events or empty_message, 0, rank)
        if rank == process_group.rank:
            sequence_ids, item_rows, weights, basket_ids, session_ids, event_types = message
    return _InteractionShard(
        users=Dictionary([]),
        items=items,
        sequence_count=int(sequence_ids[-1]) + 1,
        sequence_ids=sequence_ids,
        item_rows=item_rows,
        weights=weights,
        basket_ids=basket_ids,
        session_ids=session_ids,
        event_types=event_types if len(type_weights) else None,
        global_type_weights=type_weights,
        global_item_counts=item_counts,
        is_globally_sequential=is_sequential,
    )


def _broadcast_items(
    process_group: ProcessGroup, interactions: Interactions | None
) -> tuple[Dictionary, Int64Array, bool, FloatArray]:
    """Return rank 0's items, item counts, `is_sequential` and relative event type weights."""
    type_weights = None if interactions is None else interactions.relative_type_weights
    if type_weights is None:
        type_weights = np.zeros(0, np.float32)
    if interactions is None:  # the placeholders only declare the dtypes
        items, item_counts, is_sequential = Dictionary([], []), np.zeros(0, np.int64), False
    else:
        items, item_counts = interactions.items, interactions.item_counts
        is_sequential = interactions.is_sequential
    item_arrays = process_group.run_with_heartbeat(items.to_arrays)
    message = [*item_arrays.values(), item_counts, np.array([is_sequential]), type_weights]
    received_arrays = process_group.send_message("the item broadcast", message, 0)
    *key_arrays, global_counts, sequential_flags, global_type_weights = received_arrays
    global_items = Dictionary.from_arrays(dict(zip(item_arrays, key_arrays, strict=True)))
    return global_items, global_counts, bool(sequential_flags[0]), global_type_weights


def _select_rank_events(interactions: Interactions, rank: int, world_size: int) -> Message:
    # Sequences are sorted by activity. Each rank gets one of every `world_size`, at random offsets.
    sequence_count = interactions.sequence_count
    rank_offsets = np.random.default_rng(0).integers(
        world_size, size=sequence_count // world_size + 1
    )
    owner_ranks = np.arange(sequence_count) + rank_offsets.repeat(world_size)[:sequence_count]
    owner_ranks %= world_size
    event_indices = np.flatnonzero((owner_ranks == rank)[interactions.sequence_ids])
    sequence_ids, basket_ids, session_ids = (
        compute_run_ids(find_run_starts(ids[event_indices]))
        for ids in (interactions.sequence_ids, interactions.basket_ids, interactions.session_ids)
    )
    if not len(event_indices) or sequence_ids[-1] + 1 == len(event_indices):
        raise InputError(
            f"With {sequence_count:,} users or baskets on {world_size} ranks, rank {rank} has no "
            "sequence of two or more events; expected at least 1 per rank. Use fewer ranks."
        )
    item_rows, weights = interactions.item_rows[event_indices], interactions.weights[event_indices]
    event_types = np.zeros(0, np.uint8)
    if interactions.event_types is not None:
        event_types = interactions.event_types[event_indices]
    return sequence_ids, item_rows, weights, basket_ids, session_ids, event_types
