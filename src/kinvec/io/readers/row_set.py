"""The concatenated rows of one or more tables, with a count of dropped rows for each reason."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from kinvec.errors import InputError, NoRowsError
from kinvec.io.readers.column_mapping import ID_ROLES
from kinvec.io.readers.conditions import Comparison, parse_conditions
from kinvec.io.readers.drop_reasons import DropReason, create_no_rows_error
from kinvec.io.tabular.delimited import LINE_NUMBER_COLUMN
from kinvec.io.tabular.durations import SECONDS_PER_DAY
from kinvec.io.tabular.input_table import InputTable
from kinvec.io.tabular.timestamps import is_date_literal, parse_timestamps
from kinvec.io.tabular.value_parsing import (
    CellLocator,
    cast_to_text,
    factorize_ids_with_rounding_mask,
    parse_numbers,
    unify_id_formats,
)
from kinvec.typing import BoolArray, Int32Array

_NUMBER_PATTERN = re.compile(r"[-+]?\d*\.?\d+")


class RowSet:
    """The columns of `tables` by role, and a `keep_mask` of the rows that are not dropped.

    `infer_roles` returns a table's column for each role. Rows that fail `where` are dropped at
    once. Dropping every row raises InputError, unless `allow_empty` is set.
    """

    def __init__(
        self,
        tables: Iterable[InputTable],
        infer_roles: Callable[[InputTable], Mapping[str, str]],
        where: str | Sequence[str] | None = None,
        date_order: str | None = None,
        allow_empty: bool = False,
    ) -> None:
        self._allow_empty = allow_empty
        self._table_names: list[str] = []
        self.column_roles: dict[str, str] = {}
        # The column of a condition has the condition's index as its role.
        conditions = {str(i): condition for i, condition in enumerate(parse_conditions(where))}
        frames: list[pl.DataFrame] = []
        for table in tables:
            self._set_roles(table.name, dict(infer_roles(table)))
            condition_columns = {
                role: table.resolve_column(condition.column, "where")
                for role, condition in conditions.items()
            }
            columns = dict(sorted(self.column_roles.items())) | condition_columns
            for part_name, frame in table.read_parts(columns):
                self._table_names.append(part_name)
                frames.append(frame)
        if not sum(map(len, frames)):
            raise NoRowsError(
                f"There are no rows in {', '.join(self._table_names) or 'the input'}; expected at "
                "least 1 data row."
            )
        self._table_ends = np.cumsum(list(map(len, frames)))
        self._frame = _concatenate_frames(frames, self.column_roles.keys() & ID_ROLES)
        self.keep_mask = np.ones(len(self._frame), np.bool_)
        self.drop_counts: dict[str, int] = {}
        for role, (_, comparison, value) in conditions.items():
            is_match = evaluate_condition(
                self.pop_column(role), comparison, value, self.create_cell_locator(role), date_order
            )
            self.drop_rows(~is_match, DropReason.FAILED_CONDITION)

    def _set_roles(self, table_name: str, column_roles: dict[str, str]) -> None:
        """Record the roles of the table `table_name`, which must be those of the
        previous tables.
        """
        if self._table_names and column_roles.keys() != self.column_roles.keys():
            raise InputError(
                f"{table_name} has columns for {', '.join(column_roles)}, "
                f"but {self._table_names[0]} for "
                f"{', '.join(self.column_roles)}. Pass the column of each role, or 'none' to "
                "disable a role."
            )
        self.column_roles = column_roles

    def get_column(self, role: str) -> pl.Series:
        """Return the column for `role` without removing it."""
        return self._frame[role]

    def pop_column(self, role: str) -> pl.Series:
        """Remove and return the column for `role`, so that its memory is freed after parsing.

        The cells of dropped rows are null, so that they cannot cause a parsing error.
        """
        column = self._frame.drop_in_place(role)
        if self.keep_mask.all():
            return column
        return pl.select(pl.when(pl.Series(self.keep_mask)).then(column).alias(role)).to_series()

    def fill_continuation_rows(self, key_role: str, roles: Iterable[str]) -> None:
        """Fill each null of `roles` from the row above, within a run of one `key_role` value."""
        if key_role not in self.column_roles:
            return
        key_column = pl.col(key_role)
        for role in roles:
            if role in self.column_roles and self._frame[role].has_nulls():
                column = pl.col(role)
                is_source = column.is_not_null() | (key_column != key_column.shift()).fill_null(
                    True
                )
                source_index = pl.when(is_source).then(pl.int_range(pl.len())).forward_fill()
                self._frame = self._frame.with_columns(column.gather(source_index))

    def pop_ids(self, role: str) -> tuple[pl.Series, Int32Array]:
        """Return `factorize_ids` of the column for `role`, and drop the rows with a rounded id."""
        ids, codes, is_rounded = factorize_ids_with_rounding_mask(self.pop_column(role))
        self.drop_rows(is_rounded, DropReason.ROUNDED_ID)
        return ids, codes

    def get_file_slices(self) -> list[slice]:
        """Return the range of rows that came from each table."""
        return [slice(start, stop) for start, stop in pairwise([0, *self._table_ends.tolist()])]

    def create_cell_locator(self, role: str) -> CellLocator:
        """Return a function that formats the file, line and column of a cell of `role`."""

        def locate_cell(row_index: int) -> str:
            table_name = self._table_names[int(self._table_ends.searchsorted(row_index, "right"))]
            line_number = self._frame[LINE_NUMBER_COLUMN][row_index]
            return f"{table_name}, line {line_number:,}, {self.column_roles.get(role, '`where`')}"

        return locate_cell

    def drop_rows(self, mask: BoolArray, reason: DropReason) -> None:
        """Drop the rows in `mask`. Each row is counted under the first `reason` that drops it."""
        if row_count := int(np.count_nonzero(mask & self.keep_mask)):
            self.drop_counts[reason.value] = self.drop_counts.get(reason, 0) + row_count
            self.keep_mask &= ~mask
        if not (self._allow_empty or self.keep_mask.any()):
            raise create_no_rows_error(len(self.keep_mask), self.drop_counts)


def _concatenate_frames(frames: list[pl.DataFrame], id_roles: Iterable[str]) -> pl.DataFrame:
    """Concatenate `frames`, with one id format in each column of `id_roles`."""
    if len(frames) > 1:
        for role in id_roles:
            id_columns = unify_id_formats([frame[role] for frame in frames])
            frames = list(map(pl.DataFrame.with_columns, frames, id_columns))
    return pl.concat(frames, how="vertical_relaxed", rechunk=False)


def evaluate_condition(
    column: pl.Series,
    comparison: Comparison,
    value: str,
    locate_cell: CellLocator,
    date_order: str | None,
) -> BoolArray:
    """Return `comparison(cell, value)` for each cell of `column`, as dates, numbers or text.

    A date without a time of day matches the whole day. Text comparison is case-insensitive.
    """
    is_ordering = comparison(0, 1) != comparison(1, 0)
    is_numeric = _NUMBER_PATTERN.fullmatch(value) is not None
    if is_date_literal(value, column) or (is_ordering and not is_numeric):
        return _compare_dates(column, comparison, value, locate_cell, date_order)
    if is_ordering:
        return np.asarray(comparison(parse_numbers(column, locate_cell), float(value)))
    lowercase_cells = cast_to_text(column).fill_null("").str.to_lowercase()
    is_equal = lowercase_cells == value.lower()
    if is_numeric:  # 7.00 equals 7, but the id 007 does not
        is_decimal = lowercase_cells.str.contains(r"[.,]") | ("." in value)
        numeric_cells = lowercase_cells.str.replace(",", ".", literal=True).cast(
            pl.Float64, strict=False
        )
        is_equal |= is_decimal & (numeric_cells == float(value)).fill_null(False)
    return np.asarray(comparison(is_equal.to_numpy(), True))


def _compare_dates(
    column: pl.Series,
    comparison: Comparison,
    value: str,
    locate_cell: CellLocator,
    date_order: str | None,
) -> BoolArray:
    operand_time = parse_timestamps(pl.Series([value]), lambda _: "`where`", date_order).values[0]
    cell_times, has_timestamps, _ = parse_timestamps(
        column, locate_cell, date_order, expects_dates=True
    )
    if not has_timestamps and not np.isnan(cell_times).all():
        raise InputError(
            f"`where` compares the date {value!r} with {column.name!r}, a column of numbers; "
            "expected a date column."
        )
    if operand_time % SECONDS_PER_DAY == 0 and ":" not in value:
        cell_times = cell_times // SECONDS_PER_DAY * SECONDS_PER_DAY
    return np.asarray(comparison(cell_times, operand_time))
