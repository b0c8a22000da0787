"""Text decoding: one encoding detection by chardet, followed by strict incremental decoding."""

import codecs
import itertools
import re
from collections.abc import Iterator

from kinvec.errors import InputError, NotTextError
from kinvec.io.tabular.files import format_source_name, read_blocks
from kinvec.typing import StrPath

_CANDIDATE_ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "gb18030",
    "big5",
    "cp1252",
]
# Without these candidates, chardet would report Korean and Japanese text as GB18030.
_UNSUPPORTED_ENCODINGS = ["euc_kr", "shift_jis_2004"]
# chardet's confidence grows with the sample. Three Chinese words give about 0.07, and Big5 that
# only GB18030 can decode under 0.01. For cp1252, a lone "£5" gives 0.001 and corrupt GBK 0.00001.
_MIN_CONFIDENCE, _MIN_CP1252_CONFIDENCE = 0.02, 0.0002
# cp1252 also decodes UTF-8 that has an invalid byte, with "Ã©" for "é" and "â€™" for an apostrophe.
_UTF8_SEQUENCE_PATTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80")
_WORD_DELIMITER_PATTERN = re.compile(rb"[\s,;]")  # no multibyte character contains these bytes
# Group 1 is a four-byte GB18030 character, which contains digits.
_NUMBER_PATTERN = re.compile(rb"((?:[\x81-\xfe][0-9]){2})|[0-9]+")
_BINARY_CONTENT_PATTERN = re.compile(rb"\0|\A(\xff\xfe|\xfe\xff|%PDF)")  # or UTF-16
_BLOCK_SIZE = 1 << 18
_MAX_SAMPLE_SIZE = 1 << 16  # the number of bytes that chardet reads
_MAX_BUFFERED_BLOCK_COUNT = 64  # while the sample is collected
_LONG_ASCII_RUN_PATTERN = re.compile(rb"([\x01-\x7f]{40})[\x01-\x7f]+([\x01-\x7f]{40})")
_BYTE_ORDER_MARK = "\ufeff"


def validate_encoding(encoding: str) -> None:
    """Raise InputError unless `encoding` names a text codec."""
    try:
        b"0".decode(encoding, "ignore")
    except LookupError:
        raise InputError(
            f"`encoding` must be a text encoding, such as utf-8 or gb18030; got {encoding!r}."
        ) from None


def detect_encoding(sample: bytes, source_name: str) -> str | None:
    """Return the encoding of `sample`, or None if chardet cannot identify a supported one.

    For binary data, NotTextError names `source_name`.
    """
    import chardet

    detection = chardet.detect(
        sample,
        max_bytes=_MAX_SAMPLE_SIZE,
        include_encodings=_CANDIDATE_ENCODINGS + _UNSUPPORTED_ENCODINGS,
        prefer_superset=True,
        compat_names=False,
        no_match_encoding="utf-8",  # decoding then fails, and reports the line number
    )
    encoding = detection["encoding"]
    if encoding is None:
        raise NotTextError(
            f"{source_name} is not text; its detected MIME type is {detection['mime_type']}."
        )
    if encoding == "cp1252":
        is_known = detection["confidence"] >= _MIN_CP1252_CONFIDENCE
        return encoding if is_known and not _UTF8_SEQUENCE_PATTERN.search(sample) else None
    is_known = detection["confidence"] >= _MIN_CONFIDENCE
    return encoding if is_known and encoding not in _UNSUPPORTED_ENCODINGS else None


def _select_distinct_words(sample: bytes) -> bytes:
    """Return the distinct non-ASCII words of `sample`, with 0 for each number in them.

    Repeated values and ASCII text would dominate chardet's statistics.
    """
    if _BINARY_CONTENT_PATTERN.search(sample):
        return sample
    *words, last_word = _WORD_DELIMITER_PATTERN.split(sample)  # the last may end inside a character
    non_ascii_words = dict.fromkeys(itertools.filterfalse(bytes.isascii, words))
    normalized_sample = _NUMBER_PATTERN.sub(
        lambda match: match[1] or b"0", b" ".join(non_ascii_words)
    )
    # chardet scores byte pairs, so a lone symbol, such as a dash, needs the spaces around it.
    words = [
        word.center(3) if len(word) == 1 else word
        for word in dict.fromkeys(normalized_sample.split())
    ]
    return b"\n".join([*words, b"" if last_word.isascii() else last_word])


def normalize_newlines(text: str) -> str:
    """Convert line endings to line feeds, and remove BOM, NUL and Ctrl-Z characters.

    Padding and file concatenation leave these characters inside a file.
    """
    for character in f"{_BYTE_ORDER_MARK}\0\x1a":
        if character in text:
            text = text.replace(character, "")
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    return re.sub("\r\n?", "\n", text) if "\r" in text else text  # Windows may write \r\r\n


class TextFile:
    """An iterable over a file's decoded text, in blocks.

    Unless it is explicit, `encoding` is "ascii" until iteration reaches a non-ASCII byte.
    """

    def __init__(self, path: StrPath, encoding: str | None = None) -> None:
        if encoding is not None:
            validate_encoding(encoding)
        self.name = format_source_name(path)
        self.encoding = encoding or "ascii"
        self._path = path
        self._is_encoding_known = encoding is not None

    def __iter__(self) -> Iterator[str]:
        blocks = self._read_blocks()
        decoder = codecs.getincrementaldecoder(self.encoding)()
        line_number, is_first_block = 1, True
        while True:
            block = next(blocks, b"")
            if not self._is_encoding_known and (not block.isascii() or b"\0" in block):
                blocks = self._detect_encoding(itertools.chain([block], blocks))
                decoder = codecs.getincrementaldecoder(self.encoding)()
                continue
            try:
                decoded_text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                raise self._create_decoding_error(error, line_number) from None
            if is_first_block and decoded_text.startswith("{\\rtf"):
                raise NotTextError(f"{self.name} is an RTF document. Export it as plain text.")
            yield decoded_text.removeprefix(_BYTE_ORDER_MARK) if is_first_block else decoded_text
            line_number, is_first_block = line_number + decoded_text.count("\n"), False
            if not block:
                return

    def iter_lines(self) -> Iterator[tuple[int, str]]:
        """Return the number and stripped text of each non-empty line. The file must fit in RAM."""
        lines = map(str.strip, normalize_newlines("".join(self)).split("\n"))
        return ((line_number, line) for line_number, line in enumerate(lines, 1) if line)

    def _read_blocks(self) -> Iterator[bytes]:
        return read_blocks(self._path, _BLOCK_SIZE)

    def _detect_encoding(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Set `encoding` from the non-ASCII bytes in `blocks`, and return all `blocks` again."""
        buffered_blocks, sample = [], b""
        for block in itertools.islice(blocks, _MAX_BUFFERED_BLOCK_COUNT):
            buffered_blocks.append(block)
            sample += _LONG_ASCII_RUN_PATTERN.sub(rb"\1\2", block)
            if len(sample) > _MAX_SAMPLE_SIZE:
                break
        # If the encoding is unknown, decoding as UTF-8 fails and reports the line number.
        self.encoding = detect_encoding(_select_distinct_words(sample), self.name) or "utf-8"
        self._is_encoding_known = True
        return itertools.chain(buffered_blocks, blocks)

    def _create_decoding_error(self, error: UnicodeError, line_number: int) -> InputError:
        """Return the error for a block that starts at `line_number` and cannot be decoded."""
        location = "the start of the file"
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object[: error.start].count(b"\n")
            location = f"the byte 0x{error.object[error.start]:02x}"
        return InputError(
            f"{self.name}, line {line_number:,}: {location} is not valid {self.encoding}. "
            "Correct the file, or pass its `encoding`, such as gb18030, cp950, cp1252 or cp949."
        )
