"""Listing of input files, and reading of their bytes with transparent decompression."""

import errno
import glob
import io
import os
import re
import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path
from typing import IO, TYPE_CHECKING

from kinvec.errors import InputError
from kinvec.storage.urls import mask_passwords, reject_url
from kinvec.typing import StrPath

if TYPE_CHECKING:
    from zipfile import ZipFile

STDIN = "-"
PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\x03\x04"

_SQLITE_MAGIC = b"SQLite format 3\0"
# The prefix ~$ marks a lock file of Microsoft Office.
_HIDDEN_FILE_NAME_PATTERN = re.compile(r"(?i)\.|~\$|(thumbs\.db|desktop\.ini)$")
_MODEL_FILE_NAME_PATTERN = re.compile(r"\.kinvec(\.checkpoint(\.[0-9a-f]{8})?)?$")
_DOCUMENTATION_FILE_NAME_PATTERN = re.compile(r"(?i)(readme|licen[cs]e)(\.(txt|md|rst|pdf|html))?$")
_GLOB_WILDCARD_PATTERN = re.compile(r"[*?\[]")
_MAGIC_PATTERNS_BY_MODULE = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8)",
    "lzma": rb"\xfd7zXZ\0",
    # A data frame, or the skippable frame that pzstd writes first.
    "compression.zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
}


def format_source_name(path: StrPath) -> str:
    """Return the name of `path` for use in messages."""
    return "standard input" if path == STDIN else str(path)


def is_regular_file(path: StrPath) -> bool:
    """Return whether `path` is a file that can be read twice, unlike a pipe or standard input."""
    return path != STDIN and Path(path).is_file()


def list_files(path: StrPath) -> list[StrPath]:
    """Return `[path]` for a file, or else the files of a directory or glob pattern, by name.

    Directories are searched recursively, without hidden files and kinvec's own model files. A path
    that exists is never a pattern.
    """
    return _list_files(path, skipped_prefixes=())


def list_table_files(path: StrPath) -> list[StrPath]:
    """Return `list_files(path)`, without metadata such as _SUCCESS and _temporary/."""
    if Path(path, "_delta_log").is_dir():
        raise InputError(
            f"{path} is a Delta Lake table, whose files may include deleted rows. Export it as "
            "Parquet, or in Python, pass polars.read_delta(path)."
        )
    return _list_files(path, skipped_prefixes=("_",))


def get_root_directory(path: StrPath) -> Path:
    """Return `path` if it exists, or else the directory above the pattern's first wildcard."""
    root = Path(path)
    while not root.exists() and _GLOB_WILDCARD_PATTERN.search(str(root)):
        root = root.parent
    return root


def _list_files(path: StrPath, skipped_prefixes: tuple[str, ...]) -> list[StrPath]:
    reject_url(path)
    if path == STDIN or (Path(path).exists() and not Path(path).is_dir()):
        return [path]

    def is_skipped(name: str) -> bool:
        is_hidden = _HIDDEN_FILE_NAME_PATTERN.match(name) or name.startswith(skipped_prefixes)
        return bool(is_hidden or _MODEL_FILE_NAME_PATTERN.search(name))

    pending_paths = [Path(path)]
    if not Path(path).exists():
        root_directory = get_root_directory(path)
        matches = glob.glob(  # noqa: PTH207
            str(Path(path).relative_to(root_directory)), root_dir=root_directory, recursive=True
        )
        pending_paths = [
            root_directory / match
            for match in matches
            if not any(map(is_skipped, Path(match).parts))
        ]
        pending_paths.sort(reverse=True)
        if not pending_paths:
            display_path = mask_passwords(str(path))[:300]
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), display_path)
    file_paths: dict[StrPath, None] = {}  # "**" matches a file and its directory too
    visited_directories = set()  # symbolic links may form a cycle
    while pending_paths:
        entry = pending_paths.pop()
        if entry.is_file():
            file_paths[entry] = None
        elif entry.is_dir() and entry.resolve() not in visited_directories:
            visited_directories.add(entry.resolve())
            children = (child for child in entry.iterdir() if not is_skipped(child.name))
            pending_paths += sorted(children, key=lambda child: child.name, reverse=True)
    if not file_paths:
        raise InputError(
            f"The directory {path} contains no files; expected at least 1 non-hidden file."
        )
    return list(file_paths)


def read_magic_bytes(path: StrPath, byte_count: int = 4) -> bytes:
    """Return the first `byte_count` bytes of a regular file, or none if it cannot be reread."""
    if not is_regular_file(path):
        return b""
    with Path(path).open("rb") as file:
        return file.read(byte_count)


def is_sqlite_file(path: StrPath) -> bool:
    """Return whether `path` is a SQLite database."""
    return read_magic_bytes(path, len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def read_content_magic_bytes(path: StrPath) -> bytes:
    """Return `read_magic_bytes(path)`, or for a zip archive of one file, those of that file."""
    magic_bytes = read_magic_bytes(path)
    if magic_bytes != ZIP_MAGIC:
        return magic_bytes
    with closing(read_blocks(path, len(magic_bytes))) as blocks:
        return next(blocks, b"")


def read_content(path: StrPath) -> bytes:
    """Return all decompressed bytes of `path`."""
    return b"".join(read_blocks(path, 1 << 24))


def read_blocks(path: StrPath, block_size: int) -> Generator[bytes, None, None]:
    """Yield the decompressed bytes of a file or of standard input, `block_size` at a time.

    The compression format is detected from the content, not from the file name. A zip archive is
    decompressed only if it has exactly one data file.
    """
    reject_url(path)
    with ExitStack() as exit_stack:
        raw_file = (
            sys.stdin.buffer if path == STDIN else exit_stack.enter_context(Path(path).open("rb"))
        )
        file_prefix = raw_file.peek(10) if isinstance(raw_file, io.BufferedReader) else b""
        module_name = _detect_compression(file_prefix)
        is_archive = file_prefix.startswith(ZIP_MAGIC) and is_regular_file(path)
        file: IO[bytes] = raw_file
        try:
            if module_name:
                file = exit_stack.enter_context(import_module(module_name).open(raw_file))
            elif is_archive and len(member_names := list_archive_members(path)) == 1:
                archive = exit_stack.enter_context(_open_archive(path))
                file = exit_stack.enter_context(archive.open(member_names[0]))
            while block := file.read(block_size):
                yield block
        except Exception as error:  # each decompressor raises its own exception types
            if not module_name and not is_archive:
                raise
            cause = "encrypted, truncated or corrupt" if is_archive else "truncated or corrupt"
            raise InputError(
                f"Cannot decompress {format_source_name(path)}: the file is {cause} "
                f"({error!s:.100})."
            ) from None


def list_archive_members(path: StrPath) -> list[str]:
    """Return the names of the data files in the zip archive `path`; none if it is corrupt."""
    from zipfile import BadZipFile

    try:
        with _open_archive(path) as archive:
            return list(filter(_is_data_member, archive.namelist()))
    except BadZipFile:
        return []


def _open_archive(path: StrPath) -> "ZipFile":
    from zipfile import ZipFile

    return ZipFile(path)


def _is_data_member(member_name: str) -> bool:
    """Return False for a directory, a hidden file such as those in __MACOSX/, or documentation."""
    name = member_name.rpartition("/")[2]
    return bool(name) and not (
        _HIDDEN_FILE_NAME_PATTERN.match(name) or _DOCUMENTATION_FILE_NAME_PATTERN.match(name)
    )


def _detect_compression(prefix: bytes) -> str | None:
    """Return the name of the module that decompresses a file that starts with `prefix`, if any."""
    for module_name, pattern in _MAGIC_PATTERNS_BY_MODULE.items():
        if re.match(pattern, prefix):
            return module_name
    return None
