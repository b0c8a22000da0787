"""Reading of word analogy and word similarity benchmarks."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

from kinvec.errors import InputError
from kinvec.io.tabular.files import format_source_name
from kinvec.io.tabular.line_files import read_lines, split_lines
from kinvec.text.normalize import normalize_text
from kinvec.typing import StrPath

_MAX_HEADER_LINE_COUNT = 10
_logger = logging.getLogger("kinvec")


class AnalogyQuestion(NamedTuple):
    """The analogy "`a` is to `b` as `c` is to `answer`"."""

    section: str
    a: str
    b: str
    c: str
    answer: str


class WordPair(NamedTuple):
    """Two words and their human similarity rating."""

    first_word: str
    second_word: str
    rating: float


def read_analogy_questions(path: StrPath) -> list[AnalogyQuestion]:
    """Return the questions in `path`, four words per line. A ":" line names the next section."""
    section = ""

    def parse_fields(fields: list[str]) -> list[AnalogyQuestion] | None:
        nonlocal section
        if fields[0].startswith(":"):
            section = " ".join(fields)[1:].strip()
            return []
        return [AnalogyQuestion(section, *fields)] if len(fields) == 4 else None

    return _read_records(path, None, parse_fields, "four words")


def read_word_pairs(path: StrPath, encoding: str | None = None) -> list[WordPair]:
    """Return the word pairs in `path`: two words per line, followed by a numeric rating."""
    return _read_records(path, encoding, _parse_word_pair, "two words and a number")


def _parse_word_pair(fields: list[str]) -> list[WordPair] | None:
    numbers = [_parse_finite_number(field) for field in fields[2:]]
    rating = next((number for number in numbers if number is not None), None)
    if rating is None:
        return None
    if fields[0].isdigit() and numbers[0] is None:  # the first field is a row number
        fields = fields[1:]
    return [WordPair(fields[0], fields[1], rating)]


def _parse_finite_number(field: str) -> float | None:
    try:
        number = float(normalize_text(field).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _read_records[Record](
    path: StrPath,
    encoding: str | None,
    parse_fields: Callable[[list[str]], list[Record] | None],
    expected_format: str,
) -> list[Record]:
    """Return the records that `parse_fields` extracts from the lines of `path`.

    `parse_fields` returns None for a line without the `expected_format` fields. Such a line is
    skipped if it is a header line, and otherwise raises InputError.
    """
    records: list[Record] = []
    header_lines: list[str] = []
    source_name = format_source_name(path)
    lines = [line for line in read_lines(path, encoding) if not line[1].startswith("#")]
    for line_number, fields in split_lines(path, lines, min_field_count=3):
        line_records = parse_fields(fields)
        if line_records is not None:
            records += line_records
            continue
        excerpt = " ".join(fields)[:60]
        if records or len(header_lines) == _MAX_HEADER_LINE_COUNT:
            raise InputError(
                f"{source_name}, line {line_number:,}: expected {expected_format}; got {excerpt!r}."
            )
        header_lines.append(excerpt)
    if not records:
        raise InputError(
            f"{source_name} has no line of {expected_format}; expected at least 1 among its "
            f"{len(lines):,} lines."
        )
    if header_lines:
        _logger.warning("%s: skipped as header lines: %s.", source_name, header_lines)
    return records
