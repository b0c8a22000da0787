"""Named arrays in the safetensors layout, aligned for zero-copy access through a memory map.

The layout is an 8-byte header length, a JSON header, and the arrays without gaps. The safetensors
library copies arrays and does not align them; this module aligns them with named padding arrays.
"""

import json
import math
import mmap
import os
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from kinvec.errors import ModelFileError, TruncatedModelError
from kinvec.storage.atomic import is_mappable, write_atomically
from kinvec.storage.checksums import (
    ArrayExtent,
    FileBuffer,
    add_checksums,
    create_corruption_error,
    iterate_blocks,
    read_array_checksums,
    verify_source_files,
)
from kinvec.typing import Array, Json, NamedArrays, StrPath

_ALIGNMENT_BYTES = 64
_MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors library
_PADDING_PREFIX = "padding."
_NUMPY_DTYPES = {
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "I8": "|i1",
    "I32": "<i4",
    "I64": "<i8",
    "U8": "|u1",
    "U32": "<u4",
}
_SAFETENSORS_DTYPES = {numpy_dtype: name for name, numpy_dtype in _NUMPY_DTYPES.items()}


def write_tensors(path: StrPath, arrays: NamedArrays, metadata: Mapping[str, str]) -> None:
    """Atomically write `arrays` and `metadata` to `path`, with checksums.

    Arrays that are views of a stored file are first verified against that file's checksums, so
    that corrupt data never receives valid ones.
    """
    verify_source_files(arrays.values())
    header: dict[str, Json] = {"__metadata__": add_checksums(metadata, arrays)}
    padded_arrays = list(_insert_padding(arrays))
    offset = 0
    for name, array in padded_arrays:
        header[name] = {
            "dtype": _SAFETENSORS_DTYPES[array.dtype.str],
            "shape": array.shape,
            "data_offsets": (offset, offset + array.nbytes),
        }
        offset += array.nbytes
    header_bytes = json.dumps(header).encode()
    header_bytes += b" " * (-(8 + len(header_bytes)) % _ALIGNMENT_BYTES)
    with write_atomically(path) as file:
        file.write(len(header_bytes).to_bytes(8, "little") + header_bytes)
        for _, array in padded_arrays:
            file.writelines(iterate_blocks(array))


def _insert_padding(arrays: NamedArrays) -> Iterator[tuple[str, Array]]:
    """Yield the items of `arrays`, with a padding array before each one that needs alignment."""
    padding_bytes = 0
    for name, array in arrays.items():
        if padding_bytes:
            yield _PADDING_PREFIX + name, np.zeros(padding_bytes, np.uint8)
        yield name, array
        padding_bytes = -array.nbytes % _ALIGNMENT_BYTES


def has_tensor_layout(path: StrPath) -> bool:
    """Return whether the file at `path` starts with a safetensors header."""
    with Path(path).open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


class TensorFile:
    """An open safetensors file.

    The constructor parses `metadata` but no array entry, so that a caller can check the format
    version first. The file is memory-mapped if `memory_map` is true and `is_mappable(path)`;
    otherwise it is read into memory.
    """

    def __init__(self, path: StrPath, memory_map: bool = True) -> None:
        self._path, is_mapped = path, memory_map and is_mappable(path)
        with Path(path).open("rb") as file:
            self._file_size = os.fstat(file.fileno()).st_size
            header_size = int.from_bytes(file.read(8), "little")
            if header_size > _MAX_HEADER_BYTES:
                raise self.create_corruption_error(
                    f"the header size must be at most {_MAX_HEADER_BYTES:,} bytes; "
                    f"got {header_size:,}"
                )
            self._data_offset = 8 + header_size
            self._check_file_size(self._data_offset)
            try:
                self._entries = json.loads(file.read(header_size))
                self.metadata: dict[str, str] = dict(self._entries.pop("__metadata__", {}))
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                raise self.create_corruption_error(
                    f"the {header_size:,}-byte header must be a JSON object; parsing it raised "
                    f"{type(error).__name__}: {error!s:.100}"
                ) from None
            if is_mapped:
                self._buffer = FileBuffer(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                # An anonymous map is page-aligned, like a mapped file.
                self._buffer = FileBuffer(-1, self._file_size)
                file.seek(0)
                self._file_size = file.readinto(self._buffer)
            self._buffer.path, self._buffer.is_file_backed = path, is_mapped
            self._byte_array = np.frombuffer(memoryview(self._buffer).toreadonly(), np.uint8)

    def release_pages(self) -> None:
        """Remove the pages read so far from this process's resident set. Arrays stay valid."""
        self._buffer.release_pages()

    def read_arrays(self) -> dict[str, Array]:
        """Return read-only views of the arrays, after verifying only the header checksum."""
        array_names = [name for name in self._entries if not name.startswith(_PADDING_PREFIX)]
        arrays = {name: self._create_array_view(name) for name in array_names}
        try:
            checksums = read_array_checksums(self.metadata, arrays)
        except ValueError as error:
            raise self.create_corruption_error(str(error)) from None
        if checksums is not None:
            self._buffer.extents = [
                ArrayExtent(name, *self._get_byte_range(name), checksums[name])
                for name in array_names
            ]
        return arrays

    def verify_checksums(self) -> bool:
        """Return whether the file has checksums; raise `ModelFileError` on a mismatch."""
        self.read_arrays()
        return self._buffer.verify_checksums()

    def create_corruption_error(self, reason: str) -> ModelFileError:
        """Return the error that reports this file as corrupt because of `reason`."""
        return create_corruption_error(self._path, reason)

    def _get_byte_range(self, name: str) -> tuple[int, int]:
        start, end = self._entries[name]["data_offsets"]
        return self._data_offset + start, self._data_offset + end

    def _create_array_view(self, name: str) -> Array:
        try:
            header_entry = self._entries[name]
            start_offset, end_offset = self._get_byte_range(name)
            dtype, shape = np.dtype(_NUMPY_DTYPES[header_entry["dtype"]]), header_entry["shape"]
            if (
                start_offset >= self._data_offset
                and end_offset - start_offset == math.prod(shape) * dtype.itemsize
            ):
                self._check_file_size(end_offset)
                return self._byte_array[start_offset:end_offset].view(dtype).reshape(shape)
        except TruncatedModelError:
            raise
        except (ValueError, TypeError, KeyError):
            pass
        raise self.create_corruption_error(
            f"the header entry of array {name!r:.100} must have a supported dtype, and "
            f"data_offsets that match its shape; got {reprlib.repr(self._entries[name])}"
        )

    def _check_file_size(self, required_size: int) -> None:
        if self._file_size < required_size:
            raise TruncatedModelError(
                f"{self._path} is truncated: it has {self._file_size:,} bytes and needs at least "
                f"{required_size:,}. Restore it from a backup or retrain."
            )
