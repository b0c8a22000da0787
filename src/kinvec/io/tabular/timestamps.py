"""Detection and parsing of dates, Unix times, spreadsheet serial dates and step numbers."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from kinvec.errors import InputError
from kinvec.io.tabular.durations import SECONDS_PER_DAY
from kinvec.io.tabular.stored_default import StoredDefault
from kinvec.io.tabular.time_zones import replace_zone_abbreviations
from kinvec.io.tabular.value_parsing import (
    MISSING_VALUE_PATTERN,
    CellLocator,
    cast_to_text,
    factorize_column,
    parse_numbers,
    reject_invalid_cells,
)
from kinvec.typing import Float64Array

DATE_ORDERS = ("ymd", "mdy", "dmy")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# `field1` to `field3` are the year, month and day in any order. `prefix` and `suffix` are AM or PM.
_DATETIME_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<field1>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.年, ]+"
    r"(?<field2>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.月, ]+(?<field3>[0-9]{1,4})[日号.]?"
    r"(?:(?:[ t,_]|at)*(?<prefix>上午|下午)? ?(?<hour>[0-9]{1,2})"
    r"(?:[:时点.](?:(?<minute>[0-9]{1,2})分?(?:[:.]?(?<second>[0-9]{1,2}(?:[.,][0-9]+)?)秒?)?)?)?"
    r" ?(?<suffix>[ap])?(?:\.?m\.?)?)?"
    r" ?(?:z|utc|gmt)?"
    r"(?:(?<offset_sign>[-+])(?<offset_hours>[0-9]{1,2}):?(?<offset_minutes>[0-9]{2})?)?(?: utc)?$"
)
_MONTH_PATTERN = f"({'|'.join(_MONTHS)})[a-z]*"
_ORDINAL = "(st|nd|rd|th)?"
# Stricter than `_DATETIME_PATTERN`, so that 1.2.3 and 10-20-30 are not detected as dates.
_DATE_PATTERN = re.compile(
    r"(?i)^\[?((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |[a-z]{3,9}, )?"
    r"(([12][0-9]{3}|9999)[-/.年][01]?[0-9][-/.月][0-3]?[0-9]"
    r"|[0-3]?[0-9][-/.][0-3]?[0-9][-/.]([12][0-9]{3}|9999)"
    r"|([0-3]?[0-9]/[0-3]?[0-9]/|[0-3][0-9][-.][01][0-9][-.])[0-9]{2}"
    r"|[12][0-9]{3}[01][0-9][0-3][0-9](?=T[0-9]{4}| [0-9]+:)"
    rf"|([0-9]+{_ORDINAL}[ /-]{_MONTH_PATTERN}|{_MONTH_PATTERN} +[0-9]+{_ORDINAL}),?[ /-]"
    r"([12][0-9])?[0-9]{2})"
    r"([ ,T日:]|$)"
)
_COMPACT_DATE_PATTERN = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
_TIME_OF_DAY_PATTERN = re.compile(r"\d{1,2}:\d\d")
_UNIX_TIME_PATTERN = re.compile(r"\d{9,}(\.\d+)?")
_NUMBER_PATTERN = r"^[-+]?[0-9][0-9,]*(\.[0-9]*)?([eE]\+?[0-9]+)?$"
_GROUPED_NUMBER_PATTERN = r"^[0-9]{1,3}([\s.'’][0-9]{3})+([.,][0-9]+)?$"  # thousands separators
_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%.fZ")  # Polars parses these much faster
# Regular expressions that convert other formats to one that `_DATETIME_PATTERN` matches.
_FORMAT_REPLACEMENTS = {
    r" ?(\([^)]*\)|\[[a-z]+/[^\]]*\])$": "",  # the zone name of JavaScript or Java
    r"^([0-9]{4})([0-9]{2})([0-9]{2})([ t]|$)": "${1}-${2}-${3}${4}",
    r"t([0-9]{2})([0-9]{2})([0-9]{2})": "t${1}:${2}:${3}",
    r"^([0-9]{4})[-/年]([0-9]{1,2})月?$": "${1}-${2}-1",
    r"^\[?([0-9]+/[a-z]{3}/[0-9]{4}):([^\]]*)\]?$": "${1} ${2}",  # Common Log Format
    r"^([a-z]{3} [a-z]{3} [0-9]+) ([0-9]+:.*) ([0-9]{4})$": "${1} ${3} ${2}",  # C's ctime
}

# The spreadsheet serial dates of January 1 in these years.
_SERIAL_DATE_1970 = 25_569
_SERIAL_DATE_1990 = 32_874
_SERIAL_DATE_2050 = 54_789
SERIAL_DATE_RANGE = (_SERIAL_DATE_1990, _SERIAL_DATE_2050)
_MIN_UNIX_SECONDS = 1e8
_MAX_UNIX_SECONDS = 1e11  # a larger value is in milliseconds, microseconds or nanoseconds
_SAMPLE_CELL_COUNT = 100


class Timestamps(NamedTuple):
    """A parsed time column. `values` are Unix seconds if `has_timestamps`, else step numbers."""

    values: Float64Array  # NaN where a cell is missing
    has_timestamps: bool
    date_order: str | None = None  # set if the dates exclude the other orders


def is_date_column(column: pl.Series) -> bool:
    """Return whether `column` holds dates, based on its dtype or a sample of its cells."""
    if column.dtype not in (pl.String, pl.Categorical):
        return column.dtype in (pl.Date, pl.Datetime)
    cells = (cell.strip() for cell in column.drop_nulls().head(_SAMPLE_CELL_COUNT))
    matches = (
        _DATE_PATTERN.match(cell) for cell in cells if not re.match(MISSING_VALUE_PATTERN, cell)
    )
    return next(matches, None) is not None and all(matches)


def is_date_literal(cell_text: str, column: pl.Series) -> bool:
    """Return whether `cell_text` is a date. A number such as 20240305 is one if `column`
    has dates.
    """
    if is_date_column(pl.Series([cell_text])):
        return True
    return is_compact_date(cell_text) and is_date_column(column)


def is_date_text(cell_text: str) -> bool:
    """Return whether `cell_text` starts with a date that has separators or a month name."""
    return _DATE_PATTERN.match(cell_text) is not None


def is_compact_date(cell_text: str) -> bool:
    """Return whether `cell_text` is a date such as 20240305."""
    return _COMPACT_DATE_PATTERN.fullmatch(cell_text) is not None


def is_time_of_day(cell_text: str) -> bool:
    """Return whether `cell_text` starts with hours and minutes, as in "9:07"."""
    return _TIME_OF_DAY_PATTERN.match(cell_text) is not None


def is_unix_time(cell_text: str) -> bool:
    """Return whether `cell_text` is a number with at least 9 integer digits, as a Unix time is."""
    return _UNIX_TIME_PATTERN.fullmatch(cell_text) is not None


def combine_date_and_time(dates: pl.Series, times_of_day: pl.Series) -> pl.Series:
    """Return `dates` joined with `times_of_day` as text. A missing time of day is midnight."""
    date_text = cast_to_text(dates).str.replace(r" 00:00:00(\.0+)?$", "")
    return date_text + " " + cast_to_text(times_of_day).fill_null("0:00")


def parse_timestamps(
    column: pl.Series,
    locate_cell: CellLocator,
    date_order: str | None = None,
    expects_dates: bool = False,
) -> Timestamps:
    """Parse `column`, and raise InputError for an invalid cell or an ambiguous date order.

    Without `date_order`, the order of day and month is inferred from the whole column. A
    `StoredDefault` order applies only if the column fits several orders. With `expects_dates`, an
    integer such as 45356 is a spreadsheet serial date instead of a step number.
    """
    if column.dtype in (pl.Datetime, pl.Date):
        return Timestamps(_to_unix_seconds(column), True)
    if column.dtype == pl.Duration:
        return Timestamps((column.dt.total_microseconds() / 1e6).to_numpy(), True)
    sample = cast_to_text(column.drop_nulls().head(_SAMPLE_CELL_COUNT))
    numeric_pattern = f"{_NUMBER_PATTERN}|{_GROUPED_NUMBER_PATTERN}|{MISSING_VALUE_PATTERN}"
    if sample.str.contains(numeric_pattern).all():
        return _convert_numeric_times(parse_numbers(column, locate_cell), expects_dates)
    if column.dtype == pl.String and sample.str.contains("^[0-9]{4}-").all():
        for iso_format in _ISO_FORMATS:
            datetimes = column.str.to_datetime(iso_format, strict=False)
            if datetimes.null_count() == column.null_count():
                return Timestamps(_to_unix_seconds(datetimes), True)
    date_strings, codes = factorize_column(column)
    date_strings = _clear_zero_dates(date_strings)
    unix_seconds, inferred_order = _parse_date_strings(date_strings, date_order)
    expected_format = "a date or timestamp, such as 2024-03-05 09:07"
    reject_invalid_cells(
        _mark_invalid_dates(date_strings, unix_seconds),
        date_strings,
        codes,
        locate_cell,
        expected_format,
    )
    return Timestamps(unix_seconds.to_numpy()[codes], True, inferred_order)


def infer_date_order(column: pl.Series, hint: str) -> str:
    """Return a date order with which every cell of `column` can be parsed; "dmy" if none.

    If the valid orders give different dates, raise InputError with a message that ends in `hint`.
    """
    if column.dtype != pl.String or column.str.contains(r"^[0-9]{4}").any():
        return "ymd"
    candidate_orders = ["dmy", "mdy"]
    if not column.str.contains("[0-9]{4}").any():
        candidate_orders.append("ymd")
    date_strings = _clear_zero_dates(factorize_column(column)[0])
    datetime_fields = _extract_datetime_fields(date_strings)
    seconds_by_order = {
        candidate_order: unix_seconds
        for candidate_order in candidate_orders
        if not _mark_invalid_dates(
            date_strings, unix_seconds := _compute_seconds(datetime_fields, candidate_order)
        ).any()
    }
    _reject_ambiguous_dates(date_strings, seconds_by_order, hint)
    return next(iter(seconds_by_order), "dmy")


def _to_unix_seconds(datetimes: pl.Series) -> Float64Array:
    return (datetimes.dt.epoch("us") / 1e6).to_numpy()


def _convert_numeric_times(numeric_times: Float64Array, expects_dates: bool) -> Timestamps:
    """Interpret `numeric_times` as compact dates, serial dates, step numbers or Unix times.

    A compact date ranges from 20240305 to 20240305090700, and the unit of a Unix time from seconds
    to nanoseconds.
    """
    sample = numeric_times[:: len(numeric_times) // 1000 + 1]
    sample = sample[~np.isnan(sample)]
    median_value = np.median(sample) if len(sample) else 0
    for scale in (1, 1e2, 1e4, 1e6):
        if 19_700_101 <= median_value / scale <= 21_000_101:
            padded_numbers = pl.Series(numeric_times * (1e6 / scale), nan_to_null=True)
            digit_strings = padded_numbers.cast(pl.Int64, strict=False).cast(pl.String)
            datetimes = digit_strings.str.to_datetime("%Y%m%d%H%M%S", strict=False)
            if datetimes.null_count() == digit_strings.null_count():
                return Timestamps(_to_unix_seconds(datetimes), True)
    if median_value < _MIN_UNIX_SECONDS:
        is_outlier = (numeric_times < _SERIAL_DATE_1990) | (numeric_times > _SERIAL_DATE_2050)
        max_outlier_count = len(numeric_times) // 2 if expects_dates else 0
        is_in_serial_range = (
            _SERIAL_DATE_1990 < median_value < _SERIAL_DATE_2050
            and np.count_nonzero(is_outlier) <= max_outlier_count
        )
        if is_in_serial_range and (expects_dates or (sample % 1 > 0).any()):
            return Timestamps(np.round((numeric_times - _SERIAL_DATE_1970) * SECONDS_PER_DAY), True)
        return Timestamps(numeric_times, False)
    for _ in range(3):
        if (is_subsecond := numeric_times >= _MAX_UNIX_SECONDS).any():
            numeric_times = np.where(is_subsecond, numeric_times / 1000, numeric_times)
    return Timestamps(numeric_times, True)


def _clear_zero_dates(date_strings: pl.Series) -> pl.Series:
    """Replace MySQL's missing date, 0000-00-00, with an empty string."""
    return date_strings.str.replace(r"^0000-00-00.*", "")


def _mark_invalid_dates(date_strings: pl.Series, unix_seconds: pl.Series) -> pl.Series:
    """Return a Boolean mask of the non-missing `date_strings` whose parsed `unix_seconds`
    are null.
    """
    return unix_seconds.is_null() & ~date_strings.str.contains(MISSING_VALUE_PATTERN)


def _parse_date_strings(
    date_strings: pl.Series, date_order: str | None
) -> tuple[pl.Series, str | None]:
    """Return the Unix seconds, and the date order if `date_strings` or `date_order`
    determine it.
    """
    datetime_fields = _extract_datetime_fields(date_strings)
    if date_order is not None and not isinstance(date_order, StoredDefault):
        return _compute_seconds(datetime_fields, date_order), str(date_order)
    may_end_in_day = (datetime_fields["field3"].str.len_chars() <= 2).any()
    seconds_by_order = {
        candidate_order: _compute_seconds(datetime_fields, candidate_order)
        for candidate_order in DATE_ORDERS
        if candidate_order != "ymd" or may_end_in_day
    }
    min_null_count = min(unix_seconds.null_count() for unix_seconds in seconds_by_order.values())
    best_orders = [
        candidate_order
        for candidate_order, unix_seconds in seconds_by_order.items()
        if unix_seconds.null_count() == min_null_count
    ]
    if date_order is not None and date_order in best_orders:
        return seconds_by_order[date_order], str(date_order)
    _reject_ambiguous_dates(
        date_strings,
        {candidate_order: seconds_by_order[candidate_order] for candidate_order in best_orders},
    )
    is_order_determined = len(best_orders) < len(seconds_by_order)
    return seconds_by_order[best_orders[0]], best_orders[-1] if is_order_determined else None


def _reject_ambiguous_dates(
    date_strings: pl.Series, seconds_by_order: Mapping[str, pl.Series], hint: str | None = None
) -> None:
    """Raise InputError if two date orders yield different times. `hint` ends the message."""
    date_orders = list(seconds_by_order)
    for candidate_order in date_orders[1:]:
        is_ambiguous = seconds_by_order[candidate_order] != seconds_by_order[date_orders[0]]
        if is_ambiguous.any():
            hint = (
                hint or f"Pass `date_order={date_orders[0]!r}` or `date_order={candidate_order!r}`."
            )
            ambiguous_value = date_strings.filter(is_ambiguous).min()
            raise InputError(
                f"The date order of values such as {ambiguous_value!r} is ambiguous. {hint}"
            )


def _extract_datetime_fields(date_strings: pl.Series) -> pl.DataFrame:
    """Return a column for each named group of `_DATETIME_PATTERN`."""
    cell_text = date_strings.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    for pattern, replacement in _FORMAT_REPLACEMENTS.items():
        cell_text = cell_text.str.replace(pattern, replacement)
    return (
        replace_zone_abbreviations(cell_text).str.extract_groups(_DATETIME_PATTERN).struct.unnest()
    )


def _compute_seconds(datetime_fields: pl.DataFrame, date_order: str) -> pl.Series:
    """Return the Unix seconds of each row of `datetime_fields`, or null where the row
    is invalid.
    """
    date = _create_date_expression(date_order)
    meridiem = pl.coalesce("prefix", "suffix")
    hour = _parse_field("hour").fill_null(0)
    is_afternoon = meridiem.is_in(["p", "下午"])
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * is_afternoon)
    minute, second = _parse_field("minute").fill_null(0), _parse_field("second").fill_null(0)
    offset_hours = _parse_field("offset_hours").fill_null(0)
    utc_offset = 60 * offset_hours + _parse_field("offset_minutes").fill_null(0)
    utc_offset = pl.when(pl.col("offset_sign") == "-").then(-utc_offset).otherwise(utc_offset)
    unix_seconds = date.dt.epoch("s") + 3600 * hour + 60 * (minute - utc_offset) + second
    is_valid_time = (hour <= 24) & (minute < 60) & (second < 61)
    return datetime_fields.select(pl.when(is_valid_time).then(unix_seconds)).to_series()


def _create_date_expression(date_order: str) -> pl.Expr:
    """Return a date expression. A year above 31 or a month name overrides `date_order`."""
    field1, field2, field3 = (
        pl.coalesce(_parse_field(field_name), _parse_month_name(field_name))
        for field_name in ("field1", "field2", "field3")
    )
    is_field1_month_name = _parse_month_name("field1").is_not_null()
    is_field2_month_name = _parse_month_name("field2").is_not_null()
    is_year_first = (field1 > 31) | (
        pl.lit(date_order == "ymd") & (field3 <= 31) & ~is_field1_month_name
    )
    is_year_first &= ~is_field2_month_name | (field1 > 31)
    is_month_first = is_field1_month_name | (~is_field2_month_name & (date_order == "mdy"))
    year = pl.when(is_year_first).then(field1).otherwise(field3)
    year += pl.when(year < 70).then(2000).when(year < 100).then(1900).otherwise(0)
    month = pl.when(is_month_first & ~is_year_first).then(field1).otherwise(field2)
    day = pl.when(is_year_first).then(field3).when(is_month_first).then(field2).otherwise(field1)
    date_parts = (date_component.cast(pl.Int32) for date_component in (year, month, day))
    return pl.format("{}-{}-{}", *date_parts).str.to_date("%Y-%m-%d", strict=False)


def _parse_field(field_name: str) -> pl.Expr:
    return pl.col(field_name).str.replace(",", ".").cast(pl.Float64, strict=False)


def _parse_month_name(field_name: str) -> pl.Expr:
    return pl.col(field_name).str.head(3).replace_strict(_MONTHS, range(1, 13), default=None)
