"""CRC-32 checksums of a stored file's header and arrays.

They are two metadata entries, which a reader without checksum support ignores. The header checksum
covers the other metadata and each array's name, dtype and shape, but not its offsets: it stays
valid when the safetensors library rewrites the file, and a wrong offset fails the array's checksum.
"""

import json
import mmap
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kinvec.errors import ModelFileError
from kinvec.typing import Array, NamedArrays, StrPath

_ARRAY_CHECKSUMS_KEY = "array_checksums"
_HEADER_CHECKSUM_KEY = "header_checksum"
_BLOCK_BYTES = 1 << 22


def iterate_blocks(array: Array) -> Iterator[memoryview]:
    """Yield the bytes of `array` in C order; a strided array is copied one block at a time."""
    for block in np.array_split(array, array.nbytes // _BLOCK_BYTES + 1):
        yield np.ascontiguousarray(block).data


def create_corruption_error(path: StrPath, reason: str) -> ModelFileError:
    """Return the `ModelFileError` that reports the file at `path` as corrupt for `reason`."""
    return ModelFileError(f"{path} is corrupt: {reason}. Restore it from a backup or retrain.")


def add_checksums(metadata: Mapping[str, str], arrays: NamedArrays) -> dict[str, str]:
    """Return `metadata` with the checksums of `arrays` and the header, replacing existing ones."""
    checksums = {name: _compute_crc(iterate_blocks(array)) for name, array in arrays.items()}
    new_metadata = {**metadata, _ARRAY_CHECKSUMS_KEY: json.dumps(checksums)}
    return new_metadata | {_HEADER_CHECKSUM_KEY: _compute_header_checksum(new_metadata, arrays)}


def read_array_checksums(metadata: Mapping[str, str], arrays: NamedArrays) -> dict[str, int] | None:
    """Return the checksums of `arrays` stored in `metadata`, or None if it has no checksums.

    Raises ValueError if the header does not match its checksum.
    """
    if _ARRAY_CHECKSUMS_KEY not in metadata and _HEADER_CHECKSUM_KEY not in metadata:
        return None
    stored_checksum = metadata.get(_HEADER_CHECKSUM_KEY)
    computed_checksum = _compute_header_checksum(metadata, arrays)
    if stored_checksum != computed_checksum:
        raise ValueError(
            "the header does not match its checksum: expected CRC-32 "
            f"{stored_checksum!r:.20}; got {computed_checksum!r}"
        )
    try:
        checksums = json.loads(metadata[_ARRAY_CHECKSUMS_KEY])
        return {name: checksums[name] for name in arrays}
    except (LookupError, TypeError, ValueError, RecursionError):
        raise ValueError(
            f"metadata entry {_ARRAY_CHECKSUMS_KEY!r} must be a JSON object with a checksum for "
            f"each array; got {metadata.get(_ARRAY_CHECKSUMS_KEY)!r:.100}"
        ) from None


def _compute_header_checksum(metadata: Mapping[str, str], arrays: NamedArrays) -> str:
    metadata_entries = {
        key: value for key, value in metadata.items() if key != _HEADER_CHECKSUM_KEY
    }
    array_layouts = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    return str(zlib.crc32(json.dumps([metadata_entries, array_layouts], sort_keys=True).encode()))


def _compute_crc(blocks: Iterable[memoryview]) -> int:
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
    return checksum


class ArrayExtent(NamedTuple):
    """An array's byte range in its file, and its stored checksum."""

    name: str
    start: int
    end: int
    checksum: int


class FileBuffer(mmap.mmap):
    """A stored file's bytes, with the array extents and checksums for deferred verification.

    Every array of the file references this object through `ndarray.base`, so `find_file_buffers`
    finds it from any model that shares one of those arrays.
    """

    path: StrPath
    is_file_backed: bool
    extents: list[ArrayExtent] | None = None  # None for a file without checksums
    _is_verified = False

    def verify_checksums(self) -> bool:
        """Raise `ModelFileError` on a mismatch; return whether the file has checksums.

        Only the first successful call reads the arrays.
        """
        if self.extents is None:
            return False
        if not self._is_verified:
            for extent in self.extents:
                if (checksum := _compute_crc(self._read_blocks(extent))) != extent.checksum:
                    reason = (
                        f"array {extent.name!r} does not match its checksum: expected CRC-32 "
                        f"{extent.checksum!r:.20}; got {checksum}"
                    )
                    raise create_corruption_error(self.path, reason)
            self._is_verified = True
        return True

    def release_pages(self) -> None:
        """Remove the pages read so far from this process's resident set. Arrays stay valid."""
        if self.is_file_backed and hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED)

    def _read_blocks(self, extent: ArrayExtent) -> Iterator[memoryview]:
        for block_start in range(extent.start, extent.end, _BLOCK_BYTES):
            yield memoryview(self)[block_start : min(block_start + _BLOCK_BYTES, extent.end)]
            self.release_pages()


def find_file_buffers(arrays: Iterable[Array]) -> set[FileBuffer]:
    """Return the buffers of the stored files that any of `arrays` is a view of."""
    file_buffers = set()
    for array in arrays:
        base_object: object = array
        while isinstance(base_object, np.ndarray | memoryview):
            base_object = (
                base_object.base if isinstance(base_object, np.ndarray) else base_object.obj
            )
        if isinstance(base_object, FileBuffer):
            file_buffers.add(base_object)
    return file_buffers


def verify_source_files(arrays: Iterable[Array]) -> bool:
    """Verify the checksums of the files that back `arrays`; return whether any has checksums."""
    has_checksums = False
    for file_buffer in find_file_buffers(arrays):
        has_checksums |= file_buffer.verify_checksums()
    return has_checksums
