"""Reader for word2vec, GloVe and fastText files."""

import codecs
import itertools
import logging
import sys
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from kinvec.data.dictionary import Dictionary
from kinvec.errors import InputError
from kinvec.formats.fasttext import FASTTEXT_MAGIC, read_fasttext
from kinvec.formats.format_detection import VectorFileLayout, detect_layout
from kinvec.formats.vector_parser import RowBlock, parse_binary_rows, parse_text_rows
from kinvec.io.tabular.decoding import detect_encoding, validate_encoding
from kinvec.io.tabular.files import format_source_name, read_blocks
from kinvec.model.model import Model
from kinvec.typing import IntArray, StrPath

_BLOCK_BYTES = 1 << 20
_BLOCKS_PER_TEXT_CHUNK = 16  # for one call to the CSV parser
_MAX_PREALLOCATED_BYTES = 1 << 28  # the header's row count is not trusted beyond this
_LOGGER = logging.getLogger("kinvec")


def read_vectors(
    path: StrPath, limit: int | None, encoding: str | None, errors: str = "backslashreplace"
) -> Model:
    """Read up to `limit` rows of a vector file. `errors` is the codec error handler for keys."""
    if encoding is not None:
        validate_encoding(encoding)
    source_name = format_source_name(path)
    with closing(read_blocks(path, _BLOCK_BYTES)) as blocks:
        file_prefix = b"".join(itertools.islice(blocks, 4))
        if file_prefix.startswith(FASTTEXT_MAGIC):
            fasttext_file = read_fasttext(
                itertools.chain([file_prefix], blocks), source_name, limit
            )
            entry_numbers = np.arange(len(fasttext_file.words)) + 1
            keys = _decode_keys(fasttext_file.words, entry_numbers, source_name, encoding, errors)
            return fasttext_file.to_model(keys)
        layout, row_blocks, encoding = _create_parser(
            file_prefix, blocks, source_name, limit, encoding
        )
        raw_keys, matrix, line_numbers = _concatenate_blocks(row_blocks, layout, source_name, limit)
    keys = _decode_keys(raw_keys, line_numbers, source_name, encoding, errors)
    try:
        dictionary = Dictionary(keys)
    except InputError:  # duplicate keys: keep the first occurrence of each
        first_rows = sorted(dict(zip(keys[::-1], range(len(keys))[::-1], strict=True)).values())
        duplicate_rows = np.delete(np.arange(len(keys)), first_rows).tolist()
        description = "rows dropped because of a duplicate key"
        _warn_about_rows(source_name, description, duplicate_rows, keys, line_numbers)
        dictionary, matrix = Dictionary(keys[row] for row in first_rows), matrix[first_rows]
    if layout.is_binary:
        format_name = "word2vec-binary"
    else:
        format_name = "glove" if layout.row_count is None else "word2vec"
    return Model.from_arrays(
        dictionary, {"vectors": matrix}, {"kind": "vectors", "format": format_name}
    )


def _create_parser(
    file_prefix: bytes,
    blocks: Iterator[bytes],
    source_name: str,
    limit: int | None,
    encoding: str | None,
) -> tuple[VectorFileLayout, Iterator[RowBlock], str | None]:
    """Return the layout, an iterator over the rows, and the encoding of their keys if known."""
    if not encoding and file_prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    if encoding and b"0 \n".decode(encoding, "replace") != "0 \n":  # not ASCII-compatible
        blocks = _transcode_to_utf8(itertools.chain([file_prefix], blocks), encoding, source_name)
        file_prefix, encoding = next(blocks, b""), "utf-8"
    file_prefix = file_prefix.removeprefix(codecs.BOM_UTF8)
    if b"\r" in file_prefix and b"\n" not in file_prefix:  # classic Mac OS line endings
        file_prefix = file_prefix.replace(b"\r", b"\n")
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    layout = detect_layout(file_prefix, source_name, limit)
    blocks = itertools.chain(filter(None, [file_prefix[layout.data_offset :]]), blocks)
    max_rows = limit or sys.maxsize
    if layout.is_binary:
        return layout, parse_binary_rows(blocks, layout.dim, source_name, max_rows), encoding
    chunks = iter(lambda: b"".join(itertools.islice(blocks, _BLOCKS_PER_TEXT_CHUNK)), b"")
    line_number = 1 + file_prefix.count(b"\n", 0, layout.data_offset)
    return layout, parse_text_rows(chunks, layout.dim, source_name, max_rows, line_number), encoding


def _transcode_to_utf8(blocks: Iterator[bytes], encoding: str, source_name: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(blocks, encoding))
    except UnicodeError as error:
        raise InputError(f"{source_name} is not valid {encoding}: {error}.") from None


def _concatenate_blocks(
    blocks: Iterator[RowBlock], layout: VectorFileLayout, source_name: str, limit: int | None
) -> RowBlock:
    """Concatenate `blocks`, validating that values are finite and the row count matches."""
    declared_rows, dim = layout.row_count, layout.dim
    max_rows = min(limit or sys.maxsize, sys.maxsize if declared_rows is None else declared_rows)
    matrix = np.empty((min(max_rows, _MAX_PREALLOCATED_BYTES // (4 * dim)), dim), np.float32)
    keys: list[bytes] = []
    line_number_blocks: list[IntArray] = [np.ones(1, np.intp)]  # starts with the header line
    for block in blocks:
        start_row, end_row = len(keys), len(keys) + len(block.keys)
        if end_row > max_rows:
            raise InputError(
                f"{source_name}, line {block.line_numbers[max_rows - start_row]:,}: "
                "the file has more "
                f"rows than the {max_rows:,} that its header declares. Correct or remove the "
                "header."
            )
        if not np.isfinite(block.vectors).all():
            row, column = np.argwhere(~np.isfinite(block.vectors))[0]
            raise InputError(
                f"{source_name}, line {block.line_numbers[row]:,}: vector component {column + 1:,} "
                f"must be finite; got {block.vectors[row, column]}. Remove the row."
            )
        if end_row > len(matrix):
            matrix.resize((min(end_row + end_row // 8, max_rows), dim), refcheck=False)
        matrix[start_row:end_row] = block.vectors
        keys += block.keys
        line_number_blocks.append(block.line_numbers)
    line_numbers = np.concatenate(line_number_blocks)
    if declared_rows is not None and len(keys) < max_rows:
        raise InputError(
            f"{source_name} ends at line {line_numbers[-1]:,}, after {len(keys):,} of the "
            f"{declared_rows:,} rows that its header declares. Restore the file from a backup, or "
            "correct the header."
        )
    if not keys:
        raise InputError(
            f"{source_name} contains no vectors; expected at least 1 of dimension {dim:,}."
        )
    matrix.resize((len(keys), dim), refcheck=False)
    return RowBlock(keys, matrix, line_numbers[1:])


def _decode_keys(
    raw_keys: list[bytes],
    line_numbers: IntArray,
    source_name: str,
    encoding: str | None,
    errors: str,
) -> list[str]:
    """Decode `raw_keys`. The default `errors` escapes invalid bytes, which keeps keys distinct."""
    try:
        return [key.decode(encoding or "utf-8") for key in raw_keys]
    except UnicodeError:
        encoding = encoding or _detect_key_encoding(raw_keys, source_name)
    keys = [key.decode(encoding, errors) for key in raw_keys]
    invalid_rows = [
        row for row, key in enumerate(keys) if key != raw_keys[row].decode(encoding, "ignore")
    ]
    description = f"keys escaped because they are not valid {encoding}"
    _warn_about_rows(source_name, description, invalid_rows, keys, line_numbers)
    return keys


def _detect_key_encoding(raw_keys: list[bytes], source_name: str) -> str:
    """Return the encoding of `raw_keys`.

    word2vec truncates long keys, so an incomplete last character is not evidence against UTF-8.
    """
    keys = [codecs.getincrementaldecoder("utf-8")("replace").decode(key) for key in raw_keys]
    invalid_count = sum("\ufffd" in key for key in keys)
    if 2 * invalid_count <= sum(not key.isascii() for key in keys):
        return "utf-8"
    key_sample = b"\n".join(key for key in raw_keys if not key.isascii())
    encoding = detect_encoding(key_sample, source_name)
    if encoding is None:
        raise InputError(
            f"Cannot detect the encoding of the keys in {source_name}. Pass `encoding`."
        )
    return encoding


def _warn_about_rows(
    source_name: str, description: str, rows: list[int], keys: list[str], line_numbers: IntArray
) -> None:
    """Log the count of `rows`, and the key and line number of the first, if there are any."""
    if rows:
        _LOGGER.warning(
            "%s: %s: %s. The first is %r on line %s.",
            source_name,
            description,
            f"{len(rows):,}",
            keys[rows[0]][:60],
            f"{line_numbers[rows[0]]:,}",
        )
