"""Reading of Parquet and Arrow data, and conversion of the dtypes that the readers cannot parse."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from kinvec.io.tabular.files import PARQUET_MAGIC, read_content, read_magic_bytes
from kinvec.typing import StrPath

_TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_UUID_BYTE_COUNT = 16
_UUID_GROUPS_PATTERN = r"^(.{8})(.{4})(.{4})(.{4})"
_PRINTABLE_HEX_PATTERN = r"^([2-7].)*$"
_MAX_EXACT_FLOAT = 2**53


def read_parquet(path: StrPath) -> pl.DataFrame:
    """Return the rows of a Parquet file, or of a zip archive of one."""
    is_archive = read_magic_bytes(path) != PARQUET_MAGIC
    source = read_content(path) if is_archive else Path(path).absolute()
    with _allow_utc_offsets():
        return normalize_dtypes(pl.read_parquet(source, glob=False))


def convert_arrow_table(table: object) -> pl.DataFrame:
    """Return the rows of `table`, which implements the Arrow stream interface."""
    with _allow_utc_offsets():
        return normalize_dtypes(pl.DataFrame(table))  # type: ignore[arg-type]


@contextmanager
def _allow_utc_offsets() -> Iterator[None]:
    """Make Polars accept a time zone such as +05:30, which is valid in Arrow, without a panic."""
    if _TIME_ZONE_VARIABLE in os.environ:
        yield
        return
    os.environ[_TIME_ZONE_VARIABLE] = "1"
    try:
        yield
    finally:
        os.environ.pop(_TIME_ZONE_VARIABLE, None)


def normalize_dtypes(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with binary UUIDs as text, and with UTC for a time zone that is an offset."""
    converted_columns = []
    for name, dtype in frame.schema.items():
        if dtype == pl.Binary and is_uuid_column(frame[name]):
            converted_columns.append(format_uuids(frame[name]))
        elif isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
            converted_columns.append(
                frame[name].to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
            )
    return frame.with_columns(converted_columns) if converted_columns else frame


def is_uuid_column(column: pl.Series) -> bool:
    """Return whether each value of the binary `column` has 16 bytes, and some are not text."""
    if not (column.bin.size() == _UUID_BYTE_COUNT).all():
        return False
    return not column.bin.encode("hex").str.contains(_PRINTABLE_HEX_PATTERN).all()


def format_uuids(column: pl.Series) -> pl.Series:
    """Return the binary UUIDs in `column` in their canonical text form."""
    return column.bin.encode("hex").str.replace(_UUID_GROUPS_PATTERN, "${1}-${2}-${3}-${4}-")


def concatenate_batches(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames`, which have equal column names but may differ in their dtypes.

    A batch's dtype depends on its values: a missing value turns integers into floats in pandas.
    """
    mixed_columns = [
        name
        for name, dtype in frames[0].schema.items()
        if any(frame[name].dtype != dtype for frame in frames)
    ]
    if mixed_columns:
        frames = [
            frame.with_columns(_narrow_dtype(frame[name]) for name in mixed_columns)
            for frame in frames
        ]
    return pl.concat(frames, how="vertical_relaxed", rechunk=False)


def _narrow_dtype(column: pl.Series) -> pl.Series:
    """Return `column` as dtype Null if it is all null, or as Int64 if its floats are integral."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=pl.Null).extend_constant(None, len(column))
    if column.dtype.is_float():
        is_integer = (column == column.floor()) & (column.abs() <= _MAX_EXACT_FLOAT)
        return column.cast(pl.Int64) if is_integer.all() else column
    return column
