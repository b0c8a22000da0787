"""Delimiter detection for tables, line files, item sequences and multi-valued cells."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import polars as pl

WHITESPACE = " "  # the delimiter value that matches any run of whitespace
CATEGORY_SEPARATORS = "|;,，、"  # between the values of one cell, as in "Comedy|Drama"

# The candidate delimiters of each file type, in order of precedence.
_TABLE_DELIMITERS = ("\t", "::", ";", ",", "|", "，", "；", "\x01", WHITESPACE)
_LINE_DELIMITERS = "\t;|,，"
_SEQUENCE_DELIMITERS = "\t;,，、|"

_WHITESPACE_PENALTY = 0.5  # because spaces also occur inside names and timestamps
_MAX_HEADER_LINE_COUNT = 5
_SEQUENCE_BREAK_PATTERN = re.compile(rf"[\s{CATEGORY_SEPARATORS}]")


class TableLayout(NamedTuple):
    """The delimiter and the column count of a delimited text file."""

    delimiter: str
    column_count: int


def detect_table_layout(lines: Sequence[str]) -> TableLayout:
    """Return the delimiter that splits the largest fraction of `lines` into equally many fields.

    The caller must mask the quoted fields of `lines`.
    """
    best_score, best_layout = 0.0, TableLayout("\t", 1)
    joined_text = "\n".join(lines)
    for delimiter in _TABLE_DELIMITERS:
        if delimiter == WHITESPACE:
            if best_score >= 1 - _WHITESPACE_PENALTY:
                break
        elif delimiter not in joined_text:
            continue
        field_counts = _count_fields(lines, delimiter)
        line_count, column_count = max(
            (frequency, field_count) for field_count, frequency in Counter(field_counts).items()
        )
        if column_count == 1:
            continue
        score = line_count / len(lines)
        if delimiter == WHITESPACE:
            score -= _WHITESPACE_PENALTY
        else:  # data rows may omit trailing fields that the header has
            header_counts = field_counts[:_MAX_HEADER_LINE_COUNT]
            plausible_counts = [
                header_field_count
                for header_field_count in header_counts
                if header_field_count <= 2 * column_count
            ]
            column_count = max([column_count, *plausible_counts])
        if score > best_score:
            best_score, best_layout = score, TableLayout(delimiter, column_count)
    return best_layout


def detect_line_delimiter(lines: Sequence[str], min_field_count: int) -> str:
    """Return the first delimiter that gives most `lines` at least `min_field_count` fields.

    The fallback is `WHITESPACE`.
    """
    line_counts = _count_delimited_lines(lines, _LINE_DELIMITERS, min_field_count)
    majority_delimiters = (
        delimiter for delimiter, line_count in line_counts.items() if 2 * line_count > len(lines)
    )
    return next(majority_delimiters, WHITESPACE)


def detect_sequence_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that occurs in the most `lines`, whose field counts may vary.

    It must occur in over a third of the lines that can be split at all, since a sequence of one
    item has no delimiter. The fallback is `WHITESPACE`.
    """
    line_counts = _count_delimited_lines(lines, _SEQUENCE_DELIMITERS, min_field_count=2)
    delimiter = max(line_counts, key=line_counts.__getitem__, default=None)
    if delimiter is None:
        return WHITESPACE
    if 3 * line_counts[delimiter] > len(lines):  # avoids the regex scan of `lines`
        return delimiter
    splittable_count = sum(map(bool, map(_SEQUENCE_BREAK_PATTERN.search, lines)))
    return delimiter if 3 * line_counts[delimiter] > splittable_count else WHITESPACE


def detect_category_separator(cells: "pl.Series", separator: str | None = None) -> str | None:
    """Return the separator between the categories in `cells`, or None if each cell has one.

    A separator must occur in over 1% of the cells. Except for "|" and an explicit `separator`,
    it must also yield mostly alphabetic values, and under half as many distinct ones as `cells`.
    """
    joined_text = cells.str.join().item()
    for candidate_separator in f"{CATEGORY_SEPARATORS}/" if separator is None else [separator]:
        if not candidate_separator or candidate_separator not in joined_text:
            continue
        if cells.str.contains(candidate_separator, literal=True).sum() <= len(cells) / 100:
            continue
        if candidate_separator in ("|", separator):
            return candidate_separator
        categories = cells.str.split(candidate_separator).explode().str.strip_chars().unique()
        is_alphabetic = 2 * categories.str.contains(r"\p{L}").sum() > len(categories)
        if is_alphabetic and 2 * len(categories) < cells.n_unique():
            return candidate_separator
    return None


def _count_fields(lines: Sequence[str], delimiter: str) -> list[int]:
    """Return the number of fields in each of `lines`."""
    if delimiter == WHITESPACE:
        return [len(line.split()) for line in lines]
    return [line.count(delimiter) + 1 for line in lines]


def _count_delimited_lines(
    lines: Sequence[str], delimiters: Iterable[str], min_field_count: int
) -> dict[str, int]:
    """Return, the count of `lines` with at least `min_field_count` fields, for each delimiter."""
    joined_text = "\n".join(lines)
    return {
        delimiter: sum(
            field_count >= min_field_count for field_count in _count_fields(lines, delimiter)
        )
        for delimiter in delimiters
        if delimiter in joined_text
    }
