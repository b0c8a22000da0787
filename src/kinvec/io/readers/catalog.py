"""Reading of a catalog's ids, texts and attributes from tables or a directory of documents."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kinvec.errors import InputError, NotTextError
from kinvec.io.readers.column_mapping import (
    create_column_name_predicate,
    list_unassigned_columns,
    log_column_parameters,
)
from kinvec.io.readers.drop_reasons import DropReason
from kinvec.io.readers.row_set import RowSet
from kinvec.io.readers.schema.assignment import create_ambiguity_error
from kinvec.io.readers.schema.item_tables import (
    infer_id_column,
    infer_label_column,
    infer_text_column,
)
from kinvec.io.readers.schema.profile import profile_columns
from kinvec.io.tabular.decoding import TextFile
from kinvec.io.tabular.files import list_files, list_table_files
from kinvec.io.tabular.input_table import InputTable, open_tables, translate_polars_errors
from kinvec.io.tabular.sources import TableSource, is_path
from kinvec.io.tabular.value_parsing import cast_to_text, factorize_ids, mark_first_occurrences
from kinvec.metadata import CatalogRoles, DataStats
from kinvec.typing import StrPath

# A column, a list of columns, or a mapping of columns to weights. "title:3" also sets a weight.
type TextColumns = str | int | Sequence[str | int] | Mapping[str, float]

MAX_TEXT_LENGTH = 10_000_000  # characters

_MAX_TEXT_WEIGHT = 1_000_000
_MAX_LOGGED_COLUMN_COUNT = 20
_TABLE_EXTENSION_PATTERN = re.compile(
    r"(?i)\.(csv|tsv|parquet|xlsx|jsonl?|zip)(\.(gz|bz2|xz|zst))?$"
)
_WEIGHTED_COLUMN_PATTERN = re.compile(r"(?P<column>.+?)(?::(?P<weight>-?[0-9.]+))?", re.DOTALL)
_HTML_MARKUP_PATTERN = (
    r"(?i)</?(p|br|div|span|li|ul|ol|b|i|a|em|strong|h[1-6]|t[rdh]|table|img|font)\b[^<>]*>"
    r"|&([a-z]{2,8}|#x?[0-9a-f]{2,6});"
)
_logger = logging.getLogger("kinvec")


class Catalog(NamedTuple):
    """The items of a content model. Each list and column has an element for each of `keys`."""

    keys: list[str]
    weighted_texts: list[tuple[list[str], float]]  # the cells and weight of each text column
    labels: list[str | None]
    attributes: Mapping[str, pl.Series | Sequence[str | None]]
    column_roles: CatalogRoles  # stored, so that an update reads the same columns
    read_stats: DataStats
    thumbnails: Sequence[bytes] = ()


@translate_polars_errors()
def read_catalog(
    sources: Sequence[TableSource],
    id: str | None,
    text: TextColumns | None,
    label: str | None,
    encoding: str | None,
    attributes: Sequence[str | int] = (),
    *,
    is_update: bool = False,
) -> Catalog:
    """Read `sources`, and infer each of the `id`, `text` and `label` columns that is None.

    Of the rows that share an id, the first is retained. `attributes` are column names or
    positions. With `is_update` they are a model's stored names, and one that a table lacks is
    omitted with a warning.
    """
    text_weights = _parse_text_weights(text)
    source = sources[0] if len(sources) == 1 else None
    if is_path(source) and is_document_directory(source) and not (id or text_weights):
        sources, id, text_weights = [_read_documents(source, encoding)], "file", {"text": 1.0}
        attributes = ["folder", *attributes]  # the directory is already part of the stored key
    roles_by_table: list[CatalogRoles] = []
    stored_names: dict[str | int, str] = {}  # for each attribute, its name in the first table

    def infer_roles(table: InputTable) -> dict[str, str]:
        id_column, text_columns, label_column = _resolve_columns(table, id, text_weights, label)
        roles_by_table.append(CatalogRoles(id=id_column, text=text_columns, label=label_column))
        column_roles = {"id": id_column}
        column_roles |= {f"text {i}": column for i, column in enumerate(text_columns, 1)}
        if label_column:
            column_roles["label"] = label_column
        for attribute, column in _resolve_attributes(table, attributes, is_update).items():
            stored_names.setdefault(attribute, str(attribute) if is_update else column)
            column_roles[f"attribute {stored_names[attribute]}"] = column
        log_column_parameters(table, _list_arguments(column_roles, text_columns))
        _log_unused_columns(list_unassigned_columns(table, column_roles))
        return column_roles

    is_column_name = create_column_name_predicate(id, label, *text_weights, *attributes)
    rows = RowSet(open_tables(sources, encoding, is_column_name), infer_roles)
    ids, id_codes = factorize_ids(rows.pop_column("id"))
    rows.drop_rows(id_codes < 0, DropReason.MISSING_ID)
    rows.drop_rows(~mark_first_occurrences(id_codes), DropReason.DUPLICATE_ID)
    keys = ids.gather(id_codes[rows.keep_mask]).to_list()
    columns = {
        role: _flatten_to_text(rows.pop_column(role).filter(rows.keep_mask))
        for role in rows.column_roles
        if role != "id"
    }
    catalog_roles = roles_by_table[0]
    weighted_texts = [
        (clean_texts(columns[f"text {i}"]), weight)
        for i, weight in enumerate(catalog_roles["text"].values(), 1)
    ]
    labels = columns.get("label")
    return Catalog(
        keys,
        weighted_texts,
        [None] * len(keys) if labels is None else labels.replace("", None).to_list(),
        {name: columns[f"attribute {name}"] for name in stored_names.values()},
        catalog_roles,
        DataStats(rows_read=len(id_codes), rows_dropped=rows.drop_counts),
    )


def is_document_directory(source: object) -> bool:
    """Return whether `source` is a directory that contains a file other than a table."""
    if not (is_path(source) and Path(source).is_dir()):
        return False
    return not all(_TABLE_EXTENSION_PATTERN.search(str(path)) for path in list_table_files(source))


def _read_documents(directory: StrPath, encoding: str | None) -> dict[str, list[str]]:
    """Return a table of the relative path, parent directory and text of each text file."""
    columns: dict[str, list[str]] = {"file": [], "folder": [], "text": []}
    for path in map(Path, list_files(directory)):
        try:
            columns["text"].append("".join(TextFile(path, encoding)))
        except NotTextError as error:
            _logger.warning("Skipped: %s", error)
            continue
        columns["file"].append(path.relative_to(directory).as_posix())
        columns["folder"].append(path.parent.relative_to(directory).as_posix())
    return columns


def _parse_text_weights(text: TextColumns | None) -> dict[str, float]:
    """Return the weight of each column in `text`, by default 1."""
    raw_weights: Mapping[str, str | float]
    if isinstance(text, Mapping):
        raw_weights = text
    else:
        columns = [text] if isinstance(text, str | int) else text or []
        matches = (_WEIGHTED_COLUMN_PATTERN.fullmatch(str(column)) for column in columns)
        raw_weights = {match["column"]: match["weight"] or 1 for match in matches if match}
    try:
        text_weights = {column: float(weight) for column, weight in raw_weights.items()}
        if all(0 < weight <= _MAX_TEXT_WEIGHT for weight in text_weights.values()):
            return text_weights
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"The column weights in `text` must be numbers above 0 and at most {_MAX_TEXT_WEIGHT:,}; "
        f"got {raw_weights}."
    )


def _resolve_columns(
    table: InputTable, id: str | None, text_weights: dict[str, float], label: str | None
) -> tuple[str, dict[str, float], str | None]:
    """Return the id column, the weight of each text column, and the label column of `table`."""
    text_columns = {
        table.resolve_column(column, "text"): weight for column, weight in text_weights.items()
    }
    profiles = profile_columns(table)
    candidate_profiles = [profiles[column] for column in table.columns]
    id_profile = (
        profiles[table.resolve_column(id, "id")]
        if id
        else infer_id_column(table, candidate_profiles)
    )
    if id_profile is None:
        raise create_ambiguity_error(
            table, {"id": []}, "No column has a distinct value for each item."
        )
    candidate_profiles = [profile for profile in candidate_profiles if profile is not id_profile]
    if not text_columns:
        text_profile = infer_text_column(candidate_profiles)
        if text_profile is None:
            raise InputError(
                f"{table.name} must have rows with an id and a text. {table.describe_columns()} "
                "To use a column of URLs, numbers or dates, pass it as `text`."
            )
        text_columns = {text_profile.column: 1.0}
    if label:
        return id_profile.column, text_columns, table.resolve_column(label, "label")
    label_profile = infer_label_column(candidate_profiles, is_required=False)
    return id_profile.column, text_columns, label_profile.column if label_profile else None


def _list_arguments(
    column_roles: Mapping[str, str], text_weights: Mapping[str, float]
) -> Iterator[tuple[str, str]]:
    """Yield the parameter and value that select each of `column_roles`."""
    for role, column in column_roles.items():
        parameter = role.partition(" ")[0]
        weight = text_weights[column] if parameter == "text" else 1
        yield parameter, column if weight == 1 else f"{column}:{weight:g}"


def _resolve_attributes(
    table: InputTable, attributes: Sequence[str | int], allow_missing: bool
) -> dict[str | int, str]:
    """Return the column of `table` for each of `attributes`.

    With `allow_missing`, an attribute without a column is logged and omitted.
    """
    columns = {}
    for attribute in attributes:
        try:
            columns[attribute] = table.resolve_column(attribute, "attribute")
        except InputError:
            if not allow_missing:
                raise
            _logger.warning(
                "%s has no column %r, so its items have no value for it.", table.name, attribute
            )
    return columns


def _log_unused_columns(columns: list[str]) -> None:
    if not columns:
        return
    column_list_text = ", ".join(columns[:_MAX_LOGGED_COLUMN_COUNT])
    if len(columns) > _MAX_LOGGED_COLUMN_COUNT:
        column_list_text += f" and {len(columns) - _MAX_LOGGED_COLUMN_COUNT:,} more"
    _logger.info(
        "Columns not stored: %s. Training with `attribute` stores a column for filtering.",
        column_list_text,
    )


def _flatten_to_text(column: pl.Series) -> pl.Series:
    """Return `column` as strings, with the elements of a list joined by commas."""
    if column.dtype == pl.List:
        column = column.cast(pl.List(pl.String)).list.join(", ")
    return cast_to_text(column)


def clean_texts(column: pl.Series) -> list[str]:
    """Return the texts in `column` without HTML markup. Raise InputError if one is too long."""
    cleaned_texts = column.fill_null("").str.replace_all(_HTML_MARKUP_PATTERN, " ")
    max_length = cleaned_texts.str.len_chars().to_numpy().max(initial=0)
    if max_length > MAX_TEXT_LENGTH:
        raise InputError(
            f"A `text` value has {max_length:,} characters; the limit is {MAX_TEXT_LENGTH:,}. "
            "Split it into several items."
        )
    return cleaned_texts.to_list()
