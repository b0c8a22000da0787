"""Block-wise parsers for the rows of text and binary vector files. Keys are left undecoded."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kinvec.errors import InputError
from kinvec.formats.format_detection import MAX_DIM, is_number
from kinvec.typing import FloatArray, IntArray

MAX_KEY_BYTES = 1 << 20

# "windows 7" and "web 2.0" are keys, but "king 0.50451" is a key followed by an extra value.
_EXTRA_VALUE_PATTERN = re.compile(
    rb"(?i)\s(-\d*\.\d+|\d*\.\d{3,}|\d*\.\d+\s+\d*\.\d+)(e[-+]?\d+)?$"
)


class RowBlock(NamedTuple):
    """Consecutive rows of a vector file, with the line number of each."""

    keys: list[bytes]
    vectors: FloatArray
    line_numbers: IntArray


def parse_binary_rows(
    blocks: Iterator[bytes], dim: int, source_name: str, max_rows: int
) -> Iterator[RowBlock]:
    """Parse up to `max_rows` rows of a key, a space, `dim` float32 values and optional newline."""
    vector_byte_count = 4 * dim
    # The second alternative consumes an incomplete row, so that no match starts inside it.
    row_regex = re.compile(rb"([^ ]*+ ).{%d}|.+" % vector_byte_count, re.DOTALL)
    remainder, row_count = b"", 0
    for block in blocks:
        buffer = remainder + block
        key_fields = row_regex.findall(buffer)
        if not key_fields[-1]:
            key_fields.pop()
        del key_fields[max_rows - row_count :]
        key_sizes = np.fromiter(map(len, key_fields), np.intp, len(key_fields))
        row_ends = np.cumsum(key_sizes + vector_byte_count)
        remainder = buffer[row_ends[-1] :] if key_fields else buffer
        if key_fields:
            byte_windows = sliding_window_view(np.frombuffer(buffer, np.uint8), vector_byte_count)
            keys = (b" " + b"".join(key_fields)).replace(b" \n", b" ").split(b" ")[1:-1]
            line_numbers = np.arange(len(key_fields)) + row_count + 2
            yield RowBlock(
                keys, byte_windows[row_ends - vector_byte_count].view("<f4"), line_numbers
            )
        row_count += len(key_fields)
        if row_count == max_rows:
            return
        if len(remainder) > MAX_KEY_BYTES + vector_byte_count:
            break
    if remainder.strip():
        raise InputError(
            f"{source_name}, line {row_count + 2:,}: expected a key and {dim:,} binary float32 "
            f"values; got an incomplete row of {len(remainder):,} bytes. The file is truncated, or "
            "its header is incorrect."
        )


def parse_text_rows(
    blocks: Iterator[bytes], dim: int, source_name: str, max_rows: int, first_line_number: int
) -> Iterator[RowBlock]:
    """Parse up to `max_rows` lines, of which the last `dim` fields are the vector."""
    remainder, line_number, remaining_row_count = b"", first_line_number, max_rows
    max_line_size = MAX_KEY_BYTES + 100 * MAX_DIM
    for block in itertools.chain(blocks, [b"\n"]):
        last_line_end = block.rfind(b"\n") + 1
        lines_text = (
            b"".join([remainder, memoryview(block)[:last_line_end]]) if last_line_end else b""
        )
        remainder = block[last_line_end:] if last_line_end else remainder + block
        if len(remainder) > max_line_size:
            raise InputError(
                f"{source_name}, line {line_number:,}: the line exceeds the limit of "
                f"{max_line_size:,} bytes; got {len(remainder):,} bytes without a newline."
            )
        line_ends = np.flatnonzero(np.frombuffer(lines_text, np.uint8) == ord("\n")) + 1
        while len(line_ends) and remaining_row_count:
            line_count = min(len(line_ends), remaining_row_count)
            chunk_size = int(line_ends[line_count - 1])
            chunk, lines_text = lines_text[:chunk_size], lines_text[chunk_size:]
            line_ends = line_ends[line_count:] - chunk_size
            row_block = _parse_canonical_lines(chunk, dim, line_number, line_count)
            if row_block is None:
                row_block = _parse_irregular_lines(chunk, dim, line_number, source_name)
            yield row_block
            line_number += line_count
            remaining_row_count -= len(row_block.keys)
        if not remaining_row_count:
            return


def _parse_canonical_lines(
    lines_text: bytes, dim: int, first_line_number: int, line_count: int
) -> RowBlock | None:
    """Parse `lines_text` with Polars, or return None unless each line has
    single-space delimiters.
    """
    import polars as pl

    first_line = lines_text[: lines_text.index(b"\n")].rstrip(b"\r")
    has_trailing_space = first_line.endswith(b" ")
    if first_line.count(b" ") != dim + has_trailing_space or first_line.startswith(codecs.BOM_UTF8):
        return None
    value_columns = [str(column) for column in range(dim)]
    schema = {"key": pl.String, **dict.fromkeys(value_columns, pl.Float32)}
    expected_null_counts = [0] * (1 + dim)
    if has_trailing_space:
        schema["trailing_field"] = pl.String
        expected_null_counts.append(line_count)
    try:
        frame = pl.read_csv(
            lines_text, has_header=False, separator=" ", quote_char=None, schema=schema
        )
    except (pl.exceptions.PolarsError, OSError):
        return None
    if len(frame) != line_count or list(frame.null_count().row(0)) != expected_null_counts:
        return None
    return RowBlock(
        frame["key"].cast(pl.Binary).to_list(),
        frame[value_columns].to_numpy(order="c"),
        np.arange(line_count) + first_line_number,
    )


def _parse_irregular_lines(
    lines_text: bytes, dim: int, first_line_number: int, source_name: str
) -> RowBlock:
    """Split the key off each line of `lines_text`, and parse the values after normalizing
    whitespace.
    """
    keys, line_numbers, canonical_lines = [], [], []
    for line_number, line in enumerate(lines_text.split(b"\n"), first_line_number):
        fields = line.rsplit(None, dim)
        if not fields:
            continue
        if len(fields) == dim and line[:1].isspace() and is_number(fields[0]):
            fields.insert(0, b" ")  # the key is a space
        if len(fields) <= dim or _EXTRA_VALUE_PATTERN.search(fields[0][-100:]):
            raise InputError(
                f"{source_name}, line {line_number:,}: expected a key and {dim:,} values; got "
                f"{len(line.split()) - 1:,} fields after the key. Correct or remove the line."
            )
        keys.append(fields[0].strip() or b" ")
        line_numbers.append(line_number)
        canonical_lines.append(b" ".join([b"_", *fields[1:]]))
    if not keys:
        return RowBlock([], np.zeros((0, dim), np.float32), np.zeros(0, np.intp))
    canonical_text = b"\n".join([*canonical_lines, b""])
    if row_block := _parse_canonical_lines(canonical_text, dim, first_line_number, len(keys)):
        return RowBlock(keys, row_block.vectors, np.array(line_numbers))
    invalid_fields = (
        (line_number, field)
        for line_number, line in zip(line_numbers, canonical_lines, strict=True)
        for field in line.split()[1:]
        if not is_number(field)
    )
    line_number, field = next(invalid_fields, (first_line_number, b""))
    raise InputError(
        f"{source_name}, line {line_number:,}: {field[:40].decode(errors='replace')!r} is not a "
        f"number; expected a key and {dim:,} values. Correct or remove the line."
    )
