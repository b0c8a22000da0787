"""Serialization of an embedding table as named arrays and JSON metadata."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from kinvec.data.dictionary import find_key_offsets
from kinvec.embedding_table.row_store import RowStore
from kinvec.embedding_table.schema import (
    StoredTableSettings,
    TableSettings,
    get_candidate_views,
    get_row_views,
)
from kinvec.search.scalar_quantization import quantize_rows
from kinvec.typing import Array, BoolArray, NamedArrays, StrPath

_BLOCK_BYTES = 1 << 25  # bounds the temporary memory of a copy


class TableMetadata(TypedDict):
    """The JSON metadata of a checkpoint. The keys are part of the file format."""

    settings: StoredTableSettings
    steps: int
    kind: str  # the id type
    unsigned: bool
    share: NotRequired[list[int]]  # [rank, world size], in a pickle or `state_dict` only


class RowSelection(NamedTuple):
    """Masks over the rows and the admission candidates of a checkpoint."""

    row_mask: BoolArray
    candidate_mask: BoolArray


def to_metadata(row_store: RowStore, step_count: int) -> TableMetadata:
    """Return the metadata of a table that has taken `step_count` optimizer steps."""
    return {
        "settings": row_store.settings.to_stored(),
        "steps": step_count,
        "kind": row_store.id_type,
        "unsigned": row_store.is_unsigned,
    }


def get_array_views(row_store: RowStore) -> dict[str, Array]:
    """Return the arrays of a checkpoint as views of `row_store`."""
    array_views = get_row_views(row_store.rows, row_store.settings)
    for name, view in get_candidate_views(row_store.candidates).items():
        array_views[f"waiting.{name}"] = view
    return array_views | {"text": row_store.rows.text}


def quantize_arrays(row_store: RowStore) -> dict[str, Array]:
    """Return the ids, and the embeddings as int8 `codes` with per-row `scales`."""
    array_views = get_array_views(row_store)
    vectors = array_views["vectors"]
    codes, scales = np.empty(vectors.shape, np.int8), np.empty(len(vectors), np.float32)
    for block_slice in _iter_block_slices(vectors):
        codes[block_slice], scales[block_slice] = quantize_rows(
            vectors[block_slice].astype(np.float32)
        )
    return {
        "ids": array_views["ids"],
        "text": array_views["text"],
        "codes": codes,
        "scales": scales,
    }


def restore_row_store(
    arrays: NamedArrays, metadata: TableMetadata, scratch_directory: StrPath | None = None
) -> RowStore:
    """Deserialize a checkpoint. Raise KeyError, TypeError or ValueError if it is inconsistent."""
    row_store = create_empty_row_store(metadata, scratch_directory)
    append_arrays(row_store, arrays, metadata["steps"])
    rebuild_indexes(row_store)
    return row_store


def create_empty_row_store(metadata: TableMetadata, scratch_directory: StrPath | None) -> RowStore:
    """Return a row store with the settings and id type in `metadata`, and no rows."""
    row_store = RowStore(TableSettings.from_stored(metadata["settings"]), scratch_directory)
    row_store.id_type, row_store.is_unsigned = metadata["kind"], metadata["unsigned"]
    return row_store


def append_arrays(
    row_store: RowStore,
    arrays: NamedArrays,
    step_count: int,
    selection: RowSelection | None = None,
    release_pages: Callable[[], None] = lambda: None,
) -> None:
    """Append the rows and candidates in `arrays`, or a `selection` of them, to `row_store`.

    `release_pages` is called after each block, to free the memory-mapped source. The caller must
    call `rebuild_indexes` after the last append.
    """
    rows, candidates = row_store.rows, row_store.candidates
    is_quantized = "codes" in arrays
    # Arrays are grouped by what their first axis indexes: rows, string bytes or candidates.
    source_sizes = {
        "rows": len(arrays["ids"]),
        "text": len(arrays["text"]),
        "waiting": 0 if is_quantized else len(arrays["waiting.ids"]),
    }
    masks_by_group = {}
    if selection is not None:
        masks_by_group = {"rows": selection.row_mask, "waiting": selection.candidate_mask}
    has_text_ids = source_sizes["text"] or (row_store.id_type == "text" and source_sizes["rows"])
    if has_text_ids:
        key_offsets = find_key_offsets(arrays["text"])
        if not np.array_equal(key_offsets, np.append(arrays["ids"], source_sizes["text"])):
            raise ValueError(
                "array 'ids' must hold the start offsets of the keys in array 'text'; got "
                f"{source_sizes['rows']:,} offsets that do not match its {len(key_offsets) - 1:,} "
                "keys"
            )
        if selection is not None:
            masks_by_group["text"] = selection.row_mask.repeat(np.diff(key_offsets))

    old_sizes = {"rows": rows.row_count, "text": rows.text_size, "waiting": candidates.row_count}
    added_sizes = source_sizes | {
        axis_group: int(np.count_nonzero(masks_by_group[axis_group]))
        for axis_group in masks_by_group
    }
    rows.row_count += added_sizes["rows"]
    rows.text_size += added_sizes["text"]
    candidates.row_count += added_sizes["waiting"]
    for key_index in (rows, candidates):
        key_index.reserve_capacity(key_index.row_count, key_index.text_size)

    target_arrays = get_array_views(row_store)
    if is_quantized:
        target_arrays["stamps"][old_sizes["rows"] :] = step_count
        target_arrays = {name: target_arrays[name] for name in ("ids", "text", "vectors")}
    for name, target_array in target_arrays.items():
        prefix = name.partition(".")[0]
        axis_group = prefix if prefix in source_sizes else "rows"
        if is_quantized and name == "vectors":
            source_array, scales = arrays["codes"], arrays["scales"]
        else:
            source_array, scales = arrays[name], None
        expected_shape = source_sizes[axis_group], *target_array.shape[1:]
        if source_array.shape != expected_shape:
            raise ValueError(
                f"array {name!r} must have shape {expected_shape}; got {source_array.shape}"
            )
        _copy_blocks(
            source_array,
            scales,
            masks_by_group.get(axis_group),
            target_array[old_sizes[axis_group] :],
            release_pages,
        )
    if has_text_ids:
        key_offsets = find_key_offsets(rows.text[old_sizes["text"] :])
        target_arrays["ids"][old_sizes["rows"] :] = old_sizes["text"] + key_offsets[:-1]


def _copy_blocks(
    source: Array,
    scales: Array | None,
    mask: BoolArray | None,
    target: Array,
    release_pages: Callable[[], None],
) -> None:
    """Copy the rows of `source` that `mask` selects to `target`, dequantized by `scales`."""
    offset = 0
    for block_slice in _iter_block_slices(source):
        block_values = (
            source[block_slice]
            if scales is None
            else source[block_slice] * scales[block_slice, None]
        )
        if mask is not None:
            block_values = block_values[mask[block_slice]]
        target[offset : offset + len(block_values)] = block_values
        offset += len(block_values)
        release_pages()


def rebuild_indexes(row_store: RowStore) -> None:
    """Rebuild the hash slots of `row_store` after `append_arrays`."""
    row_store.rows.rebuild_slots()
    row_store.candidates.rebuild_slots()


def _iter_block_slices(array: Array) -> Iterator[slice]:
    block_size = _BLOCK_BYTES // max(array[:1].nbytes, 1) + 1
    return (slice(start, start + block_size) for start in range(0, len(array), block_size))
