"""Statistics of a column's sample rows, and functional dependencies between columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import cached_property
from itertools import chain, repeat

import numpy as np
import polars as pl

from kinvec.io.readers.schema.names import parse_column_name
from kinvec.io.tabular.input_table import InputTable
from kinvec.io.tabular.timestamps import is_date_text, is_time_of_day
from kinvec.io.tabular.value_parsing import MISSING_VALUE_PATTERN
from kinvec.typing import Float64Array, Int32Array, IntArray

BOOLEAN_NUMBERS = {
    **dict.fromkeys(["true", "t", "yes", "y", "是"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "否"], 0.0),
}

_EXAMPLE_COUNT = 40
_MIN_TYPE_FRACTION = 0.8  # of the examples, so that a typo does not change a column's type
_MIN_FREE_TEXT_WORD_COUNT = 12
_MAX_CATEGORY_COUNT = 10
_MIN_ROW_KEY_COUNT = 20
_MAX_UNSAMPLED_ROW_COUNT = 2000  # a table with up to this many profiled rows has no others
_MIN_REPEAT_COUNT = 8  # the minimum duplicate pair count to infer a functional dependency
_MAX_REPEAT_COUNT = 64
_MIN_AGREEMENT = 0.95
_MAX_CHANCE_AGREEMENT = 0.8
_MAX_MARKER_LENGTH = 7  # of a missing value, such as #DIV/0!
_MISSING_VALUE_PATTERN = re.compile(MISSING_VALUE_PATTERN)
_INTEGER_PATTERN = re.compile(r"[-+]?\d+(\.0+)?")
_NUMBER_PATTERN = re.compile(r"[-+−(]?[$€£¥]?(\d[\d,.'’\s]*|[.,]\d+)([eE][-+]?\d+)?[)%$€£¥元-]?")
_URL_PATTERN = re.compile(
    r"(?i)[\[\"' ]*((https?|ftp|s3|gs|file)://|//|www\.|data:\w+/)\S*([,;|]\s.*)?$"
    r"|\S+\.(jpe?g|png|gif|webp|svg|html?)$|/\S*$"
)
_UNIX_TIME_PATTERN = re.compile(r"([89]\d{8}|(1\d|2[01])\d{8})(\d{3}){0,3}(\.\d+)?")  # 1995 to 2039
_CLOCK_TIME_PATTERN = re.compile(r"\d[:时点]\d|T\d{4}")
_MIDNIGHT_PATTERN = re.compile(r"[ T]0?0:00(:00(\.0+)?)?(?![:.\d]).*")
_WORD_PATTERN = re.compile(r"[\u4e00-\u9fff]{1,2}|[^\s\u4e00-\u9fff]+")


class ValueType(Enum):
    """The inferred majority type of a column's values."""

    EMPTY = auto()
    INTEGER = auto()
    DATE = auto()
    TIME_OF_DAY = auto()
    DECIMAL = auto()
    URL = auto()
    FREE_TEXT = auto()
    SHORT_TEXT = auto()
    NESTED = auto()  # lists, records and bytes


ID_TYPES = (ValueType.INTEGER, ValueType.SHORT_TEXT, ValueType.URL)

_MATCHERS_BY_TYPE: dict[ValueType, Callable[[str], object]] = {
    ValueType.INTEGER: _INTEGER_PATTERN.fullmatch,
    ValueType.DATE: is_date_text,
    ValueType.TIME_OF_DAY: is_time_of_day,
    ValueType.DECIMAL: _NUMBER_PATTERN.fullmatch,
    ValueType.URL: _URL_PATTERN.match,
}


class ColumnProfile:
    """One column of a sample. Each statistic is computed lazily and cached."""

    def __init__(
        self, cells: pl.Series, example_cells: pl.Series, position: int, has_header: bool
    ) -> None:
        self.column, self.position, self.row_count = cells.name, position, len(cells)
        is_unnamed = not has_header and cells.name.isdecimal()
        self.name = parse_column_name("" if is_unnamed else cells.name)
        self._cells, self._example_cells = cells, example_cells

    @cached_property
    def _text_cells(self) -> list[str | None]:
        return _list_as_text(self._cells)

    @cached_property
    def _factorization(self) -> tuple[list[str], Int32Array]:
        cells = self._text_cells
        values = [cell for cell in dict.fromkeys(cells) if cell and not _is_missing(cell)]
        codes: dict[str | None, int] = dict(zip(values, range(len(values)), strict=True))
        cell_codes = np.fromiter(map(codes.get, cells, repeat(-1)), np.int32, len(cells))
        return list(map(str.strip, values)), cell_codes

    @property
    def values(self) -> list[str]:
        """The distinct values that are not missing."""
        return self._factorization[0]

    @property
    def codes(self) -> Int32Array:
        """Each row's index in `values`, or -1 if it is missing."""
        return self._factorization[1]

    @cached_property
    def counts(self) -> IntArray:
        """The row count of each of `values`."""
        return np.bincount(self.codes + 1, minlength=1)[1:]

    @cached_property
    def _nonmissing_examples(self) -> list[str]:
        cells = _list_as_text(self._example_cells)
        return [cell.strip() for cell in cells if cell and not _is_missing(cell)]

    @cached_property
    def examples(self) -> list[str]:
        """Evenly spaced non-missing cells; if 75% are missing, the first
        `_EXAMPLE_COUNT` values.
        """
        is_sparse = 4 * len(self._nonmissing_examples) <= len(self._example_cells)
        return self.values[:_EXAMPLE_COUNT] if is_sparse else self._nonmissing_examples

    @cached_property
    def type(self) -> ValueType:
        """The first `ValueType` that matches at least `_MIN_TYPE_FRACTION` of `examples`."""
        if not self.examples:
            return ValueType.EMPTY
        if _is_nested(self._cells):
            return ValueType.NESTED
        example_counts = Counter(self.examples)
        for value_type, match_value in _MATCHERS_BY_TYPE.items():
            mismatch_count = 0
            for example, example_count in example_counts.items():
                mismatch_count += 0 if match_value(example) else example_count
                if mismatch_count > (1 - _MIN_TYPE_FRACTION) * len(self.examples):
                    break
            else:
                return value_type
        long_examples = (cell for cell in self.examples if len(cell) >= _MIN_FREE_TEXT_WORD_COUNT)
        word_count = sum(len(_WORD_PATTERN.findall(cell[:100])) for cell in long_examples)
        is_long = word_count >= _MIN_FREE_TEXT_WORD_COUNT * len(self.examples)
        return ValueType.FREE_TEXT if is_long else ValueType.SHORT_TEXT

    @cached_property
    def numbers(self) -> Float64Array:
        """Each of `values` as a number, or NaN. True is 1."""
        return np.fromiter(map(_parse_number, self.values), np.float64, len(self.values))

    @property
    def is_numeric(self) -> bool:
        """Whether the type is INTEGER or DECIMAL."""
        return self.type in (ValueType.INTEGER, ValueType.DECIMAL)

    @property
    def missing_fraction(self) -> float:
        """The fraction of rows without a value; 0 if every example cell has one."""
        if len(self._nonmissing_examples) == len(self._example_cells):
            return 0.0
        return 1 - int(self.counts.sum()) / self.row_count

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct values. This is cheaper than `values`, but counts NA as one."""
        if self.type in (ValueType.EMPTY, ValueType.NESTED):
            return len(self.values)
        return self._cells.n_unique() - self._cells.has_nulls()

    @property
    def is_unique(self) -> bool:
        """Whether the column has at least 2 values and no duplicates."""
        return 1 < self.distinct_count == self._cells.count()

    @property
    def is_ascending(self) -> bool:
        """Whether `values` are increasing numbers."""
        return self.is_numeric and bool((np.diff(self.numbers) > 0).all())

    @property
    def is_row_key(self) -> bool:
        """Whether the column is a primary key: unique, and either unsampled or ascending."""
        if self.distinct_count < _MIN_ROW_KEY_COUNT or not self.is_unique:
            return False
        return self.row_count <= _MAX_UNSAMPLED_ROW_COUNT or self.is_ascending

    @cached_property
    def mean_length(self) -> float:
        """The mean character count of a cell of a text column. A null has 0."""
        return float(self._cells.cast(pl.String).str.len_chars().sum()) / max(self.row_count, 1)

    @cached_property
    def has_time_of_day(self) -> bool:
        """Whether the timestamps in `examples` have a resolution below one day."""
        if self.is_unix_time:
            matches = filter(None, map(_UNIX_TIME_PATTERN.fullmatch, self.examples))
            return len({int(match[1]) % 3600 for match in matches}) > 1
        if self.is_numeric:
            return any(len(example) > 8 for example in self.examples)
        return any(
            _CLOCK_TIME_PATTERN.search(_MIDNIGHT_PATTERN.sub("", example))
            for example in self.examples
        )

    @property
    def has_few_categories(self) -> bool:
        """Whether the cardinality is at most `_MAX_CATEGORY_COUNT` and 20% of the row count."""
        return 0 < len(self.values) <= min(_MAX_CATEGORY_COUNT, int(self.counts.sum()) // 5)

    def is_between(self, minimum: float, maximum: float) -> bool:
        """Return whether every value is a number from `minimum` to `maximum`."""
        if not self.examples or not all(
            minimum <= _parse_number(example) <= maximum for example in self.examples
        ):
            return False
        return bool(((self.numbers >= minimum) & (self.numbers <= maximum)).all())

    def is_subset_of(self, *numbers: float) -> bool:
        """Return whether every value is one of `numbers`."""
        is_in_range = self.is_between(min(numbers), max(numbers))
        return is_in_range and set(self.numbers.tolist()) <= set(numbers)

    @cached_property
    def is_unix_time(self) -> bool:
        """Whether over 90% of `examples` are Unix times from 1995 to 2039, in any unit."""
        matches = map(_UNIX_TIME_PATTERN.fullmatch, self.examples)
        return self.is_numeric and sum(map(bool, matches)) > 0.9 * len(self.examples)

    @cached_property
    def _duplicate_row_pairs(self) -> list[tuple[int, int]]:
        """A sample of the pairs of rows that are consecutive occurrences of one value."""
        sort_order = np.argsort(self.codes, kind="stable")
        sorted_codes = self.codes[sort_order]
        duplicate_indices = np.flatnonzero(
            (sorted_codes[1:] == sorted_codes[:-1]) & (sorted_codes[1:] >= 0)
        )
        duplicate_indices = duplicate_indices[:: len(duplicate_indices) // _MAX_REPEAT_COUNT + 1]
        return list(
            zip(
                sort_order[duplicate_indices].tolist(),
                sort_order[duplicate_indices + 1].tolist(),
                strict=True,
            )
        )

    def _compare_rows(self, row_pairs: Iterable[tuple[int, int]]) -> tuple[int, int]:
        """Return the count of `row_pairs` with equal values, and with no missing value."""
        cells = self._text_cells
        cell_pairs = [(cells[i], cells[j]) for i, j in row_pairs]
        present_cells = {
            cell for cell in set(chain.from_iterable(cell_pairs)) if cell and not _is_missing(cell)
        }
        is_equal_pair = [
            first_cell == second_cell
            for first_cell, second_cell in cell_pairs
            if first_cell in present_cells and second_cell in present_cells
        ]
        return sum(is_equal_pair), len(is_equal_pair)

    def may_determine(self, other: "ColumnProfile") -> bool:
        """Return whether the sample is consistent with a functional dependency of `other`."""
        agreement_count, repeat_count = other._compare_rows(self._duplicate_row_pairs)
        return agreement_count >= _MIN_AGREEMENT * repeat_count

    def determines(self, other: "ColumnProfile") -> bool:
        """Return whether `may_determine` holds, and agreement exceeds the chance baseline.

        In a sparse log that is sorted by user, an item's rows have one user, but so do their
        neighbors.
        """
        agreement_count, repeat_count = other._compare_rows(self._duplicate_row_pairs)
        if repeat_count < _MIN_REPEAT_COUNT or agreement_count < _MIN_AGREEMENT * repeat_count:
            return False
        adjacent_row_pairs = [
            (i, j + 1) for i, j in self._duplicate_row_pairs if j + 1 < self.row_count
        ]
        chance_count, neighbor_count = other._compare_rows(
            (i, j) for i, j in adjacent_row_pairs if self.codes[i] != self.codes[j]
        )
        return chance_count <= _MAX_CHANCE_AGREEMENT * neighbor_count and bool(
            other.counts.max() <= _MAX_CHANCE_AGREEMENT * other.counts.sum()
        )

    def increases_within(self, group: "ColumnProfile") -> bool:
        """Return whether `numbers` increase monotonically within each value of `group`."""
        numeric_values = np.append(self.numbers, np.nan)[self.codes]
        is_increase = [numeric_values[j] > numeric_values[i] for i, j in group._duplicate_row_pairs]
        return len(is_increase) >= _MIN_REPEAT_COUNT and bool(
            np.mean(is_increase) >= _MIN_AGREEMENT
        )

    def is_nested_with(self, other: "ColumnProfile") -> bool:
        """Return whether `may_determine` holds in either direction between `self` and `other`."""
        return self.may_determine(other) or other.may_determine(self)

    def describe_values(self) -> str:
        """Return up to three sample values, for a message."""
        return ", ".join(repr(value[:30]) for value in self.values[:3])


def _is_nested(cells: pl.Series) -> bool:
    return cells.dtype.is_nested() or isinstance(cells.dtype, pl.Object | pl.Binary)


def _is_missing(cell: str) -> bool:
    text = cell.strip()
    may_be_marker = len(text) <= _MAX_MARKER_LENGTH and not text.isdigit()
    return may_be_marker and _MISSING_VALUE_PATTERN.match(text) is not None


def _parse_number(value: str) -> float:
    try:
        return float(value.replace(",", "."))
    except ValueError:
        return BOOLEAN_NUMBERS.get(value.lower(), np.nan)


def _list_as_text(cells: pl.Series) -> list[str | None]:
    dtype = cells.dtype
    if isinstance(dtype, pl.String):
        return cells.to_list()
    if _is_nested(cells):
        return [None if cell is None else str(cell) for cell in cells.to_list()]
    if isinstance(dtype, pl.Datetime):  # formatting would need the time zone database
        cells = cells.to_physical().cast(pl.Datetime(dtype.time_unit))
    elif isinstance(dtype, pl.Duration):
        cells = cells.to_physical()
    return cells.cast(pl.String).to_list()


def profile_columns(table: InputTable) -> dict[str, ColumnProfile]:
    """Return the profile of each of `table.all_columns`."""
    rows = table.profile_rows
    example_rows = rows.gather_every(len(rows) // _EXAMPLE_COUNT + 1)
    positions = {column: position for position, column in enumerate(table.columns)}
    return {
        column: ColumnProfile(
            rows[column], example_rows[column], positions.get(column, -1), table.has_header
        )
        for column in table.all_columns
    }
