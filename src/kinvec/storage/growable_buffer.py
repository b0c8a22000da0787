"""A byte buffer that grows by remapping anonymous memory or a temporary file, without copying."""

import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from kinvec.typing import StrPath, UInt8Array

_HUGE_PAGE_BYTES = 1 << 21


class GrowableBuffer:
    """A zero-initialized buffer whose pages are allocated when they are first written.

    If `directory` is given, the buffer is backed by an unnamed temporary file in that directory,
    which is deleted when the buffer is garbage-collected.
    """

    def __init__(self, directory: StrPath | None = None) -> None:
        self.byte_array: UInt8Array = np.zeros(0, np.uint8)
        self._memory_map: mmap.mmap | None = None
        self._file: BinaryIO | None = None
        if directory is not None:
            self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    def reserve_bytes(self, byte_count: int) -> None:
        """Grow `byte_array` to at least `byte_count` bytes. A live view of it forces a copy."""
        old_capacity = len(self.byte_array)
        if byte_count <= old_capacity:
            return
        new_capacity = max(byte_count, old_capacity + old_capacity // 2)
        new_capacity += -new_capacity % (
            _HUGE_PAGE_BYTES if new_capacity > _HUGE_PAGE_BYTES else mmap.PAGESIZE
        )
        self.byte_array = np.zeros(0, np.uint8)  # releases this object's own view of the map
        try:
            if self._file is None:
                self._memory_map = _resize_anonymous_map(self._memory_map, new_capacity)
            else:
                self._memory_map = _extend_and_map_file(self._file, new_capacity)
        finally:
            if self._memory_map is not None:
                self.byte_array = np.frombuffer(self._memory_map, np.uint8)


def _resize_anonymous_map(memory_map: mmap.mmap | None, capacity: int) -> mmap.mmap:
    """Resize `memory_map` in place if possible, else return a copy of `capacity` bytes."""
    if memory_map is not None:
        # BufferError means that a view is live. Without mremap, as on macOS, `resize` raises
        # SystemError on Python 3.14 and does not exist on 3.15.
        with suppress(BufferError, SystemError, AttributeError):
            memory_map.resize(capacity)
            _request_huge_pages(memory_map)
            return memory_map
    if hasattr(mmap, "MAP_PRIVATE"):
        new_map = mmap.mmap(-1, capacity, flags=mmap.MAP_PRIVATE)
    else:
        new_map = mmap.mmap(-1, capacity)
    _request_huge_pages(new_map)
    if memory_map is not None:
        new_map[: len(memory_map)] = memory_map
    return new_map


def _extend_and_map_file(file: BinaryIO, capacity: int) -> mmap.mmap:
    if hasattr(os, "posix_fallocate"):  # a full disk then raises OSError, not a later SIGBUS
        os.posix_fallocate(file.fileno(), 0, capacity)
    file.truncate(capacity)
    return mmap.mmap(file.fileno(), capacity)


def _request_huge_pages(memory_map: mmap.mmap) -> None:
    """Request huge pages, because random row access causes a TLB miss per row with small pages."""
    if len(memory_map) > _HUGE_PAGE_BYTES:
        with suppress(AttributeError, OSError):
            memory_map.madvise(mmap.MADV_HUGEPAGE)
