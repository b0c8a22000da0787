"""Atomic file writes: an error or a killed process leaves the existing file intact."""

import io
import os
import shutil
import stat
from collections.abc import Buffer, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kinvec.errors import InputError
from kinvec.storage.stdout import is_stdout, open_stdout
from kinvec.storage.urls import reject_url
from kinvec.typing import StrPath

COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}

_CAN_REPLACE_MAPPED_FILES = os.name != "nt"


class FileSignature(NamedTuple):
    """The `stat` fields that detect a modification or replacement of a file."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


_guarded_signatures: dict[Path, FileSignature | None] = {}  # filled by `guard_model_rewrite`
_temporary_paths: set[Path] = set()  # the temporary files of the atomic writes in progress


def get_file_signature(path: StrPath) -> FileSignature | None:
    """Return the signature of the file at `path`, or None if `stat` fails."""
    try:
        stat_result = Path(path).stat()
    except OSError:
        return None
    return FileSignature(
        stat_result.st_ino, stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns
    )


@contextmanager
def guard_model_rewrite(path: StrPath, output_path: StrPath | None) -> Iterator[None]:
    """Guard a block that reads `path` and writes `output_path`, if those are the same file.

    Inside the block, `write_atomically` fails if another process has modified the file since the
    block began, and `is_mappable` reports whether a memory map would prevent replacing it.
    """
    resolved_path = Path(path).resolve()
    if output_path is None or Path(output_path).resolve() != resolved_path:
        yield
        return
    _guarded_signatures[resolved_path] = get_file_signature(path)
    try:
        yield
    finally:
        _guarded_signatures.pop(resolved_path, None)


def is_mappable(path: StrPath) -> bool:
    """Return False inside `guard_model_rewrite(path)` if a mapped file cannot be replaced."""
    return _CAN_REPLACE_MAPPED_FILES or Path(path).resolve() not in _guarded_signatures


def check_output_path(path: StrPath, input_paths: Iterable[StrPath] = ()) -> None:
    """Raise `InputError` if `path` is not writable, or is the same file as one of `input_paths`."""
    if is_stdout(path):
        return
    reject_url(path)
    output_path = Path(path)
    if output_path.is_dir():
        raise InputError(f"The output path {path} is a directory; expected a file path.")
    if _is_special_file(output_path):
        return
    output_directory, file_exists = output_path.resolve().parent, output_path.exists()
    if not output_directory.is_dir():
        raise InputError(f"Cannot write {path}: the directory {output_directory} does not exist.")
    if not os.access(output_directory, os.W_OK) or (
        file_exists and not os.access(output_path, os.W_OK)
    ):
        raise InputError(f"Cannot write {path}: permission denied.")
    if file_exists and any(
        Path(input_path).exists() and output_path.samefile(input_path) for input_path in input_paths
    ):
        raise InputError(f"The output path {path} is also an input. Use a different output path.")


def _is_special_file(path: Path) -> bool:
    """Return whether `path` exists and is not a regular file, such as a pipe or a device."""
    return path.exists() and not stat.S_ISREG(path.stat().st_mode)


class _OutputFile(io.FileIO):
    """An unbuffered file whose `write` either writes all its data or records the error.

    The file descriptor is hidden, because Polars and NumPy would write to it directly and discard
    `errno`. Without buffering, a full disk is detected before any file of a set is renamed.
    """

    write_error: OSError | None = None

    def write(self, data: Buffer) -> int:
        data_view = memoryview(data)
        remaining_bytes = data_view.cast("B") if data_view.nbytes else memoryview(b"")
        try:
            while remaining_bytes:
                remaining_bytes = remaining_bytes[super().write(remaining_bytes) :]
        except OSError as error:
            self.write_error = error
            raise
        return data_view.nbytes

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")

    def sync_to_disk(self) -> None:
        """Call `fsync` on the file."""
        os.fsync(super().fileno())


@contextmanager
def _open_output_file(path: Path, mode: str, display_path: str) -> Iterator[_OutputFile]:
    """Open `path`, and re-raise a write error even if a library has caught or wrapped it."""
    with _OutputFile(path, mode) as file:
        try:
            yield file
        finally:
            if file.write_error is not None:
                file.write_error.filename = display_path
                raise file.write_error


def remove_temporary_files() -> None:
    """Delete the temporary files of incomplete writes, before an exit that skips cleanup."""
    for temporary_path in list(_temporary_paths):
        with suppress(OSError):
            temporary_path.unlink()


def _check_unmodified(resolved_path: Path, display_path: StrPath) -> None:
    """Raise `InputError` if `resolved_path` has changed since `guard_model_rewrite` began."""
    if resolved_path not in _guarded_signatures:
        return
    if get_file_signature(resolved_path) != _guarded_signatures[resolved_path]:
        raise InputError(
            f"{display_path} was modified by another process after it was read, and was not "
            "overwritten. Run the command again."
        )


@contextmanager
def write_atomically(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a temporary file, and if the block succeeds, `fsync` it and rename it to `path`.

    A symbolic link is followed, and an existing file's permissions are preserved. A pipe or device
    is written directly, as is standard output if `path` is "-".
    """
    if is_stdout(path):
        with open_stdout() as stdout:
            yield stdout
        return
    check_output_path(path)
    if _is_special_file(Path(path)):
        with _open_output_file(Path(path), "wb", str(path)) as stream:
            yield stream
        return
    output_path = Path(path).resolve()
    temporary_path = output_path.with_name(f".{output_path.name[:50]}.{os.urandom(4).hex()}.tmp")
    _temporary_paths.add(temporary_path)
    try:
        with _open_output_file(temporary_path, "xb", str(path)) as file:
            if output_path.exists():
                shutil.copymode(output_path, temporary_path)
            yield file
            file.sync_to_disk()
        _check_unmodified(output_path, path)
        temporary_path.replace(output_path)
    except OSError as error:
        if error.filename is None and error.errno:
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
        _temporary_paths.discard(temporary_path)


@contextmanager
def write_compressed_atomically(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a file that atomically replaces `path`, compressed according to its suffix.

    The compression suffixes are the keys of `COMPRESSION_MODULES`.
    """
    module_name = COMPRESSION_MODULES.get(Path(path).suffix.lower())
    with write_atomically(path) as file:
        if module_name is None:
            yield file
        else:
            with import_module(module_name).open(file, "wb") as compressed_file:
                yield compressed_file


def get_format_suffix(path: StrPath) -> str:
    """Return the lowercase suffix of `path`, ignoring a trailing compression suffix."""
    file_name = Path(Path(path).name.lower())
    if file_name.suffix in COMPRESSION_MODULES:
        return file_name.with_suffix("").suffix
    return file_name.suffix
