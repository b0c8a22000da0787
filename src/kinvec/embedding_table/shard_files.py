"""Hash partitioning of a table over ranks, and the checkpoint directory of its shards."""

import json
import re
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from kinvec.data.dictionary import find_key_offsets
from kinvec.data.key_batches import EMPTY_MISSING_MASK, EMPTY_TEXT, compute_stable_hashes
from kinvec.embedding_table import checkpoint
from kinvec.embedding_table.checkpoint import RowSelection, TableMetadata
from kinvec.embedding_table.row_store import RowStore
from kinvec.errors import InputError, ModelFileError
from kinvec.kernels.hash_index import KeyBatch
from kinvec.model.serialization import read_kinvec_file
from kinvec.storage.atomic import write_atomically
from kinvec.typing import Int64Array, NamedArrays, StrPath, UInt8Array, UInt64Array

_MANIFEST_NAME = "table.json"
_SHARD_FILE_PATTERN = r"part-([0-9a-f]{16})-\d+-of-\d+\.kinvec"
_TEMPORARY_FILE_PATTERN = r"\.(part-[0-9a-f]{16}-.*|table\.json)\.[0-9a-f]{8}\.tmp"


def compute_owner_ranks(keys: KeyBatch, world_size: int) -> NDArray[np.uint16]:
    """Return the rank that owns each of `keys`, identically on all machines and in all releases."""
    return _map_hashes_to_ranks(compute_stable_hashes(keys), world_size)


def _map_hashes_to_ranks(hashes: UInt64Array, world_size: int) -> NDArray[np.uint16]:
    """Return the rank that owns each of `hashes`.

    Each rank owns a contiguous hash range, so resharding reads only a few files per rank.
    """
    return ((hashes >> 32) * world_size >> 32).astype(np.uint16)


def to_key_batch(ids: Int64Array, text_bytes: UInt8Array, is_text: bool) -> KeyBatch:
    """Return a batch of the 0xff-terminated `text_bytes` if `is_text`, or else of `ids`."""
    if not is_text:
        return KeyBatch(np.require(ids, None, ["C", "W"]), EMPTY_TEXT, EMPTY_MISSING_MASK, False)
    offsets = find_key_offsets(text_bytes)
    key_bytes = np.frombuffer(text_bytes[text_bytes != 0xFF].tobytes(), np.uint8)
    return KeyBatch(offsets - np.arange(len(offsets)), key_bytes, EMPTY_MISSING_MASK, True)


def make_shard_file_names(checkpoint_id: str, world_size: int) -> list[str]:
    """Return the file name of each rank's shard. `checkpoint_id` is 16 hexadecimal digits."""
    return [f"part-{checkpoint_id}-{rank}-of-{world_size}.kinvec" for rank in range(world_size)]


def commit_shard_files(directory: Path, file_names: list[str]) -> None:
    """Atomically write the manifest of `file_names`, and then delete all other shard files."""
    if missing_names := [name for name in file_names if not (directory / name).is_file()]:
        raise InputError(
            f"The checkpoint was not committed, because {directory / missing_names[0]} does not "
            "exist on rank 0. `path` must be a directory on a file system that all hosts share."
        )
    with write_atomically(directory / _MANIFEST_NAME) as file:
        file.write(json.dumps({"parts": file_names}, indent=1).encode())
    for path in directory.iterdir():
        is_table_file = re.fullmatch(f"{_SHARD_FILE_PATTERN}|{_TEMPORARY_FILE_PATTERN}", path.name)
        if is_table_file and path.name not in file_names:
            path.unlink(missing_ok=True)


def has_checkpoint(path: StrPath) -> bool:
    """Return whether `path` is a file, or a directory with a committed manifest."""
    return Path(path).is_file() or Path(path, _MANIFEST_NAME).exists()


def list_shard_files(path: StrPath) -> list[Path]:
    """Return the shard files of the directory `path`, or `path` itself if it is not a directory."""
    if not Path(path).is_dir():
        return [Path(path)]
    if not has_checkpoint(path):
        raise InputError(
            f"The directory {path} contains no table checkpoint: {_MANIFEST_NAME} is missing."
        )
    manifest_path = Path(path, _MANIFEST_NAME)
    try:
        file_names = json.loads(manifest_path.read_bytes())["parts"]
        match = re.fullmatch(_SHARD_FILE_PATTERN, file_names[0])
        if match and file_names == make_shard_file_names(match[1], len(file_names)):
            return [Path(path, name) for name in file_names]
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise ModelFileError(
        f"{manifest_path} is corrupt: expected a JSON object whose field 'parts' lists one "
        "part-ID-RANK-of-N.kinvec file per rank, in rank order."
    )


def read_shard(
    paths: list[Path], rank: int, world_size: int, scratch_directory: StrPath | None
) -> tuple[RowStore, int]:
    """Return the rows that `rank` owns among the shard files `paths`, and the step count."""
    row_store, file_count = None, len(paths)
    if file_count == world_size:
        paths = [paths[rank]]
    else:  # the files whose hash ranges may overlap that of `rank`
        first_file_index = max(rank * file_count // world_size - 1, 0)
        paths = paths[first_file_index : (rank + 1) * file_count // world_size + 1]
    for path in paths:
        file, arrays, info = read_kinvec_file(path, "table")
        metadata = cast(TableMetadata, info)
        try:
            row_store = row_store or checkpoint.create_empty_row_store(metadata, scratch_directory)
            selection = None
            if world_size not in (1, file_count):
                selection = _select_owned_rows(arrays, metadata["kind"] == "text", rank, world_size)
            checkpoint.append_arrays(
                row_store, arrays, metadata["steps"], selection, file.release_pages
            )
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise file.create_corruption_error(str(error)) from None
    assert row_store is not None
    checkpoint.rebuild_indexes(row_store)
    return row_store, metadata["steps"]


def _select_owned_rows(
    arrays: NamedArrays, is_text: bool, rank: int, world_size: int
) -> RowSelection:
    """Return the masks of the rows and admission candidates in `arrays` that `rank` owns."""
    keys = to_key_batch(arrays["ids"], arrays["text"], is_text)
    candidates = to_key_batch(arrays.get("waiting.ids", arrays["ids"][:0]), EMPTY_TEXT, False)
    if is_text:  # a string candidate is stored as its hash
        candidate_ranks = _map_hashes_to_ranks(candidates.values.view(np.uint64), world_size)
    else:
        candidate_ranks = compute_owner_ranks(candidates, world_size)
    return RowSelection(compute_owner_ranks(keys, world_size) == rank, candidate_ranks == rank)
