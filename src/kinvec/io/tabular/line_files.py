"""Reading of small files with one entry per line, saved as text or as a workbook."""

import csv
import logging
import re
from collections.abc import Iterator

from kinvec.errors import InputError
from kinvec.io.tabular.decoding import TextFile
from kinvec.io.tabular.delimiters import WHITESPACE, detect_line_delimiter
from kinvec.io.tabular.files import format_source_name
from kinvec.io.tabular.workbook import is_workbook, read_sheet
from kinvec.typing import StrPath

type NumberedLines = list[tuple[int, str]]

# Excel's delimiter declaration, a Markdown code fence, or a row of empty fields.
_IGNORED_LINE_PATTERN = re.compile(r"sep=[,;|]?|```[a-z]*|[,;]{2,}")
_logger = logging.getLogger("kinvec")


def read_lines(path: StrPath, encoding: str | None = None) -> NumberedLines:
    """Return the number and text of each non-empty line. A workbook's rows are tab-delimited."""
    if is_workbook(path):
        rows = ("\t".join(cell or "" for cell in row) for row in read_sheet(path).iter_rows())
        numbered_rows = enumerate(map(str.strip, rows), 1)
        return [(line_number, line) for line_number, line in numbered_rows if line]
    lines = [
        numbered_line
        for numbered_line in TextFile(path, encoding).iter_lines()
        if not _IGNORED_LINE_PATTERN.fullmatch(numbered_line[1])
    ]
    if not lines:
        _logger.warning("%s is empty.", format_source_name(path))
    return lines


def unquote_cell(line: str) -> str:
    """Return the only cell of `line`, without CSV quoting and surrounding delimiters."""
    cell = line.strip(",; \t") or line
    if match := re.fullmatch(r'=?"((?:[^"]|"")+)"', cell):
        cell = match[1].replace('""', '"')
    return cell


def split_lines(
    path: StrPath, lines: NumberedLines, min_field_count: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the non-empty fields of each of `lines`, which come from `path`.

    The delimiter is one that gives most lines at least `min_field_count` fields, or whitespace.
    """
    delimiter = detect_line_delimiter([line for _, line in lines], min_field_count)
    for line_number, line in lines:
        if delimiter == WHITESPACE:
            fields = line.split()
        else:
            try:
                fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error as error:
                location = f"{format_source_name(path)}, line {line_number:,}"
                raise InputError(f"{location}: invalid CSV record ({error}).") from None
        if nonempty_fields := [field.strip() for field in fields if field.strip()]:
            yield line_number, nonempty_fields
