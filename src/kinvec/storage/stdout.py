"""The output path `-`, which means standard output."""

import codecs
import io
import re
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import BinaryIO, TextIO, cast

from kinvec.errors import InputError
from kinvec.storage.urls import mask_passwords

# Control and bidirectional formatting characters, which a terminal would interpret.
CONTROL_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

_RESERVED_STREAM: ContextVar[TextIO] = ContextVar("reserved_stdout")
_BINARY_OUTPUT_MESSAGE = (
    "The output is binary, but the output path is '-' and standard output is a terminal. "
    "Redirect standard output, or pass a file path."
)


def is_stdout(path: object) -> bool:
    """Return whether `path` is the string "-". `Path("-")` and "./-" name a file."""
    return isinstance(path, str) and path == "-"


def describe_output(path: object) -> str:
    """Return `path` as text for messages, or "standard output" if `path` is "-"."""
    return "standard output" if is_stdout(path) else mask_passwords(str(path))


def escape_control_characters(text: str, allowed_characters: str = "") -> str:
    """Return `text` with its control characters escaped, except `allowed_characters`."""

    def escape_match(match: re.Match[str]) -> str:
        character = match[0]
        return character if character in allowed_characters else ascii(character)[1:-1]

    return CONTROL_CHARACTERS.sub(escape_match, text)


def check_binary_stdout() -> None:
    """Raise `InputError` if standard output does not accept binary data."""
    if _is_text_only(_RESERVED_STREAM.get(sys.stdout)):
        raise InputError(_BINARY_OUTPUT_MESSAGE)


@contextmanager
def reserve_stdout() -> Iterator[None]:
    """Redirect `print` to standard error, so that only `open_stdout` writes to standard output."""
    context_token = _RESERVED_STREAM.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _RESERVED_STREAM.reset(context_token)


@contextmanager
def open_stdout() -> Iterator[BinaryIO]:
    """Yield a binary file that writes to standard output. A terminal gets only escaped text."""
    stream = _RESERVED_STREAM.get(sys.stdout)
    stream.flush()
    with _StdoutWriter(stream) as writer:
        try:
            yield cast("BinaryIO", writer)
        finally:
            if writer.write_error is not None:  # Polars wraps the original exception
                raise writer.write_error
    stream.flush()


def _is_text_only(stream: TextIO) -> bool:
    """Return whether `stream` is a terminal or, as in a notebook, has no binary buffer."""
    return stream.isatty() or not hasattr(stream, "buffer")


class _StdoutWriter(io.RawIOBase):
    """A non-seekable binary writer on `stream`. Closing it leaves `stream` open."""

    write_error: Exception | None = None

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_text_only = stream, _is_text_only(stream)
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        content = bytes(data)
        try:
            if self._is_text_only:
                self._write_text(content)
            else:
                self._write_bytes(content)
        except (OSError, InputError) as error:
            self.write_error = error
            raise
        return len(content)

    def _write_bytes(self, content: bytes) -> None:
        remaining_bytes = memoryview(content)
        while (
            remaining_bytes
        ):  # under `python -u` the buffer is a raw file, which may write only part
            remaining_bytes = remaining_bytes[self._stream.buffer.write(remaining_bytes) :]

    def _write_text(self, content: bytes) -> None:
        try:
            decoded_text = self._decoder.decode(content)
        except UnicodeDecodeError:
            raise InputError(_BINARY_OUTPUT_MESSAGE) from None
        if "\0" in decoded_text:
            raise InputError(_BINARY_OUTPUT_MESSAGE)
        self._stream.write(escape_control_characters(decoded_text, allowed_characters="\t\n"))
