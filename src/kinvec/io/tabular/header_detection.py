"""Detection of the header, title rows and footers among the raw cells of a file.

Each input frame has the columns of `parse_delimited_text`. Where one column shows that a frame has
no row to remove, the scan of the other columns is skipped.
"""

import itertools
import logging
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from kinvec.errors import InputError, NoRowsError
from kinvec.io.tabular.column_names import ColumnNamePredicate
from kinvec.io.tabular.delimited import COMMENT_PREFIXES, LINE_NUMBER_COLUMN, SAMPLE_ROW_COUNT
from kinvec.io.tabular.timestamps import is_time_of_day
from kinvec.io.tabular.value_parsing import MISSING_VALUE_PATTERN
from kinvec.typing import BoolArray

type _Row = list[str]

_MAX_TITLE_ROW_COUNT = 20  # the number of rows that may precede the header
_HAS_NONBLANK_CELL = pl.any_horizontal(pl.exclude(LINE_NUMBER_COLUMN).str.contains(r"\S"))
_BORDER_LINE_PATTERN = re.compile(r"[\s+|:]*(-{3}|={3}|`{3})[-=`\s+|:]*")
_SQL_CLIENT_FOOTER_PATTERN = re.compile(
    r"\(\d+ (rows?|行).*\)|\d+ rows? (in set|selected).*|Completion time: .*"
)
_TOTAL_ROW_PATTERN = re.compile(
    r"(?i)((grand )?totals?|合计|总计|合計|總計)[:：]?( [-+$€£¥%.,\d\s]+)?"
)
_QUANTITY_PATTERN = re.compile(r"(?i)\b\d+[.,]\d+\b|^\W*(\d{1,3}|inf(inity)?)$")  # excludes years
_DIGIT_PATTERN = re.compile(r"\d")
_LETTER_PATTERN = re.compile(r"[^\W\d_]")
_YEAR_PATTERN = re.compile(r"(19|20)\d\d")
_SHORT_NAME_PATTERN = r"^[^\W\d][^\s\d]{0,29}( [^\s\d]{1,20}){0,3}$"  # up to four short words
_logger = logging.getLogger("kinvec")


def extract_data_rows(
    source_name: str,
    frames: Iterator[pl.DataFrame],
    is_column_name: ColumnNamePredicate,
    is_feature_table: bool,
) -> tuple[Iterator[pl.DataFrame], bool]:
    """Return the data rows of `frames` with named columns, and whether the file has a header.

    Titles, border lines, footers, repeated headers and empty rows are removed. With
    `is_feature_table`, interior empty rows are retained and header detection is more permissive.
    """
    first_frame, nonblank_rows = _read_first_frame(source_name, frames, is_feature_table)
    sample_rows = [
        [(cell or "").strip() for cell in row[:-2]]
        for row in nonblank_rows.head(SAMPLE_ROW_COUNT).rows()
    ]
    start_index, header_row_count = _find_header(sample_rows, is_column_name, is_feature_table)
    first_row = sample_rows[start_index]
    if not header_row_count and _is_unrecognized_header(
        source_name, nonblank_rows[start_index:], first_row, is_feature_table
    ):
        header_row_count = 1
    if start_index:
        _logger.info("%s: lines skipped above the table: %d.", source_name, start_index)
    has_header = header_row_count > 0
    column_names = _create_column_names(first_row if has_header else [""] * len(first_row))
    if has_header:
        _reject_misaligned_header(
            source_name, first_row, sample_rows[start_index + header_row_count :]
        )
    *header_cells, start_line_number = nonblank_rows.row(start_index)
    title_row_count = int((first_frame[LINE_NUMBER_COLUMN] < start_line_number).sum())
    first_frame = first_frame[title_row_count + header_row_count :]

    def clean_frame(frame: pl.DataFrame, next_frame: pl.DataFrame | None) -> pl.DataFrame:
        if next_frame is None:
            frame = _remove_footers(source_name, frame, has_header)
        _reject_overlong_rows(source_name, frame, len(column_names))
        if has_header:
            frame = _remove_repeated_headers(frame, header_cells)
        columns = map(pl.Series.alias, frame.get_columns(), column_names)
        return pl.DataFrame([*columns, frame[LINE_NUMBER_COLUMN]])

    later_frames = frames if is_feature_table else map(_remove_blank_rows, frames)
    nonempty_frames = (frame for frame in later_frames if len(frame))
    frame_pairs = itertools.pairwise(itertools.chain([first_frame], nonempty_frames, [None]))
    return itertools.starmap(clean_frame, frame_pairs), has_header


def _read_first_frame(
    source_name: str, frames: Iterator[pl.DataFrame], keep_blank_rows: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the first non-blank frame and its non-blank rows, without leading border lines."""
    for frame in frames:
        if len(nonblank_rows := _remove_blank_rows(frame)):
            break
    else:
        raise NoRowsError(f"{source_name} is empty; expected at least 1 non-blank row.")
    if not keep_blank_rows:
        frame = nonblank_rows
    border_line_numbers = [
        row[-1]
        for row in nonblank_rows.head(_MAX_TITLE_ROW_COUNT).rows()
        if _BORDER_LINE_PATTERN.fullmatch(_join_cells(row))
    ]
    if 0 < len(border_line_numbers) < len(nonblank_rows):
        is_border = pl.col(LINE_NUMBER_COLUMN).is_in(border_line_numbers)
        return frame.filter(~is_border), nonblank_rows.filter(~is_border)
    return frame, nonblank_rows


def _create_column_names(header: _Row) -> list[str]:
    """Return unique names. An empty cell of `header` is named by its 1-based position."""
    column_names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell.lstrip("# ") or str(position)
        column_names[f"{name} ({position})" if name in column_names else name] = None
    return list(column_names)


def _remove_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    for column in frame.get_columns()[:3]:
        is_complete = column.dtype == pl.String and not column.has_nulls()
        if is_complete and (column >= "!").all() and (column <= "~").all():  # printable ASCII
            return frame
    return frame.filter(_HAS_NONBLANK_CELL)


def _remove_repeated_headers(frame: pl.DataFrame, header: list[str | None]) -> pl.DataFrame:
    column_index, name = next((index, cell) for index, cell in enumerate(header) if cell)
    if not (frame.to_series(column_index) == name).any():
        return frame
    is_header = pl.all_horizontal(
        pl.nth(index).eq_missing(cell) for index, cell in enumerate(header)
    )
    return frame.filter(~is_header)


def _remove_footers(source_name: str, frame: pl.DataFrame, has_header: bool) -> pl.DataFrame:
    """Remove the trailing rows of `frame` that are empty, a border line, a row count or a total."""
    end_index = len(frame)
    while end_index:
        row = frame.row(end_index - 1)
        if row_text := _join_cells(row):
            is_row_count = (
                frame.width > 3
                and not any(row[2:-1])
                and _SQL_CLIENT_FOOTER_PATTERN.fullmatch(row_text)
            )
            is_total = has_header and _TOTAL_ROW_PATTERN.fullmatch(row_text)
            if not (is_row_count or is_total or _BORDER_LINE_PATTERN.fullmatch(row_text)):
                break
            _logger.info(
                "%s: line %s is skipped as a footer: %r.",
                source_name,
                f"{row[-1]:,}",
                row_text[:60],
            )
        end_index -= 1
    return frame[:end_index]


def _join_cells(row: tuple[str | None, ...]) -> str:
    """Return the text of `row`, without its line number."""
    return " ".join(filter(None, row[:-1])).strip()


def _find_header(
    rows: list[_Row], is_column_name: ColumnNamePredicate, is_feature_table: bool
) -> tuple[int, int]:
    """Return the index of the first row after any titles, and the header row count (0 to 2)."""
    cell_counts = [sum(map(bool, row)) for row in rows]
    if is_feature_table and not rows[0][0] and rows[-1][0]:  # an index column has no name
        cell_counts[0] += 1
    median_cell_count = int(np.median(cell_counts))
    is_dense = [cell_count >= min(median_cell_count, 2) for cell_count in cell_counts]
    dense_indices = np.flatnonzero(is_dense[:_MAX_TITLE_ROW_COUNT]).tolist()
    uncommented_indices = [i for i in dense_indices if not rows[i][0].startswith(COMMENT_PREFIXES)]
    candidate_indices: list[int] = uncommented_indices or dense_indices or [0]
    data_start, is_numeric_column = _find_first_numeric_row(rows, candidate_indices)

    # A row of known column names is the header.
    search_end = min(len(rows), _MAX_TITLE_ROW_COUNT) if data_start is None else data_start + 1
    name_counts = [
        sum(map(is_column_name, rows[i])) if is_dense[i] else 0 for i in range(search_end)
    ]
    best_index = int(np.argmax(name_counts))
    is_first_candidate = best_index == candidate_indices[0] != data_start
    if name_counts[best_index] >= 2 or (name_counts[best_index] and is_first_candidate):
        has_translation = best_index + 1 < (data_start or 0) and name_counts[best_index + 1] >= 2
        return best_index, 2 if has_translation else 1

    # Otherwise the header is the last row of text above the numeric data.
    text_row_indices = [
        i
        for i in candidate_indices
        if i < (data_start or 0) and all(np.array(rows[i][1:])[is_numeric_column[1:]] != "")
    ]
    while len(text_row_indices) > 1 and _is_malformed_data_row(
        rows[text_row_indices[-1]], rows[data_start:], is_numeric_column
    ):
        text_row_indices.pop()
    if text_row_indices and "".join(rows[text_row_indices[-1]])[:1].isalpha():
        return text_row_indices[-1], 1
    data_indices = (i for i in candidate_indices if 2 * cell_counts[i] > median_cell_count)
    return next(data_indices, candidate_indices[-1]), 0


def _find_first_numeric_row(
    rows: list[_Row], candidate_indices: list[int]
) -> tuple[int | None, BoolArray]:
    """Return the first candidate with a number in every numeric column, and those columns.

    The second half of `rows` determines the column types. A missing value counts as a number.
    """
    middle_index = len(rows) // 2
    has_number = _mark_cells_containing(_DIGIT_PATTERN, rows)
    is_numeric_column = has_number[middle_index:].mean(axis=0) > 0.9
    has_no_letter = ~_mark_cells_containing(_LETTER_PATTERN, rows)
    # "id1" is not a number in a column without letters.
    has_number &= has_no_letter | (has_no_letter[middle_index:].mean(axis=0) <= 0.9)
    if is_numeric_column.any():
        for i in candidate_indices:
            is_missing = [bool(cell and re.match(MISSING_VALUE_PATTERN, cell)) for cell in rows[i]]
            if (has_number[i] | is_missing)[is_numeric_column].all():
                return i, is_numeric_column
    return None, is_numeric_column


def _is_malformed_data_row(row: _Row, data_rows: list[_Row], is_numeric_column: BoolArray) -> bool:
    """Return whether `row`, despite text in a numeric column, has a quantity or a data value."""
    other_rows = [other_row for other_row in data_rows if other_row != row]  # not a repeated header
    return any(
        _QUANTITY_PATTERN.search(cell)
        if is_numeric_column[column_index]
        else cell and any(cell == other_row[column_index] for other_row in other_rows)
        for column_index, cell in enumerate(row)
    )


def _mark_cells_containing(pattern: re.Pattern[str], rows: list[_Row]) -> BoolArray:
    """Return which cells of `rows` have a match of `pattern`."""
    matches = map(pattern.search, itertools.chain.from_iterable(rows))
    return np.fromiter(map(bool, matches), np.bool_).reshape(len(rows), -1)


def _is_unrecognized_header(
    source_name: str, frame: pl.DataFrame, first_row: _Row, is_feature_table: bool
) -> bool:
    """Return whether `first_row`, which has no known column name, is the header of `frame`.

    Its cells must be short names that occur nowhere else, and at most 2% of the other rows may
    have that property. In a feature table, one row without the property is sufficient.
    """
    year_cells = [cell for cell in first_row if _YEAR_PATTERN.fullmatch(cell)]
    if not is_feature_table or len(year_cells) < 2:
        year_cells = []
    column_names = [cell for cell in first_row if cell and cell not in year_cells]
    name_pattern = r"^[^\W\d]" if is_feature_table else _SHORT_NAME_PATTERN
    has_duplicates = len({*column_names, *year_cells}) < len(column_names) + len(year_cells)
    if has_duplicates or not all(re.match(name_pattern, name) for name in column_names):
        return False
    cells = frame.select(pl.nth(range(len(first_row))).str.strip_chars())
    if pl.concat(cells[1:].get_columns()).is_in(column_names + year_cells).any():
        return False
    values = pl.concat(column for column, cell in zip(cells, first_row, strict=True) if cell)
    is_unique_name = (values.is_unique() & values.str.contains(name_pattern)).fill_null(False)
    is_header_like = is_unique_name.to_numpy().reshape(-1, len(cells))[:, 1:].all(axis=0)
    header_like_count, other_row_count = int(is_header_like.sum()), len(cells) - 1
    if is_feature_table:
        is_header = header_like_count < other_row_count
    else:
        is_header = other_row_count >= 8 and 50 * header_like_count <= other_row_count
    _logger.info(
        "%s: the row %r is read as %s.",
        source_name,
        ", ".join(first_row)[:60],
        "the header" if is_header else "data. If it is the header, pass its column names",
    )
    return is_header


def _reject_misaligned_header(source_name: str, header: _Row, rows: list[_Row]) -> None:
    """Raise InputError if `header` has one field fewer than `rows` and may be misaligned.

    R writes row numbers without a column name, and a space delimiter splits a date from its time.
    """
    if header[-1] or len(rows) < 3 or not all(row[-1] for row in rows):
        return
    has_row_numbers = [row[0] for row in rows[:3]] == ["1", "2", "3"]
    if has_row_numbers or any(map(is_time_of_day, rows[0])):
        raise InputError(
            f"{source_name}: the header has {len(header) - 1} names, but rows such as "
            f"{', '.join(rows[0])[:60]!r} have {len(header)} fields. Add the missing column name."
        )


def _reject_overlong_rows(source_name: str, frame: pl.DataFrame, column_count: int) -> None:
    overflow_column = frame.to_series(column_count)
    if overflow_column.count() and len(
        overlong_rows := frame.filter(overflow_column.str.contains(r"\S"))
    ):
        raise InputError(
            f"{source_name}, line {overlong_rows[LINE_NUMBER_COLUMN][0]:,}: expected "
            f"{column_count} fields; got at least {column_count + 1}, with the extra field "
            f"{overlong_rows[0, column_count]!r:.40}. Quote each field that contains the "
            "delimiter. If each line is a sequence of items, pass `sequences=True`."
        )
