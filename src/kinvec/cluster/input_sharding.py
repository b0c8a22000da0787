"""The input files of a distributed job, and each rank's byte range of a text corpus."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kinvec.distributed.process_group import ProcessGroup
from kinvec.errors import InputError, NotTextError
from kinvec.io.tabular.decoding import TextFile
from kinvec.io.tabular.files import STDIN, list_files, read_blocks
from kinvec.text.chunking import CHUNK_LENGTH, split_into_chunks
from kinvec.training.checkpoint import compute_fingerprint
from kinvec.typing import StrPath

_LINE_SEARCH_BYTES = 1 << 16  # the block size of the search for a newline, or else a space


class InputFile(NamedTuple):
    """The path and the size of one input file."""

    path: StrPath
    byte_count: int


def list_input_files(process_group: ProcessGroup, paths: Sequence[StrPath]) -> list[InputFile]:
    """Return the files under `paths`. Raise InputError if the list differs between ranks."""

    def list_local_files() -> list[InputFile]:
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise InputError(
                    "In distributed training, each of `paths` must be a path; got "
                    f"{type(path).__name__}."
                )
        return [
            InputFile(file_path, _get_file_size(file_path))
            for path in paths
            for file_path in list_files(path)
        ]

    files = process_group.run_with_heartbeat(list_local_files)
    fingerprint = compute_fingerprint([(Path(file.path).name, file.byte_count) for file in files])
    process_group.require_equal("their input files", fingerprint)
    return files


def _get_file_size(path: StrPath) -> int:
    if path == STDIN or not Path(path).is_file():
        raise InputError(
            "Distributed training requires regular files or directories, not standard input or a "
            f"pipe; got {os.fspath(path)!r}."
        )
    return Path(path).stat().st_size


class TextShard:
    """This rank's byte range of the concatenated files, as strings that end at token boundaries.

    After iteration, `encodings` maps the index of each file read to its encoding, or to None for a
    binary file.
    """

    def __init__(
        self,
        process_group: ProcessGroup,
        paths: Sequence[StrPath],
        encoding: str | None,
        pretokenized: bool,
    ) -> None:
        self.files = list_input_files(process_group, paths)
        self.encodings: dict[int, str | None] = {}
        total_bytes = sum(file.byte_count for file in self.files)
        rank, world_size = process_group.rank, process_group.world_size
        self._byte_range = total_bytes * rank // world_size, total_bytes * (rank + 1) // world_size
        self._explicit_paths, self._encoding, self._pretokenized = paths, encoding, pretokenized

    def __iter__(self) -> Iterator[str]:
        file_offset = 0
        for file_index, file in enumerate(self.files):
            start, stop = (
                min(max(byte_offset - file_offset, 0), file.byte_count)
                for byte_offset in self._byte_range
            )
            if start < stop:
                yield from self._read_byte_range(file_index, start, stop)
            file_offset += file.byte_count

    def _read_byte_range(self, file_index: int, start: int, stop: int) -> Iterator[str]:
        path, byte_count = self.files[file_index]
        file = TextFile(path, self._encoding)
        text_blocks = iter(file)
        try:
            text_blocks = itertools.chain(
                [next(text_blocks)], text_blocks
            )  # the first block sets the encoding
        except NotTextError as error:
            if path in self._explicit_paths:
                raise
            if start == 0:
                logging.getLogger("kinvec").warning("%s It was skipped.", error)
            self.encodings[file_index] = None
            return
        if stop - start == byte_count:
            yield from split_into_chunks(text_blocks, self._pretokenized)
        elif _is_seekable_text(path, file.encoding):
            encoding = self._encoding or (None if file.encoding == "ascii" else file.encoding)
            file = _TextFileRange(path, encoding, start, stop)
            yield from split_into_chunks(file, self._pretokenized)
        else:  # every rank decodes the file, but the slower tokenization is still sharded
            for chunk in split_into_chunks(text_blocks, self._pretokenized):
                chunk_start = _find_boundary(chunk, len(chunk) * start // byte_count)
                chunk_stop = _find_boundary(chunk, len(chunk) * stop // byte_count)
                yield chunk[chunk_start:chunk_stop]
        self.encodings[file_index] = file.encoding


def _is_seekable_text(path: StrPath, encoding: str) -> bool:
    """Return whether `path` is uncompressed, and `encoding` has ASCII newlines and spaces."""
    with Path(path).open("rb") as file:
        is_uncompressed = file.read(16) == next(read_blocks(path, 16))
    return is_uncompressed and b"\n a".decode(encoding, "ignore") == "\n a"


def _find_boundary(text: str, offset: int) -> int:
    """Return the index of the first line or word start from `offset`, or else `len(text)`."""
    if offset == 0:
        return 0
    for delimiter in "\n\r 。":
        if (delimiter_index := text.find(delimiter, offset - 1)) >= 0:
            return delimiter_index + 1
    return len(text)


class _TextFileRange(TextFile):
    """The lines of a file that start between the byte offsets `start` and `stop`."""

    def __init__(self, path: StrPath, encoding: str | None, start: int, stop: int) -> None:
        super().__init__(path, encoding)
        self._start, self._stop = self._find_line_start(start), self._find_line_start(stop)
        if start:
            self.name += f" (counting from byte {self._start:,})"

    def _find_line_start(self, byte_offset: int) -> int:
        """Return the first line start at or after `byte_offset`. A long line splits at a space."""
        if byte_offset == 0:
            return 0
        with Path(self._path).open("rb") as file:
            file.seek(byte_offset - 1)
            while block := file.read(_LINE_SEARCH_BYTES):
                for delimiter in (b"\n", b"\r", b" "):
                    if (delimiter_index := block.find(delimiter)) >= 0:
                        return file.tell() - len(block) + delimiter_index + 1
            return file.tell()

    def _read_blocks(self) -> Iterator[bytes]:
        with Path(self._path).open("rb") as file:
            file.seek(self._start)
            while block := file.read(min(CHUNK_LENGTH, max(self._stop - file.tell(), 0))):
                yield block
