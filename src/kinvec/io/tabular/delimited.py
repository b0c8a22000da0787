"""Parsing of delimited text into frames of strings. Unbalanced quotes are literal characters."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from kinvec.errors import InputError, NoRowsError
from kinvec.io.tabular.decoding import normalize_newlines
from kinvec.io.tabular.delimiters import WHITESPACE, TableLayout, detect_table_layout

LINE_NUMBER_COLUMN = "\0line"
MAX_FIELD_LENGTH = 1 << 22  # characters
COMMENT_PREFIXES = ("#", "%")  # prefixes of the comment lines that precede a table
MAX_COLUMN_COUNT = 10_000
SAMPLE_ROW_COUNT = 200  # the number of rows from which a file's layout is inferred

_BATCH_LENGTH = 1 << 24  # characters
_MAX_SAMPLE_LENGTH = 1 << 20  # characters
_UNIT_SEPARATOR = "\x1f"  # replaces a multibyte delimiter, which Polars does not support
_HAS_ONLY_FIRST_CELL = pl.all_horizontal(pl.exclude("0", LINE_NUMBER_COLUMN).is_null())
_QUOTED_FIELD_PATTERN = r'"(?:[^"]++|"")*+"'


def parse_delimited_text(text_batches: Iterator[str], source_name: str) -> Iterator[pl.DataFrame]:
    """Yield a frame for each of `text_batches`, which come from `coalesce_text_blocks`.

    The columns are "0", "1", ... and `LINE_NUMBER_COLUMN`. The last numbered column holds the
    overflow of rows that are too long. An empty line is a row only in a table of one column.
    """
    first_batch = next(text_batches, "")
    layout = _detect_layout(first_batch, source_name)
    remainder, line_number = "", 1
    batch_pairs = itertools.pairwise(itertools.chain([first_batch], text_batches, [None]))
    for batch, next_batch in batch_pairs:
        batch_text, is_final = remainder + (batch or ""), next_batch is None
        if is_final and not batch_text.endswith("\n"):
            batch_text += "\n"
        last_line_end = batch_text.rfind("\n") + 1
        records, open_record = _normalize_records(batch_text[:last_line_end], layout, is_final)
        remainder = open_record + batch_text[last_line_end:]
        if len(remainder) > 2 * MAX_FIELD_LENGTH:
            raise InputError(
                f"{source_name}: a record after line {line_number:,} exceeds the limit of "
                f"{MAX_FIELD_LENGTH:,} characters; got {len(remainder):,} without a record "
                "terminator."
            )
        frame, line_count = _parse_records(records, layout, line_number)
        yield frame
        line_number += line_count


def coalesce_text_blocks(text_blocks: Iterator[str]) -> Iterator[str]:
    """Yield `text_blocks` joined into large batches, with normalized line endings."""
    buffered_blocks, buffered_length = [], 0
    for block in itertools.chain(text_blocks, [None]):
        buffered_blocks.append(block or "")
        buffered_length += len(buffered_blocks[-1])
        if block is None or (buffered_length >= _BATCH_LENGTH and not block.endswith("\r")):
            batch, buffered_blocks, buffered_length = "".join(buffered_blocks), [], 0
            yield normalize_newlines(batch)


def _detect_layout(batch_text: str, source_name: str) -> TableLayout:
    """Return the layout of the first lines of `batch_text`, ignoring comments and quoted fields."""
    sample = batch_text[:_MAX_SAMPLE_LENGTH]
    if '"' in sample:
        quoted_field_pattern = rf'"(?<![^\s,;|:=]"){_QUOTED_FIELD_PATTERN[1:]}(?![^\s,;|:])'
        sample = re.sub(quoted_field_pattern, "_", sample)
    max_line_count = 2 * SAMPLE_ROW_COUNT
    lines = [line for line in sample.split("\n", max_line_count)[:max_line_count] if line.strip()]
    lines = [line for line in lines if not line.startswith(COMMENT_PREFIXES)] or lines
    if not lines:
        raise NoRowsError(f"{source_name} is empty; expected at least 1 data row.")
    layout = detect_table_layout(lines)
    if layout.column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{source_name} has {layout.column_count:,} columns; the limit is {MAX_COLUMN_COUNT:,}."
        )
    return layout


def _get_byte_delimiter(layout: TableLayout) -> str:
    """Return the single-byte delimiter of the records that `_normalize_records` returns."""
    return layout.delimiter if len(layout.delimiter.encode()) == 1 else _UNIT_SEPARATOR


def _parse_records(
    records: str, layout: TableLayout, first_line_number: int
) -> tuple[pl.DataFrame, int]:
    """Return the frame of the well-formed CSV text `records`, and its line count."""
    delimiter = _get_byte_delimiter(layout)
    header = delimiter.join(map(str, range(layout.column_count + 1))) + "\n"
    frame = pl.read_csv(
        (header + records).encode(),
        separator=delimiter,
        infer_schema=False,
        truncate_ragged_lines=True,
    )
    line_count = records.count("\n") if '"' in records else len(frame)
    line_numbers = np.arange(first_line_number, first_line_number + len(frame), dtype=np.uint32)
    frame = frame.hstack([pl.Series(LINE_NUMBER_COLUMN, line_numbers)])
    if line_count != len(frame):  # a quoted field spans several lines
        cells = pl.exclude(LINE_NUMBER_COLUMN)
        newline_counts = pl.sum_horizontal(cells.str.count_matches("\n", literal=True))
        frame = frame.with_columns(
            pl.col(LINE_NUMBER_COLUMN) + newline_counts.cum_sum() - newline_counts
        )
    if (
        layout.column_count > 1
        and frame["1"].has_nulls()
        and frame.select(_HAS_ONLY_FIRST_CELL.any()).item()
    ):
        is_nonblank_line = pl.Series([records]).str.split("\n").explode().str.contains(r"[^ ]")
        frame = frame.filter(is_nonblank_line.gather(frame[LINE_NUMBER_COLUMN] - first_line_number))
    return frame, line_count


def _normalize_records(batch_text: str, layout: TableLayout, is_final: bool) -> tuple[str, str]:
    """Convert the complete lines in `batch_text` to well-formed CSV.

    Also return the last record, unconverted, if a later batch may close its quoted field.
    """
    delimiter = _get_byte_delimiter(layout)
    if delimiter == WHITESPACE:
        if any(
            whitespace_run in batch_text for whitespace_run in ("  ", "\t", " \n", "\n ")
        ) or batch_text.startswith(" "):
            batch_text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", batch_text))
    elif delimiter != layout.delimiter:
        batch_text = batch_text.replace(layout.delimiter, delimiter)
    if '"' not in batch_text:
        return batch_text, ""
    field_ends = rf"\n{re.escape(delimiter)}"
    if '="' in batch_text:  # exports write ="007" so that a spreadsheet does not convert it to 7
        formula_pattern = (
            rf'(?<![^{field_ends}])(?:=("[^"\n]*")|"="("[^"\n]*")"")(?=[{field_ends}])'
        )
        batch_text = re.sub(formula_pattern, r"\1\2", batch_text)
    well_formed_pattern = rf'(?:(?:"(?:[^"\n]++|"")*+"|[^"{field_ends}]*+)[{field_ends}])*+'
    if re.fullmatch(well_formed_pattern, batch_text):
        return batch_text, ""
    return _escape_unbalanced_quotes(batch_text, delimiter, layout.column_count, is_final)


def _escape_unbalanced_quotes(
    batch_text: str, delimiter: str, column_count: int, is_final: bool
) -> tuple[str, str]:
    """Return `batch_text` with literal quotes escaped, and its unterminated last record, if any."""
    field_ends = rf"\n{re.escape(delimiter)}"
    padding_pattern = "" if delimiter == WHITESPACE else " *+"
    # Group 1 is a closed quoted field. The alternative is one that is open at the end of
    # `batch_text`.
    quoted_field_pattern = re.compile(
        rf'{padding_pattern}(?:({_QUOTED_FIELD_PATTERN}){padding_pattern}(?=[{field_ends}])|"(?:[^"]++|"")*+\Z)'
    )
    quote_field_pattern = re.compile(rf'(?<![^{field_ends}])[^"{field_ends}]*+"[^{field_ends}]*+')
    output_fragments: list[str] = []
    # The current record starts at `record_start`, after `complete_fragment_count` elements of
    # `output_fragments`.
    offset = record_start = complete_fragment_count = 0
    while field_match := quote_field_pattern.search(batch_text, offset):
        field_start = field_match.start()
        if line_start := batch_text.rfind("\n", offset, field_start) + 1:
            output_fragments.append(batch_text[offset:line_start])
            offset, record_start, complete_fragment_count = (
                line_start,
                line_start,
                len(output_fragments),
            )
        match = quoted_field_pattern.match(batch_text, field_start, field_start + MAX_FIELD_LENGTH)
        if match and not match[1] and not is_final and match.end() == len(batch_text):
            return "".join(output_fragments[:complete_fragment_count]), batch_text[record_start:]
        output_fragments.append(batch_text[offset:field_start])
        if match and match[1] and not _spans_records(match, record_start, delimiter, column_count):
            output_fragments.append(match[1])
            offset = match.end()
        else:
            output_fragments.append('"' + field_match[0].replace('"', '""') + '"')
            offset = field_match.end()
    return "".join([*output_fragments, batch_text[offset:]]), ""


def _spans_records(
    match: re.Match[str], record_start: int, delimiter: str, column_count: int
) -> bool:
    """Return whether the quoted field `match` is two literal quotes in different records.

    That is assumed if each of its lines has `column_count` fields, and each other column has
    digits in all of those lines or in none.
    """
    if "\n" not in match[0]:
        return False
    batch_text = match.string
    lines = batch_text[record_start : batch_text.index("\n", match.end())].split("\n")
    rows = [line.split(delimiter) for line in lines]
    if any(len(cells) != column_count for cells in rows):
        return False
    columns = list(zip(*rows, strict=True))
    del columns[min(batch_text.count(delimiter, record_start, match.start()), column_count - 1)]
    return all(len({any(map(str.isdigit, cell)) for cell in cells}) == 1 for cells in columns)
