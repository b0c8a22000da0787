"""Parsing of columns into ids and numbers.

To factorize a column is to return its distinct values, and a code for each cell: the index of the
cell's value among them.
"""

import itertools
import logging
from collections.abc import Callable

import numpy as np
import polars as pl

from kinvec.data.id_normalization import INTEGRAL_FLOAT_PATTERN
from kinvec.data.interactions import compute_run_ids
from kinvec.errors import InputError
from kinvec.typing import BoolArray, Float64Array, Int32Array

# Returns the location of the cell at a row index, such as "log.csv, line 9, price", for a message.
type CellLocator = Callable[[int], str]

_FORMULA_ERROR_PATTERN = r"#(n/a|div/0!|value!|ref!|name\?|num!|null!)"  # of a spreadsheet
MISSING_VALUE_PATTERN = (
    r"(?i)^(|na|n/a|<na>|nan|nat|null|\(null\)|\[null\]|none|\\n|-|--|—"
    rf"|{_FORMULA_ERROR_PATTERN})$"
)
_MISSING_TEXT_ID_PATTERN = f"(?i)^(|{_FORMULA_ERROR_PATTERN})$"
_NUMERIC_ID_PATTERN = r"^[-+]?[0-9]+(\.[0-9]*)?$"
# A long id that a spreadsheet has converted to scientific notation.
_ROUNDED_ID_PATTERN = r"^[1-9]([.,][0-9]{1,9})?[eE]\+0?(1[1-9]|[2-9][0-9])$"
# Numbers with a thousands separator.
_COMMA_GROUPED_PATTERN = r"^[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?$"
_PERIOD_GROUPED_PATTERN = r"^[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?$"

_MAX_MAGNITUDE = 1e30
_SAMPLE_CELL_COUNT = 100  # the sample size that is checked before a full column scan
_logger = logging.getLogger("kinvec")


def cast_to_text(column: pl.Series) -> pl.Series:
    """Return `column` as strings without surrounding whitespace. NaN becomes null."""
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise InputError(
            f"The {column.name} column must hold scalar values; got dtype {column.dtype}."
        )
    column = column.fill_nan(None) if column.dtype.is_float() else column
    return column.cast(pl.String).str.strip_chars()


def factorize_column(column: pl.Series) -> tuple[pl.Series, Int32Array]:
    """Return the distinct values of `column` as text, and each cell's index among them."""
    if column.dtype != pl.String and not column.dtype.is_integer():
        column = cast_to_text(column)
    if factorization := _factorize_small_integers(column):
        return factorization
    for seed in itertools.count():  # grouping by hash is several times faster than by string
        hashes = column.hash(seed)
        first_indices = hashes.arg_unique()
        unique_hashes = hashes.gather(first_indices)
        unique_codes = pl.int_range(len(first_indices), dtype=pl.Int32, eager=True)
        codes = hashes.replace_strict(unique_hashes, unique_codes, return_dtype=pl.Int32)
        values = column.gather(first_indices)
        if values.gather(codes).equals(column):  # no hash collision
            break
    return cast_to_text(values), codes.to_numpy()


def _factorize_small_integers(column: pl.Series) -> tuple[pl.Series, Int32Array] | None:
    """Factorize `column` by lookup table; return None unless it has small canonical integers."""
    max_value = min(8 * len(column) + (1 << 16), 1 << 28)
    for cells in column.head(_SAMPLE_CELL_COUNT), column:
        integer_cells = cells.cast(pl.UInt32, strict=False)
        if integer_cells.has_nulls() or integer_cells.is_empty():
            return None
        integers = integer_cells.to_numpy()
        if integers.max() > max_value:
            return None
    is_present = np.zeros(integers.max() + 1, np.bool_)
    is_present[integers] = True
    values = pl.Series(column.name, np.flatnonzero(is_present)).cast(pl.String)
    codes = compute_run_ids(is_present)[integers]
    if column.dtype == pl.String:  # a non-canonical form, such as 007 or +7, is longer
        canonical_lengths = values.str.len_bytes().to_numpy()[codes]
        if not np.array_equal(canonical_lengths, column.str.len_bytes().to_numpy()):
            return None
    return values, codes


def factorize_ids(column: pl.Series) -> tuple[pl.Series, Int32Array]:
    """Return the sorted distinct ids and each cell's index among them; -1 if missing or rounded."""
    return factorize_ids_with_rounding_mask(column)[:2]


def factorize_ids_with_rounding_mask(column: pl.Series) -> tuple[pl.Series, Int32Array, BoolArray]:
    """Return the result of `factorize_ids`, and a Boolean mask of the spreadsheet-rounded ids.

    A marker such as NA is a missing value among numeric ids, and a valid id among text ids.
    """
    _reject_inexact_float_ids(column)
    values, codes = factorize_column(column)
    is_rounded_cell = np.zeros(len(codes), np.bool_)
    if len(text_ids := values.filter(~values.str.contains(_NUMERIC_ID_PATTERN))):
        if (is_rounded := values.str.contains(_ROUNDED_ID_PATTERN).fill_null(False)).any():
            is_rounded_cell = is_rounded.to_numpy()[codes]
            _report_rounded_ids(values.filter(is_rounded), is_rounded_cell)
            values = values.set(is_rounded, None)
            text_ids = text_ids.filter(~text_ids.str.contains(_ROUNDED_ID_PATTERN))
        has_numeric_ids = _matches_every_cell(text_ids, MISSING_VALUE_PATTERN)
        missing_pattern = MISSING_VALUE_PATTERN if has_numeric_ids else _MISSING_TEXT_ID_PATTERN
        if (is_missing := values.str.contains(missing_pattern)).any():
            values = values.set(is_missing.fill_null(False), None)
    sort_order = values.arg_sort()[values.null_count() :]
    ids = values[sort_order]
    # Stripping whitespace can create duplicates, as with " 7" and "7".
    is_first = np.append(True, (ids[1:] != ids[:-1]).to_numpy())[: len(ids)]
    id_codes = np.full(len(values), -1, np.int32)
    id_codes[sort_order.to_numpy()] = compute_run_ids(is_first)
    return ids if is_first.all() else ids.filter(is_first), id_codes[codes], is_rounded_cell


def mark_first_occurrences(codes: Int32Array) -> BoolArray:
    """Return a Boolean mask of the first occurrence of each non-negative value in `codes`."""
    return (pl.Series(codes).is_first_distinct() & pl.Series(codes >= 0)).to_numpy()


def _matches_every_cell(column: pl.Series, pattern: str) -> bool:
    """Return whether `pattern` matches the text of every non-null cell of `column`."""
    return all(
        cast_to_text(cells).str.contains(pattern).all()
        for cells in (column.head(_SAMPLE_CELL_COUNT), column)
    )


def _reject_inexact_float_ids(column: pl.Series) -> None:
    max_exact_integer = 2**24 if column.dtype == pl.Float32 else 2**53
    if column.dtype.is_float() and (column.fill_nan(0).abs() > max_exact_integer).any():
        raise InputError(
            f"The {column.name} ids are {column.dtype} values too large to be exact (above "
            f"{max_exact_integer:,}), so distinct ids may have collided. Load the column as "
            "strings, or pass the file path."
        )


def _report_rounded_ids(rounded_ids: pl.Series, is_rounded_cell: BoolArray) -> None:
    """Log a warning, or raise InputError if over 1% of the cells are rounded."""
    rounded_count = int(is_rounded_cell.sum())
    message = (
        f"{rounded_count:,} of the {len(is_rounded_cell):,} {rounded_ids.name} ids are in "
        f"scientific notation, such as {rounded_ids[0]!r}: a spreadsheet has rounded them, so "
        "distinct ids may have collided. Export the column again, formatted as text."
    )
    if 100 * rounded_count > len(is_rounded_cell):
        raise InputError(message)
    _logger.warning("%s Their rows are dropped.", message)


def normalize_id_column(ids: pl.Series) -> pl.Series:
    """Apply `normalize_id`, which converts "7.0" to "7", to each string in `ids`."""
    if not ids.str.ends_with(".0").any():
        return ids
    return ids.str.replace(INTEGRAL_FLOAT_PATTERN, "${1}")


def unify_id_formats(columns: list[pl.Series]) -> list[pl.Series]:
    """Normalize each of `columns` whose ids all have the format "7.0", unless all `columns` do."""
    float_pattern = f"{INTEGRAL_FLOAT_PATTERN}|{MISSING_VALUE_PATTERN}"
    is_float_column = [
        column.dtype == pl.String and _matches_every_cell(column, float_pattern)
        for column in columns
    ]
    if all(is_float_column):
        return columns
    return [
        normalize_id_column(cast_to_text(column)) if is_float else column
        for column, is_float in zip(columns, is_float_column, strict=True)
    ]


def parse_numbers(column: pl.Series, locate_cell: CellLocator) -> Float64Array:
    """Return `column` as floats, with NaN for a missing value; raise InputError if one is invalid.

    The decimal separator is inferred from the whole column.
    """
    if column.dtype in (pl.Categorical, pl.Enum):
        column = cast_to_text(column)
    float_column = column.cast(pl.Float64, strict=False)
    is_ambiguous = column.dtype == pl.String and _may_use_period_grouping(column.head(10_000))
    if is_ambiguous or float_column.null_count() > column.null_count():
        float_column = _parse_formatted_numbers(column, locate_cell)
    parsed_numbers = float_column.to_numpy()
    if (is_too_large := np.abs(parsed_numbers) > _MAX_MAGNITUDE).any():
        row_index = int(is_too_large.argmax())
        raise InputError(
            f"{locate_cell(row_index)}: {parsed_numbers[row_index]} "
            "is too large; the maximum magnitude "
            f"is {_MAX_MAGNITUDE:g}."
        )
    return parsed_numbers


def _parse_formatted_numbers(column: pl.Series, locate_cell: CellLocator) -> pl.Series:
    """Parse numbers that may have a currency symbol, a thousands separator or a decimal comma."""
    values, codes = factorize_column(column)
    number_text = strip_number_formatting(values)
    decimal_separator = detect_decimal_separator(number_text)
    if decimal_separator is None:
        expected_format = (
            "unambiguous: its separator may be for thousands or decimals. Export the numbers "
            "without thousands separators"
        )
        reject_invalid_cells(
            number_text.str.contains("[.,]"), values, codes, locate_cell, expected_format
        )
    if decimal_separator == ",":
        is_grouped = number_text.str.contains(_PERIOD_GROUPED_PATTERN).fill_null(False)
        number_text = number_text.str.replace_all(".", "", literal=True).zip_with(
            is_grouped, number_text
        )
    number_text = number_text.str.replace_all(
        ",", "." if decimal_separator == "," else "", literal=True
    )
    parsed_numbers = number_text.cast(pl.Float64, strict=False)
    is_invalid = parsed_numbers.is_null() & ~values.str.contains(MISSING_VALUE_PATTERN)
    reject_invalid_cells(is_invalid, values, codes, locate_cell, "a number")
    return parsed_numbers.gather(codes)


def strip_number_formatting(number_text: pl.Series) -> pl.Series:
    """Remove currency symbols and spaces from `number_text`, and normalize signs and Booleans."""
    number_text = number_text.str.normalize("NFKC").str.replace_all(r"[\s'’$€£¥%]|元$", "")
    number_text = number_text.str.replace("−", "-").str.replace(
        r"^\((.*)\)$|^(.*[0-9])-$", "-${1}${2}"
    )
    return number_text.str.replace(r"(?i)^true$", "1").str.replace(r"(?i)^false$", "0")


def detect_decimal_separator(number_text: pl.Series) -> str | None:
    """Return "," or "." for the result of `strip_number_formatting`, or None if it is ambiguous."""
    comma_values = number_text.filter(
        number_text.str.contains(r"^[-+]?[0-9.]*,[0-9.,]*([eE][-+]?[0-9]+)?$")
    )
    multi_period_values = number_text.filter(number_text.str.count_matches(".", literal=True) > 1)
    if (
        not comma_values.str.contains(_COMMA_GROUPED_PATTERN).all()
        or multi_period_values.str.contains(_PERIOD_GROUPED_PATTERN).any()
    ):
        return ","
    if len(comma_values):
        return "." if number_text.str.contains(r"\.|,.*,").any() else None
    return None if _may_use_period_grouping(number_text) else "."


def _may_use_period_grouping(number_text: pl.Series) -> bool:
    """Return whether the periods in `number_text` may be thousands separators, as in 950 and 1.200.

    A program that writes the decimal 1.2 as 1.200 would also write 950 as 950.000.
    """
    if not number_text.str.contains(r"\.[0-9]{2}0$").any():
        return False
    period_values = number_text.filter(number_text.str.contains(".", literal=True))
    is_small_integer = number_text.str.contains(r"^-?[1-9][0-9]{0,2}$")
    return period_values.str.contains(_PERIOD_GROUPED_PATTERN).all() and is_small_integer.any()


def reject_invalid_cells(
    is_invalid: pl.Series,
    values: pl.Series,
    codes: Int32Array,
    locate_cell: CellLocator,
    expected_format: str,
) -> None:
    """Raise InputError for the first cell whose value `is_invalid`; the message names `expected`.

    `values` and `codes` come from `factorize_column`, and `is_invalid` is aligned with `values`.
    """
    if is_invalid.any():
        row_index = int(is_invalid.fill_null(False).to_numpy()[codes].argmax())
        value = values[int(codes[row_index])]
        raise InputError(f"{locate_cell(row_index)}: {value[:60]!r} is not {expected_format}.")
