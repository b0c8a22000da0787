"""Reading of feature tables: missing values, and inference of numeric and categorical columns."""

import json
import logging
import re
from collections.abc import Hashable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from kinvec.errors import InputError
from kinvec.io.readers.catalog import clean_texts
from kinvec.io.readers.column_mapping import (
    create_column_name_predicate,
    find_id_column,
    log_column_roles,
)
from kinvec.io.readers.schema.names import is_identifier_name
from kinvec.io.tabular.decoding import TextFile
from kinvec.io.tabular.delimited import LINE_NUMBER_COLUMN
from kinvec.io.tabular.delimiters import detect_category_separator
from kinvec.io.tabular.input_table import InputTable, open_tables, translate_polars_errors
from kinvec.io.tabular.records import convert_mapping_to_records, unwrap_records
from kinvec.io.tabular.sources import TableSource, is_file_source, is_pandas_frame
from kinvec.io.tabular.timestamps import (
    DATE_ORDERS,
    infer_date_order,
    is_date_column,
    parse_timestamps,
)
from kinvec.io.tabular.value_parsing import (
    MISSING_VALUE_PATTERN,
    cast_to_text,
    detect_decimal_separator,
    factorize_ids,
    mark_first_occurrences,
    normalize_id_column,
    parse_numbers,
    strip_number_formatting,
)
from kinvec.typing import Float64Array, FloatArray, StrPath

_NUMBER_PATTERN = r"^[-+−(]?[$€£¥]?([0-9][0-9,.'’\s]*|\.[0-9]+)([eE][-+]?[0-9]+)?[)%$€£¥元-]?$"
_IDENTIFIER_PATTERN = r"^0[0-9]|^[0-9]{16,}$|^[0-9]+\.[0-9]{1,2}\."  # 007, a long id, or 1.2.3
_LIST_LITERAL_PATTERN = r"""^\[\s*([-0-9"'].*)?\]$"""
_LIST_ELEMENT_PATTERN = r""""[^"]*"|'[^']*'|[^\[\],\s][^\[\],]*"""
_CELL_REPLACEMENTS = {
    "": None,
    "?": None,
    "TRUE": "true",
    "True": "true",
    "FALSE": "false",
    "False": "false",
}
_SEPARATOR_SAMPLE_ROW_COUNT = 100_000
_MAX_ORDINAL_CATEGORY_COUNT = 20
_CATEGORY_NAME_PATTERN = re.compile(
    r"(?i)(^|[\W_]|sub)(category|brand|genre|class|type|occupation|zip)\d*$"
)
_TEXT_NAME_PATTERN = re.compile(r"(?i)(title|description|summary|text|标题|描述|简介)$")
_WORD_PATTERN = r"\p{Han}{1,2}|\p{L}+"
_logger = logging.getLogger("kinvec")


class FeatureTable(NamedTuple):
    """A table's normalized columns, followed by `LINE_NUMBER_COLUMN`."""

    name: str
    frame: pl.DataFrame

    @property
    def feature_names(self) -> list[str]:
        """The column names, without an index column and without unnamed empty columns."""
        column_names = [column for column in self.frame.columns if column != LINE_NUMBER_COLUMN]
        has_index = (
            len(column_names) > 1
            and column_names[1] != "2"
            and _is_index_column(self.frame.to_series())
        )
        feature_names = [
            column_name
            for position, column_name in enumerate(column_names, 1)
            if column_name != str(position) or self.frame[column_name].count() > 0
        ]
        return (
            [column_name for column_name in feature_names if column_name != column_names[0]]
            if has_index
            else feature_names
        )

    def resolve_column(self, column: str | int, parameter: str) -> str:
        """Return the exact name of `column`, as `InputTable.resolve_column` does."""
        if str(column) in self.frame:
            return str(column)
        return InputTable(self.name, iter([self.frame])).resolve_column(column, parameter)

    def parse_numeric_column(self, name: str, number_format: str) -> Float64Array:
        """Return column `name` as floats, or NaN, in a format from `detect_number_format`."""
        column = self.frame[name]

        def locate_cell(row_index: int) -> str:
            line_number = self.frame[LINE_NUMBER_COLUMN][min(row_index, len(self.frame) - 1)]
            return f"{self.name}, line {line_number:,}"

        try:
            if number_format in DATE_ORDERS:
                timestamps = parse_timestamps(
                    column, locate_cell, number_format, expects_dates=True
                )
                return timestamps.values
            if column.dtype.is_numeric():
                return parse_numbers(column, locate_cell)
            # The appended example determines the decimal separator.
            cell_text = cast_to_text(column).extend_constant(number_format or None, 1)
            return parse_numbers(cell_text, locate_cell)[:-1]
        except InputError as error:
            raise InputError(
                f"{error} Correct the value, or pass `categorical={name!r}`."
            ) from None

    def detect_number_format(self, name: str) -> str | None:
        """Return the format of column `name`, or None if the column is categorical.

        The format is a date order, an example number such as "0,5", or "" if the decimal separator
        is ambiguous. It is stored, so that a later table that is too short for inference is parsed
        in the same way.
        """
        column = self.frame[name].drop_nulls()
        if column.dtype == pl.String:
            if not column.str.contains(r"\p{N}").any():
                return None
            column = column.filter(~column.str.contains(MISSING_VALUE_PATTERN))
        if is_date_column(column):
            hint = (
                f"Format column {name!r} of {self.name} as 2024-03-05, or pass "
                f"`categorical={name!r}`."
            )
            return infer_date_order(self.frame[name], hint)
        if is_identifier_name(name) or column.is_empty():
            return None
        if column.dtype != pl.String:
            return "0.5" if column.dtype.is_numeric() else None
        column = column.str.normalize("NFKC")
        if not self._is_numeric_text(column):
            return None
        if not column.str.contains("[.,]").any():
            return "0.5"
        decimal_separator = detect_decimal_separator(strip_number_formatting(column.unique()))
        return f"0{decimal_separator}5" if decimal_separator else ""

    def _is_numeric_text(self, column: pl.Series) -> bool:
        """Return whether the strings in `column` are numeric values.

        Up to 20% may be non-numeric, so that parsing reports them as errors. The column is
        categorical if it has low cardinality and a repeated non-numeric value, as in 1, 2, 3 and
        "more".
        """
        non_numbers = column.filter(~column.str.contains(_NUMBER_PATTERN))
        if 5 * len(non_numbers) > len(column) or column.str.contains(_IDENTIFIER_PATTERN).any():
            return False
        has_text_category = (
            len(non_numbers) > non_numbers.n_unique()
            and 50 * len(non_numbers) > len(column)
            and column.n_unique() <= _MAX_ORDINAL_CATEGORY_COUNT
        )
        if has_text_category:
            _logger.warning(
                "%s: column %r is treated as categorical, because it contains %r.",
                self.name,
                column.name,
                non_numbers[0][:60],
            )
        return not has_text_category

    def parse_categorical_column(
        self, name: str, separator: str | None, is_fitting: bool = False
    ) -> pl.Series:
        """Return column `name`, with the elements of each list literal joined by `separator`.

        With `is_fitting`, a marker such as NA is missing if at least 95% of the others are numbers.
        """
        column = self.frame[name]
        if column.dtype != pl.String:
            return column
        if separator and (is_list := column.str.contains(_LIST_LITERAL_PATTERN)).any():
            elements = column.str.extract_all(_LIST_ELEMENT_PATTERN)
            elements = elements.list.eval(pl.element().str.strip_chars("\"' "))
            column = elements.list.join(separator).zip_with(is_list.fill_null(False), column)
        if not is_fitting:
            return column
        is_marker = column.str.contains(MISSING_VALUE_PATTERN).fill_null(False)
        if is_marker.any():
            is_number = column.filter(~is_marker).drop_nulls().str.contains(_NUMBER_PATTERN)
            if 0 < 0.95 * len(is_number) <= is_number.sum():
                column = column.set(is_marker, None)
        return column

    def has_category_name(self, name: str) -> bool:
        """Return whether `name` denotes a category, so that numbers in its column are codes."""
        return bool(_CATEGORY_NAME_PATTERN.search(name))

    def is_text_column(self, name: str, separator: str | None) -> bool:
        """Return whether column `name`, with its detected `separator`, holds free text.

        Its name denotes a title or description, or over half of its values are distinct phrases.
        """
        cells = self.frame[name].drop_nulls().head(_SEPARATOR_SAMPLE_ROW_COUNT)
        if cells.dtype != pl.String or cells.is_empty():
            return False
        if _TEXT_NAME_PATTERN.search(name):
            return True
        values = cells.str.split(separator).explode() if separator else cells
        is_phrase = values.str.contains(r"\s|\p{Han}") & (
            values.str.count_matches(_WORD_PATTERN) > 1
        )
        return 2 * values.n_unique() > len(values) and 2 * is_phrase.sum() > len(values)

    def parse_texts(self, name: str) -> list[str]:
        """Return column `name` as texts without HTML markup. A missing text is empty."""
        return clean_texts(cast_to_text(self.frame[name]))

    def detect_category_separator(self, name: str, separator: str | None) -> str | None:
        """Return the separator of the multi-valued column `name`, or None if it is single-valued.

        A column of lists gets "|". Otherwise an explicit `separator` is the only candidate.
        """
        cells = self.frame[name].drop_nulls().head(_SEPARATOR_SAMPLE_ROW_COUNT)
        if cells.dtype != pl.String:
            return "|" if cells.dtype == pl.List else None
        if len(cells) and all(
            sample.str.contains(_LIST_LITERAL_PATTERN).all() for sample in (cells[:1], cells)
        ):
            return "|"
        return detect_category_separator(cells, separator)


@translate_polars_errors()
def read_feature_table(
    source: TableSource, encoding: str | None = None, *column_names: object
) -> FeatureTable:
    """Read one or more files with the same columns, or an in-memory table.

    `column_names` help to identify the header. A pandas index is a column only if it is listed.
    """
    if isinstance(source, np.ndarray) and source.ndim == 2:
        source = {str(position): column for position, column in enumerate(source.T, 1)}
    if is_pandas_frame(source):
        index_names = [
            column_name if column_name in column_names else None
            for column_name in source.index.names
        ]
        source = source.rename_axis(index_names)
    frames, table_names, first_table = [], [], None
    is_column_name = create_column_name_predicate(*column_names)
    for table in open_tables([source], encoding, is_column_name, is_feature_table=True):
        frames.append(table.read_columns({column: column for column in table.all_columns}))
        table_names.append(table.name)
        first_table = first_table or table
        if not _has_same_columns(table, first_table):
            raise InputError(
                f"{table.name} and {first_table.name} have different columns: expected "
                f"{first_table.columns[:50]}; got {table.columns[:50]}."
            )
    if not sum(map(len, frames)):
        raise InputError(
            f"There are no rows in {', '.join(table_names) or 'the input'}; expected at least 1 "
            "data row."
        )
    columns = pl.concat(frames, how="diagonal_relaxed").iter_columns()
    frame = pl.DataFrame(list(map(_normalize_cells, columns)))
    return FeatureTable(", ".join(table_names[:3]), frame)


def _has_same_columns(table: InputTable, other_table: InputTable) -> bool:
    """Return whether two tables differ at most in their unnamed empty columns."""
    extra_columns = set(table.columns) - set(other_table.all_columns)
    missing_columns = set(other_table.columns) - set(table.all_columns)
    return not extra_columns and not missing_columns


def _is_index_column(column: pl.Series) -> bool:
    """Return whether `column` holds the row numbers that pandas and R write."""
    if column.name not in ("1", "Unnamed: 0") or column.dtype != pl.String:
        return False
    return column.str.contains("^[0-9]+$").all() and column.drop_nulls().is_unique().all()


def _normalize_cells(column: pl.Series) -> pl.Series:
    """Convert "" and "?" to null, "7.0" to "7" and "TRUE" to "true", each cell independently."""
    if column.dtype.is_float():
        return column.fill_nan(None)
    if column.dtype not in (pl.String, pl.Boolean):
        return column
    column = normalize_id_column(cast_to_text(column))
    if column.is_in(list(_CELL_REPLACEMENTS)).any():
        return column.replace(_CELL_REPLACEMENTS)
    return column


class SideFeatures(NamedTuple):
    """User or item features: a row of `table`, or of `vectors`, for each of the distinct `ids`."""

    ids: list[str]
    table: FeatureTable
    vectors: FloatArray | None = None


def read_side_features(
    source: TableSource, role: str, id_name: str | None, encoding: str | None
) -> SideFeatures:
    """Read a table with an id column, or a mapping or JSON object from each id to its features.

    The ids are in the column `id_name`, "id", a column named for `role`, or else the first.
    """
    if is_file_source(source) and Path(source).suffix.lower() == ".json":
        source = _read_json_object(source, encoding) or source
    if isinstance(source, Mapping) and _is_keyed_by_id(source, id_name):
        source = unwrap_records(source) or convert_mapping_to_records(source)
    index_names = source.index.names if is_pandas_frame(source) else ()
    features = read_feature_table(source, encoding, id_name, *index_names)
    table = InputTable(features.name, iter([features.frame]))
    first_column = table.columns[0]
    may_be_index = features.frame[first_column].head(2).to_list() == ["0", "1"]
    if may_be_index and features.feature_names:
        first_column = features.feature_names[0]
    id_column = find_id_column(table, role, id_name) or first_column
    feature_names = [
        column_name for column_name in features.feature_names if column_name != id_column
    ]
    if not feature_names:
        raise InputError(
            f"{table.name} must have an id column and at least one feature column. "
            f"{table.describe_columns()}"
        )
    log_column_roles(table, {role: id_column})
    ids, id_codes = factorize_ids(features.frame[id_column])
    keep_mask = mark_first_occurrences(id_codes)
    if not keep_mask.all():
        _logger.warning(
            "%s: rows dropped for a missing or duplicate id: %d.", table.name, (~keep_mask).sum()
        )
    frame = features.frame.select(*feature_names, LINE_NUMBER_COLUMN).filter(keep_mask)
    return SideFeatures(ids.gather(id_codes[keep_mask]).to_list(), FeatureTable(table.name, frame))


def _read_json_object(path: StrPath, encoding: str | None) -> dict[str, object] | None:
    """Return the JSON object in `path`, or None if the file holds anything else."""
    try:
        document = json.loads("".join(TextFile(path, encoding)))
    except (json.JSONDecodeError, RecursionError):  # `open_tables` parses JSON Lines or raises
        return None
    return document if isinstance(document, dict) else None


def _is_keyed_by_id(source: Mapping[Hashable, object], id_name: str | None) -> bool:
    """Return whether the keys of `source` are ids instead of column names."""
    is_column_name = create_column_name_predicate(id_name)
    return not any(isinstance(key, str) and is_column_name(key) for key in islice(source, 1000))
